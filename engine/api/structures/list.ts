import { LAST } from '../../subdoc/path.js';
import { checkInteger } from '../arguments.js';
import type { CollectionRoute } from '../route.js';
import type { AnyContent } from '../results.js';
import {
  checkVisitor,
  encode,
  StructureDocument,
  type StructureOptions,
} from './structure-document.js';
import { indexIn } from '../calls/structures.js';
import { traceCalls } from '../tracing.js';

/** A JSON array in one document. */
export class CouchbaseList<Item = AnyContent> {
  readonly #document: StructureDocument;

  static {
    traceCalls<CouchbaseList>(
      'CouchbaseList',
      this.prototype,
      (handle) => handle.#document.subject,
      {
        push: true,
        unshift: true,
        getAt: true,
        removeAt: true,
        indexOf: true,
        size: true,
        getAll: true,
        forEach: true,
      },
    );
  }

  /** @internal */
  constructor(route: CollectionRoute, key: string) {
    this.#document = new StructureDocument(route, key, 'list');
  }

  /** Adds an item at the end. */
  async push(value: Item, options?: StructureOptions): Promise<void> {
    await this.#document.change({ op: 'append', item: encode(value) }, options);
  }

  /** Adds an item at the front. */
  async unshift(value: Item, options?: StructureOptions): Promise<void> {
    await this.#document.change({ op: 'prepend', item: encode(value) }, options);
  }

  /** -1 is the last item. */
  async getAt(index: number): Promise<Item> {
    return this.#document.item(checkIndex(index));
  }

  async removeAt(index: number, options?: StructureOptions): Promise<void> {
    await this.#document.change({ op: 'removeAt', step: checkIndex(index) }, options);
  }

  /** The index of the first item that is `===` to `value`, or -1. */
  async indexOf(value: Item): Promise<number> {
    return indexIn(await this.#document.text(), value);
  }

  size(): Promise<number> {
    return this.#document.size();
  }

  getAll(): Promise<Item[]> {
    return this.#document.all();
  }

  /** Visits the items of one revision, and waits for each visit. */
  async forEach(
    visit: (value: Item, index: number, list: CouchbaseList<Item>) => unknown,
  ): Promise<void> {
    checkVisitor(visit);
    for (const [index, value] of (await this.getAll()).entries()) await visit(value, index, this);
  }

  async *[Symbol.asyncIterator](): AsyncIterableIterator<Item> {
    yield* await this.getAll();
  }
}

function checkIndex(index: number): number {
  return checkInteger('the index', index, LAST, Number.MAX_SAFE_INTEGER);
}
