/**
 * Recently read records, in one ring buffer off the JS heap, with their bodies inflated.
 *
 * A record is found by the hash of its key, so that a hit needs no look at the key table. Keys may
 * share a hash, and whoever finds a record must check that it is the right one. New records
 * overwrite the oldest, and one that is read shortly before its turn is copied to the front.
 *
 * Invariant: a record that can be found is its key's current revision.
 */
import { recordLengthAt } from '../../../format/record.js';

export const MISS: number = -1;

/** Allocating the whole ring sets off a garbage collection, which a small store is spared. */
const FIRST_RING_BYTES: number = 256 * 1024;
const RING_BYTES_PER_SET: number = 512;
/** Two ways, each a key's identity and its record's position in the ring. */
const SET_STRIDE: number = 4;
const VACANT: number = 0;

export class ValueCache {
  /** `reserve` may replace it. */
  ring: Buffer;
  readonly capacityBytes: number;
  readonly recordBytesMax: number;
  readonly #sets: Float64Array;
  readonly #setMask: number;
  /** Bytes ever reserved. Positions count the same way, so one is valid within a lap of this. */
  #head: number = 0;
  #lapStart: number = 0;

  constructor(capacityBytes: number) {
    const sets = 2 ** Math.floor(Math.log2(Math.max(1, capacityBytes / RING_BYTES_PER_SET)));
    this.ring = Buffer.allocUnsafeSlow(Math.min(capacityBytes, FIRST_RING_BYTES));
    this.capacityBytes = capacityBytes;
    this.recordBytesMax = Math.floor(capacityBytes / 8);
    this.#sets = new Float64Array(sets * SET_STRIDE);
    this.#setMask = sets - 1;
  }

  get usedBytes(): number {
    return Math.min(this.#head, this.capacityBytes);
  }

  /** Where in `ring` the record of a key with this hash is, or MISS. */
  find(hash: number): number {
    const sets = this.#sets;
    const way = this.#wayOf(hash);
    if (way === MISS) return MISS;
    const position = sets[way + 1]!;
    const age = this.#head - position;
    if (age > this.capacityBytes) return MISS;
    const at = position - this.#lapStart + (position < this.#lapStart ? this.capacityBytes : 0);
    if (4 * age < 3 * this.capacityBytes) return at;
    const length = recordLengthAt(this.ring, at);
    const front = this.reserve(length);
    this.ring.copyWithin(front, at, at + length);
    sets[way + 1] = this.#lapStart + front;
    return front;
  }

  evict(hash: number): void {
    const way = this.#wayOf(hash);
    if (way !== MISS) this.#sets[way] = this.#sets[way + 1] = VACANT;
  }

  clear(): void {
    this.#sets.fill(VACANT);
  }

  /** Frees `length` bytes of `ring`, and returns where. */
  reserve(length: number): number {
    if (this.#head + length > this.#lapStart + this.capacityBytes) {
      this.#head = this.#lapStart += this.capacityBytes;
    }
    const at = this.#head - this.#lapStart;
    this.#head += length;
    if (at + length > this.ring.length) {
      const whole = Buffer.allocUnsafeSlow(this.capacityBytes);
      this.ring.copy(whole);
      this.ring = whole;
    }
    return at;
  }

  /** Says that the place reserved last now holds the key's current record, checked. */
  keep(hash: number, at: number): void {
    const sets = this.#sets;
    const identity = identityOf(hash);
    const first = this.#setOf(hash);
    const replacesFirst =
      sets[first] === identity ||
      (sets[first + 2] !== identity &&
        (sets[first] === VACANT || sets[first + 1]! < sets[first + 3]!));
    const way = replacesFirst ? first : first + 2;
    sets[way] = identity;
    sets[way + 1] = this.#lapStart + at;
  }

  #wayOf(hash: number): number {
    const identity = identityOf(hash);
    const first = this.#setOf(hash);
    if (this.#sets[first] === identity) return first;
    return this.#sets[first + 2] === identity ? first + 2 : MISS;
  }

  #setOf(hash: number): number {
    return (hash & this.#setMask) * SET_STRIDE;
  }
}

function identityOf(hash: number): number {
  return (hash >>> 0) + 1;
}
