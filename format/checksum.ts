import { crc32 } from 'node:zlib';

/** The CRC-32 of `bytes[start, end)`. A `salt` ties the result to one file. */
export function checksum(bytes: Buffer, start: number, end: number, salt: number = 0): number {
  // zlib answers 0 for an empty view of an unallocated buffer, whatever the salt.
  if (start === end) return salt;
  return crc32(new Uint8Array(bytes.buffer, bytes.byteOffset + start, end - start), salt);
}

/** Fills in the checksum that the first four bytes of `bytes[start, end)` keep of the others. */
export function seal(bytes: Buffer, start: number, end: number, salt: number = 0): void {
  bytes.writeUInt32LE(checksum(bytes, start + 4, end, salt), start);
}

export function isSealed(bytes: Buffer, start: number, end: number, salt: number = 0): boolean {
  return end <= bytes.length && bytes.readUInt32LE(start) === checksum(bytes, start + 4, end, salt);
}
