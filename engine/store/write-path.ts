/**
 * Joins the parts that a write passes through: the scheduler, the log writer, the flusher and the
 * publisher, with the lease and the checkpointer that keep the log open to it.
 */
import { typedError } from '../../wal/disk.js';
import { Flusher } from '../../wal/flusher.js';
import { LogWriter } from '../../wal/log-writer.js';
import type { LogEnd } from '../../wal/recovery.js';
import { Checkpointer, type CheckpointGovernor } from './checkpointer.js';
import { Chore } from './chore.js';
import { flushes, publish } from './diagnostics.js';
import { DiskReserve } from './disk-reserve.js';
import { DurabilityLevel } from './durability-level.js';
import type { Errand } from './errand.js';
import { Maintenance } from './maintenance.js';
import { Publisher } from './publisher.js';
import { Scheduler } from './scheduler.js';
import type { StoreState } from './store-state.js';
import type { TableLoader } from './table-loader.js';
import type { StagedRecord } from './task.js';
import type { VBucket } from './vbucket.js';
import { WriteLease } from './write-lease.js';

const STAGED_BYTES_MAX: number = 4 * 1024 * 1024;

export interface UpkeepHooks extends CheckpointGovernor {
  written(): void;
}

export class WritePath {
  readonly scheduler: Scheduler;
  readonly log: LogWriter<StagedRecord>;
  readonly flusher: Flusher;
  readonly checkpointer: Checkpointer;
  readonly maintenance: Maintenance;
  readonly reserve: DiskReserve;
  /** Called when a sync has ended, or failed. They must not throw or write. */
  readonly syncListeners: Set<() => void> = new Set();
  /** Called when a frame has been written. They must not throw or write either. */
  readonly writeListeners: Set<() => void> = new Set();
  readonly #state: StoreState;
  readonly #publisher: Publisher;
  readonly #lease: WriteLease;
  readonly #renewal: Chore;
  readonly #stagedBytesMax: number;

  constructor(
    state: StoreState,
    loader: TableLoader,
    end: LogEnd,
    logBytesMax: number,
    upkeep: UpkeepHooks,
  ) {
    const { runtime, health, logFiles } = state;
    this.#state = state;
    this.scheduler = new Scheduler(state, loader, { isOpen: (nowMs) => this.#isOpen(nowMs) });
    this.#publisher = new Publisher(state, this.scheduler);

    this.flusher = new Flusher(state.lock, runtime.clock, {
      synced: (sync) => {
        this.#publisher.synced(this.flusher.durableCommit);
        for (const listener of this.syncListeners) listener();
        if (flushes.hasSubscribers) publish(flushes, { folder: state.place.folder, ...sync });
      },
      syncFailed: (error) => {
        health.fail(error);
        this.log.discard(error);
        this.#publisher.syncFailed(error);
        for (const listener of this.syncListeners) listener();
        this.scheduler.admit();
      },
    });

    this.log = new LogWriter(state.lock, runtime.pacer, logFiles, this.flusher, {
      written: (records, position) => {
        health.recovered(this.log);
        upkeep.written();
        this.checkpointer.review();
        if (this.#lease.isEndingAt(runtime.clock.now())) this.#renewal.start();
        this.#publisher.written(records, position);
        for (const listener of this.writeListeners) listener();
        this.scheduler.admit();
      },
      writeFailed: (records, error) => {
        if (health.failure === undefined) health.troubled(this.log, error);
        this.#publisher.writeFailed(records, error);
        this.scheduler.admit();
      },
    });

    this.maintenance = new Maintenance(state, this.flusher);
    this.reserve = new DiskReserve(state);
    this.checkpointer = new Checkpointer(state, logBytesMax, {
      flusher: this.flusher,
      maintenance: this.maintenance,
      reserve: this.reserve,
      governor: upkeep,
      loadTurns: loader.turns,
      switchLog: (next) => this.log.switchTo(next),
      onChoreEnd: (error) => this.#afterChore(error, this.checkpointer.isLogFull),
    });
    this.#stagedBytesMax = Math.min(STAGED_BYTES_MAX, this.checkpointer.generationBytesMax);

    this.#lease = new WriteLease(state, this.flusher, end, (link) => this.log.start(link));
    this.#renewal = new Chore(
      state,
      () => this.#lease.renew(),
      (error) => {
        if (this.#lease.hasBegun) this.checkpointer.review();
        this.#afterChore(error, !this.#lease.covers(runtime.clock.now()));
      },
    );
  }

  get hasBegun(): boolean {
    return this.#lease.hasBegun;
  }

  get shownCommit(): number {
    return this.#publisher.shownCommit;
  }

  /** Hands over a record whose key and value are in the log's slab. Its task waits no longer. */
  stage(record: StagedRecord): void {
    const { task } = record;
    task.cancelTimer?.();
    this.log.stage(record, task.needsSync);
    if (task.controls.level === DurabilityLevel.Majority) this.log.checkBeforeWriting();
  }

  /** Stops writes for good. */
  fail(error: Error): void {
    this.#state.health.fail(error);
    this.scheduler.admit();
  }

  /** Makes the store ready for writes now, rather than at the first one. */
  async begin(): Promise<void> {
    if (!this.#lease.hasBegun) await this.#renewal.finish();
  }

  /** Resolves once every write acknowledged so far is synced. */
  async persisted(): Promise<void> {
    // What a crashed process acknowledged is durable only once recovery has copied it.
    if (!this.#state.manifest.state.closed) await this.begin();
    await this.flusher.flush();
  }

  async checkpoint(errand?: Errand): Promise<void> {
    await this.begin();
    await this.checkpointer.checkpointAll(errand);
  }

  rebuildIndex(vbucket: VBucket): void {
    this.checkpointer.noteStaleIndex(vbucket);
    if (this.#lease.hasBegun) this.checkpointer.review();
    else this.#renewal.start();
  }

  /** Rejects if an acknowledged write could not be synced. Its files are closed either way. */
  async close(): Promise<void> {
    const { health } = this.#state;
    await this.scheduler.idle();
    await this.#renewal.stop();
    await this.checkpointer.stop();
    try {
      await this.log.idle();
      this.log.trim();
      await this.flusher.flush();
      if (this.#lease.hasBegun && health.failure === undefined) await this.#markClosed();
    } finally {
      this.#publisher.close();
      await this.flusher.close();
    }
  }

  /** Without the mark the next open recovers as if from a crash, and finds everything. */
  async #markClosed(): Promise<void> {
    try {
      await this.#lease.end();
    } catch (error) {
      this.#state.health.notify(typedError(error));
    }
  }

  #isOpen(nowMs: number): boolean {
    if (!this.#lease.covers(nowMs)) {
      this.#renewal.start(true);
      return false;
    }
    if (this.checkpointer.isLogFull) {
      this.checkpointer.review(true);
      return false;
    }
    return this.log.stagedBytes < this.#stagedBytesMax;
  }

  #afterChore(error: Error | undefined, blocksWriters: boolean): void {
    if (error !== undefined && blocksWriters) this.scheduler.turnAway(error);
    this.scheduler.admit();
  }
}
