/** Listing a segment's records: from its seqno index as far as that can be trusted, then from it. */
import { FILE_HEADER_BYTES, hasFileHeader, saltOf } from '../../format/file-header.js';
import type { Segment } from '../../format/manifest.js';
import { decodeRecordHeader, RECORD_HEAD_BYTES_MAX, RecordHeader } from '../../format/record.js';
import {
  decodeIndexBlock,
  type EntryVisitor,
  INDEX_BLOCK_BYTES_MAX,
  type IndexBlock,
  IndexEntry,
  loggedTraits,
  visitIndexBlock,
} from '../../format/seqno-index.js';
import { CorruptionError } from '../../format/storage-errors.js';
import { indexFile, type KeyedPlace, segmentFile } from '../folder/store-files.js';
import { type Disk, errnoOf, unless } from '../io/disk.js';
import { FileWindow } from '../io/file-window.js';
import type { Pacer } from '../tasks/pacer.js';

export interface SegmentSource {
  disk: Disk;
  place: KeyedPlace;
  vbucket: number;
  segment: Segment;
  /** Given on a thread whose event loop must stay free. */
  pacer?: Pacer;
  /** Blocks of the index for which this gives false are checked, but their records not visited. */
  wantsBlock?: (block: IndexBlock) => boolean;
}

/** The start of a block: its position in the index, and the offset of its first record in the segment. */
export interface IndexPlace {
  position: number;
  offset: number;
}

/** For a reader that takes an index a part at a time. */
export interface IndexStretch {
  from: IndexPlace;
  /** Asked before each block. */
  goesOnAt(block: IndexPlace): boolean;
}

/** Called with a record's header, where its key is, and its offset. It keeps none of them. */
export type HeadVisitor = (
  header: RecordHeader,
  bytes: Buffer,
  keyAt: number,
  offset: number,
) => void;

/** Visits the entry of every record in seqno order. Returns false if the index needs rebuilding. */
export async function listSegment(source: SegmentSource, visit: EntryVisitor): Promise<boolean> {
  if (source.segment.id === 0) return true;
  const indexedTo = await readIndex(source, visit);
  if (indexedTo >= source.segment.length) return true;
  await scanEntries(source, indexedTo, visit);
  return false;
}

/** Visits the records that the index vouches for, and returns the segment offset after them. */
export async function readIndex(
  { disk, place, vbucket, segment, pacer, wantsBlock }: SegmentSource,
  visit: EntryVisitor,
  stretch?: IndexStretch,
): Promise<number> {
  const file = indexFile(place, vbucket, segment.id);
  let offset = FILE_HEADER_BYTES;
  const fd = unless(['ENOENT'], () => disk.open(file.path, 'read'));
  if (fd === undefined) return offset;
  try {
    const window = new FileWindow(disk, fd, Infinity);
    if (!hasFileHeader(await window.from(0, FILE_HEADER_BYTES), file)) return offset;
    const salt = saltOf(file);
    offset = stretch?.from.offset ?? offset;
    for (let position = stretch?.from.position ?? FILE_HEADER_BYTES; offset < segment.length;) {
      if (stretch?.goesOnAt({ position, offset }) === false) break;
      const bytes =
        window.peek(position, INDEX_BLOCK_BYTES_MAX) ??
        (await window.from(position, INDEX_BLOCK_BYTES_MAX));
      const block = decodeIndexBlock(bytes, salt);
      if (block?.startOffset !== offset || block.endOffset > segment.length) break;
      offset = wantsBlock?.(block) === false ? block.endOffset : visitIndexBlock(block, visit);
      position += block.bytes.length;
      const pause = pacer?.pause();
      if (pause !== undefined) await pause;
    }
    return offset;
  } catch (error) {
    // A bad sector ends the index as a bad checksum does.
    if (errnoOf(error) === 'EIO') return offset;
    throw error;
  } finally {
    disk.close(fd);
  }
}

/** Visits the records from offset `from` with the entries that their heads give. */
export function scanEntries(
  source: SegmentSource,
  from: number,
  visit: EntryVisitor,
): Promise<void> {
  const entry = new IndexEntry();
  return scanSegment(source, from, (header, bytes, keyAt, offset) => {
    entry.offset = offset;
    entry.describe(header, bytes, keyAt, source.place.hashSeed);
    // Only past the last compaction is the record that a head says it supersedes sure to be there.
    if (header.seqno > source.segment.compactedSeqno) entry.traits |= loggedTraits(header);
    visit(entry);
  });
}

/** Visits the records from offset `from` by their heads. Their values are not checked. */
export async function scanSegment(
  { disk, place, vbucket, segment, pacer }: SegmentSource,
  from: number,
  visit: HeadVisitor,
): Promise<void> {
  const file = segmentFile(place, vbucket, segment.id);
  const fd = unless(['ENOENT'], () => disk.open(file.path, 'read'));
  if (fd === undefined) throw new CorruptionError(file.path, 0, 'the file is missing');
  try {
    const window = new FileWindow(disk, fd, segment.length);
    if (!hasFileHeader(await window.from(0, FILE_HEADER_BYTES), file)) {
      throw new CorruptionError(file.path, 0, 'bad file header');
    }
    const header = new RecordHeader();
    let seqno = 0;
    for (let offset = from; offset < segment.length; offset += header.length) {
      const bytes =
        window.peek(offset, RECORD_HEAD_BYTES_MAX) ??
        (await window.from(offset, RECORD_HEAD_BYTES_MAX));
      if (
        !decodeRecordHeader(bytes, 0, header) ||
        !follows(header, seqno, vbucket, segment, offset)
      ) {
        throw new CorruptionError(file.path, offset, 'bad record header');
      }
      seqno = header.seqno;
      visit(header, bytes, header.headerLength, offset);
      const pause = pacer?.pause();
      if (pause !== undefined) await pause;
    }
  } finally {
    disk.close(fd);
  }
}

/** Whether an intact record belongs at `offset`, after seqno `previous`, and was not misplaced. */
export function follows(
  header: RecordHeader,
  previous: number,
  vbucket: number,
  segment: Segment,
  offset: number,
): boolean {
  return (
    header.vbucket === vbucket &&
    header.seqno > previous &&
    header.seqno <= segment.summary.highSeqno &&
    offset + header.length <= segment.length
  );
}
