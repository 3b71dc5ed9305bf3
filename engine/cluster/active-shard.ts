/** A shard that this node has open as its active copy. */
import {
  BucketClosedError,
  NotActiveError,
  ReplicationError,
} from '../../format/storage-errors.js';
import { Failpoint, reach } from '../../wal/tasks/failpoints.js';
import { Bucket } from '../api/bucket.js';
import { BucketContext } from '../api/bucket-context.js';
import { Route } from '../api/route.js';
import type { Peer } from '../replication/peer.js';
import { promoteStore } from '../replication/promotion.js';
import { flush } from '../server/admin/flush.js';
import { Copy } from '../server/copy.js';
import { nodeRuntime } from '../runtime/node-runtime.js';
import { openStore, type Store, type StoreOptions } from '../store/index.js';
import { recordsIn } from './copy-survey.js';
import { nextMembers, type Standing } from './next-members.js';
import type { ActiveReport } from './peers.js';
import { ShardReplicas } from './shard-replicas.js';
import { replaceShard, type Stay } from './stay.js';
import {
  canPromote,
  fitNodes,
  isConfirmed,
  isUnwritable,
  liveMembers,
  type Mark,
  NO_PROGRESS,
  type Node,
  type Progress,
  promotionQuorum,
  type Shard,
  storeIdOf,
} from './view.js';

/** Each mark is a write to etcd, which keeps every revision unless it is told to compact. */
const MARK_EVERY_MS: number = 10 * 60_000;

export class ActiveShard {
  readonly copy: Copy;
  readonly #stay: Stay;
  readonly #number: number;
  readonly #epoch: number;
  readonly #store: Store;
  readonly #replicas: ShardReplicas;

  #markedAt: number = performance.now();

  /**
   * Always by promotion, even where it was active last: a power cut may have cost this copy writes
   * that its replicas have. Undefined if the record has changed or members have gone meanwhile.
   */
  static async open(
    stay: Stay,
    given: Shard,
    options: StoreOptions,
  ): Promise<ActiveShard | undefined> {
    const { self, registry, folder, peers } = stay;
    const shard = { ...given, epoch: given.epoch + 1, session: 0 };
    if (!(await replaceShard(stay, shard))) return undefined;
    const { view } = registry;
    if (!canPromote(view, shard)) return undefined;
    const { settings } = view;
    const path = folder.pathOf(shard.number);
    const survivors = liveMembers(view, shard)
      .filter((id) => id !== self.id)
      .map((id) => peers.peerAt(view.nodes.get(id)!, options));
    await promoteStore(nodeRuntime(), path, options, survivors, {
      storeId: storeIdOf(settings, shard.number),
      epoch: shard.epoch,
      copies: 1 + settings.replicas,
      needed: promotionQuorum(view, shard),
    });
    const active = new ActiveShard(stay, shard, await openStore(nodeRuntime(), path, options));
    let isAnnounced = false;
    try {
      await active.#replicas.start();
      active.relink();
      await active.syncCatalog();
      isAnnounced = await active.#announce();
    } finally {
      if (!isAnnounced) await active.close();
    }
    return isAnnounced ? active : undefined;
  }

  private constructor(stay: Stay, { number, epoch, members }: Shard, store: Store) {
    this.#stay = stay;
    this.#number = number;
    this.#epoch = epoch;
    this.#store = store;

    this.#replicas = new ShardReplicas(store, stay.registry.view.settings.replicas);

    this.#replicas.countOnly(members);
    this.copy = new Copy(new Bucket(Route.to(new BucketContext(store, this.#replicas, false))), {
      hidesReplicas: false,
      failsOver: true,
    });
  }

  /** Whether etcd still has it as the active copy. */
  get isCurrent(): boolean {
    const { epoch, active } = this.#record;
    return epoch === this.#epoch && active === this.#stay.self.id;
  }

  get hasFailed(): boolean {
    return this.#store.health.failure !== undefined;
  }

  /** None of the nodes that should take it over can be sent it. */
  get isStranded(): boolean {
    return this.#others(this.#record.wanted).every((id) => this.#replicas.isOutOfReach(id));
  }

  /** Follows the record: a link to each other copy that there is or is to be. */
  relink(): void {
    const { registry, peers, storeOptions } = this.#stay;
    const { members, wanted, isDamaged } = this.#record;
    // A copy that is no longer wanted may have what this one needs to be mended.
    const holders = [...registry.view.nodes.values()]
      .filter(({ holds }) => isDamaged && holds.includes(this.#number))
      .map(({ id }) => id);
    const nodes = this.#others([...new Set([...members, ...wanted, ...holders])]).flatMap(
      (id) => registry.view.nodes.get(id) ?? [],
    );
    const peerAt = (node: Node): Peer => peers.peerAt(node, storeOptions);
    this.#replicas.linkAll(nodes, peerAt);
    for (const trouble of this.#replicas.troubles()) this.#stay.report(trouble);
  }

  /** Gives the store the collections that etcd has, with the same ids. */
  async syncCatalog(): Promise<void> {
    const { uid, nextId, scopes } = this.#stay.registry.view.catalog;
    if (uid <= this.#store.catalog.current.uid) return;
    await this.#store.changeCatalog((draft) => {
      // The store counts the change itself.
      if (uid > draft.uid) Object.assign(draft, { uid: uid - 1, nextId, scopes });
    });
  }

  /**
   * The record as it should be next, if it should change. Its active node may be another. Its mark
   * is true only once `syncTo` has succeeded.
   */
  nextRecord(): Shard | undefined {
    const { self, registry } = this.#stay;
    const { nodes, settings } = registry.view;
    const record = this.#record;

    const standingOf = (id: string): Standing => {
      if (id === self.id) return 'ready';
      // Whether to wait for a node that has gone is for the planner to say.
      if (!nodes.has(id)) return record.wanted.includes(id) ? 'awaited' : 'absent';
      return isUnwritable(registry.view, record, id) ? 'absent' : this.#replicas.standingOf(id);
    };
    const circumstances = {
      replicas: settings.replicas,
      isLeaving: !fitNodes(registry.view).some(({ id }) => id === self.id),
      // A copy that cannot be written has no better hope than a handover.
      canReopen: canPromote(registry.view, record) || isUnwritable(registry.view, record, self.id),
    };
    const isDamaged = this.#mayBeDamaged() || undefined;
    const isMended = record.isDamaged && !isDamaged;
    const isMarkDue =
      (this.#isMarkDue || isMended) && record.members.every((id) => standingOf(id) === 'ready');
    const members =
      nextMembers(record, circumstances, standingOf) ?? (isMarkDue ? record.members : undefined);
    if (members === undefined) return undefined;
    const active = members === record.members ? record.active : members[0]!;
    return { ...record, members, active, isDamaged, mark: this.#markFor(members, false) };
  }

  /** Whether those members keep up, so that writes would not wait long for them. */
  syncTo({ members }: Shard): Promise<boolean> {
    return this.#replicas.syncTo(this.#others(members));
  }

  /** Writes go on meanwhile. If a member is slow, or the record has changed, it does nothing. */
  async changeMembers(next: Shard): Promise<void> {
    const replicas = this.#replicas;
    replicas.countOnly(this.#record.members, next.members);
    // After a failure both lists go on counting, until the store is closed.
    if ((await this.syncTo(next)) && (await replaceShard(this.#stay, next)))
      this.#markedAt = performance.now();
    if (this.isCurrent) replicas.countOnly(this.#record.members);
  }

  /** Too few members can give no quorum, and the keys of open prepares could not even be read. */
  async settleOpeningPrepares(): Promise<void> {
    if (!this.#store.prepares.isRecommitting) return;
    const record = this.#record;
    const areReady = this.#others(record.members).every(
      (id) => this.#replicas.standingOf(id) === 'ready',
    );
    if (areReady && (await this.syncTo(record))) this.#replicas.settleOpeningPrepares();
  }

  /** Closes the store. The successor is named only once the new members have every write of any level. */
  async handOver(next: Shard): Promise<void> {
    const delay = reach(Failpoint.ShardHandOver);
    if (delay !== undefined) await delay;
    this.#replicas.heirs = this.#others(next.members);
    await this.#store.close();
    if (!this.#replicas.haveHeirsAll) return;
    await replaceShard(this.#stay, {
      ...next,
      session: 0,
      mark: this.#markFor(next.members, true),
    });
  }

  /** False if it was closed meanwhile, or the replicas lack the removals. */
  async flush(): Promise<boolean> {
    try {
      await flush(this.copy);
      const isSynced = await this.syncTo(this.#record);
      this.#store.checkOpen();
      return isSynced && this.#stay.lease.isHeld;
    } catch (error) {
      if (error instanceof BucketClosedError || error instanceof ReplicationError) return false;
      throw error;
    }
  }

  report(): ActiveReport {
    const { documents } = this.copy.bucket.stats();
    return { shard: this.#number, documents, replicas: this.#replicas.report() };
  }

  async close(): Promise<void> {
    const store = this.#store;
    if (this.isCurrent && this.#stay.lease.isHeld) {
      this.#replicas.heirs = this.#others(this.#record.members).filter(
        (id) => this.#replicas.standingOf(id) === 'ready',
      );
    } else if (store.pendingWrites() > 0) {
      // Or closing would wait for durable writes that no replica will take.
      store.health.fail(new NotActiveError('this node no longer has the active copy'));
    }
    await store.close();
  }

  /** For a node that stops with the shard open. A copy at the final mark can reopen it alone. */
  async closeAndMark(): Promise<void> {
    await this.close();
    const { self, lease } = this.#stay;
    const { heirs, haveHeirsAll } = this.#replicas;
    const mark = this.#markFor([self.id, ...(haveHeirsAll ? heirs : [])], true);
    while (this.isCurrent && lease.isHeld && !this.hasFailed && this.#record.session !== 0)
      await replaceShard(this.#stay, { ...this.#record, session: 0, mark });
  }

  get #isMarkDue(): boolean {
    const record = this.#record;
    const { members, mark = NO_PROGRESS } = record;
    if (mark.epoch !== this.#progress.epoch) return true;
    if (!members.every((id) => isConfirmed(this.#stay.registry.view, record, id))) return true;
    const isOld = performance.now() - this.#markedAt >= MARK_EVERY_MS;
    return isOld && mark.records < recordsIn(this.#store);
  }

  /** At all that has been written so far, which the copies of `holders` must sync before it is stored. */
  #markFor(holders: readonly string[], isFinal: boolean): Mark {
    const { self } = this.#stay;
    const runs = [
      ...(holders.includes(self.id) ? [self.run] : []),
      ...this.#replicas.runsOf(holders),
    ];
    return { ...this.#progress, runs, isFinal };
  }

  /** A copy that has missed only epochs without writes has every write, so those do not move the mark. */
  get #progress(): Progress {
    const { mark = NO_PROGRESS } = this.#record;
    const records = recordsIn(this.#store);
    const isUnchanged = mark.epoch > 0 && mark.records === records;
    return { epoch: isUnchanged ? mark.epoch : this.#epoch, records };
  }

  get #record(): Shard {
    return this.#stay.registry.view.shards[this.#number]!;
  }

  /** Damage that etcd has a note of counts until this copy has been read from end to end. */
  #mayBeDamaged(): boolean {
    const { health, scrubber } = this.#store;
    if (health.damage.length > 0) return true;
    if (!this.#record.isDamaged || scrubber.hasReadAll) return false;
    scrubber.hurry();
    return true;
  }

  #others(ids: readonly string[]): string[] {
    return ids.filter((id) => id !== this.#stay.self.id);
  }

  /**
   * It must come before any write: a mark that was final would pass for all of the shard, and a new
   * shard whose first member etcd did not list could be created twice.
   */
  async #announce(): Promise<boolean> {
    const { self, lease } = this.#stay;
    while (this.isCurrent && !lease.hasEnded) {
      const record = this.#record;
      if (record.session === self.session) return true;
      const members = record.members.length === 0 ? [self.id] : record.members;
      const runs = [...new Set([self.run, ...(record.mark?.runs ?? [])])];
      const mark = { ...NO_PROGRESS, ...record.mark, runs, isFinal: false };
      await replaceShard(this.#stay, { ...record, members, session: self.session, mark });
    }
    return false;
  }
}
