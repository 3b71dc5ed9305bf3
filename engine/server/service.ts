import { CouchbaseError } from '../../format/errors.js';
import type { Backend } from './backend.js';
import { Counters } from './counters.js';
import { MemoryBudget } from './memory/budget.js';
import type { Settings } from './options.js';
import { Refusal } from './protocol/status.js';
import { type ClusterMap, configOf } from './topology.js';

/** What all the connections to both ports share. */
export class Service {
  readonly backend: Backend;
  readonly settings: Settings;
  readonly counters: Counters = new Counters();
  readonly memory: MemoryBudget;
  readonly #configs: WeakMap<ClusterMap, Buffer> = new WeakMap();

  constructor(backend: Backend, settings: Settings) {
    this.backend = backend;
    this.settings = settings;
    this.memory = new MemoryBudget(settings.memoryBudget, settings.maxConnections);
  }

  /** The scopes and collections, as both ports give them. */
  manifest(): { uid: string; scopes: object[] } {
    const { uid, scopes } = this.backend.catalog;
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
    const { map } = this.backend;
    if (!this.#configs.has(map)) {
      const { tls, bucketName } = this.settings;
      const config = configOf(map, tls !== undefined, bucketName);
      this.#configs.set(map, Buffer.from(JSON.stringify(config)));
    }
    return this.#configs.get(map)!;
  }

  /** The same with the nodes alone, for a connection that has selected no bucket. */
  nodesConfig(): Buffer {
    return Buffer.from(JSON.stringify(configOf(this.backend.map, this.settings.tls !== undefined)));
  }

  /** What to tell the client of a failure. One of no known type is a bug, which `onError` hears of. */
  explain(error: unknown): string {
    if (error instanceof CouchbaseError || error instanceof Refusal) return error.message;
    this.backend.notify(error as Error);
    return 'the server has failed to carry out the request';
  }
}
