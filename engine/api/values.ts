/** Values on their way into and out of the store, through a transcoder or the default's fast path. */
import { isUtf8 } from 'node:buffer';
import {
  CouchbaseError,
  DecodingFailureError,
  EncodingFailureError,
  ValueTooLargeError,
} from '../../format/errors.js';
import { BODY_BYTES_MAX } from '../../format/limits.js';
import { Datatype } from '../../format/record.js';
import type { EncodedValue } from '../store/document-write.js';
import type { StoredRecord } from '../store/record-reader.js';
import { invalid, show } from './arguments.js';
import {
  asBuffer,
  decodeByDefault,
  encodeByDefault,
  JSON_FLAGS,
  type Transcoder,
} from './transcoders.js';

const JSON_START: RegExp = /^\s*(?:[[{"]|-?\d|true|false|null|$)/;

export function encodeValue(value: unknown, transcoder: Transcoder | undefined): EncodedValue {
  const { body, flags } =
    transcoder === undefined ? encodeByDefault(value) : encodeWith(transcoder, value);
  if (3 * body.length > BODY_BYTES_MAX && Buffer.byteLength(body) > BODY_BYTES_MAX) {
    throw new ValueTooLargeError(
      `a value may have at most ${BODY_BYTES_MAX} bytes (20 MiB), and this one has ${Buffer.byteLength(body)}`,
    );
  }
  const isKnownJson = transcoder === undefined && flags === JSON_FLAGS;
  return { body, flags, datatype: isKnownJson || isJson(body) ? Datatype.Json : Datatype.Raw };
}

export function decodeValue(record: StoredRecord, transcoder: Transcoder | undefined): unknown {
  const { bytes, valueStart, end, flags } = record;
  if (transcoder === undefined) return decodeByDefault(bytes, valueStart, end, flags);
  if (typeof transcoder?.decode !== 'function')
    throw invalid('transcoder', 'a Transcoder', transcoder);
  try {
    return transcoder.decode(Buffer.from(bytes.subarray(valueStart, end)), flags);
  } catch (cause) {
    if (cause instanceof CouchbaseError) throw cause;
    throw new DecodingFailureError(`the transcoder failed: ${(cause as Error)?.message}`, {
      cause,
    });
  }
}

function encodeWith(transcoder: Transcoder, value: unknown): { body: Buffer; flags: number } {
  if (typeof transcoder?.encode !== 'function')
    throw invalid('transcoder', 'a Transcoder', transcoder);
  let encoded: [Buffer, number];
  try {
    encoded = transcoder.encode(value);
  } catch (cause) {
    if (cause instanceof CouchbaseError) throw cause;
    throw new EncodingFailureError(`the transcoder failed: ${(cause as Error)?.message}`, {
      cause,
    });
  }
  const [body, flags] = Array.isArray(encoded) ? encoded : [];
  // Bit operators give a negative number when the top flag is set.
  if (body instanceof Uint8Array && (flags === flags! >>> 0 || flags === (flags! | 0))) {
    return { body: asBuffer(body), flags: flags >>> 0 };
  }
  throw new EncodingFailureError(
    `a transcoder must return [Buffer, 32-bit flags], not ${show(encoded)}`,
  );
}

/** As in Couchbase, the datatype goes by the bytes and not by the flags. */
function isJson(body: string | Buffer): boolean {
  const isText = typeof body === 'string';
  if (!JSON_START.test(isText ? body : body.toString('latin1', 0, 8))) return false;
  if (!isText && !isUtf8(body)) return false;
  try {
    JSON.parse(body.toString());
    return true;
  } catch {
    return false;
  }
}
