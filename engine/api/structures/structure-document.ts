import { DocumentNotJsonError, PathMismatchError } from '../../../format/subdoc-errors.js';
import { checkBodySize } from '../../../format/value.js';
import type { DocumentView } from '../../store/index.js';
import { skipSpace } from '../../subdoc/json-bytes.js';
import { countItems, kindOf, locateExisting, valueAt } from '../../subdoc/locate.js';
import { pathTo, ROOT, type Step } from '../../subdoc/path.js';
import { invalid } from '../arguments.js';
import type { DocumentAccess } from '../document-access.js';
import { checkStructureOptions } from '../document-options.js';
import { toJson } from '../json-encoding.js';
import type { ConditionalOptions } from '../options.js';
import type { AnyContent } from '../results.js';
import { parseForComparing } from '../stored-numbers.js';

/** Here `waitIfBusy` defaults to true. */
export type StructureOptions = ConditionalOptions;

/**
 * The JSON array or object behind a data structure. Each read or change is one atomic step, and
 * sees an absent document as an empty one.
 */
export class StructureDocument {
  readonly #kind: string;
  readonly #access: DocumentAccess;
  readonly #key: string;
  readonly #empty: Buffer;

  constructor(access: DocumentAccess, key: string, kind: 'list' | 'map' | 'set' | 'queue') {
    this.#kind = kind;
    this.#access = access;
    this.#key = key;
    this.#empty = Buffer.from(kind === 'map' ? '{}' : '[]');
  }

  /** For messages. */
  get title(): string {
    return `${this.#kind} ${JSON.stringify(this.#key)}`;
  }

  read<Result>(inspect: (text: Buffer) => Result): Promise<Result> {
    return this.#access.view(this.#key, {}, (document) => inspect(this.#textOf(document)));
  }

  all(): Promise<AnyContent> {
    return this.read(decode);
  }

  item(step: Step): Promise<AnyContent> {
    return this.read((text) => decode(valueAt(text, locateExisting(text, pathTo(step)))));
  }

  size(): Promise<number> {
    return this.read((text) => countItems(text, ROOT));
  }

  /** Stores the text that `edit` returns. It may return undefined unless the text is empty. */
  async change(
    options: StructureOptions | undefined,
    edit: (text: Buffer) => Buffer | undefined,
  ): Promise<void> {
    const given = checkStructureOptions(options);
    const waiting = { ...given, waitIfBusy: given.waitIfBusy ?? true };
    await this.#access.edit(this.#key, 'either', waiting, (current) => {
      const body = edit(this.#textOf(current));
      if (body === undefined) return undefined;
      const value = { body, flags: current?.flags ?? 0, isJson: true };
      return { value, expiry: 0, preserveExpiry: true };
    });
  }

  #textOf(document: DocumentView | undefined): Buffer {
    if (document === undefined) return this.#empty;
    const { body, isJson } = document;
    if (!isJson) throw new DocumentNotJsonError(`the document of ${this.title} is not JSON`);
    const first = body[skipSpace(body, 0)];
    if (first === this.#empty[0]) return body;
    throw new PathMismatchError(
      `the document of ${this.title} must be ${kindOf(this.#empty[0])}, and is ${kindOf(first)}`,
    );
  }
}

export function encode(value: unknown): Buffer {
  const text = toJson(value);
  checkBodySize(text);
  return Buffer.from(text);
}

export function decode(text: Buffer): AnyContent {
  return JSON.parse(text.toString());
}

/** The index of the first element of the array `text` that is `===` to `item`, or -1. */
export function indexIn(text: Buffer, item: unknown): number {
  return (parseForComparing(text.toString()) as unknown[]).indexOf(item);
}

export function checkVisitor(visit: unknown): void {
  if (typeof visit !== 'function') throw invalid('the argument of forEach', 'a function', visit);
}
