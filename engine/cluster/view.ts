/** What a cluster keeps in etcd, and what follows from it. docs/format.md lists the keys. */
import type { Catalog } from '../../format/manifest.js';
import type { NodeAddress } from '../server/topology.js';

/** Of the keys in etcd, and of a node's folder. */
export const CLUSTER_FORMAT: number = 1;

/** Fixed when the cluster is created. */
export interface ClusterSettings {
  format: number;
  /** 14 hex digits. With a shard's number in two more, it is the id of that shard's store. */
  id: string;
  /** Unix milliseconds. */
  createdAt: number;
  bucket: string;
  replicas: number;
  tls: boolean;
  shards: number;
  /** Each shard has an equal run of them. */
  vbuckets: number;
}

/**
 * A shard is a store of its own, with one active copy and replicas on other nodes.
 *
 * Invariant: every acknowledged durable write is on `writeQuorum` of the members, or on all of them
 * if they are fewer. Only the active copy changes the members, and only to nodes that have synced
 * all that it has.
 */
export interface ShardRecord {
  /** Raised before each attempt to open the shard. Copies refuse an active one with a lower epoch. */
  epoch: number;
  /** The node that has the shard open or is to open it. Empty in a new cluster. */
  active: string;
  /** That node's session once it has the shard open, and otherwise 0. */
  session: number;
  /** The nodes whose copies count, the active one included. Empty until the shard is first opened. */
  members: readonly string[];
  /** Where the planner wants the copies, the active one first. */
  wanted: readonly string[];
}

export interface Shard extends ShardRecord {
  number: number;
  revision: number;
}

/** It lasts as long as the node's lease. */
export interface NodeRecord extends NodeAddress {
  peerPort: number;
  /** The shards of which it had a copy, however old, when it joined. */
  holds: readonly number[];
  isLeaving: boolean;
}

export interface Node extends NodeRecord {
  id: string;
  lease: string;
  /** The revision at which it joined, which tells this stay in the cluster from its others. */
  session: number;
}

/** The cluster at one revision of etcd. */
export interface View {
  revision: number;
  settings: ClusterSettings;
  catalog: Catalog;
  catalogRevision: number;
  shards: readonly Shard[];
  /** Those with a lease, in the order in which they joined. */
  nodes: ReadonlyMap<string, Node>;
  /** Where each node was when it last joined. */
  addresses: ReadonlyMap<string, string>;
}

export function storeIdOf({ id }: ClusterSettings, shard: number): string {
  return id + shard.toString(16).padStart(2, '0');
}

export function vbucketsPerShard({ vbuckets, shards }: ClusterSettings): number {
  return vbuckets / shards;
}

/** A majority of the copies that the cluster was asked for, however few a shard has just now. */
function writeQuorum({ replicas }: ClusterSettings): number {
  return Math.floor((replicas + 1) / 2) + 1;
}

/** So many members that any write quorum has one of them. */
export function promotionQuorum({ settings }: View, { members }: ShardRecord): number {
  return members.length === 0 ? 0 : Math.max(1, members.length - writeQuorum(settings) + 1);
}

export function liveMembers({ nodes }: View, { members }: ShardRecord): string[] {
  return members.filter((id) => nodes.has(id));
}

export function canPromote(view: View, shard: ShardRecord): boolean {
  return liveMembers(view, shard).length >= promotionQuorum(view, shard);
}

export function isOpen({ nodes }: View, { active, session }: ShardRecord): boolean {
  return nodes.get(active)?.session === session;
}

/** It is open, and has every copy that the planner wants. */
export function isComplete(view: View, shard: ShardRecord): boolean {
  return isOpen(view, shard) && shard.wanted.every((id) => shard.members.includes(id));
}

export function stayingNodes({ nodes }: View): Node[] {
  return [...nodes.values()].filter(({ isLeaving }) => !isLeaving);
}

export type ShardState = 'ok' | 'moving' | 'degraded' | 'opening' | 'unavailable';
/** From best to worst. */
export const SHARD_STATES: readonly ShardState[] = [
  'ok',
  'moving',
  'degraded',
  'opening',
  'unavailable',
];

export function stateOf(view: View, shard: ShardRecord): ShardState {
  if (!isOpen(view, shard)) return canPromote(view, shard) ? 'opening' : 'unavailable';
  if (liveMembers(view, shard).length <= view.settings.replicas) return 'degraded';
  return isComplete(view, shard) && shard.wanted[0] === shard.active ? 'ok' : 'moving';
}
