/**
 * The one place that decides what a reader sees. Gets, scans, exports and the checks before a write
 * all ask it, so they cannot disagree.
 *
 * | Under the key                            | A reader sees                              |
 * | ---------------------------------------- | ------------------------------------------ |
 * | A write that is not yet published        | The revision before it                     |
 * | A prepare that was found open at a start | `DurableWriteReCommitInProgressError`      |
 * | A tombstone, or a dropped collection     | No document                                |
 * | An expired document                      | No document, even if the clock is set back |
 * | A locked document                        | The document, with a random CAS            |
 */
import { formatCas } from '../../../format/cas.js';
import { DurableWriteReCommitInProgressError } from '../../../format/errors.js';
import { RECORD_HEADER_BYTES, RecordKind } from '../../../format/record.js';
import { typedError } from '../../../wal/io/disk.js';
import { unixSeconds } from '../../../wal/io/clock.js';
import type { Health } from '../../../wal/tasks/health.js';
import type { Runtime } from '../../runtime/runtime.js';
import type { Calls } from '../calls.js';
import type { CollectionName, KnownCollection, LiveCatalog } from '../catalog/catalog.js';
import { KeyProbe } from '../keys/key-probe.js';
import { type KeyStates, placeOfKey } from '../keys/key-states.js';
import { type Entry, EntryState } from '../keys/key-table.js';
import type { RecordLister } from '../keys/record-lister.js';
import type { TableLoader } from '../keys/table-loader.js';
import { type VBucket, vbucketFor, type VBucketInfo } from '../keys/vbucket.js';
import { type DocumentView, viewOf } from './document-view.js';
import { FoundKey, KeyWalk } from './key-walk.js';
import type { RecordReader } from './record-reader.js';
import type { StoredRecord } from './stored-record.js';
import { findBareTombstone, viewAsDeleted } from './tombstone-lookup.js';

interface ReadViewDeps {
  runtime: Pick<Runtime, 'clock' | 'pacer' | 'randomBytes'>;
  health: Health;
  calls: Calls;
  catalog: LiveCatalog;
  vbuckets: readonly VBucket[];
  states: KeyStates;
  loader: TableLoader;
  lister: RecordLister;
  reader: RecordReader;
  /** Hears of each expired document that a call meets. */
  onExpired(vbucket: VBucket, entry: Entry): void;
}

type Later<Result> = Result | Promise<Result>;

export type CollectionFilter = (collection: KnownCollection) => boolean;

/** A key that no reader may pass until its write has been committed again. */
export interface Recommit {
  key: string;
  isWaiting(): boolean;
}

export interface WalkOptions {
  collections: CollectionFilter;
  /** By default all, in order. */
  vbuckets?: readonly number[];
  /** For an index of keys, whose readers ask `find` about each one. */
  includesHidden?: boolean;
}

/** No real CAS has the top bit. */
const DECOY_BIT: bigint = 1n << 63n;

export class ReadView {
  readonly #deps: ReadViewDeps;
  readonly #probe: KeyProbe;
  /** The latest expiry of any document that a call has found expired. The clock may be behind it. */
  #latestExpiryFound: number = 0;

  constructor(deps: ReadViewDeps) {
    this.#deps = deps;
    this.#probe = new KeyProbe(deps.loader.seed);
  }

  /** Gives `use` the document's record and the CAS to show for it, or no record. */
  get<Result>(
    collection: CollectionName,
    key: string,
    use: (record: StoredRecord | undefined, cas: string) => Later<Result>,
  ): Later<Result> {
    const pause = this.#enter();
    return this.#tracked(
      pause === undefined
        ? this.#get(collection, key, use)
        : pause.then(() => this.#get(collection, key, use)),
    );
  }

  /** Like `get`, but answers from memory. */
  head<Result>(
    collection: CollectionName,
    key: string,
    inspect: (found: FoundKey | undefined) => Later<Result>,
  ): Later<Result> {
    const pause = this.#enter();
    const lookUp = (): Later<Result> => this.#lookUp(collection, key, inspect);
    return this.#tracked(pause === undefined ? lookUp() : pause.then(lookUp));
  }

  /** Like `get`, with all of the document's metadata. With `accessDeleted`, a tombstone will do. */
  document<Result>(
    collection: CollectionName,
    key: string,
    accessDeleted: boolean,
    inspect: (document: DocumentView | undefined) => Result,
  ): Later<Result> {
    return this.get(collection, key, (record, cas) => {
      if (record === undefined) {
        return accessDeleted ? this.#getDeleted(collection, key, inspect) : inspect(undefined);
      }
      const document = viewOf(record, this.#deps.vbuckets[record.vbucket]!);
      document.cas = cas;
      return inspect(document);
    });
  }

  /** Walks over documents in no particular order. One that is written meanwhile may be left out. */
  iterate({ collections, vbuckets: ids, includesHidden = false }: WalkOptions): KeyWalk {
    const { calls, runtime, loader, catalog, vbuckets } = this.#deps;
    calls.checkOpen();
    if (!includesHidden) this.checkNoRecommitIn(collections);
    const chosen = ids?.map((id) => vbuckets[id]!) ?? vbuckets;
    return new KeyWalk({ calls, pacer: runtime.pacer, loader }, chosen, (vbucket, entry) => {
      const collection = catalog.byId(vbucket.table!.collectionId(entry));
      if (collection === undefined || !collections(collection)) return false;
      return includesHidden || this.shows(vbucket, entry);
    });
  }

  /** Looks up the key at `bytes[at]`, for a scan. After a promise, it must be asked again. */
  find(
    collectionId: number,
    bytes: Buffer,
    at: number,
    length: number,
  ): FoundKey | undefined | Promise<void> {
    const { vbuckets, loader } = this.#deps;
    const probe = this.#probe.setBytes(collectionId, bytes, at, length);
    const vbucket = vbucketFor(vbuckets, probe);
    const table = loader.tableOf(vbucket);
    return table === undefined ? loader.load(vbucket) : this.#found(vbucket, table.find(probe));
  }

  /** Reads a document that was found in this tick. The record is good only until `use` returns. */
  fetch<Result>(
    found: FoundKey,
    use: (record: StoredRecord, cas: string) => Result,
  ): Later<Result> {
    const decoy = this.#decoyFor(found);
    return this.#deps.reader.fetch(found.vbucket, found.entry, (record) =>
      use(record, decoy ?? formatCas(record.casSeconds, record.casNanos)),
    );
  }

  casOf(found: FoundKey): string {
    return this.#decoyFor(found) ?? found.storedCas;
  }

  /** Whether readers see a document at this entry. If it has expired, its tombstone follows. */
  shows(vbucket: VBucket, entry: Entry): boolean {
    const table = vbucket.table!;
    if (table.state(entry) !== EntryState.Live) return false;
    const expiry = table.expiry(entry);
    if (!this.isPast(expiry)) return true;
    this.#latestExpiryFound = Math.max(this.#latestExpiryFound, expiry);
    table.markExpired(entry);
    this.#deps.onExpired(vbucket, entry);
    return false;
  }

  /** Whether the clock says that a document with this expiry has expired. */
  isPast(expiry: number): boolean {
    return expiry !== 0 && expiry < unixSeconds(this.#deps.runtime.clock);
  }

  /** If false, no document with this expiry is gone. If true, only a lookup can tell. */
  mayHaveExpired(expiry: number): boolean {
    return expiry !== 0 && (expiry <= this.#latestExpiryFound || this.isPast(expiry));
  }

  /** Throws unless `key` is a valid key. */
  vbucketOf(key: string): VBucketInfo {
    return vbucketFor(this.#deps.vbuckets, this.#probe.setText(0, key));
  }

  load(vbucket: number): Promise<void> {
    return this.#deps.loader.load(this.#deps.vbuckets[vbucket]!);
  }

  /**
   * The seqno of the newest revision of the record's key, whose vBucket must be loaded. Undefined
   * if that is a tombstone that has left the key table.
   */
  latestSeqno({ vbucket, collectionId, bytes, at, keyLength }: StoredRecord): number | undefined {
    const table = this.#deps.vbuckets[vbucket]!.table!;
    const keyAt = at + RECORD_HEADER_BYTES;
    const entry = table.find(this.#probe.setBytes(collectionId, bytes, keyAt, keyLength));
    return table.hasRevision(entry) ? table.seqno(entry) : undefined;
  }

  /** No key joins these while the store is open. */
  recommitsIn(isWanted: CollectionFilter): Recommit[] {
    const { states, vbuckets, catalog } = this.#deps;
    return [...states.recommitting].flatMap((id) => {
      const { vbucket, entry } = placeOfKey(id);
      const { key, collectionId } = new FoundKey(vbuckets[vbucket]!, entry);
      const collection = catalog.byId(collectionId);
      if (collection === undefined || !isWanted(collection)) return [];
      return [{ key, isWaiting: () => states.recommitting.has(id) }];
    });
  }

  /** For a reader of whole collections, before it starts. */
  checkNoRecommitIn(isWanted: CollectionFilter): void {
    const [first] = this.recommitsIn(isWanted);
    if (first !== undefined) throw recommitInProgress(first.key);
  }

  #enter(): Promise<void> | undefined {
    this.#deps.calls.checkOpen();
    return this.#deps.runtime.pacer.pause();
  }

  #tracked<Result>(result: Later<Result>): Later<Result> {
    return result instanceof Promise ? this.#deps.calls.finishBeforeClose(result) : result;
  }

  #get<Result>(
    collection: CollectionName,
    key: string,
    use: (record: StoredRecord | undefined, cas: string) => Later<Result>,
  ): Later<Result> {
    const { catalog, reader } = this.#deps;
    const probe = this.#probe.setText(catalog.resolve(collection).id, key);
    const cached = reader.peek(probe);
    if (cached !== undefined && this.#showsAsCached(cached)) {
      reader.cacheHits++;
      return use(cached, formatCas(cached.casSeconds, cached.casNanos));
    }
    const read = (found: FoundKey | undefined): Later<Result> =>
      found === undefined ? use(undefined, '') : (this.fetch(found, use) as Later<Result>);
    return this.#lookUp(collection, key, read, probe);
  }

  /** False whenever the key table could have more to say than the cached record. */
  #showsAsCached({ kind, expiry, vbucket }: StoredRecord): boolean {
    const { states, vbuckets } = this.#deps;
    return (
      kind === RecordKind.Mutation &&
      !this.mayHaveExpired(expiry) &&
      states.recommitting.size === 0 &&
      !states.hasLocksIn(vbucket) &&
      vbuckets[vbucket]!.table !== undefined
    );
  }

  #lookUp<Result>(
    collection: CollectionName,
    key: string,
    inspect: (found: FoundKey | undefined) => Later<Result>,
    probe: KeyProbe = this.#probe.setText(this.#deps.catalog.resolve(collection).id, key),
  ): Later<Result> {
    const { vbuckets, loader, states } = this.#deps;
    const vbucket = vbucketFor(vbuckets, probe);
    const table = loader.tableOf(vbucket);
    if (table === undefined) {
      return loader.load(vbucket).then(() => this.#lookUp(collection, key, inspect));
    }
    const entry = table.find(probe);
    if (states.recommitting.size > 0 && states.recommitting.has(vbucket.keyId(entry))) {
      throw recommitInProgress(key);
    }
    return inspect(this.#found(vbucket, entry));
  }

  #found(vbucket: VBucket, entry: Entry): FoundKey | undefined {
    return this.shows(vbucket, entry) ? new FoundKey(vbucket, entry) : undefined;
  }

  #decoyFor({ vbucket, entry }: FoundKey): string | undefined {
    const { states, runtime } = this.#deps;
    if (states.lockOn(vbucket.keyId(entry)) === undefined) return undefined;
    return `${runtime.randomBytes(8).readBigUInt64LE() | DECOY_BIT}`;
  }

  /** Looks for the tombstone of a key under which `get` has just found no document. */
  async #getDeleted<Result>(
    collection: CollectionName,
    key: string,
    inspect: (document: DocumentView | undefined) => Result,
  ): Promise<Result> {
    const { catalog, vbuckets, loader, lister, reader, health } = this.#deps;
    const { id } = catalog.resolve(collection);
    const vbucket = vbucketFor(vbuckets, this.#probe.setText(id, key));
    const table = vbucket.table!;
    const findEntry = (): Entry => table.find(this.#probe.setText(id, key));
    if (!vbucket.hasRecord(findEntry())) {
      const tombstone = await loader.turns
        .run(() => findBareTombstone(lister, vbucket, id, key))
        .catch((error: unknown) => Promise.reject(health.noteIfDamage(typedError(error))));
      // If the key has been written since, the search may have passed its tombstone by.
      if (tombstone !== undefined || !vbucket.hasRecord(findEntry())) return inspect(tombstone);
    }
    const entry = findEntry();
    const record = reader.read(vbucket, entry);
    return inspect((this.shows(vbucket, entry) ? viewOf : viewAsDeleted)(record, vbucket));
  }
}

export function recommitInProgress(key: string): DurableWriteReCommitInProgressError {
  return new DurableWriteReCommitInProgressError(
    `a durable write to ${JSON.stringify(key)} was found unfinished, and waits for replicas`,
  );
}
