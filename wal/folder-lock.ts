import { join } from 'node:path';
import { FolderInUseError } from '../format/storage-errors.js';
import { type Clock, sleep } from './clock.js';
import { type Disk, readFully, unless, writeFully } from './disk.js';
import { LOCK_NAME } from './store-files.js';

const POLL_MS: number = 20;
/** The pid is padded to this width, so that one write replaces the previous owner's. */
const PID_BYTES: number = 12;

/**
 * Makes this the folder's only owner, and returns the function that gives it up. The operating
 * system holds the lock, so it ends with its process and never needs cleaning up.
 */
export async function lockFolder(
  disk: Disk,
  clock: Clock,
  folder: string,
  timeoutMs: number,
): Promise<() => void> {
  const fd = disk.open(join(folder, LOCK_NAME), 'write');
  try {
    const deadline = clock.monotonic() + timeoutMs;
    while (!disk.tryLock(fd)) {
      if (clock.monotonic() >= deadline) throw new FolderInUseError(folder, readPid(disk, fd));
      await sleep(clock, POLL_MS);
    }
    // The pid is only for the error message, and a store on a full disk must still open.
    const pid = Buffer.from(`${`${process.pid}`.padEnd(PID_BYTES - 1)}\n`);
    unless(['ENOSPC', 'EDQUOT'], () => writeFully(disk, fd, pid, pid.length, 0));
  } catch (error) {
    disk.close(fd);
    throw error;
  }
  return () => {
    try {
      disk.truncate(fd, 0);
    } catch {
      // A stale pid does no harm: the next owner overwrites it.
    }
    disk.close(fd);
  };
}

/** Keeps owners out while `read` runs. It writes nothing, so it works on a read-only copy. */
export async function whileUnowned<Result>(
  disk: Disk,
  folder: string,
  read: () => Promise<Result>,
): Promise<Result> {
  const fd = unless(['ENOENT'], () => disk.open(join(folder, LOCK_NAME), 'read'));
  if (fd === undefined) return read();
  try {
    if (!disk.tryLock(fd, true)) throw new FolderInUseError(folder, readPid(disk, fd));
    return await read();
  } finally {
    disk.close(fd);
  }
}

function readPid(disk: Disk, fd: number): number | undefined {
  const bytes = Buffer.alloc(PID_BYTES);
  readFully(disk, fd, bytes, 0, PID_BYTES, 0);
  return Number.parseInt(bytes.toString('latin1'), 10) || undefined;
}
