import { InvalidArgumentError, UnsupportedOperationError } from '../../format/errors.js';
import { BATCH_OPERATIONS_MAX } from '../../format/limits.js';
import {
  checkBatchSize,
  checkKey,
  type EncodedValue,
  type Mutation,
  type Target,
} from '../store/index.js';
import { unixSeconds } from '../../wal/io/clock.js';
import { checkBoolean, checkCas, checkExpiry, invalid } from './arguments.js';
import type { Route } from './route.js';
import { type Collection, routeOf } from './collection.js';
import { checkBatchedOptions, checkCommitOptions } from './document-options.js';
import type { InsertOptions, RemoveOptions, UpsertOptions, WriteOptions } from './options.js';
import type { MutationResult } from './results.js';
import { ON_BUCKET } from './calls/table.js';
import { traceCalls } from './tracing.js';
import { about } from './failures.js';

/** An operation's own options. Those that say how to write belong to `commit`. */
export type InBatch<Options> = Omit<Options, keyof WriteOptions>;

/**
 * Writes that take effect together or not at all, for readers and after a crash alike. Values are
 * copied as they are added. Adding never throws: `commit` rejects with the first fault. An
 * `expiry` starts to count when its write is added.
 */
export class Batch {
  readonly #route: Route;
  #writes: Mutation[] = [];
  #bytes: number = 0;
  /** Of the values whose schemas have to wait. They never reject. */
  readonly #checks: Promise<void>[] = [];
  #fault: Error | undefined;

  static {
    traceCalls<Batch>('Batch', this.prototype, (handle) => ({ folder: handle.#route.folder }), {
      commit: true,
    });
  }

  /** @internal */
  constructor(route: Route) {
    this.#route = route;
  }

  insert<Content, Input = Content>(
    collection: Collection<Content, Input>,
    key: string,
    value: NoInfer<Input>,
    options?: InBatch<InsertOptions>,
  ): this {
    return this.#add(collection, key, 'absent', { value }, options);
  }

  upsert<Content, Input = Content>(
    collection: Collection<Content, Input>,
    key: string,
    value: NoInfer<Input>,
    options?: InBatch<UpsertOptions>,
  ): this {
    return this.#add(collection, key, 'either', { value }, options);
  }

  replace<Content, Input = Content>(
    collection: Collection<Content, Input>,
    key: string,
    value: NoInfer<Input>,
    options?: InBatch<UpsertOptions>,
  ): this {
    return this.#add(collection, key, 'present', { value }, options);
  }

  remove(collection: Collection, key: string, options?: InBatch<RemoveOptions>): this {
    return this.#add(collection, key, 'present', undefined, options);
  }

  /** Gives one result for each operation, in order. A batch is committed once. */
  async commit(options?: WriteOptions): Promise<MutationResult[]> {
    if (this.#checks.length > 0) await Promise.all(this.#checks);
    this.#route.checkOpen();
    if (this.#fault !== undefined) throw this.#fault;
    const given = checkCommitOptions(options);
    const writes = this.#writes;
    this.#spoil(new InvalidArgumentError('commit was already called on this batch'));
    return this.#route.call(ON_BUCKET.batch, writes, given);
  }

  #add(
    collection: Collection,
    key: string,
    requires: Target['requires'],
    content: { value: unknown } | undefined,
    options: UpsertOptions | undefined,
  ): this {
    if (this.#fault !== undefined) return this;
    const own = routeOf(collection);
    const spoil = (error: unknown): void =>
      this.#spoil(
        this.#fault ?? ((own === undefined ? error : about(error, own.collection, key)) as Error),
      );
    try {
      if (own?.route !== this.#route) {
        throw invalid('the first argument', "a collection of the batch's bucket", collection);
      }
      if (own.isolation !== undefined)
        throw new UnsupportedOperationError(
          'a batch cannot be used in a snapshot or a transaction',
        );
      const given = checkBatchedOptions(options);
      if (content === undefined && 'throwIfMissing' in given && given.throwIfMissing === false) {
        throw new InvalidArgumentError(
          'throwIfMissing cannot be false in a batch, whose writes take effect all or not at all',
        );
      }
      if (this.#writes.length === BATCH_OPERATIONS_MAX) {
        throw new InvalidArgumentError(
          `a batch may have at most ${BATCH_OPERATIONS_MAX} operations`,
        );
      }
      checkKey(key);
      const { transcoder } = given;
      const write: Mutation = {
        collection: own.collection,
        key,
        requires,
        cas: requires === 'absent' ? undefined : checkCas(given.cas),
        value: undefined,
        expiry: checkExpiry(given.expiry, () => unixSeconds(this.#route.runtime.clock)),
        preserveExpiry: checkBoolean('preserveExpiry', given.preserveExpiry, false),
      };
      this.#writes.push(write);
      const checked = content && own.validated(key, content.value);
      const fill = ([value]: [unknown]): void => this.#fill(write, own.encode(value, transcoder));
      if (checked instanceof Promise) this.#checks.push(checked.then(fill).catch(spoil));
      else if (checked !== undefined) fill(checked);
    } catch (error) {
      spoil(error);
    }
    return this;
  }

  #fill(write: Mutation, value: EncodedValue): void {
    checkBatchSize((this.#bytes += value.shaped?.textBytes ?? Buffer.byteLength(value.body)));
    if (typeof value.body === 'object' && value.shaped === undefined)
      value.body = Buffer.from(value.body);
    write.value = value;
  }

  #spoil(fault: Error): void {
    this.#fault = fault;
    this.#writes = [];
  }
}
