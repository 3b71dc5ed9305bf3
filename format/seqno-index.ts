/**
 * A seqno index lists a segment's records without their values, in blocks:
 *
 *     0  u32 checksum of bytes 4 to the block's end, salted     20  u48 last seqno
 *     4  u32 length of the block                                26  u48 last commit number
 *     8  u48 segment offset of the first record                 32  entries
 *    14  u48 segment offset after the last record
 *
 * An entry is: u8 kind + 16 × datatype; u8 key length; varints for value length, collection id,
 * seqno, commit number, rev, CAS seconds and expiry; u32 CAS nanoseconds; the key. Seqno, commit
 * number and CAS seconds count from the block's previous entry, and a tombstone's time counts back
 * from its CAS. Times wrap at 32 bits. Offsets follow from the lengths.
 */
import { isSealed, seal } from './checksum.js';
import { KEY_BYTES_MAX } from './limits.js';
import { isPlausible, type RecordHeader, RecordKind } from './record.js';

export const INDEX_BLOCK_BYTES_MAX: number = 64 * 1024;

const BLOCK_HEADER_BYTES: number = 32;
const VARINT_BYTES_MAX: number = 7;
const ENTRY_BYTES_MAX: number = 2 + 7 * VARINT_BYTES_MAX + 4 + KEY_BYTES_MAX;

export interface IndexBlock {
  bytes: Buffer;
  startOffset: number;
  endOffset: number;
  lastSeqno: number;
  lastCommit: number;
}

/** Called with a record's header, where its key is, and its offset. Keeps none of them. */
export type RecordVisitor = (
  header: RecordHeader,
  bytes: Buffer,
  keyAt: number,
  offset: number,
) => void;

/** Turns consecutive records of one segment into blocks. */
export class IndexEncoder {
  readonly #bytes: Buffer = Buffer.allocUnsafe(INDEX_BLOCK_BYTES_MAX);
  #at: number = BLOCK_HEADER_BYTES;
  #startOffset: number = 0;
  #endOffset: number = 0;
  #seqno: number = 0;
  #commit: number = 0;
  #casSeconds: number = 0;

  get isEmpty(): boolean {
    return this.#at === BLOCK_HEADER_BYTES;
  }

  get isFull(): boolean {
    return this.#at + ENTRY_BYTES_MAX > INDEX_BLOCK_BYTES_MAX;
  }

  add(header: RecordHeader, source: Buffer, keyAt: number, offset: number): void {
    const bytes = this.#bytes;
    if (this.isEmpty) this.#startOffset = offset;
    let at = this.#at;
    bytes[at++] = header.kind | (header.datatype << 4);
    bytes[at++] = header.keyLength;
    at = writeVarint(bytes, at, header.valueLength);
    at = writeVarint(bytes, at, header.collectionId);
    at = writeVarint(bytes, at, header.seqno - this.#seqno);
    at = writeVarint(bytes, at, header.commit - this.#commit);
    at = writeVarint(bytes, at, header.rev);
    at = writeVarint(bytes, at, (header.casSeconds - this.#casSeconds) >>> 0);
    at = writeVarint(bytes, at, recodeExpiry(header, header.expiry));
    at = bytes.writeUInt32LE(header.casNanos, at);
    for (let i = 0; i < header.keyLength; i++) bytes[at++] = source[keyAt + i]!;
    this.#at = at;
    this.#endOffset = offset + header.length;
    this.#seqno = header.seqno;
    this.#commit = header.commit;
    this.#casSeconds = header.casSeconds;
  }

  /** Ends the block. The bytes are valid until the next `add`. */
  finish(salt: number): Buffer {
    const block = this.#bytes.subarray(0, this.#at);
    block.writeUInt32LE(block.length, 4);
    block.writeUIntLE(this.#startOffset, 8, 6);
    block.writeUIntLE(this.#endOffset, 14, 6);
    block.writeUIntLE(this.#seqno, 20, 6);
    block.writeUIntLE(this.#commit, 26, 6);
    seal(block, 0, block.length, salt);
    this.#at = BLOCK_HEADER_BYTES;
    this.#seqno = this.#commit = this.#casSeconds = 0;
    return block;
  }
}

/** The block at the start of `bytes`, if an intact one is there. */
export function decodeIndexBlock(bytes: Buffer, salt: number): IndexBlock | undefined {
  if (bytes.length < BLOCK_HEADER_BYTES) return undefined;
  const length = bytes.readUInt32LE(4);
  if (length <= BLOCK_HEADER_BYTES || !isSealed(bytes, 0, length, salt)) return undefined;
  return {
    bytes: bytes.subarray(0, length),
    startOffset: bytes.readUIntLE(8, 6),
    endOffset: bytes.readUIntLE(14, 6),
    lastSeqno: bytes.readUIntLE(20, 6),
    lastCommit: bytes.readUIntLE(26, 6),
  };
}

/**
 * Visits a block's entries through `header`, whose other fields it leaves alone. Returns the
 * segment offset reached, which falls short of the block's end if an entry makes no sense.
 */
export function visitIndexBlock(
  { bytes, startOffset, endOffset }: IndexBlock,
  header: RecordHeader,
  visit: RecordVisitor,
): number {
  let at = BLOCK_HEADER_BYTES;
  const varint = (): number => {
    let value = 0;
    for (let scale = 1; at < bytes.length; scale *= 0x80) {
      const byte = bytes[at++]!;
      value += (byte & 0x7f) * scale;
      if (byte < 0x80) break;
    }
    return value;
  };

  let offset = startOffset;
  header.seqno = header.commit = header.casSeconds = 0;
  while (at + 2 <= bytes.length) {
    header.kind = bytes[at]! & 0xf;
    header.datatype = bytes[at++]! >> 4;
    header.keyLength = bytes[at++]!;
    header.valueLength = varint();
    header.collectionId = varint();
    header.seqno += varint();
    header.commit += varint();
    header.rev = varint();
    header.casSeconds = (header.casSeconds + varint()) >>> 0;
    header.expiry = recodeExpiry(header, varint());
    const keyAt = at + 4;
    if (keyAt + header.keyLength > bytes.length) break;
    if (!isPlausible(header) || offset + header.length > endOffset) break;
    header.casNanos = bytes.readUInt32LE(at);
    at = keyAt + header.keyLength;
    visit(header, bytes, keyAt, offset);
    offset += header.length;
  }
  return offset;
}

/** Turns an expiry into what an entry stores, and that back into the expiry. */
function recodeExpiry({ kind, casSeconds }: RecordHeader, value: number): number {
  return (kind === RecordKind.Mutation ? value : casSeconds - value) >>> 0;
}

function writeVarint(bytes: Buffer, start: number, value: number): number {
  let at = start;
  let rest = value;
  for (; rest >= 0x80; rest = Math.floor(rest / 0x80)) bytes[at++] = (rest & 0x7f) | 0x80;
  bytes[at++] = rest;
  return at;
}
