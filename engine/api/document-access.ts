import type { CollectionName } from '../store/catalog.js';
import { DocumentEdit, type Edit } from '../store/document-edit.js';
import { type DocumentView, viewOf } from '../store/document-view.js';
import type { Mutation } from '../store/document-write.js';
import type { Target } from '../store/key-claim.js';
import type { EncodedValue } from '../store/staging.js';
import { type CasInput, checkBoolean, checkCas, checkExpiry } from './arguments.js';
import type { BucketContext } from './bucket-context.js';
import type { ConditionalOptions, UpsertOptions } from './options.js';
import type { MutationResult } from './results.js';

/** One collection's documents as stored. The public calls are built on it. */
export class DocumentAccess {
  readonly context: BucketContext;
  readonly collection: CollectionName;

  constructor(context: BucketContext, collection: CollectionName) {
    this.context = context;
    this.collection = collection;
  }

  /** Turns an `expiry` option into Unix seconds, or 0 for never. */
  expiryOf(expiry: number | Date | undefined): number {
    return checkExpiry(expiry, this.context.store.state.nowSeconds);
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
    const { store } = this.context;
    return store.fetch(this.collection, key, (record, decoy) => {
      if (record === undefined) {
        return accessDeleted
          ? store.lookups.readDeleted(this.collection, key, inspect)
          : inspect(undefined);
      }
      const document = viewOf(record, store.state.vbuckets[record.vbucket]!);
      document.cas = decoy ?? document.cas;
      return inspect(document);
    });
  }

  /** Runs `edit` once the key's lock, its CAS, any pending write and `requires` allow it. */
  async edit(
    key: string,
    requires: Target['requires'],
    options: ConditionalOptions,
    edit: Edit,
  ): Promise<MutationResult> {
    const { context } = this;
    const { store } = context;
    const target = this.target(key, requires, options.cas);
    const task = new DocumentEdit(store, target, context.controls(options), edit);
    const written = store.write(task);
    if (!task.needsSync) return context.mutationResult(await written);
    // The revision that an idle edit answers with may have been written with no durability.
    const durable = written.then(async (revision) => {
      if (task.wasIdle) await store.path.persisted();
      return revision;
    });
    return context.mutationResult(await store.finishBeforeClose(durable));
  }
}
