import { CollectionNotFoundError } from '../../format/errors.js';
import type { Catalog } from '../../format/manifest.js';
import { type Bucket, bucketRouteOf } from '../api/bucket.js';
import type { BucketContext } from '../api/bucket-context.js';
import type { Collection } from '../api/collection.js';
import type { Store, VBucketInfo } from '../store/index.js';
import { ScanGate } from './scan-gate.js';
import { StagedValues } from './staged-values.js';

/** An open store that has one copy of some or all of the vBuckets. */
export class Copy {
  readonly bucket: Bucket;
  readonly context: BucketContext;
  readonly store: Store;
  /** Clients cannot reach its replicas, so it answers for them too. */
  readonly standsForReplicas: boolean;
  /** A replica may take its place without an operator, even after every copy has lost power. */
  readonly failsOver: boolean;
  readonly scanGate: ScanGate = new ScanGate();
  readonly stagedValues: StagedValues;
  readonly #collections: Map<number, Collection> = new Map();
  #collectionsOf: Catalog | undefined;

  constructor(
    bucket: Bucket,
    { hidesReplicas, failsOver = false }: { hidesReplicas: boolean; failsOver?: boolean },
  ) {
    this.failsOver = failsOver;
    this.bucket = bucket;
    this.context = bucketRouteOf(bucket).ownContext;
    this.store = this.context.store;
    this.stagedValues = new StagedValues(this.store);
    this.standsForReplicas = hidesReplicas && this.context.replicaSet.replicas > 0;
  }

  /** By the number that clients know it by. A store that has only a run of them counts from 0. */
  vbucket(id: number): VBucketInfo {
    const { vbuckets } = this.store;
    return vbuckets[id % vbuckets.length]!;
  }

  collection(id: number): Collection {
    const { catalog } = this.store;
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
}
