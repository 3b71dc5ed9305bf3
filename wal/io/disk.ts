/**
 * The only way the engine reaches files, so that the crash harness can stand in for the disk.
 * Calls behave as their POSIX namesakes do: they throw errors with an errno `code`, they may
 * transfer fewer bytes than asked, and nothing survives a power cut until it has been synced.
 */
import { constants } from 'node:os';
import { CouchbaseError } from '../../format/errors.js';
import { DiskFullError, StorageError, SyncFailedError } from '../../format/storage-errors.js';

/** `write` creates a missing file and keeps an existing one's bytes. `replace` empties it. */
export type OpenMode = 'read' | 'write' | 'replace';

export type LockKind = 'exclusive' | 'shared';

/** For a file or a directory that a call creates. Without one, only its creator may use it. */
export interface FileAccess {
  /** Of a file. A directory's follows from it. */
  mode: number;
  /** Given to them if the process is allowed to. */
  owner?: { uid: number; gid: number };
}

export interface FileStatus {
  device: bigint;
  inode: bigint;
  modifiedNs: bigint;
  size: number;
  mode: number;
  uid: number;
  gid: number;
}

export interface Disk {
  open(path: string, mode: OpenMode, access?: FileAccess): number;
  close(fd: number): void;
  size(fd: number): number;
  read(fd: number, into: Buffer, at: number, length: number, position: number): number;
  write(fd: number, from: Buffer, at: number, length: number, position: number): number;
  readAsync(fd: number, into: Buffer, position: number): Promise<number>;
  writeAsync(fd: number, from: Buffer, position: number): Promise<number>;
  truncate(fd: number, length: number): void;
  /** Makes a file's bytes and size durable, but not its name. */
  sync(fd: number): Promise<void>;
  /** For a disk whose `sync` blocks its thread: one that does not. */
  syncAside?(fd: number): Promise<void>;
  /** Makes the names in a directory durable. */
  syncDirectory(path: string): Promise<void>;
  makeDirectory(path: string, access?: FileAccess): void;
  list(path: string): string[];
  rename(from: string, to: string): Promise<void>;
  remove(path: string): Promise<void>;
  /** Without it, an empty directory stays. */
  removeDirectory?(path: string): void;
  /** Follows links. Undefined if there is nothing at `path`. */
  status(path: string): FileStatus | undefined;
  /**
   * Opens a file and locks it until the descriptor is closed or its process dies. An exclusive lock
   * creates a missing file, and a shared one only reads. Undefined if somebody else's is in the way.
   */
  tryLockFile(path: string, kind: LockKind, access?: FileAccess): number | undefined;
  /** The same for a directory, where the system can lock one. It gives the way to release it. */
  tryLockDirectory(path: string, kind: LockKind): (() => void) | undefined;
  /** The room left on the disk that holds `path`. Without it, a store keeps no reserve. */
  freeBytes?(path: string): number;
}

export function isSameFile(a: FileStatus | undefined, b: FileStatus | undefined): boolean {
  return a !== undefined && b !== undefined && a.inode === b.inode && a.device === b.device;
}

/** The same file, and not written to in between. */
export function isUnchanged(a: FileStatus | undefined, b: FileStatus | undefined): boolean {
  return isSameFile(a, b) && a!.modifiedNs === b!.modifiedNs && a!.size === b!.size;
}

export function errnoOf(error: unknown): string | undefined {
  const { code, errno } = (error ?? {}) as NodeJS.ErrnoException;
  // libuv has no name for EDQUOT, so Node calls it an unknown error.
  return errno === -constants.errno.EDQUOT ? 'EDQUOT' : code;
}

export function errnoNamed(errno: number): string {
  return Object.entries(constants.errno).find(([, value]) => value === errno)?.[0] ?? `E${errno}`;
}

/** Runs `action`, and gives undefined instead of an error with one of these errno codes. */
export function unless<Result>(codes: readonly string[], action: () => Result): Result | undefined {
  try {
    return action();
  } catch (error) {
    if (codes.includes(errnoOf(error) ?? '')) return undefined;
    throw error;
  }
}

export function isOutOfSpace(error: unknown): boolean {
  return errnoOf(error) === 'ENOSPC' || errnoOf(error) === 'EDQUOT';
}

/** Gives an operating system error its type. Any other error passes through. */
export function typedError(error: unknown): Error {
  if (error instanceof CouchbaseError || !('syscall' in (error as Error))) return error as Error;
  const Type = isOutOfSpace(error) ? DiskFullError : StorageError;
  return new Type((error as Error).message, { cause: error });
}

export function syncFailure(path: string, cause: unknown): SyncFailedError {
  return new SyncFailedError(
    `could not sync ${path} (${(cause as Error).message}); writes have stopped until the store is reopened`,
    { cause },
  );
}

/**
 * For a file whose bytes the caller can write again from scratch. Only that makes it safe to try
 * again after a full disk: a failed sync may drop the pages and let the next one succeed.
 */
export function rewritableSyncFailure(path: string, cause: unknown): unknown {
  return isOutOfSpace(cause) ? cause : syncFailure(path, cause);
}

export async function syncDirectory(disk: Disk, path: string): Promise<void> {
  try {
    await disk.syncDirectory(path);
  } catch (error) {
    const { syscall } = error as NodeJS.ErrnoException;
    const wasNotTried = error instanceof CouchbaseError || syscall === 'open' || syscall === 'stat';
    throw wasNotTried ? error : syncFailure(path, error);
  }
}

/** Reads `length` bytes to `into[at]`. Returns fewer only at the end of the file. */
export function readFully(
  disk: Disk,
  fd: number,
  into: Buffer,
  at: number,
  length: number,
  position: number,
): number {
  let done = 0;
  while (done < length) {
    const count = disk.read(fd, into, at + done, length - done, position + done);
    if (count === 0) break;
    done += count;
  }
  return done;
}

/** Fills `into` and returns the part that was read, which is shorter only at the file's end. */
export async function readFullyAsync(
  disk: Disk,
  fd: number,
  into: Buffer,
  position: number,
): Promise<Buffer> {
  let done = 0;
  while (done < into.length) {
    const count = await disk.readAsync(fd, into.subarray(done), position + done);
    if (count === 0) break;
    done += count;
  }
  return into.subarray(0, done);
}

export function writeFully(
  disk: Disk,
  fd: number,
  from: Buffer,
  length: number,
  position: number,
): void {
  for (let done = 0; done < length;) {
    done += disk.write(fd, from, done, length - done, position + done);
  }
}

export async function writeFullyAsync(
  disk: Disk,
  fd: number,
  from: Buffer,
  position: number,
): Promise<void> {
  for (let done = 0; done < from.length;) {
    done += await disk.writeAsync(fd, from.subarray(done), position + done);
  }
}

export async function withFile<Result>(
  disk: Disk,
  path: string,
  mode: OpenMode,
  use: (fd: number) => Promise<Result>,
): Promise<Result> {
  const fd = disk.open(path, mode);
  try {
    return await use(fd);
  } finally {
    disk.close(fd);
  }
}

/** A file's first `lengthMax` bytes, or undefined if there is no such file. */
export async function readFile(
  disk: Disk,
  path: string,
  lengthMax: number = Infinity,
  allocate: (length: number) => Buffer = Buffer.allocUnsafe,
): Promise<Buffer | undefined> {
  const fd = unless(['ENOENT'], () => disk.open(path, 'read'));
  if (fd === undefined) return undefined;
  try {
    return await readFullyAsync(disk, fd, allocate(Math.min(disk.size(fd), lengthMax)), 0);
  } finally {
    disk.close(fd);
  }
}

/** Writes and syncs a whole file. Its name is durable only once its directory is synced. */
export function writeSyncedFile(disk: Disk, path: string, bytes: Buffer): Promise<void> {
  return withFile(disk, path, 'replace', async (fd) => {
    await writeFullyAsync(disk, fd, bytes, 0);
    await disk
      .sync(fd)
      .catch((error: unknown) => Promise.reject(rewritableSyncFailure(path, error)));
  });
}

async function removeIfPresent(disk: Disk, path: string): Promise<void> {
  try {
    await disk.remove(path);
  } catch (error) {
    if (errnoOf(error) !== 'ENOENT') throw error;
  }
}

export async function removeFiles(disk: Disk, paths: readonly string[]): Promise<void> {
  for (const path of paths) await removeIfPresent(disk, path);
}
