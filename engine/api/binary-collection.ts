import { DeltaInvalidError, InvalidArgumentError } from '../../format/errors.js';
import { checkBodySize } from '../../format/value.js';
import type { DocumentView } from '../store/document-view.js';
import { notFound } from '../store/key-claim.js';
import { isJson } from '../subdoc/json-validator.js';
import { invalid } from './arguments.js';
import { withCount } from './counts.js';
import type { DocumentAccess } from './document-access.js';
import { checkDocumentOptions } from './document-options.js';
import type {
  AppendOptions,
  DecrementOptions,
  IncrementOptions,
  PrependOptions,
} from './options.js';
import type { CounterResult, MutationResult } from './results.js';
import { checkText, formatOf } from './transcoders.js';

const COUNTER_RANGE: bigint = 2n ** 64n;
/** As C's `strtoull` reads it, but with no minus sign, and nothing else straight after the digits. */
const COUNTER: RegExp = /^[\t-\r ]*\+?0*(\d{1,20})(?:[\t-\r ]|$)/;
const COUNTER_TEXT_BYTES_MAX: number = 1024;

/** Counters, and values that grow at either end. Each call is one atomic step. */
export class BinaryCollection {
  readonly #access: DocumentAccess;

  /** @internal */
  constructor(access: DocumentAccess) {
    this.#access = access;
  }

  /** Adds `delta` to an unsigned 64-bit counter, which wraps round. */
  increment(
    key: string,
    delta: number | bigint,
    options?: IncrementOptions,
  ): Promise<CounterResult> {
    return this.#count(key, delta, options, (count, step) => (count + step) % COUNTER_RANGE);
  }

  /** Takes `delta` from a counter, which stops at zero. */
  decrement(
    key: string,
    delta: number | bigint,
    options?: DecrementOptions,
  ): Promise<CounterResult> {
    return this.#count(key, delta, options, (count, step) => (count > step ? count - step : 0n));
  }

  append(
    key: string,
    value: string | Uint8Array,
    options?: AppendOptions,
  ): Promise<MutationResult> {
    return this.#join(key, value, options, (body, added) => [body, added]);
  }

  prepend(
    key: string,
    value: string | Uint8Array,
    options?: PrependOptions,
  ): Promise<MutationResult> {
    return this.#join(key, value, options, (body, added) => [added, body]);
  }

  async #count(
    key: string,
    delta: number | bigint,
    options: IncrementOptions | undefined,
    next: (count: bigint, step: bigint) => bigint,
  ): Promise<CounterResult> {
    const given = checkDocumentOptions(options);
    const step = checkCount('delta', delta);
    const initial = given.initial === undefined ? undefined : checkCount('initial', given.initial);
    const expiry = this.#access.expiryOf(given.expiry);
    let count = 0n;
    const result = await this.#access.edit(key, 'either', given, (current) => {
      if (current !== undefined) count = next(counterIn(key, current.body), step);
      else if (initial !== undefined) count = initial;
      else throw notFound(key);
      const value = { body: `${count}`, flags: current?.flags ?? 0, isJson: true };
      return { value, expiry, preserveExpiry: true };
    });
    return withCount(result, count);
  }

  async #join(
    key: string,
    value: string | Uint8Array,
    options: AppendOptions | undefined,
    order: (body: Buffer, added: Buffer) => Buffer[],
  ): Promise<MutationResult> {
    if (typeof value !== 'string' && !(value instanceof Uint8Array)) {
      throw invalid('the value to add', 'a string or a Buffer', value);
    }
    checkBodySize(value);
    const added = typeof value === 'string' ? Buffer.from(checkText(value)) : Buffer.from(value);
    return this.#access.edit(key, 'present', checkDocumentOptions(options), (current) => {
      if (isJsonContainer(current!)) {
        throw new InvalidArgumentError(
          `document ${JSON.stringify(key)} is a JSON object or array, which added bytes would spoil: use mutateIn`,
        );
      }
      const body = Buffer.concat(order(current!.body, added));
      const joined = { body, flags: current!.flags, isJson: isJson(body) };
      return { value: joined, expiry: 0, preserveExpiry: true };
    });
  }
}

function checkCount(name: string, value: number | bigint): bigint {
  const count = Number.isSafeInteger(value) ? BigInt(value) : value;
  if (typeof count === 'bigint' && count >= 0n && count < COUNTER_RANGE) return count;
  throw invalid(name, 'a whole number from 0 to 2^53 - 1, or a bigint below 2^64', value);
}

function counterIn(key: string, body: Buffer): bigint {
  const text = body.toString('latin1', 0, COUNTER_TEXT_BYTES_MAX);
  const match = COUNTER.exec(body.length > text.length ? `${text}…` : text);
  if (match !== null && BigInt(match[1]!) < COUNTER_RANGE) return BigInt(match[1]!);
  throw new DeltaInvalidError(
    `document ${JSON.stringify(key)} is not a counter: it must hold a whole number from 0 to 2^64 - 1`,
  );
}

/** A string or bytes that only happen to look like JSON just now may go on growing. */
function isJsonContainer({ body, flags, isJson: holdsJson }: DocumentView): boolean {
  if (!holdsJson || formatOf(flags) !== 'json') return false;
  const first = body.find((byte) => byte > 0x20);
  return first === 0x7b || first === 0x5b;
}
