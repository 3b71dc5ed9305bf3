/**
 * A snapshot and a transaction each see the store's documents with some others laid over them: the
 * revisions that have been overwritten since, or the transaction's own writes. This puts those in order.
 */
import { TUPLE_BYTES_MAX } from '../../../format/limits.js';
import { compareKeys } from '../../../format/order/sort-key.js';
import type { Pacer } from '../../../wal/tasks/pacer.js';
import { Gaps } from '../order/gaps.js';
import {
  KeyCursor,
  type KeyStep,
  type KeyStream,
  type Ordering,
  rangeAfter,
} from '../order/key-cursor.js';
import type { PageSource } from '../order/page-source.js';
import { TailKeys } from '../order/tail-keys.js';
import type { FoundRecord } from '../read/found-record.js';
import type { Traversal } from '../read/reader.js';

const DOCUMENTS_PER_STEP: number = 256;

export interface LaidOver {
  readonly collectionId: number;
  readonly key: string;
  /** Undefined if there is no document. It throws if the revision could not be read. */
  record(): FoundRecord | undefined;
}

/** A list that only grows. A key may be in it more than once, and a place may be empty. */
export interface Overlay {
  readonly length: number;
  at(index: number): LaidOver | undefined;
}

/** The keys or entries that an overlay's documents have in one space. They are worked out when a scan needs them. */
export class OverlayOrder implements Ordering {
  readonly gaps: Gaps = new Gaps();
  readonly #pacer: Pacer;
  readonly #overlay: Overlay;
  readonly #of: Pick<Traversal, 'collectionId' | 'space' | 'coder'>;
  #keys: TailKeys | undefined;
  #taken: number = 0;
  #sources: readonly PageSource[] = [];
  #sorting: Promise<void> | undefined;

  constructor(pacer: Pacer, overlay: Overlay, of: Traversal) {
    this.#pacer = pacer;
    this.#overlay = overlay;
    this.#of = of;
  }

  /** It stays the same object until a key is added. */
  sources(): readonly PageSource[] {
    return this.#sources;
  }

  recover(_: PageSource, cause: unknown): Promise<void> {
    return Promise.reject(cause);
  }

  /** Gives undefined once `sources` has the whole overlay. */
  catchUp(): 'more' | Promise<void> | undefined {
    if (this.#sorting !== undefined) return this.#sorting;
    const end = Math.min(this.#overlay.length, this.#taken + DOCUMENTS_PER_STEP);
    for (; this.#taken < end; this.#taken++) this.#add(this.#overlay.at(this.#taken));
    if (end < this.#overlay.length) return 'more';
    const keys = this.#keys;
    if (keys === undefined || keys.isSorted) return undefined;
    const steps = keys.sort();
    const take = (): undefined => void (this.#sources = keys.sources);
    if (steps.next().done) return take();
    return (this.#sorting = this.#pacer
      .finish(steps)
      .then(take)
      .finally(() => (this.#sorting = undefined)));
  }

  #add(document: LaidOver | undefined): void {
    const { collectionId, space, coder } = this.#of;
    if (document?.collectionId !== collectionId) return;
    for (const tuple of coder?.tuplesOf(document.record()?.json()) ?? ['']) {
      if (tuple.length > TUPLE_BYTES_MAX) continue;
      const bytes = Buffer.concat([Buffer.from(tuple, 'latin1'), Buffer.from(document.key)]);
      (this.#keys ??= new TailKeys()).changes.add(space, bytes, 0, bytes.length, false);
    }
  }
}

/** The store's keys and an overlay's together. The overlay may grow between any two steps. */
export class OverlaidKeys implements KeyStream {
  bytes!: Buffer;
  at: number = 0;
  keyAt: number = 0;
  keyLength: number = 0;
  readonly #traversal: Traversal;
  readonly #order: OverlayOrder;
  readonly #stored: KeyStream;
  #laidOver: KeyCursor | undefined;
  #sources: readonly PageSource[] | undefined;
  /** What each of the two has come to, unless it has to go on. */
  #storedStep: 'key' | 'end' | undefined;
  #laidOverStep: KeyStep | undefined;

  constructor(stored: KeyStream, order: OverlayOrder, traversal: Traversal) {
    this.#stored = stored;
    this.#order = order;
    this.#traversal = traversal;
  }

  advance(): KeyStep {
    const wait = this.#order.catchUp();
    if (wait !== undefined) return wait;
    if (this.#storedStep === undefined) {
      const step = this.#stored.advance();
      if (step !== 'key' && step !== 'end') return step;
      this.#storedStep = step;
    }
    if (this.#sources !== this.#order.sources()) this.#placeAnew();
    this.#laidOverStep ??= this.#laidOver?.advance() ?? 'end';

    if (this.#storedStep === 'end' && this.#laidOverStep === 'end') return 'end';
    const order = this.#compare();
    const next = order <= 0 ? this.#stored : this.#laidOver!;
    if (order <= 0) this.#storedStep = undefined;
    if (order >= 0) this.#laidOverStep = undefined;
    ({ bytes: this.bytes, at: this.at, keyAt: this.keyAt, keyLength: this.keyLength } = next);
    return 'key';
  }

  /** Below zero if the store's key comes first. */
  #compare(): number {
    if (this.#laidOverStep === 'end') return -1;
    if (this.#storedStep === 'end') return 1;
    const { bytes, at } = this.#laidOver!;
    const order = compareKeys(this.#stored.bytes, this.#stored.at, bytes, at);
    return this.#traversal.reverse ? -order : order;
  }

  /** A new key of the overlay may lie between the last that was given and the one that was to be next. */
  #placeAnew(): void {
    const { space, range, reverse } = this.#traversal;
    this.#sources = this.#order.sources();
    this.#laidOverStep = undefined;
    if (this.#sources.length === 0) return;
    const rest = this.keyLength === 0 ? range : rangeAfter(this, range, reverse);
    this.#laidOver = new KeyCursor(this.#order, space, rest, reverse);
  }
}
