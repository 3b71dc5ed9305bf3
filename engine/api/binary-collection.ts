import { checkBodySize } from '../../format/value.js';
import { invalid } from './arguments.js';
import type { Counting } from './calls/counters.js';
import { ON_COLLECTION } from './calls/table.js';
import { withCount } from './counts.js';
import type { CollectionRoute } from './route.js';
import { checkDocumentOptions } from './document-options.js';
import type {
  AppendOptions,
  DecrementOptions,
  IncrementOptions,
  PrependOptions,
} from './options.js';
import type { CounterResult, MutationResult } from './results.js';
import { bytesOf, checkText } from './transcoders.js';
import { traceCalls } from './tracing.js';

/** Counters, and values that grow at either end. Each call is one atomic step. */
export class BinaryCollection {
  readonly #route: CollectionRoute;

  static {
    traceCalls<BinaryCollection>(
      'BinaryCollection',
      this.prototype,
      (handle) => handle.#route.subject,
      { increment: 'key', decrement: 'key', append: 'key', prepend: 'key' },
    );
  }

  /** @internal */
  constructor(route: CollectionRoute) {
    this.#route = route;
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
    return this.#join(key, value, options, 'end');
  }

  prepend(
    key: string,
    value: string | Uint8Array | ArrayBuffer,
    options?: PrependOptions,
  ): Promise<MutationResult> {
    return this.#join(key, value, options, 'start');
  }

  async #count(
    key: string,
    delta: number | bigint,
    options: IncrementOptions | undefined,
    direction: Counting['direction'],
  ): Promise<CounterResult> {
    this.#route.checkHasNoSchema(direction);
    const counting: Counting = { direction, delta, syntax: 'strict' };
    const given = checkDocumentOptions(options);
    const { result, count } = await this.#route.call(
      ON_COLLECTION.changeCounter,
      key,
      counting,
      given,
    );
    return withCount(result, count);
  }

  async #join(
    key: string,
    value: string | Uint8Array | ArrayBuffer,
    options: AppendOptions | undefined,
    at: 'start' | 'end',
  ): Promise<MutationResult> {
    this.#route.checkHasNoSchema('adding bytes');
    const given = typeof value === 'string' ? value : bytesOf(value);
    if (given === undefined) throw invalid('the value to add', 'a string or a Buffer', value);
    checkBodySize(given);
    const added = typeof given === 'string' ? Buffer.from(checkText(given)) : Buffer.from(given);
    return this.#route.call(ON_COLLECTION.join, key, added, at, checkDocumentOptions(options));
  }
}
