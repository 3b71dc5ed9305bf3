/**
 * Durable writes with replicas. Each is logged as a prepare, which no reader sees, and is committed
 * once enough copies have it, or aborted at its deadline.
 *
 * Invariant: a prepare's key is busy until the record that ends it has been written, and within a
 * vBucket, commits come in the order of their prepares.
 */
import { DurabilityAmbiguousError, DurabilityImpossibleError } from '../../../format/errors.js';
import { Mark, RecordKind } from '../../../format/record.js';
import { CorruptionError } from '../../../format/storage-errors.js';
import type { CommitPositions } from '../../../wal/commit-positions.js';
import type { Clock } from '../../../wal/io/clock.js';
import type { Health } from '../../../wal/tasks/health.js';
import type { StoreEvents } from '../events.js';
import type { VBucket } from '../keys/vbucket.js';
import type { Role } from '../role.js';
import { DurabilityLevel } from '../write/durability-level.js';
import { DEADLINE_CHECK_MS } from '../write/publisher.js';
import {
  type Preparer,
  type StagedRecord,
  type WriteControls,
  WriteOp,
} from '../write/write-op.js';
import { durableMsOf } from '../write/write-queue.js';
import { claimOpenPrepares, inBatches, type OpenPreparesDeps } from './open-prepares.js';
import { type Prepare, PrepareEnding, type PrepareEndingDeps } from './prepare-ending.js';

interface PreparesDeps extends OpenPreparesDeps, PrepareEndingDeps {
  clock: Clock;
  health: Health;
  events: StoreEvents;
  role: Role;
  vbuckets: readonly VBucket[];
  commits: CommitPositions;
}

/** How far the replicas have got, in this store's commit numbers. */
export interface Quorum {
  readonly replicas: number;
  readonly connected: number;
  /** The store was opened without the list of its replicas. */
  readonly areUnnamed: boolean;
  /** The last record that at least `count` replicas have received, for a `count` from 1. */
  receivedBy(count: number): number;
  persistedBy(count: number): number;
}

/** One call's prepares. */
interface Pending {
  /** Empty for a call that only waits for a quorum. */
  prepares: Prepare[];
  /** Undefined for one that was found at open, which may have been acknowledged and never aborts. */
  op: WriteOp | undefined;
  controls: Pick<WriteControls, 'level' | 'replicas'>;
  /** Enough copies must have the log up to here. */
  commit: number;
  /** Set once it is decided, in case writing that fails and has to be tried again. */
  commits: boolean | undefined;
}

const NO_REPLICAS: Quorum = {
  replicas: 0,
  connected: 0,
  areUnnamed: false,
  receivedBy: () => 0,
  persistedBy: () => 0,
};

export class Prepares implements Preparer {
  /** Replicas should sync at once while they are short of this commit number. */
  syncWantedCommit: number = 0;
  readonly #deps: PreparesDeps;
  #quorum: Quorum = NO_REPLICAS;
  /** In commit order. */
  #pending: Pending[] = [];
  /** The prepares of a batch whose last record is still to come. */
  #gathered: Prepare[] = [];
  #cancelTimer: (() => void) | undefined;
  #timerKeepsAlive: boolean = false;
  readonly #recommitWaiters: (() => void)[] = [];
  #isStopped: boolean = false;

  constructor(deps: PreparesDeps) {
    this.#deps = deps;
  }

  /** Whether a prepare that `start` found has yet to be committed. */
  get isRecommitting(): boolean {
    return this.#deps.states.recommitting.size > 0;
  }

  /** The size of the prepares in the store's history that nothing has ended. */
  get openBytes(): number {
    return this.#deps.vbuckets.reduce((sum, { summary }) => sum + summary.preparedBytes, 0);
  }

  /** Takes up the prepares that the store's history leaves open. It must come before any write. */
  async start(quorum: Quorum = NO_REPLICAS): Promise<void> {
    const { role, vbuckets, commits, states, events } = this.#deps;
    this.#quorum = quorum;
    // Replicas must be on this copy's branch of history, and not just have the prepare.
    const commit = commits.lastCommit;
    const found: Prepare[][] = [];
    for (const vbucket of vbuckets) {
      if (role.isReplica || vbucket.summary.preparedBytes === 0) continue;
      found.push(await this.#claimUnlessDamaged(vbucket));
      for (const { record } of found.at(-1)!) states.recommitting.add(record.state!);
    }
    // They end together, so all wait for the highest of their levels.
    const controls = { level: DurabilityLevel.None };
    for (const prepares of inBatches(found.flat())) {
      for (const { record } of prepares)
        controls.level = Math.max(controls.level, record.marks & Mark.Level);
      this.#pending.push({ prepares, op: undefined, controls, commit, commits: undefined });
      this.syncWantedCommit = commit;
    }
    events.on(['synced', 'failed'], this.review);
    this.review();
  }

  /** Resolves once every prepare that `start` found is committed, or a try at that has failed. */
  recommitted(): Promise<void> {
    if (!this.isRecommitting) return Promise.resolve();
    return new Promise((resolve) => this.#recommitWaiters.push(resolve));
  }

  appliesTo(controls: WriteControls): boolean {
    return controls.level !== DurabilityLevel.None && this.#quorum.replicas > 0;
  }

  checkPossible(controls: WriteControls): void {
    if (!this.appliesTo(controls)) return;
    const { replicas, connected, areUnnamed } = this.#quorum;
    const needed = Math.max(this.#receiversFor(controls), this.#persistersFor(controls));
    if (connected >= needed) return;
    const trouble = areUnnamed
      ? 'the store was opened without them: give open their list, or replicas: [] to do without'
      : `${connected} can be reached`;
    throw new DurabilityImpossibleError(
      `the write needs ${needed} of ${replicas} replicas, and ${trouble}; nothing was written`,
    );
  }

  stage(record: StagedRecord, key: Buffer, value: Buffer): void {
    const { replacedWeight, keyLength } = record;
    const isMutation = record.kind === RecordKind.Mutation;
    record.kind = isMutation ? RecordKind.PreparedMutation : RecordKind.PreparedDeletion;
    record.replacedWeight = 0;
    const { path } = this.#deps;
    path.stage(record, key, value);
    const prepare = {
      record,
      key: Buffer.from(key.subarray(0, keyLength)),
      value: Buffer.from(value),
      valuePosition: path.log.stagedPosition - value.length,
      replacedWeight,
    };
    record.handOver = () => this.#written(prepare);
    if (this.#persistersFor(record.op.controls) > 0) this.syncWantedCommit = record.commit;
  }

  awaitQuorum(controls: WriteControls): Promise<void> {
    const { path, clock } = this.#deps;
    const commit = path.flusher.durableCommit;
    const wait = new QuorumWait(controls, () => {
      wait.waitingSince ??= clock.monotonic();
      this.#pending.push({ prepares: [], op: wait, controls, commit, commits: undefined });
      this.review();
    });
    return path.queue.submit(wait);
  }

  /** Ends the writes whose level is met or whose time is up. Call it when a replica has got further. */
  readonly review = (): void => {
    if (this.#pending.length === 0 || this.#isStopped) return;
    const { health, clock } = this.#deps;
    if (health.failure !== undefined) return this.#giveUp(health.failure);
    const now = clock.monotonic();
    const waiting: Pending[] = [];
    const decided: Pending[] = [];
    const blocked = new Set<number>();
    for (const pending of this.#pending) {
      const { prepares, op } = pending;
      if (pending.commits === undefined) {
        const isFirst =
          blocked.size === 0 || !prepares.some(({ record }) => blocked.has(record.vbucket));
        if (isFirst && this.#isMet(pending)) pending.commits = true;
        else if (op && now >= op.waitingSince! + durableMsOf(op)) pending.commits = false;
      }
      (pending.commits === undefined ? waiting : decided).push(pending);
      if (pending.commits === undefined)
        for (const { record } of prepares) blocked.add(record.vbucket);
    }
    this.#pending = waiting;
    for (const pending of decided) this.#end(pending);
    this.#watch();
  };

  /** Every caller has been answered. What is still open is committed when the store next opens. */
  stop(): void {
    this.#isStopped = true;
    this.#cancelTimer?.();
  }

  async #claimUnlessDamaged(vbucket: VBucket): Promise<Prepare[]> {
    try {
      return await claimOpenPrepares(this.#deps, vbucket, new PrepareEnding(this.#deps, [], true));
    } catch (error) {
      if (!(error instanceof CorruptionError)) throw error;
      this.#deps.loader.condemn(vbucket, error);
      this.#deps.health.notify(error);
      return [];
    }
  }

  #written(prepare: Prepare): void {
    const { op, marks, commit } = prepare.record;
    this.#gathered.push(prepare);
    if ((marks & Mark.BatchContinues) !== 0) return;
    op.waitingSince ??= this.#deps.clock.monotonic();
    const prepares = this.#gathered;
    this.#gathered = [];
    this.#pending.push({ prepares, op, controls: op.controls, commit, commits: undefined });
    this.#watch();
  }

  #receiversFor({ replicas }: Pending['controls']): number {
    // A majority of the copies, of which this is one.
    return Math.max(Math.floor((this.#quorum.replicas + 1) / 2), replicas?.received ?? 0);
  }

  #persistersFor({ level, replicas }: Pending['controls']): number {
    const forLevel =
      level === DurabilityLevel.PersistToMajority ? this.#receiversFor({ level }) : 0;
    return Math.max(forLevel, replicas?.persisted ?? 0);
  }

  #isMet({ controls, commit }: Pending): boolean {
    const needsOwnSync = controls.level >= DurabilityLevel.MajorityAndPersistOnMaster;
    const receivers = this.#receiversFor(controls);
    const persisters = this.#persistersFor(controls);
    return (
      (!needsOwnSync || this.#deps.path.flusher.durableCommit >= commit) &&
      (receivers === 0 || this.#quorum.receivedBy(receivers) >= commit) &&
      (persisters === 0 || this.#quorum.persistedBy(persisters) >= commit)
    );
  }

  #end(pending: Pending): void {
    const { queue } = this.#deps.path;
    const { prepares, op, commits } = pending;
    if (prepares.length === 0) {
      if (commits) return queue.succeed(op!, undefined);
      const message = `too few copies had it after ${durableMsOf(op!)} ms`;
      return queue.fail(op!, new DurabilityAmbiguousError(message));
    }
    const { record } = prepares.at(-1)!;
    const ended = (): void => {
      if (op === undefined) return this.#noteRecommit(prepares);
      if (commits) return queue.succeed(op, op.finish(record));
      const message = `too few copies had the write after ${durableMsOf(op)} ms, so it was aborted; a failover could still commit it`;
      queue.fail(op, new DurabilityAmbiguousError(message));
    };
    const failed = (error: Error): void => {
      if (op !== undefined) queue.fail(op, ambiguity(error));
      else this.#endRecommitWaits();
      this.#pending.unshift(pending);
      this.#watch();
    };
    queue.submit(new PrepareEnding(this.#deps, prepares, commits!)).then(ended, failed);
  }

  #noteRecommit(prepares: readonly Prepare[]): void {
    for (const { record } of prepares) this.#deps.states.recommitting.delete(record.state!);
    if (!this.isRecommitting) this.#endRecommitWaits();
  }

  #endRecommitWaits(): void {
    for (const resolve of this.#recommitWaiters.splice(0)) resolve();
  }

  /** The keys stay busy. What became of their writes shows when the store is reopened. */
  #giveUp(cause: Error): void {
    const { queue } = this.#deps.path;
    for (const { op, prepares } of this.#pending.splice(0))
      if (op) queue.fail(op, prepares.length === 0 ? cause : ambiguity(cause));
    this.#endRecommitWaits();
    this.#watch();
  }

  /** The timer is all that keeps the process alive for a caller, since links to replicas do not. */
  #watch(): void {
    const last = this.#pending.at(-1);
    const hasCaller =
      last?.op?.isSettled === false || this.#pending.some(({ op }) => op?.isSettled === false);
    if (last === undefined || hasCaller !== this.#timerKeepsAlive) {
      this.#cancelTimer?.();
      this.#cancelTimer = undefined;
    }
    if (last === undefined || this.#isStopped) return;
    this.#timerKeepsAlive = hasCaller;
    const check = (): void => {
      this.#cancelTimer = undefined;
      this.review();
    };
    const { clock } = this.#deps;
    this.#cancelTimer ??= clock.after(DEADLINE_CHECK_MS, check, { keepAlive: hasCaller });
  }
}

/** A call that logs nothing, and that `Prepares` settles. */
class QuorumWait extends WriteOp<void> {
  readonly attempt: () => void;

  constructor(controls: WriteControls, start: () => void) {
    super(controls);
    this.attempt = start;
  }
}

function ambiguity(cause: Error): DurabilityAmbiguousError {
  return new DurabilityAmbiguousError(
    `the write is prepared, and may still take effect: ${cause.message}`,
    { cause },
  );
}
