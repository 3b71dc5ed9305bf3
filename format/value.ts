/**
 * A record's value. With the datatype's Xattr bit it starts with the xattr section: a u32 length,
 * then for each xattr a u8 name length, the name, a u32 length and its JSON text. The rest is the
 * body, as the record's coding says.
 */
import type * as Snappy from 'snappy';
import { loadAddon } from './addon.js';
import { ValueTooLargeError } from './errors.js';
import { BODY_BYTES_MAX, XATTR_BYTES_MAX } from './limits.js';

/** Each xattr's JSON text, by name. */
export type Xattrs = ReadonlyMap<string, Buffer>;

export const NO_XATTRS: Xattrs = new Map();

/** Where the SDKs' transactions stage a document's next body. It does not count as the others do. */
export const STAGING_XATTR: string = 'txn';

const LENGTH_BYTES: number = 4;
/** Below this, the call into Snappy costs more than the bytes that it saves. */
export const COMPRESSED_BODY_BYTES_MIN: number = 1024;
export const COMPRESSION_RATIO_MIN: number = 1.2;
/** Bytes this long are sampled first, since much that is large and binary is compressed already. */
const SAMPLED_BODY_BYTES_MIN: number = 32 * 1024;
/** Of 256 random bytes about 162 differ, and seldom fewer than this. */
const RANDOM_VARIETY_MIN: number = 150;
const STRETCH_BYTES: number = 6;
const seenBytes: Uint8Array = new Uint8Array(256);
const SAMPLE_PIECES: number = 8;
const SAMPLE_PIECE_BYTES: number = 512;
const SAMPLE: Buffer = Buffer.alloc(SAMPLE_PIECES * SAMPLE_PIECE_BYTES);

let snappy: typeof Snappy | undefined;

/** Not an import, which would fail before any caller could catch a typed error. */
export function loadSnappy(): typeof Snappy {
  return (snappy ??= loadAddon<typeof Snappy>('snappy'));
}

export function encodeXattrs(xattrs: Xattrs): Buffer {
  let length = 0;
  for (const [name, text] of xattrs) {
    length += 1 + Buffer.byteLength(name) + LENGTH_BYTES + text.length;
  }
  if (length - stagedBytes(xattrs) > XATTR_BYTES_MAX) {
    throw new ValueTooLargeError(
      `a document's xattrs may take at most ${XATTR_BYTES_MAX} bytes (1 MiB), and these take ${length}`,
    );
  }
  const section = Buffer.allocUnsafe(LENGTH_BYTES + length);
  let at = section.writeUInt32LE(length);
  for (const [name, text] of xattrs) {
    at = section.writeUInt8(Buffer.byteLength(name), at);
    at = section.writeUInt32LE(text.length, at + section.write(name, at));
    at += text.copy(section, at);
  }
  return section;
}

function stagedBytes(xattrs: Xattrs): number {
  return xattrs.get(STAGING_XATTR)?.length ?? 0;
}

/** Where the xattr section at the start of `bytes[start, end)` ends, unless it does not fit. */
export function xattrSectionEnd(bytes: Buffer, start: number, end: number): number | undefined {
  if (start + LENGTH_BYTES > end) return undefined;
  const sectionEnd = start + LENGTH_BYTES + bytes.readUInt32LE(start);
  return sectionEnd <= end ? sectionEnd : undefined;
}

/** The texts are views of `section`. Returns undefined if it is malformed. */
export function decodeXattrs(section: Buffer): Xattrs | undefined {
  const xattrs = new Map<string, Buffer>();
  for (let at = LENGTH_BYTES; at < section.length;) {
    const nameEnd = at + 1 + section[at]!;
    const textAt = nameEnd + LENGTH_BYTES;
    if (textAt > section.length) return undefined;
    const name = section.toString('utf8', at + 1, nameEnd);
    at = textAt + section.readUInt32LE(nameEnd);
    if (at > section.length) return undefined;
    xattrs.set(name, section.subarray(textAt, at));
  }
  return xattrs;
}

/** Those that outlive their document, in its tombstone. */
export function systemXattrs(xattrs: Xattrs): Xattrs {
  return xattrs.size === 0 ? xattrs : new Map([...xattrs].filter(([name]) => name.startsWith('_')));
}

export function checkBodySize(body: string | Uint8Array): void {
  if (3 * body.length <= BODY_BYTES_MAX || Buffer.byteLength(body) <= BODY_BYTES_MAX) return;
  throw new ValueTooLargeError(
    `a value may have at most ${BODY_BYTES_MAX} bytes (20 MiB), and this one has ${Buffer.byteLength(body)}`,
  );
}

/** The compressed body, if compressing pays. */
export function compressBody(plain: Buffer, isText: boolean): Buffer | undefined {
  if (plain.length < COMPRESSED_BODY_BYTES_MIN) return undefined;
  const mayShrink =
    isText ||
    (plain.length < SAMPLED_BODY_BYTES_MIN ? !looksRandom(plain) : hasSampleThatShrinks(plain));
  if (!mayShrink) return undefined;
  const compressed = loadSnappy().compressSync(plain);
  return compressed.length * COMPRESSION_RATIO_MIN <= plain.length ? compressed : undefined;
}

/** Whether bytes from all over the body are about as varied as random ones, and a few stretches never recur. */
function looksRandom(body: Buffer): boolean {
  seenBytes.fill(0);
  let varied = 0;
  for (let probe = 0; probe < seenBytes.length; probe++) {
    const byte = body[(probe * body.length) >> 8]!;
    varied += 1 - seenBytes[byte]!;
    seenBytes[byte] = 1;
  }
  const recurs = (share: number): boolean => {
    const at = Math.floor(share * body.length);
    return body.includes(body.subarray(at, at + STRETCH_BYTES), at + 1);
  };
  return varied >= RANDOM_VARIETY_MIN && !recurs(1 / 8) && !recurs(3 / 8);
}

/** No stretch that is long enough to pay escapes the pieces, but repeats that lie far apart do. */
function hasSampleThatShrinks(body: Buffer): boolean {
  for (let piece = 0; piece < SAMPLE_PIECES; piece++) {
    const start = Math.floor(((piece + 0.5) * body.length) / SAMPLE_PIECES);
    body.copy(SAMPLE, piece * SAMPLE_PIECE_BYTES, start, start + SAMPLE_PIECE_BYTES);
  }
  return loadSnappy().compressSync(SAMPLE).length < SAMPLE.length;
}

/** Returns undefined unless `compressed` is a body in Snappy's format. */
export function inflateBody(compressed: Buffer): Buffer | undefined {
  // Snappy allocates whatever its leading varint asks for.
  let length = 0;
  for (const [index, byte] of compressed.subarray(0, 5).entries()) {
    length += (byte & 0x7f) * 0x80 ** index;
    if (byte < 0x80) break;
  }
  if (length > BODY_BYTES_MAX) return undefined;
  try {
    return loadSnappy().uncompressSync(compressed, { asBuffer: true }) as Buffer;
  } catch {
    return undefined;
  }
}
