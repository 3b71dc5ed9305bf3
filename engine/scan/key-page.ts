/** A few hundred packed keys and their order: the unit of every layer of an index. */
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
  /** The keys in the order in which they came, with gaps where one was deleted. */
  readonly bytes: Buffer;
  count: number = 0;
  liveBytes: number = 0;
  /** Each key's offset, in key order. The top bit marks a removal. */
  readonly #offsets: Uint16Array;
  #end: number = 0;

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

  mark(index: number, isRemoved: boolean): void {
    this.#offsets[index] = this.at(index) | (isRemoved ? REMOVED : 0);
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

  insert(index: number, key: Buffer, at: number, isRemoved: boolean): void {
    if (index < this.count) this.#offsets.copyWithin(index + 1, index, this.count);
    this.#offsets[index] = this.#end | (isRemoved ? REMOVED : 0);
    this.#end = copyKey(key, at, this.bytes, this.#end);
    this.liveBytes += 1 + key[at]!;
    this.count++;
  }

  delete(index: number): void {
    this.liveBytes -= 1 + this.bytes[this.at(index)]!;
    this.#offsets.copyWithin(index, index + 1, this.count--);
  }

  /** Adds `source`'s keys from `start` up to `end`, which sort after all of this page's. */
  append(source: KeyPage, start: number = 0, end: number = source.count): this {
    for (let index = start; index < end; index++) {
      this.insert(this.count, source.bytes, source.at(index), source.isRemoved(index));
    }
    return this;
  }

  /** Takes packed keys that lie end to end in key order. */
  load(packed: Uint8Array): this {
    this.bytes.set(packed);
    this.#end = this.liveBytes = packed.length;
    this.count = 0;
    for (let at = 0; at < packed.length; at += 1 + packed[at]!) this.#offsets[this.count++] = at;
    return this;
  }

  clear(): this {
    this.count = this.liveBytes = this.#end = 0;
    return this;
  }
}
