/**
 * One vBucket in memory. Its records form one sequence of bytes: the part below `segment.length`
 * is in the segment file, and the rest is still in the log, where `tail` finds it.
 */
import { FILE_HEADER_BYTES } from '../../format/file-header.js';
import { VBUCKETS_MAX } from '../../format/limits.js';
import type { Segment } from '../../format/manifest.js';
import { Datatype, type RecordHeader, RecordKind } from '../../format/record.js';
import type { Summary } from '../../format/summary.js';
import type { CachedFile } from '../../wal/descriptor-cache.js';
import { Busy, type Entry, EntryState, type KeyTable } from './key-table.js';
import { LogTail } from './log-tail.js';

export interface Lock {
  cas: string;
  cancelLapse(): void;
}

export class VBucket {
  readonly id: number;
  /** Names the current branch of the vBucket's history. */
  uuid: number;
  readonly tail: LogTail = new LogTail();
  /** Counts every published record, whether checkpointed or not. */
  readonly summary: Summary;
  segment: Segment;
  segmentReader: CachedFile | undefined;
  /** Undefined until it is first needed. */
  table: KeyTable | undefined;
  /** The last seqno given out. A write that fails gives its seqno back. */
  assignedSeqno: number;
  #endOffset: number;
  /** Entries that held a tombstone when last seen. They leave the table once it is checkpointed. */
  #tombstones: Entry[] = [];
  #locks: Map<Entry, Lock> | undefined;

  constructor(id: number, segment: Segment, uuid: number) {
    this.id = id;
    this.segment = segment;
    this.uuid = uuid;
    this.summary = { ...segment.summary };
    this.assignedSeqno = segment.summary.highSeqno;
    this.#endOffset = this.checkpointedEnd;
  }

  /** The offset of the first record that is only in the log. */
  get checkpointedEnd(): number {
    return Math.max(FILE_HEADER_BYTES, this.segment.length);
  }

  /** Names an entry across the whole store. */
  keyId(entry: Entry): number {
    return entry * VBUCKETS_MAX + this.id;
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

  /** Notes a record that has reached the log, and returns its offset in the segment. */
  logged(seqno: number, position: number, length: number): number {
    this.tail.push(seqno, position);
    const offset = this.#endOffset;
    this.#endOffset += length;
    return offset;
  }

  /** Makes a record from the log the current revision of the key at `entry`, and ends its lock. */
  show(table: KeyTable, entry: Entry, record: RecordHeader, offset: number): void {
    table.set(entry, record, offset);
    this.unlock(entry);
    if (isBareTombstone(record)) this.#tombstones.push(entry);
  }

  /** Takes the segment that a checkpoint of the log up to `position` has made. */
  checkpointed(segment: Segment, position: number): void {
    this.segment = segment;
    this.tail.dropBefore(position);
    const { table } = this;
    if (table === undefined) return;
    this.#tombstones = this.#tombstones.filter((entry) => {
      if (table.state(entry) !== EntryState.Tombstone || table.datatype(entry) !== Datatype.Raw)
        return false;
      if (table.busy(entry) !== Busy.No || table.offset(entry) >= segment.length) return true;
      table.remove(entry);
      return false;
    });
  }

  /** Forgets what a load that failed half way had noted. */
  abandonLoad(): void {
    this.#tombstones = [];
  }
}

/** A tombstone with no system xattrs. All that later writes need of it is in the summary. */
export function isBareTombstone(record: RecordHeader): boolean {
  return record.kind !== RecordKind.Mutation && record.datatype === Datatype.Raw;
}
