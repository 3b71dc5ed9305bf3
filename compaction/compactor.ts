/** Decides when to compact. `score` in policy.ts decides which vBuckets, and in what order. */
import { DiskFullError } from '../format/storage-errors.js';
import { Cancellation, type ProgressOptions } from '../wal/tasks/cancellation.js';
import { unixSeconds } from '../wal/io/clock.js';
import { RetryLoop } from '../wal/tasks/retry-loop.js';
import type { CompactionHost } from './host.js';
import {
  ANY_GARBAGE,
  isWorthReclaiming,
  neededBytes,
  purgeHorizon,
  score,
  SHORT_GARBAGE_SHARE,
  type Worth,
} from './policy.js';
import { Rewriter } from './rewriter.js';
import { ValueCollector } from './value-collector.js';

export interface CompactionLimits {
  /** The share of garbage from which a vBucket is compacted. 1 leaves all to `compact()`. */
  compactionThreshold: number;
  compactionBytesPerSecond: number;
}

/** How much has been written of late. In a `busy` store, checkpoints come often enough by themselves. */
export type Activity = 'busy' | 'quiet' | 'idle';

/** What the compactor remembers of one vBucket. */
interface Note {
  /** It was rewritten while writes went on, so it gets a lower threshold once they have ended. */
  awaitsFinishing: boolean;
  /** Its tombstones were too young at the last look, and do not count before this Unix second. */
  recheckAt: number;
  /** The batches with it that have failed since it was last in one that did not. */
  failures: number;
}

/** A smaller gain is not worth a new file and a sync. */
const GARBAGE_BYTES_MIN: number = 8 * 1024;
/** The share of the threshold that applies when a burst of writes has ended. */
const FINISHING_SHARE: number = 1 / 6;
/** The share of the threshold that applies to value files, whose garbage has waited in the segments first. */
const VALUE_SHARE: number = 2 / 3;
/** From this share of the threshold over the whole store, checkpoints wait for compaction. */
const BEHIND_SHARE: number = 5 / 6;
/** The share of the purge interval after which a segment's tombstones count again. */
const RECHECK_SHARE: number = 1 / 16;
const RECHECK_SECONDS_MIN: number = 2;
/** Each dropped collection counts for this much, so that thousands of tiny ones are forgotten too. */
const DROPPED_COLLECTION_BYTES: number = 8 * 1024;

export class Compactor {
  readonly rewriter: Rewriter;
  /** Set while a replica may have to roll back, which it cannot do past what it has compacted. */
  isPaused: boolean = false;
  readonly #host: CompactionHost;
  readonly #values: ValueCollector;
  readonly #threshold: number;
  readonly #loop: RetryLoop;
  readonly #cancellation: Cancellation;
  readonly #notes: Note[];
  /** Garbage is coming faster than it goes. */
  #isBehind: boolean = false;
  #runs: number = 0;
  #activity: Activity = 'busy';
  #cancelNextBatch: (() => void) | undefined;

  constructor(host: CompactionHost, limits: CompactionLimits) {
    this.#host = host;
    this.#threshold = limits.compactionThreshold;
    this.rewriter = new Rewriter(host, limits.compactionBytesPerSecond);
    this.#values = new ValueCollector(host, this.rewriter);
    this.#cancellation = new Cancellation(host.clock);
    this.#loop = new RetryLoop(
      host,
      () => this.#work(),
      (error) => this.#afterWork(error),
    );
    this.#notes = host.space.vbuckets.map(({ summary }) => ({
      // The store may have been closed in the middle of a burst of removals.
      awaitsFinishing: summary.tombstoneBytes > this.#threshold * neededBytes(summary),
      recheckAt: 0,
      failures: 0,
    }));
  }

  get isRunning(): boolean {
    return this.#runs > 0;
  }

  /** Starts whatever is due. Returns whether anything is due, now or once the store is idle. */
  review(activity: Activity = this.#activity): boolean {
    this.#activity = activity;
    const isDue = this.#assess();
    if (isDue) this.#loop.start();
    else if (this.#isFinishing) for (const note of this.#notes) note.awaitsFinishing = false;
    return isDue || this.#notes.some((note) => note.awaitsFinishing);
  }

  /**
   * False while compaction is behind. The log then fills, which slows the writers, and the host's
   * `reviewCheckpoints` is called after each batch.
   */
  mayCheckpoint(): boolean {
    if (this.#isBehind) this.#loop.hurry();
    return !this.#isBehind;
  }

  /** Reclaims all that can be, whatever the threshold. */
  async compactAll(cancellation: Cancellation, { onProgress }: ProgressOptions): Promise<void> {
    const host = this.#host;
    this.#runs++;
    try {
      await host.checkpointNow(cancellation).catch(async (error: unknown) => {
        if (!(error instanceof DiskFullError)) throw error;
        // The segments' own garbage may be what takes the room.
        await this.#rewriteAll(cancellation, onProgress);
        await host.checkpointNow(cancellation);
      });
      await this.#rewriteAll(cancellation, onProgress);
    } finally {
      this.#runs--;
    }
  }

  /** Rewrites one vBucket for the sake of a damaged record that it no longer needs, unless compaction is off. */
  async dropGarbageOf(vbucket: number): Promise<void> {
    if (this.#threshold === 1 || this.isPaused) return;
    // What supersedes the record may still be in the log.
    await this.#host.checkpointNow(this.#cancellation);
    if (this.isPaused) return;
    this.rewriter.damaged.delete(vbucket);
    await this.rewriter.rewrite([vbucket], ANY_GARBAGE, this.#cancellation);
  }

  async stop(): Promise<void> {
    this.#cancelNextBatch?.();
    this.#cancellation.cancel(undefined);
    await this.#loop.stop();
    this.#isBehind = false;
    this.#host.reviewCheckpoints();
  }

  async #rewriteAll(
    cancellation: Cancellation,
    onProgress: ProgressOptions['onProgress'],
  ): Promise<void> {
    await this.#host.prepare();
    const { segments } = this.#host.versions.current;
    // Every tombstone counts: it may be old, or its key written again, and only the index tells.
    const queue = byScore(segments.map((segment) => score(segment, ANY_GARBAGE, Infinity)));
    const bytesLeft = (): number => queue.reduce((sum, id) => sum + segments[id]!.length, 0);
    const totalBytes = bytesLeft();
    this.rewriter.damaged.clear();
    onProgress?.({ doneBytes: 0, totalBytes });
    while (queue.length > 0) {
      await this.rewriter.rewrite(this.rewriter.takeBatch(queue), ANY_GARBAGE, cancellation);
      onProgress?.({ doneBytes: totalBytes - bytesLeft(), totalBytes });
    }
    await this.#values.reclaimAll(ANY_GARBAGE, cancellation);
    await cancellation.waitFor(this.#host.mergeAllRuns());
    for (const error of this.rewriter.damaged.values()) throw error;
  }

  /** Works out whether compaction is behind, and returns whether any work is due. */
  #assess(): boolean {
    const host = this.#host;
    const isShort = host.isDiskShort();
    if (isShort || host.health.report().state === 'disk-full') host.versions.recallPins();
    const hasCandidates = this.#candidates().length > 0 || this.#areValuesDue();
    const { segmentGarbage, segmentBytes, valueGarbage } = host.space.measure();
    this.#isBehind =
      hasCandidates &&
      !this.#loop.isStopped &&
      !this.#loop.isFailing &&
      (isShort ||
        segmentGarbage + valueGarbage >=
          BEHIND_SHARE * this.#threshold * (segmentBytes + valueGarbage));
    return hasCandidates || host.hasUnfinishedWork() || this.#isLogWorthEmptying();
  }

  async #work(): Promise<void> {
    if (!this.#assess()) return;
    this.#runs++;
    try {
      await this.#host.prepare();
      if (this.#isLogWorthEmptying()) this.#host.requestCheckpoint();
      if (this.#areValuesDue()) await this.#values.step(this.#valueWorth, this.#cancellation);
      else await this.#rewriteBatch();
    } catch (error) {
      if (!this.#cancellation.isCancelled) throw error;
    } finally {
      this.#runs--;
    }
  }

  async #rewriteBatch(): Promise<void> {
    const { clock, versions } = this.#host;
    const notes = this.#notes;
    const isFinishing = this.#isFinishing;
    // One that was in a failed batch goes alone, so that it holds up no other.
    const batch = this.rewriter.takeBatch(
      this.#candidates().filter((id, rank) => rank === 0 || notes[id]!.failures === 0),
    );
    const restSeconds = RECHECK_SHARE * versions.current.settings.purgeInterval;
    const recheckAt = unixSeconds(clock) + Math.max(RECHECK_SECONDS_MIN, restSeconds);
    for (const id of batch) notes[id]!.failures++;
    const worth = this.#worth(isFinishing);
    const rewritten = await this.rewriter.rewrite(batch, worth, this.#cancellation);
    for (const id of batch) {
      const isInBurst = this.#activity !== 'idle' && rewritten.has(id);
      const awaitsFinishing = !isFinishing && (isInBurst || notes[id]!.awaitsFinishing);
      notes[id] = { awaitsFinishing, recheckAt, failures: 0 };
    }
  }

  #afterWork(error: Error | undefined): void {
    const { clock } = this.#host;
    const isDue = this.#assess();
    this.#host.reviewCheckpoints();
    if (error !== undefined || !isDue || this.#loop.isStopped) return;
    // The timer lets the process end, if compaction is all that it has left to do.
    this.#cancelNextBatch?.();
    const waitMs = Math.max(0, this.rewriter.readyAt - clock.monotonic());
    this.#cancelNextBatch = clock.after(waitMs, () => this.#loop.start(), { keepAlive: false });
  }

  get #isFinishing(): boolean {
    return (
      this.#activity === 'idle' &&
      this.#notes.some((note) => note.awaitsFinishing) &&
      !this.#host.isCheckpointRequested()
    );
  }

  #worth(isEager: boolean): Worth {
    const perCheckpoint = this.#host.generationBytes / this.#notes.length;
    const share = this.#threshold * (isEager ? FINISHING_SHARE : 1);
    const bytes = Math.min(GARBAGE_BYTES_MIN, perCheckpoint / 8);
    if (!this.#host.isDiskShort()) return { share, bytes };
    return { share: Math.min(share, SHORT_GARBAGE_SHARE), bytes: bytes / 8 };
  }

  get #valueWorth(): Worth {
    const { share, bytes } = this.#worth(this.#activity === 'idle');
    return { share: share * VALUE_SHARE, bytes };
  }

  #areValuesDue(): boolean {
    return this.#threshold < 1 && this.#values.isDue(this.#valueWorth);
  }

  /** The vBuckets that are due, the best first. */
  #candidates(): number[] {
    if (this.#threshold === 1 || this.isPaused) return [];
    const { segments, settings } = this.#host.versions.current;
    const now = unixSeconds(this.#host.clock);
    const horizon = purgeHorizon(now, settings.purgeInterval);
    const [usual, finishing] = [this.#worth(false), this.#worth(this.#isFinishing)];
    const scores = this.#notes.map(({ awaitsFinishing, recheckAt, failures }, id) =>
      score(
        segments[id]!,
        awaitsFinishing ? finishing : usual,
        now >= recheckAt ? horizon : 0,
        failures,
      ),
    );
    return byScore(scores).filter((id) => !this.rewriter.damaged.has(id));
  }

  /** A log that stays short is never due for a checkpoint, so its garbage would stay for ever. */
  #isLogWorthEmptying(): boolean {
    const host = this.#host;
    if (this.#threshold === 1 || host.isCheckpointRequested()) return false;
    const space = host.space.measure();
    const isEager = this.#isFinishing || host.isDiskShort();
    // A checkpoint costs a sync, and may cost two new files, for each vBucket that it writes to.
    const cost = host.generationBytes * (1 / 32 + (isEager ? 0 : space.loggedVbuckets / 4096));
    if (space.droppedBytes + space.droppedCollections * DROPPED_COLLECTION_BYTES >= cost)
      return true;
    if (this.#activity === 'busy' || space.logGarbage < cost) return false;
    const garbage = space.logGarbage + space.segmentGarbage + space.droppedBytes;
    return isWorthReclaiming(garbage, space.storedBytes, this.#worth(isEager));
  }
}

/** The vBuckets that have a score, the highest first. */
function byScore(scores: readonly (number | undefined)[]): number[] {
  return [...scores.keys()]
    .filter((id) => scores[id] !== undefined)
    .sort((a, b) => scores[b]! - scores[a]!);
}
