/**
 * A node's life in its cluster: it joins, keeps its shards, plans, and joins again if its lease ends.
 *
 * A failover has four steps, which never let two nodes serve one shard:
 * 1. A node that cannot renew its lease stops serving before etcd ends the lease (lease.ts). It
 *    checks before each request and before each reply, and drops the connection if it is too late.
 * 2. Once etcd has ended the lease, any node names a successor for each shard (planner.ts). Every
 *    change to a shard's record is a transaction, on the condition that the record is as last seen.
 * 3. The successor raises the shard's epoch, fences the surviving copies with it, and takes the
 *    history of the one that is furthest on (active-shard.ts). Clients are pushed the new map.
 * 4. The missing copies are rebuilt. A new copy counts towards durable writes and promotions only
 *    once it has caught up and etcd lists it as a member (shard-replicas.ts).
 */
import { setTimeout } from 'node:timers/promises';
import { isDeepStrictEqual } from 'node:util';
import { Failpoint, reach } from '../../wal/tasks/failpoints.js';
import { hostAndPort } from '../server/topology.js';
import { DiskWatch, PROBE_EVERY_MS } from './disk-watch.js';
import { ClusterError, EtcdError } from './errors.js';
import { ETCD_RETRY_MS } from './etcd.js';
import { checkRepairIsOver } from './etcd-history.js';
import { Lease, LEASE_MS } from './lease.js';
import { plan } from './planner.js';
import { ShardKeeper } from './shard-keeper.js';
import type { Stay } from './stay.js';
import { until } from './until.js';
import {
  canPromote,
  fitNodes,
  isComplete,
  isOpen,
  type Node,
  type NodeRecord,
  type Shard,
  stateOf,
  type View,
} from './view.js';

const TICK_MS: number = 100;
/** After a restart of them all or an outage of etcd, the first node back waits this long for the rest. */
const GATHERING_MS: number = 3000;
/** A leaving node waits this long for its replicas to be replaced, and longer for active copies that can move. */
const REPLACEMENT_MS_MAX: number = 20_000;
const OPENING_MS_MAX: number = 5000;
/** For clients to take the map in which a leaving node has nothing. */
const PARTING_MS: number = 250;
/** For every node to probe its disk, and to tell etcd what it has found. */
const DISK_NEWS_MS: number = PROBE_EVERY_MS + 500;

export type NodeParts = Omit<Stay, 'self' | 'lease' | 'disk' | 'areDisksKnown'>;
/** What a node says of itself each time it joins. */
type Introduction = Omit<NodeRecord, 'holds' | 'isLeaving' | 'reached' | 'diskFault'>;

export class ClusterNode {
  /** Empty between stays. */
  keepers: readonly ShardKeeper[] = [];
  readonly disk: DiskWatch;
  readonly #parts: NodeParts;
  #stay: Stay | undefined;
  #running: Promise<void> | undefined;
  #isPlanning: boolean = false;
  #plannedView: View | undefined;
  #isTellingOfDisk: boolean = false;
  /** This node's own fault and those that etcd lists, and when they last changed. */
  #diskNews: { faults: unknown[]; at: number } = { faults: [], at: -Infinity };
  #joinedAt: number = 0;
  #isClosing: boolean = false;

  constructor(parts: NodeParts) {
    this.#parts = parts;
    this.disk = new DiskWatch({
      ...parts,
      shards: parts.registry.view.shards.length,
      storeOf: (shard) => this.keepers[shard]?.store,
    });
  }

  get isServing(): boolean {
    return this.#stay?.lease.isHeld === true;
  }

  /**
   * Resolves once it has joined. From then on it outlasts any outage. If `vet` rejects, it leaves
   * again before it has opened any shard.
   */
  async start(own: Introduction, vet: (self: Node) => Promise<void>): Promise<void> {
    const { registry } = this.#parts;
    void registry.etcd.watch(registry.hearOf);
    this.disk.start();
    const stay = await this.#join(own);
    await vet(stay.self).catch(async (error: unknown) => {
      await stay.lease.giveUp();
      throw error;
    });
    this.#running = this.#run(stay, own);
  }

  /** Call it when the view has changed. */
  review(): void {
    const stay = this.#stay;
    if (stay === undefined) return;
    const { self, lease, registry, peers } = stay;
    if (registry.view.nodes.get(self.id)?.session !== self.session) lease.hasEnded = true;
    peers.cutOffDeparted(registry.view);
    if (lease.hasEnded) return;
    this.#noteDiskNews(registry.view);
    if (!this.#isTellingOfDisk) void this.#tellOfDisk(stay);
    for (const keeper of this.keepers) keeper.wake();
    if (!this.#isPlanning) void this.#plan(stay);
  }

  /**
   * Hands its shards to the nodes that stay. Gives those that still depend on its copies, unless
   * the whole cluster is stopping or is gone.
   */
  async leave(): Promise<number[]> {
    if (this.#isClosing) return [];
    const stay = this.#stay;
    if (stay === undefined) return this.#shardsLeftHere();
    const { self, lease, registry } = stay;
    while (lease.isHeld && registry.view.nodes.get(self.id)?.isLeaving === false) {
      await registry.updateNode(self, { isLeaving: true }).catch(() => setTimeout(ETCD_RETRY_MS));
    }
    const patientUntil = performance.now() + REPLACEMENT_MS_MAX;
    const needsThisNode = (shard: Shard): boolean => {
      const { view } = registry;
      if (!isOpen(view, shard) && !canPromote(view, shard)) return false;
      if (shard.active === self.id)
        return performance.now() < patientUntil || !this.keepers[shard.number]?.isStranded;
      const isReplaced =
        !shard.wanted.includes(self.id) &&
        (shard.members.includes(self.id) ? isComplete : isOpen)(view, shard);
      return !isReplaced && performance.now() < patientUntil;
    };
    const isAlone = (): boolean => !lease.isHeld || fitNodes(registry.view).length === 0;
    await until(() => isAlone() || !registry.view.shards.some(needsThisNode), Infinity);
    // A handover that came after patience had run out still needs this copy for its promotion.
    const isOpening = (shard: Shard): boolean =>
      shard.members.includes(self.id) && stateOf(registry.view, shard) === 'opening';
    await until(() => isAlone() || !registry.view.shards.some(isOpening), OPENING_MS_MAX);
    const left = this.#shardsLeftHere();
    if (!isAlone()) return setTimeout(PARTING_MS, left);
    if (!lease.isHeld) return left;
    stay.report('no node stays to take over, so keep this folder for the next start');
    return [];
  }

  /** Stops serving at once, and for good. */
  abandon(): void {
    this.#isClosing = true;
    if (this.#stay !== undefined) this.#stay.lease.hasEnded = true;
  }

  async close(): Promise<void> {
    this.#isClosing = true;
    await this.#running;
    await this.disk.close();
  }

  /** Without a lease the view may be stale, so every copy that counts may be the last. */
  #shardsLeftHere(): number[] {
    const { registry, folder } = this.#parts;
    const { view } = registry;
    const isOpenElsewhere = (shard: Shard): boolean =>
      this.isServing && shard.active !== folder.id && isOpen(view, shard);
    return view.shards
      .filter((shard) => shard.members.includes(folder.id) && !isOpenElsewhere(shard))
      .map(({ number }) => number);
  }

  async #run(first: Stay, own: Introduction): Promise<void> {
    const { report } = this.#parts;
    await this.#keep(first);
    while (!this.#isClosing) {
      try {
        const stay = await this.#join(own);
        report('the lease had ended, and this node has joined again');
        await this.#keep(stay);
      } catch (error) {
        report((error as Error).message);
        await setTimeout(ETCD_RETRY_MS);
      }
    }
  }

  async #join(own: Introduction): Promise<Stay> {
    const { registry, folder, reached, report } = this.#parts;
    const lease = await Lease.take(registry.etcd, {
      renewed: registry.hearOfRenewal,
      failed: ({ message }) => report(message),
    });
    const holds = registry.view.shards
      .map(({ number }) => number)
      .filter((number) => folder.holds(number));
    try {
      for (const deadline = performance.now() + 2 * LEASE_MS; ;) {
        await registry.refresh();
        const nodes = [...registry.view.nodes.values()];
        const self = nodes.find((node) => node.lease === lease.id);
        if (self !== undefined)
          return {
            ...this.#parts,
            self,
            lease,
            disk: this.disk,
            areDisksKnown: this.#areDisksKnown,
          };
        if (this.#isClosing) throw new EtcdError('the node has stopped before it could join');
        checkRepairIsOver(registry.view);
        // As a rule it is an earlier run, whose lease is about to end.
        const rival = nodes.find(
          ({ id, host, port }) => id === folder.id || (host === own.host && port === own.port),
        );
        if (rival === undefined) {
          await reach(Failpoint.NodeJoin, this);
          await registry.join(
            folder.id,
            { ...own, holds, reached, isLeaving: false, diskFault: this.disk.fault },
            lease.id,
          );
        } else if (performance.now() < deadline) await setTimeout(ETCD_RETRY_MS);
        else throw rivalry(rival, folder.id);
      }
    } catch (error) {
      await lease.giveUp();
      throw error;
    }
  }

  /** Everything is closed before the next stay begins, so no reply from this one can pass for its. */
  async #keep(stay: Stay): Promise<void> {
    const { lease, registry, report } = stay;
    const keepers = registry.view.shards.map(({ number }) => new ShardKeeper(stay, number));
    this.keepers = keepers;
    this.#stay = stay;
    this.#joinedAt = performance.now();
    for (let wasHeld = true; !lease.hasEnded && !this.#isClosing; await setTimeout(TICK_MS)) {
      if (wasHeld !== lease.isHeld)
        report(
          wasHeld
            ? 'the lease has not been renewed, so this node has stopped serving'
            : 'the lease is renewed',
        );
      wasHeld = lease.isHeld;
      this.review();
    }
    this.keepers = [];
    const closed = Promise.all(
      keepers.map((keeper) => keeper.close().catch(({ message }: Error) => report(message))),
    );
    let isClosed = false;
    void closed.then(() => (isClosed = true));
    // A keeper that waits for etcd gives up with the lease.
    await until(() => isClosed || !lease.isHeld, Infinity);
    await lease.giveUp();
    await closed;
    this.#stay = undefined;
  }

  #noteDiskNews({ nodes }: View): void {
    const faults = [
      this.disk.fault,
      ...[...nodes.values()].map(({ diskFault }) => diskFault),
    ].filter(Boolean);
    if (!isDeepStrictEqual(faults, this.#diskNews.faults))
      this.#diskNews = { faults, at: performance.now() };
  }

  readonly #areDisksKnown = (): boolean => performance.now() - this.#diskNews.at >= DISK_NEWS_MS;

  async #tellOfDisk({ self, lease, registry }: Stay): Promise<void> {
    const diskFault = this.disk.fault;
    if (!lease.isHeld || isDeepStrictEqual(registry.view.nodes.get(self.id)?.diskFault, diskFault))
      return;
    this.#isTellingOfDisk = true;
    // Whatever becomes of it, the next review compares the two again.
    await registry.updateNode(self, { diskFault }).catch(() => undefined);
    this.#isTellingOfDisk = false;
  }

  async #plan({ self, lease, registry }: Stay): Promise<void> {
    const { view } = registry;
    const presentMs = Math.min(lease.heldMs, performance.now() - this.#joinedAt);
    const areAllHere = view.shards.every(({ members, wanted }) =>
      [...members, ...wanted].every((id) => view.nodes.has(id)),
    );
    if (view === this.#plannedView || !lease.isHeld || (!areAllHere && presentMs < GATHERING_MS))
      return;
    const changes = plan(view);
    if (changes.length === 0) return void (this.#plannedView = view);
    this.#isPlanning = true;
    // Whatever becomes of it, the next review plans from the view as it then is.
    await registry.replaceShards(self, changes).catch(() => undefined);
    this.#isPlanning = false;
  }
}

function rivalry({ id, host, port }: Node, own: string): ClusterError {
  const remedy =
    id === own
      ? 'a copy of its folder cannot be another node'
      : 'give each node an address of its own with --advertise-host';
  return new ClusterError(
    `node ${id} is running already, at ${hostAndPort(host, port)}: ${remedy}`,
  );
}
