/**
 * Keeps a store from filling its disk so far that it could not free any of it. Deleting takes room
 * in the log, then room for a checkpoint, and then room to rewrite a segment or a value file.
 *
 * The reserve is free space that writes of documents may not use. As the room above it runs out,
 * the log is kept shorter, so that there is always enough to checkpoint it.
 */
import { SHORT_GARBAGE_SHARE } from '../../../compaction/policy.js';
import type { SpaceAccounts } from '../../../compaction/space.js';
import { DiskFullError } from '../../../format/storage-errors.js';
import type { Disk } from '../../../wal/io/disk.js';
import type { Health } from '../../../wal/tasks/health.js';

const MIB: number = 1024 * 1024;
const FIXED_BYTES: number = 4 * MIB;
/** A segment and an index each take at least a block. */
const NEW_SEGMENT_BYTES: number = 8 * 1024;
/** A full log is four generations, and a checkpoint of it needs as much again and an index. */
const ROOM_IN_GENERATIONS: number = 10;
const GENERATION_BYTES_MIN: number = 256 * 1024;
/** A record in the log, its copy in a segment, and its entry in the index. */
const BYTES_PER_BYTE_WRITTEN: number = 2.2;
const REWRITE_BYTES_PER_LIVE_BYTE: number = 1.2;
/** Removals add tombstones to the segments until their garbage reaches `SHORT_GARBAGE_SHARE`. */
const TOMBSTONE_SHARE: number = 2 * SHORT_GARBAGE_SHARE;
/** Other programs use the disk too, so a measurement is good for no more than this. */
const CREDIT_BYTES_MAX: number = MIB;

interface DiskReserveDeps {
  disk: Disk;
  folder: string;
  health: Health;
  space: SpaceAccounts;
}

export class DiskReserve {
  /** The longest that a log generation should grow. */
  generationBytes: number = Infinity;
  readonly #deps: DiskReserveDeps;
  #isShort: boolean = false;
  #creditBytes: number = 0;
  #measureAtBytes: number = 0;
  #roomBytes: number = Infinity;
  #reserveBytes: number = 0;

  constructor(deps: DiskReserveDeps) {
    this.#deps = deps;
  }

  /** Throws unless there is room for a document of about this size. */
  claim(bytes: number): void {
    this.#creditBytes -= bytes;
    if (this.#creditBytes >= 0) return;
    this.measure();
    if (bytes <= this.#roomBytes) return void (this.#creditBytes -= bytes);
    const { health, folder } = this.#deps;
    const error = new DiskFullError(
      `the disk that holds ${folder} is full but for the ${Math.ceil(this.#reserveBytes / MIB)} MiB kept for removing documents and compacting`,
    );
    this.#isShort = true;
    health.troubled(this, error);
    throw error;
  }

  /** Whether writes of documents are refused, or are about to be. A yes is measured anew. */
  isStillShort(): boolean {
    if (this.#isShort) this.measure();
    return this.#isShort;
  }

  /** Takes the bytes logged since the store was opened. Removals claim no room, but they use it. */
  logged(totalBytes: number): void {
    if (totalBytes < this.#measureAtBytes) return;
    this.measure();
    this.#measureAtBytes = totalBytes + Math.min(CREDIT_BYTES_MAX, this.generationBytes / 4);
  }

  /** Works everything out anew, and returns the disk's free bytes. */
  measure(): number {
    const { space, health } = this.#deps;
    const freeBytes = this.freeBytes();
    let dueBytes = 0;
    let largest = space.longestValueFileBytes;
    let newSegments = 0;
    for (const { segment, summary, tail } of space.vbuckets) {
      dueBytes += tail.offsetAt(tail.count);
      largest = Math.max(largest, summary.liveBytes);
      if (segment.id === 0) newSegments++;
    }
    // A small value that a commit borrows is in the log once, and a checkpoint writes it twice.
    const logBytes = Math.max(space.logBytes, dueBytes);
    const usedBytes = space.diskBytes;
    const capacity = freeBytes + usedBytes;
    const fixedBytes = FIXED_BYTES + newSegments * NEW_SEGMENT_BYTES;
    // It must not take most of a very small disk, nor of one that holds very few vBuckets.
    const rewriteBytes = Math.min(REWRITE_BYTES_PER_LIVE_BYTE * largest, capacity / 4);
    const reserve = fixedBytes + rewriteBytes + TOMBSTONE_SHARE * usedBytes;
    const spare = 3 * fixedBytes <= capacity ? freeBytes - reserve : Infinity;

    this.#reserveBytes = reserve;
    this.#roomBytes = (spare - (BYTES_PER_BYTE_WRITTEN - 1) * logBytes) / BYTES_PER_BYTE_WRITTEN;
    this.#creditBytes = Math.min(CREDIT_BYTES_MAX, this.#roomBytes);
    this.#isShort = this.#roomBytes < CREDIT_BYTES_MAX;
    // If others have taken the room, a shorter log would only shut out removals too.
    const canCheckpoint = freeBytes >= (BYTES_PER_BYTE_WRITTEN - 1) * logBytes;
    this.generationBytes = canCheckpoint
      ? Math.max(GENERATION_BYTES_MIN, Math.floor((spare + logBytes) / ROOM_IN_GENERATIONS))
      : Infinity;
    if (!this.#isShort) health.recovered(this);
    return freeBytes;
  }

  freeBytes(): number {
    const { disk, folder } = this.#deps;
    try {
      return disk.freeBytes?.(folder) ?? Infinity;
    } catch {
      // The reserve is a precaution. Whatever is wrong with the folder, the write will tell.
      return Infinity;
    }
  }
}
