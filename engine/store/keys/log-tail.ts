/** A vBucket's records that no checkpoint has copied yet: what its seqno index will say of them, and where the log has them. */
import type { RecordHeader } from '../../../format/record.js';
import { type IndexEntry, loggedTraits, ownTraits } from '../../../format/seqno-index.js';

// An item is four doubles, of which the last two are read as four words.
const DOUBLES: number = 4;
const WORDS: number = 8;
const POSITION: number = 0;
const START: number = 1;
const HASH: number = 4;
const EXPIRY: number = 5;
const COLLECTION: number = 6;
/** The weight, above the kind and the traits as an index has them. */
const BITS: number = 7;
const WEIGHT_SHIFT: number = 7;
const KIND_MASK: number = 7;
const TRAITS_MASK: number = (1 << WEIGHT_SHIFT) - 1 - KIND_MASK;
/** Marks a collection's id while readers may not see the record. */
const HIDDEN: number = 1 << 31;

const ITEMS_MIN: number = 8;
const NO_DOUBLES: Float64Array = new Float64Array(0);
const NO_WORDS: Int32Array = new Int32Array(0);

/** The kind of a record whose header is damaged. */
export const UNKNOWN_KIND: number = 0;

export class LogTail {
  count: number = 0;
  #doubles: Float64Array = NO_DOUBLES;
  #words: Int32Array = NO_WORDS;
  /** Starts count the bytes that checkpoints will add, since the store was opened. */
  #start: number = 0;
  #end: number = 0;

  get memoryBytes(): number {
    return this.#doubles.byteLength;
  }

  /** The record is hidden until `show`. */
  push(record: RecordHeader, hash: number, position: number): void {
    this.#fill(this.#add(position, record.checkpointedLength), record, hash);
  }

  /** The index of the first record whose kind is unknown, or -1. */
  get firstUnknown(): number {
    for (let index = 0; index < this.count; index++) {
      if ((this.#words[index * WORDS + BITS]! & KIND_MASK) === UNKNOWN_KIND) return index;
    }
    return -1;
  }

  /** Takes a record in the place of one of unknown kind. It is hidden until `show`, and may move the offsets after it. */
  identify(index: number, record: RecordHeader, hash: number): void {
    const growth = record.checkpointedLength - (this.offsetAt(index + 1) - this.offsetAt(index));
    for (let later = index + 1; later < this.count; later++)
      this.#doubles[later * DOUBLES + START]! += growth;
    this.#end += growth;
    this.#fill(index * WORDS, record, hash);
  }

  #fill(at: number, record: RecordHeader, hash: number): void {
    const words = this.#words;
    words[at + HASH] = hash;
    words[at + EXPIRY] = record.expiry;
    words[at + COLLECTION] = record.collectionId | HIDDEN;
    words[at + BITS] =
      (record.weight << WEIGHT_SHIFT) | record.kind | ownTraits(record) | loggedTraits(record);
  }

  pushUnknown(position: number, length: number): void {
    const at = this.#add(position, length);
    this.#words.fill(UNKNOWN_KIND, at + HASH, at + WORDS);
  }

  show(index: number): void {
    this.#words[index * WORDS + COLLECTION]! &= ~HIDDEN;
  }

  isHidden(index: number): boolean {
    return this.#words[index * WORDS + COLLECTION]! < 0;
  }

  /** Fills in all but the commit number. The segment that the records will follow ends at `end`, with `seqno`. */
  describe(index: number, end: number, seqno: number, into: IndexEntry): IndexEntry {
    const words = this.#words;
    const at = index * WORDS;
    const bits = words[at + BITS]!;
    const offset = this.offsetAt(index);
    into.kind = bits & KIND_MASK;
    into.traits = bits & TRAITS_MASK;
    into.weight = bits >>> WEIGHT_SHIFT;
    into.hash = words[at + HASH]!;
    into.expiry = words[at + EXPIRY]! >>> 0;
    into.collectionId = words[at + COLLECTION]! & ~HIDDEN;
    into.offset = end + offset;
    into.length = this.offsetAt(index + 1) - offset;
    into.seqno = seqno + 1 + index;
    return into;
  }

  /** How far past the segment's end a checkpoint will put the record. `index` may be `count`. */
  offsetAt(index: number): number {
    return (
      (index === this.count ? this.#end : this.#doubles[index * DOUBLES + START]!) - this.#start
    );
  }

  indexOfOffset(offset: number): number {
    return this.#countBelow(START, this.#start + offset);
  }

  positionAt(index: number): number {
    return this.#doubles[index * DOUBLES + POSITION]!;
  }

  countBefore(position: number): number {
    return this.#countBelow(POSITION, position);
  }

  dropFirst(count: number): void {
    this.#start += this.offsetAt(count);
    this.#doubles.copyWithin(0, count * DOUBLES, this.count * DOUBLES);
    this.count -= count;
    if (this.count > 0) return;
    this.#doubles = NO_DOUBLES;
    this.#words = NO_WORDS;
  }

  /** Gives the place of the new item's words. */
  #add(position: number, length: number): number {
    const at = this.count * DOUBLES;
    if (at === this.#doubles.length) {
      const doubles = new Float64Array(
        DOUBLES *
          Math.max(ITEMS_MIN, this.count < 128 ? 4 * this.count : Math.ceil(1.5 * this.count)),
      );
      doubles.set(this.#doubles);
      this.#doubles = doubles;
      this.#words = new Int32Array(doubles.buffer);
    }
    this.#doubles[at + POSITION] = position;
    this.#doubles[at + START] = this.#end;
    this.#end += length;
    return this.count++ * WORDS;
  }

  /** Both fields rise from item to item. */
  #countBelow(field: number, limit: number): number {
    let low = 0;
    let high = this.count;
    while (low < high) {
      const middle = (low + high) >>> 1;
      if (this.#doubles[middle * DOUBLES + field]! < limit) low = middle + 1;
      else high = middle;
    }
    return low;
  }
}
