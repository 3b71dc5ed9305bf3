/** Keys that have come or gone, in the order in which that happened, and the way to sort them. */
import { copyBytes } from '../integers.js';
import { type RecordHeader, RecordKind, isProvisional } from '../record.js';
import {
  compareKeys,
  type KeyPage,
  packKey,
  PACKING_BYTES,
  sortKeyLength,
  SPACE_BYTES,
} from './sort-key.js';

const BYTES_MIN: number = 1024;
/** So few keys are sorted by insertion. */
const FEW_KEYS: number = 12;
/** One digit for each value of a byte, after one for a key that has ended. */
const DIGITS: number = 257;
const KEYS_PER_STEP: number = 8192;

export class KeyChanges {
  count: number = 0;
  #bytes: Buffer = Buffer.allocUnsafeSlow(BYTES_MIN);
  #used: number = 0;
  /** Where each key starts, so that a later change has a higher start. */
  #starts: Uint32Array = new Uint32Array(BYTES_MIN / 16);

  get memoryBytes(): number {
    return this.#bytes.length + this.#starts.byteLength;
  }

  add(space: number, key: Buffer, keyAt: number, length: number, isRemoval: boolean): void {
    this.#begin(PACKING_BYTES + SPACE_BYTES + length);
    this.#used = packKey(space, key, keyAt, length, isRemoval, this.#bytes, this.#used);
  }

  /** Adds the key that is packed at `bytes[at]`. */
  addPacked(bytes: Buffer, at: number): void {
    const length = PACKING_BYTES + sortKeyLength(bytes, at);
    this.#begin(length);
    this.#used = copyBytes(bytes, at, length, this.#bytes, this.#used);
  }

  #begin(packedLength: number): void {
    const needed = this.#used + packedLength;
    if (needed > this.#bytes.length) {
      const bytes = Buffer.allocUnsafeSlow(Math.ceil(1.5 * needed));
      this.#bytes.copy(bytes, 0, 0, this.#used);
      this.#bytes = bytes;
    }
    if (this.count === this.#starts.length) {
      const starts = new Uint32Array(2 * this.count);
      starts.set(this.#starts);
      this.#starts = starts;
    }
    this.#starts[this.count++] = this.#used;
  }

  /** Adds the key of a record for which `changesKeys` holds. */
  addRecord({ kind, collectionId, keyLength }: RecordHeader, key: Buffer, keyAt: number): void {
    this.add(collectionId, key, keyAt, keyLength, kind !== RecordKind.Mutation);
  }

  /** The changes from number `from` up to `to` as they stand, with no sorting. */
  slice(from: number, to: number): KeyPage {
    return { bytes: this.#bytes, starts: this.#starts.slice(from, to) };
  }

  /** Sorts those changes, and keeps the last of each key. It may be paused after each step. */
  *sort(from: number, to: number): Generator<void, KeyPage> {
    const { bytes, starts } = this.slice(from, to);
    if (starts.length <= FEW_KEYS) sortByInsertion(bytes, starts, 0, starts.length);
    else yield* sortByDigits(bytes, starts);
    let count = 0;
    for (let index = 0; index < starts.length; index++) {
      const isLast =
        index + 1 === starts.length ||
        compareKeys(bytes, starts[index]!, bytes, starts[index + 1]!) !== 0;
      if (isLast) starts[count++] = starts[index]!;
      if (index % KEYS_PER_STEP === KEYS_PER_STEP - 1) yield;
    }
    return { bytes, starts: starts.subarray(0, count) };
  }

  sortAll(): KeyPage {
    for (const steps = this.sort(0, this.count); ;) {
      const { done, value } = steps.next();
      if (done) return value;
    }
  }
}

/** Whether a record creates a document or removes one. An overwrite leaves the order of keys as it is. */
export function changesKeys({ kind, replacedWeight }: RecordHeader): boolean {
  if (isProvisional(kind) || kind === RecordKind.StoreWide) return false;
  return (kind === RecordKind.Mutation) === (replacedWeight === 0);
}

/** A radix sort from the first byte on. Like the one by insertion, it keeps equal keys in their order. */
function* sortByDigits(bytes: Buffer, starts: Uint32Array): Generator<void, void> {
  const moved = new Uint32Array(starts.length);
  const digits = new Uint16Array(starts.length);
  const ends = new Uint32Array(DIGITS);
  // For each group still to be sorted: its start, its end, and how many bytes its keys are known to share.
  const groups = [0, starts.length, 0];
  for (let work = 0; groups.length > 0;) {
    const known = groups.pop()!;
    const to = groups.pop()!;
    const from = groups.pop()!;
    if ((work += to - from) >= KEYS_PER_STEP) {
      work = 0;
      yield;
    }
    if (to - from <= FEW_KEYS) {
      sortByInsertion(bytes, starts, from, to);
      continue;
    }
    const depth = sharedLength(bytes, starts, from, to, known);
    let lowest = DIGITS;
    let highest = 0;
    for (let index = from; index < to; index++) {
      const at = starts[index]!;
      const digit = depth < sortKeyLength(bytes, at) ? 1 + bytes[at + PACKING_BYTES + depth]! : 0;
      ends[(digits[index] = digit)]!++;
      if (digit < lowest) lowest = digit;
      if (digit > highest) highest = digit;
    }
    for (let digit = lowest, start = from; digit <= highest; digit++) {
      const count = ends[digit]!;
      if (digit > 0 && count > 1) groups.push(start, start + count, depth + 1);
      ends[digit] = start;
      start += count;
    }
    for (let index = from; index < to; index++) moved[ends[digits[index]!]!++] = starts[index]!;
    for (let index = from; index < to; index++) starts[index] = moved[index]!;
    ends.fill(0, lowest, highest + 1);
  }
}

/** The length of the prefix that all of a group's keys have, which is at least `known`. */
function sharedLength(
  bytes: Buffer,
  starts: Uint32Array,
  from: number,
  to: number,
  known: number,
): number {
  const first = starts[from]! + PACKING_BYTES;
  let shared = sortKeyLength(bytes, starts[from]!);
  for (let index = from + 1; index < to && shared > known; index++) {
    const limit = Math.min(shared, sortKeyLength(bytes, starts[index]!));
    const at = starts[index]! + PACKING_BYTES;
    for (shared = known; shared < limit && bytes[first + shared] === bytes[at + shared];) shared++;
  }
  return shared;
}

function sortByInsertion(bytes: Buffer, starts: Uint32Array, from: number, to: number): void {
  for (let index = from + 1; index < to; index++) {
    const at = starts[index]!;
    let place = index;
    for (; place > from && compareKeys(bytes, starts[place - 1]!, bytes, at) > 0; place--)
      starts[place] = starts[place - 1]!;
    starts[place] = at;
  }
}
