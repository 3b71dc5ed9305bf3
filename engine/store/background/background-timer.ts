/** The slow timer on which a store looks for expired documents and for garbage. */
import type { Compactor } from '../../../compaction/compactor.js';
import { type Clock, unixSeconds } from '../../../wal/io/clock.js';
import type { Health } from '../../../wal/tasks/health.js';
import type { ExpiryPager } from '../expiry/expiry-pager.js';

const TICK_MS: number = 1000;
/** The interval when no work is due. Tombstones still grow old, and the wall clock may jump. */
const DOZE_MS: number = 30_000;
const TICKS_UNTIL_IDLE: number = 2;
/** A store is quiet if it would take more ticks than this to fill a log generation. */
const QUIET_TICKS_PER_GENERATION: number = 64;

interface BackgroundTimerDeps {
  clock: Clock;
  health: Health;
  log: { readonly bytesWritten: number };
  generationBytes: number;
  pager: ExpiryPager;
  compactor: Compactor;
}

export class BackgroundTimer {
  readonly #deps: BackgroundTimerDeps;
  #cancelTick: (() => void) | undefined;
  #isDozing: boolean = false;
  #isStopped: boolean = false;
  #bytesAtLastTick: number = 0;
  #ticksWithoutWrites: number = 0;

  constructor(deps: BackgroundTimerDeps) {
    this.#deps = deps;
    // The first tick waits too, so that a short-lived reader leaves the folder as it is.
    this.#schedule(TICK_MS);
  }

  /** Call it when something has been written. */
  wake(): void {
    if (this.#isDozing) this.#schedule(TICK_MS);
  }

  stop(): void {
    this.#isStopped = true;
    this.#cancelTick?.();
  }

  #schedule(ms: number): void {
    if (this.#isStopped) return;
    this.#cancelTick?.();
    this.#isDozing = ms > TICK_MS;
    this.#cancelTick = this.#deps.clock.after(ms, this.#tick, { keepAlive: false });
  }

  readonly #tick = (): void => {
    const { clock, health, log, generationBytes, pager, compactor } = this.#deps;
    if (health.failure !== undefined) return;
    const written = log.bytesWritten - this.#bytesAtLastTick;
    this.#bytesAtLastTick = log.bytesWritten;
    const secondsToExpiry = pager.dueAt - unixSeconds(clock);
    this.#ticksWithoutWrites =
      written > 0 || secondsToExpiry <= 0 ? 0 : this.#ticksWithoutWrites + 1;

    const isQuiet = written * QUIET_TICKS_PER_GENERATION < generationBytes;
    const isIdle = this.#ticksWithoutWrites >= TICKS_UNTIL_IDLE;
    pager.review();
    const hasWork = compactor.review(isIdle ? 'idle' : isQuiet ? 'quiet' : 'busy');
    const dozeMs = Math.min(DOZE_MS, 1000 * secondsToExpiry);
    this.#schedule(isIdle && !hasWork && health.isOk ? Math.max(TICK_MS, dozeMs) : TICK_MS);
  };
}
