/** `bucket.transaction()`. */
import { TRANSACTION_MS_MAX, type Transaction as StoreTransaction } from '../store/index.js';
import { checkSignal, invalid } from './arguments.js';
import type { BucketContext } from './bucket-context.js';
import { type Collection, isolatedCollection } from './collection.js';
import { CALL_OPTION_NAMES, type OptionsCheck, optionsCheck } from './option-names.js';
import type { WriteOptions } from './options.js';
import type { AnyContent } from './results.js';

export interface TransactionOptions extends Omit<WriteOptions, 'waitIfBusy'> {
  /** Milliseconds for all of its runs and waits: 15,000 by default, and at most 300,000. */
  timeout?: number;
  /** Calls it off, unless it is being written already. It then rejects with the signal's reason. */
  signal?: AbortSignal;
}

/** A collection's calls, but for locks, replica reads and changes to indexes. */
export type TransactionCollection<Content = AnyContent> = Omit<
  Collection<Content>,
  | 'getAndLock'
  | 'unlock'
  | 'createIndex'
  | 'dropIndex'
  | `${'get' | 'lookupIn'}${'AnyReplica' | 'AllReplicas'}`
>;

const checkTransactionOptions: OptionsCheck = optionsCheck('transaction', {
  durabilityLevel: true,
  durabilityPersistTo: true,
  durabilityReplicateTo: true,
  signal: true,
  ...CALL_OPTION_NAMES,
});

/** What a transaction's function is given. It is good only until that function returns. */
export class Transaction {
  readonly #context: BucketContext;
  readonly #transaction: StoreTransaction;

  /** @internal */
  constructor(context: BucketContext, transaction: StoreTransaction) {
    this.#context = context;
    this.#transaction = transaction;
  }

  /** Takes a collection of the bucket, or its name: `orders`, or `shop.orders` with its scope. */
  collection<Content = AnyContent>(
    collection: Collection<Content> | string,
  ): TransactionCollection<Content> {
    return isolatedCollection(this.#context, collection, this.#transaction, this.#transaction);
  }

  defaultCollection<Content = AnyContent>(): TransactionCollection<Content> {
    return this.collection('_default');
  }
}

export function runTransaction<Result>(
  context: BucketContext,
  work: (transaction: Transaction) => Result | Promise<Result>,
  options: TransactionOptions | undefined,
): Promise<Result> {
  if (typeof work !== 'function') throw invalid('the transaction', 'a function', work);
  const given = checkTransactionOptions(options);
  const controls = context.controls(given);
  if (controls.timeoutMs! > TRANSACTION_MS_MAX)
    throw invalid('timeout', `at most ${TRANSACTION_MS_MAX} ms for a transaction`, given.timeout);
  return context.store.transactions.run(
    (transaction) => work(new Transaction(context, transaction)),
    controls,
    checkSignal(given.signal),
  );
}
