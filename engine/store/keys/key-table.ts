/**
 * One vBucket's keys and their metadata, in two typed arrays that the garbage collector never walks.
 *
 * Entries lie end to end in `#words`, ten words and then the key. An entry is named by the index of
 * its first word, and never moves; a removed entry's place goes to the next key of its size.
 *
 * `#slots` is an open-addressing table with linear probing. A slot's low bits hold an entry, and the
 * bits that `#words` is too short to need hold part of the key's hash, so that a probe rarely has to
 * look at another key's entry.
 */
import { formatCas } from '../../../format/cas.js';
import { type RecordHeader, RecordKind } from '../../../format/record.js';
import { hashKey, type KeyProbe, wordsFor } from './key-probe.js';

export type Entry = number;
export const NO_ENTRY: Entry = 0;

/** `Blank` holds the place of a key whose first write is under way. */
export const EntryState = { Blank: 0, Live: 1, Tombstone: 2, Free: 3 } as const;

// The words of an entry.
const SHAPE: number = 0; // key length (8 bits), state (2), unused (2), datatype (4), offset's high 16
const COLLECTION: number = 1;
const LENGTH: number = 2; // In a free entry, the next free one of its size.
const OFFSET_LOW: number = 3;
const SEQNO_LOW: number = 4;
const REV_LOW: number = 5;
const HIGH_HALVES: number = 6; // seqno's high 16 bits, rev's high 16 bits
const EXPIRY: number = 7;
const CAS_SECONDS: number = 8;
const CAS_NANOS: number = 9;
const KEY: number = 10;

const STATE_SHIFT: number = 8;
const DATATYPE_SHIFT: number = 12;
const KEY_LENGTH_MASK: number = 0xff;
const WORD_RANGE: number = 2 ** 32;

/** Takes the place of the expiry of a document that a call has found expired. No clock is earlier. */
export const FOUND_EXPIRED: number = 1;

const FIRST_ENTRY: Entry = 1;
const WORDS_MIN: number = 128;
const SLOTS_MIN: number = 16;
const USUAL_KEY_WORDS: number = 8;
const LOAD_MAX: number = 3 / 4;
/** Doubling is quick while a table is small. Past this it would waste too much memory. */
const DOUBLING_WORDS_MAX: number = 8192;

export class KeyTable {
  readonly #seed: number;
  #words: Int32Array;
  #slots: Int32Array;
  #entryMask: number;
  #end: number = FIRST_ENTRY;
  #count: number = 0;
  /** The first free entry for each number of key words. */
  #freeLists: Int32Array | undefined;

  /** It starts with room for `keys` keys of a usual length. */
  constructor(seed: number, keys: number = 0) {
    this.#seed = seed;
    this.#words = new Int32Array(Math.max(WORDS_MIN, keys * (KEY + USUAL_KEY_WORDS)));
    this.#slots = new Int32Array(Math.max(SLOTS_MIN, powerOfTwoFrom(Math.ceil(keys / LOAD_MAX))));
    this.#entryMask = powerOfTwoFrom(this.#words.length) - 1;
  }

  get bytes(): number {
    return this.#words.byteLength + this.#slots.byteLength;
  }

  /** Gives back the room that no entry uses. */
  trim(): void {
    this.#words = this.#words.slice(0, Math.max(WORDS_MIN, this.#end));
  }

  find(probe: KeyProbe): Entry {
    const slots = this.#slots;
    const slotMask = slots.length - 1;
    const entryMask = this.#entryMask;
    const tag = tagOf(probe.hash, entryMask);
    for (let index = probe.hash & slotMask; ; index = (index + 1) & slotMask) {
      const slot = slots[index]!;
      if (slot === 0) return NO_ENTRY;
      if ((slot & ~entryMask) === tag && this.#holds(slot & entryMask, probe))
        return slot & entryMask;
    }
  }

  /** Adds a blank entry for a key that is not in the table. */
  add(probe: KeyProbe): Entry {
    if (this.#count + 1 > LOAD_MAX * this.#slots.length) this.#growSlots();
    const keyWords = wordsFor(probe.length);
    const entry = this.#allocate(keyWords);
    const words = this.#words;
    words[entry + SHAPE] = probe.length;
    words[entry + COLLECTION] = probe.collectionId;
    for (let index = 0; index < keyWords; index++) words[entry + KEY + index] = probe.words[index]!;
    this.#link(entry, probe.hash);
    this.#count++;
    return entry;
  }

  /** Makes `record`, which lies at `offset` of the segment, the key's current revision. */
  set(entry: Entry, record: RecordHeader, offset: number): void {
    const words = this.#words;
    const state = record.kind === RecordKind.Mutation ? EntryState.Live : EntryState.Tombstone;
    words[entry + SHAPE] =
      (words[entry + SHAPE]! & KEY_LENGTH_MASK) |
      (state << STATE_SHIFT) |
      (record.datatype << DATATYPE_SHIFT) |
      ((offset / WORD_RANGE) << 16);
    words[entry + LENGTH] = record.length;
    words[entry + OFFSET_LOW] = offset;
    words[entry + SEQNO_LOW] = record.seqno;
    words[entry + REV_LOW] = record.rev;
    words[entry + HIGH_HALVES] = (record.seqno / WORD_RANGE) | ((record.rev / WORD_RANGE) << 16);
    words[entry + EXPIRY] = record.expiry;
    words[entry + CAS_SECONDS] = record.casSeconds;
    words[entry + CAS_NANOS] = record.casNanos;
  }

  setOffset(entry: Entry, offset: number): void {
    const words = this.#words;
    words[entry + SHAPE] = (words[entry + SHAPE]! & 0xffff) | ((offset / WORD_RANGE) << 16);
    words[entry + OFFSET_LOW] = offset;
  }

  /** Takes the key's revision away, and leaves it its entry. */
  blank(entry: Entry): void {
    this.#words[entry + SHAPE]! &= KEY_LENGTH_MASK;
  }

  remove(entry: Entry): void {
    const slots = this.#slots;
    const slotMask = slots.length - 1;
    let hole = this.hashOf(entry) & slotMask;
    while ((slots[hole]! & this.#entryMask) !== entry) hole = (hole + 1) & slotMask;
    // Later slots of the run move back, unless that would put them before their own start.
    for (let index = (hole + 1) & slotMask; slots[index] !== 0; index = (index + 1) & slotMask) {
      const home = this.hashOf(slots[index]! & this.#entryMask);
      if (((index - home) & slotMask) < ((index - hole) & slotMask)) continue;
      slots[hole] = slots[index]!;
      hole = index;
    }
    slots[hole] = 0;
    this.#count--;

    const keyLength = this.keyLength(entry);
    this.#freeLists ??= new Int32Array(wordsFor(KEY_LENGTH_MASK) + 1);
    this.#words[entry + SHAPE] = keyLength | (EntryState.Free << STATE_SHIFT);
    this.#words[entry + LENGTH] = this.#freeLists[wordsFor(keyLength)]!;
    this.#freeLists[wordsFor(keyLength)] = entry;
  }

  /** The entry after this one, in any state. Start with NO_ENTRY, which also marks the end. */
  next(entry: Entry): Entry {
    const next = entry === NO_ENTRY ? FIRST_ENTRY : entry + KEY + wordsFor(this.keyLength(entry));
    return next < this.#end ? next : NO_ENTRY;
  }

  /** NO_ENTRY is blank. Its word says so too, but reading that misses the CPU's cache. */
  state(entry: Entry): number {
    if (entry === NO_ENTRY) return EntryState.Blank;
    return (this.#words[entry + SHAPE]! >> STATE_SHIFT) & 3;
  }

  hasRevision(entry: Entry): boolean {
    const state = this.state(entry);
    return state === EntryState.Live || state === EntryState.Tombstone;
  }

  /** Keeps the entry's revision expired whatever the clock does. The next `set` ends that. */
  markExpired(entry: Entry): void {
    this.#words[entry + EXPIRY] = FOUND_EXPIRED;
  }

  datatype(entry: Entry): number {
    return (this.#words[entry + SHAPE]! >> DATATYPE_SHIFT) & 0xf;
  }

  keyLength(entry: Entry): number {
    return this.#words[entry + SHAPE]! & KEY_LENGTH_MASK;
  }

  key(entry: Entry): string {
    return Buffer.from(this.#words.buffer, 4 * (entry + KEY), this.keyLength(entry)).toString();
  }

  /** Copies the key's words to `target[at]`, and returns its length in bytes. */
  copyKey(entry: Entry, target: Int32Array, at: number): number {
    const length = this.keyLength(entry);
    for (let index = wordsFor(length) - 1; index >= 0; index--) {
      target[at + index] = this.#words[entry + KEY + index]!;
    }
    return length;
  }

  collectionId(entry: Entry): number {
    return this.#words[entry + COLLECTION]!;
  }

  length(entry: Entry): number {
    return this.#words[entry + LENGTH]!;
  }

  offset(entry: Entry): number {
    return join(this.#words[entry + SHAPE]! >>> 16, this.#words[entry + OFFSET_LOW]!);
  }

  seqno(entry: Entry): number {
    return join(this.#words[entry + HIGH_HALVES]! & 0xffff, this.#words[entry + SEQNO_LOW]!);
  }

  rev(entry: Entry): number {
    return join(this.#words[entry + HIGH_HALVES]! >>> 16, this.#words[entry + REV_LOW]!);
  }

  expiry(entry: Entry): number {
    return this.#words[entry + EXPIRY]! >>> 0;
  }

  casNanos(entry: Entry): number {
    return this.#words[entry + CAS_NANOS]!;
  }

  cas(entry: Entry): string {
    return formatCas(this.#words[entry + CAS_SECONDS]! >>> 0, this.casNanos(entry));
  }

  hashOf(entry: Entry): number {
    return hashKey(
      this.#seed,
      this.collectionId(entry),
      this.#words,
      entry + KEY,
      this.keyLength(entry),
    );
  }

  #holds(entry: Entry, probe: KeyProbe): boolean {
    const words = this.#words;
    if (this.keyLength(entry) !== probe.length) return false;
    if (words[entry + COLLECTION] !== probe.collectionId) return false;
    for (let index = wordsFor(probe.length) - 1; index >= 0; index--) {
      if (words[entry + KEY + index] !== probe.words[index]) return false;
    }
    return true;
  }

  #link(entry: Entry, hash: number): void {
    const slots = this.#slots;
    let index = hash & (slots.length - 1);
    while (slots[index] !== 0) index = (index + 1) & (slots.length - 1);
    slots[index] = tagOf(hash, this.#entryMask) | entry;
  }

  #allocate(keyWords: number): Entry {
    const free = this.#freeLists?.[keyWords] ?? NO_ENTRY;
    if (free !== NO_ENTRY) {
      this.#freeLists![keyWords] = this.#words[free + LENGTH]!;
      return free;
    }
    const entry = this.#end;
    if (entry + KEY + keyWords > this.#words.length) this.#growWords();
    this.#end = entry + KEY + keyWords;
    return entry;
  }

  #growWords(): void {
    const { length } = this.#words;
    const words = new Int32Array(length < DOUBLING_WORDS_MAX ? 2 * length : length + (length >> 3));
    words.set(this.#words);
    this.#words = words;
    if (words.length - 1 <= this.#entryMask) return;
    // Entries now need the tag's lowest bit.
    const takenBit = this.#entryMask + 1;
    this.#entryMask |= takenBit;
    for (let index = 0; index < this.#slots.length; index++) this.#slots[index]! &= ~takenBit;
  }

  #growSlots(): void {
    this.#slots = new Int32Array(2 * this.#slots.length);
    for (let entry = this.next(NO_ENTRY); entry !== NO_ENTRY; entry = this.next(entry)) {
      if (this.state(entry) !== EntryState.Free) this.#link(entry, this.hashOf(entry));
    }
  }
}

function powerOfTwoFrom(least: number): number {
  return least <= 1 ? 1 : 2 ** (32 - Math.clz32(least - 1));
}

function tagOf(hash: number, entryMask: number): number {
  return hash & ~entryMask;
}

function join(high: number, low: number): number {
  return high === 0 ? low >>> 0 : high * WORD_RANGE + (low >>> 0);
}
