/**
 * Reads a store's history for one consumer, a stretch at a time. Between calls it holds no file and
 * the store does not know of it, so a consumer that stops costs only its buffers.
 */
import type { Drop } from '../../format/manifest.js';
import {
  hasIntactValue,
  isProvisional,
  RECORD_HEADER_BYTES,
  RecordKind,
} from '../../format/record.js';
import { StaleCursorError } from '../../format/storage-errors.js';
import { typedError } from '../../wal/disk.js';
import type { KnownCollection } from '../store/catalog.js';
import type { StoreParts } from '../store/store-parts.js';
import type { Place } from './cursor.js';
import { History } from './history.js';
import type { FoundRecord } from './record-window.js';
import { Stretch } from './stretch.js';

export interface FeedRequest {
  from: Place;
  collection: KnownCollection | undefined;
  includeDrops: boolean;
}

export type FeedItem = FoundRecord | Drop;

export class FeedReader implements Place {
  commit: number;
  backfillCommit: number;
  readonly #parts: StoreParts;
  readonly #request: FeedRequest;
  readonly #history: History;
  /** Each vBucket's persisted seqno at the start. Undefined unless there is a backfill. */
  #startSeqnos: number[] | undefined;
  /** The stretch may be given out only once everything written so far is synced. */
  #needsSync: boolean = false;
  /** Met after the last stretch's records, and thrown once they have been given out. */
  #failure: Error | undefined;

  constructor(parts: StoreParts, request: FeedRequest) {
    this.#parts = parts;
    this.#request = request;
    this.#history = new History(parts.state);
    this.commit = request.from.commit;
    this.backfillCommit = request.from.backfillCommit;
  }

  /** Syncs what has been acknowledged, and returns the last commit number that is then on disk. */
  async start(check: () => void): Promise<number> {
    const { state, loader, path } = this.#parts;
    if (path.hasBegun) await path.flusher.flush();
    const { durableCommit, durablePosition } = path.flusher;
    // A consumer that has nothing yet has no need of what has been purged.
    if (this.commit === 0) this.backfillCommit = Math.max(this.backfillCommit, this.#purgeCommit());
    this.#checkPlace();
    if (this.commit < this.backfillCommit) {
      this.#startSeqnos = state.vbuckets.map((vbucket) => vbucket.seqnoBefore(durablePosition));
      for (const vbucket of state.vbuckets) {
        check();
        await loader.load(vbucket);
      }
    }
    return durableCommit;
  }

  /** Moves `commit` towards `through`, which must be synced, and returns what lay between. */
  async read(through: number, check: () => void): Promise<FeedItem[]> {
    if (this.#failure !== undefined) throw this.#failure;
    const { state, path } = this.#parts;
    const after = this.commit;
    await state.runtime.pacer.pause();
    for (let step; (check(), (step = this.#history.prepare(after))) !== undefined;) await step;
    this.#checkPlace();

    const stretch = new Stretch(after, this.#wants);
    const { drops } = state.catalog.current;
    try {
      this.#history.fill(stretch, through);
    } catch (error) {
      this.#failure = typedError(error);
    }
    await stretch.loading;
    const items: FeedItem[] = await this.#withoutDamage(stretch);
    if (this.#needsSync) await path.flusher.flush();
    this.#needsSync = false;
    this.commit = stretch.through;

    if (!this.#request.includeDrops) return items;
    const from = Math.max(after, this.backfillCommit);
    items.push(...drops.filter(({ commit }) => commit > from && commit <= stretch.through));
    return items.sort((a, b) => a.commit - b.commit);
  }

  /** Throws if going on from here could leave the consumer with a document that is gone. */
  #checkPlace(): void {
    const { collection } = this.#request;
    if (collection !== undefined) this.#parts.state.catalog.stillThere(collection);
    if (this.#purgeCommit() > Math.max(this.commit, this.backfillCommit)) {
      throw new StaleCursorError('purged', 'deletions after the cursor have been purged');
    }
  }

  /** Of the newest deletion that can no longer be given out, if that is after the present place. */
  #purgeCommit(): number {
    const { manifest, catalog } = this.#parts.state;
    const { segments, checkpointedCommit } = manifest.state;
    const forgotten = this.#request.includeDrops ? catalog.current.forgottenDropCommit : 0;
    if (this.commit >= checkpointedCommit) return forgotten;
    return segments.reduce((newest, { purgeCommit }) => Math.max(newest, purgeCommit), forgotten);
  }

  readonly #wants = (record: FoundRecord): boolean => {
    const { collection } = this.#request;
    const { collectionId, kind, commit } = record;
    const isInScope =
      collection === undefined
        ? this.#parts.state.catalog.byId(collectionId) !== undefined
        : collectionId === collection.id;
    if (kind === RecordKind.Catalog || isProvisional(kind) || !isInScope) return false;
    if (commit > this.backfillCommit) return true;

    const current = this.#currentSeqno(record);
    if (current === undefined) return kind !== RecordKind.Mutation;
    if (current === record.seqno) return true;
    if (current <= this.#startSeqnos![record.vbucket]!) return false;
    // This may be the last revision before the start, or one whose tombstone is being purged. Either
    // way the consumer ends up right, as long as the newer one cannot be lost.
    this.#needsSync = true;
    return true;
  };

  /** Undefined if the key's tombstone has left the key table, which must be loaded. */
  #currentSeqno({ vbucket, collectionId, bytes, at, keyLength }: FoundRecord): number | undefined {
    const { probe, vbuckets } = this.#parts.state;
    const table = vbuckets[vbucket]!.table!;
    probe.setBytes(collectionId, bytes, at + RECORD_HEADER_BYTES, keyLength);
    const entry = table.find(probe);
    return table.hasRevision(entry) ? table.seqno(entry) : undefined;
  }

  /** A damaged value ends the feed, unless its key has been written since. That is the way past it. */
  async #withoutDamage(stretch: Stretch): Promise<FoundRecord[]> {
    const { state, loader } = this.#parts;
    const intact: FoundRecord[] = [];
    for (const record of stretch.records) {
      if (hasIntactValue(record.bytes, record.at, record)) {
        intact.push(record);
        continue;
      }
      await loader.load(state.vbuckets[record.vbucket]!);
      const isHeadThere = record.at + record.valueOffset <= record.bytes.length;
      if (!isHeadThere || this.#currentSeqno(record) === record.seqno) {
        this.#failure = record.damage(
          record.isWhole ? 'bad value checksum' : 'the file is cut short',
        );
        stretch.through = record.commit - 1;
        break;
      }
      this.#needsSync = true;
    }
    return intact;
  }
}
