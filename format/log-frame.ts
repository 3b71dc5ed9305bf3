/**
 * A frame is what one `write` appends to the log: a header, records, and a directory. Recovery
 * keeps a frame whole or drops it whole.
 *
 *     0  u32 checksum of bytes 4 to 40, salted        20  u32 record count
 *     4  u32 checksum of the records                  24  u48 commit number of the first record
 *     8  u32 the previous frame's header checksum     30  u48 durable commit number
 *    12  u32 offset of this frame in its file         36  u32 checksum of the directory
 *    16  u32 length of the records
 *
 * The directory repeats each record's vBucket (u16) and length (u32). With it, a damaged record
 * header is confined to one vBucket; from the record headers, a damaged directory or frame header
 * can be worked out again.
 *
 * Of a long record, the checksum of the records covers only the start. That holds the value's own
 * checksum, so no large value is summed twice.
 */
import { checksum, isSealed, seal } from './checksum.js';
import { putU16, putU32, u16At, u32At } from './integers.js';
import {
  hasIntactValue,
  LARGE_VALUE_BYTES_MIN,
  readPlausibleHeader,
  RECORD_BYTES_MIN,
  RECORD_HEAD_BYTES_MAX,
  RecordHeader,
} from './record.js';

export const FRAME_HEADER_BYTES: number = 40;
export const DIRECTORY_ENTRY_BYTES: number = 6;

const LONG_RECORD_BYTES: number = RECORD_HEAD_BYTES_MAX + LARGE_VALUE_BYTES_MIN;

export interface FrameHeader {
  /**
   * The header checksum of the frame before, or 0 if the writer did not know it. A failed write is
   * replaced at the same offset, and this tells the two versions' successors apart.
   */
  previous: number;
  offset: number;
  recordsLength: number;
  count: number;
  firstCommit: number;
  /** Every record up to this commit number had been synced when the frame was written. */
  durableCommit: number;
}

export function frameLength({ recordsLength, count }: FrameHeader): number {
  return FRAME_HEADER_BYTES + recordsLength + count * DIRECTORY_ENTRY_BYTES;
}

export function writeDirectoryEntry(
  bytes: Buffer,
  at: number,
  vbucket: number,
  length: number,
): void {
  putU16(bytes, at, vbucket);
  putU32(bytes, at + 2, length);
}

export function directoryVbucket(bytes: Buffer, at: number): number {
  return u16At(bytes, at);
}

export function directoryLength(bytes: Buffer, at: number): number {
  return u32At(bytes, at + 2);
}

/** Writes the header of a frame that starts at byte 0 of `bytes` and is otherwise complete. */
export function encodeFrameHeader(header: FrameHeader, bytes: Buffer, salt: number): void {
  bytes.writeUInt32LE(checksumOfRecords(bytes, FRAME_HEADER_BYTES, header), 4);
  encodeMovedFrameHeader(header, bytes, salt);
}

/** Like `encodeFrameHeader`, but the checksum of the records is kept, so that damage to them still shows. */
export function encodeMovedFrameHeader(header: FrameHeader, bytes: Buffer, salt: number): void {
  const directoryAt = FRAME_HEADER_BYTES + header.recordsLength;
  bytes.writeUInt32LE(header.previous, 8);
  bytes.writeUInt32LE(header.offset, 12);
  bytes.writeUInt32LE(header.recordsLength, 16);
  bytes.writeUInt32LE(header.count, 20);
  bytes.writeUIntLE(header.firstCommit, 24, 6);
  bytes.writeUIntLE(header.durableCommit, 30, 6);
  bytes.writeUInt32LE(checksum(bytes, directoryAt, frameLength(header)), 36);
  seal(bytes, 0, FRAME_HEADER_BYTES, salt);
}

/** The header at offset `at` of a log file's bytes, if an intact one is there. */
export function decodeFrameHeader(file: Buffer, at: number, salt: number): FrameHeader | undefined {
  if (at + FRAME_HEADER_BYTES > file.length || file.readUInt32LE(at + 12) !== at) return undefined;
  if (!isSealed(file, at, at + FRAME_HEADER_BYTES, salt)) return undefined;
  return {
    previous: file.readUInt32LE(at + 8),
    offset: at,
    recordsLength: file.readUInt32LE(at + 16),
    count: file.readUInt32LE(at + 20),
    firstCommit: file.readUIntLE(at + 24, 6),
    durableCommit: file.readUIntLE(at + 30, 6),
  };
}

/** The first intact header at or after `from`. */
export function findFrameHeader(file: Buffer, from: number, salt: number): FrameHeader | undefined {
  for (let at = from; at + FRAME_HEADER_BYTES <= file.length; at++) {
    // A header names its own offset, so one byte rules out nearly every position.
    if (file[at + 12] !== (at & 0xff)) continue;
    const header = decodeFrameHeader(file, at, salt);
    if (header !== undefined) return header;
  }
  return undefined;
}

/** What the next frame stores as `previous`. */
export function frameLink(bytes: Buffer, at: number): number {
  return bytes.readUInt32LE(at);
}

export function hasIntactDirectory(file: Buffer, header: FrameHeader): boolean {
  const { offset, recordsLength } = header;
  const start = offset + FRAME_HEADER_BYTES + recordsLength;
  return matches(file, offset + 36, start, offset + frameLength(header));
}

/**
 * Whether the records are intact, and are those that the directory lists. Readers find them by the
 * directory alone, which must be intact.
 */
export function hasIntactRecords(file: Buffer, header: FrameHeader): boolean {
  const start = header.offset + FRAME_HEADER_BYTES;
  const directoryAt = start + header.recordsLength;
  const end = header.offset + frameLength(header);
  const record = new RecordHeader();
  let at = start;
  for (let entryAt = directoryAt; entryAt < end; entryAt += DIRECTORY_ENTRY_BYTES) {
    const length = directoryLength(file, entryAt);
    if (length < RECORD_BYTES_MIN || at + length > directoryAt) return false;
    if (!readPlausibleHeader(file, at, record) || !record.fitsLogAt(at) || record.length !== length)
      return false;
    if (length >= LONG_RECORD_BYTES && !hasIntactValue(file, at, record)) return false;
    at += length;
  }
  return (
    at === directoryAt &&
    file.readUInt32LE(header.offset + 4) === checksumOfRecords(file, start, header)
  );
}

function checksumOfRecords(
  bytes: Buffer,
  start: number,
  { recordsLength, count }: FrameHeader,
): number {
  const directoryAt = start + recordsLength;
  let sum = 0;
  let from = start;
  for (let index = 0, at = start; index < count && recordsLength >= LONG_RECORD_BYTES; index++) {
    const length = directoryLength(bytes, directoryAt + index * DIRECTORY_ENTRY_BYTES);
    if (length >= LONG_RECORD_BYTES) {
      sum = checksum(bytes, from, at + RECORD_HEAD_BYTES_MAX, sum);
      from = at + length;
    }
    at += length;
  }
  return checksum(bytes, from, directoryAt, sum);
}

function matches(file: Buffer, checksumAt: number, start: number, end: number): boolean {
  return end <= file.length && file.readUInt32LE(checksumAt) === checksum(file, start, end);
}
