/** A counter is an unsigned 64-bit number, stored as decimal text. */
import { DeltaInvalidError } from '../../../format/errors.js';
import { notFound } from '../../store/index.js';
import { skipSpace } from '../../subdoc/json-bytes.js';
import { invalid } from '../arguments.js';
import type { DocumentAccess } from '../document-access.js';
import type { IncrementOptions } from '../options.js';
import type { MutationResult } from '../results.js';

export interface Counting {
  direction: 'increment' | 'decrement';
  delta: number | bigint;
  syntax: keyof typeof SYNTAXES;
}

/** Each matches the start of a document that counts as a counter, and captures its digits. */
const SYNTAXES = {
  /** Nothing but the number, since the new count takes the place of the whole document. */
  strict: /^[\t-\r ]*\+?0*(\d{1,20})[\t-\r ]*$/,
  /** As Couchbase Server reads a counter: whatever follows white space after the digits is dropped. */
  couchbase: /^[\t-\r ]*\+?0*(\d{1,20})(?:[\t-\r ]|$)/,
} as const;

const COUNTER_RANGE: bigint = 2n ** 64n;
const COUNTER_TEXT_BYTES_MAX: number = 1024;

export async function changeCounter(
  access: DocumentAccess,
  key: string,
  { direction, delta, syntax }: Counting,
  options: IncrementOptions,
): Promise<{ result: MutationResult; count: bigint }> {
  const step = checkCount('delta', delta);
  const initial =
    options.initial === undefined ? undefined : checkCount('initial', options.initial);
  const expiry = access.expiryOf(options.expiry);
  let count = 0n;
  const result = await access.edit(key, 'either', options, (current) => {
    if (current !== undefined)
      count = next(counterIn(key, current.body, SYNTAXES[syntax]), direction, step);
    else if (initial !== undefined) count = initial;
    else throw notFound(key);
    const value = { body: `${count}`, flags: current?.flags ?? 0, isJson: true };
    return { value, expiry, preserveExpiry: true };
  });
  return { result, count };
}

function next(count: bigint, direction: Counting['direction'], step: bigint): bigint {
  if (direction === 'increment') return (count + step) % COUNTER_RANGE;
  return count > step ? count - step : 0n;
}

function checkCount(name: string, value: number | bigint): bigint {
  const count = Number.isSafeInteger(value) ? BigInt(value) : value;
  if (typeof count === 'bigint' && count >= 0n && count < COUNTER_RANGE) return count;
  throw invalid(name, 'a whole number from 0 to 2^53 - 1, or a bigint below 2^64', value);
}

function counterIn(key: string, body: Buffer, syntax: RegExp): bigint {
  const text = body.toString('latin1', 0, COUNTER_TEXT_BYTES_MAX);
  const hasMore = skipSpace(body, text.length) < body.length;
  const match = syntax.exec(hasMore ? `${text}…` : text);
  if (match !== null && BigInt(match[1]!) < COUNTER_RANGE) return BigInt(match[1]!);
  throw new DeltaInvalidError(
    `document ${JSON.stringify(key)} is not a counter: it must hold a whole number from 0 to 2^64 - 1, and nothing else`,
  );
}
