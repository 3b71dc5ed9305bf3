import type { Clock } from '../io/clock.js';

const SLICE_MS: number = 3;
/** Thousands of callers make long turns, in which a slice would not keep up with the work that they cause. */
const TURN_SHARE: number = 1 / 3;
const SHARE_MS_MAX: number = 50;

/**
 * Most calls finish without real waiting, so an `await` loop over them would never let timers or
 * I/O run. The pacer says when the current turn of the event loop has gone on long enough.
 */
export class Pacer {
  readonly #clock: Clock;
  #sliceEnd: number = 0;
  #nextTurn: Promise<void> | undefined;
  #line: Promise<void> = Promise.resolve();

  constructor(clock: Clock) {
    this.#clock = clock;
  }

  /** Runs long work to its end, with a share of each turn that a stream of calls cannot take from it. */
  async finish<Result>(steps: Generator<void, Result>): Promise<Result> {
    for (;;) {
      const pausedAt = this.#clock.monotonic();
      await this.pause();
      const now = this.#clock.monotonic();
      const shareEnd = now + Math.min(SHARE_MS_MAX, SLICE_MS + TURN_SHARE * (now - pausedAt));
      for (let isInShare = true; isInShare; isInShare = this.#clock.monotonic() < shareEnd) {
        const { done, value } = steps.next();
        if (done) return value;
      }
    }
  }

  /**
   * A pause for work that many callers may be ready for at once, who would all go on in the same turn
   * after `pause`. They go one by one, and each is asked only once the one before has had its go.
   */
  waitInLine(): Promise<void> {
    return (this.#line = this.#line.then(() => this.pause()));
  }

  /** A promise for the next turn if this one has used up its slice, else undefined. */
  pause(): Promise<void> | undefined {
    const now = this.#clock.monotonic();
    if (this.#nextTurn !== undefined) return now > this.#sliceEnd ? this.#nextTurn : undefined;
    this.#sliceEnd = now + SLICE_MS;
    this.#nextTurn = new Promise((resolve) => {
      this.#clock.nextTurn(() => {
        this.#nextTurn = undefined;
        resolve();
      });
    });
    return undefined;
  }
}
