import { CouchbaseError, CollectionNotFoundError } from '../../format/errors.js';
import type { Catalog } from '../../format/manifest.js';
import type { Bucket } from '../api/bucket.js';
import type { BucketContext } from '../api/bucket-context.js';
import { accessOf, type Collection } from '../api/collection.js';
import type { Store } from '../store/store.js';
import { Counters } from './counters.js';
import type { Settings } from './options.js';
import { Refusal } from './protocol/status.js';
import { type ClusterMap, configOf, type Topology } from './topology.js';

/** What all the connections to both ports share. */
export class Service {
  readonly bucket: Bucket;
  readonly context: BucketContext;
  readonly store: Store;
  readonly settings: Settings;
  readonly topology: Topology;
  readonly counters: Counters = new Counters();
  readonly #collections: Map<number, Collection> = new Map();
  #collectionsOf: Catalog | undefined;
  readonly #configs: WeakMap<ClusterMap, Buffer> = new WeakMap();

  constructor(bucket: Bucket, settings: Settings, topology: Topology) {
    this.bucket = bucket;
    this.context = contextOf(bucket);
    this.store = this.context.store;
    this.settings = settings;
    this.topology = topology;
  }

  collection(id: number): Collection {
    const { catalog } = this.store.state;
    if (this.#collectionsOf !== catalog.current) this.#collections.clear();
    this.#collectionsOf = catalog.current;
    let collection = this.#collections.get(id);
    if (collection === undefined) {
      const known = catalog.byId(id);
      if (known === undefined) throw new CollectionNotFoundError(`no collection has the id ${id}`);
      collection = this.bucket.scope(known.scope).collection(known.name);
      this.#collections.set(id, collection);
    }
    return collection;
  }

  /** The scopes and collections, as both ports give them. */
  manifest(): { uid: string; scopes: object[] } {
    const { uid, scopes } = this.store.state.catalog.current;
    return {
      uid: uid.toString(16),
      scopes: scopes.map((scope) => ({
        name: scope.name,
        uid: scope.id.toString(16),
        collections: scope.collections.map(({ id, name, maxExpiry }) => ({
          name,
          uid: id.toString(16),
          maxTTL: maxExpiry,
        })),
      })),
    };
  }

  /** The current map with its vBuckets, as JSON. Every client asks for it every few seconds. */
  bucketConfig(): Buffer {
    const { map } = this.topology;
    if (!this.#configs.has(map)) {
      const { tls, bucketName } = this.settings;
      const config = configOf(map, tls !== undefined, bucketName);
      this.#configs.set(map, Buffer.from(JSON.stringify(config)));
    }
    return this.#configs.get(map)!;
  }

  /** What to tell the client of a failure. One of no known type is a bug, which `onError` hears of. */
  explain(error: unknown): string {
    if (error instanceof CouchbaseError || error instanceof Refusal) return error.message;
    this.store.state.health.notify(error as Error);
    return 'the server has failed to carry out the request';
  }
}

export function contextOf(bucket: Bucket): BucketContext {
  return accessOf(bucket.defaultCollection())!.context;
}
