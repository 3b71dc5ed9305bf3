/** Values on their way into and out of the store, through a transcoder or the default's fast path. */
import { Coding } from '../../format/record.js';
import { CouchbaseError, DecodingFailureError, EncodingFailureError } from '../../format/errors.js';
import { checkBodySize } from '../../format/value.js';
import { type DocumentView, type EncodedValue, StoredRecord } from '../store/index.js';
import { isJson } from '../subdoc/json-validator.js';
import { invalid, show } from './arguments.js';
import { keepDigits } from './stored-numbers.js';
import { TYPED_FLAGS } from './structured-transcoder.js';
import {
  BYTES_FLAGS,
  bytesOf,
  decodeByDefault,
  DefaultTranscoder,
  encodeByDefault,
  formatOf,
  JSON_FLAGS,
  type Transcoder,
} from './transcoders.js';
import { Deferral, type Undecoded } from './deferral.js';

/** What makes a record into a document's content. Undefined stands for the default transcoder. */
export type Decoder = Transcoder | Deferral | undefined;

/** Gives a body as it is, whatever its format. */
export const AS_BYTES = { decode: (bytes: Buffer): Buffer => bytes } as unknown as Transcoder;

const JSON_START: RegExp = /^\s*(?:[[{"]|-?\d|true|false|null)/;

export function checkTranscoder(
  transcoder: Transcoder | undefined,
  method: keyof Transcoder,
): Transcoder | undefined {
  if (transcoder === undefined || typeof transcoder?.[method] === 'function') return transcoder;
  throw invalid('transcoder', 'a Transcoder', transcoder);
}

export function encodeValue(value: unknown, transcoder: Transcoder | undefined): EncodedValue {
  const { body, flags } =
    transcoder === undefined ? encodeByDefault(value) : encodeWith(transcoder, value);
  checkBodySize(body);
  const isKnownJson = transcoder === undefined && flags === JSON_FLAGS;
  return { body, flags, isJson: isKnownJson || holdsJson(body), isShapeable: isKnownJson };
}

/** Encodes what a caller has made of the content of `stored`, with the digits that it did not touch. */
export function encodeEdited(
  value: unknown,
  transcoder: Transcoder | undefined,
  stored: DocumentView | undefined,
): EncodedValue {
  const encoded = encodeValue(value, transcoder);
  // Any other transcoder answers for its own numbers, and may well have read them exactly.
  const isDefault = !transcoder || transcoder.decode === DefaultTranscoder.prototype.decode;
  if (!isDefault || stored === undefined || !isJsonFormat(stored) || !isJsonFormat(encoded)) {
    return encoded;
  }
  const body = keepDigits(`${stored.body}`, `${encoded.body}`);
  // Without these flags, `StructuredTranscoder` would take the document's types for its data.
  const hasTypes = stored.flags === TYPED_FLAGS && Object.hasOwn(Object(value), '$types');
  return { ...encoded, body, flags: hasTypes ? TYPED_FLAGS : encoded.flags };
}

function isJsonFormat(value: EncodedValue): boolean {
  return value.isJson && formatOf(value.flags) === 'json';
}

export function decodeRecord(record: StoredRecord, decoder: Decoder): unknown {
  const { flags } = record;
  if (decoder !== undefined) {
    if (decoder instanceof Deferral) return decoder.take(record);
    return decoder === AS_BYTES && record.hasOwnBody
      ? record.body
      : decodeBody(record.body, flags, decoder);
  }
  if (record.coding === Coding.Shaped) return record.unshape();
  return flags === BYTES_FLAGS && record.hasOwnBody
    ? record.body
    : decodeByDefault(record.body, flags);
}

/** `folder` stands for the record's file if its value is malformed. */
export function decodeLater(
  { value, flags, datatype, coding, codebook }: Undecoded,
  transcoder: Transcoder | undefined,
  folder: string,
): unknown {
  const record = new StoredRecord({ codebooks: { get: () => codebook } });
  record.path = folder;
  record.bytes = record.value = value;
  record.valueLength = value.length;
  record.flags = flags;
  record.datatype = datatype;
  record.coding = coding;
  record.collectionId = codebook?.stored.collectionId ?? 0;
  return decodeRecord(record, transcoder);
}

export function decodeBody(
  bytes: Buffer,
  flags: number,
  transcoder: Transcoder | undefined,
): unknown {
  if (transcoder === undefined) return decodeByDefault(bytes, flags);
  checkTranscoder(transcoder, 'decode');
  try {
    return transcoder.decode(Buffer.from(bytes), flags);
  } catch (cause) {
    if (cause instanceof CouchbaseError) throw cause;
    throw new DecodingFailureError(`the transcoder failed: ${(cause as Error)?.message}`, {
      cause,
    });
  }
}

function encodeWith(transcoder: Transcoder, value: unknown): { body: Buffer; flags: number } {
  checkTranscoder(transcoder, 'encode');
  let encoded: [Buffer, number];
  try {
    encoded = transcoder.encode(value);
  } catch (cause) {
    if (cause instanceof CouchbaseError) throw cause;
    throw new EncodingFailureError(`the transcoder failed: ${(cause as Error)?.message}`, {
      cause,
    });
  }
  const [bytes, flags] = Array.isArray(encoded) ? encoded : [];
  const body = bytesOf(bytes);
  // Bit operators give a negative number when the top flag is set.
  if (body !== undefined && (flags === flags! >>> 0 || flags === (flags! | 0))) {
    return { body, flags: flags >>> 0 };
  }
  throw new EncodingFailureError(
    `a transcoder must return [Buffer, 32-bit flags], not ${show(encoded)}`,
  );
}

/** As in Couchbase, the datatype goes by the bytes and not by the flags. */
function holdsJson(body: string | Buffer): boolean {
  if (typeof body !== 'string') return isJson(body);
  return JSON_START.test(body) && isJson(Buffer.from(body));
}
