/**
 * A seqno index lists a segment's records in about eleven bytes each, with a hash in place of the
 * key. It is also the saved form of the vBucket's key lookup. It is made of blocks:
 *
 *     0  u32 checksum of bytes 4 to the block's end, salted     20  u48 last seqno
 *     4  u32 length of the block                                26  u48 last commit number
 *     8  u48 segment offset of the first record                 32  entries
 *    14  u48 segment offset after the last record
 *
 * An entry is a u8 of the kind (3 bits) and the `Trait` bits; the u32 hash; varints for the length,
 * the weight less the length (zigzag), the collection id, the seqno and the commit number; and a u32
 * expiry if it has one. Seqno and commit number count from the block's previous entry. Offsets
 * follow from the lengths.
 */
import { isSealed, seal } from './checksum.js';
import { FieldReader, putU32, putVarint, unzigzag, zigzag } from './integers.js';
import { hashKey } from './key-hash.js';
import { Datatype, Mark, RECORD_BYTES_MIN, type RecordHeader, RecordKind } from './record.js';

export const INDEX_BLOCK_BYTES_MAX: number = 64 * 1024;

const BLOCK_HEADER_BYTES: number = 32;
const ENTRY_BYTES_MAX: number = 1 + 4 + 5 * 8 + 4;
const KIND_MASK: number = 7;

export const Trait = {
  /** An earlier record of this segment is a live revision of the same key. If unset, one still may be. */
  Replaces: 8,
  /** An earlier record of this segment is the prepare that this one ends. If unset, one still may be. */
  EndsPrepare: 16,
  /** It has no xattrs. */
  Bare: 32,
  /** Its value is in a value file. */
  Apart: 64,
} as const;

const HAS_EXPIRY: number = 128;

/** What an index has of a record. */
export class IndexEntry {
  kind: number = 0;
  /** A sum of `Trait` bits. */
  traits: number = 0;
  hash: number = 0;
  offset: number = 0;
  length: number = 0;
  weight: number = 0;
  collectionId: number = 0;
  seqno: number = 0;
  commit: number = 0;
  expiry: number = 0;

  /** Takes all but the offset from the record whose key is at `bytes[keyAt]`. */
  describe(header: RecordHeader, bytes: Buffer, keyAt: number, hashSeed: number): this {
    this.kind = header.kind;
    this.traits = ownTraits(header);
    this.hash = hashKey(hashSeed, header.collectionId, bytes, keyAt, header.keyLength);
    this.length = header.length;
    this.weight = header.weight;
    this.collectionId = header.collectionId;
    this.seqno = header.seqno;
    this.commit = header.commit;
    this.expiry = header.expiry;
    return this;
  }

  /** Whether this could be the entry of the record that `other` was described from. */
  agreesWith(other: IndexEntry): boolean {
    return (
      this.kind === other.kind &&
      this.hash === other.hash &&
      this.length === other.length &&
      this.weight === other.weight &&
      this.collectionId === other.collectionId &&
      this.seqno === other.seqno &&
      this.commit === other.commit &&
      this.expiry === other.expiry
    );
  }
}

export function ownTraits({ datatype, isApart }: RecordHeader): number {
  return ((datatype & Datatype.Xattr) === 0 ? Trait.Bare : 0) | (isApart ? Trait.Apart : 0);
}

/** A tombstone with no system xattrs. All that later writes need of it is in the summary. */
export function isBareTombstone({ kind, traits }: Pick<IndexEntry, 'kind' | 'traits'>): boolean {
  return (
    (kind === RecordKind.Deletion || kind === RecordKind.Expiration) && (traits & Trait.Bare) !== 0
  );
}

/** The traits that are certain of a record that has come through the log, which has no gaps. */
export function loggedTraits({ kind, marks, replacedWeight }: RecordHeader): number {
  if (kind === RecordKind.Abort) return Trait.EndsPrepare;
  return (
    (replacedWeight > 0 ? Trait.Replaces : 0) |
    ((marks & Mark.Commits) === 0 ? 0 : Trait.EndsPrepare)
  );
}

/** It must not keep the entry, which is reused. */
export type EntryVisitor = (entry: IndexEntry) => void;

export interface IndexBlock {
  bytes: Buffer;
  startOffset: number;
  endOffset: number;
  lastSeqno: number;
  lastCommit: number;
}

/** Turns the entries of consecutive records of one segment into blocks. */
export class IndexEncoder {
  readonly #bytes: Buffer = Buffer.allocUnsafe(INDEX_BLOCK_BYTES_MAX);
  #at: number = BLOCK_HEADER_BYTES;
  #startOffset: number = 0;
  #endOffset: number = 0;
  #seqno: number = 0;
  #commit: number = 0;

  get isEmpty(): boolean {
    return this.#at === BLOCK_HEADER_BYTES;
  }

  get isFull(): boolean {
    return this.#at + ENTRY_BYTES_MAX > INDEX_BLOCK_BYTES_MAX;
  }

  add(entry: IndexEntry): void {
    const bytes = this.#bytes;
    if (this.isEmpty) this.#startOffset = entry.offset;
    let at = this.#at;
    bytes[at] = entry.kind | entry.traits | (entry.expiry === 0 ? 0 : HAS_EXPIRY);
    putU32(bytes, at + 1, entry.hash);
    at = putVarint(bytes, at + 5, entry.length);
    at = putVarint(bytes, at, zigzag(entry.weight - entry.length));
    at = putVarint(bytes, at, entry.collectionId);
    at = putVarint(bytes, at, entry.seqno - this.#seqno);
    at = putVarint(bytes, at, entry.commit - this.#commit);
    if (entry.expiry !== 0) at = bytes.writeUInt32LE(entry.expiry, at);
    this.#at = at;
    this.#endOffset = entry.offset + entry.length;
    this.#seqno = entry.seqno;
    this.#commit = entry.commit;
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
    this.#seqno = this.#commit = 0;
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
 * Visits a block's entries. Returns the segment offset reached, which falls short of the block's end
 * if an entry makes no sense.
 */
export function visitIndexBlock(
  { bytes, startOffset, endOffset }: IndexBlock,
  visit: EntryVisitor,
): number {
  const fields = new FieldReader().from(bytes, BLOCK_HEADER_BYTES);
  const entry = new IndexEntry();
  let offset = startOffset;
  for (let seqno = 0, commit = 0; fields.at < bytes.length;) {
    const bits = bytes[fields.at++]!;
    entry.kind = bits & KIND_MASK;
    entry.traits = bits & ~(KIND_MASK | HAS_EXPIRY);
    entry.hash = fields.u32() | 0;
    entry.offset = offset;
    const length = (entry.length = fields.varint());
    entry.weight = length + unzigzag(fields.varint());
    entry.collectionId = fields.varint();
    entry.seqno = seqno += fields.varint();
    entry.commit = commit += fields.varint();
    entry.expiry = (bits & HAS_EXPIRY) === 0 ? 0 : fields.u32();
    const isSound =
      fields.at <= bytes.length &&
      entry.kind !== 0 &&
      length >= RECORD_BYTES_MIN &&
      entry.weight > 0;
    if (!isSound || offset + length > endOffset) break;
    offset += length;
    visit(entry);
  }
  return offset;
}
