import { locate } from '../../subdoc/locate.js';
import { pathTo } from '../../subdoc/path.js';
import { invalid } from '../arguments.js';
import type { CollectionRoute } from '../route.js';
import type { AnyContent } from '../results.js';
import {
  checkVisitor,
  encode,
  StructureDocument,
  type StructureOptions,
} from './structure-document.js';
import { traceCalls } from '../tracing.js';

/** A JSON object in one document. A key is any string, and is never read as a path. */
export class CouchbaseMap<Value = AnyContent> {
  readonly #document: StructureDocument;

  static {
    traceCalls<CouchbaseMap>('CouchbaseMap', this.prototype, (handle) => handle.#document.subject, {
      set: true,
      get: true,
      remove: true,
      exists: true,
      keys: true,
      values: true,
      size: true,
      getAll: true,
      forEach: true,
    });
  }

  /** @internal */
  constructor(route: CollectionRoute, key: string) {
    this.#document = new StructureDocument(route, key, 'map');
  }

  async set(key: string, value: Value, options?: StructureOptions): Promise<void> {
    await this.#document.change({ op: 'set', name: checkName(key), item: encode(value) }, options);
  }

  async get(key: string): Promise<Value> {
    return this.#document.item(checkName(key));
  }

  async remove(key: string, options?: StructureOptions): Promise<void> {
    await this.#document.change({ op: 'removeAt', step: checkName(key) }, options);
  }

  async exists(key: string): Promise<boolean> {
    const path = pathTo(checkName(key));
    return locate(await this.#document.text(), path).isFound;
  }

  async keys(): Promise<string[]> {
    return Object.keys(await this.getAll());
  }

  async values(): Promise<Value[]> {
    return Object.values(await this.getAll());
  }

  size(): Promise<number> {
    return this.#document.size();
  }

  getAll(): Promise<Record<string, Value>> {
    return this.#document.all();
  }

  /** Visits the entries of one revision, and waits for each visit. */
  async forEach(
    visit: (value: Value, key: string, map: CouchbaseMap<Value>) => unknown,
  ): Promise<void> {
    checkVisitor(visit);
    for (const [key, value] of Object.entries(await this.getAll())) await visit(value, key, this);
  }

  async *[Symbol.asyncIterator](): AsyncIterableIterator<[key: string, value: Value]> {
    yield* Object.entries(await this.getAll());
  }
}

function checkName(key: string): string {
  if (typeof key !== 'string') throw invalid("a map's key", 'a string', key);
  return key;
}
