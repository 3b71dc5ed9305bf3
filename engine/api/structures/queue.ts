import { PathNotFoundError } from '../../../format/subdoc-errors.js';
import { checkBoolean, checkOptions } from '../arguments.js';
import type { CollectionRoute } from '../route.js';
import type { AnyContent } from '../results.js';
import { encode, StructureDocument, type StructureOptions } from './structure-document.js';
import { traceCalls } from '../tracing.js';

export interface PopOptions extends StructureOptions {
  /** With false, an empty queue gives undefined instead of a PathNotFoundError. */
  throwIfMissing?: boolean;
}

/** First in, first out. As in the SDK, it is a JSON array with the newest item at the front. */
export class CouchbaseQueue<Item = AnyContent> {
  readonly #document: StructureDocument;

  static {
    traceCalls<CouchbaseQueue>(
      'CouchbaseQueue',
      this.prototype,
      (handle) => handle.#document.subject,
      { push: true, pop: true, size: true },
    );
  }

  /** @internal */
  constructor(route: CollectionRoute, key: string) {
    this.#document = new StructureDocument(route, key, 'queue');
  }

  async push(value: Item, options?: StructureOptions): Promise<void> {
    await this.#document.change({ op: 'prepend', item: encode(value) }, options);
  }

  /** Takes the oldest item. No other call gets the same one. */
  pop(options?: PopOptions & { throwIfMissing?: true }): Promise<Item>;
  pop(options?: PopOptions): Promise<Item | undefined>;
  async pop(options?: PopOptions): Promise<Item | undefined> {
    const given = checkOptions(options);
    const throwIfMissing = checkBoolean('throwIfMissing', given.throwIfMissing, true);
    try {
      return JSON.parse((await this.#document.change({ op: 'takeLast' }, given)) as string) as Item;
    } catch (error) {
      if (throwIfMissing || !(error instanceof PathNotFoundError)) throw error;
      return undefined;
    }
  }

  size(): Promise<number> {
    return this.#document.size();
  }
}
