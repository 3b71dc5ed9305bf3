/** Sorted keys in memory, off the JS heap. Each is marked as present or as removed. */
import { KeyPage, PAGE_BYTES, PAGE_KEYS, type PageSource } from './key-page.js';
import { compareKeys } from './packed-key.js';

const spare: KeyPage = new KeyPage();

export class KeySet implements PageSource {
  version: number = 0;
  count: number = 0;
  readonly pages: KeyPage[] = [];

  put(key: Buffer, at: number, isRemoved: boolean): void {
    const { pages } = this;
    this.version++;
    if (pages.length === 0) pages.push(new KeyPage());
    const place = this.#search(key, at, false, pages.length - 1);
    const page = pages[place]!;
    const index = page.search(key, at, false);
    if (page.holds(index, key, at)) return page.mark(index, isRemoved);
    if (page.hasRoomFor(key, at)) {
      page.insert(index, key, at, isRemoved);
    } else if (index === page.count) {
      // Keys that come in order leave full pages behind them.
      pages.push(new KeyPage());
      pages.at(-1)!.insert(0, key, at, isRemoved);
    } else {
      this.#makeRoom(place);
      return this.put(key, at, isRemoved);
    }
    this.count++;
  }

  delete(key: Buffer, at: number): void {
    const place = this.#search(key, at, false);
    const page = this.pages[place];
    if (page === undefined) return;
    const index = page.search(key, at, false);
    if (!page.holds(index, key, at)) return;
    this.version++;
    this.count--;
    page.delete(index);
    if (page.count === 0) this.pages.splice(place, 1);
    else if (!this.#join(place)) this.#join(place - 1);
  }

  dropFirstPages(count: number): void {
    this.version++;
    for (const page of this.pages.splice(0, count)) this.count -= page.count;
  }

  pageFrom(key: Buffer, at: number, isPast: boolean): KeyPage | undefined {
    return this.pages[this.#search(key, at, isPast)];
  }

  pageBefore(key: Buffer, at: number): KeyPage | undefined {
    return this.pages[this.#search(key, at, false) - 1];
  }

  #search(key: Buffer, at: number, isPast: boolean, end: number = this.pages.length): number {
    const below = isPast ? 1 : 0;
    let low = 0;
    for (let high = end; low < high;) {
      const middle = (low + high) >> 1;
      const page = this.pages[middle]!;
      if (compareKeys(page.bytes, page.lastAt, key, at) < below) low = middle + 1;
      else high = middle;
    }
    return low;
  }

  /** Closes a page's gaps, and splits it if it would still be over half full. */
  #makeRoom(place: number): void {
    const page = this.pages[place]!;
    const kept = isSparse(page.count, page.liveBytes) ? page.count : page.count >> 1;
    if (kept < page.count) this.pages.splice(place + 1, 0, new KeyPage().append(page, kept));
    spare.clear().append(page, 0, kept);
    page.clear().append(spare);
  }

  /** Makes one page of this one and the next, if they hold little. */
  #join(place: number): boolean {
    const page = this.pages[place];
    const next = this.pages[place + 1];
    if (page === undefined || next === undefined) return false;
    if (!isSparse(page.count + next.count, page.liveBytes + next.liveBytes)) return false;
    this.#makeRoom(place);
    page.append(next);
    this.pages.splice(place + 1, 1);
    return true;
  }
}

function isSparse(count: number, bytes: number): boolean {
  return 2 * count <= PAGE_KEYS && 2 * bytes <= PAGE_BYTES;
}
