/**
 * A disk through which nothing in one folder can be changed.
 *
 * With no scratch folder, a change there is a bug. With one, new files go to the scratch folder, and
 * hide any that the folder has under the same path. The folder's own files are still only read: they
 * stay when they are removed, and they alone are listed.
 */
import { join, relative, sep } from 'node:path';
import { invariant } from '../../format/invariant.js';
import type { Disk } from '../io/disk.js';

/** Ends the name of each file that stands for one of the folder's. */
export const SCRATCH_SUFFIX: string = '.scratch';

/** A reader's hold on a folder, as plain data that can be sent to the worker thread. */
export interface ReaderStamp {
  folder: string;
  scratch: string | undefined;
}

/** `enter` is called before each use of a path in `folder`, and gives the scratch folder. It may throw. */
export function readOnlyDisk(disk: Disk, folder: string, enter: () => string | undefined): Disk {
  const prefix = join(folder, sep);
  const isInside = (path: string): boolean => path === folder || path.startsWith(prefix);
  const standIn = (scratch: string, path: string): string =>
    join(scratch, encodeURIComponent(relative(folder, path)) + SCRATCH_SUFFIX);

  function toRead(path: string): string {
    const scratch = isInside(path) ? enter() : undefined;
    if (scratch === undefined) return path;
    return disk.status(standIn(scratch, path)) === undefined ? path : standIn(scratch, path);
  }

  function toChange(path: string): string {
    if (!isInside(path)) return path;
    const scratch = enter();
    invariant(scratch !== undefined, 'a read-only store changes nothing in its folder');
    return standIn(scratch, path);
  }

  /** The scratch folder is flat and outlives no crash, so a change to a directory needs nothing done. */
  const isElsewhere = (directory: string): boolean => toChange(directory) === directory;

  return {
    open(path, mode, access) {
      if (mode === 'read') return disk.open(toRead(path), mode);
      const target = toChange(path);
      invariant(
        mode === 'replace' || toRead(path) === target || disk.status(path) === undefined,
        'a read-only store appends only to files of its own making',
      );
      return disk.open(target, mode, access);
    },
    // A descriptor of one of the folder's files was opened to be read, so the system refuses the rest.
    close: (fd) => disk.close(fd),
    size: (fd) => disk.size(fd),
    read: (fd, into, at, length, position) => disk.read(fd, into, at, length, position),
    write: (fd, from, at, length, position) => disk.write(fd, from, at, length, position),
    readAsync: (fd, into, position) => disk.readAsync(fd, into, position),
    writeAsync: (fd, from, position) => disk.writeAsync(fd, from, position),
    truncate: (fd, length) => disk.truncate(fd, length),
    sync: (fd) => disk.sync(fd),
    syncAside: (fd) => disk.syncAside?.(fd) ?? disk.sync(fd),
    async syncDirectory(path) {
      if (!isInside(path)) await disk.syncDirectory(path);
    },
    makeDirectory(path, access) {
      if (isElsewhere(path)) disk.makeDirectory(path, access);
    },
    list(path) {
      if (isInside(path)) enter();
      return disk.list(path);
    },
    rename: async (from, to) => disk.rename(toChange(from), toChange(to)),
    remove: async (path) => disk.remove(toChange(path)),
    removeDirectory(path) {
      if (isElsewhere(path)) disk.removeDirectory?.(path);
    },
    status: (path) => disk.status(toRead(path)),
    tryLockFile: (path, kind, access) =>
      disk.tryLockFile(kind === 'shared' ? path : toChange(path), kind, access),
    tryLockDirectory: (path, kind) => disk.tryLockDirectory(path, kind),
    freeBytes: (path) => disk.freeBytes?.((isInside(path) && enter()) || path) ?? Infinity,
  };
}
