/** How values become bytes and flags, and back. The flags are those of every Couchbase SDK. */
import { types } from 'node:util';
import { DecodingFailureError, EncodingFailureError } from '../../format/errors.js';
import { show } from './arguments.js';
import { toJson } from './json-encoding.js';

export const JSON_FLAGS: number = 0x0200_0000;
export const BYTES_FLAGS: number = 0x0300_0002;
export const STRING_FLAGS: number = 0x0400_0004;

export interface Transcoder {
  /** Returns the bytes to store, and 32 bits of flags to store beside them. */
  encode(value: unknown): [Buffer, number];
  /** `bytes` is a copy that the transcoder may keep. */
  decode(bytes: Buffer, flags: number): unknown;
}

type Format = 'json' | 'bytes' | 'string' | 'unknown';

/** The top byte names the format. Older SDKs left it zero and used the low byte. */
export function formatOf(flags: number): Format {
  const common = flags >>> 24;
  if (common === 0) {
    const legacy = flags & 0xff;
    return legacy === 0 ? 'json' : legacy === 2 ? 'bytes' : legacy === 4 ? 'string' : 'unknown';
  }
  return common === 2 ? 'json' : common === 3 ? 'bytes' : common === 4 ? 'string' : 'unknown';
}

/** Bytes stay bytes, a string is its UTF-8, and anything else is JSON text. */
export function encodeByDefault(value: unknown): { body: string | Buffer; flags: number } {
  const bytes = bytesOf(value);
  if (bytes !== undefined) return { body: bytes, flags: BYTES_FLAGS };
  if (typeof value === 'string') return { body: checkText(value), flags: STRING_FLAGS };
  return { body: toJson(value), flags: JSON_FLAGS };
}

export function decodeByDefault(bytes: Buffer, flags: number): unknown {
  const format = formatOf(flags);
  if (format === 'string') return bytes.toString();
  if (format === 'json') {
    try {
      return JSON.parse(bytes.toString());
    } catch {
      // As in the SDK, what claims to be JSON and is not comes back as bytes.
    }
  }
  return Buffer.from(bytes);
}

/** A Buffer over the bytes of a Uint8Array or an ArrayBuffer of any realm, and else undefined. */
export function bytesOf(value: unknown): Buffer | undefined {
  // Plain objects are the usual case, and this is far cheaper than the tests below.
  if (typeof value !== 'object' || value === null || !('byteLength' in value)) return undefined;
  if (Buffer.isBuffer(value)) return value;
  try {
    if (types.isAnyArrayBuffer(value)) return Buffer.from(value, 0, value.byteLength);
    if (types.isUint8Array(value)) return Buffer.from(value.buffer, value.byteOffset, value.length);
  } catch (cause) {
    throw new EncodingFailureError('the ArrayBuffer has been transferred, and has no bytes left', {
      cause,
    });
  }
  return undefined;
}

export function checkText(text: string): string {
  if (text.isWellFormed()) return text;
  throw new EncodingFailureError('the string contains a lone surrogate, which UTF-8 cannot hold');
}

/** What every call uses unless it is given another transcoder. */
export class DefaultTranscoder implements Transcoder {
  encode(value: unknown): [Buffer, number] {
    const { body, flags } = encodeByDefault(value);
    return [typeof body === 'string' ? Buffer.from(body) : body, flags];
  }

  decode(bytes: Buffer, flags: number): unknown {
    return decodeByDefault(bytes, flags);
  }
}

/** Stores and returns bytes only. */
export class RawBinaryTranscoder implements Transcoder {
  encode(value: unknown): [Buffer, number] {
    const bytes = bytesOf(value);
    if (bytes === undefined) throw wrongValue(this, 'a Buffer', value);
    return [bytes, BYTES_FLAGS];
  }

  decode(bytes: Buffer, flags: number): Buffer {
    return expectFormat(this, 'bytes', bytes, flags);
  }
}

/** Stores and returns strings only. */
export class RawStringTranscoder implements Transcoder {
  encode(value: unknown): [Buffer, number] {
    if (typeof value !== 'string') throw wrongValue(this, 'a string', value);
    return [Buffer.from(checkText(value)), STRING_FLAGS];
  }

  decode(bytes: Buffer, flags: number): string {
    return expectFormat(this, 'string', bytes, flags).toString();
  }
}

/** Stores JSON text as it is given, and returns its bytes unparsed. */
export class RawJsonTranscoder implements Transcoder {
  encode(value: unknown): [Buffer, number] {
    if (typeof value === 'string') return [Buffer.from(checkText(value)), JSON_FLAGS];
    const bytes = bytesOf(value);
    if (bytes !== undefined) return [bytes, JSON_FLAGS];
    throw wrongValue(this, 'a string or a Buffer', value);
  }

  decode(bytes: Buffer, flags: number): Buffer {
    return expectFormat(this, 'json', bytes, flags);
  }
}

function wrongValue(transcoder: Transcoder, expected: string, value: unknown): Error {
  return new EncodingFailureError(
    `${transcoder.constructor.name} takes ${expected}, not ${show(value)}`,
  );
}

function expectFormat(
  transcoder: Transcoder,
  format: Format,
  bytes: Buffer,
  flags: number,
): Buffer {
  if (formatOf(flags) === format) return bytes;
  throw new DecodingFailureError(
    `${transcoder.constructor.name} cannot read a document whose format is ${formatOf(flags)}`,
  );
}
