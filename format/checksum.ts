import { crc32 } from 'node:zlib';
import type * as Crc32 from '@node-rs/crc32';
import { loadAddon } from './addon.js';
import { putU32, u32At } from './integers.js';

/**
 * A call into zlib costs about 200 ns and an allocation before it reads a byte, and each write makes
 * three: for its key, its header and its value. Up to this length, a table is quicker.
 */
const TABLE_BYTES_MAX: number = 256;
const LIBRARY_BYTES_MIN: number = 2048;
let library: typeof Crc32 | undefined;
const POLYNOMIAL: number = 0xedb88320;

/** Row n gives the CRC of a byte followed by n zeros, so that eight bytes are taken at a time. */
const TABLE: Int32Array = new Int32Array(8 * 256);
for (let index = 0; index < TABLE.length; index++) {
  let crc = index < 256 ? index : TABLE[index - 256]!;
  for (let bit = 0; bit < 8; bit++) crc = (crc >>> 1) ^ (crc & 1 ? POLYNOMIAL : 0);
  TABLE[index] = crc;
}

/** The CRC-32 of `bytes[start, end)`. A `salt` ties the result to one file. */
export function checksum(bytes: Buffer, start: number, end: number, salt: number = 0): number {
  if (end - start > TABLE_BYTES_MAX) {
    return crc32(new Uint8Array(bytes.buffer, bytes.byteOffset + start, end - start), salt);
  }
  let crc = ~salt;
  let at = start;
  for (; at + 8 <= end; at += 8) {
    crc =
      TABLE[0x700 + ((crc ^ bytes[at]!) & 0xff)]! ^
      TABLE[0x600 + (((crc >>> 8) ^ bytes[at + 1]!) & 0xff)]! ^
      TABLE[0x500 + (((crc >>> 16) ^ bytes[at + 2]!) & 0xff)]! ^
      TABLE[0x400 + ((crc >>> 24) ^ bytes[at + 3]!)]! ^
      TABLE[0x300 + bytes[at + 4]!]! ^
      TABLE[0x200 + bytes[at + 5]!]! ^
      TABLE[0x100 + bytes[at + 6]!]! ^
      TABLE[bytes[at + 7]!]!;
  }
  for (; at < end; at++) crc = (crc >>> 8) ^ TABLE[(crc ^ bytes[at]!) & 0xff]!;
  return ~crc >>> 0;
}

/** The same, for a value. A large one is worth loading a library that is three times as fast as zlib. */
export function valueChecksum(bytes: Buffer, start: number, end: number): number {
  if (end - start < LIBRARY_BYTES_MIN) return checksum(bytes, start, end);
  library ??= loadAddon<typeof Crc32>('@node-rs/crc32');
  return library.crc32(start === 0 && end === bytes.length ? bytes : bytes.subarray(start, end));
}

/** Fills in the checksum that the first four bytes of `bytes[start, end)` keep of the others. */
export function seal(bytes: Buffer, start: number, end: number, salt: number = 0): void {
  putU32(bytes, start, checksum(bytes, start + 4, end, salt));
}

export function isSealed(bytes: Buffer, start: number, end: number, salt: number = 0): boolean {
  return end <= bytes.length && u32At(bytes, start) === checksum(bytes, start + 4, end, salt);
}

/**
 * Changes the one byte that keeps `sealed` from passing `isSealed`, and gives whether there was one.
 * A CRC is linear, so the difference between the two checksums is the byte's error, stepped once for
 * each bit from there to the end. Stepping it back until it fits in a byte finds the place.
 */
export function undoWrongByte(sealed: Buffer): boolean {
  const right = checksum(sealed, 4, sealed.length);
  let error = u32At(sealed, 0) ^ right;
  if ([0, 8, 16, 24].some((shift) => (error & ~(0xff << shift)) === 0)) {
    putU32(sealed, 0, right);
    return error !== 0;
  }
  for (let at = sealed.length - 1; at >= 4; at--) {
    for (let bit = 0; bit < 8; bit++)
      error = error < 0 ? ((error ^ POLYNOMIAL) << 1) | 1 : error << 1;
    if (error >>> 8 !== 0) continue;
    sealed[at]! ^= error;
    return true;
  }
  return false;
}
