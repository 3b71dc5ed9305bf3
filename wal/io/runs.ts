/**
 * Says which stretches of one file make up another, end to end. Each run is three numbers: its
 * offset in the source, its offset in the target, and its length. Both offsets rise from run to run.
 */
export type Runs = Float64Array;

export const RUN_STRIDE: number = 3;
const SOURCE: number = 0;
const TARGET: number = 1;
const LENGTH: number = 2;
const SHARED_ITEMS_MIN: number = 16 * 1024;

export class RunsBuilder {
  /** Where the next stretch goes in the target. */
  targetEnd: number;
  #items: Float64Array = new Float64Array(64 * RUN_STRIDE);
  #used: number = 0;
  #sourceEnd: number = -1;

  constructor(targetStart: number) {
    this.targetEnd = targetStart;
  }

  add(sourceOffset: number, length: number): void {
    if (sourceOffset !== this.#sourceEnd) {
      if (this.#used === this.#items.length) {
        const items = new Float64Array(2 * this.#used);
        items.set(this.#items);
        this.#items = items;
      }
      this.#items[this.#used + SOURCE] = sourceOffset;
      this.#items[this.#used + TARGET] = this.targetEnd;
      this.#used += RUN_STRIDE;
    }
    this.#items[this.#used - RUN_STRIDE + LENGTH]! += length;
    this.#sourceEnd = sourceOffset + length;
    this.targetEnd += length;
  }

  /** Many runs are put in shared memory, so that the thread that receives them has nothing to copy. */
  finish(): Runs {
    if (this.#used < SHARED_ITEMS_MIN) return this.#items.slice(0, this.#used);
    const runs = new Float64Array(
      new SharedArrayBuffer(this.#used * this.#items.BYTES_PER_ELEMENT),
    );
    runs.set(this.#items.subarray(0, this.#used));
    return runs;
  }
}

export function wholeFile(length: number): Runs {
  return Float64Array.of(0, 0, length);
}

/** Where a byte of the source is in the target, unless it was left out. */
export function targetOffsetOf(runs: Runs, sourceOffset: number): number | undefined {
  const at = lastRunFrom(runs, SOURCE, sourceOffset);
  if (at < 0) return undefined;
  const into = sourceOffset - runs[at + SOURCE]!;
  return into < runs[at + LENGTH]! ? runs[at + TARGET]! + into : undefined;
}

/** The runs that fill the target from `start` to `end`, cut to fit. */
export function runsBetween(runs: Runs, start: number, end: number): Runs {
  const first = Math.max(0, lastRunFrom(runs, TARGET, start));
  const part = runs.slice(first, lastRunFrom(runs, TARGET, end - 1) + RUN_STRIDE);
  if (part.length === 0) return part;
  const skipped = Math.max(0, start - part[TARGET]!);
  part[SOURCE]! += skipped;
  part[TARGET]! += skipped;
  part[LENGTH]! -= skipped;
  const last = part.length - RUN_STRIDE;
  part[last + LENGTH] = Math.min(part[last + LENGTH]!, end - part[last + TARGET]!);
  return part;
}

/** The index of the last run whose `field` is at most `offset`. It is negative if there is none. */
function lastRunFrom(runs: Runs, field: number, offset: number): number {
  let low = 0;
  let high = runs.length / RUN_STRIDE;
  while (low < high) {
    const middle = (low + high) >>> 1;
    if (runs[middle * RUN_STRIDE + field]! <= offset) low = middle + 1;
    else high = middle;
  }
  return (low - 1) * RUN_STRIDE;
}
