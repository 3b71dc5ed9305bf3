/**
 * One vBucket in memory. Its records form one sequence of bytes: the part below `segment.length` is in
 * the segment file, and the rest is still in the log, where `tail` finds it. The key lookup holds
 * offsets in that sequence, so a checkpoint changes none of them.
 */
import type { ExpiryBound } from './expiry-bound.js';
import { RecordKind } from '../../../format/record.js';
import { FILE_HEADER_BYTES } from '../../../format/file-header.js';
import { invariant } from '../../../format/invariant.js';
import { vbucketOf } from '../../../format/key-hash.js';
import type { Segment } from '../../../format/manifest.js';
import { IndexEntry, isBareTombstone, Trait } from '../../../format/seqno-index.js';
import { earlier, type Summary } from '../../../format/summary.js';
import { segmentFile, type StorePlace } from '../../../wal/folder/store-files.js';
import { CachedFile, type FilePlace, type FileReaders } from '../../../wal/io/descriptor-cache.js';
import type { LogFiles } from '../../../wal/log-files.js';
import {
  type KeyLookup,
  type SameKey,
  type Slot,
  UNDECIDED,
} from '../../../wal/segments/key-lookup.js';
import { keyComparer } from '../../../wal/segments/segment-heads.js';
import type { LiveCatalog } from '../catalog/catalog.js';
import type { KeyProbe } from './key-probe.js';
import { LogTail } from './log-tail.js';
import type { RecordCache } from './record-cache.js';

interface VBucketDeps {
  readers: FileReaders;
  place: StorePlace;
  logFiles: LogFiles;
  catalog: LiveCatalog;
  cache: RecordCache;
  expiries: ExpiryBound;
}

/** What code outside the store may know of a vBucket. */
export type VBucketInfo = Readonly<Pick<VBucket, 'id' | 'uuid' | 'seqnoBefore'>>;

const entry: IndexEntry = new IndexEntry();

export class VBucket {
  readonly id: number;
  /** Names the current branch of the vBucket's history. */
  uuid: number;
  readonly tail: LogTail = new LogTail();
  /** Counts every published record, whether checkpointed or not. */
  readonly summary: Summary;
  /** Undefined until it is needed. It has each key's last record that readers may see, except for tombstones that a segment has without xattrs. */
  lookup: KeyLookup | undefined;
  /** The last seqno given out. A write that fails gives its seqno back. */
  assignedSeqno: number;
  /** Rises when records move between files, which outdates every place that was found before. */
  moves: number = 0;
  /** Rises with each record that readers come to see. */
  shown: number = 0;
  /** Of the documents that have been shown since the expiry pager last set it to 0. */
  earliestShownExpiry: number = 0;
  readonly #deps: VBucketDeps;
  #segment!: Segment;
  /** Of the segment. Every call needs them, and two more objects would be two more misses of the processor's cache. */
  #end: number = 0;
  #highSeqno: number = 0;
  #segmentReader: CachedFile | undefined;
  #sameKey: SameKey | undefined;

  constructor(id: number, segment: Segment, uuid: number, deps: VBucketDeps) {
    this.id = id;
    this.#deps = deps;
    this.segment = segment;
    this.uuid = uuid;
    this.summary = { ...segment.summary };
    this.assignedSeqno = segment.summary.highSeqno;
  }

  /** The current version's, except that a checkpoint gives each vBucket its new one first. */
  get segment(): Segment {
    return this.#segment;
  }

  set segment(segment: Segment) {
    this.#segment = segment;
    this.#end = endOf(segment);
    this.#highSeqno = segment.summary.highSeqno;
  }

  /** Compaction replaces the reader, so it is good only until the next `await`. */
  get segmentReader(): CachedFile {
    return (this.#segmentReader ??= this.readerOf(this.segment));
  }

  readerOf({ id }: Segment): CachedFile {
    const { readers, place } = this.#deps;
    return new CachedFile(readers, segmentFile(place, this.id, id).path);
  }

  /** Where the record at this offset is now. */
  locate(offset: number): FilePlace {
    return offset < this.#end
      ? { file: this.segmentReader, position: offset }
      : this.#locateInLog(offset - this.#end);
  }

  /** How much to read of the slot's record. A read that met the end of the segment would be repeated. */
  readBytesAt(slot: Slot): number {
    const lookup = this.lookup!;
    const bytes = lookup.readBytesAt(slot);
    const room = this.segment.length - lookup.offsetAt(slot);
    return room > 0 && room < bytes ? room : bytes;
  }

  /** For an offset past the end of `segment`, which has the same history as the present one. */
  locateInTail(offset: number, segment: Segment): FilePlace {
    return this.#locateInLog(offset - endOf(segment));
  }

  #locateInLog(pastSegment: number): FilePlace {
    const logPosition = this.tail.positionAt(this.tail.indexOfOffset(pastSegment));
    const generation = this.#deps.logFiles.holding(logPosition);
    return { file: generation.reader, position: generation.offsetOf(logPosition) };
  }

  /** The entry of one of the tail's records. It is good only until the next call. */
  tailEntry(index: number, segment: Segment = this.segment): IndexEntry {
    return this.tail.describe(index, endOf(segment), segment.summary.highSeqno, entry);
  }

  closeReader(): void {
    this.#segmentReader?.close();
    this.#segmentReader = undefined;
  }

  /** The last seqno before this position of the log. */
  seqnoBefore(position: number): number {
    return this.#highSeqno + this.tail.countBefore(position);
  }

  /** Of a record that is past the last checkpoint. */
  logPositionOf(seqno: number): number {
    return this.tail.positionAt(seqno - this.#highSeqno - 1);
  }

  /** Makes a revision in the log its key's current one. */
  show(seqno: number, cacheTicket: number): void {
    const index = seqno - this.#highSeqno - 1;
    invariant(index >= 0 && index < this.tail.count, 'a record is shown before it is checkpointed');
    this.tail.show(index);
    this.shown++;
    const shown = this.tail.describe(index, this.#end, this.#highSeqno, entry);
    if (shown.expiry !== 0 && shown.kind === RecordKind.Mutation) {
      this.earliestShownExpiry = earlier(this.earliestShownExpiry, shown.expiry);
      this.#deps.expiries.note(shown.expiry);
    }
    this.#deps.cache.supersede(shown.hash, cacheTicket);
    if (this.lookup === undefined || !this.#deps.catalog.has(shown.collectionId)) return;
    const { hash, offset, length, traits } = shown;
    const isSurelyThere = (traits & Trait.Replaces) !== 0;
    const slot = this.lookup.slotOfKey(
      hash,
      offset,
      isSurelyThere,
      this.sameKey,
      this.#isLoggedTombstone,
    );
    // The next call loads it again, and by then the read may succeed.
    if (slot === UNDECIDED) this.lookup = undefined;
    else this.lookup.put(slot, hash, offset, length, seqno);
  }

  /** Whether `segment` has the log up to `position` at the offsets that the lookup has for it. */
  fitsCheckpoint(segment: Segment, position: number): boolean {
    const count = this.tail.countBefore(position);
    return (
      endOf(segment) === endOf(this.segment) + this.tail.offsetAt(count) &&
      segment.summary.highSeqno === this.segment.summary.highSeqno + count
    );
  }

  /** Takes the segment that a checkpoint of the log up to `position` has made. */
  checkpointed(segment: Segment, position: number): void {
    const count = this.tail.countBefore(position);
    const { lookup } = this;
    if (lookup !== undefined && segment.summary.tombstones !== this.segment.summary.tombstones) {
      for (let index = 0; index < count; index++) {
        const copied = this.tailEntry(index);
        if (isBareTombstone(copied)) lookup.remove(lookup.slotOf(copied.hash, copied.offset));
      }
      lookup.trim();
    }
    this.segment = segment;
    this.tail.dropFirst(count);
    this.moves++;
    // A checkpoint corrects a head that has one wrong byte.
    this.headsMended();
  }

  /** Call it in the tick in which a damaged head may have become readable. */
  headsMended(): void {
    if (this.lookup?.reliesOnDamage) this.lookup = undefined;
  }

  /** Throws unless `compacted` may be given this. */
  checkRewrite({ id, length, summary }: Segment): void {
    invariant(
      id !== this.segment.id || length === this.segment.length,
      'a rewrite has a file of its own',
    );
    invariant(
      summary.highSeqno === this.segment.summary.highSeqno,
      'a rewrite keeps the last seqno',
    );
  }

  /** Takes a segment that holds the same history as the present one: a rewrite with a lookup of its own, or the same file counted anew. */
  compacted(segment: Segment, lookup: KeyLookup | undefined): void {
    const before = this.segment;
    this.segment = segment;
    for (const count of ['totalBytes', 'liveBytes', 'tombstones', 'tombstoneBytes'] as const) {
      this.summary[count] += segment.summary[count] - before.summary[count];
    }
    if (segment.id === before.id) return;
    this.closeReader();
    this.lookup = lookup;
    this.moves++;
  }

  /** Takes a segment with another history. */
  replaced(segment: Segment): void {
    invariant(this.tail.count === 0, 'a vBucket is replaced only with none of it in the log');
    this.closeReader();
    this.segment = segment;
    Object.assign(this.summary, segment.summary);
    this.#deps.expiries.note(segment.summary.earliestExpiry);
    this.assignedSeqno = segment.summary.highSeqno;
    this.lookup = undefined;
    this.moves++;
    this.shown++;
  }

  readonly #isLoggedTombstone = (offset: number): boolean =>
    offset >= this.#end &&
    this.tailEntry(this.tail.indexOfOffset(offset - this.#end)).kind !== RecordKind.Mutation;

  /** A record that has been written must be shown whatever the disk does, so this never throws. */
  get sameKey(): SameKey {
    return (this.#sameKey ??= keyComparer((into, offset) => {
      try {
        const { file, position } = this.locate(offset);
        return file.read(into, 0, into.length, position);
      } catch {
        return 0;
      }
    }));
  }
}

export function vbucketFor(vbuckets: readonly VBucket[], key: KeyProbe): VBucket {
  return vbuckets[vbucketOf(key.bytes, key.length, vbuckets.length)]!;
}

function endOf({ length }: Segment): number {
  return length === 0 ? FILE_HEADER_BYTES : length;
}
