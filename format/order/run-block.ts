/**
 * A *run* is a file of sort keys in rising order, which never changes:
 *
 *     file header, blocks, directory
 *
 * A block is a u32 checksum, a u16 count of keys, a u16 of the bytes that they take when packed, and
 * the keys. Each is a varint of the bytes that it shares with the key before, a varint of twice the
 * number of its other bytes, plus 1 if it marks a removal, and those bytes.
 *
 * The directory is a u32 checksum, and for each block its u16 length and its first key, packed. The
 * manifest says where it starts. Each checksum is salted with the file's identity and its own offset.
 */
import { isSealed, seal } from '../checksum.js';
import { FILE_HEADER_BYTES } from '../file-header.js';
import { FieldReader, putU16, putVarint, u16At } from '../integers.js';
import {
  type KeyPage,
  PACKING_BYTES,
  packedAt,
  SORT_KEY_BYTES_MAX,
  sortKeyLength,
  SPACE_BYTES,
} from './sort-key.js';

const BLOCK_HEADER_BYTES: number = 8;
/** A scan expands a block of every run before its first key, and memory holds one key of each block. */
const BLOCK_KEYS_MAX: number = 64;
const BLOCK_PACKED_BYTES: number = 8 * 1024;
const DIRECTORY_HEADER_BYTES: number = 4;
const LENGTH_BYTES: number = 2;
export const BLOCK_BYTES_MAX: number = 2 * (BLOCK_PACKED_BYTES + SORT_KEY_BYTES_MAX);

export class BlockEncoder {
  readonly #bytes: Buffer = Buffer.allocUnsafe(BLOCK_BYTES_MAX);
  readonly #previous: Buffer = Buffer.allocUnsafe(SORT_KEY_BYTES_MAX);
  #previousLength: number = 0;
  #at: number = BLOCK_HEADER_BYTES;
  #count: number = 0;
  #packedBytes: number = 0;

  get isEmpty(): boolean {
    return this.#count === 0;
  }

  get isFull(): boolean {
    return this.#count === BLOCK_KEYS_MAX || this.#packedBytes >= BLOCK_PACKED_BYTES;
  }

  /** Adds the key that is packed at `source[start]`. */
  add(source: Buffer, start: number): void {
    const bytes = this.#bytes;
    const previous = this.#previous;
    const length = sortKeyLength(source, start);
    const keyAt = start + PACKING_BYTES;
    const limit = Math.min(length, this.#previousLength);
    let shared = 0;
    while (shared < limit && previous[shared] === source[keyAt + shared]) shared++;
    let at = putVarint(
      bytes,
      putVarint(bytes, this.#at, shared),
      u16At(source, start) - 2 * shared,
    );
    for (let index = shared; index < length; index++)
      bytes[at++] = previous[index] = source[keyAt + index]!;
    this.#at = at;
    this.#previousLength = length;
    this.#count++;
    this.#packedBytes += PACKING_BYTES + length;
  }

  /** Ends the block that goes to this offset of its file. The bytes are valid until the next `add`. */
  finish(fileSalt: number, offset: number): Buffer {
    const block = this.#bytes.subarray(0, this.#at);
    putU16(block, 4, this.#count);
    putU16(block, 6, this.#packedBytes);
    seal(block, 0, block.length, saltAt(fileSalt, offset));
    this.#at = BLOCK_HEADER_BYTES;
    this.#count = this.#packedBytes = this.#previousLength = 0;
    return block;
  }
}

const fields: FieldReader = new FieldReader();

/** The keys of `block`, which was read from this offset. Undefined if it is damaged. */
export function decodeBlock(block: Buffer, fileSalt: number, offset: number): KeyPage | undefined {
  if (
    block.length <= BLOCK_HEADER_BYTES ||
    !isSealed(block, 0, block.length, saltAt(fileSalt, offset))
  )
    return undefined;
  const count = u16At(block, 4);
  const packedBytes = u16At(block, 6);
  if (
    count > BLOCK_KEYS_MAX ||
    packedBytes >= BLOCK_PACKED_BYTES + PACKING_BYTES + SORT_KEY_BYTES_MAX
  )
    return undefined;
  // One allocation from Buffer's pool serves both, since a typed array of its own costs far more.
  const memory = Buffer.allocUnsafe(4 * count + packedBytes);
  const starts = new Uint32Array(memory.buffer, memory.byteOffset, count);
  fields.from(block, BLOCK_HEADER_BYTES);
  let at = 4 * count;
  for (let index = 0, previous = 0, previousLength = 0; index < count; index++) {
    const shared = fields.varint();
    const rest = fields.varint();
    const length = shared + (rest >>> 1);
    const isSound =
      shared <= previousLength && length >= SPACE_BYTES && length <= SORT_KEY_BYTES_MAX;
    if (!isSound || at + PACKING_BYTES + length > memory.length) return undefined;
    starts[index] = at;
    putU16(memory, at, rest + 2 * shared);
    at += PACKING_BYTES;
    for (let done = 0; done < shared; done++) memory[at + done] = memory[previous + done]!;
    for (let done = shared; done < length; done++) memory[at + done] = block[fields.at++]!;
    previous = at;
    previousLength = length;
    at += length;
  }
  return count > 0 && fields.at === block.length ? { bytes: memory, starts } : undefined;
}

/** For a reader without the directory: the length that a block at `bytes[at]` would have. Nothing is checked. */
export function likelyBlockLength(bytes: Buffer, at: number): number | undefined {
  const end = Math.min(bytes.length, at + BLOCK_BYTES_MAX);
  const count = at + BLOCK_HEADER_BYTES < end ? u16At(bytes, at + 4) : 0;
  if (count === 0 || count > BLOCK_KEYS_MAX) return undefined;
  fields.from(bytes, at + BLOCK_HEADER_BYTES);
  for (let index = 0; index < count && fields.at <= end; index++) {
    fields.varint();
    const rest = fields.varint();
    fields.at += rest >>> 1;
  }
  return fields.at <= end ? fields.at - at : undefined;
}

/** A run's blocks. Its keys are the first of each. */
export interface RunDirectory extends KeyPage {
  /** Where each block starts in the file, and then where the last one ends. */
  readonly offsets: Float64Array;
}

export class DirectoryEncoder {
  #bytes: Buffer = Buffer.allocUnsafe(4096);
  #used: number = DIRECTORY_HEADER_BYTES;
  #lengthAt: number = 0;

  /** A block starts with the key that is packed at `source[at]`. */
  beginBlock(source: Buffer, at: number): void {
    const key = packedAt(source, at);
    const needed = this.#used + LENGTH_BYTES + key.length;
    if (needed > this.#bytes.length) this.#bytes = Buffer.concat([this.#bytes], 2 * needed);
    this.#lengthAt = this.#used;
    this.#used += LENGTH_BYTES + key.copy(this.#bytes, this.#used + LENGTH_BYTES);
  }

  endBlock(length: number): void {
    putU16(this.#bytes, this.#lengthAt, length);
  }

  finish(fileSalt: number, offset: number): Buffer {
    seal(this.#bytes, 0, this.#used, saltAt(fileSalt, offset));
    return this.#bytes.subarray(0, this.#used);
  }
}

/** The directory that was read from this offset. Undefined if it is damaged. */
export function decodeDirectory(
  bytes: Buffer,
  fileSalt: number,
  offset: number,
): RunDirectory | undefined {
  if (
    bytes.length < DIRECTORY_HEADER_BYTES ||
    !isSealed(bytes, 0, bytes.length, saltAt(fileSalt, offset))
  )
    return undefined;
  const after = (at: number): number =>
    at + LENGTH_BYTES + PACKING_BYTES + sortKeyLength(bytes, at + LENGTH_BYTES);
  let count = 0;
  let end = DIRECTORY_HEADER_BYTES;
  for (; end < bytes.length; end = after(end)) count++;
  const starts = new Uint32Array(count);
  const offsets = new Float64Array(count + 1).fill(FILE_HEADER_BYTES);
  for (let index = 0, at = DIRECTORY_HEADER_BYTES; index < count; index++, at = after(at)) {
    starts[index] = at + LENGTH_BYTES;
    offsets[index + 1] = offsets[index]! + u16At(bytes, at);
  }
  return end === bytes.length && offsets[count] === offset ? { bytes, starts, offsets } : undefined;
}

function saltAt(fileSalt: number, offset: number): number {
  return (fileSalt ^ offset) >>> 0;
}
