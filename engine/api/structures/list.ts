import { arrayAppend, arrayPrepend, remove } from '../../subdoc/edits.js';
import { LAST, pathTo, ROOT } from '../../subdoc/path.js';
import { checkInteger } from '../arguments.js';
import type { DocumentAccess } from '../document-access.js';
import type { AnyContent } from '../results.js';
import {
  checkVisitor,
  encode,
  indexIn,
  StructureDocument,
  type StructureOptions,
} from './structure-document.js';

/** A JSON array in one document. */
export class CouchbaseList<Item = AnyContent> {
  readonly #document: StructureDocument;

  /** @internal */
  constructor(access: DocumentAccess, key: string) {
    this.#document = new StructureDocument(access, key, 'list');
  }

  /** Adds an item at the end. */
  async push(value: Item, options?: StructureOptions): Promise<void> {
    const item = encode(value);
    await this.#document.change(options, (text) => arrayAppend(text, ROOT, item, false));
  }

  /** Adds an item at the front. */
  async unshift(value: Item, options?: StructureOptions): Promise<void> {
    const item = encode(value);
    await this.#document.change(options, (text) => arrayPrepend(text, ROOT, item, false));
  }

  /** -1 is the last item. */
  async getAt(index: number): Promise<Item> {
    return this.#document.item(checkIndex(index));
  }

  async removeAt(index: number, options?: StructureOptions): Promise<void> {
    const path = pathTo(checkIndex(index));
    await this.#document.change(options, (text) => remove(text, path));
  }

  /** The index of the first item that is `===` to `value`, or -1. */
  async indexOf(value: Item): Promise<number> {
    return this.#document.read((text) => indexIn(text, value));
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
