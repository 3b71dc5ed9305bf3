/** The stretches of keys and of index entries that a transaction has been through. No hold protects those. */
import { forEachEntry } from '../../../format/order/index-entry.js';
import { compareKeys, packedKey } from '../../../format/order/sort-key.js';
import type { OrderChange } from '../keys/key-states.js';
import type { KeyCursor, KeyStep, KeyStream } from '../order/key-cursor.js';
import type { Traversal } from '../read/reader.js';
import { PrefixMap, prefixOf, sortKeyAt } from './prefix-map.js';

/** For no more than these, to try each is quicker than to look them up. */
const FEW_RANGES: number = 8;

/** Goes through the packed keys and entries that a write adds or removes, until `test` holds. */
export function someSortKey(
  { collectionId, key, movesKey, indexing }: OrderChange,
  withKey: boolean,
  test: (bytes: Buffer, at: number) => boolean,
): boolean {
  let holds = withKey && movesKey && test(packedKey(collectionId, Buffer.from(key)), 0);
  if (indexing !== undefined)
    forEachEntry(indexing.entries, (at) => (holds ||= test(indexing.entries, at)));
  return holds;
}

export class ReadRanges {
  /** One for each range. */
  readonly prefixes: string[] = [];
  readonly #byPrefix: PrefixMap<ReadRange> = new PrefixMap();
  readonly #spaces: Set<number> = new Set();
  readonly #ranges: ReadRange[] = [];

  get traversals(): Traversal[] {
    return this.#ranges.map(({ traversal }) => traversal);
  }

  get count(): number {
    return this.#ranges.length;
  }

  /** Gives the cursor's keys, and notes how far it gets. */
  follow(cursor: KeyCursor, traversal: Traversal): KeyStream {
    const range = new ReadRange(cursor, traversal);
    const prefix = prefixOf(traversal);
    this.#ranges.push(range);
    this.prefixes.push(prefix);
    this.#spaces.add(traversal.space);
    this.#byPrefix.add(prefix, range);
    return range;
  }

  /** Whether going through them again would give something else after this write. */
  areChangedBy(change: OrderChange): boolean {
    return someSortKey(change, this.#spaces.has(change.collectionId), this.#covers);
  }

  readonly #covers = (bytes: Buffer, at: number): boolean => {
    const near =
      this.count <= FEW_RANGES ? this.#ranges : this.#byPrefix.matching(sortKeyAt(bytes, at));
    for (const range of near) if (range.covers(bytes, at)) return true;
    return false;
  };
}

class ReadRange implements KeyStream {
  readonly traversal: Traversal;
  readonly #cursor: KeyCursor;
  /** 1 or -1. */
  readonly #direction: number;
  readonly #start: Buffer;
  readonly #includesStart: boolean;
  /** The far end so far is packed at `#bytes[#at]`. */
  #bytes: Buffer;
  #at: number = 0;
  #includesEnd: boolean = false;

  constructor(cursor: KeyCursor, traversal: Traversal) {
    const { range, reverse } = traversal;
    this.traversal = traversal;
    this.#cursor = cursor;
    this.#direction = reverse ? -1 : 1;
    this.#start = this.#bytes = cursor.bytes;
    this.#includesStart = !(reverse ? range.upper : range.lower).isExclusive;
  }

  get bytes(): Buffer {
    return this.#cursor.bytes;
  }

  get at(): number {
    return this.#cursor.at;
  }

  get keyAt(): number {
    return this.#cursor.keyAt;
  }

  get keyLength(): number {
    return this.#cursor.keyLength;
  }

  advance(): KeyStep {
    const { space, range, reverse, idsOnly } = this.traversal;
    const step = this.#cursor.advance();
    if (step === 'end') {
      const { key, isExclusive } = reverse ? range.lower : range.upper;
      this.#extend(packedKey(space, key), 0, !isExclusive);
    } else {
      // A document is held before it is given. Whoever has it now may change it without a conflict.
      this.#extend(this.bytes, this.at, step !== 'key' || idsOnly);
    }
    return step;
  }

  covers(bytes: Buffer, at: number): boolean {
    const afterStart = this.#direction * compareKeys(bytes, at, this.#start, 0);
    if (afterStart < 0 || (afterStart === 0 && !this.#includesStart)) return false;
    const afterEnd = this.#direction * compareKeys(bytes, at, this.#bytes, this.#at);
    return afterEnd < 0 || (afterEnd === 0 && this.#includesEnd);
  }

  #extend(bytes: Buffer, at: number, isIncluded: boolean): void {
    this.#bytes = bytes;
    this.#at = at;
    this.#includesEnd = isIncluded;
  }
}
