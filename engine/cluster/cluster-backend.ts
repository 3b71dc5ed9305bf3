/** A node as its server sees it: the shards that are here, and the calls that concern them all. */
import { setTimeout } from 'node:timers/promises';
import { isDeepStrictEqual } from 'node:util';
import { vbucketOf } from '../../format/key-hash.js';
import type { Catalog } from '../../format/manifest.js';
import type { Hello } from '../../format/replication.js';
import { ReplicaRefusedError } from '../../format/storage-errors.js';
import { applyEdit } from '../api/calls/catalog.js';
import { CollectionManager } from '../api/collection-manager.js';
import type { Channel } from '../replication/channel.js';
import type { Labels, Metric, Sample } from '../api/metrics.js';
import { areUnstagedIn } from '../server/attempt-removal.js';
import type { Backend, BucketFacts, Role } from '../server/backend.js';
import type { Copy } from '../server/copy.js';
import { notMyVBucket, Refusal, Status } from '../server/protocol/status.js';
import type { DocumentName } from '../server/protocol/transaction-requests.js';
import type { ClusterMap } from '../server/topology.js';
import { DurabilityLevel, type Store } from '../store/index.js';
import type { HealthReport } from '../../wal/tasks/health.js';
import { awaitsSuccessors, clientMapOf } from './client-map.js';
import type { ClusterNode, NodeParts } from './cluster-node.js';
import { EtcdError } from './errors.js';
import type { Answerer, PeerHost, Report } from './peers.js';
import type { ShardKeeper } from './shard-keeper.js';
import { until } from './until.js';
import {
  SHARD_STATES,
  type ShardState,
  stateOf,
  storeIdOf,
  vbucketsPerShard,
  type View,
} from './view.js';

const JOINING_MS_MAX: number = 2000;
const FLUSH_TRIES: number = 10;
const FLUSH_RETRY_MS: number = 500;

export class ClusterBackend implements Backend, PeerHost {
  readonly id: string;
  map: ClusterMap;
  readonly mapListeners: Set<() => void> = new Set();
  readonly #parts: NodeParts;
  readonly #node: ClusterNode;

  constructor(parts: NodeParts, node: ClusterNode) {
    this.id = parts.folder.id;
    this.#parts = parts;
    this.#node = node;
    this.map = clientMapOf(this.#view, this.id);
  }

  get isServing(): boolean {
    return this.#node.isServing;
  }

  get catalog(): Catalog {
    return this.#view.catalog;
  }

  /** Call it when the view has changed. */
  review(): void {
    // A client asks only the nodes in its map for the next one. Leases can all end together, and
    // a map that lacked even the node that sent it could leave the client with nobody to ask.
    if (!this.#view.nodes.has(this.id)) return;
    if (this.map.self !== -1 && awaitsSuccessors(this.#view)) return;
    const map = clientMapOf(this.#view, this.id);
    if (isDeepStrictEqual({ ...map, revision: this.map.revision }, this.map)) return;
    this.map = map;
    for (const listener of this.mapListeners) listener();
  }

  copyOf(vbucket: number, role: Role): Copy {
    const keeper = this.#keeperOf(vbucket);
    if (keeper === undefined) throw notMyVBucket();
    return keeper.copyOf(role);
  }

  changeUnderWay(vbucket: number): Promise<void> | undefined {
    return this.#keeperOf(vbucket)?.change;
  }

  collections(): CollectionManager {
    return new CollectionManager({
      read: async () => this.catalog,
      change: (edit) => this.#changeCatalog((draft) => applyEdit(draft, edit)),
    });
  }

  async flush(): Promise<void> {
    let left = this.#view.shards.map(({ number }) => number);
    for (let tries = 0; tries < FLUSH_TRIES; tries++) {
      const stuck = left.find(
        (number) => stateOf(this.#view, this.#view.shards[number]!) === 'unavailable',
      );
      if (stuck !== undefined) break;
      const flushed = (await this.#askAll('flush', left)).flat();
      left = left.filter((number) => !flushed.includes(number));
      if (left.length === 0) return;
      await setTimeout(FLUSH_RETRY_MS);
    }
    throw new Refusal(
      Status.TemporaryFailure,
      `shards ${left.join(', ')} could not be flushed: see settledb cluster status`,
    );
  }

  async areUnstaged(attempt: string, documents: DocumentName[]): Promise<boolean> {
    const { nodes, shards } = this.#view;
    const activeOf = (name: DocumentName): string => shards[this.#shardOf(name)]!.active;
    const answers = [...new Set(documents.map(activeOf))].map(async (id) => {
      const asked = { attempt, documents: documents.filter((name) => activeOf(name) === id) };
      if (id === this.id) return this.answerer.unstaged(asked);
      return nodes.has(id) && this.#parts.peers.ask(nodes.get(id)!, 'unstaged', asked);
    });
    return (await Promise.all(answers)).every(Boolean);
  }

  async facts(): Promise<BucketFacts> {
    const { id, vbuckets, store } = this.#view.settings;
    const reports = await this.#askAll('report');
    return {
      id,
      vbuckets,
      maxExpiry: store?.maxExpiry ?? 0,
      durabilityLevel: store?.durabilityLevel ?? DurabilityLevel.None,
      documents: sum(reports.flatMap(({ actives }) => actives.map(({ documents }) => documents))),
      diskBytes: sum(reports.map(({ diskBytes }) => diskBytes)),
      cacheBytes: sum(reports.map(({ cacheBytes }) => cacheBytes)),
    };
  }

  /** Trouble elsewhere in the cluster is no reason to restart this node, so it only makes it degraded. */
  health(): HealthReport['state'] {
    const { fault } = this.#node.disk;
    if (fault !== undefined) return fault.kind === 'full' ? 'disk-full' : 'failed';
    const states = this.copies().map(([, { store }]) => store.health.report().state);
    if (states.includes('failed')) return 'failed';
    const isWhole = this.#shardStates().every((state) => state === 'ok' || state === 'moving');
    return isWhole && states.every((state) => state === 'ok') ? 'ok' : 'degraded';
  }

  copies(): [Labels, Copy][] {
    return this.#node.keepers.flatMap(({ active, replicaCopy }, shard): [Labels, Copy][] => {
      const copy = active?.copy ?? replicaCopy;
      return copy ? [[{ shard: `${shard}`, copy: active ? 'active' : 'replica' }, copy]] : [];
    });
  }

  metrics(): Metric[] {
    const states = this.#shardStates();
    const shards = SHARD_STATES.map((state): Sample => [
      { state },
      states.filter((each) => each === state).length,
    ]);
    return [
      ['cluster_lease_held', '1 while this node may serve.', +this.isServing],
      [
        'cluster_disk_fault',
        '1 while this node is out because of its disk.',
        +(this.#node.disk.fault !== undefined),
      ],
      ['cluster_nodes', 'Nodes that have a lease.', this.#view.nodes.size],
      ['cluster_shards', "The whole cluster's shards.", shards],
    ];
  }

  notify({ message }: Error): void {
    this.#parts.report(message);
  }

  readonly admit = async (channel: Channel, hello: Hello): Promise<void> => {
    const { settings, shards } = this.#view;
    const shard = shards.find(({ number }) => storeIdOf(settings, number) === hello.storeId);
    if (shard === undefined) throw new ReplicaRefusedError('the node belongs to another cluster');
    // The caller may have heard of this node's joining before it has itself.
    if (await until(() => this.#node.keepers.length > 0, JOINING_MS_MAX))
      return this.#node.keepers[shard.number]!.admit(channel, hello);
    throw new EtcdError('the node has no lease');
  };

  readonly activeStore = (shard: number): Store => {
    const active = this.isServing ? this.#node.keepers[shard]?.active : undefined;
    if (active === undefined)
      throw new ReplicaRefusedError('the node does not have the shard open');
    return active.copy.store;
  };

  readonly answerer: Answerer = {
    report: async (): Promise<Report> => {
      const stats = this.copies().map(([, { bucket }]) => bucket.stats());
      return {
        diskBytes: sum(stats.map(({ diskBytes }) => diskBytes)),
        cacheBytes: sum(stats.map(({ cache }) => cache.capacityBytes)),
        actives: this.#node.keepers.flatMap(({ active }) => active?.report() ?? []),
      };
    },
    syncCatalog: async () => {
      await this.#parts.registry.refresh();
      await Promise.allSettled(this.#node.keepers.map(({ active }) => active?.syncCatalog()));
      return null;
    },
    flush: async (shards) => {
      const keepers = this.isServing ? this.#node.keepers : [];
      const outcomes = await Promise.all(shards.map((number) => keepers[number]?.active?.flush()));
      return shards.filter((_, place) => outcomes[place]);
    },
    unstaged: async ({ attempt, documents }) => {
      const storeOf = (name: DocumentName): Store => this.activeStore(this.#shardOf(name));
      return (await areUnstagedIn(storeOf, attempt, documents)) && this.isServing;
    },
  };

  get #view(): View {
    return this.#parts.registry.view;
  }

  #keeperOf(vbucket: number): ShardKeeper | undefined {
    return this.#node.keepers[this.#shardWith(vbucket)];
  }

  #shardWith(vbucket: number): number {
    return Math.floor(vbucket / vbucketsPerShard(this.#view.settings));
  }

  #shardOf({ key }: DocumentName): number {
    const bytes = Buffer.from(key);
    return this.#shardWith(vbucketOf(bytes, bytes.length, this.#view.settings.vbuckets));
  }

  #shardStates(): ShardState[] {
    return this.#view.shards.map((shard) => stateOf(this.#view, shard));
  }

  /** The answers of the nodes that gave one. */
  async #askAll<Name extends keyof Answerer>(
    ...question: [Name, ...Parameters<Answerer[Name]>]
  ): Promise<Awaited<ReturnType<Answerer[Name]>>[]> {
    const nodes = [...this.#view.nodes.values()];
    const outcomes = await Promise.allSettled(
      nodes.map((node) => this.#parts.peers.ask(node, ...question)),
    );
    return outcomes.flatMap((outcome) => (outcome.status === 'fulfilled' ? [outcome.value] : []));
  }

  /** A node that misses the call hears of the change from etcd. */
  async #changeCatalog(edit: (draft: Catalog) => void): Promise<void> {
    const { registry } = this.#parts;
    try {
      await registry.refresh();
      // Only a node with a copy can tell that etcd is from a backup, and would give an id out again.
      if (this.#shardStates().every((state) => state === 'unavailable'))
        throw new Refusal(Status.TemporaryFailure, 'every shard is unavailable');
      for (;;) {
        const { catalog, catalogRevision } = registry.view;
        const draft = structuredClone(catalog);
        edit(draft);
        if (isDeepStrictEqual(draft, catalog)) return;
        if (await registry.replaceCatalog({ ...draft, uid: draft.uid + 1 }, catalogRevision)) break;
      }
    } catch (error) {
      throw error instanceof EtcdError
        ? new Refusal(Status.TemporaryFailure, error.message)
        : error;
    }
    await this.#askAll('syncCatalog');
  }
}

function sum(amounts: readonly number[]): number {
  return amounts.reduce((total, amount) => total + amount, 0);
}
