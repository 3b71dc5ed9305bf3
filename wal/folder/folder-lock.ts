/**
 * Owning a folder.
 *
 * The owner locks the directory itself, which nobody can get around by deleting a file, and the
 * lock file in it, which also holds on Windows and between the hosts of a network file system. The
 * operating system ends both locks with their process, so they never need cleaning up.
 *
 * A lock does not stop anyone from moving, deleting or refilling the folder, and files are reached
 * by their paths. So the owner notes which lock file it holds, and looks for that very file at its
 * path before it uses any other. A restore may leave the lock file out, so the owner looks at the
 * main file too. Invariant: once that check has failed, it fails for good.
 */
import { join } from 'node:path';
import { FolderInUseError, FolderLostError } from '../../format/storage-errors.js';
import { type Clock, sleep } from '../io/clock.js';
import {
  type Disk,
  errnoOf,
  type FileAccess,
  type FileStatus,
  isSameFile,
  isUnchanged,
  readFully,
  unless,
  writeFully,
} from '../io/disk.js';
import { accessFor } from '../io/file-access.js';
import { type FolderStamp, guardedDisk, type OwnerStamp } from './guarded-disk.js';
import { MainFile } from './main-file.js';
import { LOCK_NAME, MANIFEST_NAMES } from './store-files.js';

export const POLL_MS: number = 20;
/** The pid is padded to this width, so that one write replaces the previous owner's. */
const PID_BYTES: number = 12;
/** A folder's time of change is trusted once it has stood this long, since two changes may share a tick. */
const STEADY_MS: number = 20;
/** And then only for this long, since some file systems keep coarser times or none. */
const TRUST_MS: number = 100;

const READERS_OBSTACLE: string =
  'which has it open only to read it: no owner can open it until every reader has closed it';

export interface LockOptions {
  /** How long to wait for another owner to let go. Default 0. */
  timeoutMs?: number;
  /** Of the files that the owner creates. By default they are like the folder's main file. */
  mode?: number;
  /** A file that the owner replaces only by renaming another over it. Default the first manifest. */
  mainName?: string;
}

/** What an open store needs of its lock, be that an owner's or a reader's. */
export interface FolderHold extends Pick<
  FolderLock,
  'disk' | 'loss' | 'onLost' | 'check' | 'checkMainFile' | 'watch'
> {
  onRetaken?: (() => void) | undefined;
  stamp(): FolderStamp;
  release(): void | Promise<void>;
}

/** Makes the caller the folder's only owner. */
export async function lockFolder(
  disk: Disk,
  clock: Clock,
  folder: string,
  { timeoutMs = 0, mode, mainName = MANIFEST_NAMES[0]! }: LockOptions = {},
): Promise<FolderLock> {
  const mainPath = join(folder, mainName);
  const deadline = clock.monotonic() + timeoutMs;
  for (let wasShared = false; ;) {
    const releaseDirectory = disk.tryLockDirectory(folder, 'exclusive');
    if (releaseDirectory !== undefined) {
      let lockFile: LockFile | undefined;
      try {
        const access = accessFor(mode, disk.status(mainPath));
        lockFile = takeLockFile(disk, folder, access);
        if (lockFile !== undefined) {
          const main = new MainFile(disk, mainPath);
          return new FolderLock(disk, clock, {
            folder,
            main,
            mode,
            access,
            lockFile,
            releaseDirectory,
          });
        }
      } catch (error) {
        if (lockFile !== undefined) disk.close(lockFile.fd);
        releaseDirectory();
        throw error;
      }
      releaseDirectory();
    }
    if (clock.monotonic() < deadline) {
      await sleep(clock, POLL_MS);
      continue;
    }
    // A shared lock is also to be had when an owner has just left, so one more try tells which it is.
    if (wasShared) throw new FolderInUseError(folder, undefined, READERS_OBSTACLE);
    const unshare = tryShare(disk, folder);
    if (unshare === undefined) throw inUse(disk, folder);
    unshare();
    wasShared = true;
  }
}

interface LockFile {
  fd: number;
  /** As the owner left it, with its pid. */
  status: FileStatus;
  /** Of the folder that it was in. */
  folderStatus: FileStatus;
}

interface Holdings {
  folder: string;
  main: MainFile;
  mode: number | undefined;
  access: FileAccess;
  lockFile: LockFile;
  releaseDirectory(): void;
}

export class FolderLock {
  /** Checks the folder before each use of a path in it, and gives new files their mode. */
  readonly disk: Disk;
  /** Set once the folder is known to be somebody else's, or gone. */
  loss: FolderLostError | undefined;
  /** Hears of the loss, on the stack of the call that found it. */
  onLost: ((error: FolderLostError) => void) | undefined;
  /** Hears that the lock file has been made or written anew. */
  onRetaken: (() => void) | undefined;
  readonly #disk: Disk;
  readonly #clock: Clock;
  readonly #held: Holdings;
  readonly #lockPath: string;
  #lockFile: LockFile | undefined;
  #access: FileAccess;

  constructor(disk: Disk, clock: Clock, held: Holdings) {
    this.#clock = clock;
    this.#disk = disk;
    this.#held = held;
    this.#lockFile = held.lockFile;
    this.#lockPath = join(held.folder, LOCK_NAME);
    this.#access = held.access;
    const guarded = guardedDisk(disk, held.folder, () => {
      this.check();
      return this.#access;
    });
    this.disk = {
      ...guarded,
      rename: async (from, to) => {
        if (to !== held.main.path) return guarded.rename(from, to);
        this.check();
        await held.main.replaceWith(from);
      },
    };
  }

  /** Throws unless the folder's path still leads to the folder that was locked, with its files. */
  check(): void {
    if (this.loss !== undefined) throw this.loss;
    const { main, mode } = this.#held;
    const mainStatus = this.#disk.status(main.path);
    const hasLockFile =
      isUnchanged(this.#disk.status(this.#lockPath), this.#lockFile?.status) ||
      (main.isUntouched(mainStatus) && this.#retakeLockFile());
    if (!hasLockFile || (mainStatus !== undefined && main.isForeign(mainStatus))) {
      throw this.#lose('was moved, deleted or replaced');
    }
    // An operator may change the modes or the owner of an open store's files.
    if (mainStatus !== undefined) this.#access = accessFor(mode, mainStatus);
  }

  /** The part of `check` that notices a folder which was refilled in place. */
  checkMainFile(): void {
    const { main } = this.#held;
    if (this.loss !== undefined || !main.isUntouched(this.#disk.status(main.path))) this.check();
  }

  /**
   * Gives the rest of `check`, together with a check that `path`, which is in the folder, still names
   * the file that it names now. While no name in the folder changes, it looks at the folder alone:
   * on Linux, each look at a file that is being written makes the next write to it dearer.
   */
  watch(path: string): () => void {
    const status = this.#disk.status(path);
    let folder = { status: undefined as FileStatus | undefined, seenAt: 0, trustedUntil: 0 };
    return () => {
      const now = this.#clock.monotonic();
      const folderStatus = this.#disk.status(this.#held.folder);
      if (!isUnchanged(folderStatus, folder.status))
        folder = { status: folderStatus, seenAt: now, trustedUntil: 0 };
      else if (now < folder.trustedUntil) return;
      this.check();
      if (!isSameFile(this.#disk.status(path), status))
        throw this.#lose(`has lost its file ${path}`);
      if (now - folder.seenAt >= STEADY_MS) folder.trustedUntil = now + TRUST_MS;
    };
  }

  /** What another thread needs to make the same check. */
  stamp(): OwnerStamp {
    this.check();
    return { folder: this.#held.folder, access: this.#access, lockFile: this.#lockFile!.status };
  }

  release(): void {
    const fd = this.#lockFile?.fd;
    if (fd !== undefined) {
      try {
        if (this.loss === undefined) this.#disk.truncate(fd, 0);
      } catch {
        // A stale pid does no harm: the next owner overwrites it.
      }
      this.#disk.close(fd);
    }
    this.#lockFile = undefined;
    this.#held.releaseDirectory();
    this.loss ??= new FolderLostError(`${this.#held.folder} has been given up`);
  }

  /** Operators and cleaners of old files delete lock files, and that alone costs the owner nothing. */
  #retakeLockFile(): boolean {
    const disk = this.#disk;
    const { folder, lockFile } = this.#held;
    if (!isSameFile(disk.status(folder), lockFile.folderStatus)) return false;
    if (this.#lockFile !== undefined) disk.close(this.#lockFile.fd);
    this.#lockFile = undefined;
    this.#lockFile = takeLockFile(disk, folder, this.#access);
    if (this.#lockFile !== undefined) this.onRetaken?.();
    return this.#lockFile !== undefined;
  }

  #lose(what: string): FolderLostError {
    this.loss = new FolderLostError(
      `${this.#held.folder} ${what} while it was open; nothing more is read or written there`,
    );
    this.onLost?.(this.loss);
    return this.loss;
  }
}

/** Keeps owners out while `read` runs. It writes nothing, so it works on a read-only copy. */
export async function whileUnowned<Result>(
  disk: Disk,
  folder: string,
  read: () => Promise<Result>,
): Promise<Result> {
  const unshare = tryShare(disk, folder);
  if (unshare === undefined) throw inUse(disk, folder);
  try {
    return await read();
  } finally {
    unshare();
  }
}

/** Takes a reader's lock, and gives the way to release it. Undefined if the folder has an owner. */
export function tryShare(disk: Disk, folder: string): (() => void) | undefined {
  const releaseDirectory = disk.tryLockDirectory(folder, 'shared');
  if (releaseDirectory === undefined) return undefined;
  let fd: number | undefined;
  try {
    fd = disk.tryLockFile(join(folder, LOCK_NAME), 'shared');
  } catch (error) {
    // A copy may lack the lock file, or keep it from this user. The directory's lock then does alone.
    if (['ENOENT', 'EACCES'].includes(errnoOf(error) ?? '')) return releaseDirectory;
    releaseDirectory();
    throw error;
  }
  if (fd === undefined) return void releaseDirectory();
  return () => {
    disk.close(fd);
    releaseDirectory();
  };
}

function takeLockFile(disk: Disk, folder: string, access: FileAccess): LockFile | undefined {
  const path = join(folder, LOCK_NAME);
  const fd = disk.tryLockFile(path, 'exclusive', access);
  if (fd === undefined) return undefined;
  try {
    // The pid is only for the error message, and a store on a full disk must still open.
    const pid = Buffer.from(`${`${process.pid}`.padEnd(PID_BYTES - 1)}\n`);
    unless(['ENOSPC', 'EDQUOT'], () => writeFully(disk, fd, pid, pid.length, 0));
    const [status, folderStatus] = [disk.status(path), disk.status(folder)];
    if (status !== undefined && folderStatus !== undefined) return { fd, status, folderStatus };
    throw new FolderLostError(`${folder} was moved or deleted while it was being opened`);
  } catch (error) {
    disk.close(fd);
    throw error;
  }
}

export function inUse(disk: Disk, folder: string): FolderInUseError {
  // The lock file may have been deleted or be private, and Windows lets only its owner open it.
  const fd = unless(['ENOENT', 'EACCES', 'EBUSY'], () =>
    disk.open(join(folder, LOCK_NAME), 'read'),
  );
  if (fd === undefined) return new FolderInUseError(folder, undefined);
  try {
    const bytes = Buffer.alloc(PID_BYTES);
    readFully(disk, fd, bytes, 0, PID_BYTES, 0);
    return new FolderInUseError(folder, Number.parseInt(bytes.toString('latin1'), 10) || undefined);
  } finally {
    disk.close(fd);
  }
}
