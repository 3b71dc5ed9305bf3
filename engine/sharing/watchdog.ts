/**
 * Ends the calls that a silent owner leaves waiting. An owner that is at work says so, however long a call takes.
 * Time is counted in ticks, so a stall of this process does not pass for the owner's silence.
 */
import { type Clock, keepAlive } from '../../wal/io/clock.js';
import type { PendingCall } from './pending-call.js';
import { BEAT_MS } from './protocol.js';

const TICK_MS: number = 100;
const SILENCE_MS_DEFAULT: number = 10_000;
/** A shorter silence may only be the gap between two beats. */
const SILENCE_MS_MIN: number = 2 * BEAT_MS + TICK_MS;

export class Watchdog {
  readonly #clock: Clock;
  readonly #pending: ReadonlySet<PendingCall>;
  readonly #onTimeout: (pending: PendingCall, ms: number) => void;
  #ticks: number = 0;
  #heardAt: number = 0;
  #isTicking: boolean = false;
  #letProcessEnd: (() => void) | undefined;

  constructor(
    clock: Clock,
    pending: ReadonlySet<PendingCall>,
    onTimeout: (pending: PendingCall, ms: number) => void,
  ) {
    this.#clock = clock;
    this.#pending = pending;
    this.#onTimeout = onTimeout;
  }

  watch(pending: PendingCall): void {
    pending.madeAt = this.#ticks;
    if (!this.#isTicking) this.#arm();
  }

  heard(): void {
    this.#heardAt = this.#ticks;
  }

  keepProcessAlive(isKept: boolean): void {
    if (isKept) return void (this.#letProcessEnd ??= keepAlive(this.#clock));
    this.#letProcessEnd?.();
    this.#letProcessEnd = undefined;
  }

  #arm(): void {
    this.#isTicking = true;
    this.#clock.after(TICK_MS, this.#tick, { keepAlive: false });
  }

  readonly #tick = (): void => {
    this.#ticks++;
    this.#isTicking = false;
    if (this.#pending.size > 0) this.#arm();
    if (this.#msSince(this.#heardAt) < SILENCE_MS_MIN) return;
    for (const pending of this.#pending) {
      const limitMs = Math.max(SILENCE_MS_MIN, pending.timeoutMs ?? SILENCE_MS_DEFAULT);
      if (this.#msSince(Math.max(this.#heardAt, pending.madeAt)) >= limitMs)
        this.#onTimeout(pending, limitMs);
    }
  };

  /** The first tick may have come at once. */
  #msSince(tick: number): number {
    return (this.#ticks - tick - 1) * TICK_MS;
  }
}
