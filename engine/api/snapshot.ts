/** `bucket.snapshot()`. */
import { UnsupportedOperationError } from '../../format/errors.js';
import type { Snapshot as StoreSnapshot, Writer } from '../store/index.js';
import type { BucketContext } from './bucket-context.js';
import { type Collection, isolatedCollection } from './collection.js';
import type { AnyContent } from './results.js';

/** A collection's read calls. */
export type SnapshotCollection<Content = AnyContent> = Pick<
  Collection<Content>,
  | 'name'
  | 'get'
  | 'getMany'
  | 'exists'
  | 'lookupIn'
  | 'scan'
  | 'count'
  | 'index'
  | 'listIndexes'
  | 'list'
  | 'map'
  | 'set'
  | 'queue'
>;

function refuse(): never {
  throw new UnsupportedOperationError('a snapshot can only be read');
}

const NO_WRITES: Writer = {
  shape: () => undefined,
  write: refuse,
  edit: refuse,
  update: refuse,
  lock: refuse,
  unlock: refuse,
};

/** A user may drop a snapshot, with all its collections and scans, and never close it. */
const abandoned: FinalizationRegistry<() => void> = new FinalizationRegistry((release) =>
  release(),
);

/** The bucket's documents as they were at one instant. */
export class Snapshot {
  readonly #context: BucketContext;
  readonly #snapshot: StoreSnapshot;

  /** @internal */
  constructor(context: BucketContext) {
    this.#context = context;
    this.#snapshot = context.store.snapshot();
    abandoned.register(this.#snapshot, this.#snapshot.close);
  }

  /** Takes a collection of the bucket, or its name: `orders`, or `shop.orders` with its scope. */
  collection<Content = AnyContent>(
    collection: Collection<Content> | string,
  ): SnapshotCollection<Content> {
    return isolatedCollection(this.#context, collection, this.#snapshot, NO_WRITES);
  }

  defaultCollection<Content = AnyContent>(): SnapshotCollection<Content> {
    return this.collection('_default');
  }

  /** Lets go of the overwritten revisions that it keeps. It may be called again. */
  async close(): Promise<void> {
    this.#snapshot.close();
  }

  [Symbol.asyncDispose](): Promise<void> {
    return this.close();
  }
}
