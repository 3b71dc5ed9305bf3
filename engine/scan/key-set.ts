/** Sorted keys in memory, off the JS heap. Each is marked as present or as removed. */
import { KeyPage, PAGE_BYTES, PAGE_KEYS, type PageSource } from './key-page.js';
import { compareKeys, copyKey, PACKED_BYTES_MAX } from './packed-key.js';

export class KeySet implements PageSource {
  version: number = 0;
  /** A key that was put twice counts twice until its page is next read. */
  count: number = 0;
  readonly #pages: KeyPage[] = [];
  /** Where in `#fences` the highest key is that each page but the last may take. */
  readonly #fenceAt: number[] = [];
  /** They lie together, so that finding a page touches no other page. */
  #fences: Buffer = Buffer.alloc(0);
  #fencesEnd: number = 0;

  get pageCount(): number {
    return this.#pages.length;
  }

  page(place: number): KeyPage | undefined {
    const page = this.#pages[place];
    if (page === undefined) return undefined;
    this.count -= page.count;
    page.sort();
    this.count += page.count;
    return page;
  }

  put(key: Buffer, at: number, isRemoved: boolean): void {
    this.version++;
    if (this.#pages.length === 0) this.#pages.push(new KeyPage());
    for (;;) {
      const place = this.#placeOf(key, at);
      const page = this.#pages[place]!;
      if (page.hasRoomFor(key, at)) {
        this.count++;
        return page.push(key, at, isRemoved);
      }
      this.#makeRoom(place, key, at);
    }
  }

  delete(key: Buffer, at: number): void {
    const place = this.#placeOf(key, at);
    const page = this.page(place);
    if (page === undefined) return;
    const index = page.search(key, at, false);
    if (!page.holds(index, key, at)) return;
    this.version++;
    this.count--;
    page.delete(index);
    if (page.count === 0) this.dropPages(place, 1);
    else if (!this.#join(place)) this.#join(place - 1);
  }

  dropPages(place: number, count: number): void {
    this.version++;
    for (const page of this.#pages.splice(place, count)) this.count -= page.count;
    this.#fenceAt.splice(place, count);
    this.#fenceAt.length = Math.max(0, this.#pages.length - 1);
  }

  pageFrom(key: Buffer, at: number, isPast: boolean): KeyPage | undefined {
    return this.page(this.#firstReaching(key, at, isPast));
  }

  pageBefore(key: Buffer, at: number): KeyPage | undefined {
    return this.page(this.#firstReaching(key, at, false) - 1);
  }

  #firstReaching(key: Buffer, at: number, isPast: boolean): number {
    const place = this.#placeOf(key, at);
    const page = this.page(place);
    const order = page === undefined ? 1 : compareKeys(page.bytes, page.lastAt, key, at);
    return order > 0 || (order === 0 && !isPast) ? place : place + 1;
  }

  #placeOf(key: Buffer, at: number): number {
    let low = 0;
    for (let high = this.#fenceAt.length; low < high;) {
      const middle = (low + high) >> 1;
      if (compareKeys(this.#fences, this.#fenceAt[middle]!, key, at) < 0) low = middle + 1;
      else high = middle;
    }
    return low;
  }

  /** Pages are replaced and never rewritten, since a cursor may still point into one. */
  #makeRoom(place: number, key: Buffer, at: number): void {
    const page = this.page(place)!;
    if (isSparse(page.count, page.liveBytes)) {
      this.#pages[place] = new KeyPage().append(page);
      return;
    }
    // Keys that come in order leave full pages behind them.
    const isAppended =
      place === this.#fenceAt.length && compareKeys(page.bytes, page.lastAt, key, at) < 0;
    const kept = isAppended ? page.count : page.count >> 1;
    const lower = isAppended ? page : new KeyPage().append(page, 0, kept);
    this.#pages.splice(place, 1, lower, new KeyPage().append(page, kept));
    this.#addFence(place, lower);
  }

  #addFence(place: number, page: KeyPage): void {
    const fenceAt = this.#fenceAt;
    if (this.#fencesEnd + PACKED_BYTES_MAX > this.#fences.length) {
      const old = this.#fences;
      const liveBytes = fenceAt.reduce((sum, at) => sum + 1 + old[at]!, 0);
      this.#fences = Buffer.allocUnsafeSlow(2 * (liveBytes + PACKED_BYTES_MAX));
      this.#fencesEnd = 0;
      fenceAt.forEach((at, index) => (fenceAt[index] = this.#keepFence(old, at)));
    }
    fenceAt.splice(place, 0, this.#keepFence(page.bytes, page.lastAt));
  }

  #keepFence(key: Buffer, at: number): number {
    const start = this.#fencesEnd;
    this.#fencesEnd = copyKey(key, at, this.#fences, start);
    return start;
  }

  /** Makes one page of this one and the next, if they hold little. */
  #join(place: number): boolean {
    const page = this.page(place);
    const next = this.page(place + 1);
    if (page === undefined || next === undefined) return false;
    if (!isSparse(page.count + next.count, page.liveBytes + next.liveBytes)) return false;
    this.#pages.splice(place, 2, new KeyPage().append(page).append(next));
    this.#fenceAt.splice(place, 1);
    return true;
  }
}

function isSparse(count: number, bytes: number): boolean {
  return 2 * count <= PAGE_KEYS && 2 * bytes <= PAGE_BYTES;
}
