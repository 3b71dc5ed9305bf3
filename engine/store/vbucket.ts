/**
 * One vBucket in memory. Its records form one sequence of bytes: the part below `segment.length`
 * is in the segment file, and the rest is still in the log, where `tail` finds it.
 *
 * The key table holds *shifted* offsets, which count the bytes that compaction has dropped since
 * the store was opened. So a rewrite of the segment leaves those of the log's records as they are.
 */
import { FILE_HEADER_BYTES } from '../../format/file-header.js';
import { VBUCKETS_MAX } from '../../format/limits.js';
import type { FailoverLog, Segment } from '../../format/manifest.js';
import { Datatype, type RecordHeader, RecordKind } from '../../format/record.js';
import type { Summary } from '../../format/summary.js';
import type { CachedFile } from '../../wal/descriptor-cache.js';
import { type Runs, targetOffsetOf } from '../../wal/runs.js';
import { Busy, type Entry, EntryState, type KeyTable, NO_ENTRY } from './key-table.js';
import { LogTail } from './log-tail.js';
import type { ValueCache } from './value-cache.js';

export interface Lock {
  cas: string;
  cancelLapse(): void;
}

/** A rewrite that the key table has yet to catch up with. */
interface Relocation {
  runs: Runs;
  oldShift: number;
  /** The entries up to this one have their new offsets. */
  doneThrough: Entry;
}

export class VBucket {
  readonly id: number;
  /** Names the current branch of the vBucket's history. */
  uuid: number;
  /** It takes no writes but another copy's records. */
  isReplica: boolean;
  readonly tail: LogTail = new LogTail();
  /** Counts every published record, whether checkpointed or not. */
  readonly summary: Summary;
  segment: Segment;
  segmentReader: CachedFile | undefined;
  /** Undefined until it is first needed. */
  table: KeyTable | undefined;
  /** The last seqno given out. A write that fails gives its seqno back. */
  assignedSeqno: number;
  readonly #cache: ValueCache;
  #endOffset: number;
  #shift: number = 0;
  #relocation: Relocation | undefined;
  /** Entries that held a tombstone when last seen. They leave the table once it is checkpointed. */
  #tombstones: Entry[] = [];
  #locks: Map<Entry, Lock> | undefined;

  constructor(id: number, segment: Segment, { uuids, isReplica }: FailoverLog, cache: ValueCache) {
    this.id = id;
    this.#cache = cache;
    this.segment = segment;
    this.uuid = uuids[0]!;
    this.isReplica = isReplica;
    this.summary = { ...segment.summary };
    this.assignedSeqno = segment.summary.highSeqno;
    this.#endOffset = this.checkpointedEnd;
  }

  /** The shifted offset of the first record that is only in the log. */
  get checkpointedEnd(): number {
    return this.shifted(Math.max(FILE_HEADER_BYTES, this.segment.length));
  }

  shifted(offset: number): number {
    return offset + this.#shift;
  }

  /**
   * Where the entry's record is in the segment, or will be after a checkpoint. Undefined if
   * compaction has just dropped it.
   */
  offsetOf(entry: Entry): number | undefined {
    const shifted = this.table!.offset(entry);
    const moved = this.#relocation;
    if (moved === undefined || entry <= moved.doneThrough || shifted >= this.checkpointedEnd) {
      return shifted - this.#shift;
    }
    return targetOffsetOf(moved.runs, shifted - moved.oldShift);
  }

  hasRecord(entry: Entry): boolean {
    return this.table!.hasRevision(entry) && this.offsetOf(entry) !== undefined;
  }

  /** Names an entry across the whole store. */
  keyId(entry: Entry): number {
    return entry * VBUCKETS_MAX + this.id;
  }

  /** Whether a cached record says all there is to say about its key. */
  get trustsCache(): boolean {
    return this.table !== undefined && (this.#locks === undefined || this.#locks.size === 0);
  }

  lockOn(entry: Entry): Lock | undefined {
    return this.#locks?.get(entry);
  }

  lock(entry: Entry, lock: Lock): void {
    (this.#locks ??= new Map()).set(entry, lock);
  }

  /** Returns false if there was no lock. */
  unlock(entry: Entry): boolean {
    this.lockOn(entry)?.cancelLapse();
    return this.#locks?.delete(entry) ?? false;
  }

  close(): void {
    for (const lock of this.#locks?.values() ?? []) lock.cancelLapse();
    this.segmentReader?.close();
  }

  /** The last seqno before this position of the log. */
  seqnoBefore(position: number): number {
    const count = this.tail.countBefore(position);
    return count === 0 ? this.segment.summary.highSeqno : this.tail.seqnoAt(count - 1);
  }

  /** Notes a record that has reached the log, and returns its shifted offset. */
  logged(seqno: number, position: number, length: number): number {
    this.tail.push(seqno, position);
    const offset = this.#endOffset;
    this.#endOffset += length;
    return offset;
  }

  /** Makes a record from the log the current revision of the key at `entry`, and ends its lock. */
  show(table: KeyTable, entry: Entry, record: RecordHeader, offset: number): void {
    this.#uncache(table, entry);
    table.set(entry, record, offset);
    this.unlock(entry);
    if (isBareTombstone(record)) this.#tombstones.push(entry);
  }

  /** Takes away a revision that is garbage. */
  forget(table: KeyTable, entry: Entry): void {
    this.#uncache(table, entry);
    table.forget(entry);
  }

  /** Takes the segment that a checkpoint of the log up to `position` has made. */
  checkpointed(segment: Segment, position: number): void {
    this.segment = segment;
    this.tail.dropBefore(position);
    const { table } = this;
    if (table === undefined) return;
    // A key that is removed again and again is listed each time.
    this.#tombstones = [...new Set(this.#tombstones)].filter((entry) => {
      if (table.state(entry) !== EntryState.Tombstone || table.datatype(entry) !== Datatype.Raw)
        return false;
      if (table.busy(entry) !== Busy.No || table.offset(entry) >= this.checkpointedEnd) return true;
      this.forget(table, entry);
      return false;
    });
  }

  /**
   * Takes a segment that holds the same history as the present one: a rewrite made of `runs`, or
   * else the same file counted anew. After a rewrite, `relocate` must be given every entry in
   * order before the segment changes again.
   */
  compacted(segment: Segment, runs: Runs | undefined): void {
    const before = this.segment;
    this.segment = segment;
    for (const count of ['liveBytes', 'tombstones', 'tombstoneBytes'] as const) {
      this.summary[count] += segment.summary[count] - before.summary[count];
    }
    if (runs === undefined) return;
    this.segmentReader?.close();
    this.segmentReader = undefined;
    if (this.table !== undefined) {
      this.#relocation = { runs, oldShift: this.#shift, doneThrough: NO_ENTRY };
    }
    this.#shift += before.length - segment.length;
  }

  /** Gives an entry its offset in the new segment. Returns false if its record is not there. */
  relocate(entry: Entry): boolean {
    const offset = this.offsetOf(entry);
    if (offset !== undefined) this.table!.setOffset(entry, this.shifted(offset));
    if (this.#relocation !== undefined) this.#relocation.doneThrough = entry;
    return offset !== undefined;
  }

  endRelocation(): void {
    this.#relocation = undefined;
  }

  /** Takes a segment with another history. Nothing of the vBucket may be in the log. */
  replaced(segment: Segment): void {
    this.close();
    this.segment = segment;
    this.segmentReader = this.table = this.#locks = undefined;
    Object.assign(this.summary, segment.summary);
    this.assignedSeqno = segment.summary.highSeqno;
    this.#shift = 0;
    this.#endOffset = this.checkpointedEnd;
    this.#tombstones = [];
  }

  /** Forgets what a load that failed half way had noted. */
  abandonLoad(): void {
    this.#tombstones = [];
  }

  #uncache(table: KeyTable, entry: Entry): void {
    if (this.#cache.usedBytes > 0 && table.hasRevision(entry))
      this.#cache.evict(table.hashOf(entry));
  }
}

/** A tombstone with no system xattrs. All that later writes need of it is in the summary. */
export function isBareTombstone(record: RecordHeader): boolean {
  return record.kind !== RecordKind.Mutation && record.datatype === Datatype.Raw;
}
