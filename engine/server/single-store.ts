import type { Catalog } from '../../format/manifest.js';
import type { CollectionManager } from '../api/collection-manager.js';
import type { HealthReport } from '../../wal/tasks/health.js';
import { flush } from './admin/flush.js';
import type { Labels, Metric } from '../api/metrics.js';
import type { Backend, BucketFacts, Role } from './backend.js';
import type { Copy } from './copy.js';
import { notMyVBucket } from './protocol/status.js';
import { CLIENTS_HOST, type ClusterMap, type Ports } from './topology.js';
import { areUnstagedIn } from './attempt-removal.js';
import type { DocumentName } from './protocol/transaction-requests.js';

/** A server of one store, which has every vBucket for as long as it runs. */
export class SingleStore implements Backend {
  readonly map: ClusterMap;
  readonly mapListeners: Set<() => void> = new Set();
  readonly isServing: boolean = true;
  readonly #copy: Copy;

  constructor(copy: Copy, ports: Ports) {
    // A request does not say which replica it is meant for, so however many there are, they show as one.
    const places = copy.standsForReplicas ? [0, 0] : [0];
    this.#copy = copy;
    this.map = {
      // A client that outlives this server must take the map of the next.
      epoch: Date.now(),
      revision: 1,
      nodes: [{ host: CLIENTS_HOST, ...ports }],
      self: 0,
      vbuckets: copy.store.vbuckets.map(() => places),
    };
  }

  get catalog(): Catalog {
    return this.#copy.store.catalog.current;
  }

  copyOf(vbucket: number, role: Role): Copy {
    const hasRole = role !== 'replica' || this.#copy.standsForReplicas;
    if (hasRole && vbucket < this.map.vbuckets.length) return this.#copy;
    throw notMyVBucket();
  }

  changeUnderWay(): undefined {}

  collections(): CollectionManager {
    return this.#copy.bucket.collections();
  }

  flush(): Promise<void> {
    return flush(this.#copy);
  }

  areUnstaged(attempt: string, documents: DocumentName[]): Promise<boolean> {
    return areUnstagedIn(() => this.#copy.store, attempt, documents);
  }

  async facts(): Promise<BucketFacts> {
    const { store } = this.#copy;
    const { documents, diskBytes, cache } = this.#copy.bucket.stats();
    const cacheBytes = cache.capacityBytes;
    return {
      ...store.settings(),
      id: store.follower.version.storeId,
      documents,
      diskBytes,
      cacheBytes,
    };
  }

  health(): HealthReport['state'] {
    return this.#copy.store.health.report().state;
  }

  copies(): [Labels, Copy][] {
    return [[{}, this.#copy]];
  }

  metrics(): Metric[] {
    return [];
  }

  notify(error: Error): void {
    this.#copy.store.health.notify(error);
  }
}
