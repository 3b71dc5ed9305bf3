/**
 * Stretches of the key order that scans have found to hold only removed keys. Without them, a queue
 * that is read from its head would step over every job that it has finished, each time.
 *
 * Invariant: no document's key lies strictly between a gap's ends.
 */
import { compareKeys, packedAt } from '../../../format/order/sort-key.js';

const GAPS_MAX: number = 8;

/** Both ends are packed keys. */
export interface Gap {
  low: Buffer;
  high: Buffer;
}

export class Gaps {
  /** The one used last is last. */
  #gaps: Gap[] = [];

  get isEmpty(): boolean {
    return this.#gaps.length === 0;
  }

  around(bytes: Buffer, at: number): Gap | undefined {
    return this.#gaps.find(
      ({ low, high }) => compareKeys(low, 0, bytes, at) < 0 && compareKeys(bytes, at, high, 0) < 0,
    );
  }

  add(found: Gap): void {
    let { low, high } = found;
    const others = this.#gaps.filter((gap) => {
      if (
        compareKeys(gap.low, 0, found.high, 0) >= 0 ||
        compareKeys(found.low, 0, gap.high, 0) >= 0
      )
        return true;
      if (compareKeys(gap.low, 0, low, 0) < 0) low = gap.low;
      if (compareKeys(gap.high, 0, high, 0) > 0) high = gap.high;
      return false;
    });
    this.#gaps = [...others, { low, high }].slice(-GAPS_MAX);
  }

  /** A document has been given the key that is packed at `bytes[at]`. */
  split(bytes: Buffer, at: number): void {
    const gap = this.around(bytes, at);
    if (gap === undefined) return;
    const key = Buffer.from(packedAt(bytes, at));
    this.#gaps = [
      ...this.#gaps.filter((other) => other !== gap),
      { ...gap, high: key },
      { ...gap, low: key },
    ].slice(-GAPS_MAX);
  }

  clear(): void {
    this.#gaps = [];
  }
}
