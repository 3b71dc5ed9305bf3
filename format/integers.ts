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

/** Seven bits to a byte, the lowest first. Returns the offset after it. */
export function putVarint(bytes: Buffer, start: number, value: number): number {
  let at = start;
  let rest = value;
  for (; rest > 0x7fff_ffff; rest = Math.floor(rest / 0x80)) bytes[at++] = (rest & 0x7f) | 0x80;
  for (; rest >= 0x80; rest >>= 7) bytes[at++] = (rest & 0x7f) | 0x80;
  bytes[at++] = rest;
  return at;
}

const VARINT_SCALE_MAX: number = 2 ** 49;
const NO_BYTES: Buffer = Buffer.alloc(0);

/** Reads fields one after another. Its user checks `at` against the end of the fields afterwards. */
export class FieldReader {
  bytes: Buffer = NO_BYTES;
  at: number = 0;

  from(bytes: Buffer, at: number): this {
    this.bytes = bytes;
    this.at = at;
    return this;
  }

  varint(): number {
    const { bytes } = this;
    let byte = bytes[this.at++]!;
    let value = byte & 0x7f;
    for (let shift = 7; byte >= 0x80; shift += 7) {
      if (shift === 28) return this.#restOfVarint(value);
      byte = bytes[this.at++]!;
      value |= (byte & 0x7f) << shift;
    }
    return value;
  }

  u32(): number {
    return u32At(this.bytes, (this.at += 4) - 4);
  }

  #restOfVarint(low: number): number {
    let value = low;
    for (
      let scale = 2 ** 28, byte = 0x80;
      byte >= 0x80 && scale <= VARINT_SCALE_MAX;
      scale *= 0x80
    ) {
      byte = this.bytes[this.at++]!;
      value += (byte & 0x7f) * scale;
    }
    return value;
  }
}

/** Maps small numbers of either sign to small ones that are not negative. */
export function zigzag(value: number): number {
  return value < 0 ? -2 * value - 1 : 2 * value;
}

export function unzigzag(value: number): number {
  return (value & 1) === 0 ? value / 2 : -(value + 1) / 2;
}

/** Up to this length, a loop is quicker than the call into `Buffer.copy`. */
const LOOP_BYTES_MAX: number = 64;

/** Returns the offset after the copy. */
export function copyBytes(
  source: Buffer,
  start: number,
  length: number,
  target: Buffer,
  at: number,
): number {
  if (length > LOOP_BYTES_MAX)
    target.set(new Uint8Array(source.buffer, source.byteOffset + start, length), at);
  else for (let index = 0; index < length; index++) target[at + index] = source[start + index]!;
  return at + length;
}
