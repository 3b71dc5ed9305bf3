import { InvalidArgumentError } from '../../format/errors.js';
import { BATCH_OPERATIONS_MAX } from '../../format/limits.js';
import { checkBatchSize, detachMutation, type Mutation, type Target } from '../store/index.js';
import { invalid } from './arguments.js';
import type { BucketContext } from './bucket-context.js';
import { accessOf, type Collection } from './collection.js';
import { checkBatchedOptions, checkCommitOptions } from './document-options.js';
import type { InsertOptions, RemoveOptions, UpsertOptions, WriteOptions } from './options.js';
import type { MutationResult } from './results.js';

/** An operation's own options. Those that say how to write belong to `commit`. */
export type InBatch<Options> = Omit<Options, keyof WriteOptions>;

/**
 * Writes that take effect together or not at all, for readers and after a crash alike. Values are
 * copied as they are added. Adding never throws: `commit` rejects with the first fault.
 */
export class Batch {
  readonly #context: BucketContext;
  #mutations: Mutation[] = [];
  #bytes: number = 0;
  #fault: Error | undefined;

  /** @internal */
  constructor(context: BucketContext) {
    this.#context = context;
  }

  insert<Content>(
    collection: Collection<Content>,
    key: string,
    value: NoInfer<Content>,
    options?: InBatch<InsertOptions>,
  ): this {
    return this.#add(collection, key, 'absent', { value }, options);
  }

  upsert<Content>(
    collection: Collection<Content>,
    key: string,
    value: NoInfer<Content>,
    options?: InBatch<UpsertOptions>,
  ): this {
    return this.#add(collection, key, 'either', { value }, options);
  }

  replace<Content>(
    collection: Collection<Content>,
    key: string,
    value: NoInfer<Content>,
    options?: InBatch<UpsertOptions>,
  ): this {
    return this.#add(collection, key, 'present', { value }, options);
  }

  remove(collection: Collection, key: string, options?: InBatch<RemoveOptions>): this {
    return this.#add(collection, key, 'present', undefined, options);
  }

  /** Gives one result for each operation, in order. A batch is committed once. */
  async commit(options?: WriteOptions): Promise<MutationResult[]> {
    const context = this.#context;
    const { store } = context;
    store.checkOpen();
    if (this.#fault !== undefined) throw this.#fault;
    const controls = context.controls(checkCommitOptions(options));
    const mutations = this.#mutations;
    this.#spoil(new InvalidArgumentError('commit was already called on this batch'));
    if (mutations.length === 0) return [];
    const revisions = await store.writer.batch(mutations, controls);
    return revisions.map(context.mutationResult);
  }

  #add(
    collection: Collection,
    key: string,
    requires: Target['requires'],
    content: { value: unknown } | undefined,
    options: UpsertOptions | undefined,
  ): this {
    if (this.#fault !== undefined) return this;
    try {
      const access = accessOf(collection);
      if (access?.context !== this.#context) {
        throw invalid('the first argument', "a collection of the batch's bucket", collection);
      }
      access.checkNotIsolated('a batch');
      const given = checkBatchedOptions(options);
      if (content === undefined && 'throwIfMissing' in given && given.throwIfMissing === false) {
        throw new InvalidArgumentError(
          'throwIfMissing cannot be false in a batch, whose writes take effect all or not at all',
        );
      }
      if (this.#mutations.length === BATCH_OPERATIONS_MAX) {
        throw new InvalidArgumentError(
          `a batch may have at most ${BATCH_OPERATIONS_MAX} operations`,
        );
      }
      const value = content && access.encode(content.value, given.transcoder);
      checkBatchSize(
        (this.#bytes += value?.shaped?.textBytes ?? Buffer.byteLength(value?.body ?? '')),
      );
      const mutation = access.mutation(key, requires, value, given);
      detachMutation(mutation);
      this.#mutations.push(mutation);
    } catch (error) {
      this.#spoil(error as Error);
    }
    return this;
  }

  #spoil(fault: Error): void {
    this.#fault = fault;
    this.#mutations = [];
  }
}
