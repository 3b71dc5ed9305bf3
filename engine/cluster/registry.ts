/** A cluster's keys in etcd. Each change is a transaction on the condition that they are as last seen. */
import { randomBytes } from 'node:crypto';
import type { Catalog } from '../../format/manifest.js';
import { UnsupportedFormatError } from '../../format/storage-errors.js';
import { Failpoint, reach } from '../../wal/tasks/failpoints.js';
import { invalid } from '../api/arguments.js';
import { hostAndPort } from '../server/topology.js';
import { initialCatalog } from '../store/index.js';
import { ClusterError } from './errors.js';
import { EtcdGateway, type EtcdSecurity } from './etcd-gateway.js';
import { isViewBehind } from './etcd-history.js';
import { type Condition, Etcd, type Listing, type Put } from './etcd.js';
import {
  CLUSTER_FORMAT,
  type ClusterSettings,
  type Node,
  type NodeRecord,
  type Shard,
  type ShardRecord,
  type View,
} from './view.js';

/** A key's place in a shard's store is its vBucket modulo the shard's share, so that must divide evenly. */
export const SHARDS: number = 16;
const VBUCKETS: number = 1024;
/** etcd allows a transaction 128 operations. */
const FORGOTTEN_MAX: number = 32;
const MAP_KEY: string = 'map';
const REPAIR_KEY: string = 'repair';
const CLUSTER_NAME: RegExp = /^[\w.-]{1,100}$/;

export type ChosenSettings = Pick<ClusterSettings, 'bucket' | 'replicas' | 'tls' | 'store'>;

export interface ClusterAddress {
  /** The addresses of etcd's members, with commas between them. */
  etcd: string;
  etcdSecurity?: EtcdSecurity;
  cluster: string;
}

export function etcdOf({ etcd, etcdSecurity = {}, cluster: name }: ClusterAddress): Etcd {
  if (!CLUSTER_NAME.test(name))
    throw invalid("the cluster's name", '1 to 100 of A-Z a-z 0-9 _ - and .', name);
  return new Etcd(new EtcdGateway(etcd, etcdSecurity), `/settledb/${name}/`);
}

export function newSettings(chosen: ChosenSettings): ClusterSettings {
  return {
    format: CLUSTER_FORMAT,
    id: randomBytes(7).toString('hex'),
    createdAt: Date.now(),
    ...chosen,
    shards: SHARDS,
    vbuckets: VBUCKETS,
  };
}

/** It is empty unless it is given `contents`. If another node has just created the cluster, it gives that one. */
export async function createCluster(
  etcd: Etcd,
  settings: ClusterSettings,
  contents?: { catalog: Catalog; shards: readonly ShardRecord[] },
): Promise<View> {
  const unopened: ShardRecord = { epoch: 0, active: '', session: 0, members: [], wanted: [] };
  const puts = [
    { key: 'settings', value: JSON.stringify(settings) },
    catalogPut(contents?.catalog ?? initialCatalog()),
    ...Array.from({ length: SHARDS }, (_, number) =>
      shardPut({ ...(contents?.shards[number] ?? unopened), number }),
    ),
  ];
  // Not only the settings: what is left of a cluster whose keys were partly removed must stay.
  const conditions = puts.map(({ key }) => ({ key, created: 0 }));
  return viewOf(await etcd.transact(conditions, puts))!;
}

/** For a command. */
export async function findCluster(address: ClusterAddress): Promise<Registry> {
  const etcd = etcdOf(address);
  const view = viewOf(await etcd.listFromAnyMember());
  if (view === undefined) throw new ClusterError(`etcd has no cluster "${address.cluster}"`);
  checkNoEarlierNodes(view);
  return new Registry(etcd, view);
}

/** Until the format in etcd has been raised, any node that runs is of an earlier release. */
export function checkNoEarlierNodes({ settings: { format }, nodes }: View): void {
  if (format === CLUSTER_FORMAT || nodes.size === 0) return;
  const addresses = [...nodes.values()].map(({ host, port }) => hostAndPort(host, port));
  throw new UnsupportedFormatError(
    `the cluster has format ${format}, and nodes of an earlier settledb are running (${addresses.join(', ')}), which cannot work with this one. Nothing was changed: stop every node, and then start them all with this settledb`,
  );
}

/** Undefined if there is no such cluster. */
export function viewOf({ revision, entries }: Listing): View | undefined {
  if (entries.size === 0) return undefined;
  const read = <Value>(key: string): Value => {
    try {
      return { ...JSON.parse(entries.get(key)!.value) };
    } catch (cause) {
      throw new ClusterError(`the cluster's key "${key}" in etcd is missing or damaged`, { cause });
    }
  };
  const settings = read<ClusterSettings>('settings');
  checkFormat('the cluster in etcd', settings.format);
  const idsUnder = (folder: string): string[] =>
    [...entries.keys()]
      .filter((key) => key.startsWith(folder))
      .map((key) => key.slice(folder.length));
  const nodes = idsUnder('nodes/').map((id): Node => {
    const { created, lease, revision } = entries.get(nodeKey(id))!;
    const record = read<NodeRecord>(nodeKey(id));
    return { ...record, run: record.run ?? lease, id, lease: lease!, session: created, revision };
  });
  return {
    revision,
    settings,
    catalog: catalogFrom(read<Catalog>('catalog')),
    catalogRevision: entries.get('catalog')!.revision,
    shards: Array.from({ length: settings.shards }, (_, number) => ({
      ...read<ShardRecord>(shardKey(number)),
      number,
      revision: entries.get(shardKey(number))!.revision,
    })),
    nodes: new Map(nodes.sort((a, b) => a.session - b.session).map((node) => [node.id, node])),
    addresses: new Map(
      idsUnder('addresses/').map((id) => [id, entries.get(addressKey(id))!.value]),
    ),
    mapEpoch: entries.has(MAP_KEY) ? read<{ epoch: number }>(MAP_KEY).epoch : settings.createdAt,
    mapEpochRevision: entries.get(MAP_KEY)?.revision ?? 0,
    unrepaired: entries.has(REPAIR_KEY) ? read<{ awaited: string[] }>(REPAIR_KEY).awaited : [],
    repairRevision: entries.get(REPAIR_KEY)?.revision ?? 0,
  };
}

export function checkFormat(what: string, format: unknown): void {
  // Format 1 has the same keys and names. Its shards are stores of format 1.
  if (format === CLUSTER_FORMAT || format === 1) return;
  throw new UnsupportedFormatError(
    `${what} has format ${format}, and this settledb knows only formats up to ${CLUSTER_FORMAT}`,
  );
}

/** Once a call has resolved, `view` is at least as new as etcd was when it answered. */
export class Registry {
  readonly etcd: Etcd;
  view: View;
  onChange: (before: View) => void = () => undefined;
  /** The cluster's keys are gone, cannot be read, or have gone back to an earlier state. */
  onLoss: (error: Error) => void = () => undefined;
  #heardRevision: number = 0;
  #isFollowing: boolean = false;

  constructor(etcd: Etcd, view: View) {
    this.etcd = etcd;
    this.view = view;
  }

  async refresh(): Promise<void> {
    const known = this.view;
    this.#adopt(await this.etcd.list(), known);
  }

  /** As `hearOf`. A revision below the view's comes from a member that lags, or from a restored etcd. */
  readonly hearOfRenewal = (revision: number): void => {
    if (revision < this.view.revision) this.refresh().catch(() => undefined);
    else void this.hearOf(revision);
  };

  /** Catches up in the background. If that fails, the next call tries again. */
  readonly hearOf = async (revision: number): Promise<void> => {
    this.#heardRevision = revision;
    if (this.#isFollowing) return;
    this.#isFollowing = true;
    try {
      while (this.view.revision < this.#heardRevision) await this.refresh();
    } catch {
      // Only the view's age is at stake, and no change is made on an old one.
    }
    this.#isFollowing = false;
  };

  /** Does nothing if the node is there already. It forgets the addresses of nodes that are gone for good. */
  async join(id: string, record: NodeRecord, lease: string): Promise<void> {
    const { addresses, nodes, shards, mapEpoch, mapEpochRevision } = this.view;
    const known = new Set([id, ...nodes.keys(), ...shards.flatMap(({ members }) => members)]);
    const gone = [...addresses.keys()].filter((each) => !known.has(each)).slice(0, FORGOTTEN_MAX);
    await this.#transact(
      [
        ...[id, ...gone].map((each) => ({ key: nodeKey(each), created: 0 })),
        { key: MAP_KEY, revision: mapEpochRevision },
        { key: REPAIR_KEY, revision: 0 },
      ],
      [
        nodePut(id, record, lease),
        { key: addressKey(id), value: hostAndPort(record.host, record.port) },
        { key: MAP_KEY, value: JSON.stringify({ epoch: Math.max(mapEpoch + 1, Date.now()) }) },
      ],
      gone.map(addressKey),
    );
  }

  /** False if the node's record has changed meanwhile, or its stay is over. */
  async updateNode(self: Node, change: Partial<NodeRecord>): Promise<boolean> {
    const node = this.view.nodes.get(self.id);
    if (node?.session !== self.session) return false;
    return this.#transact(
      [{ key: nodeKey(node.id), revision: node.revision }],
      [nodePut(node.id, { ...node, ...change }, node.lease)],
    );
  }

  /** Each shard has the revision of the record that it replaces. */
  replaceShards(by: Node, shards: readonly Shard[]): Promise<boolean> {
    return this.#transact([stillThere(by), ...shards.map(unchanged)], shards.map(shardPut));
  }

  /** For an operator's command. It fails if a node has joined since the view was read. */
  overrule(
    shards: readonly Shard[],
    { catalog, unrepaired }: Pick<View, 'catalog' | 'unrepaired'> = this.view,
  ): Promise<boolean> {
    const { catalogRevision, mapEpochRevision, repairRevision } = this.view;
    const repair = { key: REPAIR_KEY, value: JSON.stringify({ awaited: unrepaired }) };
    return this.#transact(
      [
        ...shards.map(unchanged),
        { key: 'catalog', revision: catalogRevision },
        { key: MAP_KEY, revision: mapEpochRevision },
        { key: REPAIR_KEY, revision: repairRevision },
      ],
      [...shards.map(shardPut), catalogPut(catalog), ...(unrepaired.length > 0 ? [repair] : [])],
      unrepaired.length > 0 ? [] : [REPAIR_KEY],
    );
  }

  replaceCatalog(catalog: Catalog, revision: number): Promise<boolean> {
    return this.#transact([{ key: 'catalog', revision }], [catalogPut(catalog)]);
  }

  async #transact(...changes: Parameters<Etcd['transact']>): Promise<boolean> {
    const known = this.view;
    const send = (): ReturnType<Etcd['transact']> => this.etcd.transact(...changes);
    const standIn = reach(Failpoint.EtcdTransaction, { puts: changes[1], send });
    const outcome = await ((standIn as ReturnType<typeof send> | undefined) ?? send());
    this.#adopt(outcome, known);
    return outcome.isDone;
  }

  /** `known` was the view before etcd was asked, and etcd's reads are linearizable. */
  #adopt(listing: Listing, known: View): void {
    let view: View | undefined;
    try {
      view = viewOf(listing);
      if (view?.settings.id !== this.view.settings.id)
        throw new ClusterError('etcd no longer has this cluster');
      if (isViewBehind(view, known)) {
        throw new ClusterError(
          'etcd has gone back to an earlier state, as after a restore: start this node again, and it will say whether etcd needs repair',
        );
      }
    } catch (error) {
      this.onLoss(error as Error);
      throw error;
    }
    const before = this.view;
    if (view.revision <= before.revision) return;
    this.view = view;
    this.onChange(before);
  }
}

export function nodeKey(id: string): string {
  return `nodes/${id}`;
}

function addressKey(id: string): string {
  return `addresses/${id}`;
}

function shardKey(number: number): string {
  return `shards/${number}`;
}

function stillThere({ id, session }: Node): Condition {
  return { key: nodeKey(id), created: session };
}

function unchanged({ number, revision }: Shard): Condition {
  return { key: shardKey(number), revision };
}

function nodePut(id: string, record: NodeRecord, lease: string): Put {
  const { host, port, adminPort, peerPort, holds, isLeaving, diskFault, run, reached } = record;
  return {
    key: nodeKey(id),
    value: JSON.stringify({
      host,
      port,
      adminPort,
      peerPort,
      holds,
      isLeaving,
      diskFault,
      run,
      reached,
    }),
    lease,
  };
}

function shardPut({
  number,
  epoch,
  active,
  session,
  members,
  wanted,
  mark,
  isDamaged,
}: Omit<Shard, 'revision'>): Put {
  return {
    key: shardKey(number),
    value: JSON.stringify({ epoch, active, session, members, wanted, mark, isDamaged }),
  };
}

/** A cluster has no indexes, so etcd keeps no list of them. */
function catalogFrom(stored: Catalog): Catalog {
  for (const { collections } of stored.scopes)
    for (const collection of collections) collection.indexes = [];
  return { ...initialCatalog(), ...stored };
}

function catalogPut({ uid, nextId, scopes }: Catalog): Put {
  return {
    key: 'catalog',
    value: JSON.stringify({ uid, nextId, scopes }, (name, value: unknown) =>
      name === 'indexes' ? undefined : value,
    ),
  };
}
