/** `bucket.transaction()`. */
import type { Kept } from './calls/call.js';
import type { Isolation } from './calls/isolation.js';
import { ON_BUCKET } from './calls/table.js';
import { checkSignal, invalid } from './arguments.js';
import type { Route } from './route.js';
import { type Collection, isolatedCollection } from './collection.js';
import { CALL_OPTION_NAMES, type OptionsCheck, optionsCheck } from './option-names.js';
import type { WriteOptions } from './options.js';
import type { AnyContent } from './results.js';
import type { CollectionOptions } from './collection-options.js';

export interface TransactionOptions extends Omit<WriteOptions, 'waitIfBusy'> {
  /** Milliseconds for all of its runs and waits: 15,000 by default, and at most 300,000. */
  timeout?: number;
  /** Calls it off, unless it is being written already. It then rejects with the signal's reason. */
  signal?: AbortSignal;
}

/** A collection's calls, but for locks, replica reads and changes to indexes. */
export type TransactionCollection<Content = AnyContent, Input = Content> = Omit<
  Collection<Content, Input>,
  | 'getAndLock'
  | 'unlock'
  | 'createIndex'
  | 'dropIndex'
  | `${'get' | 'lookupIn'}${'AnyReplica' | 'AllReplicas'}`
>;

const checkTransactionOptions: OptionsCheck = optionsCheck('transaction', {
  durable: true,
  durabilityLevel: true,
  durabilityPersistTo: true,
  durabilityReplicateTo: true,
  signal: true,
  ...CALL_OPTION_NAMES,
});

/** What a transaction's function is given. It is good only until that function returns. */
export class Transaction {
  readonly #route: Route;
  readonly #transaction: Kept<Isolation>;

  /** @internal */
  constructor(route: Route, transaction: Kept<Isolation>) {
    this.#route = route;
    this.#transaction = transaction;
  }

  /** Takes a collection of the bucket, or its name: `orders`, or `shop.orders` with its scope. Only a name takes options. */
  collection<Content = AnyContent, Input = Content>(
    collection: Collection<Content, Input> | string,
    options?: CollectionOptions<Content, Input>,
  ): TransactionCollection<Content, Input> {
    return isolatedCollection(this.#route, collection, options, this.#transaction);
  }

  defaultCollection<Content = AnyContent, Input = Content>(
    options?: CollectionOptions<Content, Input>,
  ): TransactionCollection<Content, Input> {
    return this.collection('_default', options);
  }
}

/** @internal */
export async function runTransaction<Result>(
  route: Route,
  work: (transaction: Transaction) => Result | Promise<Result>,
  options: TransactionOptions | undefined,
): Promise<Result> {
  if (typeof work !== 'function') throw invalid('the transaction', 'a function', work);
  const given = checkTransactionOptions(options);
  let result!: Result;
  let runs = 0;
  await route.call(
    ON_BUCKET.transaction,
    checkSignal(given.signal),
    async (transaction) => {
      const run = ++runs;
      const value = await work(new Transaction(route, transaction));
      if (run === runs) result = value;
    },
    given,
  );
  return result;
}
