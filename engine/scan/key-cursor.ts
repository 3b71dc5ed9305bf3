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
  /** Its next `#runLeft` keys are the scan's next, for as long as no layer changes. */
  #leader: Place | undefined;
  #runLeft: number = 0;
  #runVersion: number = 0;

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
    const isInRun =
      this.#runLeft > 0 && layers === this.#layers && this.#runVersion === versionOf(layers);
    if (!isInRun && !this.#startRun(layers)) return 'end';
    const place = this.#leader!;
    const isRemoved = place.page!.isRemoved(place.index);
    this.#runLeft--;
    this.at = place.at;
    place.step(this.#direction);
    return isRemoved ? 'removed' : 'present';
  }

  /** Finds the layer with the nearest key, and how many of its page's keys come before any other. */
  #startRun(layers: readonly PageSource[]): boolean {
    if (layers !== this.#layers) {
      this.#layers = layers;
      this.#places = layers.map((source) => new Place(source));
    }
    this.#runLeft = 0;
    const direction = this.#direction;
    let leader: Place | undefined;
    for (const place of this.#places) {
      place.catchUp(this.bytes, this.at, this.#isPast, direction);
      if (place.page === undefined) continue;
      if (leader === undefined || direction * place.compareWith(leader) < 0) leader = place;
    }
    if (leader === undefined) return false;

    let length = leader.countUpTo(this.#end.key, 0, !this.#end.isExclusive, direction);
    if (length <= 0) return false;
    for (const place of this.#places) {
      if (place === leader || place.page === undefined) continue;
      length = Math.min(length, leader.countUpTo(place.page.bytes, place.at, false, direction));
      // A lower layer has the same key, which the leader overrides.
      if (place.compareWith(leader) === 0) place.step(direction);
    }
    this.#leader = leader;
    this.#runLeft = Math.max(1, length);
    this.#runVersion = versionOf(layers);
    this.#page = leader.page;
    this.bytes = leader.page!.bytes;
    this.#isPast = true;
    return true;
  }
}

/** Versions only rise, so their sum changes whenever one does. */
function versionOf(layers: readonly PageSource[]): number {
  let sum = 0;
  for (let index = 0; index < layers.length; index++) sum += layers[index]!.version;
  return sum;
}

/** The next key of one layer. With no page, the layer has none. */
class Place {
  readonly source: PageSource;
  /** The source's version when the place was found, or -1 if it must be found again. */
  version: number = -1;
  page: KeyPage | undefined;
  index: number = 0;
  at: number = 0;

  constructor(source: PageSource) {
    this.source = source;
  }

  catchUp(key: Buffer, at: number, isPast: boolean, direction: number): void {
    const { source } = this;
    if (this.version === source.version) return;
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
    this.version = source.version;
  }

  compareWith(other: Place): number {
    return compareKeys(this.page!.bytes, this.at, other.page!.bytes, other.at);
  }

  /** How many of the page's keys lie between here and this key. */
  countUpTo(key: Buffer, at: number, isInclusive: boolean, direction: number): number {
    const page = this.page!;
    if (direction > 0) return page.search(key, at, isInclusive) - this.index;
    return this.index + 1 - page.search(key, at, !isInclusive);
  }

  step(direction: number): void {
    this.index += direction;
    if (this.index < 0 || this.index >= this.page!.count) this.version = -1;
    else this.at = this.page!.at(this.index);
  }
}
