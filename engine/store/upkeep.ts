/** The work that a store does for itself, on a slow timer, and the same work on demand. */
import { SyncFailedError } from '../../format/storage-errors.js';
import { typedError } from '../../wal/disk.js';
import { backUp, type BackupOptions, type BackupResult } from './backup.js';
import { type CompactionLimits, Compactor } from './compactor.js';
import { Errand, type ErrandOptions } from './errand.js';
import type { Expirer } from './expirer.js';
import { ExpiryPager } from './expiry-pager.js';
import { diskBytes } from './space.js';
import type { StoreParts } from './store-parts.js';
import type { UpkeepHooks } from './write-path.js';

const TICK_MS: number = 1000;
/** With nothing in sight. Tombstones still grow old, and the wall clock may jump. */
const DOZE_MS: number = 30_000;
const TICKS_UNTIL_IDLE: number = 2;
/** A store is quiet if it would take more ticks than this to fill a log generation. */
const QUIET_TICKS_PER_GENERATION: number = 64;

export interface CompactResult {
  /** `stats().diskBytes` at the start and at the end. */
  bytesBefore: number;
  bytesAfter: number;
  /** Their difference, allowing for what was written meanwhile. */
  reclaimedBytes: number;
}

export class Upkeep implements UpkeepHooks {
  readonly compactor: Compactor;
  readonly #parts: StoreParts;
  readonly #pager: ExpiryPager;
  readonly #errands: Map<Errand, Promise<unknown>> = new Map();
  #cancelTick: (() => void) | undefined;
  #isDozing: boolean = false;
  #isStopped: boolean = false;
  #bytesAtLastTick: number = 0;
  #stillTicks: number = 0;

  constructor(parts: StoreParts, expirer: Expirer, limits: CompactionLimits) {
    this.#parts = parts;
    this.compactor = new Compactor(parts, limits);
    this.#pager = new ExpiryPager(parts, expirer);
    // Not at once, so that a short-lived reader leaves the folder as it is.
    this.#schedule(TICK_MS);
  }

  written(): void {
    const { reserve, log } = this.#parts.path;
    reserve.logged(log.bytesWritten);
    if (this.#isDozing) this.#schedule(TICK_MS);
  }

  mayCheckpoint(): boolean {
    if (this.compactor.isBehind) this.compactor.hurry();
    return !this.compactor.isBehind;
  }

  checkpointed(): void {
    this.compactor.review();
  }

  compact(options: ErrandOptions): Promise<CompactResult> {
    const { state, path } = this.#parts;
    return this.#run(options, async (errand) => {
      const bytesBefore = diskBytes(state);
      const writtenBefore = path.log.bytesWritten;
      try {
        path.reserve.measure();
        await this.#pager.expireAll(errand);
        await this.compactor.compactAll(errand, options.onProgress);
      } catch (error) {
        if (error instanceof SyncFailedError) path.fail(error);
        throw error;
      }
      const bytesAfter = diskBytes(state);
      const added = path.log.bytesWritten - writtenBefore;
      return {
        bytesBefore,
        bytesAfter,
        reclaimedBytes: Math.max(0, bytesBefore + added - bytesAfter),
      };
    });
  }

  backup(folder: string, options: BackupOptions): Promise<BackupResult> {
    return this.#run(options, (errand) => backUp(this.#parts, folder, errand, options));
  }

  /** Calls everything off with `reason`, and waits until it has ended. */
  async stop(reason: Error): Promise<void> {
    this.#isStopped = true;
    this.#cancelTick?.();
    for (const errand of this.#errands.keys()) errand.cancel(reason);
    await Promise.allSettled([
      this.compactor.stop(),
      this.#pager.stop(),
      ...this.#errands.values(),
    ]);
    // An errand that was waiting for a turn has left it in the queue.
    await this.#parts.path.maintenance.idle();
  }

  async #run<Result>(
    { signal }: ErrandOptions,
    work: (errand: Errand) => Promise<Result>,
  ): Promise<Result> {
    signal?.throwIfAborted();
    const errand = new Errand(this.#parts.state.runtime.clock, true);
    const cancel = (): void => errand.cancel(signal!.reason);
    signal?.addEventListener('abort', cancel);
    try {
      const outcome = work(errand);
      this.#errands.set(errand, outcome);
      return await outcome;
    } catch (error) {
      errand.check();
      throw error instanceof Error ? typedError(error) : error;
    } finally {
      signal?.removeEventListener('abort', cancel);
      this.#errands.delete(errand);
      // It may have left files to remove, or made room.
      if (!this.#isStopped) this.compactor.review();
    }
  }

  #schedule(ms: number): void {
    if (this.#isStopped) return;
    this.#cancelTick?.();
    this.#isDozing = ms > TICK_MS;
    this.#cancelTick = this.#parts.state.runtime.clock.after(ms, this.#tick, { keepAlive: false });
  }

  readonly #tick = (): void => {
    const { state, path } = this.#parts;
    if (state.health.failure !== undefined) return;
    const written = path.log.bytesWritten - this.#bytesAtLastTick;
    this.#bytesAtLastTick = path.log.bytesWritten;
    const secondsToExpiry = this.#pager.dueAt - state.nowSeconds();
    this.#stillTicks = written > 0 || secondsToExpiry <= 0 ? 0 : this.#stillTicks + 1;

    const isQuiet = written * QUIET_TICKS_PER_GENERATION < path.checkpointer.generationBytesMax;
    const isIdle = this.#stillTicks >= TICKS_UNTIL_IDLE;
    this.#pager.review();
    const hasWork = this.compactor.review(isIdle ? 'idle' : isQuiet ? 'quiet' : 'busy');
    const dozeMs = Math.min(DOZE_MS, 1000 * secondsToExpiry);
    this.#schedule(isIdle && !hasWork && state.health.isOk ? Math.max(TICK_MS, dozeMs) : TICK_MS);
  };
}
