/** `bucket.snapshot()`. */
import type { Kept } from './calls/call.js';
import type { Isolation } from './calls/isolation.js';
import type { Route } from './route.js';
import { type Collection, isolatedCollection } from './collection.js';
import type { AnyContent } from './results.js';
import type { CollectionOptions } from './collection-options.js';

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

/** The bucket's documents as they were at one instant. It lacks a later collection, but can use a later index. */
export class Snapshot {
  readonly #route: Route;
  readonly #snapshot: Kept<Isolation>;

  /** @internal */
  constructor(route: Route, snapshot: Kept<Isolation>) {
    this.#route = route;
    this.#snapshot = snapshot;
  }

  /** Takes a collection of the bucket, or its name: `orders`, or `shop.orders` with its scope. Only a name takes options. */
  collection<Content = AnyContent>(
    collection: Collection<Content, never> | string,
    options?: CollectionOptions<Content, unknown>,
  ): SnapshotCollection<Content> {
    return isolatedCollection(this.#route, collection, options, this.#snapshot);
  }

  defaultCollection<Content = AnyContent>(
    options?: CollectionOptions<Content, unknown>,
  ): SnapshotCollection<Content> {
    return this.collection('_default', options);
  }

  /** Lets go of the overwritten revisions that it keeps. It may be called again. */
  async close(): Promise<void> {
    const { release, loss } = this.#snapshot;
    release();
    if (loss?.aborted === false) await this.#route.catchUp();
  }

  [Symbol.asyncDispose](): Promise<void> {
    return this.close();
  }
}
