/** Decides when to compact, and which vBuckets first. */
import {
  ANY_GARBAGE,
  isWorthReclaiming,
  knownGarbage,
  mayBeWorthPurging,
  neededBytes,
  purgeHorizon,
  recordBytes,
  type Worth,
} from '../../compaction/policy.js';
import { DiskFullError } from '../../format/storage-errors.js';
import { sleep } from '../../wal/clock.js';
import { Chore } from './chore.js';
import { SHORT_GARBAGE_SHARE } from './disk-reserve.js';
import { DroppedCollections } from './dropped-collections.js';
import { Errand, type ErrandOptions } from './errand.js';
import { Rewriter } from './rewriter.js';
import { measureSpace } from './space.js';
import type { StoreParts } from './store-parts.js';
import type { VBucket } from './vbucket.js';

export interface CompactionLimits {
  /** The share of garbage from which a vBucket is compacted. 1 leaves all to `compact()`. */
  compactionThreshold: number;
  compactionBytesPerSecond: number;
}

/** How much has been written of late. When it is `busy`, checkpoints come often enough by themselves. */
export type Activity = 'busy' | 'quiet' | 'idle';

/** A smaller gain is not worth a new file and a sync. */
const GARBAGE_BYTES_MIN: number = 8 * 1024;
/** When a burst of writes ends, what was compacted during it is finished off at this much of the threshold. */
const FINISHING_SHARE: number = 1 / 6;
/** From this much of the threshold over the whole store, checkpoints wait for compaction. */
const BEHIND_SHARE: number = 5 / 6;
/** A segment with too few old tombstones is looked at again after this much of the purge interval. */
const RECHECK_SHARE: number = 1 / 16;
const RECHECK_SECONDS_MIN: number = 2;
/** So that thousands of tiny dropped collections add up to something worth forgetting. */
const DROPPED_COLLECTION_BYTES: number = 8 * 1024;

export class Compactor {
  readonly rewriter: Rewriter;
  /** Garbage is coming faster than it goes. */
  isBehind: boolean = false;
  /** A replica may be about to roll back, which it cannot do past what it has compacted. */
  isPaused: boolean = false;
  readonly #parts: StoreParts;
  readonly #threshold: number;
  readonly #chore: Chore;
  readonly #errand: Errand;
  readonly #dropped: DroppedCollections;
  readonly #rewrittenInBurst: Set<VBucket> = new Set();
  readonly #recheckAt: Map<VBucket, number> = new Map();
  /** They were in a batch that failed. They go last and alone, so that they hold up no other. */
  readonly #suspects: Set<VBucket> = new Set();
  #runs: number = 0;
  #activity: Activity = 'busy';
  #cancelNextBatch: (() => void) | undefined;

  constructor(parts: StoreParts, limits: CompactionLimits) {
    const { state } = parts;
    this.#parts = parts;
    this.#threshold = limits.compactionThreshold;
    this.rewriter = new Rewriter(parts, limits.compactionBytesPerSecond);
    this.#dropped = new DroppedCollections(parts);
    this.#errand = new Errand(state.runtime.clock);
    this.#chore = new Chore(
      state,
      () => this.#work(),
      (error) => this.#afterWork(error),
    );
    // The store may have been closed in the middle of a burst of removals.
    for (const vbucket of state.vbuckets) {
      const { summary } = vbucket;
      if (summary.tombstoneBytes > this.#threshold * neededBytes(summary)) {
        this.#rewrittenInBurst.add(vbucket);
      }
    }
  }

  get isRunning(): boolean {
    return this.#runs > 0;
  }

  /** Starts whatever is due, and returns whether anything is, now or once the store is idle. */
  review(activity: Activity = this.#activity): boolean {
    this.#activity = activity;
    const isDue = this.#isDue();
    if (isDue) this.#chore.start();
    else if (this.#isFinishing) this.#rewrittenInBurst.clear();
    return isDue || this.#rewrittenInBurst.size > 0;
  }

  /** A checkpoint is waiting, so the next batch should not. */
  hurry(): void {
    this.#chore.hurry();
  }

  /** Reclaims all that can be, whatever the threshold. */
  async compactAll(errand: Errand, onProgress: ErrandOptions['onProgress']): Promise<void> {
    this.#runs++;
    try {
      await this.#emptyLog(errand).catch(async (error: unknown) => {
        if (!(error instanceof DiskFullError)) throw error;
        // The segments' own garbage may be what takes the room.
        await this.#rewriteAll(errand, onProgress);
        await this.#emptyLog(errand);
      });
      await this.#rewriteAll(errand, onProgress);
    } finally {
      this.#runs--;
    }
  }

  async stop(): Promise<void> {
    this.#cancelNextBatch?.();
    this.#errand.cancel(undefined);
    await this.#chore.stop();
    this.#releaseCheckpoints();
  }

  async #emptyLog(errand: Errand): Promise<void> {
    const { state, path } = this.#parts;
    await path.begin();
    this.#dropped.note();
    while (path.log.writtenCommit < this.#dropped.lastCommit) await sleep(state.runtime.clock, 1);
    await errand.waitFor(path.checkpoint(errand));
    await errand.waitFor(this.#dropped.release());
  }

  async #rewriteAll(errand: Errand, onProgress: ErrandOptions['onProgress']): Promise<void> {
    const { state, path } = this.#parts;
    await path.begin();
    // A tombstone may be old, or its key written again: only a look at the index tells.
    const queue = state.vbuckets.filter(
      ({ segment }) =>
        knownGarbage(segment) > 0 || segment.needsRecount || segment.summary.tombstones > 0,
    );
    const sizes = new Map(queue.map((vbucket) => [vbucket, vbucket.segment.length]));
    const bytesOf = (vbuckets: VBucket[]): number =>
      vbuckets.reduce((sum, vbucket) => sum + sizes.get(vbucket)!, 0);
    const totalBytes = bytesOf(queue);
    // The worst first, since on a nearly full disk they make room for the others.
    queue.sort((a, b) => garbageShare(b) - garbageShare(a));
    this.rewriter.damaged.clear();
    onProgress?.({ doneBytes: 0, totalBytes });
    while (queue.length > 0) {
      await this.rewriter.rewrite(this.rewriter.takeBatch(queue), ANY_GARBAGE, errand);
      onProgress?.({ doneBytes: totalBytes - bytesOf(queue), totalBytes });
    }
    for (const error of this.rewriter.damaged.values()) throw error;
  }

  #isDue(): boolean {
    const { state, path } = this.#parts;
    if (path.reserve.isShort) path.reserve.measure();
    if (path.reserve.isShort || state.health.report().state === 'disk-full')
      state.pins.recallLoans();
    const hasCandidates = this.#candidates().length > 0;
    const { segmentGarbage, segmentBytes } = measureSpace(state);
    this.isBehind =
      hasCandidates &&
      !this.#chore.isStopped &&
      !this.#chore.isFailing &&
      (path.reserve.isShort || segmentGarbage >= BEHIND_SHARE * this.#threshold * segmentBytes);
    return (
      hasCandidates ||
      path.maintenance.isUnfinished ||
      this.#dropped.areCheckpointed ||
      this.#isLogWorthEmptying()
    );
  }

  async #work(): Promise<void> {
    const { path } = this.#parts;
    if (!this.#isDue()) return;
    this.#runs++;
    try {
      await path.begin();
      if (this.#dropped.areCheckpointed) await this.#dropped.release();
      if (this.#isLogWorthEmptying()) {
        if (!this.#dropped.areNoted) this.#dropped.note();
        path.checkpointer.request();
      }
      await this.#rewriteBatch();
    } catch (error) {
      if (!this.#errand.isCancelled) throw error;
    } finally {
      this.#runs--;
    }
  }

  async #rewriteBatch(): Promise<void> {
    const { state } = this.#parts;
    const isFinishing = this.#isFinishing;
    const batch = this.#nextBatch();
    const worth = this.#worth(isFinishing);
    const recheckAt =
      state.nowSeconds() +
      Math.max(RECHECK_SECONDS_MIN, RECHECK_SHARE * state.settings.purgeInterval);
    for (const vbucket of batch) {
      this.#suspects.delete(vbucket);
      this.#suspects.add(vbucket);
    }
    const rewritten = new Set(await this.rewriter.rewrite(batch, worth, this.#errand));
    for (const vbucket of batch) {
      this.#suspects.delete(vbucket);
      this.#recheckAt.set(vbucket, recheckAt);
      if (isFinishing) this.#rewrittenInBurst.delete(vbucket);
      else if (this.#activity !== 'idle' && rewritten.has(vbucket))
        this.#rewrittenInBurst.add(vbucket);
    }
  }

  #nextBatch(): VBucket[] {
    const due = new Set(this.#candidates());
    const trusted = [...due].filter((vbucket) => !this.#suspects.has(vbucket));
    if (trusted.length > 0) return this.rewriter.takeBatch(trusted);
    // The one that failed longest ago.
    return [...this.#suspects].filter((vbucket) => due.has(vbucket)).slice(0, 1);
  }

  #afterWork(error: Error | undefined): void {
    const { clock } = this.#parts.state.runtime;
    const isDue = this.#isDue();
    this.#releaseCheckpoints();
    if (error !== undefined || !isDue || this.#chore.isStopped) return;
    // Through a timer that lets the process end, if this is all that it has left to do.
    this.#cancelNextBatch?.();
    const waitMs = Math.max(0, this.rewriter.readyAt - clock.monotonic());
    this.#cancelNextBatch = clock.after(waitMs, () => this.#chore.start(), { keepAlive: false });
  }

  #releaseCheckpoints(): void {
    const { path, state } = this.#parts;
    if (this.#chore.isStopped) this.isBehind = false;
    if (!path.hasBegun) return;
    path.checkpointer.review();
    if (state.health.failure !== undefined) path.scheduler.admit();
  }

  get #isFinishing(): boolean {
    const { hasRequest } = this.#parts.path.checkpointer;
    return this.#activity === 'idle' && this.#rewrittenInBurst.size > 0 && !hasRequest;
  }

  #worth(isEager: boolean): Worth {
    const { state, path } = this.#parts;
    const perCheckpoint = path.checkpointer.generationBytesMax / state.vbuckets.length;
    const share = this.#threshold * (isEager ? FINISHING_SHARE : 1);
    const bytes = Math.min(GARBAGE_BYTES_MIN, perCheckpoint / 8);
    if (!path.reserve.isShort) return { share, bytes };
    return { share: Math.min(share, SHORT_GARBAGE_SHARE), bytes: bytes / 8 };
  }

  /** Worst first. */
  #candidates(): VBucket[] {
    if (this.#threshold === 1 || this.isPaused) return [];
    const { state } = this.#parts;
    const now = state.nowSeconds();
    const horizon = purgeHorizon(now, state.settings.purgeInterval);
    const usual = this.#worth(false);
    const finishing = this.#worth(this.#isFinishing);
    const isDue = (vbucket: VBucket): boolean => {
      const { segment } = vbucket;
      const worth = this.#rewrittenInBurst.has(vbucket) ? finishing : usual;
      return (
        segment.needsRecount ||
        isWorthReclaiming(knownGarbage(segment), recordBytes(segment), worth) ||
        (mayBeWorthPurging(segment, horizon, worth) && now >= (this.#recheckAt.get(vbucket) ?? 0))
      );
    };
    return state.vbuckets
      .filter((vbucket) => isDue(vbucket) && !this.rewriter.damaged.has(vbucket))
      .sort((a, b) => garbageShare(b) - garbageShare(a));
  }

  /** Compaction sees only what is checkpointed, and a log that stays short is never due for that. */
  #isLogWorthEmptying(): boolean {
    const { state, path } = this.#parts;
    if (this.#threshold === 1 || path.checkpointer.hasRequest) return false;
    const space = measureSpace(state);
    const { generationBytesMax } = path.checkpointer;
    const isEager = this.#isFinishing || path.reserve.isShort;
    // A checkpoint costs a sync, and may cost two new files, for each vBucket that it writes to.
    const cost =
      generationBytesMax / 32 + (isEager ? 0 : (space.loggedVbuckets * generationBytesMax) / 4096);
    if (space.droppedBytes + space.droppedCollections * DROPPED_COLLECTION_BYTES >= cost)
      return true;
    if (this.#activity === 'busy' || space.logGarbage < cost) return false;
    const garbage = space.logGarbage + space.segmentGarbage + space.droppedBytes;
    return isWorthReclaiming(garbage, space.storedBytes, this.#worth(isEager));
  }
}

function garbageShare({ segment }: VBucket): number {
  return knownGarbage(segment) / (recordBytes(segment) || 1);
}
