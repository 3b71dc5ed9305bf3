import { Datatype } from '../../../format/record.js';
import { checkBodySize } from '../../../format/value.js';
import { countItems, locateExisting, valueAt } from '../../subdoc/locate.js';
import { pathTo, ROOT, type Step } from '../../subdoc/path.js';
import { invalid } from '../arguments.js';
import { type StructureEdit, type StructureName, textOf } from '../calls/structures.js';
import { ON_COLLECTION } from '../calls/table.js';
import { checkStructureOptions } from '../document-options.js';
import { toJson } from '../json-encoding.js';
import type { ConditionalOptions } from '../options.js';
import type { AnyContent } from '../results.js';
import type { CollectionRoute } from '../route.js';
import { AS_BYTES } from '../values.js';
import type { Subject } from '../tracing.js';

/** Here `waitIfBusy` defaults to true. */
export type StructureOptions = ConditionalOptions;

/**
 * @internal The JSON array or object behind a data structure. Each read or change is one atomic step,
 * and sees an absent document as an empty one.
 */
export class StructureDocument {
  readonly #route: CollectionRoute;
  readonly #name: StructureName;

  constructor(route: CollectionRoute, key: string, kind: StructureName['kind']) {
    this.#route = route;
    this.#name = { kind, key };
  }

  get subject(): Subject {
    return { ...this.#route.subject, key: this.#name.key };
  }

  async text(): Promise<Buffer> {
    const found = await this.#route.call(ON_COLLECTION.get, this.#name.key, false, AS_BYTES);
    return textOf(
      this.#name,
      found && { body: found.content, isJson: (found.datatype & Datatype.Json) !== 0 },
    );
  }

  async all(): Promise<AnyContent> {
    return decode(await this.text());
  }

  async item(step: Step): Promise<AnyContent> {
    const text = await this.text();
    return decode(valueAt(text, locateExisting(text, pathTo(step))));
  }

  async size(): Promise<number> {
    return countItems(await this.text(), ROOT);
  }

  async change(
    edit: StructureEdit,
    options: StructureOptions | undefined,
  ): Promise<string | boolean> {
    this.#route.checkHasNoSchema(`a change to a ${this.#name.kind}`);
    const given = checkStructureOptions(options);
    return this.#route.call(ON_COLLECTION.changeStructure, this.#name, edit, given);
  }
}

export function encode(value: unknown): Buffer {
  const text = toJson(value);
  checkBodySize(text);
  return Buffer.from(text);
}

function decode(text: Buffer): AnyContent {
  return JSON.parse(text.toString());
}

export function checkVisitor(visit: unknown): void {
  if (typeof visit !== 'function') throw invalid('the argument of forEach', 'a function', visit);
}
