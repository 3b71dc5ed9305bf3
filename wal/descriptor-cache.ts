/** Read descriptors, opened on demand and kept within a budget that all open stores share. */
import { CorruptionError } from '../format/storage-errors.js';
import { type Disk, errnoOf, readFully, readFullyAsync } from './disk.js';

const CLOSED: number = -1;
const BUDGET_MIN: number = 4;

export class DescriptorCache {
  readonly disk: Disk;
  /** Files with a read under way in the thread pool. Their descriptors cannot be given up. */
  pinned: number = 0;
  #budget: number;
  /** Oldest first. */
  readonly #open: Set<CachedFile> = new Set();

  constructor(disk: Disk, budget: number) {
    this.disk = disk;
    this.#budget = budget;
  }

  /** Whether another descriptor may be tied up by a read in the thread pool. */
  get hasRoomToRead(): boolean {
    return 2 * this.pinned < this.#budget;
  }

  open(file: CachedFile): number {
    for (;;) {
      this.#shrinkTo(this.#budget - 1);
      try {
        const fd = this.disk.open(file.path, 'read');
        this.#open.add(file);
        return fd;
      } catch (error) {
        if (errnoOf(error) === 'ENOENT')
          throw new CorruptionError(file.path, 0, 'the file is missing');
        if (!this.relieve(error)) throw error;
      }
    }
  }

  /** If `error` says the process is out of descriptors, gives up half of them for good. */
  relieve(error: unknown): boolean {
    if (errnoOf(error) !== 'EMFILE' && errnoOf(error) !== 'ENFILE') return false;
    const before = this.#open.size;
    this.#budget = Math.max(BUDGET_MIN, before >> 1);
    this.#shrinkTo(before >> 1);
    return this.#open.size < before;
  }

  forget(file: CachedFile): void {
    this.#open.delete(file);
  }

  /** Second chance: a file read since the last sweep goes to the back instead. */
  #shrinkTo(count: number): void {
    for (const file of this.#open) {
      if (this.#open.size <= count) return;
      if (file.recentlyRead) {
        file.recentlyRead = false;
        this.#open.delete(file);
        this.#open.add(file);
      } else if (!file.isBeingRead) {
        file.close();
      }
    }
  }
}

export class CachedFile {
  readonly path: string;
  recentlyRead: boolean = false;
  readonly #cache: DescriptorCache;
  #fd: number = CLOSED;
  #readers: number = 0;
  #closeWhenIdle: boolean = false;

  constructor(cache: DescriptorCache, path: string) {
    this.#cache = cache;
    this.path = path;
  }

  get isBeingRead(): boolean {
    return this.#readers > 0;
  }

  read(into: Buffer, at: number, length: number, position: number): number {
    return readFully(this.#cache.disk, this.#descriptor(), into, at, length, position);
  }

  /** The descriptor stays open until the read ends, even if the file is closed or removed. */
  async readAsync(into: Buffer, position: number): Promise<Buffer> {
    const fd = this.#descriptor();
    if (this.#readers++ === 0) this.#cache.pinned++;
    try {
      return await readFullyAsync(this.#cache.disk, fd, into, position);
    } finally {
      if (--this.#readers === 0) this.#cache.pinned--;
      if (this.#closeWhenIdle) this.close();
    }
  }

  /** Gives the descriptor back. A later read opens the file again. */
  close(): void {
    this.#closeWhenIdle = this.isBeingRead;
    if (this.#closeWhenIdle || this.#fd === CLOSED) return;
    const fd = this.#fd;
    this.#fd = CLOSED;
    this.#cache.forget(this);
    this.#cache.disk.close(fd);
  }

  #descriptor(): number {
    if (this.#fd === CLOSED) this.#fd = this.#cache.open(this);
    else this.recentlyRead = true;
    return this.#fd;
  }
}
