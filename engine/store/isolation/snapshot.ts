/** Reads the store as it was at one instant, while writes, expiry and compaction go on. */
import { SNAPSHOT_BYTES_MAX } from '../../../format/limits.js';
import type { Catalog } from '../../../format/manifest.js';
import { RecordKind } from '../../../format/record.js';
import { SnapshotClosedError, SnapshotTooOldError } from '../../../format/storage-errors.js';
import type { Calls } from '../calls.js';
import { type CollectionName, findCollection, type KnownCollection } from '../catalog/catalog.js';
import { checkKey } from '../keys/key-probe.js';
import type { KeyStream } from '../order/key-cursor.js';
import type { ExpiredMarks, ExpiryTest } from '../read/expired-marks.js';
import type { FoundRecord, Later } from '../read/found-record.js';
import { recommitInProgress } from '../read/read-view.js';
import type { CollectionFilter, Recommit, Traversal } from '../read/reader.js';
import { IsolatedReader, type IsolatedReaderDeps } from './isolated-reader.js';
import type { LaidOver, Overlay } from './overlay.js';
import type { PastRevision, PastRevisions } from './past-revisions.js';
import { SnapshotWalk } from './snapshot-walk.js';

export interface SnapshotDeps extends IsolatedReaderDeps {
  calls: Calls;
  marks: ExpiredMarks;
  past: PastRevisions;
}

export class Snapshot extends IsolatedReader<SnapshotDeps> {
  /** As it was. */
  readonly catalog: Catalog;
  /** It may be called again, and does not keep the snapshot from being collected. */
  readonly close: () => void;
  protected readonly overlay: Overlay;
  readonly #hadExpired: ExpiryTest;
  /** Such a write may have been acknowledged, and this snapshot will never see it. */
  readonly #recommits: Recommit[];
  readonly #lease: Lease;

  constructor(deps: SnapshotDeps) {
    super(deps);
    const { calls, catalog, marks, past, view } = deps;
    calls.checkOpen();
    this.catalog = catalog.current;
    this.#hadExpired = marks.asOfNow();
    this.#recommits = view
      .recommitsIn(() => true)
      .map((each) => ({ ...each, isWaiting: () => true }));
    this.overlay = this.#lease = new Lease(past);
    this.close = this.#lease.release;
  }

  checkOpen(): void {
    this.deps.calls.checkOpen();
    this.#checkKept();
  }

  resolve(collection: CollectionName): KnownCollection {
    const { catalog } = this.deps;
    if (this.catalog === catalog.current) return catalog.resolve(collection);
    const { scope, name } = collection;
    return catalog.stillThere({ ...findCollection(this.catalog, scope, name), scope });
  }

  head<Result>(
    name: CollectionName,
    key: string,
    inspect: (found: FoundRecord | undefined) => Later<Result>,
  ): Later<Result> {
    this.checkOpen();
    checkKey(key);
    const bytes = Buffer.from(key);
    const look = (): Later<Result> => {
      this.checkOpen();
      const found = this.find(this.resolve(name), bytes, 0, bytes.length);
      if (!(found instanceof Promise)) return inspect(found);
      return found.then((later) => (later?.isUsable === false ? look() : inspect(later)));
    };
    return this.deps.pacer.pause()?.then(look) ?? look();
  }

  keys(traversal: Traversal): KeyStream {
    return this.withOverlay(this.deps.view.keys(traversal), traversal);
  }

  find(
    collection: KnownCollection,
    bytes: Buffer,
    at: number,
    length: number,
  ): Later<FoundRecord | undefined> {
    const { view, calls } = this.deps;
    for (const { collectionId, key } of this.#recommits) {
      if (collectionId === collection.id && key === bytes.toString('utf8', at, at + length))
        throw recommitInProgress(key);
    }
    const past = (): LaidOver | undefined => this.#pastOf(collection.id, bytes, at, length);
    const known = past();
    if (known !== undefined) return this.#ifShown(known.record());
    const found = view.current(collection.id, bytes, at, length);
    if (!(found instanceof Promise)) return this.#ifShown(found);
    return calls.finishBeforeClose(found).then((later) => {
      this.#checkKept();
      const since = past();
      return this.#ifShown(since === undefined ? later : since.record());
    });
  }

  isOverlaid(collectionId: number, bytes: Buffer, at: number, length: number): boolean {
    return this.#pastOf(collectionId, bytes, at, length) !== undefined;
  }

  recommitsIn(isWanted: CollectionFilter): Recommit[] {
    return this.#recommits.filter(({ collectionId }) => {
      const collection = this.deps.catalog.byId(collectionId);
      return collection !== undefined && isWanted(collection);
    });
  }

  /** Over the documents of these collections, in no particular order. */
  iterate(collections: readonly KnownCollection[]): SnapshotWalk {
    const { catalog, past, view } = this.deps;
    const lease = this.#lease;
    const ids = new Set(collections.map(({ id }) => id));
    const [waiting] = this.recommitsIn(({ id }) => ids.has(id));
    if (waiting !== undefined) throw recommitInProgress(waiting.key);
    let checked: Catalog | undefined;
    let taken = 0;
    return new SnapshotWalk({
      checkOpen: () => {
        this.checkOpen();
        if (checked !== catalog.current)
          for (const collection of collections) catalog.stillThere(collection);
        checked = catalog.current;
      },
      unchanged: view.walk(
        (record) =>
          ids.has(record.collectionId) &&
          !this.isOverlaid(record.collectionId, record.bytes, record.keyAt, record.keyLength) &&
          this.#ifShown(record) !== undefined,
      ),
      nextPast: () => {
        let revision;
        while (revision === undefined && taken < lease.length) revision = lease.at(taken++);
        return revision;
      },
      documentIn: (revision) => {
        const { collectionId, key } = revision;
        const isSeen =
          ids.has(collectionId) && past.seenFrom(lease.start, collectionId, key) === revision;
        return isSeen ? this.#ifShown(revision.record()) : undefined;
      },
    });
  }

  #checkKept(): void {
    if (this.#lease.isReleased) throw new SnapshotClosedError('the snapshot is closed');
    if (this.#lease.start >= this.deps.past.firstNumber) return;
    throw new SnapshotTooOldError(
      `the snapshot was given up, because the documents that were overwritten since it was taken needed more than ${SNAPSHOT_BYTES_MAX / 2 ** 20} MiB: take another, and close it sooner`,
    );
  }

  #pastOf(collectionId: number, bytes: Buffer, at: number, length: number): LaidOver | undefined {
    if (this.overlay.length === 0) return undefined;
    return this.deps.past.seenFrom(
      this.#lease.start,
      collectionId,
      bytes.toString('utf8', at, at + length),
    );
  }

  #ifShown(record: FoundRecord | undefined): FoundRecord | undefined {
    if (record?.kind !== RecordKind.Mutation) return undefined;
    if (!this.#hadExpired(record)) return record;
    // As after any other read, it must not come back if the clock is set back.
    this.deps.view.shows(record);
    return undefined;
  }
}

/** Has the store keep the revisions that are overwritten from now on. */
class Lease implements Overlay {
  readonly start: number;
  isReleased: boolean = false;
  readonly #past: PastRevisions;

  constructor(past: PastRevisions) {
    this.#past = past;
    this.start = past.open();
  }

  get length(): number {
    return this.#past.nextNumber - this.start;
  }

  at(index: number): PastRevision | undefined {
    return this.#past.numbered(this.start + index);
  }

  readonly release = (): void => {
    if (!this.isReleased) this.#past.release(this.start);
    this.isReleased = true;
  };
}
