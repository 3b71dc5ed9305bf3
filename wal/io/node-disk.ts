/** The real disk. All that differs between operating systems is here and in `file-locks.ts`. */
import nodeFs from 'node:fs';
import { promisify } from 'node:util';
import { setImmediate, setTimeout } from 'node:timers/promises';
import { type Disk, errnoOf, type FileAccess, type OpenMode, unless } from './disk.js';
import { directoryModeOf, PRIVATE_ACCESS } from './file-access.js';
import { FileLocks, type LockCalls, loadLockCalls } from './file-locks.js';

/** What the disk is built on. Tests put in one that behaves as another operating system does. */
export interface System {
  platform: NodeJS.Platform;
  fs: typeof nodeFs;
  loadLockCalls(): LockCalls;
  sleep(ms: number): Promise<void>;
}

const { O_RDONLY, O_RDWR, O_CREAT, O_TRUNC } = nodeFs.constants;
const OPEN_FLAGS: Record<OpenMode, number> = {
  read: O_RDONLY,
  write: O_RDWR,
  replace: O_RDWR | O_TRUNC,
};
const SETGID_BIT: number = 0o2000;

/** How a file system without owners or modes, or a user without the right, refuses to set them. */
const ACCESS_REFUSALS: readonly string[] = ['EPERM', 'EACCES', 'EINVAL', 'ENOTSUP', 'ENOSYS'];
/** How Windows refuses to flush a directory that is on a share, or that the user may not write. */
const WINDOWS_FLUSH_REFUSALS: readonly string[] = ['EPERM', 'EISDIR', 'EINVAL', 'ENOTSUP'];
/** How Windows refuses to replace or remove a file that a scanner or an indexer has open. */
const WINDOWS_BUSY_CODES: readonly string[] = ['EPERM', 'EBUSY', 'EACCES'];
const WINDOWS_RETRY_PAUSES_MS: readonly number[] = [5, 20, 75, 200, 700, 1000];

/** Slow calls go to the thread pool. */
export function createDisk({ platform, fs, loadLockCalls, sleep }: System): Disk {
  const isWindows = platform === 'win32';
  const read = promisify(fs.read);
  const write = promisify(fs.write);
  // The descriptor is freed even so, and whatever the engine relies on was synced before.
  const close = (fd: number): void => unless(['EIO', 'ENOSPC', 'EDQUOT'], () => fs.closeSync(fd));
  const locks = new FileLocks({ platform, close, loadCalls: loadLockCalls });

  function open(path: string, mode: OpenMode, access: FileAccess, extraFlags: number): number {
    const flags = OPEN_FLAGS[mode] | extraFlags;
    if (mode === 'read') return fs.openSync(path, flags);
    const existing = unless(['ENOENT'], () => fs.openSync(path, flags));
    if (existing !== undefined) return existing;
    const fd = fs.openSync(path, flags | O_CREAT, access.mode);
    try {
      grant(fd, access, access.mode);
    } catch (error) {
      close(fd);
      throw error;
    }
    return fd;
  }

  function makeDirectory(path: string, access: FileAccess = PRIVATE_ACCESS): void {
    const mode = directoryModeOf(access.mode);
    fs.mkdirSync(path, mode);
    if (isWindows) return;
    const fd = fs.openSync(path, O_RDONLY);
    try {
      grant(fd, access, mode);
    } finally {
      close(fd);
    }
  }

  /** Creating a file is not enough: the umask cuts its mode, and it belongs to its creator. */
  function grant(fd: number, { owner }: FileAccess, mode: number): void {
    if (isWindows) return;
    const created = fs.fstatSync(fd);
    if (owner !== undefined && owner.gid !== created.gid) {
      unless(ACCESS_REFUSALS, () => fs.fchownSync(fd, -1, owner.gid));
    }
    if ((created.mode & 0o777) !== mode) {
      unless(ACCESS_REFUSALS, () => fs.fchmodSync(fd, mode | (created.mode & SETGID_BIT)));
    }
    if (owner !== undefined && owner.uid !== created.uid) {
      unless(ACCESS_REFUSALS, () => fs.fchownSync(fd, owner.uid, -1));
    }
  }

  async function syncDirectory(path: string): Promise<void> {
    // FlushFileBuffers needs a handle that may write, and POSIX opens no directory for writing.
    const directory = await fs.promises.open(path, isWindows ? O_RDWR : O_RDONLY);
    try {
      await directory.sync();
    } finally {
      await directory.close();
    }
  }

  async function retriedOnWindows(change: () => Promise<void>): Promise<void> {
    for (const pauseMs of isWindows ? WINDOWS_RETRY_PAUSES_MS : []) {
      try {
        return await change();
      } catch (error) {
        if (!WINDOWS_BUSY_CODES.includes(errnoOf(error) ?? '')) throw error;
      }
      await sleep(pauseMs);
    }
    return change();
  }

  return {
    open: (path, mode, access = PRIVATE_ACCESS) => open(path, mode, access, 0),
    close,
    size: (fd) => fs.fstatSync(fd).size,
    read: (fd, into, at, length, position) => fs.readSync(fd, into, at, length, position),
    write: (fd, from, at, length, position) => fs.writeSync(fd, from, at, length, position),
    readAsync: async (fd, into, position) =>
      (await read(fd, into, 0, into.length, position)).bytesRead,
    writeAsync: async (fd, from, position) =>
      (await write(fd, from, 0, from.length, position)).bytesWritten,
    truncate: (fd, length) => fs.ftruncateSync(fd, length),
    // libuv makes this F_FULLFSYNC on macOS, and FlushFileBuffers on Windows.
    sync: promisify(fs.fdatasync),
    syncDirectory: (path) =>
      syncDirectory(path).catch((error: unknown) => {
        if (!isWindows || !WINDOWS_FLUSH_REFUSALS.includes(errnoOf(error) ?? '')) throw error;
      }),
    makeDirectory,
    list: (path) => fs.readdirSync(path),
    rename: (from, to) => retriedOnWindows(() => fs.promises.rename(from, to)),
    remove: (path) => retriedOnWindows(() => fs.promises.unlink(path)),
    removeDirectory: (path) => fs.rmdirSync(path),
    status(path) {
      // File ids on Windows, and inode numbers on some file systems, need all 64 bits.
      const stats = unless(['ENOENT', 'ENOTDIR'], () => fs.statSync(path, { bigint: true }));
      return (
        stats && {
          device: stats.dev,
          inode: stats.ino,
          modifiedNs: stats.mtimeNs,
          size: Number(stats.size),
          mode: Number(stats.mode) & 0o777,
          uid: Number(stats.uid),
          gid: Number(stats.gid),
        }
      );
    },
    freeBytes(path) {
      const { blocks, bavail, bsize } = fs.statfsSync(path);
      // Some network and FUSE file systems give zeros for everything.
      return blocks === 0 ? Infinity : bavail * bsize;
    },
    tryLockFile: (path, kind, access = PRIVATE_ACCESS) =>
      locks.tryFile(
        (flags) => open(path, kind === 'shared' ? 'read' : 'write', access, flags),
        kind,
      ),
    tryLockDirectory: (path, kind) => locks.tryDirectory(() => fs.openSync(path, O_RDONLY), kind),
  };
}

export const nodeSystem: System = {
  platform: process.platform,
  fs: nodeFs,
  loadLockCalls,
  sleep: (ms) => setTimeout(ms),
};

export const nodeDisk: Disk = createDisk(nodeSystem);

/**
 * The real disk for a worker thread. It blocks that thread instead of using the pool, where a
 * checkpoint's thousand syncs would queue ahead of the log's.
 */
export const blockingDisk: Disk = {
  ...nodeDisk,
  readAsync: async (fd, into, position) => nodeFs.readSync(fd, into, 0, into.length, position),
  writeAsync: async (fd, from, position) => nodeFs.writeSync(fd, from, 0, from.length, position),
  async sync(fd) {
    nodeFs.fdatasyncSync(fd);
    // Lets those of `syncAside` report that they have ended.
    await setImmediate();
  },
  syncAside: nodeDisk.sync,
  // On Windows a removal may have to be tried again, which only the pool's version does.
  remove: process.platform === 'win32' ? nodeDisk.remove : async (path) => nodeFs.unlinkSync(path),
};
