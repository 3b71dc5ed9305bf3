/**
 * A frame of format 1's log: a header, the records, and a directory of each one's u16 vBucket and
 * u32 length.
 *
 *     0  u32 checksum of bytes 4 to 40, salted        20  u32 record count
 *     4  u32 checksum of the records                  24  u48 commit number of the first record
 *     8  u32 the previous frame's header checksum     30  u48 durable commit number
 *    12  u32 offset of this frame in its file         36  u32 checksum of the directory
 *    16  u32 length of the records
 */
import { checksum, isSealed } from '../../../format/checksum.js';
import { u16At, u32At, u48At } from '../../../format/integers.js';
import { RecordHeader } from '../../../format/record.js';
import { decodeOldHeader, OLD_HEADER_BYTES, oldLengthOf } from './record.js';

export const OLD_FRAME_HEADER_BYTES: number = 40;
const ENTRY_BYTES: number = 6;

export interface OldFrameHeader {
  offset: number;
  directoryAt: number;
  end: number;
  /** What the next frame has as `previous`. */
  link: number;
  previous: number;
  firstCommit: number;
  durableCommit: number;
}

/** Where a frame has one of its records. */
export interface Slot {
  offset: number;
  length: number;
  vbucket: number;
}

export function oldFrameAt(file: Buffer, at: number, salt: number): OldFrameHeader | undefined {
  const recordsAt = at + OLD_FRAME_HEADER_BYTES;
  if (recordsAt > file.length || u32At(file, at + 12) !== at) return undefined;
  if (!isSealed(file, at, recordsAt, salt)) return undefined;
  const directoryAt = recordsAt + u32At(file, at + 16);
  return {
    offset: at,
    directoryAt,
    end: directoryAt + ENTRY_BYTES * u32At(file, at + 20),
    link: u32At(file, at),
    previous: u32At(file, at + 8),
    firstCommit: u48At(file, at + 24),
    durableCommit: u48At(file, at + 30),
  };
}

/** The first intact header at or after `from`. */
export function findOldFrame(file: Buffer, from: number, salt: number): OldFrameHeader | undefined {
  for (let at = from; at < file.length; at++) {
    const header = oldFrameAt(file, at, salt);
    if (header !== undefined) return header;
  }
  return undefined;
}

export function hasIntactRecords(file: Buffer, { offset, directoryAt }: OldFrameHeader): boolean {
  return matches(file, offset + 4, offset + OLD_FRAME_HEADER_BYTES, directoryAt);
}

/** Undefined unless the directory is intact, and accounts for all bytes of the records. */
export function slotsByDirectory(file: Buffer, header: OldFrameHeader): Slot[] | undefined {
  const { directoryAt, end } = header;
  if (!matches(file, header.offset + 36, directoryAt, end)) return undefined;
  const slots: Slot[] = [];
  let offset = header.offset + OLD_FRAME_HEADER_BYTES;
  for (let at = directoryAt; at < end; at += ENTRY_BYTES) {
    const length = u32At(file, at + 2);
    if (length < OLD_HEADER_BYTES) return undefined;
    slots.push({ offset, length, vbucket: u16At(file, at) });
    offset += length;
  }
  return offset === directoryAt ? slots : undefined;
}

/**
 * The same from the records' own headers, with the frame's end. The frame's header must confirm them,
 * or if that is damaged its directory.
 */
export function slotsByRecords(
  file: Buffer,
  frameAt: number,
  firstCommit: number,
  header: OldFrameHeader | undefined,
): { slots: Slot[]; end: number } | undefined {
  const record = new RecordHeader();
  const slots: Slot[] = [];
  let offset = frameAt + OLD_FRAME_HEADER_BYTES;
  while (decodeOldHeader(file, offset, record) && record.commit === firstCommit + slots.length) {
    slots.push({ offset, length: oldLengthOf(record), vbucket: record.vbucket });
    offset += oldLengthOf(record);
  }
  const end = offset + ENTRY_BYTES * slots.length;
  if (slots.length === 0 || end > file.length) return undefined;
  const isListed = ({ vbucket, length }: Slot, index: number): boolean => {
    const at = offset + ENTRY_BYTES * index;
    return u16At(file, at) === vbucket && u32At(file, at + 2) === length;
  };
  const isConfirmed =
    header === undefined
      ? slots.every(isListed)
      : header.directoryAt === offset && header.end === end;
  return isConfirmed ? { slots, end } : undefined;
}

function matches(file: Buffer, checksumAt: number, start: number, end: number): boolean {
  return end <= file.length && u32At(file, checksumAt) === checksum(file, start, end);
}
