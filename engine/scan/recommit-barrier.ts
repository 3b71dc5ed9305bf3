/**
 * Stops a scan where a `get` would fail: at a key whose write waits to be committed again. A new
 * key of that kind is not among the ordered keys yet, so the scan could otherwise step over it.
 */
import {
  type Bound,
  type KeyStream,
  type KeyRange,
  type Reader,
  type Recommit,
  recommitInProgress,
} from '../store/index.js';

export class RecommitBarrier {
  /** 1 or -1. */
  readonly #direction: number;
  /** The range's waiting keys. The one that the scan would reach first is last. */
  readonly #ahead: (Recommit & { bytes: Buffer })[];

  /** With no range, every key of the collection counts. */
  constructor(reader: Reader, collectionId: number, range: KeyRange | undefined, reverse: boolean) {
    this.#direction = reverse ? -1 : 1;
    this.#ahead = reader
      .recommitsIn(({ id }) => id === collectionId)
      .map((recommit) => ({ ...recommit, bytes: Buffer.from(recommit.key) }))
      .filter(
        ({ bytes }) =>
          !range || (isWithin(bytes, range.lower, 1) && isWithin(bytes, range.upper, -1)),
      )
      .sort((a, b) => this.#direction * b.bytes.compare(a.bytes));
  }

  /** Throws if a key waits that the scan would reach no later than the cursor's. */
  checkUpTo(cursor: KeyStream): void {
    if (this.#ahead.length === 0) return;
    const next = this.#nearest();
    const { bytes, keyAt, keyLength } = cursor;
    if (
      next !== undefined &&
      this.#direction * next.bytes.compare(bytes, keyAt, keyAt + keyLength) <= 0
    ) {
      throw recommitInProgress(next.key);
    }
  }

  /** Throws if any key of the range waits. */
  checkAll(): void {
    const next = this.#nearest();
    if (next !== undefined) throw recommitInProgress(next.key);
  }

  #nearest(): (Recommit & { bytes: Buffer }) | undefined {
    const ahead = this.#ahead;
    while (ahead.length > 0 && !ahead.at(-1)!.isWaiting()) ahead.pop();
    return ahead.at(-1);
  }
}

/** `side` is 1 for a lower bound and -1 for an upper one. */
function isWithin(bytes: Buffer, { key, isExclusive }: Bound, side: number): boolean {
  const order = side * bytes.compare(key);
  return order > 0 || (order === 0 && !isExclusive);
}
