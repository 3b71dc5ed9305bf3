/** What a cluster keeps in etcd, and what follows from it. docs/format.md lists the keys. */
import type { Catalog, Settings } from '../../format/manifest.js';
import type { NodeAddress } from '../server/topology.js';

/** Of the keys in etcd, and of a node's folder. */
export const CLUSTER_FORMAT: number = 2;

export type StoreSettings = Partial<Omit<Settings, 'vbuckets'>>;

/** Fixed when the cluster is created, but for the format. */
export interface ClusterSettings {
  format: number;
  /** 14 hex digits. With a shard's number in two more, it is the id of that shard's store. */
  id: string;
  /** In a cluster that was restored from a backup, it takes the place of `id` in the stores' ids. */
  origin?: string;
  /** Unix milliseconds. */
  createdAt: number;
  bucket: string;
  replicas: number;
  tls: boolean;
  /** Of every shard. One that is left out has a store's default. */
  store?: StoreSettings;
  shards: number;
  /** Each shard has an equal run of them. */
  vbuckets: number;
}

/** How far a copy has got in its shard's history. */
export interface Progress {
  /** The last epoch whose start the copy has reached. */
  epoch: number;
  /** The sum of its vBuckets' seqnos. */
  records: number;
}

export const NO_PROGRESS: Progress = { epoch: 0, records: 0 };

/**
 * What a shard is known to have held. A node's folder may be replaced by an older one while the node
 * is stopped, so a copy counts after a restart only if it has reached the mark.
 */
export interface Mark extends Progress {
  /** The runs of the nodes whose copies had synced that much. */
  runs: readonly string[];
  /** The shard was closed at the mark, so a copy that has reached it has every write. */
  isFinal: boolean;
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
  /** Undefined until an active copy has set one. */
  mark?: Mark;
  /** The active copy may have damage that no member can mend, so no node gives up its copy. */
  isDamaged?: boolean;
}

export interface Shard extends ShardRecord {
  number: number;
  revision: number;
}

/** From the mildest to the worst. */
export const DISK_FAULT_KINDS = ['full', 'failing', 'hanging'] as const;

/** A node that has one is given no copies, and hands over its active ones. It deletes none. */
export interface DiskFault {
  kind: (typeof DISK_FAULT_KINDS)[number];
  /** The shards whose copies take no records there. Its other copies count until they are replaced. */
  unwritable: readonly number[];
}

/** It lasts as long as the node's lease. */
export interface NodeRecord extends NodeAddress {
  peerPort: number;
  /** The shards of which it had a copy, however old, when it joined. */
  holds: readonly number[];
  isLeaving: boolean;
  diskFault?: DiskFault;
  /** Random, and the same for as long as the node's process lasts. */
  run: string;
  /**
   * For each shard, how far the node's copy was when the run began. Null for a copy that could not
   * be opened, or that was missing although the node was a member. It goes back to `NO_PROGRESS`
   * before the node removes the copy.
   */
  reached?: readonly (Progress | null)[];
}

export interface Node extends NodeRecord {
  id: string;
  lease: string;
  /** The revision at which it joined, which tells this stay in the cluster from its others. */
  session: number;
  /** At which its record last changed. */
  revision: number;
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
  /** The epoch of the clients' map. Each join raises it, since a restore takes etcd's revision back. */
  mapEpoch: number;
  mapEpochRevision: number;
  /** While etcd is being repaired, the nodes whose folders are still to be read. */
  unrepaired: readonly string[];
  repairRevision: number;
}

export function storeIdOf({ id, origin = id }: ClusterSettings, shard: number): string {
  return origin + shard.toString(16).padStart(2, '0');
}

export function shardNames(numbers: readonly number[]): string {
  return numbers.map((number) => `shard ${number}`).join(', ');
}

export function vbucketsPerShard({ vbuckets, shards }: ClusterSettings): number {
  return vbuckets / shards;
}

/** A majority of the copies that the cluster was asked for, however few a shard has just now. */
function writeQuorum({ replicas }: ClusterSettings): number {
  return Math.floor((replicas + 1) / 2) + 1;
}

function compareProgress(a: Progress, b: Progress): number {
  return a.epoch - b.epoch || a.records - b.records;
}

export function isBefore(a: Progress, b: Progress): boolean {
  return compareProgress(a, b) < 0;
}

/** Whether the member has been running since its copy was seen to have reached the mark. */
export function isConfirmed({ nodes }: View, { mark }: ShardRecord, id: string): boolean {
  const node = nodes.get(id);
  return node !== undefined && mark !== undefined && mark.runs.includes(node.run);
}

/** The members that are running, but began with a copy that is short of the mark or unusable. */
export function membersBehind(view: View, shard: Shard): string[] {
  return shard.members.filter((id) => {
    const reached = view.nodes.get(id)?.reached?.[shard.number];
    if (reached === undefined || isConfirmed(view, shard, id)) return false;
    return reached === null || isBefore(reached, shard.mark ?? NO_PROGRESS);
  });
}

/** The members that are running, and whose copies count. */
export function liveMembers(view: View, shard: Shard): string[] {
  const behind = membersBehind(view, shard);
  return shard.members.filter((id) => view.nodes.has(id) && !behind.includes(id));
}

export function isUnwritable({ nodes }: View, { number }: Shard, id: string): boolean {
  return nodes.get(id)?.diskFault?.unwritable.includes(number) === true;
}

/** Those of `liveMembers` that can take part in a promotion, for which each must store the new epoch. */
export function writableMembers(view: View, shard: Shard): string[] {
  return liveMembers(view, shard).filter((id) => !isUnwritable(view, shard, id));
}

/** The copies that the running nodes, members or not, began with and still have. The furthest on is first. */
export function startingCopies({ nodes }: View, { number }: Shard): (Progress & { id: string })[] {
  return [...nodes.values()]
    .map(({ id, reached }) => ({ id, ...(reached?.[number] ?? NO_PROGRESS) }))
    .filter((copy) => isBefore(NO_PROGRESS, copy))
    .sort((a, b) => compareProgress(b, a));
}

/** How many of `writableMembers` a promotion must hear from, to be sure of every durable write. */
export function promotionQuorum(view: View, shard: Shard): number {
  const { members, mark } = shard;
  if (members.length === 0) return 0;
  if (mark?.isFinal) return 1;
  // So many members that any write quorum has one of them.
  const overlap = Math.max(1, members.length - writeQuorum(view.settings) + 1);
  if (members.some((id) => isConfirmed(view, shard, id))) return overlap;
  // A restarted copy may be a backup from after the mark, which only a second copy would show.
  return Math.max(overlap, Math.min(2, members.length - membersBehind(view, shard).length));
}

export function canPromote(view: View, shard: Shard): boolean {
  return writableMembers(view, shard).length >= promotionQuorum(view, shard);
}

/** Whether the node that is named as active is running, with a copy that counts. */
export function hasActiveNode(view: View, shard: Shard): boolean {
  return view.nodes.has(shard.active) && !membersBehind(view, shard).includes(shard.active);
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

/** The nodes that may be given copies. */
export function fitNodes(view: View): Node[] {
  return stayingNodes(view).filter(({ diskFault }) => diskFault === undefined);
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

export function stateOf(view: View, shard: Shard): ShardState {
  if (!isOpen(view, shard)) return canPromote(view, shard) ? 'opening' : 'unavailable';
  const ready = writableMembers(view, shard).filter(
    (id) => shard.mark === undefined || isConfirmed(view, shard, id),
  );
  if (ready.length <= view.settings.replicas) return 'degraded';
  return isComplete(view, shard) && shard.wanted[0] === shard.active ? 'ok' : 'moving';
}
