/**
 * The private folder for the files that a read-only store has to make. Most such stores need none.
 *
 * Its maker locks a file in it before it writes any other. So one that has other files and no lock
 * was left by a process that has ended, and the next to be made clears it away.
 */
import { tmpdir } from 'node:os';
import { dirname, join, resolve } from 'node:path';
import { DiskFullError, StorageError } from '../../format/storage-errors.js';
import { type Disk, removeFiles, typedError } from '../io/disk.js';
import { liesIn } from './folder.js';
import { SCRATCH_SUFFIX } from './read-only-disk.js';

const NAME_PREFIX: string = 'settledb-scratch-';
const SCRATCH_LOCK_NAME: string = 'scratch.lock';

export class ScratchFolder {
  /** Undefined until it has been made. */
  path: string | undefined;
  readonly #disk: Disk;
  readonly #storeFolder: string;
  readonly #uniqueName: string;
  #lockFd: number | undefined;
  /** A read that outlasts its store must not make it again. */
  #isRemoved: boolean = false;

  /** Nobody must be able to guess `uniqueName`. */
  constructor(disk: Disk, storeFolder: string, uniqueName: string) {
    this.#disk = disk;
    this.#storeFolder = storeFolder;
    this.#uniqueName = uniqueName;
  }

  /** Makes it, unless it is there. `purpose` completes "needs a temporary folder to". */
  async make(purpose: string): Promise<void> {
    if (this.path !== undefined || this.#isRemoved) return;
    const disk = this.#disk;
    const path = resolve(tmpdir(), NAME_PREFIX + this.#uniqueName);
    try {
      if (liesIn(disk, dirname(path), this.#storeFolder)) throw new Error('it is in the store');
      disk.makeDirectory(path);
      try {
        this.#lockFd = disk.tryLockFile(join(path, SCRATCH_LOCK_NAME), 'exclusive');
      } catch (error) {
        await removeScratch(disk, path).catch(() => undefined);
        throw error;
      }
    } catch (cause) {
      throw new StorageError(
        `${this.#storeFolder} is opened read-only, and needs a temporary folder to ${purpose}, but ${dirname(path)} will not do (${(cause as Error).message}): set TMPDIR to another folder, or open the store once without readOnly`,
        { cause },
      );
    }
    this.path = path;
    // This store does not depend on it, and the next one tries again.
    await removeAbandoned(disk, path).catch(() => undefined);
  }

  /** Types an error of work in it. A full disk is this folder's, and not the store's. */
  explain(cause: unknown): Error {
    const error = typedError(cause);
    if (!(error instanceof DiskFullError) || this.path === undefined) return error;
    return new DiskFullError(
      `${this.#storeFolder} is opened read-only, and ${dirname(this.path)} has no room for its temporary files: make room, set TMPDIR to another folder, or open the store once without readOnly`,
      { cause },
    );
  }

  async remove(): Promise<void> {
    const { path } = this;
    this.path = undefined;
    this.#isRemoved = true;
    if (this.#lockFd !== undefined) this.#disk.close(this.#lockFd);
    this.#lockFd = undefined;
    // Whatever stays is abandoned now, and goes when the next is made.
    if (path !== undefined) await removeScratch(this.#disk, path).catch(() => undefined);
  }
}

async function removeAbandoned(disk: Disk, own: string): Promise<void> {
  const parent = dirname(own);
  const { uid } = disk.status(own)!;
  for (const name of disk.list(parent).filter((each) => each.startsWith(NAME_PREFIX))) {
    const path = join(parent, name);
    if (path === own || disk.status(path)?.uid !== uid) continue;
    if (filesIn(disk, path).length === 0) continue;
    const fd = disk.tryLockFile(join(path, SCRATCH_LOCK_NAME), 'shared');
    if (fd === undefined) continue;
    disk.close(fd);
    await removeScratch(disk, path);
  }
}

/** It goes by names that only a scratch folder has, since `path` could be a link to anywhere. */
async function removeScratch(disk: Disk, path: string): Promise<void> {
  await removeFiles(disk, [...filesIn(disk, path), join(path, SCRATCH_LOCK_NAME)]);
  disk.removeDirectory?.(path);
}

function filesIn(disk: Disk, path: string): string[] {
  return disk
    .list(path)
    .filter((name) => name.endsWith(SCRATCH_SUFFIX))
    .map((name) => join(path, name));
}
