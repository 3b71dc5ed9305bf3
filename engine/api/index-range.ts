/** Turns the values and the bounds of an index read into a range of entries. */
import { types } from 'node:util';
import { InvalidArgumentError } from '../../format/errors.js';
import { encodeScalar, isScalar } from '../../format/order/index-entry.js';
import { SORT_KEY_BYTES_MAX } from '../../format/order/sort-key.js';
import { BEYOND, type Bound, type KeyRange, type LiveIndex } from '../store/index.js';
import { invalid } from './arguments.js';
import { plainBigInt } from './structured-transcoder.js';

/** A Date or a BigInt stands for what a document holds in its place. */
export type IndexValue = null | boolean | number | string | Date | bigint;

/** A value for the first field, or one for each of the leading fields. */
export type IndexKey = IndexValue | readonly IndexValue[];

/** They bound the first field that the read gives no value for. */
export interface IndexBounds {
  gt?: IndexValue;
  gte?: IndexValue;
  lt?: IndexValue;
  lte?: IndexValue;
}

const CURSOR: RegExp = /^[\w-]{2,2731}$/;

/** The range of entries, and the number of fields that it has values or bounds for. */
export function indexRange(
  key: IndexKey | undefined,
  { gt, gte, lt, lte }: IndexBounds,
  after: string | undefined,
  reverse: boolean,
): { range: KeyRange; fields: number } {
  const values: IndexValue[] = Array.isArray(key) ? [...key] : key === undefined ? [] : [key];
  if (Array.isArray(key) && key.length === 0)
    throw new InvalidArgumentError(
      'the list of values to find is empty: pass undefined to find all',
    );
  if ((gt !== undefined && gte !== undefined) || (lt !== undefined && lte !== undefined))
    throw new InvalidArgumentError('give at most one of gt and gte, and one of lt and lte');
  const prefix = values.map((value) => encoded('a value to find', value)).join('');
  const [low, high] = [gt === undefined ? gte : gt, lt === undefined ? lte : lt];
  const fields = values.length + (low === undefined && high === undefined ? 0 : 1);
  const lower =
    low === undefined ? '' : encoded('gt or gte', low) + (gt === undefined ? '' : BEYOND);
  const upper =
    high === undefined ? BEYOND : encoded('lt or lte', high) + (lt === undefined ? BEYOND : '');
  const range = { lower: boundAt(prefix + lower), upper: boundAt(prefix + upper) };
  return {
    range: after === undefined ? range : narrowed(range, cursorBytes(after), reverse),
    fields,
  };
}

/** The tuple that these values make, if they are all the fields of a unique index and none is null. */
export function uniqueTuple({ isUnique, paths }: LiveIndex, key: IndexKey): string | undefined {
  const values: readonly IndexValue[] = Array.isArray(key) ? key : [key];
  if (!isUnique || values.length !== paths.length) return undefined;
  let tuple = '';
  for (const value of values) {
    if (value === null) return undefined;
    tuple += encoded('a value to find', value);
  }
  return tuple;
}

/** What is left of a range after a key, which may lie outside it. */
export function narrowed(range: KeyRange, key: Buffer, reverse: boolean): KeyRange {
  const after = { key, isExclusive: true };
  if (reverse) return key.compare(range.upper.key) <= 0 ? { ...range, upper: after } : range;
  return key.compare(range.lower.key) >= 0 ? { ...range, lower: after } : range;
}

function encoded(name: string, value: IndexValue): string {
  if (typeof value === 'bigint') return encodeScalar(plainBigInt(value));
  const scalar = types.isDate(value) ? (value.toJSON() ?? NaN) : value;
  if (isScalar(scalar) && !Number.isNaN(scalar)) return encodeScalar(scalar);
  throw invalid(name, 'null, a boolean, a number, a string, a Date or a BigInt', value);
}

/** No entry ends with its tuple, or is as long as a bound that is cut. So none equals a bound. */
function boundAt(bytes: string): Bound {
  return { key: Buffer.from(bytes.slice(0, SORT_KEY_BYTES_MAX), 'latin1'), isExclusive: false };
}

function cursorBytes(cursor: string): Buffer {
  const bytes =
    typeof cursor === 'string' && CURSOR.test(cursor)
      ? Buffer.from(cursor, 'base64url')
      : undefined;
  // An entry starts with the tag of a value.
  if (bytes !== undefined && bytes[0]! >= 1 && bytes[0]! <= 5) return bytes;
  throw invalid('after', 'the cursor of a row', cursor);
}
