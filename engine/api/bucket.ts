import { DEFAULT_NAME } from '../store/catalog.js';
import type { BucketStats, StatsOptions } from '../store/stats.js';
import type { Store } from '../store/store.js';
import { checkOptions } from './arguments.js';
import { Batch } from './batch.js';
import type { BucketContext } from './bucket-context.js';
import type { Collection } from './collection.js';
import { CollectionManager } from './collection-manager.js';
import type { AnyContent } from './results.js';
import { Scope } from './scope.js';

const stores: WeakMap<Bucket, Store> = new WeakMap();

/** @internal For the package's own commands. */
export function storeOf(bucket: Bucket): Store {
  return stores.get(bucket)!;
}

/** An open store. It owns its folder until `close`. */
export class Bucket {
  /** The last part of the folder's path. */
  readonly name: string;
  readonly #context: BucketContext;

  /** @internal */
  constructor(context: BucketContext) {
    this.name = context.name;
    this.#context = context;
    stores.set(this, context.store);
  }

  scope(name: string): Scope {
    return new Scope(this.#context, name);
  }

  defaultScope(): Scope {
    return this.scope(DEFAULT_NAME);
  }

  /** A collection of the default scope. */
  collection<Content = AnyContent>(name: string): Collection<Content> {
    return this.defaultScope().collection(name);
  }

  defaultCollection<Content = AnyContent>(): Collection<Content> {
    return this.collection(DEFAULT_NAME);
  }

  collections(): CollectionManager {
    return new CollectionManager(this.#context.store);
  }

  /** Starts a list of writes, across keys and collections, that take effect all or not at all. */
  batch(): Batch {
    return new Batch(this.#context);
  }

  /** Resolves once every write acknowledged so far is on disk. */
  async persisted(): Promise<void> {
    const { store } = this.#context;
    store.checkOpen();
    await store.finishBeforeClose(store.path.persisted());
  }

  stats(options?: StatsOptions): BucketStats {
    return this.#context.store.stats(checkOptions(options));
  }

  /**
   * Finishes the calls already made, syncs, and gives up the folder. It may be called again. It
   * rejects if an acknowledged write could not be synced, and the bucket is closed all the same.
   */
  close(): Promise<void> {
    return this.#context.store.close();
  }
}
