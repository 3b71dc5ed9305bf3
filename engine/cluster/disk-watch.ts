/**
 * Finds out whether this node can write, from its stores' errors and from a small file that it
 * writes and syncs every second. A fault begins with the first sign of it, and ends only after a
 * spell without one.
 */
import { dirname, join } from 'node:path';
import { DiskFullError, FolderLostError, SyncFailedError } from '../../format/storage-errors.js';
import { errnoOf, isOutOfSpace, removeFiles, writeSyncedFile } from '../../wal/io/disk.js';
import { nodeDisk } from '../../wal/io/node-disk.js';
import type { Store } from '../store/index.js';
import { FaultSpell } from './fault-spell.js';
import type { NodeFolder } from './node-folder.js';
import type { DiskFault } from './view.js';

const MIB: number = 1024 * 1024;
const PROBE_NAME: string = 'disk-probe';
const PROBE_BYTES: Buffer = Buffer.alloc(4096, 1);
export const PROBE_EVERY_MS: number = 1000;
/** In rounds rather than by the clock, so that a process that was paused does not blame its disk. */
const HANG_ROUNDS: number = 5;
/** A disk is full with less than this, and has room again with this much more than it had then. */
const ROOM_BYTES: number = 32 * MIB;
const WRITE_REFUSALS: readonly string[] = ['EIO', 'EFBIG', 'EROFS', 'EACCES', 'EPERM', 'ESTALE'];

/** A shard's folder, or the node's, which stands for every shard. */
type Place = number | 'node';

interface DiskWatchDeps {
  folder: NodeFolder;
  shards: number;
  /** The shard's store, if it is open here. */
  storeOf(shard: number): Store | undefined;
  report(message: string): void;
  stop(reason: Error): void;
}

export class DiskWatch {
  readonly #deps: DiskWatchDeps;
  readonly #shards: readonly number[];
  readonly #path: string;
  readonly #spell: FaultSpell = new FaultSpell();
  /** The checks that are under way, each with the rounds that it has outlasted. */
  readonly #checks: Map<Place, { rounds: number; ended: Promise<void> }> = new Map();
  /** Shards whose own folders are to be probed once, although no fault is known there. */
  readonly #suspects: Set<number> = new Set();
  /** A store goes on showing an error until its next write, which is no sign that the fault lasts. */
  readonly #noted: WeakSet<Error> = new WeakSet();
  #neededBytes: number = ROOM_BYTES;
  #timer: NodeJS.Timeout | undefined;

  constructor(deps: DiskWatchDeps) {
    this.#deps = deps;
    this.#shards = Array.from({ length: deps.shards }, (_, shard) => shard);
    this.#path = dirname(deps.folder.pathOf(0));
  }

  get fault(): DiskFault | undefined {
    return this.#spell.fault;
  }

  isUnwritable(shard: number): boolean {
    return this.fault?.unwritable.includes(shard) === true;
  }

  start(): void {
    this.#round();
    this.#timer = setInterval(() => this.#round(), PROBE_EVERY_MS).unref();
  }

  /** Nothing is written to the folder once it has resolved. */
  async close(): Promise<void> {
    clearInterval(this.#timer);
    await Promise.all([...this.#checks.values()].map(({ ended }) => ended));
  }

  /** For work on a shard that takes longer than it should. */
  suspect(shard: number): void {
    this.#suspects.add(shard);
  }

  /** Takes any error, and heeds those that come from a failed write or sync. */
  note(place: Place, error: Error): void {
    if (this.#noted.has(error)) return;
    this.#noted.add(error);
    const cause = rootCauseOf(error);
    if (isOutOfSpace(cause)) return this.#found('full', place, error.message);
    if (error instanceof SyncFailedError || isRefusedWrite(cause))
      return this.#found('failing', place, error.message);
    // The store's reserve has turned a document away, and still takes replicated records.
    if (error instanceof DiskFullError) this.#foundShort(error.message);
  }

  #round(): void {
    const freeBytes = this.#freeBytes();
    if (freeBytes < ROOM_BYTES)
      this.#foundShort(`${this.#path} has less than ${ROOM_BYTES / MIB} MiB left`);
    else if (freeBytes < this.#neededBytes) this.#spell.prolong();
    for (const place of ['node' as const, ...this.#shards]) this.#keepChecking(place);
    if (!this.#spell.endIfCalm(performance.now())) return;
    this.#neededBytes = ROOM_BYTES;
    this.#deps.report('the disk works again, and this node takes its share back');
  }

  #keepChecking(place: Place): void {
    const check = this.#checks.get(place);
    if (check === undefined) {
      const ended = this.#check(place)
        .catch((error: Error) =>
          error instanceof FolderLostError ? this.#deps.stop(error) : this.note(place, error),
        )
        .finally(() => this.#checks.delete(place));
      this.#checks.set(place, { rounds: 0, ended });
    } else if (++check.rounds >= HANG_ROUNDS) {
      const seconds = (HANG_ROUNDS * PROBE_EVERY_MS) / 1000;
      this.#found('hanging', place, `a write or a sync has not ended in ${seconds} s`);
    } else this.#spell.prolong();
  }

  async #check(place: Place): Promise<void> {
    const { folder, storeOf } = this.#deps;
    if (place === 'node') return this.#probe(this.#path);
    const store = storeOf(place);
    const { error } = store?.health.report() ?? {};
    if (error !== undefined) this.note(place, error);
    if (store?.health.failure === undefined) await store?.follower.flush();
    const isDue = this.#suspects.delete(place) || this.isUnwritable(place);
    if (!isDue || !folder.holds(place)) return;
    const path = folder.pathOf(place);
    await this.#probe(path).finally(() => removeFiles(nodeDisk, [join(path, PROBE_NAME)]));
  }

  async #probe(directory: string): Promise<void> {
    this.#deps.folder.check();
    await writeSyncedFile(nodeDisk, join(directory, PROBE_NAME), PROBE_BYTES);
  }

  #foundShort(reason: string): void {
    const freeBytes = this.#freeBytes();
    if (this.#neededBytes === ROOM_BYTES && freeBytes < Infinity)
      this.#neededBytes = Math.max(freeBytes, ROOM_BYTES) + ROOM_BYTES;
    this.#found('full', undefined, reason);
  }

  #found(kind: DiskFault['kind'], place: Place | undefined, reason: string): void {
    const unwritable = place === 'node' ? this.#shards : place === undefined ? [] : [place];
    const before = this.fault?.kind;
    this.#spell.add({ kind, unwritable }, performance.now());
    if (this.fault?.kind === before) return;
    this.#deps.report(
      `the disk is ${kind} (${reason}), so this node gives up the shards that others can take`,
    );
  }

  #freeBytes(): number {
    try {
      return nodeDisk.freeBytes?.(this.#path) ?? Infinity;
    } catch {
      // Whatever is wrong with the folder, the probe will tell.
      return Infinity;
    }
  }
}

function rootCauseOf(error: Error): Error {
  return error.cause instanceof Error ? rootCauseOf(error.cause) : error;
}

function isRefusedWrite(error: NodeJS.ErrnoException): boolean {
  const isOfFile = !['read', 'connect'].includes(error.syscall ?? 'read');
  return isOfFile && WRITE_REFUSALS.includes(errnoOf(error) ?? '');
}
