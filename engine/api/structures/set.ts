import { show } from '../arguments.js';
import type { CollectionRoute } from '../route.js';
import type { AnyContent } from '../results.js';
import { encode, StructureDocument, type StructureOptions } from './structure-document.js';
import { indexIn } from '../calls/structures.js';
import { traceCalls } from '../tracing.js';

/** A JSON array of distinct primitives in one document. Items are compared with `===`. */
export class CouchbaseSet<Item = AnyContent> {
  readonly #document: StructureDocument;

  static {
    traceCalls<CouchbaseSet>('CouchbaseSet', this.prototype, (handle) => handle.#document.subject, {
      add: true,
      contains: true,
      remove: true,
      values: true,
      size: true,
    });
  }

  /** @internal */
  constructor(route: CollectionRoute, key: string) {
    this.#document = new StructureDocument(route, key, 'set');
  }

  /** Gives false, and writes nothing, if the set has the item. */
  async add(item: Item, options?: StructureOptions): Promise<boolean> {
    return (await this.#document.change({ op: 'addUnique', item: encode(item) }, options)) === true;
  }

  async contains(item: Item): Promise<boolean> {
    return indexIn(await this.#document.text(), item) !== -1;
  }

  async remove(item: Item, options?: StructureOptions): Promise<void> {
    // Like an object, undefined equals no element.
    const value = typeof item === 'object' && item !== null ? undefined : item;
    await this.#document.change({ op: 'removeEqual', value, shown: show(item) }, options);
  }

  values(): Promise<Item[]> {
    return this.#document.all();
  }

  size(): Promise<number> {
    return this.#document.size();
  }
}
