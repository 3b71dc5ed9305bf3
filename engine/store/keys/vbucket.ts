/**
 * One vBucket in memory. Its records form one sequence of bytes: the part below `segment.length`
 * is in the segment file, and the rest is still in the log, where `tail` finds it.
 *
 * The key table holds *shifted* offsets, which count the bytes that compaction has dropped since
 * the store was opened. So a rewrite of the segment leaves those of the log's records as they are.
 */
import { FILE_HEADER_BYTES } from '../../../format/file-header.js';
import { invariant } from '../../../format/invariant.js';
import type { Segment } from '../../../format/manifest.js';
import { Datatype, type RecordHeader, RecordKind } from '../../../format/record.js';
import type { Summary } from '../../../format/summary.js';
import { vbucketOf } from '../../../format/vbucket-hash.js';
import { segmentFile, type StorePlace } from '../../../wal/folder/store-files.js';
import { CachedFile, type FileReaders } from '../../../wal/io/descriptor-cache.js';
import { type Runs, targetOffsetOf } from '../../../wal/io/runs.js';
import type { LogFiles } from '../../../wal/log-files.js';
import type { KeyProbe } from './key-probe.js';
import { Busy, type KeyId, keyIdOf, type KeyStates } from './key-states.js';
import { type Entry, EntryState, type KeyTable, NO_ENTRY } from './key-table.js';
import { LogTail } from './log-tail.js';
import type { ValueCache } from './value-cache.js';

interface VBucketDeps {
  readers: FileReaders;
  place: StorePlace;
  logFiles: LogFiles;
  cache: ValueCache;
  states: KeyStates;
}

/** A rewrite that the key table has yet to catch up with. */
interface Relocation {
  runs: Runs;
  oldShift: number;
  /** The entries up to this one have their new offsets. */
  doneThrough: Entry;
}

export interface FilePlace {
  file: CachedFile;
  position: number;
}

/** What code outside the store may know of a vBucket. */
export type VBucketInfo = Readonly<Pick<VBucket, 'id' | 'uuid' | 'seqnoBefore'>>;

export class VBucket {
  readonly id: number;
  /** Names the current branch of the vBucket's history. */
  uuid: number;
  readonly tail: LogTail = new LogTail();
  /** Counts every published record, whether checkpointed or not. */
  readonly summary: Summary;
  /** The current version's, except that a checkpoint gives each vBucket its new one first. */
  segment: Segment;
  /** Undefined until it is first needed. */
  table: KeyTable | undefined;
  /** The last seqno given out. A write that fails gives its seqno back. */
  assignedSeqno: number;
  readonly #deps: VBucketDeps;
  #segmentReader: CachedFile | undefined;
  #endOffset: number;
  #shift: number = 0;
  #relocation: Relocation | undefined;
  /** Entries that held a tombstone when last seen. They leave the table once it is checkpointed. */
  #tombstones: Entry[] = [];

  constructor(id: number, segment: Segment, uuid: number, deps: VBucketDeps) {
    this.id = id;
    this.#deps = deps;
    this.segment = segment;
    this.uuid = uuid;
    this.summary = { ...segment.summary };
    this.assignedSeqno = segment.summary.highSeqno;
    this.#endOffset = this.checkpointedEnd;
  }

  /** Compaction replaces the reader, so it is good only until the next `await`. */
  get segmentReader(): CachedFile {
    const { readers, place } = this.#deps;
    return (this.#segmentReader ??= new CachedFile(
      readers,
      segmentFile(place, this.id, this.segment.id).path,
    ));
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

  /** Where the record with this seqno is now. `offset` is its place in the segment, or will be. */
  locate(seqno: number, offset: number): FilePlace {
    if (offset < this.segment.length) return { file: this.segmentReader, position: offset };
    return this.locateInLog(this.tail.positionOf(seqno));
  }

  locateInLog(logPosition: number): FilePlace {
    const generation = this.#deps.logFiles.holding(logPosition);
    return { file: generation.reader, position: generation.offsetOf(logPosition) };
  }

  hasRecord(entry: Entry): boolean {
    return this.table!.hasRevision(entry) && this.offsetOf(entry) !== undefined;
  }

  keyId(entry: Entry): KeyId {
    return keyIdOf(this.id, entry);
  }

  closeReader(): void {
    this.#segmentReader?.close();
    this.#segmentReader = undefined;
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
    this.#deps.states.unlock(this.keyId(entry));
    if (isBareTombstone(record)) this.#tombstones.push(entry);
  }

  /** Takes away a revision that is garbage. A busy key keeps a blank entry until it is released. */
  forget(table: KeyTable, entry: Entry): void {
    this.#uncache(table, entry);
    if (this.#isBusy(entry)) table.blank(entry);
    else table.remove(entry);
  }

  /** Throws unless `segment` could be the result of checkpointing the log up to `position`. */
  checkCheckpoint(segment: Segment, position: number): void {
    const end = this.shifted(Math.max(FILE_HEADER_BYTES, segment.length));
    const isAll = this.tail.countBefore(position) === this.tail.count;
    invariant(
      isAll ? end === this.#endOffset : end < this.#endOffset,
      'a checkpoint puts each record at the offset that the key table has for it',
    );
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
      if (this.#isBusy(entry) || table.offset(entry) >= this.checkpointedEnd) return true;
      this.forget(table, entry);
      return false;
    });
  }

  /** Throws unless `compacted` may be given these. */
  checkRewrite({ id, summary }: Segment, runs: Runs | undefined): void {
    invariant(this.#relocation === undefined, 'one rewrite is taken in before the next');
    invariant((id === this.segment.id) === (runs === undefined), 'a rewrite has a file of its own');
    invariant(
      summary.highSeqno === this.segment.summary.highSeqno,
      'a rewrite keeps the last seqno',
    );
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
    this.closeReader();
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

  /** Takes a segment with another history. */
  replaced(segment: Segment): void {
    invariant(this.tail.count === 0, 'a vBucket is replaced only with none of it in the log');
    this.closeReader();
    this.segment = segment;
    Object.assign(this.summary, segment.summary);
    this.assignedSeqno = segment.summary.highSeqno;
    this.#shift = 0;
    this.#endOffset = this.checkpointedEnd;
    this.unload();
  }

  /** Forgets the key table, or what a load that failed half way had noted. */
  unload(): void {
    this.table = undefined;
    this.#tombstones = [];
  }

  #isBusy(entry: Entry): boolean {
    return this.#deps.states.busy(this.keyId(entry)) !== Busy.No;
  }

  #uncache(table: KeyTable, entry: Entry): void {
    const { cache } = this.#deps;
    if (cache.usedBytes > 0 && table.hasRevision(entry)) cache.evict(table.hashOf(entry));
  }
}

export function vbucketFor(vbuckets: readonly VBucket[], key: KeyProbe): VBucket {
  return vbuckets[vbucketOf(key.bytes, key.length, vbuckets.length)]!;
}

/** A tombstone with no system xattrs. All that later writes need of it is in the summary. */
export function isBareTombstone(record: RecordHeader): boolean {
  return record.kind !== RecordKind.Mutation && record.datatype === Datatype.Raw;
}
