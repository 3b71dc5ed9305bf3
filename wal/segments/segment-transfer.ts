/** Moving the records of one store's segments onto the end of another's, for a replica that is behind. */
import { encodeFileHeader, FILE_HEADER_BYTES } from '../../format/file-header.js';
import type { Segment } from '../../format/manifest.js';
import {
  decodeRecordHeader,
  hasIntactValue,
  RECORD_HEAD_BYTES_MAX,
  RecordHeader,
  RecordKind,
  rewriteRecordHeader,
} from '../../format/record.js';
import { type IndexBlock, IndexEncoder } from '../../format/seqno-index.js';
import { CorruptionError } from '../../format/storage-errors.js';
import { addToSummary, type CollectionTally, Tallies } from '../../format/summary.js';
import { type Disk, unless, withFile, writeFully } from '../io/disk.js';
import { FileWindow } from '../io/file-window.js';
import { IndexWriter } from './index-writer.js';
import { listSegment, scanSegment } from './segment-reader.js';
import { indexFile, segmentFile, type StorePlace } from '../folder/store-files.js';
import { SyncPipeline } from '../io/sync-pipeline.js';

/** A vBucket's segment, and an offset in it. */
export interface SegmentMark {
  vbucket: number;
  segment: Segment;
  offset: number;
}

/** Whole records of one vBucket, end to end. */
export interface Piece {
  vbucket: number;
  records: Uint8Array;
}

/** Gives, for each source, the offset of its first record after `seqno`, or else its length. */
export async function seekSeqnos(
  disk: Disk,
  {
    place,
    sources,
  }: { place: StorePlace; sources: { vbucket: number; segment: Segment; seqno: number }[] },
): Promise<number[]> {
  const offsets: number[] = [];
  for (const { vbucket, segment, seqno } of sources) {
    let found = seqno === 0 ? FILE_HEADER_BYTES : undefined;
    const wantsBlock = ({ lastSeqno }: IndexBlock): boolean =>
      found === undefined && lastSeqno > seqno;
    if (found === undefined) {
      await listSegment({ disk, place, vbucket, segment, wantsBlock }, (record, _, __, offset) => {
        if (record.seqno > seqno) found ??= offset;
      });
    }
    offsets.push(found ?? segment.length);
  }
  return offsets;
}

export interface PiecesWanted {
  place: StorePlace;
  marks: SegmentMark[];
  bytesMax: number;
  /** Otherwise a damaged value is read as it is. */
  checksValues: boolean;
}

/** Reads from each mark in turn to its segment's end, until it has about `bytesMax`. */
export async function readPieces(
  disk: Disk,
  { place, marks, bytesMax, checksValues }: PiecesWanted,
): Promise<Piece[]> {
  const pieces: Piece[] = [];
  const header = new RecordHeader();
  let room = bytesMax;
  for (const { vbucket, segment, offset } of marks) {
    const { path } = segmentFile(place, vbucket, segment.id);
    const fd = unless(['ENOENT'], () => disk.open(path, 'read'));
    if (fd === undefined) throw new CorruptionError(path, 0, 'the file is missing');
    try {
      const window = new FileWindow(disk, fd, segment.length);
      let bytes = await window.from(offset, room + RECORD_HEAD_BYTES_MAX);
      let length = 0;
      for (; length < room && offset + length < segment.length; length += header.length) {
        if (!decodeRecordHeader(bytes, length, header)) {
          throw new CorruptionError(path, offset + length, 'bad record header');
        }
      }
      bytes = await window.from(offset, length);
      if (bytes.length < length) throw new CorruptionError(path, offset, 'the file is cut short');
      for (let at = 0; checksValues && at < length; at += header.length) {
        if (!decodeRecordHeader(bytes, at, header) || !hasIntactValue(bytes, at, header))
          throw new CorruptionError(path, offset + at, 'bad value checksum');
      }
      // A copy, since crossing to another thread would clone the whole window.
      pieces.push({ vbucket, records: new Uint8Array(bytes.subarray(0, length)) });
      room -= length;
    } finally {
      disk.close(fd);
    }
    if (room <= 0) break;
  }
  return pieces;
}

export interface Append {
  place: StorePlace;
  /** A segment of length 0 is created. */
  pieces: (Piece & { segment: Segment })[];
  /** The records get this store's own commit numbers, from the next one on. */
  lastCommit: number;
}

export interface Appended {
  segments: Segment[];
  /** What the records add. With the summaries, it is right only if no revision was left out. */
  tallies: CollectionTally[];
  lastCommit: number;
}

/** Writes and syncs past the lengths that the manifest lists, and leaves the indexes alone. */
export async function appendPieces(disk: Disk, append: Append): Promise<Appended> {
  const tallies = new Tallies([]);
  const segments: Segment[] = [];
  const header = new RecordHeader();
  let { lastCommit } = append;
  await SyncPipeline.run(disk, async (files) => {
    for (const { vbucket, segment, records } of append.pieces) {
      const bytes = Buffer.from(records.buffer, records.byteOffset, records.length);
      const summary = { ...segment.summary };
      for (let at = 0; at < bytes.length; at += header.length) {
        const isNext =
          decodeRecordHeader(bytes, at, header) &&
          at + header.length <= bytes.length &&
          header.kind !== RecordKind.Catalog &&
          header.vbucket === vbucket &&
          header.seqno > summary.highSeqno;
        if (!isNext)
          throw new Error(`the peer sent a record that does not belong in vBucket ${vbucket}`);
        header.commit = ++lastCommit;
        rewriteRecordHeader(header, bytes, at);
        addToSummary(summary, header);
        tallies.add(header);
      }
      const file = segmentFile(append.place, vbucket, segment.id);
      const start = Math.max(FILE_HEADER_BYTES, segment.length);
      await files.write(file.path, segment.length === 0 ? 'replace' : 'write', (fd) => {
        if (segment.length === 0)
          writeFully(disk, fd, encodeFileHeader(file), FILE_HEADER_BYTES, 0);
        writeFully(disk, fd, bytes, bytes.length, start);
      });
      segments.push({ ...segment, summary, length: start + bytes.length });
    }
  });
  return { segments, tallies: tallies.list(), lastCommit };
}

/**
 * Indexes each segment from its mark on, and gives the indexes' lengths. It must wait until a
 * manifest lists those records: an index is not synced, and blocks that an interrupted transfer had
 * left in it could later pass for those of other records.
 */
export async function extendIndexes(
  disk: Disk,
  { place, marks }: { place: StorePlace; marks: SegmentMark[] },
): Promise<number[]> {
  const encoder = new IndexEncoder();
  const lengths: number[] = [];
  for (const { vbucket, segment, offset } of marks) {
    const file = indexFile(place, vbucket, segment.id);
    await withFile(disk, file.path, 'write', async (fd) => {
      const writer = new IndexWriter(disk, fd, file, segment.indexLength, encoder);
      await scanSegment({ disk, place, vbucket, segment }, offset, writer.add.bind(writer));
      writer.endBlock();
      lengths.push(writer.length);
    });
  }
  return lengths;
}
