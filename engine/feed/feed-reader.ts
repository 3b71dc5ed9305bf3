/**
 * Reads a store's history for one consumer, a stretch at a time. A follower holds no file between
 * calls. A feed that has an end reads the files as they were at its start, until `release`.
 */
import type { Drop } from '../../format/manifest.js';
import { isProvisional, RecordKind } from '../../format/record.js';
import { StaleCursorError } from '../../format/storage-errors.js';
import { typedError } from '../../wal/io/disk.js';
import {
  type StoredRecord,
  type History,
  isBlank,
  type KnownCollection,
  type Store,
  Stretch,
} from '../store/index.js';
import type { Place } from './cursor.js';

export interface FeedRequest {
  from: Place;
  collection: KnownCollection | undefined;
  includeDrops: boolean;
  follows: boolean;
  signal: AbortSignal | undefined;
}

/** All that a feed needs of a store. */
type FeedSource = Pick<
  Store,
  'runtime' | 'health' | 'catalog' | 'vbuckets' | 'view' | 'follower' | 'persisted'
>;

export type FeedItem = StoredRecord | Drop;

/** A consumer may drop a feed without ending it. */
const abandoned: FinalizationRegistry<() => void> = new FinalizationRegistry((release) =>
  release(),
);

export class FeedReader implements Place {
  commit: number;
  backfillCommit: number;
  readonly #store: FeedSource;
  readonly #request: FeedRequest;
  readonly #history: History;
  /** False for a follower, and if there is nothing to read. */
  #isPinned: boolean = false;
  /** Each vBucket's persisted seqno at the start. Undefined if nothing was there to read then. */
  #startSeqnos: number[] | undefined;
  /** The stretch may be given out only once everything written so far is synced. */
  #needsSync: boolean = false;
  /** Met after the last stretch's records, and thrown once they have been given out. */
  #failure: Error | undefined;

  constructor(store: FeedSource, request: FeedRequest) {
    this.#store = store;
    this.#request = request;
    this.#history = store.follower.history();
    this.commit = request.from.commit;
    this.backfillCommit = request.from.backfillCommit;
  }

  /** Syncs what has been acknowledged, and returns the last commit number that is then on disk. */
  async start(check: () => void): Promise<number> {
    const { view, follower, vbuckets, persisted } = this.#store;
    const { follows, signal } = this.#request;
    // Such a write is committed after the feed's end, where only a follower would get it.
    if (!follows) view.checkNoRecommitIn(({ id }) => this.#isInScope(id));
    if (follower.hasBegun) await follower.flush();
    else if (!follows && follower.durableCommit < follower.lastCommit) await persisted();
    check();
    const { durableCommit } = follower;
    // A consumer that has nothing yet has no need of what has been purged.
    if (this.commit === 0 && !this.#request.from.isFromNow)
      this.backfillCommit = Math.max(this.backfillCommit, this.#purgeCommit());
    this.#checkPlace();
    if (this.commit < Math.max(durableCommit, this.backfillCommit)) {
      this.#startSeqnos = follower.seqnos('synced');
      if (!follows) {
        const { files } = this.#history;
        files.pin(this.commit, signal);
        this.#isPinned = true;
        abandoned.register(this, files.release, this);
      }
    }
    if (this.commit < this.backfillCommit) {
      for (const { id } of vbuckets) {
        check();
        await view.load(id);
      }
    }
    return durableCommit;
  }

  /** Lets go of the files. Nothing more can be read. */
  release(): void {
    this.#history.files.release();
    abandoned.unregister(this);
  }

  /** Moves `commit` towards `through`, which must be synced, and returns what lay between. */
  async read(through: number, check: () => void): Promise<FeedItem[]> {
    if (this.#failure !== undefined) throw this.#failure;
    const { runtime, catalog, follower } = this.#store;
    const { collection, includeDrops } = this.#request;
    const after = this.commit;
    await runtime.pacer.waitInLine();
    for (let step; (check(), (step = this.#history.prepare(after))) !== undefined;) await step;
    this.#checkPlace();

    const from = Math.max(after, this.backfillCommit);
    const drops = collection === undefined ? catalog.current.drops : [];
    const ahead = drops.filter(({ commit }) => commit > from && commit <= through);
    const untold = includeDrops ? undefined : ahead[0];
    if (untold?.commit === after + 1) throw untoldDrop(untold);

    const stretch = new Stretch(after, this.#wants);
    try {
      this.#history.fill(stretch, untold === undefined ? through : untold.commit - 1);
    } catch (error) {
      this.#failure = typedError(error);
    }
    await Promise.all(stretch.loading);
    const items: FeedItem[] = await this.#withoutDamage(stretch);
    if (this.#needsSync) await follower.flush();
    this.#needsSync = false;
    this.commit = stretch.through;

    const passed = ahead.filter(({ commit }) => commit <= stretch.through);
    return passed.length === 0 ? items : [...items, ...passed].sort((a, b) => a.commit - b.commit);
  }

  /** Throws if going on from here could leave the consumer with a document that is gone. */
  #checkPlace(): void {
    const { collection } = this.#request;
    if (collection !== undefined) this.#store.catalog.stillThere(collection);
    if (this.#purgeCommit() > Math.max(this.commit, this.backfillCommit)) {
      throw new StaleCursorError('purged', 'deletions after the cursor have been purged');
    }
  }

  /** Of the newest deletion that can no longer be given out, if that is after the present place. */
  #purgeCommit(): number {
    const { follower, catalog } = this.#store;
    const { segments, checkpointedCommit } = follower.version;
    const isOfAll = this.#request.collection === undefined;
    const forgotten = isOfAll ? catalog.current.forgottenDropCommit : 0;
    // Pinned files still have the tombstones that were purged after the start.
    if (this.#isPinned || this.commit >= checkpointedCommit) return forgotten;
    return segments.reduce((newest, { purgeCommit }) => Math.max(newest, purgeCommit), forgotten);
  }

  #isInScope(collectionId: number): boolean {
    const { collection } = this.#request;
    return collection === undefined
      ? this.#store.catalog.byId(collectionId) !== undefined
      : collectionId === collection.id;
  }

  readonly #wants = (record: StoredRecord): boolean => {
    const { collectionId, kind, commit } = record;
    if (kind === RecordKind.StoreWide || isProvisional(kind) || !this.#isInScope(collectionId))
      return false;
    if (isBlank({ deleted: kind !== RecordKind.Mutation, flags: record.flags })) return false;
    if (commit > this.backfillCommit) return true;

    const current = this.#store.view.latestSeqno(record);
    if (current === undefined) return kind !== RecordKind.Mutation;
    if (current === record.seqno) return true;
    if (current <= this.#startSeqnos![record.vbucket]!) return false;
    // This may be the last revision before the start, or one whose tombstone is being purged. Either
    // way the consumer ends up right, as long as the newer one cannot be lost.
    this.#needsSync = true;
    return true;
  };

  /** A damaged value ends the feed, unless its key has been written since. That is the way past it. */
  async #withoutDamage(stretch: Stretch): Promise<StoredRecord[]> {
    const { health, view } = this.#store;
    const intact: StoredRecord[] = [];
    for (const record of stretch.records) {
      const damage = stretch.damage.get(record);
      if (damage === undefined) {
        intact.push(record);
        continue;
      }
      await view.load(record.vbucket);
      health.noteIfDamage(damage);
      if (!this.#hasSuccessorToCome(record)) {
        this.#failure = damage;
        stretch.through = record.commit - 1;
        break;
      }
      this.#needsSync = true;
    }
    return intact;
  }

  /** Whether this feed will give a later revision of the record's key, or the key is gone. */
  #hasSuccessorToCome(record: StoredRecord): boolean {
    const current = this.#store.view.latestSeqno(record);
    if (current === undefined) return true;
    const isBeforeEnd = this.#request.follows || current <= this.#startSeqnos![record.vbucket]!;
    return current !== record.seqno && isBeforeEnd;
  }
}

function untoldDrop({ collections }: Drop): StaleCursorError {
  const others = collections.length > 1 ? ` and ${collections.length - 1} more` : '';
  return new StaleCursorError(
    'collection-dropped',
    `the collection "${collections[0]}"${others} was dropped, which only a feed with includeDrops can pass`,
  );
}
