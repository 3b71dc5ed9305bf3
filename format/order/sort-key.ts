/**
 * Keys as they are kept in order. A *sort key* starts with the big-endian u32 of its space, which for
 * a document's key is its collection's id. In memory each is *packed*, and is passed as a buffer and
 * an offset: a u16 of twice its length, plus 1 if it marks the key's removal, and then its bytes.
 */
import { copyBytes, putU16, u16At } from '../integers.js';

export const PACKING_BYTES: number = 2;
export const SPACE_BYTES: number = 4;
export const SORT_KEY_BYTES_MAX: number = 2048;

export function sortKeyLength(bytes: Buffer, at: number): number {
  return u16At(bytes, at) >> 1;
}

export function marksRemoval(bytes: Buffer, at: number): boolean {
  return (bytes[at]! & 1) === 1;
}

export function spaceOf(bytes: Buffer, at: number): number {
  return bytes.readUInt32BE(at + PACKING_BYTES);
}

/** Below zero if the first key sorts before the second, byte by byte. */
export function compareKeys(a: Buffer, aAt: number, b: Buffer, bAt: number): number {
  const aLength = sortKeyLength(a, aAt);
  const bLength = sortKeyLength(b, bAt);
  const end = PACKING_BYTES + (aLength < bLength ? aLength : bLength);
  for (let index = PACKING_BYTES; index < end; index++) {
    const difference = a[aAt + index]! - b[bAt + index]!;
    if (difference !== 0) return difference;
  }
  return aLength - bLength;
}

/** Packs `key[keyAt]` under its space, and returns the offset after it. */
export function packKey(
  space: number,
  key: Buffer,
  keyAt: number,
  length: number,
  isRemoval: boolean,
  target: Buffer,
  at: number,
): number {
  putU16(target, at, 2 * (SPACE_BYTES + length) + (isRemoval ? 1 : 0));
  target[at + 2] = space >>> 24;
  target[at + 3] = space >>> 16;
  target[at + 4] = space >>> 8;
  target[at + 5] = space;
  return copyBytes(key, keyAt, length, target, at + PACKING_BYTES + SPACE_BYTES);
}

/** A packed key at the start of a buffer of its own. */
export function packedKey(space: number, key: Buffer): Buffer {
  const bytes = Buffer.allocUnsafe(PACKING_BYTES + SPACE_BYTES + key.length);
  packKey(space, key, 0, key.length, false, bytes, 0);
  return bytes;
}

/** The packed key at `bytes[at]`, as a view. */
export function packedAt(bytes: Buffer, at: number): Buffer {
  return bytes.subarray(at, at + PACKING_BYTES + sortKeyLength(bytes, at));
}

/** Different keys in rising order: each is packed at one of the `starts` of `bytes`. */
export interface KeyPage {
  readonly bytes: Buffer;
  readonly starts: Uint32Array;
}

/** How many of a page's keys sort before the key at `bytes[at]`, or with `includesEqual` not after it. */
export function countBefore(
  page: KeyPage,
  bytes: Buffer,
  at: number,
  includesEqual: boolean,
): number {
  let low = 0;
  let high = page.starts.length;
  while (low < high) {
    const middle = (low + high) >>> 1;
    const order = compareKeys(page.bytes, page.starts[middle]!, bytes, at);
    if (order < 0 || (order === 0 && includesEqual)) low = middle + 1;
    else high = middle;
  }
  return low;
}
