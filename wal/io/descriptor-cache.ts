/** Read descriptors, opened on demand and kept within a budget that all open stores share. */
import { CorruptionError } from '../../format/storage-errors.js';
import type { Clock } from './clock.js';
import { type Disk, errnoOf, readFully, readFullyAsync } from './disk.js';

const CLOSED: number = -1;
const BUDGET_MIN: number = 4;
/** After a shortage the budget doubles this often, until it is whole again. */
const REGROWTH_MS: number = 1000;

export class DescriptorCache {
  /** Files with a read under way in the thread pool. Their descriptors cannot be given up. */
  pinned: number = 0;
  readonly #clock: Clock;
  readonly #wholeBudget: number;
  #shortage: { at: number; budget: number } | undefined;
  /** Oldest first. */
  readonly #open: Set<CachedFile> = new Set();

  constructor(clock: Clock, budget: number) {
    this.#clock = clock;
    this.#wholeBudget = budget;
  }

  /** Whether another descriptor may be tied up by a read in the thread pool. */
  get hasRoomToRead(): boolean {
    return 2 * this.pinned < this.#budget();
  }

  open(disk: Disk, file: CachedFile): number {
    for (;;) {
      this.#shrinkTo(this.#budget() - 1);
      try {
        const fd = disk.open(file.path, 'read');
        this.#open.add(file);
        return fd;
      } catch (error) {
        if (errnoOf(error) === 'ENOENT')
          throw new CorruptionError(file.path, 0, 'the file is missing');
        if (!this.relieve(error)) throw error;
      }
    }
  }

  /** If `error` says the process is out of descriptors, gives up half of them for a while. */
  relieve(error: unknown): boolean {
    if (errnoOf(error) !== 'EMFILE' && errnoOf(error) !== 'ENFILE') return false;
    const before = this.#open.size;
    this.#shortage = { at: this.#clock.monotonic(), budget: Math.max(BUDGET_MIN, before >> 1) };
    this.#shrinkTo(before >> 1);
    return this.#open.size < before;
  }

  forget(file: CachedFile): void {
    this.#open.delete(file);
  }

  #budget(): number {
    if (this.#shortage === undefined) return this.#wholeBudget;
    const doublings = Math.floor((this.#clock.monotonic() - this.#shortage.at) / REGROWTH_MS);
    const budget = Math.min(this.#wholeBudget, this.#shortage.budget * 2 ** doublings);
    if (budget === this.#wholeBudget) this.#shortage = undefined;
    return budget;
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

/** How a store reads its files: through its own disk, within the budget that all stores share. */
export interface FileReaders {
  disk: Disk;
  descriptors: DescriptorCache;
}

export class CachedFile {
  readonly path: string;
  recentlyRead: boolean = false;
  readonly #disk: Disk;
  readonly #cache: DescriptorCache;
  #fd: number = CLOSED;
  #readers: number = 0;
  #closeWhenIdle: boolean = false;

  constructor({ disk, descriptors }: FileReaders, path: string) {
    this.#disk = disk;
    this.#cache = descriptors;
    this.path = path;
  }

  get isBeingRead(): boolean {
    return this.#readers > 0;
  }

  read(into: Buffer, at: number, length: number, position: number): number {
    return readFully(this.#disk, this.#descriptor(), into, at, length, position);
  }

  /** The descriptor stays open until the read ends, even if the file is closed or removed. */
  async readAsync(into: Buffer, position: number): Promise<Buffer> {
    const fd = this.#descriptor();
    if (this.#readers++ === 0) this.#cache.pinned++;
    try {
      return await readFullyAsync(this.#disk, fd, into, position);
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
    this.#disk.close(fd);
  }

  #descriptor(): number {
    if (this.#fd === CLOSED) this.#fd = this.#cache.open(this.#disk, this);
    else this.recentlyRead = true;
    return this.#fd;
  }
}

export interface FilePlace {
  file: CachedFile;
  position: number;
}
