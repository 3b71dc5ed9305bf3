/**
 * Little-endian integers for the codecs that run once a record. Buffer's own methods check their
 * arguments, which takes longer than the rest of a header's coding. Callers check the bounds.
 */
const WORD_RANGE: number = 2 ** 32;

export function u16At(bytes: Buffer, at: number): number {
  return bytes[at]! | (bytes[at + 1]! << 8);
}

export function u32At(bytes: Buffer, at: number): number {
  return (
    (bytes[at]! | (bytes[at + 1]! << 8) | (bytes[at + 2]! << 16) | (bytes[at + 3]! << 24)) >>> 0
  );
}

export function u48At(bytes: Buffer, at: number): number {
  const high = u16At(bytes, at + 4);
  return high === 0 ? u32At(bytes, at) : high * WORD_RANGE + u32At(bytes, at);
}

export function putU16(bytes: Buffer, at: number, value: number): void {
  bytes[at] = value;
  bytes[at + 1] = value >>> 8;
}

export function putU32(bytes: Buffer, at: number, value: number): void {
  bytes[at] = value;
  bytes[at + 1] = value >>> 8;
  bytes[at + 2] = value >>> 16;
  bytes[at + 3] = value >>> 24;
}

export function putU48(bytes: Buffer, at: number, value: number): void {
  putU32(bytes, at, value);
  putU16(bytes, at + 4, value / WORD_RANGE);
}
