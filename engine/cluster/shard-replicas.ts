/**
 * An active shard's replicas, which come and go while it is open.
 *
 * Invariant: only members count towards a durable write. While etcd may have either of two lists of
 * them, a write needs its quorum in both.
 */

import { Failpoint, reach } from '../../wal/tasks/failpoints.js';
import type { Link } from '../replication/link.js';
import type { Peer } from '../replication/peer.js';
import { ReplicaSet } from '../replication/replica-set.js';
import type { Store } from '../store/index.js';
import { LEASE_MS } from './lease.js';
import type { Standing } from './next-members.js';
import type { ActiveReport } from './peers.js';
import { until } from './until.js';
import type { Node } from './view.js';

const SYNC_MS_MAX: number = 2000;
/** Longer than a lease, so that a node that has died is seen to have. */
const OUT_OF_REACH_MS: number = LEASE_MS + 1000;

interface Replica {
  link: Link;
  session: number;
  run: string;
  /** When it last had a connection that the replica had answered on. */
  reachedAt: number;
}

export class ShardReplicas extends ReplicaSet {
  /** Those that must have everything before the store closes. */
  heirs: readonly string[] = [];
  /** Whether they did. */
  haveHeirsAll: boolean = false;
  readonly #store: Store;

  readonly #replicas: Map<string, Replica> = new Map();
  readonly #closings: Set<Promise<void>> = new Set();
  readonly #openedAtCommit: number;
  #lists: readonly (readonly string[])[] = [[]];
  #counted: readonly (readonly Link[])[] = [[]];
  #settledCommit: number = -1;

  constructor(store: Store, replicas: number) {
    super(store, [], replicas);

    this.#store = store;
    this.#openedAtCommit = store.follower.lastCommit;
  }

  override get areUnnamed(): boolean {
    return false;
  }

  override receivedBy(count: number): number {
    return this.#progress(super.receivedBy(count));
  }

  override persistedBy(count: number): number {
    return this.#progress(super.persistedBy(count));
  }

  #progress(confirmedCommit: number): number {
    const standIn = reach(Failpoint.ReplicaProgress) as number | undefined;
    return standIn ?? Math.max(this.#settledCommit, confirmedCommit);
  }

  /** Keeps a link to each of these nodes, and to no other. */
  linkAll(nodes: readonly Node[], peerAt: (node: Node) => Peer): void {
    const replicas = this.#replicas;
    for (const [id, { link, session }] of replicas) {
      if (nodes.some((node) => node.session === session)) continue;
      replicas.delete(id);
      const closing = link.close().finally(() => this.#closings.delete(closing));
      this.#closings.add(closing);
    }
    for (const node of nodes) {
      const { id, session, run } = node;
      const replica = replicas.get(id) ?? {
        link: this.linkTo(peerAt(node)),
        session,
        run,
        reachedAt: performance.now(),
      };
      if (replica.link.error === undefined) replica.reachedAt = performance.now();
      replicas.set(id, replica);
    }
    this.links = [...replicas.values()].map(({ link }) => link);
    this.countOnly(...this.#lists);
  }

  countOnly(...lists: (readonly string[])[]): void {
    this.#lists = lists;
    this.#counted = lists.map((ids) => ids.flatMap((id) => this.#replicas.get(id)?.link ?? []));
    this.#store.prepares.review();
  }

  /** Call it once every member has synced them, and so any copy that could be promoted has them. */
  settleOpeningPrepares(): void {
    this.#settledCommit = this.#openedAtCommit;
    this.#store.prepares.review();
  }

  /** The runs of the nodes that the links lead to, which may have restarted since. */
  runsOf(ids: readonly string[]): string[] {
    return ids.flatMap((id) => this.#replicas.get(id)?.run ?? []);
  }

  standingOf(id: string): Standing {
    const replica = this.#replicas.get(id);
    if (replica?.link.state === 'live') return 'ready';
    return replica && performance.now() - replica.reachedAt < OUT_OF_REACH_MS
      ? 'awaited'
      : 'absent';
  }

  /** Whether it has long been tried in vain. One that is being sent a copy at last has not. */
  isOutOfReach(id: string): boolean {
    return this.standingOf(id) === 'absent' && this.#replicas.get(id)?.link.source === undefined;
  }

  /** Why each replica that has long been out of reach is. */
  troubles(): string[] {
    return [...this.#replicas]
      .filter(([id]) => this.standingOf(id) === 'absent')
      .flatMap(([, { link }]) =>
        link.error ? `replica ${link.peer.address}: ${link.error.message}` : [],
      );
  }

  report(): ActiveReport['replicas'] {
    return [...this.#replicas].map(([node, { link }]) => {
      const { state, lagRecords } = link.stats();
      return { node, state, lagRecords };
    });
  }

  /** Whether this copy and these replicas have soon synced all that has been written so far. */
  async syncTo(ids: readonly string[]): Promise<boolean> {
    const { lastCommit } = this.#store.follower;
    await this.#store.persisted();
    const hasAll = (id: string): boolean =>
      (this.#replicas.get(id)?.link.source?.persistedCommit ?? -1) >= lastCommit;
    return until(() => ids.every(hasAll), SYNC_MS_MAX);
  }

  protected override agreed(measure: (links: readonly Link[]) => number): number {
    let least = Infinity;
    for (const links of this.#counted) least = Math.min(least, measure(links));
    return least;
  }

  protected override async finish(): Promise<void> {
    this.haveHeirsAll = await this.syncTo(this.heirs).catch(() => false);
    await Promise.all([...this.#closings, ...this.links.map((link) => link.close())]);
  }
}
