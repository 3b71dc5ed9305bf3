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
import type { ExpiryBound } from '../keys/expiry-bound.js';
import { formatCas } from '../../../format/cas.js';
import { DurableWriteReCommitInProgressError } from '../../../format/errors.js';
import { Datatype, RecordKind } from '../../../format/record.js';
import { NO_XATTRS, type Xattrs } from '../../../format/value.js';
import { NO_SLOT } from '../../../wal/segments/key-lookup.js';
import type { Health } from '../../../wal/tasks/health.js';
import type { Runtime } from '../../runtime/runtime.js';
import type { Calls } from '../calls.js';
import type { CollectionName, KnownCollection, LiveCatalog } from '../catalog/catalog.js';
import { KeyProbe } from '../keys/key-probe.js';
import type { KeyStates } from '../keys/key-states.js';
import type { LookupLoader } from '../keys/lookup-loader.js';
import { type Mending, SecondTry } from '../keys/mending.js';
import { type VBucket, vbucketFor, type VBucketInfo } from '../keys/vbucket.js';
import { KeyCursor } from '../order/key-cursor.js';
import type { KeyOrder } from '../order/key-order.js';
import { type DocumentView, viewOf } from './document-view.js';
import type { ExpiredKey, ExpiredMarks } from './expired-marks.js';
import type { FoundRecord, Later } from './found-record.js';
import { KeyWalk } from './key-walk.js';
import { type CollectionFilter, Reader, type Recommit, type Traversal } from './reader.js';
import type { RecordReader } from './record-reader.js';
import { type Decoding, StoredRecord } from './stored-record.js';
import { findBareTombstone, viewAsDeleted } from './tombstone-lookup.js';
import type { ValueReader } from './value-reader.js';

interface ReadViewDeps {
  runtime: Pick<Runtime, 'pacer' | 'randomBytes'>;
  health: Health;
  calls: Calls;
  catalog: LiveCatalog;
  vbuckets: readonly VBucket[];
  states: KeyStates;
  loader: LookupLoader;
  reader: RecordReader;
  valueReader: ValueReader;
  order: KeyOrder;
  marks: ExpiredMarks;
  expiries: ExpiryBound;
  decoding: Decoding;
  mending: Mending;
  /** Hears of each expired document that a call meets. */
  onExpired(expired: ExpiredKey): void;
}

export interface WalkOptions {
  collections: CollectionFilter;
  /** By default all, in order. */
  vbuckets?: readonly number[];
}

/** No real CAS has the top bit. */
const DECOY_BIT: bigint = 1n << 63n;

export class ReadView extends Reader {
  readonly #deps: ReadViewDeps;
  readonly #probe: KeyProbe;

  constructor(deps: ReadViewDeps) {
    super(deps.vbuckets);
    this.#deps = deps;
    this.#probe = new KeyProbe(deps.loader.seed);
  }

  checkOpen(): void {
    this.#deps.calls.checkOpen();
  }

  resolve(collection: CollectionName): KnownCollection {
    return this.#deps.catalog.resolve(collection);
  }

  head<Result>(
    collection: CollectionName,
    key: string,
    inspect: (found: FoundRecord | undefined) => Later<Result>,
  ): Later<Result> {
    const { calls, runtime } = this.#deps;
    calls.checkOpen();
    const pause = runtime.pacer.pause();
    const result =
      pause === undefined
        ? this.#lookUp(collection, key, inspect)
        : pause.then(() => this.#lookUp(collection, key, inspect));
    return result instanceof Promise ? calls.finishBeforeClose(result) : result;
  }

  /** Walks over documents in no particular order. One that is written meanwhile may be left out. */
  iterate({ collections, vbuckets: ids }: WalkOptions): KeyWalk {
    const { calls, catalog } = this.#deps;
    calls.checkOpen();
    this.checkNoRecommitIn(collections);
    return this.walk((record) => {
      const collection = catalog.byId(record.collectionId);
      return collection !== undefined && collections(collection) && this.shows(record);
    }, ids);
  }

  /** Over the current records that `accepts` picks, of these vBuckets or of all. */
  walk(accepts: (record: FoundRecord) => boolean, ids?: readonly number[]): KeyWalk {
    const { calls, runtime, loader, reader, vbuckets } = this.#deps;
    const chosen = ids?.map((id) => vbuckets[id]!) ?? vbuckets;
    return new KeyWalk(
      { calls, pacer: runtime.pacer, loader, reader, secondTry: this.secondTry() },
      chosen,
      accepts,
    );
  }

  keys({ space, range, reverse }: Pick<Traversal, 'space' | 'range' | 'reverse'>): KeyCursor {
    return new KeyCursor(this.#deps.order, space, range, reverse);
  }

  find(
    collection: KnownCollection,
    bytes: Buffer,
    at: number,
    length: number,
  ): Later<FoundRecord | undefined> {
    const found = this.current(collection.id, bytes, at, length);
    if (!(found instanceof Promise)) return this.#ifShown(found);
    return found.then((later) =>
      this.#isOutdated(later) ? this.find(collection, bytes, at, length) : this.#ifShown(later),
    );
  }

  isOverlaid(): boolean {
    return false;
  }

  /** The current record of the key at `bytes[at]`, which may be a tombstone or have expired. */
  current(
    collectionId: number,
    bytes: Buffer,
    at: number,
    length: number,
  ): Later<FoundRecord | undefined> {
    return this.#find(this.#probe.setBytes(collectionId, bytes, at, length));
  }

  /** Like `current`, but it blocks on the disk. After a promise, which loads a key lookup, it must be asked again. */
  currentNow(collectionId: number, key: string): FoundRecord | undefined | Promise<void> {
    const { vbuckets, loader, reader } = this.#deps;
    const probe = this.#probe.setText(collectionId, key);
    const cached = reader.peek(probe);
    if (cached !== undefined) return cached;
    const vbucket = vbucketFor(vbuckets, probe);
    return loader.lookupOf(vbucket) === undefined
      ? loader.load(vbucket)
      : reader.findNow(vbucket, probe);
  }

  /** Whether a write to the key has been staged, and readers do not see it yet. */
  isBeingWritten(collectionId: number, key: string): boolean {
    const { hash } = this.#probe.setText(collectionId, key);
    return this.#deps.states.find(hash, collectionId, key)?.isBeingWritten === true;
  }

  fetch<Result>(
    found: FoundRecord,
    use: (record: StoredRecord, cas: string) => Result,
  ): Later<Result> {
    const cas = this.casOf(found);
    return found.value === undefined
      ? this.#deps.valueReader.withValue(found, (record) => use(record, cas))
      : use(found, cas);
  }

  /** A usable record's content for an index. It blocks on a large value. */
  jsonOf(found: FoundRecord): unknown {
    return this.#deps.valueReader.withValueNow(found).json();
  }

  /** Those of a usable record. It blocks on a large value. */
  xattrsOf(found: FoundRecord): Xattrs {
    if ((found.datatype & Datatype.Xattr) === 0) return NO_XATTRS;
    return this.#deps.valueReader.withValueNow(found).xattrs;
  }

  /** For a caller whose reads cannot wait, but who can make them again. */
  secondTry(): SecondTry {
    return new SecondTry(this.#deps.mending);
  }

  /** It is a random one while the document is locked. */
  casOf(found: FoundRecord): string {
    const { states, runtime } = this.#deps;
    const isLocked =
      states.hasLocks && states.find(found.hash, found.collectionId, found.key)?.lock !== undefined;
    return isLocked
      ? `${runtime.randomBytes(8).readBigUInt64LE() | DECOY_BIT}`
      : formatCas(found.casSeconds, found.casNanos);
  }

  /** Whether readers see a document in a key's current record. If it has expired, its tombstone follows. */
  shows(
    record: Pick<StoredRecord, 'kind' | 'collectionId' | 'key' | 'commit' | 'expiry'>,
  ): boolean {
    if (record.kind !== RecordKind.Mutation) return false;
    const { marks, onExpired } = this.#deps;
    if (!marks.hasExpired(record)) return true;
    onExpired(marks.mark(record));
    return false;
  }

  /** Whether the clock says that a document with this expiry has expired. */
  isPast(expiry: number): boolean {
    return this.#deps.marks.isPast(expiry);
  }

  /** If false, no document with this expiry is gone. If true, only a lookup can tell. */
  mayHaveExpired(expiry: number): boolean {
    return this.#deps.marks.mayHaveExpired(expiry);
  }

  /** If false, every key that `keys` gives has a document. */
  mayHoldExpired(): boolean {
    return this.mayHaveExpired(this.#deps.expiries.earliest);
  }

  /** Throws unless `key` is a valid key. */
  vbucketOf(key: string): VBucketInfo {
    return vbucketFor(this.#deps.vbuckets, this.#probe.setText(0, key));
  }

  load(vbucket: number): Promise<void> {
    return this.#deps.loader.load(this.#deps.vbuckets[vbucket]!);
  }

  /** Takes a record that another copy has unpacked. */
  recordIn(bytes: Buffer): StoredRecord {
    return new StoredRecord(this.#deps.decoding).load(bytes, 0);
  }

  /**
   * The seqno of the newest revision of the record's key, whose vBucket should be loaded. Undefined
   * if that is a tombstone that has left the key lookup. If nothing can tell, it is the record's own.
   */
  latestSeqno(record: StoredRecord): number | undefined {
    const { vbuckets, reader } = this.#deps;
    const vbucket = vbuckets[record.vbucket]!;
    const { lookup } = vbucket;
    if (lookup === undefined) return record.seqno;
    const probe = this.#probe.setBytes(
      record.collectionId,
      record.bytes,
      record.keyAt,
      record.keyLength,
    );
    const slot = lookup.first(probe.hash);
    if (slot === NO_SLOT) return undefined;
    const { file, position } = vbucket.locate(lookup.offsetAt(slot));
    if (position === record.offset && file.path === record.path) return record.seqno;
    try {
      return reader.findNow(vbucket, probe)?.seqno;
    } catch {
      // The reader has reported any damage, and whoever reads on will meet it.
      return record.seqno;
    }
  }

  get hasRecommits(): boolean {
    return this.#deps.states.recommitting.size > 0;
  }

  /** No key joins these while the store is open. */
  recommitsIn(isWanted: CollectionFilter): Recommit[] {
    const { states, catalog } = this.#deps;
    if (states.recommitting.size === 0) return [];
    return [...states.recommitting].flatMap((state) => {
      const collection = catalog.byId(state.collectionId);
      if (collection === undefined || !isWanted(collection)) return [];
      return [
        {
          key: state.key,
          collectionId: state.collectionId,
          isWaiting: () => states.recommitting.has(state),
        },
      ];
    });
  }

  /** For a reader of whole collections, before it starts. */
  checkNoRecommitIn(isWanted: CollectionFilter): void {
    const [first] = this.recommitsIn(isWanted);
    if (first !== undefined) throw recommitInProgress(first.key);
  }

  #lookUp<Result>(
    collection: CollectionName,
    key: string,
    inspect: (found: FoundRecord | undefined) => Later<Result>,
  ): Later<Result> {
    const { catalog, states } = this.#deps;
    const probe = this.#probe.setText(catalog.resolve(collection).id, key);
    if (
      states.recommitting.size > 0 &&
      states.recommitting.has(states.find(probe.hash, probe.collectionId, key)!)
    ) {
      throw recommitInProgress(key);
    }
    const found = this.#find(probe);
    if (!(found instanceof Promise)) return inspect(this.#ifShown(found));
    return found.then((later) =>
      this.#isOutdated(later)
        ? this.#lookUp(collection, key, inspect)
        : inspect(this.#ifShown(later)),
    );
  }

  /** The key's current record, which readers may not see. */
  #find(probe: KeyProbe): Later<FoundRecord | undefined> {
    const { vbuckets, loader, reader } = this.#deps;
    const cached = reader.peek(probe);
    if (cached !== undefined) {
      reader.cacheHits++;
      return cached;
    }
    const vbucket = vbucketFor(vbuckets, probe);
    if (loader.lookupOf(vbucket) === undefined) return this.#findLoaded(vbucket, probe.copy());
    const found = reader.find(vbucket, probe, true);
    if (found !== undefined) reader.cacheMisses++;
    return found;
  }

  /** The record is an object of its own, since other calls come between this one and its caller. */
  async #findLoaded(vbucket: VBucket, probe: KeyProbe): Promise<FoundRecord | undefined> {
    await this.#deps.loader.load(vbucket);
    const found = this.#find(probe);
    return found instanceof Promise ? found : found?.copy();
  }

  /** After a wait. A revision that has expired meanwhile may have been given a successor in time. */
  #isOutdated(record: FoundRecord | undefined): boolean {
    if (record === undefined) return false;
    if (!record.isUsable) return true;
    const { marks, vbuckets } = this.#deps;
    const isExpired = record.kind === RecordKind.Mutation && marks.hasExpired(record);
    return isExpired && record.shown !== vbuckets[record.vbucket]!.shown;
  }

  #ifShown(record: FoundRecord | undefined): FoundRecord | undefined {
    return record !== undefined && this.shows(record) ? record : undefined;
  }

  protected async getDeleted<Result>(
    collection: CollectionName,
    key: string,
    inspect: (document: DocumentView | undefined) => Result,
  ): Promise<Result> {
    const { catalog, vbuckets, loader, valueReader, health } = this.#deps;
    const probe = this.#probe.setText(catalog.resolve(collection).id, key).copy();
    const vbucket = vbucketFor(vbuckets, probe);
    for (;;) {
      const { moves } = vbucket;
      const pending = this.#find(probe);
      const found = pending instanceof Promise ? await pending : pending;
      if (found?.isUsable === false) continue;
      if (found !== undefined) {
        return valueReader.withValue(found, (record) =>
          inspect((this.shows(record) ? viewOf : viewAsDeleted)(record, vbucket)),
        );
      }
      const tombstone = await loader.turns
        .run(() => findBareTombstone(loader.sourceOf(vbucket), vbucket, probe))
        .catch((error: unknown) => Promise.reject(health.readFailure(error)));
      // If the segment has changed, the key's tombstone may have been superseded before the search.
      if (tombstone !== undefined || vbucket.moves === moves) return inspect(tombstone);
    }
  }
}

export function recommitInProgress(key: string): DurableWriteReCommitInProgressError {
  return new DurableWriteReCommitInProgressError(
    `a durable write to ${JSON.stringify(key)} was found unfinished, and waits for replicas`,
  );
}
