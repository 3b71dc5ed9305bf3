/**
 * The keys that about one generation of the log adds and removes. A write only notes its key. They
 * are sorted when a scan needs them, so a store that nobody scans never sorts on its main thread.
 */
import { KeyChanges } from '../../../format/order/key-changes.js';
import { type PageSource, sourceOf } from './page-source.js';

/** A page is sorted again with the changes after it, unless it has this many times as many. */
const PAGE_RATIO: number = 4;

export class TailKeys {
  readonly changes: KeyChanges = new KeyChanges();
  /** The highest of its changes' commit numbers. */
  lastCommit: number = 0;
  /** Oldest first. Each has the changes from the end of the one before up to its own `end`. */
  #pages: { end: number; source: PageSource }[] = [];

  get isSorted(): boolean {
    return this.#endOf(this.#pages.length - 1) === this.changes.count;
  }

  get sources(): PageSource[] {
    return this.#pages.map(({ source }) => source);
  }

  /** Sorts the changes that have come so far. Two calls must not overlap. */
  *sort(mayMerge: boolean = true): Generator<void, void> {
    const end = this.changes.count;
    let kept = this.#pages.length;
    while (
      mayMerge &&
      kept > 0 &&
      this.#endOf(kept - 1) - this.#endOf(kept - 2) < PAGE_RATIO * (end - this.#endOf(kept - 1))
    )
      kept--;
    const page = yield* this.changes.sort(this.#endOf(kept - 1), end);
    this.#pages = [...this.#pages.slice(0, kept), { end, source: sourceOf(page) }];
  }

  #endOf(page: number): number {
    return page < 0 ? 0 : this.#pages[page]!.end;
  }
}
