/** The nodes, their shares and their lag. The shares come from etcd, and the lag from the nodes. */
import { ReplicaRefusedError } from '../../format/storage-errors.js';
import type { Credentials } from '../server/credentials.js';
import { type ActiveReport, Peers } from './peers.js';
import { plan } from './planner.js';
import { type ClusterAddress, findCluster } from './registry.js';
import {
  type DiskFault,
  isOpen,
  isUnwritable,
  membersBehind,
  promotionQuorum,
  type Shard,
  SHARD_STATES,
  type ShardState,
  stateOf,
  vbucketsPerShard,
  type View,
  writableMembers,
} from './view.js';

/** A figure is left out if the node that knows it has not answered. */
export interface ClusterStatus {
  cluster: string;
  /** That of its worst shard. */
  state: ShardState;
  bucket: string;
  replicas: number;
  nodes: NodeStatus[];
  shards: ShardStatus[];
}

interface NodeStatus {
  id: string;
  address: string;
  state: 'up' | 'leaving' | 'down' | `disk-${DiskFault['kind']}`;
  activeVBuckets: number;
  replicaVBuckets: number;
  /** Of its active copies. */
  documents?: number;
  /** Records that its replicas, those being filled too, have not confirmed. */
  lagRecords?: number;
}

export interface ShardStatus {
  shard: number;
  vbuckets: { first: number; last: number };
  state: ShardState;
  active: string;
  replicas: string[];
  /** Nodes that are being sent a copy. */
  filling: string[];
  /** Members whose copies do not count, since they are older than the shard is known to be, or unusable. */
  behind?: string[];
  /** Of an unavailable shard: the nodes that are down or cannot write, and how many of them it needs. */
  waitsFor?: { count: number; nodes: string[] };
}

export interface StatusOptions extends ClusterAddress {
  /** Without them no node is asked. */
  credentials: Credentials | undefined;
  trusted: string | undefined;
  report(message: string): void;
}

export async function clusterStatus(options: StatusOptions): Promise<ClusterStatus> {
  const { cluster } = options;
  const { view } = await findCluster(options);
  const reports = await activeReports(view, options);
  const replanned = plan(view);
  const shards = view.shards.map((shard) =>
    shardStatus(
      view,
      shard,
      replanned.some(({ number }) => number === shard.number),
    ),
  );
  const ids = new Set([...view.nodes.keys(), ...view.shards.flatMap(({ members }) => members)]);
  return {
    cluster,
    state: SHARD_STATES.findLast((state) => shards.some((shard) => shard.state === state))!,
    bucket: view.settings.bucket,
    replicas: view.settings.replicas,
    nodes: [...ids].map((id) => nodeStatus(view, id, reports)),
    shards,
  };
}

async function activeReports(
  view: View,
  { credentials, trusted, report }: StatusOptions,
): Promise<ActiveReport[]> {
  if (credentials === undefined) return [];
  const peers = new Peers(view.settings, credentials, trusted);
  const reports = [...view.nodes.values()].map((node) =>
    peers.ask(node, 'report').then(
      ({ actives }) => actives.filter(({ shard }) => view.shards[shard]!.active === node.id),
      (error: Error) => {
        const reason =
          error instanceof ReplicaRefusedError ? 'it has another login' : error.message;
        report(`node ${node.id} did not report: ${reason}`);
        return [];
      },
    ),
  );
  return (await Promise.all(reports)).flat();
}

function nodeStatus(view: View, id: string, reports: readonly ActiveReport[]): NodeStatus {
  const node = view.nodes.get(id);
  const actives = view.shards.filter(({ active }) => active === id);
  const replicas = view.shards.filter(
    ({ active, members }) => active !== id && members.includes(id),
  );
  const filling = view.shards.filter(
    ({ members, wanted }) => wanted.includes(id) && !members.includes(id),
  );
  const total = (
    shards: readonly Shard[],
    amountOf: (report: ActiveReport) => number | undefined,
  ): number | undefined => {
    const amounts = shards.map(
      ({ number }) => reports.filter(({ shard }) => shard === number).map(amountOf)[0],
    );
    if (node === undefined || reports.length === 0 || amounts.includes(undefined)) return undefined;
    return amounts.reduce((sum, amount) => sum! + amount!, 0);
  };
  const running = node?.diskFault ? (`disk-${node.diskFault.kind}` as const) : 'up';
  return {
    id,
    address: view.addresses.get(id) ?? '',
    state: node === undefined ? 'down' : node.isLeaving ? 'leaving' : running,
    activeVBuckets: actives.length * vbucketsPerShard(view.settings),
    replicaVBuckets: replicas.length * vbucketsPerShard(view.settings),
    documents: total(actives, ({ documents }) => documents),
    lagRecords: total(
      [...replicas, ...filling],
      (report) => report.replicas.find((each) => each.node === id)?.lagRecords,
    ),
  };
}

function shardStatus(view: View, shard: Shard, isReplanned: boolean): ShardStatus {
  const { number, active, members, wanted } = shard;
  const size = vbucketsPerShard(view.settings);
  const state = stateOf(view, shard);
  const missing = promotionQuorum(view, shard) - writableMembers(view, shard).length;
  const down = members.filter((id) => !view.nodes.has(id) || isUnwritable(view, shard, id));
  const behind = membersBehind(view, shard);
  return {
    shard: number,
    vbuckets: { first: number * size, last: (number + 1) * size - 1 },
    state: state === 'ok' && isReplanned ? 'moving' : state,
    active,
    replicas: members.filter((id) => id !== active),
    filling: isOpen(view, shard) ? wanted.filter((id) => !members.includes(id)) : [],
    behind: behind.length > 0 ? behind : undefined,
    waitsFor: state === 'unavailable' ? { count: missing, nodes: down } : undefined,
  };
}
