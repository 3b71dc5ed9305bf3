/** Adds a vBucket's records from the log to its segment and its index, for a checkpoint. */
import { encodeFileHeader, FILE_HEADER_BYTES } from '../../format/file-header.js';
import type { Segment } from '../../format/manifest.js';
import { changesKeys, KeyChanges } from '../../format/order/key-changes.js';
import {
  decodeRecordHeader,
  readRecordHeader,
  RECORD_HEAD_BYTES_MAX,
  RecordHeader,
  writeHead,
  LARGE_VALUE_BYTES_MIN,
} from '../../format/record.js';
import { IndexEncoder, IndexEntry, loggedTraits } from '../../format/seqno-index.js';
import { addToSummary, type Tallies } from '../../format/summary.js';
import {
  FIRST_SEGMENT_ID,
  indexFile,
  type KeyedPlace,
  segmentFile,
} from '../folder/store-files.js';
import { type Disk, withFile } from '../io/disk.js';
import { APPENDER_BYTES, FileAppender } from '../io/file-appender.js';
import type { SyncPipeline } from '../io/sync-pipeline.js';
import { ValueListBuilder } from '../values/value-writer.js';
import { IndexWriter } from './index-writer.js';

/** A frame of the log, and the generation that has it. */
export interface FrameInLog {
  log: { bytes: Buffer; fileId: number };
  /** False if the frame was mended, so that each record must vouch for itself. */
  intact: boolean;
}

/** One vBucket's records in the log: for each, the index of its frame, its offset and its length. */
export type Share = number[];
const SHARE_STRIDE: number = 3;

export class SegmentAppender {
  readonly tallies: Tallies;
  readonly keyChanges: KeyChanges = new KeyChanges();
  /** By generation, the values that stay where they are. */
  readonly largeValues: Map<number, ValueListBuilder> = new Map();
  /** Those with a record whose key is not known. */
  readonly damagedVbuckets: Set<number> = new Set();
  readonly #disk: Disk;
  readonly #place: KeyedPlace;
  readonly #frames: readonly FrameInLog[];
  readonly #gathered: Buffer = Buffer.allocUnsafe(APPENDER_BYTES);
  readonly #head: Buffer = Buffer.allocUnsafe(RECORD_HEAD_BYTES_MAX);
  readonly #encoder: IndexEncoder = new IndexEncoder();

  constructor(disk: Disk, place: KeyedPlace, frames: readonly FrameInLog[], tallies: Tallies) {
    this.#disk = disk;
    this.#place = place;
    this.#frames = frames;
    this.tallies = tallies;
  }

  /** A segment that has gone missing is made again. Its new records are kept, and reads of the old ones fail. */
  async append(
    files: SyncPipeline,
    vbucket: number,
    before: Segment,
    share: Share,
  ): Promise<Segment> {
    const disk = this.#disk;
    const isNew = before.id === 0;
    const id = isNew ? FIRST_SEGMENT_ID : before.id;
    const after: Segment = { ...before, id, summary: { ...before.summary } };
    const mode = isNew ? 'replace' : 'write';
    const file = segmentFile(this.#place, vbucket, id);
    const index = indexFile(this.#place, vbucket, id);
    await files.write(file.path, mode, (fd) =>
      withFile(disk, index.path, mode, async (indexFd) => {
        const records = new FileAppender(disk, fd, before.length, this.#gathered);
        if (isNew) records.add(encodeFileHeader(file), 0, FILE_HEADER_BYTES);
        const writer = new IndexWriter(disk, indexFd, index, before.indexLength, this.#encoder);
        this.#copy(vbucket, share, records, writer, after);
        records.flush();
        writer.endBlock();
        after.length = records.end;
        after.indexLength = writer.length;
      }),
    );
    return after;
  }

  #copy(
    vbucket: number,
    share: Share,
    records: FileAppender,
    index: IndexWriter,
    segment: Segment,
  ): void {
    const header = new RecordHeader();
    const entry = new IndexEntry();
    const { summary } = segment;
    for (let item = 0; item < share.length; item += SHARE_STRIDE) {
      const { log, intact } = this.#frames[share[item]!]!;
      const { bytes } = log;
      const at = share[item + 1]!;
      const length = share[item + 2]!;
      if (intact) {
        readRecordHeader(bytes, at, header);
      } else if (!decodeRecordHeader(bytes, at, header)) {
        // The gap in the index sends the vBucket's next load to the damaged header.
        index.endBlock();
        records.add(bytes, at, length);
        summary.highSeqno++;
        summary.totalBytes += length;
        this.damagedVbuckets.add(vbucket);
        continue;
      }
      const keyAt = at + header.headerLength;
      entry.offset = records.end;
      const valueAt = header.valueOffsetFrom(at);
      if (header.valueLength >= LARGE_VALUE_BYTES_MIN) {
        this.#leaveValue(header, log.fileId, valueAt);
        records.add(this.#head, 0, writeHead(header, bytes, keyAt, this.#head, 0));
        segment.apartBytes += header.weight;
      } else if (header.isBorrowing) {
        header.ownValue();
        records.add(this.#head, 0, writeHead(header, bytes, keyAt, this.#head, 0));
        records.add(bytes, valueAt, header.valueLength);
      } else {
        records.add(bytes, at, length);
      }
      entry.describe(header, bytes, keyAt, this.#place.hashSeed).traits |= loggedTraits(header);
      index.add(entry);
      addToSummary(summary, header);
      this.tallies.add(header);
      if (changesKeys(header)) this.keyChanges.addRecord(header, bytes, keyAt);
    }
  }

  #leaveValue(header: RecordHeader, generation: number, position: number): void {
    header.valueGeneration = generation;
    header.valuePosition = position;
    if (!this.largeValues.has(generation)) this.largeValues.set(generation, new ValueListBuilder());
    this.largeValues.get(generation)!.add(position, header.valueLength);
  }
}
