import { InvalidArgumentError } from '../../format/errors.js';
import { checkBodySize } from '../../format/value.js';
import type { DocumentView } from '../store/index.js';
import { isJson } from '../subdoc/json-validator.js';
import { invalid } from './arguments.js';
import { changeCounter, type Counting, STRICT_COUNTER } from './counters.js';
import type { DocumentAccess } from './document-access.js';
import { checkDocumentOptions } from './document-options.js';
import type {
  AppendOptions,
  DecrementOptions,
  IncrementOptions,
  PrependOptions,
} from './options.js';
import type { CounterResult, MutationResult } from './results.js';
import { bytesOf, checkText, formatOf } from './transcoders.js';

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
    return this.#count(key, delta, options, 'increment');
  }

  /** Takes `delta` from a counter, which stops at zero. */
  decrement(
    key: string,
    delta: number | bigint,
    options?: DecrementOptions,
  ): Promise<CounterResult> {
    return this.#count(key, delta, options, 'decrement');
  }

  append(
    key: string,
    value: string | Uint8Array | ArrayBuffer,
    options?: AppendOptions,
  ): Promise<MutationResult> {
    return this.#join(key, value, options, (body, added) => [body, added]);
  }

  prepend(
    key: string,
    value: string | Uint8Array | ArrayBuffer,
    options?: PrependOptions,
  ): Promise<MutationResult> {
    return this.#join(key, value, options, (body, added) => [added, body]);
  }

  async #count(
    key: string,
    delta: number | bigint,
    options: IncrementOptions | undefined,
    direction: Counting['direction'],
  ): Promise<CounterResult> {
    const counting = { direction, delta, syntax: STRICT_COUNTER };
    return changeCounter(this.#access, key, counting, checkDocumentOptions(options));
  }

  async #join(
    key: string,
    value: string | Uint8Array | ArrayBuffer,
    options: AppendOptions | undefined,
    order: (body: Buffer, added: Buffer) => Buffer[],
  ): Promise<MutationResult> {
    const given = typeof value === 'string' ? value : bytesOf(value);
    if (given === undefined) throw invalid('the value to add', 'a string or a Buffer', value);
    checkBodySize(given);
    const added = typeof given === 'string' ? Buffer.from(checkText(given)) : Buffer.from(given);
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

/** A string or bytes that only happen to look like JSON just now may go on growing. */
function isJsonContainer({ body, flags, isJson: holdsJson }: DocumentView): boolean {
  if (!holdsJson || formatOf(flags) !== 'json') return false;
  const first = body.find((byte) => byte > 0x20);
  return first === 0x7b || first === 0x5b;
}
