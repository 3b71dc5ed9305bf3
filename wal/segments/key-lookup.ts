/**
 * Finds the records of one vBucket by the hashes of their keys, in ten bytes a slot. The keys and
 * their metadata stay in the records, so whoever finds a slot reads its record and checks the key.
 *
 * Slots are in the order of their hashes, each at or after the home that its hash gives it. So a
 * search stops at the first larger hash, growing is one pass, and a walk can go on from a hash.
 *
 * A slot is five u16: the hash, the low 32 bits of the offset, and then 6 bits that say how much to
 * read and 10 that the rest of the offset shares with the low bits of the seqno. Those tell the
 * record from another revision of its key that a faulty disk has put in its place.
 */
import { invariant } from '../../format/invariant.js';
import { RECORD_HEAD_BYTES_MAX } from '../../format/record.js';

/** Good only until the lookup next changes. */
export type Slot = number;
export const NO_SLOT: Slot = -1;
/** A record that cannot be read leaves open which slot a key has, if any. */
export const UNDECIDED: Slot = -2;

/** Undefined if either record cannot be read. */
export type SameKey = (offset: number, otherOffset: number) => boolean | undefined;

const STRIDE: number = 5;
const OFFSET: number = 2;
const REST: number = 4;
const SIZE_BITS: number = 6;
const SIZE_MASK: number = (1 << SIZE_BITS) - 1;
const SHARED_BITS: number = 10;
const WORD_RANGE: number = 2 ** 32;

/** Sizes count in small steps up to this one, and in large steps after it. */
const FINE_SIZES: number = 32;
const FINE_STEP_BYTES: number = 16;
const COARSE_STEP_BYTES: number = 64;
/** Of a longer record, a lookup reads only the head. */
export const FIRST_READ_BYTES_MAX: number = bytesOfSize(SIZE_MASK);

const HOMES_MIN: number = 8;
const LOAD_MAX: number = 0.85;
/** Doubling is quick while a lookup is small. Past this it would waste too much memory. */
const DOUBLING_HOMES_MAX: number = 512;
const GROWTH: number = 1.25;
/** Room after the last home, for the slots that are pushed past it. */
const SPILL_SLOTS: number = 16;

export class KeyLookup {
  count: number = 0;
  /**
   * A damaged head has hidden which of the keys with one hash a record has. Their slots then lead to
   * that head, so they are safe only for as long as it cannot be read.
   */
  reliesOnDamage: boolean = false;
  /** The last slot is always empty, which ends every search. */
  #cells: Uint16Array;
  #homes: number;
  /** How many of the shared bits the offsets need. */
  #highBits: number = 0;

  /** It starts with room for `keys` keys. */
  constructor(keys: number = 0) {
    this.#homes = homesFor(keys);
    this.#cells = new Uint16Array(STRIDE * (this.#homes + SPILL_SLOTS));
  }

  get bytes(): number {
    return this.#cells.byteLength;
  }

  first(hash: number): Slot {
    const slot = this.#seek(hash);
    return this.#holds(slot, hash) ? slot : NO_SLOT;
  }

  /** The next slot with the same hash. */
  next(slot: Slot): Slot {
    return this.#holds(slot + STRIDE, this.hashAt(slot)) ? slot + STRIDE : NO_SLOT;
  }

  /** The lowest hash above `hash`, which may be -Infinity. */
  hashAbove(hash: number): number | undefined {
    const cells = this.#cells;
    for (
      let slot = hash === -Infinity ? 0 : this.#seek(hash);
      slot < cells.length;
      slot += STRIDE
    ) {
      if (cells[slot + REST] !== 0 && this.hashAt(slot) > hash) return this.hashAt(slot);
    }
    return undefined;
  }

  hashAt(slot: Slot): number {
    return this.#cells[slot]! | (this.#cells[slot + 1]! << 16);
  }

  offsetAt(slot: Slot): number {
    const cells = this.#cells;
    const low = (cells[slot + OFFSET]! | (cells[slot + OFFSET + 1]! << 16)) >>> 0;
    if (this.#highBits === 0) return low;
    return (cells[slot + REST]! >> (16 - this.#highBits)) * WORD_RANGE + low;
  }

  /** A read of this length takes in the record's head, and the whole of a short record. */
  readBytesAt(slot: Slot): number {
    return bytesOfSize(this.#cells[slot + REST]! & SIZE_MASK);
  }

  /** What `checkOf` gives for the seqno of the slot's record. */
  checkAt(slot: Slot): number {
    return this.checkOf(this.#cells[slot + REST]! >> SIZE_BITS);
  }

  /** The bits of a seqno that a slot keeps, below a 1 that says how many they are. */
  checkOf(seqno: number): number {
    const range = 1 << (SHARED_BITS - this.#highBits);
    return range | (seqno & (range - 1));
  }

  /** The slot of the record at this offset. */
  slotOf(hash: number, offset: number): Slot {
    let slot = this.first(hash);
    while (slot !== NO_SLOT && this.offsetAt(slot) !== offset) slot = this.next(slot);
    return slot;
  }

  /**
   * The slot of the key that the record at `offset` has. Records are read only when the hash does not
   * settle it. A slot that cannot be compared counts as the key's if it is the only such one, and
   * either the key must have a slot or `isExpendable` says that no other key would miss that record.
   */
  slotOfKey(
    hash: number,
    offset: number,
    isSurelyThere: boolean,
    sameKey: SameKey,
    isExpendable?: (offset: number) => boolean,
  ): Slot {
    let slot = this.first(hash);
    if (slot === NO_SLOT || (isSurelyThere && this.next(slot) === NO_SLOT)) return slot;
    let unknown = NO_SLOT;
    for (; slot !== NO_SLOT; slot = this.next(slot)) {
      const isSame = sameKey(this.offsetAt(slot), offset);
      if (isSame === true) return slot;
      if (isSame === undefined) unknown = unknown === NO_SLOT ? slot : UNDECIDED;
    }
    if (unknown === NO_SLOT || unknown === UNDECIDED || isSurelyThere) return unknown;
    return isExpendable?.(this.offsetAt(unknown)) === true ? unknown : UNDECIDED;
  }

  /** Points the key's slot at a record. With NO_SLOT, it adds one. */
  put(known: Slot, hash: number, offset: number, length: number, seqno: number): void {
    while (offset >= WORD_RANGE * (1 << this.#highBits)) this.#widenOffsets();
    const slot = known === NO_SLOT ? this.#open(hash) : known;
    const cells = this.#cells;
    const highBits = this.#highBits;
    cells[slot] = hash;
    cells[slot + 1] = hash >> 16;
    cells[slot + OFFSET] = offset;
    cells[slot + OFFSET + 1] = offset >>> 16;
    cells[slot + REST] =
      sizeOf(length > FIRST_READ_BYTES_MAX ? RECORD_HEAD_BYTES_MAX : length) |
      ((seqno & ((1 << (SHARED_BITS - highBits)) - 1)) << SIZE_BITS) |
      ((offset / WORD_RANGE) << (16 - highBits));
  }

  /** It does nothing with NO_SLOT. */
  remove(slot: Slot): void {
    if (slot === NO_SLOT) return;
    const cells = this.#cells;
    let end = slot + STRIDE;
    while (cells[end + REST] !== 0 && this.#homeOf(this.hashAt(end)) < end) end += STRIDE;
    cells.copyWithin(slot, slot + STRIDE, end);
    cells[end - STRIDE + REST] = 0;
    this.count--;
  }

  /** Gives back the room that its keys are far from needing. */
  trim(): void {
    if (this.#homes > GROWTH * GROWTH * homesFor(this.count) + DOUBLING_HOMES_MAX)
      this.#rebuild(homesFor(this.count));
  }

  #homeOf(hash: number): Slot {
    return STRIDE * (((hash + WORD_RANGE / 2) * (this.#homes / WORD_RANGE)) | 0);
  }

  /** The first slot from the home of `hash` on that is empty, or has that hash or a larger one. */
  #seek(hash: number): Slot {
    const cells = this.#cells;
    let slot = this.#homeOf(hash);
    while (cells[slot + REST] !== 0 && this.hashAt(slot) < hash) slot += STRIDE;
    return slot;
  }

  #holds(slot: Slot, hash: number): boolean {
    return this.#cells[slot + REST] !== 0 && this.hashAt(slot) === hash;
  }

  /** Makes room for a new slot. */
  #open(hash: number): Slot {
    const homes = this.#homes;
    if (this.count >= LOAD_MAX * homes)
      this.#rebuild(Math.ceil(homes * (homes < DOUBLING_HOMES_MAX ? 2 : GROWTH)));
    const slot = this.#seek(hash);
    let end = slot;
    while (this.#cells[end + REST] !== 0) end += STRIDE;
    if (end + STRIDE === this.#cells.length) this.#lengthen();
    const cells = this.#cells;
    if (end - slot > 4 * STRIDE) cells.copyWithin(slot + STRIDE, slot, end);
    else for (let at = end - 1; at >= slot; at--) cells[at + STRIDE] = cells[at]!;
    this.count++;
    return slot;
  }

  #rebuild(homes: number): void {
    const old = this.#cells;
    this.#homes = homes;
    let cells = (this.#cells = new Uint16Array(STRIDE * (homes + SPILL_SLOTS)));
    for (let from = 0, to = 0; from < old.length; from += STRIDE) {
      if (old[from + REST] === 0) continue;
      to = Math.max(to, this.#homeOf(old[from]! | (old[from + 1]! << 16)));
      if (to + STRIDE === cells.length) cells = this.#lengthen();
      for (let cell = 0; cell < STRIDE; cell++) cells[to++] = old[from + cell]!;
    }
  }

  #lengthen(): Uint16Array<ArrayBuffer> {
    const cells = new Uint16Array(2 * this.#cells.length - STRIDE * this.#homes);
    cells.set(this.#cells);
    return (this.#cells = cells);
  }

  /** Gives the offsets the highest of the seqno's bits. */
  #widenOffsets(): void {
    invariant(this.#highBits < SHARED_BITS, 'no segment is as long as 4 TiB');
    const cells = this.#cells;
    const lowBits = 16 - this.#highBits++;
    for (let at = REST; at < cells.length; at += STRIDE) {
      cells[at] =
        ((cells[at]! >> lowBits) << (lowBits - 1)) | (cells[at]! & ((1 << (lowBits - 1)) - 1));
    }
  }
}

/** Whether a seqno has the bits that `KeyLookup.checkAt` gave. */
export function meetsCheck(seqno: number, check: number): boolean {
  const range = 1 << (31 - Math.clz32(check));
  return (range | (seqno & (range - 1))) === check;
}

function homesFor(keys: number): number {
  return Math.max(HOMES_MIN, Math.ceil((keys + 1) / LOAD_MAX));
}

function sizeOf(bytes: number): number {
  const fineBytes = FINE_SIZES * FINE_STEP_BYTES;
  if (bytes <= fineBytes) return Math.ceil(bytes / FINE_STEP_BYTES);
  return FINE_SIZES + Math.ceil((bytes - fineBytes) / COARSE_STEP_BYTES);
}

function bytesOfSize(size: number): number {
  return (
    size * FINE_STEP_BYTES + Math.max(0, size - FINE_SIZES) * (COARSE_STEP_BYTES - FINE_STEP_BYTES)
  );
}
