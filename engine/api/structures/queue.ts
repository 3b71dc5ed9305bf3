import { PathNotFoundError } from '../../../format/subdoc-errors.js';
import { arrayPrepend } from '../../subdoc/edits.js';
import { locate, valueAt } from '../../subdoc/locate.js';
import { LAST, pathTo, ROOT } from '../../subdoc/path.js';
import { removeItem } from '../../subdoc/splice.js';
import { checkBoolean, checkOptions } from '../arguments.js';
import type { DocumentAccess } from '../document-access.js';
import type { AnyContent } from '../results.js';
import { parseExactly } from '../stored-numbers.js';
import { encode, StructureDocument, type StructureOptions } from './structure-document.js';

export interface PopOptions extends StructureOptions {
  /** With false, an empty queue gives undefined instead of a PathNotFoundError. */
  throwIfMissing?: boolean;
}

/** First in, first out. As in the SDK, it is a JSON array with the newest item at the front. */
export class CouchbaseQueue<Item = AnyContent> {
  readonly #document: StructureDocument;

  /** @internal */
  constructor(access: DocumentAccess, key: string) {
    this.#document = new StructureDocument(access, key, 'queue');
  }

  async push(value: Item, options?: StructureOptions): Promise<void> {
    const item = encode(value);
    await this.#document.change(options, (text) => arrayPrepend(text, ROOT, item, false));
  }

  /** Takes the oldest item. No other call gets the same one. */
  pop(options?: PopOptions & { throwIfMissing?: true }): Promise<Item>;
  pop(options?: PopOptions): Promise<Item | undefined>;
  async pop(options?: PopOptions): Promise<Item | undefined> {
    const given = checkOptions(options);
    const throwIfMissing = checkBoolean('throwIfMissing', given.throwIfMissing, true);
    let item: Item | undefined;
    try {
      await this.#document.change(given, (text) => {
        const oldest = locate(text, pathTo(LAST));
        if (!oldest.isFound) throw new PathNotFoundError(`${this.#document.title} is empty`);
        const title = `the oldest item of ${this.#document.title}`;
        item = parseExactly(valueAt(text, oldest).toString(), title) as Item;
        return removeItem(text, oldest);
      });
    } catch (error) {
      if (throwIfMissing || !(error instanceof PathNotFoundError)) throw error;
    }
    return item;
  }

  size(): Promise<number> {
    return this.#document.size();
  }
}
