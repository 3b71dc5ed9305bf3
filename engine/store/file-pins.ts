/** Keeps files that the store is done with for as long as a backup or a feed still has to read them. */
export class FilePins {
  readonly #counts: Map<string, number> = new Map();
  readonly #discarded: Set<string> = new Set();
  readonly #loans: Map<readonly string[], () => void> = new Map();

  /** Whether `removable` would give anything. */
  get hasRemovable(): boolean {
    return this.removable().length > 0;
  }

  pin(path: string): void {
    this.#counts.set(path, (this.#counts.get(path) ?? 0) + 1);
  }

  unpin(path: string): void {
    const count = this.#counts.get(path)! - 1;
    if (count === 0) this.#counts.delete(path);
    else this.#counts.set(path, count);
  }

  /**
   * Pins files for a reader that may take any length of time, and returns how to unpin them. The
   * reader must do that at once when `recall` is called.
   */
  lend(paths: readonly string[], recall: () => void): () => void {
    for (const path of paths) this.pin(path);
    this.#loans.set(paths, recall);
    return () => {
      if (this.#loans.delete(paths)) for (const path of paths) this.unpin(path);
    };
  }

  /** Ends each loan that keeps a file from being removed. */
  recallLoans(): void {
    for (const [paths, recall] of this.#loans) {
      if (paths.some((path) => this.#discarded.has(path))) recall();
    }
  }

  /** No manifest on disk lists these files. */
  discard(paths: readonly string[]): void {
    for (const path of paths) this.#discarded.add(path);
  }

  removable(): string[] {
    return [...this.#discarded].filter((path) => !this.#counts.has(path));
  }

  removed(paths: readonly string[]): void {
    for (const path of paths) this.#discarded.delete(path);
  }
}
