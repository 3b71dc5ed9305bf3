/**
 * Recently read and written records as they are stored, in one ring buffer off the JS heap.
 *
 * A record is found by the hash of its key, so that a hit needs no key lookup. Keys may share a hash,
 * and whoever finds a record must check that it is the right one. New records overwrite the oldest.
 *
 * Invariant: a record that can be found is intact, and is its key's current revision.
 */
import { copyBytes } from '../../../format/integers.js';
import { allocateTable } from '../../../wal/io/huge-pages.js';
import { FIRST_READ_BYTES_MAX } from '../../../wal/segments/key-lookup.js';

export const MISS: number = -1;
export const NO_TICKET: number = 0;

/** Allocating the whole cache sets off a garbage collection, which a small store is spared. */
const FIRST_RING_BYTES: number = 256 * 1024;
const FIRST_SETS: number = 4096;
const RING_BYTES_PER_SET: number = 256;
/** Four ways, each a hash and the stamp of a record. A stamp counts the words ever reserved, from 1. */
const SET_STRIDE: number = 8;
const WORD_BYTES: number = 4;
const VACANT: number = 0;
const STAMP_MAX: number = 2 ** 31 - 2 ** 23;
/** A little under the longest buffer that Node 20 can make. */
const RING_BYTES_MAX: number = 2 ** 32 - 2 ** 22;

export class RecordCache {
  /** `room` may replace it. */
  ring: Buffer;
  readonly capacityBytes: number;
  readonly recordBytesMax: number;
  /** Whether the record that `find` gave last is soon to be overwritten. */
  isAging: boolean = false;
  #sets: Int32Array;
  #setMask: number;
  readonly #ringWords: number;
  /** A read may spoil the bytes just past the newest record, so the oldest records end a little early. */
  readonly #ageMax: number;
  #head: number = 1;
  #lapStart: number = 1;
  /** Stamps start again before they overflow, and tickets go on from this. */
  #stampsBefore: number = 0;
  #isEmpty: boolean = true;

  constructor(capacityBytes: number) {
    const ringBytes = Math.min(capacityBytes, RING_BYTES_MAX);
    const sets = Math.min(FIRST_SETS, setsFor(ringBytes));
    this.ring = Buffer.allocUnsafeSlow(Math.min(ringBytes, FIRST_RING_BYTES));
    this.capacityBytes = capacityBytes;
    this.recordBytesMax = Math.floor(ringBytes / 8);
    this.#sets = new Int32Array(sets * SET_STRIDE);
    this.#setMask = sets - 1;
    this.#ringWords = Math.floor(ringBytes / WORD_BYTES);
    this.#ageMax = this.#ringWords - wordsFor(Math.min(this.recordBytesMax, FIRST_READ_BYTES_MAX));
  }

  get usedBytes(): number {
    return WORD_BYTES * Math.min(this.#head - 1, this.#ringWords);
  }

  /** Where in `ring` the record of a key with this hash is, or MISS. */
  find(hash: number): number {
    const way = this.#wayOf(hash);
    if (way === MISS) return MISS;
    const stamp = this.#sets[way + 1]!;
    const age = this.#head - stamp;
    if (age > this.#ageMax) return MISS;
    this.isAging = age > this.#ageMax - (this.#ageMax >> 3);
    return WORD_BYTES * (stamp - this.#lapStart + (stamp < this.#lapStart ? this.#ringWords : 0));
  }

  clear(): void {
    if (!this.#isEmpty) this.#sets.fill(VACANT);
    this.#isEmpty = true;
  }

  /** Where the next record goes in `ring`. Up to FIRST_READ_BYTES_MAX may be written there without a `keep`. */
  room(length: number): number {
    if (this.#head > STAMP_MAX - this.#ringWords) {
      this.clear();
      this.#stampsBefore += this.#head;
      this.#head = this.#lapStart = 1;
    }
    if (this.#head + wordsFor(length) > this.#lapStart + this.#ringWords)
      this.#head = this.#lapStart += this.#ringWords;
    const at = WORD_BYTES * (this.#head - this.#lapStart);
    if (at + length > this.ring.length) this.#growToCapacity();
    return at;
  }

  #growToCapacity(): void {
    const ring = allocateTable(WORD_BYTES * this.#ringWords);
    this.ring.copy(ring);
    this.ring = ring;
    const first = this.#sets;
    const sets = setsFor(ring.length);
    const table = allocateTable(sets * SET_STRIDE * WORD_BYTES);
    this.#sets = new Int32Array(table.buffer, table.byteOffset, sets * SET_STRIDE);
    this.#setMask = sets - 1;
    for (let way = 0; way < first.length; way += 2)
      if (first[way + 1] !== VACANT) this.#link(first[way]!, first[way + 1]!);
  }

  /** Says that the place which `room` gave last now holds the key's current record. */
  keep(hash: number, length: number): void {
    this.#link(hash, this.#head);
    this.#head += wordsFor(length);
  }

  /** Copies in a record that readers may not see yet, and gives the ticket for `supersede`. */
  stash(bytes: Buffer, start: number, length: number): number {
    if (length > this.recordBytesMax) return NO_TICKET;
    const at = this.room(length);
    copyBytes(bytes, start, length, this.ring, at);
    this.#head += wordsFor(length);
    return this.#stampsBefore + this.#head - wordsFor(length);
  }

  /** A key with this hash has a new revision. Without a ticket for that, the key leaves the cache. */
  supersede(hash: number, ticket: number): void {
    if (ticket > this.#stampsBefore) return this.#link(hash, ticket - this.#stampsBefore);
    const way = this.#wayOf(hash);
    if (way !== MISS) this.#sets[way + 1] = VACANT;
  }

  #link(hash: number, stamp: number): void {
    const sets = this.#sets;
    let way = this.#wayOf(hash);
    if (way === MISS) {
      const first = (way = (hash & this.#setMask) * SET_STRIDE);
      for (let other = first + 2; other < first + SET_STRIDE; other += 2)
        if (sets[other + 1]! < sets[way + 1]!) way = other;
    }
    sets[way] = hash;
    sets[way + 1] = stamp;
    this.#isEmpty = false;
  }

  /** Keeps a copy of a record, which may be one in the ring, and gives its place. MISS if it is too long. */
  put(hash: number, bytes: Buffer, start: number, length: number): number {
    if (length > this.recordBytesMax) return MISS;
    const at = this.room(length);
    if (bytes === this.ring) bytes.copyWithin(at, start, start + length);
    else copyBytes(bytes, start, length, this.ring, at);
    this.keep(hash, length);
    return at;
  }

  #wayOf(hash: number): number {
    if (this.#isEmpty) return MISS;
    const sets = this.#sets;
    const first = (hash & this.#setMask) * SET_STRIDE;
    for (let way = first; way < first + SET_STRIDE; way += 2) {
      if (sets[way] === hash && sets[way + 1] !== VACANT) return way;
    }
    return MISS;
  }
}

function setsFor(ringBytes: number): number {
  return 2 ** Math.floor(Math.log2(Math.max(1, ringBytes / RING_BYTES_PER_SET)));
}

function wordsFor(bytes: number): number {
  return (bytes + WORD_BYTES - 1) >> 2;
}
