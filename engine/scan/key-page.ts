/** A few hundred packed keys and their order: the unit of every layer of an index. */
import { isAscii } from 'node:buffer';
import { compareKeys, copyKey } from './packed-key.js';

/** With a checksum and LMDB's header, it fits one page of 4 KiB. */
export const PAGE_BYTES: number = 4040;
export const PAGE_KEYS: number = 384;

const REMOVED: number = 0x8000;

/** Sorted keys in pages that do not overlap. No page is empty. */
export interface PageSource {
  /** Changes whenever a page that was handed out may have stopped being right. */
  readonly version: number;
  /** The first page whose last key is not before this one, or with `isPast`, is after it. */
  pageFrom(key: Buffer, at: number, isPast: boolean): KeyPage | undefined;
  /** The last page whose keys are all before this one. */
  pageBefore(key: Buffer, at: number): KeyPage | undefined;
}

export class KeyPage {
  /** The keys in the order in which they came. Only `clear` and `load` write over one. */
  readonly bytes: Buffer;
  count: number = 0;
  liveBytes: number = 0;
  /** Each key's offset, in key order. The top bit marks a removal. */
  readonly #offsets: Uint16Array;
  #end: number = 0;
  /** How many of the last keys were pushed and are not yet in order. */
  #unsorted: number = 0;
  /** A prefix of `bytes`, if that is all ASCII. */
  #text: string | undefined;

  constructor(pages: number = 1) {
    const memory = new ArrayBuffer(pages * (PAGE_BYTES + 2 * PAGE_KEYS));
    this.bytes = Buffer.from(memory, 0, pages * PAGE_BYTES);
    this.#offsets = new Uint16Array(memory, pages * PAGE_BYTES);
  }

  get lastAt(): number {
    return this.at(this.count - 1);
  }

  at(index: number): number {
    return this.#offsets[index]! & ~REMOVED;
  }

  isRemoved(index: number): boolean {
    return this.#offsets[index]! >= REMOVED;
  }

  /** Cutting a key out of the page's text costs a fraction of decoding it. */
  textAt(at: number): string {
    const { bytes } = this;
    if (this.#text === undefined) {
      const used = bytes.subarray(0, this.#end);
      this.#text = isAscii(used) ? used.toString('latin1') : '';
    }
    const end = at + 1 + bytes[at]!;
    if (end <= this.#text.length) return this.#text.slice(at + 1, end);
    return bytes.toString('utf8', at + 1, end);
  }

  /** How many keys are before this one, or with `isPast`, are not after it. */
  search(key: Buffer, at: number, isPast: boolean): number {
    const below = isPast ? 1 : 0;
    let low = 0;
    for (let high = this.count; low < high;) {
      const middle = (low + high) >> 1;
      if (compareKeys(this.bytes, this.at(middle), key, at) < below) low = middle + 1;
      else high = middle;
    }
    return low;
  }

  holds(index: number, key: Buffer, at: number): boolean {
    return index < this.count && compareKeys(this.bytes, this.at(index), key, at) === 0;
  }

  hasRoomFor(key: Buffer, at: number): boolean {
    return this.count < this.#offsets.length && this.#end + key[at]! < this.bytes.length;
  }

  /** Adds a key that sorts after all the others. */
  add(key: Buffer, at: number, isRemoved: boolean): void {
    this.#offsets[this.count++] = this.#end | (isRemoved ? REMOVED : 0);
    this.#end = copyKey(key, at, this.bytes, this.#end);
    this.liveBytes += 1 + key[at]!;
  }

  /**
   * Adds any key, and `sort` must come before the next read. A search for each key would wait for
   * memory at every step, where sorting many at once finds the page in the processor's cache.
   */
  push(key: Buffer, at: number, isRemoved: boolean): void {
    this.add(key, at, isRemoved);
    this.#unsorted++;
  }

  /** Of two equal keys the later one stays. */
  sort(): void {
    const offsets = this.#offsets;
    const end = this.count;
    this.count -= this.#unsorted;
    this.#unsorted = 0;
    for (let next = this.count; next < end; next++) {
      const offset = offsets[next]!;
      const at = this.at(next);
      const index = this.search(this.bytes, at, false);
      if (this.holds(index, this.bytes, at)) this.liveBytes -= 1 + this.bytes[at]!;
      else offsets.copyWithin(index + 1, index, this.count++);
      offsets[index] = offset;
    }
  }

  delete(index: number): void {
    this.liveBytes -= 1 + this.bytes[this.at(index)]!;
    this.#offsets.copyWithin(index, index + 1, this.count--);
  }

  /** Adds `source`'s keys from `start` up to `end`, which sort after all of this page's. */
  append(source: KeyPage, start: number = 0, end: number = source.count): this {
    for (let index = start; index < end; index++) {
      this.add(source.bytes, source.at(index), source.isRemoved(index));
    }
    return this;
  }

  /** Takes packed keys that lie end to end in key order. */
  load(packed: Uint8Array): this {
    this.clear().bytes.set(packed);
    this.#end = this.liveBytes = packed.length;
    for (let at = 0; at < packed.length; at += 1 + packed[at]!) this.#offsets[this.count++] = at;
    return this;
  }

  clear(): this {
    this.count = this.liveBytes = this.#end = 0;
    this.#text = undefined;
    return this;
  }
}
