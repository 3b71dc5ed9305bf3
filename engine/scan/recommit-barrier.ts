/**
 * Stops a scan where a `get` would fail: at a key whose write waits to be committed again. A new
 * key of that kind is in no index yet, so the scan could otherwise step over it.
 */
import { type ReadView, type Recommit, recommitInProgress } from '../store/index.js';
import type { Bound, KeyRange } from './key-cursor.js';
import { compareKeys } from './packed-key.js';

export class RecommitBarrier {
  /** 1 or -1. */
  readonly #direction: number;
  /** The range's waiting keys. The one that the scan would reach first is last. */
  readonly #ahead: (Recommit & { packed: Buffer })[];

  constructor(view: ReadView, collectionId: number, range: KeyRange, reverse: boolean) {
    this.#direction = reverse ? -1 : 1;
    this.#ahead = view
      .recommitsIn(({ id }) => id === collectionId)
      .map((recommit) => ({ ...recommit, packed: pack(recommit.key) }))
      .filter(({ packed }) => isWithin(packed, range.lower, 1) && isWithin(packed, range.upper, -1))
      .sort((a, b) => this.#direction * compareKeys(b.packed, 0, a.packed, 0));
  }

  /** Throws if a key waits that the scan would reach no later than the one packed at `bytes[at]`. */
  checkUpTo(bytes: Buffer, at: number): void {
    if (this.#ahead.length === 0) return;
    const next = this.#nearest();
    if (next !== undefined && this.#direction * compareKeys(next.packed, 0, bytes, at) <= 0) {
      throw recommitInProgress(next.key);
    }
  }

  /** Throws if any key of the range waits. */
  checkAll(): void {
    const next = this.#nearest();
    if (next !== undefined) throw recommitInProgress(next.key);
  }

  #nearest(): (Recommit & { packed: Buffer }) | undefined {
    const ahead = this.#ahead;
    while (ahead.length > 0 && !ahead.at(-1)!.isWaiting()) ahead.pop();
    return ahead.at(-1);
  }
}

function pack(key: string): Buffer {
  return Buffer.concat([Buffer.of(Buffer.byteLength(key)), Buffer.from(key)]);
}

/** `side` is 1 for a lower bound and -1 for an upper one. */
function isWithin(packed: Buffer, { key, isExclusive }: Bound, side: number): boolean {
  const order = side * compareKeys(packed, 0, key, 0);
  return order > 0 || (order === 0 && !isExclusive);
}
