import { PathNotFoundError } from '../../../format/subdoc-errors.js';
import { arrayAddUnique, remove } from '../../subdoc/edits.js';
import { pathTo, ROOT } from '../../subdoc/path.js';
import { show } from '../arguments.js';
import type { DocumentAccess } from '../document-access.js';
import type { AnyContent } from '../results.js';
import {
  decode,
  encode,
  indexIn,
  StructureDocument,
  type StructureOptions,
} from './structure-document.js';

/** A JSON array of distinct primitives in one document. Items are compared with `===`. */
export class CouchbaseSet<Item = AnyContent> {
  readonly #document: StructureDocument;

  /** @internal */
  constructor(access: DocumentAccess, key: string) {
    this.#document = new StructureDocument(access, key, 'set');
  }

  /** Gives false, and writes nothing, if the set has the item. */
  async add(item: Item, options?: StructureOptions): Promise<boolean> {
    const element = encode(item);
    const asStored: unknown = decode(element);
    let isNew = false;
    await this.#document.change(options, (text) => {
      // By value, since another writer may have spelled it differently.
      isNew = indexIn(text, asStored) === -1;
      return isNew ? arrayAddUnique(text, ROOT, element, false) : undefined;
    });
    return isNew;
  }

  contains(item: Item): Promise<boolean> {
    return this.#document.read((text) => indexIn(text, item) !== -1);
  }

  remove(item: Item, options?: StructureOptions): Promise<void> {
    return this.#document.change(options, (text) => {
      const index = indexIn(text, item);
      if (index !== -1) return remove(text, pathTo(index));
      throw new PathNotFoundError(`${this.#document.title} does not contain ${show(item)}`);
    });
  }

  values(): Promise<Item[]> {
    return this.#document.all();
  }

  size(): Promise<number> {
    return this.#document.size();
  }
}
