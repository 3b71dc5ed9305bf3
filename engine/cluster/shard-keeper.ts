/**
 * Brings this node's copy of one shard into line with the shard's record, a step at a time. It keeps
 * no memory of a move or a promotion, so a node that dies in the middle of one leaves nothing to undo.
 */
import type { Hello } from '../../format/replication.js';
import { FencedError, FolderLostError, ReplicationError } from '../../format/storage-errors.js';
import { Bucket } from '../api/bucket.js';
import { BucketContext } from '../api/bucket-context.js';
import { Route } from '../api/route.js';
import type { Channel } from '../replication/channel.js';
import { ReplicaNode } from '../replication/replica-node.js';
import { ReplicaSet } from '../replication/replica-set.js';
import type { Role } from '../server/backend.js';
import { Copy } from '../server/copy.js';
import { notMyVBucket, Refusal, Status } from '../server/protocol/status.js';
import { nodeRuntime } from '../runtime/node-runtime.js';
import type { Store, StoreOptions } from '../store/index.js';
import { ActiveShard } from './active-shard.js';
import { plan, successorOf } from './planner.js';
import { disownCopy, replaceShard, type Stay } from './stay.js';
import { until } from './until.js';
import {
  canPromote,
  fitNodes,
  hasActiveNode,
  isComplete,
  isUnwritable,
  type Shard,
  writableMembers,
} from './view.js';

/** How long requests and other nodes wait for the copy to change its role. */
const CHANGE_MS_MAX: number = 2000;
/** Each try at opening a shard writes to etcd, so one that goes on failing is tried ever less often. */
const REOPEN_MS_MIN: number = 500;
const REOPEN_MS_MAX: number = 16_000;
/** How long a copy that cannot be written gives its replicas to take the last of its records. */
const DRAIN_MS_MAX: number = 500;

export class ShardKeeper {
  /** While the shard is being opened or handed over. */
  change: Promise<void> | undefined;
  readonly #stay: Stay;
  readonly #number: number;
  readonly #options: StoreOptions;
  #active: ActiveShard | undefined;
  #isGivingUp: boolean = false;
  #replica: ReplicaNode | undefined;
  #replicaCopy: Copy | undefined;
  #steps: Promise<void> | undefined;
  #isStepDue: boolean = false;
  #isClosed: boolean = false;
  #mayHaveCopy: boolean = true;
  #reopensAt: number = -Infinity;
  #reopenMs: number = REOPEN_MS_MIN;
  #hasFailedToOpen: boolean = false;

  constructor(stay: Stay, number: number) {
    this.#stay = stay;
    this.#number = number;
    // Links drop whenever a shard moves. One that stays down is reported by the active shard.
    const onError = (error: Error): void =>
      void (error instanceof ReplicationError || this.#report(error));
    // Requests wait while a copy is closed for a promotion or a handover.
    this.#options = { ...stay.storeOptions, onError, keepsLogAtClose: true };
  }

  /** Undefined unless it takes requests. */
  get active(): ActiveShard | undefined {
    return !this.#isGivingUp && this.#active?.isCurrent ? this.#active : undefined;
  }

  get store(): Store | undefined {
    return this.#active?.copy.store ?? this.#replica?.store;
  }

  get replicaCopy(): Copy | undefined {
    const store = this.#replica?.store;
    if (this.#replicaCopy?.store !== store) {
      const context = store && new BucketContext(store, new ReplicaSet(store, []), false);
      this.#replicaCopy =
        context && new Copy(new Bucket(Route.to(context)), { hidesReplicas: false });
    }
    return this.#replicaCopy;
  }

  /** As things are, this node could not hand the shard over. */
  get isStranded(): boolean {
    if (this.#stay.disk.isUnwritable(this.#number)) return true;
    return this.#active?.isStranded ?? this.#hasFailedToOpen;
  }

  /** A replica that has just been promoted still answers the reads that were on their way to it. */
  copyOf(role: Role): Copy {
    const open = this.active;
    if (open !== undefined) return open.copy;
    const { id } = this.#stay.self;
    const { active, members } = this.#record;
    if (active !== id && (role === 'active' || !members.includes(id))) throw notMyVBucket();
    const copy = role === 'active' ? undefined : this.replicaCopy;
    if (copy !== undefined) return copy;
    throw new Refusal(Status.TemporaryFailure, 'the vBucket is not open yet');
  }

  /** Call it when the view has changed, and now and then. */
  wake(): void {
    if (this.#mustGiveUp) void this.#holdingRequests(this.#giveUp()).catch(this.#report);
    this.#isStepDue = true;
    this.#steps ??= this.#takeSteps().finally(() => (this.#steps = undefined));
  }

  /** For the shard's active copy, or one that is being promoted. It may have seen a newer record. */
  async admit(channel: Channel, hello: Hello): Promise<void> {
    const cannotWrite = (): boolean => this.#stay.disk.isUnwritable(this.#number);
    const isCallers = (): boolean =>
      hello.epoch < this.#record.epoch || this.#replica !== undefined || cannotWrite();
    await until(isCallers, CHANGE_MS_MAX);
    if (hello.epoch < this.#record.epoch) throw new FencedError(this.#record.epoch);
    if (cannotWrite()) throw new ReplicationError('the node cannot write to its disk');
    if (this.#replica === undefined)
      throw new ReplicationError('the node has no replica of the shard');
    this.#replica.adopt(channel, hello);
  }

  async close(): Promise<void> {
    this.#isClosed = true;
    await this.#steps;
    const active = this.#active;
    this.#active = undefined;
    await Promise.all([active?.closeAndMark(), this.#closeReplica()]);
  }

  get #record(): Shard {
    return this.#stay.registry.view.shards[this.#number]!;
  }

  async #takeSteps(): Promise<void> {
    while (this.#isStepDue && !this.#isClosed) {
      this.#isStepDue = false;
      await this.#step().catch(this.#report);
    }
  }

  async #step(): Promise<void> {
    const { self, registry, lease, disk } = this.#stay;
    if (this.#active !== undefined) return this.#lead(this.#active);
    const record = this.#record;
    const cannotWrite = disk.isUnwritable(this.#number);
    const mayOpen = lease.isHeld && !cannotWrite && performance.now() >= this.#reopensAt;
    const isNamed = record.active === self.id && hasActiveNode(registry.view, record);
    if (isNamed && mayOpen && canPromote(registry.view, record))
      return this.#holdingRequests(this.#open());
    // A handover has failed after closing the store, and etcd still has the shard as open.
    if (record.active === self.id && record.session === self.session && lease.isHeld)
      return void (await replaceShard(this.#stay, { ...record, session: 0 }));
    // A promotion that has asked this replica would wait for as long as its disk does.
    if (cannotWrite && disk.fault?.kind === 'hanging') return this.#closeReplica();
    if (record.members.includes(self.id) || record.wanted.includes(self.id)) return this.#follow();
    // This may be the last copy that has some record intact.
    if (record.isDamaged && this.#stay.folder.holds(this.#number)) return this.#follow();
    await this.#closeReplica();
    await this.#dropIfSpare();
  }

  async #open(): Promise<void> {
    this.#mayHaveCopy = true;
    try {
      await this.#closeReplica();
      this.#stay.folder.check();
      const record = this.#record;
      if (record.active === this.#stay.self.id)
        this.#active = await ActiveShard.open(this.#stay, record, this.#options);
      this.#hasFailedToOpen = false;
    } catch (error) {
      this.#hasFailedToOpen = true;
      this.#report(error as Error);
      await this.#passOn();
    }
  }

  async #lead(active: ActiveShard): Promise<void> {
    const { self, lease, disk, areDisksKnown } = this.#stay;
    const cannotWrite = disk.isUnwritable(this.#number);
    // A store that its disk has stopped is read until another node takes over, or it can be reopened.
    if (!active.isCurrent || (active.hasFailed && !cannotWrite)) {
      await this.#closeActive().catch(this.#report);
      return this.#passOn();
    }
    active.relink();
    if (active.hasFailed || this.#isGivingUp) return;
    // On a full disk it fails, which must not keep the shard from moving.
    await active.syncCatalog().catch(this.#report);
    await active.settleOpeningPrepares();
    const next = lease.isHeld && areDisksKnown() ? active.nextRecord() : undefined;
    const isHandover = next !== undefined && next.active !== self.id;
    const { scanGate } = active.copy;
    if (!isHandover) scanGate.open();
    else if (!scanGate.shut()) return;
    // A copy that cannot be written must not be left as the only one that counts.
    if (next === undefined || (cannotWrite && !isHandover)) return;
    if (!(await active.syncTo(next))) return;
    if (next.revision !== this.#record.revision) return;
    if (!isHandover) return active.changeMembers(next);
    this.#active = undefined;
    await this.#holdingRequests(active.handOver(next));
    this.#isStepDue = true;
  }

  get #mustGiveUp(): boolean {
    const { self, lease, registry, areDisksKnown } = this.#stay;
    const { view } = registry;
    const record = this.#record;
    return (
      record.active === self.id &&
      isUnwritable(view, record, self.id) &&
      !this.#isGivingUp &&
      lease.isHeld &&
      areDisksKnown() &&
      canPromote(view, record) &&
      (successorOf(view, record) ?? self.id) !== self.id
    );
  }

  /**
   * Leaves the shard to the other members, as if this node had died. It touches no file and is not
   * one of the steps, since those may be waiting for the disk.
   *
   * Invariant: no request is admitted from before etcd is asked until the view has its answer. The
   * new epoch then keeps the store that is open here from ever passing for the active copy again.
   */
  async #giveUp(): Promise<void> {
    const { self, registry } = this.#stay;
    this.#isGivingUp = true;
    const isDrained = (): boolean =>
      this.#active
        ?.report()
        .replicas.every(({ state, lagRecords }) => state !== 'live' || lagRecords === 0) ?? true;
    await until(isDrained, DRAIN_MS_MAX);
    const record = this.#record;
    const active = successorOf(registry.view, record);
    if (record.active === self.id && active !== undefined && canPromote(registry.view, record))
      await replaceShard(this.#stay, { ...record, epoch: record.epoch + 1, active, session: 0 });
    this.#isGivingUp = false;
  }

  /** The trouble may be with this copy or its disk, so the next member has a try. */
  async #passOn(): Promise<void> {
    const { self, registry } = this.#stay;
    const record = this.#record;
    if (record.active !== self.id) return;
    const now = performance.now();
    const isRepeat = now < this.#reopensAt + REOPEN_MS_MAX;
    this.#reopenMs = isRepeat ? Math.min(REOPEN_MS_MAX, 2 * this.#reopenMs) : REOPEN_MS_MIN;
    this.#reopensAt = now + this.#reopenMs;
    const live = writableMembers(registry.view, record);
    const active = live[(live.indexOf(self.id) + 1) % live.length] ?? self.id;
    if (active !== self.id || record.session !== 0)
      await replaceShard(this.#stay, { ...record, active, session: 0 });
  }

  async #follow(): Promise<void> {
    if (this.#replica !== undefined) return;
    this.#stay.folder.check();
    this.#mayHaveCopy = true;
    const replica = new ReplicaNode(nodeRuntime(), this.#stay.folder.pathOf(this.#number), {
      secret: '',
      store: this.#options,
    });
    // If it cannot be opened, each caller is told why.
    await replica.prepare({ demotes: true }).finally(() => (this.#replica = replica));
  }

  /** Only once etcd lists all the copies that replace it, in a plan that has taken this node into account. */
  get #isSpare(): boolean {
    const { self, registry } = this.#stay;
    const { view } = registry;
    const record = this.#record;
    return (
      isComplete(view, record) &&
      !record.isDamaged &&
      !record.members.includes(self.id) &&
      fitNodes(view).some(({ id }) => id === self.id) &&
      plan(view).length === 0
    );
  }

  async #dropIfSpare(): Promise<void> {
    const { folder } = this.#stay;
    if (!this.#mayHaveCopy || !this.#isSpare) return;
    await disownCopy(this.#stay, this.#number);
    // The shard may have been left to this copy meanwhile.
    if (!this.#isSpare) return;
    this.#mayHaveCopy = false;
    if (!folder.holds(this.#number)) return;
    const kept = await folder.keepRolledBackWrites(this.#number);
    if (kept !== undefined)
      this.#stay.report(`shard ${this.#number}: the writes that were set aside are now in ${kept}`);
    await folder.drop(this.#number);
  }

  async #holdingRequests(work: Promise<void>): Promise<void> {
    let release!: () => void;
    const change: Promise<void> = (this.change = new Promise((resolve) => {
      release = () => {
        if (this.change === change) this.change = undefined;
        resolve();
      };
    }));
    const timer = setTimeout(() => {
      this.#stay.disk.suspect(this.#number);
      release();
    }, CHANGE_MS_MAX);
    await work.finally(() => {
      clearTimeout(timer);
      release();
    });
  }

  async #closeActive(): Promise<void> {
    const active = this.#active;
    this.#active = undefined;
    await active?.close();
  }

  async #closeReplica(): Promise<void> {
    const replica = this.#replica;
    this.#replica = this.#replicaCopy = undefined;
    await replica?.close();
  }

  /** What has taken a lost folder's place may be older, and only a node that starts checks for that. */
  readonly #report = (error: Error): void => {
    this.#stay.disk.note(this.#number, error);
    if (!(error instanceof FolderLostError))
      return this.#stay.report(`shard ${this.#number}: ${error.message}`);
    this.#isClosed = true;
    this.#stay.stop(error);
  };
}
