/**
 * A record of format 1. Its value is one of today's, with the coding `Plain`.
 *
 *     0  u32 checksum of bytes 4 to the key's end      28  u32 CAS seconds
 *     4  u32 checksum of the value                     32  u32 CAS nanoseconds
 *     8  u32 value length                              36  u32 replaced length
 *    12  u8  kind            13  u8 datatype           40  u16 vBucket
 *    14  u8  key length      15  u8 marks              42  u48 seqno
 *    16  u32 collection id                             48  u48 rev
 *    20  u32 flags                                     54  u48 commit number
 *    24  u32 expiry                                    60  key, then value
 */
import { isSealed } from '../../../format/checksum.js';
import { u16At, u32At, u48At } from '../../../format/integers.js';
import { KEY_BYTES_MAX, VALUE_BYTES_MAX } from '../../../format/limits.js';
import { HEADER_WEIGHT, type RecordHeader, RecordKind } from '../../../format/record.js';

export const OLD_HEADER_BYTES: number = 60;
export const OLD_HEAD_BYTES_MAX: number = OLD_HEADER_BYTES + KEY_BYTES_MAX;

/** What a reader has found at one place of a segment or the log. The next step of the reader reuses it. */
export interface OldRecord {
  file: string;
  offset: number;
  /** Undefined if nothing says what the bytes were. */
  header: RecordHeader | undefined;
  /** The key starts at `keyBytes[keyAt]`. */
  keyBytes: Buffer;
  keyAt: number;
  /** What the file has in the place of the value, or without a header all that it has. */
  value: Buffer;
  /** What is wrong with it. */
  fault: string | undefined;
  /** False if it was found by searching, and so could be part of a value or of a write that failed. */
  isConfirmed: boolean;
  /** For a record of the log that has no header, what its frame gives it. */
  commit?: number;
}

export function oldLengthOf({ keyLength, valueLength }: RecordHeader): number {
  return OLD_HEADER_BYTES + keyLength + valueLength;
}

/** Fills `into` and returns true if an intact header and key start at `at`. */
export function decodeOldHeader(bytes: Buffer, at: number, into: RecordHeader): boolean {
  if (at + OLD_HEADER_BYTES > bytes.length) return false;
  into.valueLength = u32At(bytes, at + 8);
  into.kind = bytes[at + 12]!;
  into.datatype = bytes[at + 13]!;
  into.keyLength = bytes[at + 14]!;
  into.marks = bytes[at + 15]!;
  into.collectionId = u32At(bytes, at + 16);
  if (!isPlausible(into) || !isSealed(bytes, at, at + OLD_HEADER_BYTES + into.keyLength)) {
    return false;
  }
  const replacedLength = u32At(bytes, at + 36);
  into.valueChecksum = u32At(bytes, at + 4) | 0;
  into.flags = u32At(bytes, at + 20);
  into.expiry = u32At(bytes, at + 24);
  into.casSeconds = u32At(bytes, at + 28);
  into.casNanos = u32At(bytes, at + 32);
  into.replacedWeight =
    replacedLength < OLD_HEADER_BYTES ? 0 : replacedLength - OLD_HEADER_BYTES + HEADER_WEIGHT;
  into.vbucket = u16At(bytes, at + 40);
  into.seqno = u48At(bytes, at + 42);
  into.rev = u48At(bytes, at + 48);
  into.commit = u48At(bytes, at + 54);
  return true;
}

/** Whether the fields are in range, so that a record of today can hold them. */
export function isPlausible(header: RecordHeader): boolean {
  return (
    header.kind >= RecordKind.Mutation &&
    header.kind <= RecordKind.Abort &&
    header.datatype < 8 &&
    header.marks < 16 &&
    header.keyLength <= KEY_BYTES_MAX &&
    header.valueLength <= VALUE_BYTES_MAX &&
    header.collectionId < 2 ** 31
  );
}

/** The record at the start of `bytes`, whose head is intact and has been decoded. */
export function identified(
  file: string,
  offset: number,
  header: RecordHeader,
  bytes: Buffer,
  isConfirmed: boolean,
): OldRecord {
  const value = bytes.subarray(OLD_HEADER_BYTES + header.keyLength, oldLengthOf(header));
  const fault = header.matchesValue(value, 0) ? undefined : 'bad value checksum';
  return {
    file,
    offset,
    header,
    keyBytes: bytes,
    keyAt: OLD_HEADER_BYTES,
    value,
    fault,
    isConfirmed,
  };
}

export function unidentified(
  file: string,
  offset: number,
  bytes: Buffer,
  commit?: number,
): OldRecord {
  const fault = 'bad record header';
  return {
    file,
    offset,
    header: undefined,
    keyBytes: bytes,
    keyAt: 0,
    value: bytes,
    fault,
    isConfirmed: true,
    commit,
  };
}
