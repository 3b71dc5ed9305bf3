/**
 * Holding a folder only to read it. Any number of readers share the lock, and it keeps owners out.
 *
 * A reader has no lock file of its own to know the folder by, so it goes by the directory and the
 * main file. Invariant: once that check has failed, it fails for good.
 */
import { join } from 'node:path';
import { FolderLostError } from '../../format/storage-errors.js';
import { type Clock, sleep } from '../io/clock.js';
import { type Disk, type FileStatus, isSameFile } from '../io/disk.js';
import { type FolderHold, inUse, POLL_MS, tryShare } from './folder-lock.js';
import { MainFile } from './main-file.js';
import { readOnlyDisk, type ReaderStamp } from './read-only-disk.js';
import type { ScratchFolder } from './scratch-folder.js';
import { MANIFEST_NAMES } from './store-files.js';

/** Waits up to `timeoutMs` for an owner to let go. The lock's release removes `scratch` too. */
export async function lockToRead(
  disk: Disk,
  clock: Clock,
  folder: string,
  scratch: ScratchFolder,
  timeoutMs: number,
): Promise<ReaderLock> {
  const deadline = clock.monotonic() + timeoutMs;
  let unshare: (() => void) | undefined;
  while ((unshare = tryShare(disk, folder)) === undefined) {
    if (clock.monotonic() >= deadline) throw inUse(disk, folder);
    await sleep(clock, POLL_MS);
  }
  try {
    return new ReaderLock(disk, folder, scratch, unshare);
  } catch (error) {
    unshare();
    throw error;
  }
}

export class ReaderLock implements FolderHold {
  readonly disk: Disk;
  loss: FolderLostError | undefined;
  onLost: ((error: FolderLostError) => void) | undefined;
  readonly #disk: Disk;
  readonly #folder: string;
  readonly #scratch: ScratchFolder;
  readonly #unshare: () => void;
  readonly #folderStatus: FileStatus | undefined;
  readonly #main: MainFile;

  constructor(disk: Disk, folder: string, scratch: ScratchFolder, unshare: () => void) {
    this.#disk = disk;
    this.#folder = folder;
    this.#scratch = scratch;
    this.#unshare = unshare;
    this.#folderStatus = disk.status(folder);
    const manifests = MANIFEST_NAMES.map((name) => join(folder, name));
    const present = manifests.find((path) => disk.status(path) !== undefined);
    this.#main = new MainFile(disk, present ?? manifests[0]!);
    this.disk = readOnlyDisk(disk, folder, () => this.stamp().scratch);
  }

  check(): void {
    if (this.loss !== undefined) throw this.loss;
    const status = this.#disk.status(this.#main.path);
    const isInPlace =
      status !== undefined &&
      !this.#main.isForeign(status) &&
      isSameFile(this.#disk.status(this.#folder), this.#folderStatus);
    if (isInPlace) return;
    this.loss = new FolderLostError(
      `${this.#folder} was moved, deleted or replaced while it was open; nothing more is read there`,
    );
    this.onLost?.(this.loss);
    throw this.loss;
  }

  checkMainFile(): void {
    this.check();
  }

  /** A file that a reader writes is in its scratch folder, and no later open looks for it. */
  watch(): () => void {
    return () => this.check();
  }

  stamp(): ReaderStamp {
    this.check();
    return { folder: this.#folder, scratch: this.#scratch.path };
  }

  release(): Promise<void> {
    this.loss ??= new FolderLostError(`${this.#folder} has been given up`);
    this.#unshare();
    return this.#scratch.remove();
  }
}
