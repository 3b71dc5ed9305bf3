/**
 * Decides whether a record is read on the main thread. From the page cache that is some twenty times
 * quicker than through the thread pool, but from the disk it blocks the event loop. Node cannot ask
 * which it will be, so the meter goes by how long recent reads took.
 *
 * Invariant: slow reads on the main thread take a bounded share of its time. That share is also how
 * the meter notices that the cache has become warm.
 */
import type { Clock } from '../../../wal/io/clock.js';
import type { DescriptorCache } from '../../../wal/io/descriptor-cache.js';

/** No read from the page cache takes this long, beyond the time to copy its bytes. */
const SLOW_MS: number = 0.04;
const COPIED_BYTES_PER_MS: number = 1_000_000;
/** A slow read this far from the last is taken for a thread that was descheduled. */
const LONE_AFTER_READS: number = 128;
const BLOCKED_SHARE_MAX: number = 0.1;
/** So much may be spent before the share applies. */
const ALLOWANCE_MS: number = 0.5;
/** One read that hung must not keep the rest in the pool for minutes. */
const DEBT_MS_MAX: number = 100;

/** From this size, a read is long enough to be worth moving off the main thread. */
export const ASYNC_READ_BYTES_MIN: number = 1024 * 1024;

export class ReadMeter {
  readonly #clock: Clock;
  readonly #descriptors: DescriptorCache;
  #startedAt: number = 0;
  #readsSinceSlow: number = LONE_AFTER_READS;
  /** The monotonic time by which the slow reads so far are within their share. */
  #paidAt: number = -Infinity;

  constructor(clock: Clock, descriptors: DescriptorCache) {
    this.#clock = clock;
    this.#descriptors = descriptors;
  }

  /** Whether a read of this length may be made on the main thread. It also starts the timing of one. */
  beginRead(length: number): boolean {
    const now = (this.#startedAt = this.#clock.monotonic());
    const isWithinShare = (this.#paidAt - now) * BLOCKED_SHARE_MAX <= ALLOWANCE_MS;
    return length < ASYNC_READ_BYTES_MIN && (isWithinShare || !this.#descriptors.hasRoomToRead);
  }

  /** Notes a read on the main thread that has just ended. */
  endRead(length: number): void {
    const startedAt = this.#startedAt;
    const now = (this.#startedAt = this.#clock.monotonic());
    const ms = now - startedAt;
    if (ms < SLOW_MS + length / COPIED_BYTES_PER_MS) return void this.#readsSinceSlow++;
    if (this.#readsSinceSlow < LONE_AFTER_READS) {
      const paidAt = Math.max(this.#paidAt, startedAt) + ms / BLOCKED_SHARE_MAX;
      this.#paidAt = Math.min(paidAt, now + DEBT_MS_MAX / BLOCKED_SHARE_MAX);
    }
    this.#readsSinceSlow = 0;
  }
}
