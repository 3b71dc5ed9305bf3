/**
 * Finds a collection's documents in key order. Each key is looked up at the moment when it is asked
 * for, unless only the key is wanted and nothing in the store can have expired.
 */
import type { Catalog } from '../../format/manifest.js';
import {
  type FoundRecord,
  KeyCursor,
  type KeyRange,
  type KnownCollection,
  orderingOf,
  type Store,
} from '../store/index.js';
import { RecommitBarrier } from './recommit-barrier.js';
import { drawSample } from './sample.js';

/** Reading the clock for each key would be a tenth of the work of giving it. */
const KEYS_PER_CLOCK_READING: number = 8;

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
  /** What `advance` has found. It holds until the next `await` or read, and may not be set for `idsOnly`. */
  found!: FoundRecord;
  readonly #store: Store;
  readonly #collection: KnownCollection;
  readonly #plan: WalkPlan;
  readonly #barrier: RecommitBarrier;
  /** Undefined until a sample has been drawn. */
  #cursor: KeyCursor | undefined;
  #catalog: Catalog | undefined;
  /** The cursor's key has yet to be given or passed over. */
  #isProposed: boolean = false;
  /** What a lookup of that key has come to after a wait. */
  #awaited: { record: FoundRecord | undefined } | undefined;
  #keysUntilClock: number = 0;

  constructor(store: Store, collection: KnownCollection, plan: WalkPlan) {
    const { selection, reverse } = plan;
    this.#store = store;
    this.#collection = collection;
    this.#plan = plan;
    this.#barrier = new RecommitBarrier(store.view, collection.id, selection.range, reverse);
    if (selection.sample === undefined)
      this.#cursor = store.view.keys(collection.id, selection.range, reverse);
  }

  /** Throws now if the walk would fail at a key whose write waits to be committed again. */
  checkNoRecommit(): void {
    this.#barrier.checkAll();
  }

  get key(): string {
    const { bytes, keyAt, keyLength } = this.#cursor!;
    return bytes.toString('utf8', keyAt, keyAt + keyLength);
  }

  /** Whether there is another document. After a promise, it must be asked again. */
  advance(): boolean | Promise<void> {
    const store = this.#store;
    const { catalog, runtime, view } = store;
    const cursor = this.#cursor;
    store.checkOpen();
    if (this.#catalog !== catalog.current) catalog.stillThere(this.#collection);
    this.#catalog = catalog.current;
    if (cursor === undefined) return this.#draw();
    for (;;) {
      if (!this.#isProposed) {
        if (this.#keysUntilClock-- <= 0) {
          this.#keysUntilClock = KEYS_PER_CLOCK_READING;
          const pause = runtime.pacer.pause();
          if (pause !== undefined) return pause;
        }
        const step = cursor.advance();
        if (step === 'more') {
          this.#keysUntilClock = 0;
          continue;
        }
        if (step === 'end') {
          this.#barrier.checkAll();
          return false;
        }
        if (step !== 'key') return step;
        this.#barrier.checkUpTo(cursor);
        if (
          this.#plan.idsOnly &&
          this.#plan.selection.sample === undefined &&
          !view.mayHoldExpired()
        )
          return true;
        this.#isProposed = true;
      }
      const awaited = this.#awaited;
      this.#awaited = undefined;
      const found =
        awaited !== undefined && awaited.record?.isUsable !== false
          ? awaited.record
          : view.find(this.#collection.id, cursor.bytes, cursor.keyAt, cursor.keyLength);
      if (found instanceof Promise)
        return found.then((record) => void (this.#awaited = { record }));
      this.#isProposed = false;
      if (found === undefined) continue;
      // Decoding a long document is work enough to look at the clock after it.
      this.#keysUntilClock -= found.valueLength >> 8;
      this.found = found;
      return true;
    }
  }

  async #draw(): Promise<void> {
    const { selection, reverse } = this.#plan;
    const { size, seed } = selection.sample!;
    const { id } = this.#collection;
    this.#barrier.checkAll();
    this.#cursor = new KeyCursor(
      orderingOf(await drawSample(this.#store, id, size, seed)),
      id,
      selection.range,
      reverse,
    );
  }
}
