/**
 * Steps through the keys of a range, over layers that may change between any two steps. All that it
 * depends on is the last key that it gave, so nothing needs to know of a cursor or to release it.
 */
import type { KeyPage, PageSource } from './key-page.js';
import { compareKeys } from './packed-key.js';

export interface Bound {
  /** Packed. */
  key: Buffer;
  isExclusive: boolean;
}

export interface KeyRange {
  lower: Bound;
  upper: Bound;
}

export class KeyCursor {
  /** The key that `advance` last found is packed at `bytes[at]`. */
  bytes: Buffer;
  at: number = 0;
  #page: KeyPage | undefined;
  /** 1 or -1. */
  readonly #direction: number;
  readonly #end: Bound;
  #isPast: boolean;
  #layers: readonly PageSource[] = [];
  #places: Place[] = [];

  constructor({ lower, upper }: KeyRange, reverse: boolean) {
    const start = reverse ? upper : lower;
    this.#direction = reverse ? -1 : 1;
    this.#end = reverse ? lower : upper;
    this.#isPast = start.isExclusive;
    this.bytes = start.key;
  }

  get text(): string {
    return this.#page!.textAt(this.at);
  }

  /** Moves to the next key, and says what the topmost layer that has it says of it. */
  advance(layers: readonly PageSource[]): 'present' | 'removed' | 'end' {
    if (layers !== this.#layers) {
      this.#layers = layers;
      this.#places = layers.map((source) => new Place(source));
    }
    const direction = this.#direction;
    let nearest: Place | undefined;
    for (const place of this.#places) {
      if (place.version !== place.source.version)
        place.seek(this.bytes, this.at, this.#isPast, direction);
      if (place.page === undefined) continue;
      const order =
        nearest === undefined
          ? -1
          : direction * compareKeys(place.page.bytes, place.at, nearest.page!.bytes, nearest.at);
      place.tiedWith = order === 0 ? nearest : undefined;
      if (order < 0) nearest = place;
    }
    if (nearest === undefined) return 'end';

    const page = nearest.page!;
    const beyond = direction * compareKeys(page.bytes, nearest.at, this.#end.key, 0);
    if (beyond > 0 || (beyond === 0 && this.#end.isExclusive)) return 'end';
    this.#page = page;
    this.bytes = page.bytes;
    this.at = nearest.at;
    this.#isPast = true;
    const isRemoved = page.isRemoved(nearest.index);
    for (const place of this.#places) {
      if (place === nearest || place.tiedWith === nearest) place.step(direction);
    }
    return isRemoved ? 'removed' : 'present';
  }
}

/** The next key of one layer. With no page, the layer has none. */
class Place {
  readonly source: PageSource;
  /** The source's version when the place was found, or -1 if it must be found again. */
  version: number = -1;
  page: KeyPage | undefined;
  index: number = 0;
  at: number = 0;
  /** An upper layer that has the same key next. */
  tiedWith: Place | undefined;

  constructor(source: PageSource) {
    this.source = source;
  }

  seek(key: Buffer, at: number, isPast: boolean, direction: number): void {
    const { source } = this;
    const isForward = direction > 0;
    let page = source.pageFrom(key, at, isForward && isPast);
    let index = page?.search(key, at, isForward === isPast) ?? 0;
    if (!isForward && index === 0) {
      page = source.pageBefore(key, at);
      index = page?.count ?? 0;
    }
    this.page = page;
    this.index = isForward ? index : index - 1;
    this.at = page?.at(this.index) ?? 0;
    this.tiedWith = undefined;
    this.version = source.version;
  }

  step(direction: number): void {
    this.index += direction;
    if (this.index < 0 || this.index >= this.page!.count) this.version = -1;
    else this.at = this.page!.at(this.index);
  }
}
