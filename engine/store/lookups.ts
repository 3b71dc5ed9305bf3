/** What a reader sees under a key. The value cache answers where it can, and else the key table. */
import { RecordKind } from '../../format/record.js';
import type { CollectionName } from './catalog.js';
import { type DocumentView, viewOf } from './document-view.js';
import { type Entry, NO_ENTRY } from './key-table.js';
import { decoyCas } from './locks.js';
import { recommitInProgress } from './recommits.js';
import type { StoreParts } from './store-parts.js';
import type { StoredRecord } from './stored-record.js';
import { findBareTombstone, viewAsDeleted } from './tombstone-lookup.js';
import type { VBucket } from './vbucket.js';

/** Given NO_ENTRY if readers see no document under the key. */
export type Inspect<Result> = (vbucket: VBucket, entry: Entry) => Result | Promise<Result>;

/** Given undefined if readers see no document. A locked one comes with the CAS to show for it. */
export type UseRecord<Result> = (
  record: StoredRecord | undefined,
  decoy?: string,
) => Result | Promise<Result>;

export class Lookups {
  readonly #parts: StoreParts;

  constructor(parts: StoreParts) {
    this.#parts = parts;
  }

  fetch<Result>(
    collection: CollectionName,
    key: string,
    use: UseRecord<Result>,
  ): Result | Promise<Result> {
    const { state, reader } = this.#parts;
    state.probe.setText(state.catalog.resolve(collection).id, key);
    const cached = reader.peek(state.probe);
    if (cached !== undefined && this.#showsAsCached(cached)) {
      reader.cacheHits++;
      return use(cached);
    }
    return this.#lookUpProbed(collection, key, (vbucket, entry) => {
      if (entry === NO_ENTRY) return use(undefined);
      const decoy = decoyCas(this.#parts, vbucket, entry);
      return reader.fetch(vbucket, entry, (record) => use(record, decoy)) as
        Result | Promise<Result>;
    });
  }

  /** False whenever the key table could have more to say. */
  #showsAsCached({ kind, expiry, vbucket }: StoredRecord): boolean {
    const { state, prepares } = this.#parts;
    return (
      kind === RecordKind.Mutation &&
      !state.mayHaveExpired(expiry) &&
      prepares.recommitting.size === 0 &&
      state.vbuckets[vbucket]!.trustsCache
    );
  }

  lookUp<Result>(
    collection: CollectionName,
    key: string,
    inspect: Inspect<Result>,
  ): Result | Promise<Result> {
    const { probe, catalog } = this.#parts.state;
    probe.setText(catalog.resolve(collection).id, key);
    return this.#lookUpProbed(collection, key, inspect);
  }

  #lookUpProbed<Result>(
    collection: CollectionName,
    key: string,
    inspect: Inspect<Result>,
  ): Result | Promise<Result> {
    const { state, loader } = this.#parts;
    const vbucket = state.probedVbucket();
    const table = loader.tableOf(vbucket);
    if (table === undefined) {
      return loader.load(vbucket).then(() => this.lookUp(collection, key, inspect));
    }
    const entry = table.find(state.probe);
    const { recommitting } = this.#parts.prepares;
    if (recommitting.size > 0 && recommitting.has(vbucket.keyId(entry))) {
      throw recommitInProgress(key);
    }
    return inspect(vbucket, this.#parts.shows(vbucket, entry) ? entry : NO_ENTRY);
  }

  /** Looks for the tombstone of a key under which `fetch` has just found no document. */
  async readDeleted<Result>(
    collection: CollectionName,
    key: string,
    inspect: (document: DocumentView | undefined) => Result,
  ): Promise<Result> {
    const { state, loader, reader } = this.#parts;
    const { id } = state.catalog.resolve(collection);
    const vbucket = state.aim(id, key);
    const table = vbucket.table!;
    const entry = table.find(state.probe);
    if (vbucket.hasRecord(entry)) {
      return inspect(viewAsDeleted(reader.read(vbucket, entry), vbucket));
    }
    const tombstone = await loader.turns
      .run(() => findBareTombstone(state, vbucket, id, key))
      .catch((error: unknown) => Promise.reject(state.health.noteIfDamage(error)));
    // The key may have been written since, and the search would then have passed its tombstone by.
    state.aim(id, key);
    const newer = table.find(state.probe);
    if (tombstone !== undefined || !vbucket.hasRecord(newer)) {
      return inspect(tombstone);
    }
    const record = reader.read(vbucket, newer);
    return inspect((this.#parts.shows(vbucket, newer) ? viewOf : viewAsDeleted)(record, vbucket));
  }
}
