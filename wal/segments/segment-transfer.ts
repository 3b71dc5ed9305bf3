/** Moving the records of one store's segments onto the end of another's, for a replica that is behind. */
import { ValueFiles } from '../values/value-files.js';
import { encodeFileHeader, FILE_HEADER_BYTES } from '../../format/file-header.js';
import { copyBytes } from '../../format/integers.js';
import type { Segment, ValueFile } from '../../format/manifest.js';
import {
  decodeRecordHeader,
  hasIntactValue,
  RECORD_HEAD_BYTES_MAX,
  RecordHeader,
  wholeRecord,
  writeHead,
} from '../../format/record.js';
import { type IndexBlock, IndexEncoder } from '../../format/seqno-index.js';
import { CorruptionError } from '../../format/storage-errors.js';
import { addToSummary, type CollectionTally, Tallies } from '../../format/summary.js';
import { type Disk, unless, withFile, writeFully } from '../io/disk.js';
import { FileWindow } from '../io/file-window.js';
import { IndexWriter } from './index-writer.js';
import { listSegment, scanEntries } from './segment-reader.js';
import { indexFile, segmentFile, type KeyedPlace } from '../folder/store-files.js';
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
  }: { place: KeyedPlace; sources: { vbucket: number; segment: Segment; seqno: number }[] },
): Promise<number[]> {
  const offsets: number[] = [];
  for (const { vbucket, segment, seqno } of sources) {
    let found = seqno === 0 ? FILE_HEADER_BYTES : undefined;
    const wantsBlock = ({ lastSeqno }: IndexBlock): boolean =>
      found === undefined && lastSeqno > seqno;
    if (found === undefined) {
      await listSegment({ disk, place, vbucket, segment, wantsBlock }, (entry) => {
        if (entry.seqno > seqno) found ??= entry.offset;
      });
    }
    offsets.push(found ?? segment.length);
  }
  return offsets;
}

export interface PiecesWanted {
  place: KeyedPlace;
  valueFiles: ValueFile[];
  marks: SegmentMark[];
  bytesMax: number;
}

export interface ReadPiece extends Piece {
  /** That its mark has reached. */
  offset: number;
  /** Of those of its records whose values are damaged. */
  damagedSeqnos: number[];
}

/**
 * Reads from each mark in turn to its segment's end, until it has about `bytesMax`. Each record is
 * given its own value.
 */
export function readPieces(disk: Disk, wanted: PiecesWanted): Promise<ReadPiece[]> {
  return ValueFiles.use(disk, wanted.place, async (values) => {
    const pieces: ReadPiece[] = [];
    for (let index = 0, room = wanted.bytesMax; index < wanted.marks.length && room > 0; index++) {
      pieces.push(await readPiece(disk, wanted, values, wanted.marks[index]!, room));
      room -= pieces[index]!.records.length;
    }
    return pieces;
  });
}

async function readPiece(
  disk: Disk,
  { place, valueFiles }: PiecesWanted,
  values: ValueFiles,
  { vbucket, segment, offset: start }: SegmentMark,
  bytesMax: number,
): Promise<ReadPiece> {
  const { path } = segmentFile(place, vbucket, segment.id);
  const fd = unless(['ENOENT'], () => disk.open(path, 'read'));
  if (fd === undefined) throw new CorruptionError(path, 0, 'the file is missing');
  try {
    const window = new FileWindow(disk, fd, segment.length);
    const header = new RecordHeader();
    const records: Buffer[] = [];
    const damagedSeqnos: number[] = [];
    let offset = start;
    for (let room = bytesMax; room > 0 && offset < segment.length; offset += header.length) {
      let bytes =
        window.peek(offset, RECORD_HEAD_BYTES_MAX) ??
        (await window.from(offset, RECORD_HEAD_BYTES_MAX));
      if (!decodeRecordHeader(bytes, 0, header))
        throw new CorruptionError(path, offset, 'bad record header');
      if (bytes.length < header.length) bytes = await window.from(offset, header.length);
      if (bytes.length < header.length)
        throw new CorruptionError(path, offset, 'the file is cut short');
      const { headerLength, headLength, length } = header;
      if (header.isApart) {
        const value = values.read(valueFiles, header, false);
        if (!header.matchesValue(value, 0)) damagedSeqnos.push(header.seqno);
        records.push(wholeRecord(header, bytes.subarray(headerLength, headLength), value));
      } else {
        if (!hasIntactValue(bytes, 0, header)) damagedSeqnos.push(header.seqno);
        records.push(Buffer.from(bytes.subarray(0, length)));
      }
      room -= records.at(-1)!.length;
    }
    // Not from Buffer's pool, since crossing to another thread would clone the whole of that.
    return { vbucket, records: new Uint8Array(Buffer.concat(records)), offset, damagedSeqnos };
  } finally {
    disk.close(fd);
  }
}

export interface Append {
  place: KeyedPlace;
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
      // A record's header grows with its commit number, but never to twice the least that it can be.
      const renumbered = Buffer.allocUnsafe(2 * bytes.length);
      let length = 0;
      for (let at = 0; at < bytes.length;) {
        const isNext =
          decodeRecordHeader(bytes, at, header) &&
          at + header.length <= bytes.length &&
          !header.isApart &&
          header.vbucket === vbucket &&
          header.seqno > summary.highSeqno;
        if (!isNext)
          throw new Error(`the peer sent a record that does not belong in vBucket ${vbucket}`);
        const keyAt = at + header.headerLength;
        at += header.length;
        header.commit = ++lastCommit;
        const valueAt = writeHead(header, bytes, keyAt, renumbered, length);
        length = copyBytes(
          bytes,
          keyAt + header.keyLength,
          header.valueLength,
          renumbered,
          valueAt,
        );
        addToSummary(summary, header);
        tallies.add(header);
      }
      const file = segmentFile(append.place, vbucket, segment.id);
      const start = Math.max(FILE_HEADER_BYTES, segment.length);
      await files.write(file.path, segment.length === 0 ? 'replace' : 'write', (fd) => {
        if (segment.length === 0)
          writeFully(disk, fd, encodeFileHeader(file), FILE_HEADER_BYTES, 0);
        writeFully(disk, fd, renumbered, length, start);
      });
      segments.push({ ...segment, summary, length: start + length });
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
  { place, marks }: { place: KeyedPlace; marks: SegmentMark[] },
): Promise<number[]> {
  const encoder = new IndexEncoder();
  const lengths: number[] = [];
  for (const { vbucket, segment, offset } of marks) {
    const file = indexFile(place, vbucket, segment.id);
    await withFile(disk, file.path, 'write', async (fd) => {
      const writer = new IndexWriter(disk, fd, file, segment.indexLength, encoder);
      await scanEntries({ disk, place, vbucket, segment }, offset, writer.add.bind(writer));
      writer.endBlock();
      lengths.push(writer.length);
    });
  }
  return lengths;
}
