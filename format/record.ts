/**
 * One change to one key, in the log or in a segment. Its *head* is a header and the key.
 *
 *     0  u32 checksum of bytes 4 to the key's end      13  u32 CAS seconds
 *     4  u32 checksum of the value                     17  u32 CAS nanoseconds
 *     8  u32 the bit fields below                      21  the fields that vary, the key, the value
 *    12  u8  key length
 *
 * From the lowest bit: kind (3), marks (4), datatype (3), coding (2), which of `USUAL_FLAGS` it has
 * (2), whether it has an expiry (1), whether its value lies apart (1), vBucket (10), and the length
 * of the fields that vary (6).
 *
 * Those fields are varints for the value's length, the collection id, seqno, rev, commit number and
 * replaced weight, and then only as needed: a varint for the codebook, u32 flags, u32 expiry, and a
 * u32 generation and u32 offset for a value that lies apart.
 *
 * The value has a checksum of its own, so that damage to it leaves the key identifiable.
 *
 * A commit may *borrow* the value of its prepare. It is then only a head, with the value's length
 * and checksum and the bit for a value that lies apart. Its generation is 0x7fffffff, and its offset
 * is the distance from the value's first byte to the head's own. Both are in one generation of the
 * log, and no segment holds such a record. Between copies the distance is 0, and the value is that of
 * the key's open prepare, which came on the same connection.
 */
import type { CasParts } from './cas.js';
import { isSealed, seal, valueChecksum } from './checksum.js';
import { copyBytes, FieldReader, putU32, putVarint, u32At } from './integers.js';
import { KEY_BYTES_MAX, VALUE_BYTES_MAX, VBUCKETS_MAX } from './limits.js';

const FIXED_BYTES: number = 21;
const VARYING_BYTES_MAX: number = 63;
/** What it takes to point at a value. No value this short is worth borrowing. */
export const POINTER_BYTES: number = 8;
/** No generation has this number. */
const BORROWED: number = 0x7fff_ffff;
export const RECORD_BYTES_MIN: number = FIXED_BYTES + 6;
/** Enough bytes to decode any record's header and key. */
export const RECORD_HEAD_BYTES_MAX: number = FIXED_BYTES + VARYING_BYTES_MAX + KEY_BYTES_MAX;
/** What a header adds to a record's weight. It is about the length of one. */
export const HEADER_WEIGHT: number = 30;
/** A checkpoint leaves a value of this length where the log has it, and copies only the head. */
export const LARGE_VALUE_BYTES_MIN: number = 2048;

/**
 * With replicas, a durable write is first a prepare, which changes nothing. Its key's next record
 * ends it: the mutation or deletion itself, marked `Commits`, or an abort.
 */
export const RecordKind = {
  Mutation: 1,
  Deletion: 2,
  Expiration: 3,
  /** A change to the catalog, or index entries. Only the log has these. */
  StoreWide: 4,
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

/** Whether it is a commit or an abort. */
export function endsPrepare({ kind, marks }: RecordHeader): boolean {
  return kind === RecordKind.Abort || (marks & Mark.Commits) !== 0;
}

export const Datatype = { Raw: 0, Json: 1, Snappy: 2, Xattr: 4 } as const;

/** How a record holds its body. */
export const Coding = {
  /** As it is, or in Snappy's format if the datatype has that bit. */
  Plain: 0,
  /** Compressed against its codebook's dictionary. */
  Dictionary: 1,
  /** Encoded by its codebook's shapes, and then compressed against the dictionary. */
  Shaped: 2,
  /** As it is, whatever the datatype says. No file holds such a record. */
  Unpacked: 3,
} as const;

/** The low two bits of the marks are the write's durability level. */
export const Mark = { Level: 3, BatchContinues: 4, Commits: 8 } as const;

/** The vBucket of a catalog record, which concerns the whole store. */
export const NO_VBUCKET: number = 0xffff;
/** The vBucket of a record of index entries. No real one is as high as either of these. */
export const ENTRIES_VBUCKET: number = 0xfffe;

/** Those of JSON, of bytes and of text in every Couchbase SDK. */
const USUAL_FLAGS: readonly number[] = [0x0200_0000, 0x0300_0002, 0x0400_0004];
const OTHER_FLAGS: number = USUAL_FLAGS.length;
const HAS_EXPIRY: number = 1 << 14;
const IS_APART: number = 1 << 15;

export class RecordHeader implements CasParts {
  kind: number = 0;
  datatype: number = 0;
  marks: number = 0;
  coding: number = 0;
  /** The number of the codebook that its coding needs, or 0. */
  codebook: number = 0;
  /** Set when the header is written or read. */
  headerLength: number = 0;
  keyLength: number = 0;
  valueLength: number = 0;
  /** Signed, since V8 keeps such a number in the object itself. */
  valueChecksum: number = 0;
  /** For a value that lies apart, the log generation that it was written to. Otherwise 0. */
  valueGeneration: number = 0;
  /** Where in that generation the value was written, or how far before the head if it is borrowed. */
  valuePosition: number = 0;
  collectionId: number = 0;
  flags: number = USUAL_FLAGS[0]!;
  /** Unix seconds, or 0 for never. In a tombstone, the time of the deletion. */
  expiry: number = 0;
  casSeconds: number = 0;
  casNanos: number = 0;
  /**
   * The weight of the live record that this one supersedes, or 0 if there is none. It lets the
   * counts of documents and garbage be kept without looking a key up. In an abort, the prepare's.
   */
  replacedWeight: number = 0;
  vbucket: number = 0;
  seqno: number = 0;
  rev: number = 0;
  /** The record's place in the history of the whole store. It rises by one with each record. */
  commit: number = 0;

  get headLength(): number {
    return this.headerLength + this.keyLength;
  }

  /** Whether the record is only its head. Its value is in a value file, or is borrowed. */
  get isApart(): boolean {
    return this.valueGeneration !== 0;
  }

  /** Whether this is a commit whose value is stored only with its prepare. */
  get isBorrowing(): boolean {
    return this.valueGeneration === BORROWED;
  }

  get isInValueFile(): boolean {
    return this.isApart && !this.isBorrowing;
  }

  get length(): number {
    return this.headLength + (this.isApart ? 0 : this.valueLength);
  }

  /** The length of a record of the log once a checkpoint has put it in its segment. */
  get checkpointedLength(): number {
    const stored = this.valueLength < LARGE_VALUE_BYTES_MIN ? this.valueLength : POINTER_BYTES;
    return this.headLength - (this.isApart ? POINTER_BYTES : 0) + stored;
  }

  /**
   * The record's size in all accounts of space. Unlike its length, that is the same on every copy of
   * the store, and wherever the value lies.
   */
  get weight(): number {
    return HEADER_WEIGHT + this.keyLength + this.valueLength;
  }

  /** Makes the record borrow the value that starts `distance` bytes before its head. */
  borrow(distance: number): void {
    this.valueGeneration = BORROWED;
    this.valuePosition = distance;
  }

  /** Makes it a record that holds its own value. */
  ownValue(): void {
    this.valueGeneration = this.valuePosition = 0;
  }

  /** Where the value starts, given where the head does. It must be the record's own, or borrowed. */
  valueOffsetFrom(headAt: number): number {
    return this.isBorrowing ? headAt - this.valuePosition : headAt + this.headLength;
  }

  /** Whether a generation of the log can have this record at offset `at`. */
  fitsLogAt(at: number): boolean {
    if (!this.isApart) return true;
    return this.isBorrowing && this.valueLength <= this.valuePosition && this.valuePosition <= at;
  }

  /** Sets `valueChecksum` for the value at `bytes[at]`. A copied record keeps the one that it has. */
  sumValue(bytes: Buffer, at: number): void {
    this.valueChecksum = valueChecksum(bytes, at, at + this.valueLength) | 0;
  }

  /** Whether the record's value is at `bytes[at]`, whole and undamaged. */
  matchesValue(bytes: Buffer, at: number): boolean {
    const end = at + this.valueLength;
    return end <= bytes.length && this.valueChecksum === (valueChecksum(bytes, at, end) | 0);
  }
}

/** Writes the header and the key at `target[start]`, and returns where the value goes. */
export function writeHead(
  header: RecordHeader,
  key: Buffer,
  keyAt: number,
  target: Buffer,
  start: number,
): number {
  const { flags, expiry, coding } = header;
  const usual = flags === USUAL_FLAGS[0] ? 0 : USUAL_FLAGS.indexOf(flags);
  let at = putVarint(target, start + FIXED_BYTES, header.valueLength);
  at = putVarint(target, at, header.collectionId);
  at = putVarint(target, at, header.seqno);
  at = putVarint(target, at, header.rev);
  at = putVarint(target, at, header.commit);
  at = putVarint(target, at, header.replacedWeight);
  if (needsCodebook(coding)) at = putVarint(target, at, header.codebook);
  if (usual === -1) at = appendU32(target, at, flags);
  if (expiry !== 0) at = appendU32(target, at, expiry);
  if (header.isApart)
    at = appendU32(target, appendU32(target, at, header.valueGeneration), header.valuePosition);
  header.headerLength = at - start;

  const bits =
    header.kind |
    (header.marks << 3) |
    (header.datatype << 7) |
    (coding << 10) |
    ((usual === -1 ? OTHER_FLAGS : usual) << 12) |
    (expiry === 0 ? 0 : HAS_EXPIRY) |
    (header.isApart ? IS_APART : 0) |
    ((header.vbucket % VBUCKETS_MAX) << 16) |
    ((header.headerLength - FIXED_BYTES) << 26);
  putU32(target, start + 4, header.valueChecksum);
  putU32(target, start + 8, bits);
  target[start + 12] = header.keyLength;
  putU32(target, start + 13, header.casSeconds);
  putU32(target, start + 17, header.casNanos);
  const end = copyBytes(key, keyAt, header.keyLength, target, at);
  seal(target, start, end);
  return end;
}

/** A record in a buffer of its own, which holds `value` even if the original's lies apart. */
export function wholeRecord(original: RecordHeader, key: Buffer, value: Buffer): Buffer {
  const header = Object.assign(new RecordHeader(), original);
  header.ownValue();
  header.valueLength = value.length;
  const bytes = Buffer.allocUnsafe(RECORD_HEAD_BYTES_MAX + value.length);
  return bytes.subarray(
    0,
    copyBytes(value, 0, value.length, bytes, writeHead(header, key, 0, bytes, 0)),
  );
}

/** A commit as it goes to a copy that has been sent its prepare. */
export function borrowingHead(original: RecordHeader, key: Buffer): Buffer {
  const header = Object.assign(new RecordHeader(), original);
  header.borrow(0);
  const bytes = Buffer.allocUnsafe(RECORD_HEAD_BYTES_MAX);
  return bytes.subarray(0, writeHead(header, key, 0, bytes, 0));
}

const fields: FieldReader = new FieldReader();

/** Fills `into` from bytes that a checksum has already vouched for. */
export function readRecordHeader(bytes: Buffer, at: number, into: RecordHeader): void {
  const bits = u32At(bytes, at + 8) | 0;
  const usual = (bits >> 12) & 3;
  into.kind = bits & 7;
  into.marks = (bits >> 3) & 15;
  into.datatype = (bits >> 7) & 7;
  into.coding = (bits >> 10) & 3;
  into.vbucket =
    ((bits >> 16) & (VBUCKETS_MAX - 1)) |
    (into.kind === RecordKind.StoreWide ? ENTRIES_VBUCKET : 0);
  into.headerLength = FIXED_BYTES + (bits >>> 26);
  into.valueChecksum = u32At(bytes, at + 4) | 0;
  into.keyLength = bytes[at + 12]!;
  into.casSeconds = u32At(bytes, at + 13);
  into.casNanos = u32At(bytes, at + 17);

  fields.from(bytes, at + FIXED_BYTES);
  into.valueLength = fields.varint();
  into.collectionId = fields.varint();
  into.seqno = fields.varint();
  into.rev = fields.varint();
  into.commit = fields.varint();
  into.replacedWeight = fields.varint();
  into.codebook = needsCodebook(into.coding) ? fields.varint() : 0;
  into.flags = usual === OTHER_FLAGS ? fields.u32() : USUAL_FLAGS[usual]!;
  into.expiry = (bits & HAS_EXPIRY) === 0 ? 0 : fields.u32();
  into.valueGeneration = (bits & IS_APART) === 0 ? 0 : fields.u32();
  into.valuePosition = (bits & IS_APART) === 0 ? 0 : fields.u32();
}

/** Fills `into` and returns true if an intact head starts at `at` and ends by `end`. */
export function decodeRecordHeader(
  bytes: Buffer,
  at: number,
  into: RecordHeader,
  end: number = bytes.length,
): boolean {
  if (at + RECORD_BYTES_MIN > end) return false;
  const headEnd = at + headLengthAt(bytes, at);
  return headEnd <= end && isSealed(bytes, at, headEnd) && readPlausibleHeader(bytes, at, into);
}

/** The bytes of a header that `headLengthAt` reads. */
export const HEAD_LENGTH_OFFSETS: readonly number[] = [11, 12];

/** What the head at `bytes[at]` gives as its length, without a look at its checksum. */
export function headLengthAt(bytes: Buffer, at: number): number {
  return FIXED_BYTES + (bytes[at + 11]! >> 2) + bytes[at + 12]!;
}

/**
 * Fills `into` without a look at the checksum. Returns whether the fields fit the header, and those
 * that size an allocation or choose a branch are in range.
 */
export function readPlausibleHeader(bytes: Buffer, at: number, into: RecordHeader): boolean {
  readRecordHeader(bytes, at, into);
  return (
    fields.at === at + into.headerLength &&
    into.kind !== 0 &&
    into.coding !== Coding.Unpacked &&
    into.keyLength <= KEY_BYTES_MAX &&
    into.valueLength <= VALUE_BYTES_MAX &&
    into.collectionId < 2 ** 31 &&
    Math.max(into.seqno, into.rev, into.commit, into.replacedWeight) < 2 ** 48
  );
}

/** For a record at `bytes[at]` that holds its own value, or borrows one that `bytes` has too. */
export function hasIntactValue(bytes: Buffer, at: number, header: RecordHeader): boolean {
  return header.fitsLogAt(at) && header.matchesValue(bytes, header.valueOffsetFrom(at));
}

function needsCodebook(coding: number): boolean {
  return coding === Coding.Dictionary || coding === Coding.Shaped;
}

function appendU32(bytes: Buffer, at: number, value: number): number {
  putU32(bytes, at, value);
  return at + 4;
}
