/** The ways to read a foreign key or value. Each throws the reason if the bytes do not fit it. */
import { isUtf8 } from 'node:buffer';
import { BYTES_FLAGS, checkText, JSON_FLAGS, STRING_FLAGS } from '../../api/transcoders.js';
import { isJson } from '../../subdoc/json-validator.js';
import { BadInputError } from '../errors.js';
import type { RawValue } from '../raw-value.js';
import { exactJson, type OnChange } from './exact-json.js';
import type { Pair } from './foreign-store.js';
import type { MigrationOptions } from './migration.js';

export interface Encoding<Result> {
  readonly name: string;
  read(pair: Pair, onChange: OnChange): Result;
}

export interface ValueEncoding extends Encoding<RawValue> {
  /** Whether a value that fits is unlikely to have been written in one of the later encodings. */
  isTypical(value: Buffer): boolean;
}

type Readers<Result> = Record<string, Encoding<Result>['read']>;

function demand(condition: boolean, reason: string): asserts condition {
  if (!condition) throw new BadInputError(reason);
}

function utf8(bytes: Buffer): Buffer {
  demand(isUtf8(bytes), 'it is not UTF-8');
  return bytes;
}

const KEY_READERS = {
  utf8: ({ key }) => utf8(key).toString(),
  hex: ({ key }) => key.toString('hex'),
  json: ({ database, key }) => exactJson(database.decodeKey!(key), () => {}),
  uint32({ key }) {
    demand(key.length === 4, 'it does not have 4 bytes');
    return String(key.readUInt32LE());
  },
  // These two never mix in a database, where the number 1 and the string "1" would be one key.
  strings({ database, key }) {
    const decoded = database.decodeKey!(key);
    demand(typeof decoded === 'string', 'it is not a string');
    return decoded;
  },
  'JSON text'({ database, key }) {
    const decoded = database.decodeKey!(key);
    demand(typeof decoded !== 'string', 'it is a string, unlike the keys before it');
    return exactJson(decoded, () => {});
  },
} satisfies Readers<string>;

const VALUE_READERS = {
  msgpack({ database, value }, onChange) {
    const decoded = unpack(database.unpack!, value);
    if (decoded instanceof Uint8Array) return { body: Buffer.from(decoded), flags: BYTES_FLAGS };
    return typeof decoded === 'string'
      ? { body: Buffer.from(checkText(decoded)), flags: STRING_FLAGS }
      : { body: Buffer.from(exactJson(decoded, onChange)), flags: JSON_FLAGS };
  },
  json({ value }) {
    demand(isJson(value), 'it is not JSON');
    return { body: value, flags: JSON_FLAGS };
  },
  string: ({ value }) => ({ body: utf8(value), flags: STRING_FLAGS }),
  binary: ({ value }) => ({ body: value, flags: BYTES_FLAGS }),
  // A version before an LMDB value may pass for UTF-8, but hardly without a NUL.
  text({ value }) {
    demand(!value.includes(0), 'it is not text');
    return { body: utf8(value), flags: STRING_FLAGS };
  },
} satisfies Readers<RawValue>;

/** The byte of "5" is 53 in MessagePack, a number in JSON, and a string as text. */
const IS_TYPICAL: Record<keyof typeof VALUE_READERS, ValueEncoding['isTypical']> = {
  msgpack: (value) => !isPlainText(value),
  json: (value) => /^\s*["[{]/.test(value.toString()),
  string: isPlainText,
  text: isPlainText,
  binary: (value) => !isPlainText(value),
};

function isPlainText(value: Buffer): boolean {
  return isUtf8(value) && !/[^\P{Cc}\t\r\n]/u.test(value.toString());
}

function unpack(decode: (bytes: Buffer) => unknown, value: Buffer): unknown {
  demand(value.length > 0, 'it is empty');
  try {
    return decode(value);
  } catch {
    throw new BadInputError('it is not MessagePack');
  }
}

/** Those to try on a database, the likeliest first. */
export function keyEncodings({ from, keyEncoding }: MigrationOptions): Encoding<string>[] {
  const usual = from === 'level' ? (['utf8'] as const) : (['strings', 'JSON text'] as const);
  return (keyEncoding ? [keyEncoding] : usual).map((name) => ({ name, read: KEY_READERS[name] }));
}

/** Binary LMDB values must be asked for, as they may as well be compressed, versioned or damaged. */
export function valueEncodings({ from, valueEncoding }: MigrationOptions): ValueEncoding[] {
  const usual =
    from === 'level'
      ? (['json', 'string', 'binary'] as const)
      : (['msgpack', 'json', 'text'] as const);
  const names = valueEncoding ? [valueEncoding] : usual;
  return names.map((name) => ({ name, read: VALUE_READERS[name], isTypical: IS_TYPICAL[name] }));
}
