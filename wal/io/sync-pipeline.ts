/**
 * Writes many files one after another, and syncs a few of them at a time. A disk takes several
 * syncs in little more time than one.
 */
import { SyncFailedError } from '../../format/storage-errors.js';
import { type Disk, type OpenMode, rewritableSyncFailure } from './disk.js';

/** Half of Node's thread pool. The log's syncs and the application need the rest. */
const SYNCS_ASIDE_MAX: number = 2;

export class SyncPipeline {
  readonly #disk: Disk;
  readonly #aside: Set<Promise<void>> = new Set();
  readonly #failures: unknown[] = [];

  /** Ends when every file that `work` wrote is closed, and rejects unless all are durable. */
  static async run(disk: Disk, work: (files: SyncPipeline) => Promise<void>): Promise<void> {
    const files = new SyncPipeline(disk);
    const failures = files.#failures;
    await work(files).catch((error: unknown) => failures.push(error));
    await Promise.all(files.#aside);
    // One that stops the store must not hide behind one that is merely tried again.
    if (failures.length > 0) {
      throw failures.find((error) => error instanceof SyncFailedError) ?? failures[0];
    }
  }

  private constructor(disk: Disk) {
    this.#disk = disk;
  }

  /** The sync is on the descriptor that wrote: one opened later may never hear of a failure. */
  async write(path: string, mode: OpenMode, fill: (fd: number) => unknown): Promise<void> {
    const disk = this.#disk;
    if (this.#failures.length > 0) throw this.#failures[0];
    const fd = disk.open(path, mode);
    try {
      await fill(fd);
    } catch (error) {
      disk.close(fd);
      throw error;
    }
    // So a pool that the application keeps busy holds up two files, and not each in turn.
    if (this.#aside.size === SYNCS_ASIDE_MAX) return this.#closeAfter(disk.sync(fd), fd, path);
    const closing = this.#closeAfter(disk.syncAside?.(fd) ?? disk.sync(fd), fd, path);
    this.#aside.add(closing);
    void closing.then(() => this.#aside.delete(closing));
  }

  #closeAfter(sync: Promise<void>, fd: number, path: string): Promise<void> {
    return sync
      .catch((error: unknown) => Promise.reject(rewritableSyncFailure(path, error)))
      .finally(() => this.#disk.close(fd))
      .catch((error: unknown) => void this.#failures.push(error));
  }
}
