/** A disk that touches a folder only while that folder is still its owner's. */
import { join, sep } from 'node:path';
import { StorageError } from '../../format/storage-errors.js';
import { type Disk, type FileAccess, type FileStatus, isUnchanged } from '../io/disk.js';
import { readOnlyDisk, type ReaderStamp } from './read-only-disk.js';
import { LOCK_NAME } from './store-files.js';

/** An owner's hold on a folder, as plain data that can be sent to the worker thread. */
export interface OwnerStamp {
  folder: string;
  access: FileAccess;
  lockFile: FileStatus;
}

export type FolderStamp = OwnerStamp | ReaderStamp;

/**
 * `disk`, which calls `check` before it uses a path in `folder`. A descriptor keeps to the file that
 * it was opened on, so reads and writes go unchecked. Other paths pass through as they are.
 * `check` throws if the folder is lost, and otherwise gives the access for new files.
 */
export function guardedDisk(disk: Disk, folder: string, check: () => FileAccess): Disk {
  const prefix = join(folder, sep);
  const enter = (path: string): FileAccess | undefined =>
    path === folder || path.startsWith(prefix) ? check() : undefined;
  const accessAt = (path: string, given?: FileAccess): FileAccess | undefined => {
    const access = enter(path);
    return given ?? access;
  };
  return {
    open: (path, mode, given) => disk.open(path, mode, accessAt(path, given)),
    close: (fd) => disk.close(fd),
    size: (fd) => disk.size(fd),
    read: (fd, into, at, length, position) => disk.read(fd, into, at, length, position),
    write: (fd, from, at, length, position) => disk.write(fd, from, at, length, position),
    readAsync: (fd, into, position) => disk.readAsync(fd, into, position),
    writeAsync: (fd, from, position) => disk.writeAsync(fd, from, position),
    truncate(fd, length) {
      // A backup that was copied over the store has put its own bytes into the same files.
      check();
      disk.truncate(fd, length);
    },
    sync: (fd) => disk.sync(fd),
    syncAside: (fd) => disk.syncAside?.(fd) ?? disk.sync(fd),
    async syncDirectory(path) {
      enter(path);
      await disk.syncDirectory(path);
    },
    makeDirectory: (path, given) => disk.makeDirectory(path, accessAt(path, given)),
    list(path) {
      enter(path);
      return disk.list(path);
    },
    async rename(from, to) {
      if (enter(from) === undefined) enter(to);
      await disk.rename(from, to);
    },
    async remove(path) {
      enter(path);
      await disk.remove(path);
    },
    removeDirectory(path) {
      enter(path);
      disk.removeDirectory?.(path);
    },
    status: (path) => disk.status(path),
    tryLockFile: (path, kind, given) => disk.tryLockFile(path, kind, given),
    tryLockDirectory: (path, kind) => disk.tryLockDirectory(path, kind),
    freeBytes: (path) => disk.freeBytes?.(path) ?? Infinity,
  };
}

/** The disk for a job. The job only stops at a change, and the owner finds out what it means. */
export function stampedDisk(disk: Disk, stamps: readonly FolderStamp[]): Disk {
  return stamps.reduce((inner, stamp) => {
    if ('scratch' in stamp) return readOnlyDisk(inner, stamp.folder, () => stamp.scratch);
    const { folder, access, lockFile } = stamp;
    const lockPath = join(folder, LOCK_NAME);
    return guardedDisk(inner, folder, () => {
      if (isUnchanged(disk.status(lockPath), lockFile)) return access;
      throw new StorageError(`${lockPath} was changed or deleted while the folder was in use`);
    });
  }, disk);
}
