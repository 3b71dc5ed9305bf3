/**
 * Finds a collection's documents in key order. Each key is looked up in its key table at the moment
 * when it is asked for, unless only the key is wanted and nothing in the collection can have expired.
 */
import type { Catalog } from '../../format/manifest.js';
import type { FoundKey, KnownCollection, Store } from '../store/index.js';
import { KeyCursor, type KeyRange } from './key-cursor.js';
import type { KeyIndex } from './key-index.js';
import { indexesOf } from './key-indexes.js';
import type { PageSource } from './key-page.js';
import { RecommitBarrier } from './recommit-barrier.js';
import { drawSample } from './sample.js';

/** Reading the clock for each key would be a tenth of the work of giving only its id. */
const KEYS_PER_CLOCK_READING: number = 16;

export interface Selection {
  range: KeyRange;
  sample?: { size: number; seed: number };
}

export interface WalkPlan {
  selection: Selection;
  reverse: boolean;
  idsOnly: boolean;
}

export class DocumentWalk {
  /** What `advance` has found. It holds until the next `await`, and is not set for `idsOnly`. */
  found!: FoundKey;
  readonly #store: Store;
  readonly #collection: KnownCollection;
  readonly #selection: Selection;
  readonly #cursor: KeyCursor;
  readonly #barrier: RecommitBarrier;
  readonly #trustsIndex: boolean;
  #catalog: Catalog | undefined;
  #index: KeyIndex | undefined;
  #sample: readonly PageSource[] | undefined;
  /** The cursor's key has yet to be looked up. */
  #isProposed: boolean = false;
  #keysUntilClock: number = 0;

  constructor(
    store: Store,
    collection: KnownCollection,
    { selection, reverse, idsOnly }: WalkPlan,
  ) {
    this.#trustsIndex = idsOnly && selection.sample === undefined;
    this.#store = store;
    this.#collection = collection;
    this.#selection = selection;
    this.#cursor = new KeyCursor(selection.range, reverse);
    this.#barrier = new RecommitBarrier(store.view, collection.id, selection.range, reverse);
  }

  /** Throws now if the walk would fail at a key whose write waits to be committed again. */
  checkNoRecommit(): void {
    this.#barrier.checkAll();
  }

  get key(): string {
    return this.#cursor.text;
  }

  /** Whether there is another document. After a promise, it must be asked again. */
  advance(): boolean | Promise<void> {
    const store = this.#store;
    const { catalog, runtime, view } = store;
    const cursor = this.#cursor;
    store.checkOpen();
    if (this.#catalog !== catalog.current) catalog.stillThere(this.#collection);
    this.#catalog = catalog.current;
    for (;;) {
      if (this.#keysUntilClock-- === 0) {
        this.#keysUntilClock = this.#trustsIndex ? KEYS_PER_CLOCK_READING : 0;
        const pause = runtime.pacer.pause();
        if (pause !== undefined) return pause;
      }
      if (!this.#isProposed) {
        const step = this.#propose();
        if (typeof step !== 'string') return step;
        if (step === 'end') {
          this.#barrier.checkAll();
          return false;
        }
        this.#barrier.checkUpTo(cursor.bytes, cursor.at);
        if (step === 'removed') continue;
        if (this.#trustsIndex && !this.#index!.mayHoldExpired) return true;
        this.#isProposed = true;
      }
      const found = view.find(
        this.#collection.id,
        cursor.bytes,
        cursor.at + 1,
        cursor.bytes[cursor.at]!,
      );
      if (found instanceof Promise) return found;
      this.#isProposed = false;
      if (found === undefined) continue;
      this.found = found;
      return true;
    }
  }

  #propose(): ReturnType<KeyCursor['advance']> | Promise<void> {
    const { sample } = this.#selection;
    if (sample !== undefined) {
      return this.#sample ? this.#cursor.advance(this.#sample) : this.#draw(sample);
    }
    if (this.#index === undefined || this.#index.isRetired) {
      this.#index = indexesOf(this.#store).of(this.#collection.id);
    }
    const index = this.#index;
    if (index.layers.length === 0) return index.built;
    try {
      const step = this.#cursor.advance(index.layers);
      if (step === 'removed') index.noteSkip();
      return step;
    } catch (error) {
      index.fail(error);
      return Promise.resolve();
    }
  }

  async #draw({ size, seed }: { size: number; seed: number }): Promise<void> {
    this.#barrier.checkAll();
    this.#sample = [await drawSample(this.#store, this.#collection.id, size, seed)];
  }
}
