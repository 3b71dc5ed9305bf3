import { UnsupportedOperationError } from '../../format/errors.js';
import {
  type CollectionName,
  type DocumentView,
  type Edit,
  type EncodedValue,
  type Mutation,
  type Reader,
  type Target,
  type Writer,
} from '../store/index.js';
import { type CasInput, checkBoolean, checkCas, checkExpiry } from './arguments.js';
import type { BucketContext } from './bucket-context.js';
import type { ConditionalOptions, UpsertOptions } from './options.js';
import type { MutationResult } from './results.js';

/** One collection's documents as stored. The public calls are built on it. */
export class DocumentAccess {
  readonly context: BucketContext;
  readonly collection: CollectionName;
  /** The store's own, or those of a snapshot or a transaction. */
  readonly reader: Reader;
  readonly writer: Writer;

  constructor(
    context: BucketContext,
    collection: CollectionName,
    reader: Reader = context.store.view,
    writer: Writer = context.store.writer,
  ) {
    this.context = context;
    this.collection = collection;
    this.reader = reader;
    this.writer = writer;
  }

  get isIsolated(): boolean {
    return this.reader !== this.context.store.view;
  }

  checkNotIsolated(call: string): void {
    if (this.isIsolated)
      throw new UnsupportedOperationError(`${call} cannot be used in a snapshot or a transaction`);
  }

  /** Gives `read` a reader that no other caller's write changes. */
  async atOneInstant<Result>(read: (reader: Reader) => Promise<Result>): Promise<Result> {
    this.reader.checkOpen();
    if (this.isIsolated) return read(this.reader);
    const snapshot = this.context.store.snapshot();
    try {
      return await read(snapshot);
    } finally {
      snapshot.close();
    }
  }

  /** Turns an `expiry` option into Unix seconds, or 0 for never. */
  expiryOf(expiry: number | Date | undefined): number {
    return checkExpiry(expiry, this.context.store.nowSeconds);
  }

  target(key: string, requires: Target['requires'], cas: CasInput | undefined): Target {
    return { collection: this.collection, key, requires, cas: checkCas(cas) };
  }

  /** An undefined `value` is a removal. */
  mutation(
    key: string,
    requires: Target['requires'],
    value: EncodedValue | undefined,
    options: UpsertOptions,
  ): Mutation {
    return {
      collection: this.collection,
      key,
      requires,
      // As in the SDK, an insert takes no CAS. With one it could never succeed.
      cas: requires === 'absent' ? undefined : checkCas(options.cas),
      value,
      expiry: this.expiryOf(options.expiry),
      preserveExpiry: checkBoolean('preserveExpiry', options.preserveExpiry, false),
    };
  }

  /** `inspect` is given undefined if there is no document, nor a tombstone when that would do. */
  async view<Result>(
    key: string,
    { accessDeleted = false }: { accessDeleted?: boolean },
    inspect: (document: DocumentView | undefined) => Result,
  ): Promise<Result> {
    return this.reader.document(this.collection, key, accessDeleted, inspect);
  }

  /** Runs `edit` once the key's lock, its CAS, any pending write and `requires` allow it. */
  async edit(
    key: string,
    requires: Target['requires'],
    options: ConditionalOptions,
    edit: Edit,
  ): Promise<MutationResult> {
    const { context } = this;
    const target = this.target(key, requires, options.cas);
    return context.mutationResult(await this.writer.edit(target, context.controls(options), edit));
  }
}
