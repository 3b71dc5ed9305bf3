import { type CasParts, NANOS_PER_SECOND } from '../../../format/cas.js';

const COUNTER_RANGE: number = 0x10000;

/**
 * Couchbase's hybrid logical clock: Unix nanoseconds with the low 16 bits cleared, or the last
 * value plus one if that is no larger. One clock serves the store, so no two writes share a CAS.
 */
export class CasClock implements CasParts {
  casSeconds: number;
  casNanos: number;
  #lastMs: number = 0;

  constructor(last: CasParts) {
    this.casSeconds = last.casSeconds;
    this.casNanos = last.casNanos;
  }

  tick(nowMs: number): void {
    if (++this.casNanos === NANOS_PER_SECOND) {
      this.casNanos = 0;
      this.casSeconds++;
    }
    if (nowMs <= this.#lastMs) return;
    this.#lastMs = nowMs;
    let seconds = Math.floor(nowMs / 1000);
    let nanos = Math.floor(nowMs % 1000) * 1_000_000;
    nanos -= ((seconds % COUNTER_RANGE) * NANOS_PER_SECOND + nanos) % COUNTER_RANGE;
    if (nanos < 0) {
      nanos += NANOS_PER_SECOND;
      seconds--;
    }
    this.observe(seconds, nanos);
  }

  /** No later value is at or below this one. */
  observe(seconds: number, nanos: number): void {
    if (seconds > this.casSeconds || (seconds === this.casSeconds && nanos > this.casNanos)) {
      this.casSeconds = seconds;
      this.casNanos = nanos;
    }
  }
}
