/**
 * The operating system's locks, which Node has no call for. Each belongs to one descriptor, so it
 * ends with its process and also keeps out another thread or store of the same process.
 *
 * | System         | A file                           | A directory |
 * | -------------- | -------------------------------- | ----------- |
 * | Linux          | `fcntl(F_OFD_SETLK)`             | `flock`     |
 * | macOS and BSD  | `flock`                          | `flock`     |
 * | Windows        | Opened with no sharing, by libuv | None        |
 *
 * A file's lock conflicts with the record locks of other programs, such as LevelDB's and LMDB's.
 */
import type * as Koffi from 'koffi';
import { loadAddon } from '../../format/addon.js';
import { errnoNamed, errnoOf, type LockKind, unless } from './disk.js';

/** The two C calls. Each gives 0, or the errno with which it failed. */
export interface LockCalls {
  flock(fd: number, operation: number): number;
  fcntl(fd: number, command: number, request: Buffer): number;
}

export interface LockSystem {
  platform: NodeJS.Platform;
  close(fd: number): void;
  loadCalls(): LockCalls;
}

/** Opens what is to be locked, with these flags on top of its own. */
type Opener = (extraFlags: number) => number;

const FLOCK_OPERATIONS: Record<LockKind, number> = { shared: 1, exclusive: 2 };
const LOCK_NB: number = 4;
const F_OFD_SETLK: number = 37;
const FCNTL_TYPES: Record<LockKind, number> = { shared: 0, exclusive: 1 };
/** With all but its first field zero, `struct flock` means the whole file on every architecture. */
const FLOCK_STRUCT_BYTES: number = 32;
const UV_FS_O_EXLOCK: number = 0x1000_0000;

export class FileLocks {
  readonly #system: LockSystem;
  #calls: LockCalls | undefined;

  constructor(system: LockSystem) {
    this.#system = system;
  }

  /** Gives the locked descriptor, or undefined if somebody else holds a conflicting lock. */
  tryFile(open: Opener, kind: LockKind): number | undefined {
    const { platform } = this.#system;
    // Windows then also refuses to delete the file, or to rename a folder above it.
    if (platform === 'win32') return unless(['EBUSY'], () => open(UV_FS_O_EXLOCK));
    if (platform !== 'linux' && platform !== 'android') return this.#tryFlock(open, kind);
    const request = Buffer.alloc(FLOCK_STRUCT_BYTES);
    new Int16Array(request.buffer, request.byteOffset, 1)[0] = FCNTL_TYPES[kind];
    return this.#attempt(open, (calls, fd) => calls.fcntl(fd, F_OFD_SETLK, request));
  }

  /** Gives the way to release the lock, or undefined if somebody else holds a conflicting one. */
  tryDirectory(open: Opener, kind: LockKind): (() => void) | undefined {
    const holdsNothing = (): void => undefined;
    if (this.#system.platform === 'win32') return holdsNothing;
    try {
      const fd = this.#tryFlock(open, kind);
      return fd === undefined ? undefined : () => this.#system.close(fd);
    } catch (error) {
      // Some network file systems lock only files, and the lock file then has to do alone.
      const isRefused = (error as NodeJS.ErrnoException).syscall === 'lock';
      if (isRefused && errnoOf(error) !== 'EIO') return holdsNothing;
      throw error;
    }
  }

  #tryFlock(open: Opener, kind: LockKind): number | undefined {
    return this.#attempt(open, (calls, fd) => calls.flock(fd, FLOCK_OPERATIONS[kind] | LOCK_NB));
  }

  #attempt(open: Opener, lock: (calls: LockCalls, fd: number) => number): number | undefined {
    const calls = (this.#calls ??= this.#system.loadCalls());
    const fd = open(0);
    const errno = lock(calls, fd);
    if (errno === 0) return fd;
    this.#system.close(fd);
    const code = errnoNamed(errno);
    // POSIX allows either for a lock that is held.
    if (code === 'EAGAIN' || code === 'EACCES') return undefined;
    const message = `${code}: the file system did not take the lock, lock`;
    throw Object.assign(new Error(message), { code, syscall: 'lock' });
  }
}

/** Called at the first lock, so that the worker thread never loads the addon. */
export function loadLockCalls(): LockCalls {
  const koffi = loadAddon<typeof Koffi>('koffi');
  const libc = koffi.load(null);
  const flock = libc.func('int flock(int fd, int operation)');
  const fcntl = libc.func('int fcntl(int fd, int command, ...)');
  const errnoAfter = (result: number): number => (result === 0 ? 0 : koffi.errno());
  return {
    flock: (fd, operation) => errnoAfter(flock(fd, operation)),
    fcntl: (fd, command, request) => errnoAfter(fcntl(fd, command, 'void *', request)),
  };
}
