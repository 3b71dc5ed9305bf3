/**
 * One change to one key. The log and the segments hold the same bytes.
 *
 *     0  u32 checksum of bytes 4 to the key's end      28  u32 CAS seconds
 *     4  u32 checksum of the value                     32  u32 CAS nanoseconds
 *     8  u32 value length                              36  u32 replaced length
 *    12  u8  kind            13  u8 datatype           40  u16 vBucket
 *    14  u8  key length      15  u8 marks              42  u48 seqno
 *    16  u32 collection id                             48  u48 rev
 *    20  u32 flags                                     54  u48 commit number
 *    24  u32 expiry                                    60  key, then value
 *
 * The value has a checksum of its own, so that damage to it leaves the key identifiable.
 */
import type { CasParts } from './cas.js';
import { checksum, isSealed, seal } from './checksum.js';
import { putU16, putU32, putU48, u16At, u32At, u48At } from './integers.js';
import { KEY_BYTES_MAX, VALUE_BYTES_MAX } from './limits.js';

export const RECORD_HEADER_BYTES: number = 60;
/** Enough bytes to decode any record's header and key. */
export const RECORD_HEAD_BYTES_MAX: number = RECORD_HEADER_BYTES + KEY_BYTES_MAX;

/**
 * A kind fits four bits. With replicas, a durable write is first a prepare, which changes nothing.
 * Its key's next record ends it: the mutation or deletion itself, marked `Commits`, or an abort.
 */
export const RecordKind = {
  Mutation: 1,
  Deletion: 2,
  Expiration: 3,
  Catalog: 4,
  PreparedMutation: 5,
  PreparedDeletion: 6,
  Abort: 7,
} as const;

/** Prepares and aborts are no revisions: they neither supersede one nor are ever read as one. */
export function isProvisional(kind: number): boolean {
  return kind >= RecordKind.PreparedMutation;
}

export function isPrepare(kind: number): boolean {
  return kind === RecordKind.PreparedMutation || kind === RecordKind.PreparedDeletion;
}

export const Datatype = { Raw: 0, Json: 1, Snappy: 2, Xattr: 4 } as const;

/** The low two bits of the marks are the write's durability level. */
export const Mark = { Level: 3, BatchContinues: 4, Commits: 8 } as const;

/** The vBucket of a record that concerns the whole store. */
export const NO_VBUCKET: number = 0xffff;

export class RecordHeader implements CasParts {
  kind: number = 0;
  datatype: number = 0;
  marks: number = 0;
  keyLength: number = 0;
  valueLength: number = 0;
  collectionId: number = 0;
  flags: number = 0;
  /** Unix seconds, or 0 for never. In a tombstone, the time of the deletion. */
  expiry: number = 0;
  casSeconds: number = 0;
  casNanos: number = 0;
  /**
   * The length of the live record that this one supersedes, or 0 if there is none. It lets the
   * counts of documents and garbage be kept without looking a key up. In an abort, the prepare's.
   */
  replacedLength: number = 0;
  vbucket: number = 0;
  seqno: number = 0;
  rev: number = 0;
  /** The record's place in the history of the whole store. It rises by one with each record. */
  commit: number = 0;

  get valueOffset(): number {
    return RECORD_HEADER_BYTES + this.keyLength;
  }

  get length(): number {
    return RECORD_HEADER_BYTES + this.keyLength + this.valueLength;
  }
}

/** Writes the header and both checksums around a key and a value that are already in place. */
export function encodeRecordHeader(header: RecordHeader, bytes: Buffer, at: number): void {
  const valueAt = at + header.valueOffset;
  putU32(bytes, at + 4, checksum(bytes, valueAt, valueAt + header.valueLength));
  rewriteRecordHeader(header, bytes, at);
}

/** The same for a copied record. Its value keeps its checksum, so that damage to it stays evident. */
export function rewriteRecordHeader(header: RecordHeader, bytes: Buffer, at: number): void {
  putU32(bytes, at + 8, header.valueLength);
  bytes[at + 12] = header.kind;
  bytes[at + 13] = header.datatype;
  bytes[at + 14] = header.keyLength;
  bytes[at + 15] = header.marks;
  putU32(bytes, at + 16, header.collectionId);
  putU32(bytes, at + 20, header.flags);
  putU32(bytes, at + 24, header.expiry);
  putU32(bytes, at + 28, header.casSeconds);
  putU32(bytes, at + 32, header.casNanos);
  putU32(bytes, at + 36, header.replacedLength);
  putU16(bytes, at + 40, header.vbucket);
  putU48(bytes, at + 42, header.seqno);
  putU48(bytes, at + 48, header.rev);
  putU48(bytes, at + 54, header.commit);
  seal(bytes, at, at + header.valueOffset);
}

/** Leaves the checksums stale, so it is for copies that stay in memory. */
export function writeValueLength(bytes: Buffer, at: number, valueLength: number): void {
  putU32(bytes, at + 8, valueLength);
}

/** The length of a record that a checksum has already vouched for. */
export function recordLengthAt(bytes: Buffer, at: number): number {
  return RECORD_HEADER_BYTES + bytes[at + 14]! + u32At(bytes, at + 8);
}

/** Fills `into` from bytes that a checksum has already vouched for. */
export function readRecordHeader(bytes: Buffer, at: number, into: RecordHeader): void {
  into.valueLength = u32At(bytes, at + 8);
  into.kind = bytes[at + 12]!;
  into.datatype = bytes[at + 13]!;
  into.keyLength = bytes[at + 14]!;
  into.marks = bytes[at + 15]!;
  into.collectionId = u32At(bytes, at + 16);
  into.flags = u32At(bytes, at + 20);
  into.expiry = u32At(bytes, at + 24);
  into.casSeconds = u32At(bytes, at + 28);
  into.casNanos = u32At(bytes, at + 32);
  into.replacedLength = u32At(bytes, at + 36);
  into.vbucket = u16At(bytes, at + 40);
  into.seqno = u48At(bytes, at + 42);
  into.rev = u48At(bytes, at + 48);
  into.commit = u48At(bytes, at + 54);
}

/** Fills `into` and returns true if an intact header and key start at `at`. */
export function decodeRecordHeader(bytes: Buffer, at: number, into: RecordHeader): boolean {
  if (at + RECORD_HEADER_BYTES > bytes.length) return false;
  if (!isSealed(bytes, at, at + RECORD_HEADER_BYTES + bytes[at + 14]!)) return false;
  readRecordHeader(bytes, at, into);
  return isPlausible(into);
}

/** Whether the fields that size an allocation or choose a branch are in range. */
export function isPlausible(header: RecordHeader): boolean {
  return (
    header.kind >= RecordKind.Mutation &&
    header.kind <= RecordKind.Abort &&
    header.keyLength <= KEY_BYTES_MAX &&
    header.valueLength <= VALUE_BYTES_MAX
  );
}

export function hasIntactValue(bytes: Buffer, at: number, header: RecordHeader): boolean {
  const end = at + header.length;
  return (
    end <= bytes.length && u32At(bytes, at + 4) === checksum(bytes, at + header.valueOffset, end)
  );
}
