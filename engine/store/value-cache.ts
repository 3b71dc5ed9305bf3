/**
 * Recently read records, in one ring buffer off the JS heap, with their bodies inflated.
 *
 * A record never changes, so it is found by vBucket and seqno and needs no invalidation: the key
 * table simply stops asking for it. New records overwrite the oldest, and one that is read shortly
 * before its turn is copied to the front.
 */
import { VBUCKETS_MAX } from '../../format/limits.js';
import { recordLengthAt } from '../../format/record.js';

export const MISS: number = -1;

const RING_BYTES_PER_SET: number = 512;
/** Two ways, each the record's identity and its position in the ring. */
const SET_STRIDE: number = 4;

export class ValueCache {
  /** Untouched pages take no memory, so a small store does not pay for the whole ring. */
  readonly ring: Buffer;
  readonly recordBytesMax: number;
  hits: number = 0;
  misses: number = 0;
  /** A record that was read before a clearing must not be kept after it. */
  clears: number = 0;
  readonly #sets: Float64Array;
  readonly #setMask: number;
  /** Bytes ever reserved. Positions count the same way, so one is valid within a lap of this. */
  #head: number = 0;
  #lapStart: number = 0;

  constructor(capacityBytes: number) {
    const sets = 2 ** Math.floor(Math.log2(Math.max(1, capacityBytes / RING_BYTES_PER_SET)));
    this.ring = Buffer.allocUnsafeSlow(capacityBytes);
    this.recordBytesMax = Math.floor(capacityBytes / 8);
    this.#sets = new Float64Array(sets * SET_STRIDE);
    this.#setMask = sets - 1;
  }

  get usedBytes(): number {
    return Math.min(this.#head, this.ring.length);
  }

  /** Where in `ring` the record is, or MISS. */
  find(vbucket: number, seqno: number): number {
    const sets = this.#sets;
    const identity = identityOf(vbucket, seqno);
    let way = this.#setOf(identity);
    if (sets[way] !== identity) way += 2;
    const position = sets[way + 1]!;
    const age = this.#head - position;
    if (sets[way] !== identity || age > this.ring.length) {
      this.misses++;
      return MISS;
    }
    this.hits++;
    const at = position - this.#lapStart + (position < this.#lapStart ? this.ring.length : 0);
    if (4 * age < 3 * this.ring.length) return at;
    const length = recordLengthAt(this.ring, at);
    const front = this.reserve(length);
    this.ring.copyWithin(front, at, at + length);
    sets[way + 1] = this.#lapStart + front;
    return front;
  }

  /** For when seqnos come to name other records, as after a rollback. */
  clear(): void {
    this.#sets.fill(0);
    this.clears++;
  }

  /** Frees `length` bytes of `ring`, and returns where. */
  reserve(length: number): number {
    if (this.#head + length > this.#lapStart + this.ring.length) {
      this.#head = this.#lapStart += this.ring.length;
    }
    const at = this.#head - this.#lapStart;
    this.#head += length;
    return at;
  }

  /** Says that the place reserved last now holds this record, checked. */
  keep(vbucket: number, seqno: number, at: number): void {
    const sets = this.#sets;
    const identity = identityOf(vbucket, seqno);
    const first = this.#setOf(identity);
    const replacesFirst =
      sets[first] === identity ||
      (sets[first + 2] !== identity && (sets[first] === 0 || sets[first + 1]! < sets[first + 3]!));
    const way = replacesFirst ? first : first + 2;
    sets[way] = identity;
    sets[way + 1] = this.#lapStart + at;
  }

  #setOf(identity: number): number {
    const scrambled = Math.imul(identity, 0x9e3779b1);
    return ((scrambled ^ (scrambled >>> 15)) & this.#setMask) * SET_STRIDE;
  }
}

function identityOf(vbucket: number, seqno: number): number {
  return seqno * VBUCKETS_MAX + vbucket;
}
