/** Keeps files that the store is done with for as long as a backup still has to read them. */
export class FilePins {
  readonly #counts: Map<string, number> = new Map();
  readonly #discarded: Set<string> = new Set();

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
