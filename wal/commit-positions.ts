const ITEMS_MIN: number = 256;

/** The log position of each record that no checkpoint has copied yet, by its commit number. */
export class CommitPositions {
  readonly #checkpointedCommit: () => number;
  #items: Float64Array = new Float64Array(ITEMS_MIN);
  #firstCommit: number;
  #count: number = 0;

  constructor(checkpointedCommit: () => number) {
    this.#checkpointedCommit = checkpointedCommit;
    this.#firstCommit = checkpointedCommit() + 1;
  }

  /** Of the last record that has reached the operating system. */
  get lastCommit(): number {
    return this.#firstCommit + this.#count - 1;
  }

  push(position: number): void {
    if (this.#count === this.#items.length) this.#makeRoom();
    this.#items[this.#count++] = position;
  }

  /** The log is empty, and goes on after `commit`. */
  skipTo(commit: number): void {
    this.#firstCommit = commit + 1;
    this.#count = 0;
  }

  positionOf(commit: number): number {
    return this.#items[commit - this.#firstCommit]!;
  }

  /** Of the record at this position, which no checkpoint has copied. */
  commitAt(position: number): number {
    const first = this.#checkpointedCommit() + 1 - this.#firstCommit;
    return this.#firstCommit + this.#items.subarray(0, this.#count).indexOf(position, first);
  }

  /** `positionOf` for the records that are here now, which no later checkpoint takes away. */
  snapshot(): (commit: number) => number {
    // `push` only appends, and `#makeRoom` leaves the old array as it is.
    const items = this.#items;
    const firstCommit = this.#firstCommit;
    return (commit) => items[commit - firstCommit]!;
  }

  #makeRoom(): void {
    const firstCommit = this.#checkpointedCommit() + 1;
    const kept = this.#items.subarray(firstCommit - this.#firstCommit);
    this.#items = new Float64Array(Math.max(ITEMS_MIN, 2 * kept.length));
    this.#items.set(kept);
    this.#firstCommit = firstCommit;
    this.#count = kept.length;
  }
}
