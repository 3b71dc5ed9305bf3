/** The engine's `Disk` on a simulated file system: slow by chance, and failing on demand. */
import {
  type Disk,
  type FileStatus,
  type LockKind,
  type OpenMode,
  unless,
} from '../../../wal/io/disk.js';
import { Failpoint, reach } from '../../../wal/tasks/failpoints.js';
import type { Random } from '../random.js';
import type { BlockableClock } from './clock.js';
import { errno, FileSystem } from './file-system.js';
import type { Image, Inode } from './image.js';
import { tornContent } from './power-cut.js';
import { CorruptionError } from '../../../format/storage-errors.js';

const COLD_READ_MS: number = 0.3;

/** Each kind of call, with the name that Node's errors give it. */
const SYSCALLS = {
  open: 'open',
  create: 'open',
  size: 'fstat',
  read: 'read',
  write: 'write',
  truncate: 'ftruncate',
  sync: 'fdatasync',
  syncDirectory: 'fsync',
  makeDirectory: 'mkdir',
  list: 'scandir',
  rename: 'rename',
  remove: 'unlink',
  lock: 'fcntl',
} as const;

export type CallKind = keyof typeof SYSCALLS;

export interface Call {
  kind: CallKind;
  path: string;
}

/** Returns the errno code that a call is to fail with, if any. */
export type Fault = (call: Call) => string | undefined;

interface Descriptor {
  inode: Inode;
  path: string;
  mode: OpenMode;
}

export class SimulatedDisk implements Disk {
  readonly files: FileSystem;
  fault: Fault | undefined;
  /** Hears of each call that changes the disk or the cache, just before it does. */
  beforeChange: ((call: Call) => void) | undefined;
  /** Files cannot grow past this total. */
  capacityBytes: number = Infinity;
  /** The share of reads and writes that transfer less than was asked. */
  shortRate: number = 0;
  /** After a failed sync, ext4 and XFS go on serving the lost bytes. Btrfs goes back to the disk's. */
  revertsAfterFailedSync: boolean = false;
  /** No read is served from the cache, so each holds up the thread that makes it. */
  isCold: boolean = false;
  /** The reads that have been started in the thread pool. */
  pooledReads: number = 0;
  /** The calls that were made to fail. */
  readonly failures: Call[] = [];
  /** Calls on a descriptor that was closed, or was not open for writing. */
  readonly misuses: string[] = [];
  readonly #clock: BlockableClock;
  readonly #random: Random;
  readonly #descriptors: Map<number, Descriptor> = new Map();
  readonly #lockHolders: Map<Inode, number> = new Map();
  /** Never reused, so that a stale descriptor cannot pass for a good one. */
  #nextDescriptor: number = 3;

  constructor(image: Image, clock: BlockableClock, random: Random) {
    this.files = new FileSystem(image);
    this.#clock = clock;
    this.#random = random;
  }

  get openPaths(): string[] {
    return [...this.#descriptors.values()].map(({ path }) => path);
  }

  pathOf(fd: number): string {
    return this.#descriptor(fd, 'size').path;
  }

  /** Whether the error is of damage in a file whose read has failed. The scrubber cannot tell one failure from a bad sector. */
  explainsDamage(error: Error | undefined): boolean {
    return (
      error instanceof CorruptionError &&
      this.failures.some(
        ({ kind, path }) => ['open', 'size', 'read'].includes(kind) && path === error.file,
      )
    );
  }

  /** Ends every fault, and makes room. */
  heal(): void {
    this.fault = undefined;
    this.capacityBytes = Infinity;
  }

  open(path: string, mode: OpenMode): number {
    const creates = mode !== 'read' && !this.files.exists(path, 'open');
    if (creates) {
      this.#enterChange('create', path);
      this.files.create(path, 'file', 'open');
    } else {
      this.#enter('open', path);
    }
    const inode = this.files.findFile(path, 'open');
    if (mode === 'replace' && !creates) {
      this.beforeChange?.({ kind: 'truncate', path });
      this.files.change(inode, { position: 0 });
    }
    this.#descriptors.set(this.#nextDescriptor, { inode, path, mode });
    return this.#nextDescriptor++;
  }

  close(fd: number): void {
    const { inode } = this.#descriptor(fd, 'close');
    if (this.#lockHolders.get(inode) === fd) this.#lockHolders.delete(inode);
    this.#descriptors.delete(fd);
  }

  size(fd: number): number {
    const { inode, path } = this.#descriptor(fd, 'size');
    this.#enter('size', path);
    return this.files.file(inode).cached.length;
  }

  read(fd: number, into: Buffer, at: number, length: number, position: number): number {
    if (this.isCold) this.#clock.block(COLD_READ_MS);
    return this.#read(fd, into, at, length, position);
  }

  #read(fd: number, into: Buffer, at: number, length: number, position: number): number {
    const { inode, path } = this.#descriptor(fd, 'read');
    this.#enter('read', path);
    const { bytes } = this.files.file(inode).cached;
    if (position >= bytes.length) return 0;
    return bytes.copy(into, at, position, position + this.#transferred(length));
  }

  write(fd: number, from: Buffer, at: number, length: number, position: number): number {
    const { inode, path } = this.#descriptor(fd, 'write');
    this.beforeChange?.({ kind: 'write', path });
    const room = Math.max(0, this.#sizeMax(inode) - position);
    const store = (count: number): number => {
      const bytes = Buffer.from(from.subarray(at, at + Math.min(count, room)));
      if (bytes.length > 0) this.files.change(inode, { position, bytes });
      return bytes.length;
    };
    try {
      this.#enter('write', path, room === 0 && length > 0 ? 'ENOSPC' : undefined);
    } catch (error) {
      // An error does not say how much was written.
      store(this.#random.pick([0, this.#random.integer(0, length), length]));
      throw error;
    }
    return store(this.#transferred(length));
  }

  readAsync(fd: number, into: Buffer, position: number): Promise<number> {
    this.pooledReads++;
    return this.#inBackground(() => this.#read(fd, into, 0, into.length, position));
  }

  writeAsync(fd: number, from: Buffer, position: number): Promise<number> {
    return this.#inBackground(() => this.write(fd, from, 0, from.length, position));
  }

  truncate(fd: number, length: number): void {
    const { inode, path } = this.#descriptor(fd, 'truncate');
    this.#enterChange('truncate', path);
    this.files.change(inode, { position: length });
  }

  async sync(fd: number): Promise<void> {
    if (reach(Failpoint.SimulatedSync) === true) return;
    const { inode, path } = this.#descriptor(fd, 'sync');
    const finish = this.files.beginSync(inode);
    await this.#delay();
    this.#descriptor(fd, 'sync');
    try {
      this.#enterChange('sync', path);
    } catch (error) {
      this.#dropDirtyPages(inode);
      throw error;
    }
    finish();
  }

  async syncDirectory(path: string): Promise<void> {
    this.#enter('open', path);
    const finish = this.files.beginSync(this.files.findDirectory(path, 'open'));
    await this.#delay();
    this.#enterChange('syncDirectory', path);
    finish();
  }

  makeDirectory(path: string): void {
    if (!this.files.exists(path, 'mkdir')) this.#enterChange('makeDirectory', path);
    this.files.create(path, 'directory', 'mkdir');
  }

  list(path: string): string[] {
    this.#enter('list', path);
    return this.files.list(path);
  }

  rename(from: string, to: string): Promise<void> {
    return this.#inBackground(() => {
      this.#enterChange('rename', from);
      this.files.rename(from, to);
    });
  }

  remove(path: string): Promise<void> {
    return this.#inBackground(() => {
      this.#enterChange('remove', path);
      this.files.remove(path);
    });
  }

  /** The simulated file system has no clock, owners or modes, and this call never fails. */
  status(path: string): FileStatus | undefined {
    const inode = unless(['ENOENT', 'ENOTDIR'], () => this.files.find(path, 'stat'));
    if (inode === undefined) return undefined;
    return {
      device: 0n,
      inode: BigInt(inode),
      modifiedNs: 0n,
      size: 0,
      mode: 0o600,
      uid: 0,
      gid: 0,
    };
  }

  /** Every lock is exclusive here. */
  tryLockFile(path: string, kind: LockKind): number | undefined {
    const fd = this.open(path, kind === 'shared' ? 'read' : 'write');
    const { inode } = this.#descriptor(fd, 'lock');
    try {
      this.#enter('lock', path);
      if (!this.#lockHolders.has(inode)) this.#lockHolders.set(inode, fd);
      return this.#lockHolders.get(inode) === fd ? fd : undefined;
    } finally {
      if (this.#lockHolders.get(inode) !== fd) this.close(fd);
    }
  }

  /** As on Windows, the lock file alone keeps others out. */
  tryLockDirectory(): () => void {
    return () => undefined;
  }

  #enter(kind: CallKind, path: string, otherwise?: string): void {
    const code = this.fault?.({ kind, path }) ?? otherwise;
    if (code === undefined) return;
    this.failures.push({ kind, path });
    throw errno(code, SYSCALLS[kind], path);
  }

  #enterChange(kind: CallKind, path: string): void {
    this.beforeChange?.({ kind, path });
    this.#enter(kind, path);
  }

  #descriptor(fd: number, kind: CallKind | 'close'): Descriptor {
    const descriptor = this.#descriptors.get(fd);
    const isWrite = kind === 'write' || kind === 'truncate';
    if (descriptor !== undefined && !(isWrite && descriptor.mode === 'read')) return descriptor;
    this.misuses.push(`${kind} on ${descriptor?.path ?? 'a closed descriptor'}`);
    throw errno('EBADF', kind, `${fd}`);
  }

  #sizeMax(inode: Inode): number {
    if (this.capacityBytes === Infinity) return Infinity;
    const free = Math.max(0, this.capacityBytes - this.files.usedBytes);
    return this.files.file(inode).cached.length + free;
  }

  #transferred(length: number): number {
    const isShort = length > 1 && this.#random.chance(this.shortRate);
    return isShort ? this.#random.integer(1, length - 1) : length;
  }

  /** The pages turn clean, written or not, so the next sync succeeds without them. */
  #dropDirtyPages(inode: Inode): void {
    const file = this.files.file(inode);
    const durable = tornContent(file, this.files.freed, this.#random);
    const cached = this.revertsAfterFailedSync ? durable.resized(file.cached.length) : file.cached;
    this.files.setFile(inode, {
      ...file,
      hasLostPages: true,
      cached,
      durable,
      unsynced: [{ position: cached.length }],
    });
  }

  /** A call in the thread pool takes effect some time before its caller hears of it. */
  async #inBackground<Result>(call: () => Result): Promise<Result> {
    if (this.#random.chance(0.5)) return this.#delay().then(call);
    try {
      return call();
    } finally {
      await this.#delay();
    }
  }

  #delay(): Promise<void> {
    const ms = this.#random.fraction() * (this.#random.chance(0.05) ? 40 : 1);
    return new Promise((resolve) => this.#clock.after(ms, resolve));
  }
}
