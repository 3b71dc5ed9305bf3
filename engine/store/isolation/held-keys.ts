/** The keys that one run of a transaction holds or waits for. Other writers of a held key queue behind it. */
import { QuotaLimitedError } from '../../../format/errors.js';
import { TRANSACTION_KEYS_MAX, TRANSACTION_READ_BYTES_MAX } from '../../../format/limits.js';
import type { CollectionName, KnownCollection } from '../catalog/catalog.js';
import type { KeyHolder, KeyState } from '../keys/key-states.js';
import { breakDeadlocks } from '../write/deadlocks.js';
import { DurabilityLevel } from '../write/durability-level.js';
import type { Target } from '../write/key-claims.js';
import { type WriteControls, WriteOp } from '../write/write-op.js';
import type { WriteQueue } from '../write/write-queue.js';
import { HeldDocument, type HeldDocumentDeps } from './held-document.js';
import { documentId } from './isolated-reader.js';
import type { RangeReader } from './range-watch.js';
import { queueMicrotask } from '../../../wal/io/clock.js';

/** The transaction's own time limit ends the wait. */
const PATIENTLY: WriteControls = {
  level: DurabilityLevel.None,
  waitIfBusy: true,
  timeoutMs: Infinity,
};

export interface HeldKeysDeps extends HeldDocumentDeps {
  queue: WriteQueue;
}

export interface NamedKey {
  collection: CollectionName;
  key: string;
}

export class HeldKeys {
  /** Every key that it has asked for. */
  readonly asked: NamedKey[] = [];
  readonly #deps: HeldKeysDeps;
  readonly #holder: RangeReader;
  readonly #held: Map<string, HeldDocument> = new Map();
  readonly #pending: Map<string, Promise<HeldDocument>> = new Map();
  readonly #waiting: Set<Hold> = new Set();
  #bytes: number = 0;
  #isCheckQueued: boolean = false;

  constructor(deps: HeldKeysDeps, holder: RangeReader) {
    this.#deps = deps;
    this.#holder = holder;
  }

  get documents(): Iterable<HeldDocument> {
    return this.#held.values();
  }

  get isEmpty(): boolean {
    return this.#held.size === 0;
  }

  awaitedKeys(): KeyState[] {
    return [...this.#waiting].flatMap((op) => op.awaited ?? []);
  }

  find(collectionId: number, key: string): HeldDocument | undefined {
    return this.#held.get(documentId(collectionId, key));
  }

  /** Calls for one key are answered in their order. */
  hold(
    known: KnownCollection,
    { collection, key }: NamedKey,
  ): HeldDocument | Promise<HeldDocument> {
    const id = documentId(known.id, key);
    const document = this.#pending.get(id) ?? this.#held.get(id);
    if (document !== undefined) return document;
    if (this.asked.length === TRANSACTION_KEYS_MAX)
      throw new QuotaLimitedError(
        `a transaction may read and write at most ${TRANSACTION_KEYS_MAX} documents`,
      );
    const target: Target = { collection, key, requires: 'either', cas: undefined };
    this.asked.push(target);
    const op = new Hold(this.#holder, () => this.#take(op, id, target));
    // It counts as waiting from its first attempt on, which may already close a circle.
    this.#waiting.add(op);
    try {
      const outcome = this.#deps.queue.submitNow(op);
      if (!(outcome instanceof Promise)) return outcome;
      const settled = (): void => void this.#pending.delete(id);
      this.#pending.set(id, outcome);
      outcome.then(settled, settled);
      return outcome;
    } finally {
      if (op.isSettled) this.#waiting.delete(op);
    }
  }

  /** Ends the waits with `reason`, and lets go of every key that has not been written. */
  release(reason: unknown): void {
    const { queue, claims } = this.#deps;
    for (const op of this.#waiting) queue.fail(op, reason as Error);
    this.#waiting.clear();
    if (this.#held.size === 0) return;
    const documents = [...this.#held.values()];
    this.#held.clear();
    // A release attempts the next writer, which may be a transaction that gives way in turn.
    queueMicrotask(() => {
      for (const { claim } of documents) claims.release(claim);
    });
  }

  #take(op: Hold, id: string, target: Target): void {
    const { claims, queue } = this.#deps;
    const claim = claims.claim(op, target);
    if (claim === undefined) return;
    if (documentId(claim.collectionId, claim.key) !== id)
      return this.#holder.conflict('a collection that it used was dropped');
    const document = new HeldDocument(this.#deps, claim);
    if (this.#bytes + document.storedBytes > TRANSACTION_READ_BYTES_MAX) {
      throw new QuotaLimitedError(
        `the documents that a transaction reads or overwrites may have at most ${TRANSACTION_READ_BYTES_MAX / 2 ** 20} MiB in all`,
      );
    }
    this.#bytes += document.storedBytes;
    claims.hold(claim, this.#holder);
    this.#held.set(id, document);
    this.#waiting.delete(op);
    queue.succeed(op, document);
    // Whoever waits for this key now waits for all that this transaction waits for.
    if (this.#isCheckQueued || this.#waiting.size + (this.#holder.bypassing?.size ?? 0) === 0)
      return;
    this.#isCheckQueued = true;
    queueMicrotask(() => {
      this.#isCheckQueued = false;
      breakDeadlocks(this.#holder);
    });
  }
}

class Hold extends WriteOp<HeldDocument> {
  readonly attempt: () => void;

  constructor(holder: KeyHolder, take: () => void) {
    super(PATIENTLY);
    this.holder = holder;
    this.attempt = take;
  }
}
