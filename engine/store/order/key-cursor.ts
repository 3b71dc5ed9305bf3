/**
 * Steps through the keys of a range, over sources that may change between any two steps. All that it
 * depends on is the last key that it passed, so nothing needs to know of a cursor or to release it.
 */
import {
  compareKeys,
  countBefore,
  type KeyPage,
  marksRemoval,
  packedAt,
  packedKey,
  PACKING_BYTES,
  sortKeyLength,
  SPACE_BYTES,
} from '../../../format/order/sort-key.js';
import { Gaps } from './gaps.js';
import { type PageSource, sourceOf } from './page-source.js';

export interface Bound {
  key: Buffer;
  isExclusive: boolean;
}

export interface KeyRange {
  lower: Bound;
  upper: Bound;
}

/** After `more` or a promise, the stream must be asked again. */
export type KeyStep = 'key' | 'end' | 'more' | Promise<void>;

/** Sort keys in order. The last that it gave is packed at `bytes[at]`, and goes on after its space at `keyAt`. */
export interface KeyStream {
  readonly bytes: Buffer;
  readonly at: number;
  readonly keyAt: number;
  readonly keyLength: number;
  advance(): KeyStep;
}

/** No key and no value of an index starts with this byte. */
export const BEYOND: string = '\xff';

/** The keys or entries that start with these bytes, of which the prefix has a character for each. */
export function rangeOfPrefix(prefix: string): KeyRange {
  return {
    lower: { key: Buffer.from(prefix, 'latin1'), isExclusive: false },
    upper: { key: Buffer.from(prefix + BEYOND, 'latin1'), isExclusive: false },
  };
}

/** What is left of a range after the last key that a stream gave. */
export function rangeAfter(
  { bytes, keyAt, keyLength }: Pick<KeyStream, 'bytes' | 'keyAt' | 'keyLength'>,
  range: KeyRange,
  reverse: boolean,
): KeyRange {
  const passed = { key: bytes.subarray(keyAt, keyAt + keyLength), isExclusive: true };
  return reverse ? { ...range, upper: passed } : { ...range, lower: passed };
}

/** What a cursor reads: a store's key order, or any other keys. */
export interface Ordering {
  readonly gaps: Gaps;
  /** Newest first. After a promise, it must be asked again. */
  sources(): readonly PageSource[] | Promise<void>;
  recover(source: PageSource, cause: unknown): Promise<void>;
}

/** For keys that are all in memory, and never change. */
export function orderingOf(page: KeyPage): Ordering {
  const sources = [sourceOf(page)];
  return { gaps: new Gaps(), sources: () => sources, recover: (_, cause) => Promise.reject(cause) };
}

/** So many removed keys in a row are worth remembering as a gap. */
const GAP_KEYS_MIN: number = 16;
const SKIPS_PER_STEP: number = 1024;
const NO_PAGE: KeyPage = { bytes: Buffer.alloc(0), starts: new Uint32Array(0) };

/** The next key of one source. */
class Lane {
  readonly source: PageSource;
  /** Of equal keys, the one of the lowest rank counts. */
  rank: number = 0;
  /** Undefined until the lane has found its place. */
  pageIndex: number | undefined;
  page: KeyPage = NO_PAGE;
  index: number = 0;
  at: number = 0;

  constructor(source: PageSource) {
    this.source = source;
  }
}

export class KeyCursor implements KeyStream {
  /** The key that was passed last is packed at `bytes[at]`. */
  bytes: Buffer;
  at: number = 0;
  readonly #ordering: Ordering;
  /** 1 or -1. */
  readonly #direction: number;
  readonly #end: Bound;
  /** Whether the key at `bytes[at]` is behind the cursor, or may still come. */
  #isPast: boolean;
  /** The key that was passed last has been removed. */
  #isAmongRemoved: boolean = false;
  #sources: readonly PageSource[] | undefined;
  #lanes: Lane[] = [];
  /** Those with a key, the next one last. */
  #ready: Lane[] = [];
  /** Those that need a page. */
  #waiting: Lane[] = [];

  constructor(ordering: Ordering, space: number, { lower, upper }: KeyRange, reverse: boolean) {
    const [start, end] = reverse ? [upper, lower] : [lower, upper];
    this.#ordering = ordering;
    this.#direction = reverse ? -1 : 1;
    this.#end = { key: packedKey(space, end.key), isExclusive: end.isExclusive };
    this.#isPast = start.isExclusive;
    this.bytes = packedKey(space, start.key);
  }

  /** Where in `bytes` the key starts, without its space. */
  get keyAt(): number {
    return this.at + PACKING_BYTES + SPACE_BYTES;
  }

  get keyLength(): number {
    return sortKeyLength(this.bytes, this.at) - SPACE_BYTES;
  }

  advance(): KeyStep {
    const sources = this.#ordering.sources();
    if (sources instanceof Promise) return sources;
    if (sources !== this.#sources) this.#take(sources);
    let { bytes: fromBytes, at: fromAt } = this;
    for (let skipped = 0; ; skipped++) {
      const wait = this.#waiting.length === 0 ? undefined : this.#fillLanes();
      const next = wait === undefined ? this.#ready[this.#ready.length - 1] : undefined;
      const isWithin = next !== undefined && this.#isWithin(next);
      const isDocument = isWithin && !marksRemoval(next.page.bytes, next.at);
      const stops = !isWithin || isDocument || skipped >= SKIPS_PER_STEP;
      if (stops && skipped >= GAP_KEYS_MIN) {
        // A gap that ends at removed keys is not split by the keys that a queue adds beyond it.
        const { bytes, at } = isWithin && !isDocument ? { ...next.page, at: next.at } : this;
        this.#noteGap(packedAt(fromBytes, fromAt), packedAt(bytes, at));
      }
      if (!isWithin) return wait ?? 'end';
      if (stops && !isDocument) return 'more';
      this.#pass(next);
      const wasAmongRemoved = this.#isAmongRemoved;
      this.#isAmongRemoved = !isDocument;
      if (isDocument) return 'key';
      if (!wasAmongRemoved) ({ bytes: fromBytes, at: fromAt } = this);
      if (this.#leapGap()) skipped = Math.max(skipped, GAP_KEYS_MIN);
    }
  }

  /** A source that was there before is still in its place, since no source changes. */
  #take(sources: readonly PageSource[]): void {
    const known = this.#lanes;
    this.#sources = sources;
    this.#lanes = sources.map((source, rank) => {
      let lane = known.find((each) => each.source === source);
      if (lane === undefined) this.#waiting.push((lane = new Lane(source)));
      lane.rank = rank;
      return lane;
    });
    if (known.length === 0) return;
    this.#ready = this.#ready.filter(({ source }) => sources.includes(source));
    this.#waiting = this.#waiting.filter(({ source }) => sources.includes(source));
  }

  #isWithin({ page, at }: Lane): boolean {
    const order = this.#direction * compareKeys(page.bytes, at, this.#end.key, 0);
    return order < 0 || (order === 0 && !this.#end.isExclusive);
  }

  /** Moves past the next key, in every lane that has it. */
  #pass({ page: { bytes }, at }: Lane): void {
    const ready = this.#ready;
    this.bytes = bytes;
    this.at = at;
    this.#isPast = true;
    for (let isFirst = true; ready.length > 0; isFirst = false) {
      const lane = ready[ready.length - 1]!;
      if (!isFirst && compareKeys(lane.page.bytes, lane.at, bytes, at) !== 0) return;
      ready.pop();
      lane.index += this.#direction;
      if (!this.#enqueue(lane)) this.#waiting.push(lane);
    }
  }

  /** Gives the waiting lanes their pages. */
  #fillLanes(): Promise<void> | undefined {
    for (let lane; (lane = this.#waiting.at(-1)) !== undefined;) {
      const { source } = lane;
      const isPlaced = lane.pageIndex !== undefined;
      const pageIndex = isPlaced
        ? lane.pageIndex! + this.#direction
        : source.pageOf(this.bytes, this.at);
      if (pageIndex < 0 || pageIndex >= source.pageCount) {
        this.#waiting.pop();
        continue;
      }
      let page: KeyPage | Promise<void>;
      try {
        page = source.page(pageIndex);
      } catch (cause) {
        page = Promise.reject(cause);
      }
      if (page instanceof Promise)
        return page.catch((cause: unknown) => this.#ordering.recover(source, cause));
      const isForward = this.#direction === 1;
      let before = isForward ? 0 : page.starts.length;
      if (!isPlaced) before = countBefore(page, this.bytes, this.at, this.#isPast === isForward);
      lane.pageIndex = pageIndex;
      lane.page = page;
      lane.index = isForward ? before : before - 1;
      if (this.#enqueue(lane)) this.#waiting.pop();
    }
    return undefined;
  }

  /** Puts the lane in its place among the ready ones. False if it has run off its page. */
  #enqueue(lane: Lane): boolean {
    const { bytes, starts } = lane.page;
    if (lane.index < 0 || lane.index >= starts.length) return false;
    lane.at = starts[lane.index]!;
    const ready = this.#ready;
    let place = ready.length;
    for (; place > 0; place--) {
      const other = ready[place - 1]!;
      const order =
        this.#direction * compareKeys(bytes, lane.at, other.page.bytes, other.at) ||
        lane.rank - other.rank;
      if (order < 0) break;
      ready[place] = other;
    }
    ready[place] = lane;
    return true;
  }

  /** If the key that was just passed lies in a gap, goes on from that gap's far end. */
  #leapGap(): boolean {
    const { gaps } = this.#ordering;
    const gap = gaps.isEmpty ? undefined : gaps.around(this.bytes, this.at);
    if (gap === undefined) return false;
    this.bytes = this.#direction === 1 ? gap.high : gap.low;
    this.at = 0;
    this.#isPast = false;
    for (const lane of this.#lanes) lane.pageIndex = undefined;
    this.#ready = [];
    this.#waiting = [...this.#lanes];
    return true;
  }

  #noteGap(from: Buffer, to: Buffer): void {
    const [low, high] = this.#direction === 1 ? [from, to] : [to, from];
    if (compareKeys(low, 0, high, 0) < 0)
      this.#ordering.gaps.add({ low: Buffer.from(low), high: Buffer.from(high) });
  }
}
