/**
 * Finds a collection's documents in the order of their keys, or of an index. Each is looked up at the
 * moment when it is asked for, unless only its key is wanted and the order itself vouches for it.
 */
import { UnsupportedOperationError } from '../../format/errors.js';
import type { Catalog } from '../../format/manifest.js';
import {
  type FoundRecord,
  KeyCursor,
  type KeyRange,
  type KeyStream,
  type KnownCollection,
  type LiveIndex,
  orderingOf,
  rangeAfter,
  type Reader,
  type SecondTry,
  type Store,
} from '../store/index.js';
import { RecommitBarrier } from './recommit-barrier.js';
import { drawSample } from './sample.js';

/** Reading the clock for each key would be a tenth of the work of giving it. */
const KEYS_PER_CLOCK_READING: number = 8;

export interface Selection {
  range: KeyRange;
  sample?: { size: number; seed: number };
  /** With one, the range is of its entries. */
  index?: LiveIndex;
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
  readonly #reader: Reader;
  readonly #collection: KnownCollection;
  readonly #plan: WalkPlan;
  readonly #barrier: RecommitBarrier;
  /** Undefined until a sample has been drawn, or an index is filled. */
  #keys: KeyStream | undefined;
  #space: number | undefined;
  #catalog: Catalog | undefined;
  /** The last key or entry that the stream gave, and where the document's key starts in it. */
  readonly #place = { bytes: undefined as unknown as Buffer, keyAt: 0, keyLength: 0, idAt: 0 };
  /** That key has yet to be given or passed over. */
  #isProposed: boolean = false;
  /** Its document may have changed since the stream gave it. */
  #hasWaited: boolean = false;
  /** What a lookup of that key has come to after a wait. */
  #awaited: { record: FoundRecord | undefined } | undefined;
  #keysUntilClock: number = 0;
  #secondTry: SecondTry | undefined;

  constructor(
    store: Store,
    collection: KnownCollection,
    plan: WalkPlan,
    reader: Reader = store.view,
  ) {
    const { selection, reverse } = plan;
    this.#store = store;
    this.#reader = reader;
    this.#collection = collection;
    this.#plan = plan;
    // Nothing says where in an index such a write will be.
    const range = selection.index === undefined ? selection.range : undefined;
    this.#barrier = new RecommitBarrier(reader, collection.id, range, reverse);
    if (selection.index !== undefined) this.#barrier.checkAll();
    else if (selection.sample === undefined) this.#open(collection.id);
    else if (reader !== store.view)
      throw new UnsupportedOperationError('a snapshot or a transaction draws no sample');
  }

  /** Throws now if the walk would fail at a key whose write waits to be committed again. */
  checkNoRecommit(): void {
    this.#barrier.checkAll();
  }

  /** The id of the index or the collection that it goes through. */
  get source(): number {
    return (this.#plan.selection.index ?? this.#collection).id;
  }

  get key(): string {
    const { bytes, keyAt, keyLength, idAt } = this.#place;
    return bytes.toString('utf8', idAt, keyAt + keyLength);
  }

  /** The bytes of the document's entry in the index, as text. */
  get cursor(): string {
    const { bytes, keyAt, keyLength } = this.#place;
    return bytes.toString('base64url', keyAt, keyAt + keyLength);
  }

  /** Whether there is another document. After a promise, it must be asked again. */
  advance(): boolean | Promise<void> {
    const { catalog, indexes } = this.#store;
    const { index } = this.#plan.selection;
    this.#reader.checkOpen();
    if (this.#catalog !== catalog.current) catalog.stillThere(this.#collection);
    this.#catalog = catalog.current;
    if (index !== undefined) {
      const filling = indexes.whenFilled(index);
      if (filling !== undefined) return filling;
      if (index.space !== this.#space) this.#open(index.space);
    }
    if (this.#keys === undefined) return this.#draw();
    for (;;) {
      const proposed = this.#isProposed || this.#propose();
      if (proposed !== true) return proposed;
      const outcome = this.#confirm();
      if (outcome !== false) return outcome;
    }
  }

  /** Counts the documents that are left. */
  async count(): Promise<number> {
    for (let count = 0; ;) {
      const step = this.advance();
      if (step === false) return count;
      if (step === true) count++;
      else await this.#store.finishBeforeClose(step);
    }
  }

  /** An index that has been filled again has another space, in which the walk goes on from where it was. */
  #open(space: number): void {
    const { selection, reverse, idsOnly } = this.#plan;
    const { range, index } = selection;
    this.#space = space;
    this.#keys = this.#reader.keys({
      collectionId: this.#collection.id,
      space,
      coder: index?.coder,
      range: this.#place.keyLength === 0 ? range : rangeAfter(this.#place, range, reverse),
      reverse,
      idsOnly,
    });
  }

  #propose(): boolean | Promise<void> {
    const keys = this.#keys!;
    for (;;) {
      if (this.#keysUntilClock-- <= 0) {
        this.#keysUntilClock = KEYS_PER_CLOCK_READING;
        const pause = this.#store.runtime.pacer.pause();
        if (pause !== undefined) return pause;
      }
      const step = keys.advance();
      if (step === 'key') break;
      if (step === 'end') {
        this.#barrier.checkAll();
        return false;
      }
      if (step !== 'more') return step;
      this.#keysUntilClock = 0;
    }
    this.#barrier.checkUpTo(keys);
    const place = this.#place;
    place.bytes = keys.bytes;
    place.keyAt = keys.keyAt;
    place.keyLength = keys.keyLength;
    place.idAt =
      this.#plan.selection.index?.coder.tupleEnd(place.bytes, place.keyAt) ?? place.keyAt;
    this.#hasWaited = false;
    return (this.#isProposed = true);
  }

  /** Whether the reader has a document for the proposed key or entry. */
  #confirm(): boolean | Promise<void> {
    const { view } = this.#store;
    const { idsOnly, selection } = this.#plan;
    const { bytes, keyAt, keyLength, idAt } = this.#place;
    const idLength = keyAt + keyLength - idAt;
    const isInDoubt =
      (idsOnly || selection.index !== undefined) &&
      (this.#hasWaited || this.#reader.isOverlaid(this.#collection.id, bytes, idAt, idLength));
    if (idsOnly && !isInDoubt && selection.sample === undefined && !view.mayHoldExpired()) {
      this.#isProposed = false;
      return true;
    }
    const awaited = this.#awaited;
    this.#awaited = undefined;
    const found =
      awaited !== undefined && awaited.record?.isUsable !== false
        ? awaited.record
        : this.#reader.find(this.#collection, bytes, idAt, idLength, idsOnly);
    if (found instanceof Promise) {
      this.#hasWaited = true;
      return found.then((record) => void (this.#awaited = { record }));
    }
    const isListed = found !== undefined && (!isInDoubt || this.#hasEntry(found));
    if (isListed instanceof Promise) return isListed;
    this.#isProposed = false;
    if (found === undefined || !isListed) return false;
    // Decoding a long document is work enough to look at the clock after it.
    this.#keysUntilClock -= found.valueLength >> 8;
    this.found = found;
    return true;
  }

  /** After a promise, which mends the document, it must be looked up again. */
  #hasEntry(found: FoundRecord): boolean | Promise<void> {
    const { index } = this.#plan.selection;
    if (index === undefined) return true;
    const { bytes, keyAt, idAt } = this.#place;
    const { view } = this.#store;
    try {
      const tuples = index.coder.tuplesOf(view.jsonOf(found));
      return tuples.includes(bytes.toString('latin1', keyAt, idAt));
    } catch (error) {
      return (this.#secondTry ??= view.secondTry()).after(error);
    }
  }

  async #draw(): Promise<void> {
    const { selection, reverse } = this.#plan;
    const { size, seed } = selection.sample!;
    const { id } = this.#collection;
    this.#barrier.checkAll();
    const drawn = orderingOf(await drawSample(this.#store, id, size, seed));
    this.#keys = new KeyCursor(drawn, id, selection.range, reverse);
  }
}
