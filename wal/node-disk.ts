import fs from 'node:fs';
import { createRequire } from 'node:module';
import { setImmediate } from 'node:timers/promises';
import { promisify } from 'node:util';
import { type Disk, type OpenMode, unless } from './disk.js';

const { O_RDONLY, O_RDWR, O_CREAT, O_TRUNC } = fs.constants;
const OPEN_FLAGS: Record<OpenMode, number> = {
  read: O_RDONLY,
  write: O_RDWR | O_CREAT,
  replace: O_RDWR | O_CREAT | O_TRUNC,
};

/** Windows locks are mandatory, so the locked byte lies past the pid that others need to read. */
const LOCKED_BYTE_AT: number = 1024;

interface FileLocks {
  tryLock(fd: number, offset: number, length: number, options: { shared: boolean }): boolean;
}

const read = promisify(fs.read);
const write = promisify(fs.write);

/** The real disk. Slow calls go to the thread pool. */
export const nodeDisk: Disk = {
  open: (path, mode) => fs.openSync(path, OPEN_FLAGS[mode]),
  // The descriptor is freed even so, and whatever the engine relies on was synced before.
  close: (fd) => unless(['EIO', 'ENOSPC', 'EDQUOT'], () => fs.closeSync(fd)),
  size: (fd) => fs.fstatSync(fd).size,
  read: (fd, into, at, length, position) => fs.readSync(fd, into, at, length, position),
  write: (fd, from, at, length, position) => fs.writeSync(fd, from, at, length, position),
  readAsync: async (fd, into, position) =>
    (await read(fd, into, 0, into.length, position)).bytesRead,
  writeAsync: async (fd, from, position) =>
    (await write(fd, from, 0, from.length, position)).bytesWritten,
  truncate: (fd, length) => fs.ftruncateSync(fd, length),
  sync: promisify(fs.fdatasync),
  async syncDirectory(path) {
    // Windows cannot sync a directory. NTFS journals names with the rest of its metadata.
    if (process.platform === 'win32') return;
    const directory = await fs.promises.open(path, 'r');
    try {
      await directory.sync();
    } finally {
      await directory.close();
    }
  },
  makeDirectory: (path) => fs.mkdirSync(path),
  list: (path) => fs.readdirSync(path),
  rename: (from, to) => fs.promises.rename(from, to),
  remove: (path) => fs.promises.unlink(path),
  freeBytes(path) {
    const { blocks, bavail, bsize } = fs.statfsSync(path);
    // Some network and FUSE file systems give zeros for everything.
    return blocks === 0 ? Infinity : bavail * bsize;
  },
  tryLock(fd, shared = false) {
    // Loaded on use, so that the worker thread never loads the addon.
    const locks = createRequire(import.meta.url)('fs-native-extensions') as FileLocks;
    try {
      return locks.tryLock(fd, LOCKED_BYTE_AT, 1, { shared });
    } catch (cause) {
      // The addon's errors name no system call, so they would not be taken for the disk's.
      const { code, message } = cause as NodeJS.ErrnoException;
      const error = new Error(`${code}: ${message}, lock`, { cause });
      throw Object.assign(error, { code, syscall: 'lock' });
    }
  },
};

/**
 * The real disk for a worker thread. It blocks that thread instead of using the pool, where a
 * checkpoint's thousand syncs would queue ahead of the log's.
 */
export const blockingDisk: Disk = {
  ...nodeDisk,
  readAsync: async (fd, into, position) => fs.readSync(fd, into, 0, into.length, position),
  writeAsync: async (fd, from, position) => fs.writeSync(fd, from, 0, from.length, position),
  async sync(fd) {
    fs.fdatasyncSync(fd);
    // Lets those of `syncAside` report that they have ended.
    await setImmediate();
  },
  syncAside: nodeDisk.sync,
  remove: async (path) => fs.unlinkSync(path),
};
