// Other operating systems, as libuv's source and their manuals describe them, over real files.
import fs from 'node:fs';
import { constants } from 'node:os';
import { nodeSystem } from '../../dist/wal/io/node-disk.js';
import { systemError } from './rigged.js';

const { O_RDONLY, O_RDWR } = fs.constants;
const UV_FS_O_EXLOCK = 0x1000_0000;
const LOCK_EX = 2;
const LOCK_NB = 4;

/**
 * macOS has no open-file-description locks. Its `flock` belongs to the descriptor, and takes files
 * and directories alike, except on a file system that answers `directoryErrno`.
 */
export function macOs({ directoryErrno } = {}) {
  const held = new Map();
  const flock = (fd, operation) => {
    if ((operation & LOCK_NB) === 0) throw new Error('the call would block the event loop');
    const stats = fs.fstatSync(fd);
    if (stats.isDirectory() && directoryErrno !== undefined) return directoryErrno;
    const lock = { ino: stats.ino, isExclusive: (operation & LOCK_EX) !== 0 };
    const conflicts = ({ ino, isExclusive }) =>
      ino === lock.ino && (isExclusive || lock.isExclusive);
    if ([...held.values()].some(conflicts)) return constants.errno.EWOULDBLOCK;
    held.set(fd, lock);
    return 0;
  };
  const closeSync = (fd) => {
    held.delete(fd);
    fs.closeSync(fd);
  };
  return {
    ...nodeSystem,
    platform: 'darwin',
    fs: { ...fs, closeSync },
    loadLockCalls: () => ({ flock, fcntl: () => constants.errno.EINVAL }),
  };
}

/**
 * libuv opens a file with full sharing, or with none for UV_FS_O_EXLOCK, and calls a sharing
 * violation EBUSY. MoveFileEx does not replace a file that anybody has open, and FlushFileBuffers
 * needs a handle that may write. `isScanned(path)` stands for another program that has a file open.
 */
export function windows({ isScanned = () => false, flushesDirectories = true } = {}) {
  const handles = new Map();
  const flushed = [];
  const handlesOn = (path) => [...handles.values()].filter((handle) => handle.path === path);
  const refuse = (code, syscall) => {
    throw systemError(code, syscall);
  };
  const stub = {
    ...fs,
    openSync(path, flags, mode) {
      const isExclusive = (flags & UV_FS_O_EXLOCK) !== 0;
      if (handlesOn(path).some((other) => other.isExclusive || isExclusive))
        refuse('EBUSY', 'open');
      const fd = fs.openSync(path, flags & ~UV_FS_O_EXLOCK, mode);
      handles.set(fd, { path, isExclusive });
      return fd;
    },
    closeSync(fd) {
      handles.delete(fd);
      fs.closeSync(fd);
    },
    fchmodSync: () => refuse('EBADF', 'fchmod'),
    fchownSync: () => refuse('EBADF', 'fchown'),
    promises: {
      async open(path, flags) {
        const handle = await fs.promises.open(path, O_RDONLY);
        const sync = async () => {
          if (flags !== O_RDWR) refuse('EPERM', 'fsync');
          // ERROR_INVALID_FUNCTION, as libuv names it.
          if (!flushesDirectories) refuse('EISDIR', 'fsync');
          flushed.push(path);
        };
        return { sync, close: () => handle.close() };
      },
      async rename(from, to) {
        if (handlesOn(to).length > 0 || isScanned(to)) refuse('EPERM', 'rename');
        await fs.promises.rename(from, to);
      },
      async unlink(path) {
        if (handlesOn(path).some(({ isExclusive }) => isExclusive) || isScanned(path)) {
          refuse('EBUSY', 'unlink');
        }
        await fs.promises.unlink(path);
      },
    },
  };
  const loadLockCalls = () => refuse('ENOENT', 'dlsym');
  return { platform: 'win32', fs: stub, loadLockCalls, sleep: async () => {}, flushed };
}
