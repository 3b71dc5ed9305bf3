/**
 * Joins the parts that a write passes through: the queue, the log writer, the flusher and the
 * publisher, with the lease that opens the log to it.
 */
import { WitnessWriter } from '../../../wal/witness.js';
import type { StoreEvents } from '../events.js';
import { forEachEntry } from '../../../format/order/index-entry.js';
import { InvariantError } from '../../../format/storage-errors.js';
import { Flusher } from '../../../wal/flusher.js';
import type { FolderHold } from '../../../wal/folder/folder-lock.js';
import { typedError } from '../../../wal/io/disk.js';
import { LogWriter } from '../../../wal/log-writer.js';
import type { LogEnd } from '../../../wal/recovery.js';
import { flushes, publish } from '../../../wal/tasks/diagnostics.js';
import type { Health } from '../../../wal/tasks/health.js';
import { RetryLoop } from '../../../wal/tasks/retry-loop.js';
import type { KeyState } from '../keys/key-states.js';
import type { LookupLoader } from '../keys/lookup-loader.js';
import { readOnlyRefusal } from '../role.js';
import { DurabilityLevel } from './durability-level.js';
import { entriesRecord } from './entry-list.js';
import { DEADLINE_CHECK_MS, Publisher, type PublisherDeps } from './publisher.js';
import { WriteLease, type WriteLeaseDeps } from './write-lease.js';
import { PLAIN_WRITE, type StagedRecord, WriteOp } from './write-op.js';
import { WriteQueue } from './write-queue.js';
import type { KeyOrder } from '../order/key-order.js';

const STAGED_BYTES_MAX: number = 4 * 1024 * 1024;
const ENTRIES_RECORD_BYTES: number = 1024 * 1024;

/** Stands for the caller of a record that only goes with those of others. */
const NO_CALLER: WriteOp = new (class extends WriteOp {
  override isSettled: boolean = true;
  attempt(): void {}
})(PLAIN_WRITE);

/** Whoever moves the log into the segments, and so makes room in it. */
export interface LogRoom {
  /** If it says no, it calls `WritePath.afterWait` when that may have changed. */
  hasRoom(): boolean;
  /** The log has grown, or has just been opened for appending. */
  review(): void;
}

interface WritePathDeps extends WriteLeaseDeps, PublisherDeps {
  lock: FolderHold;
  health: Health;
  events: StoreEvents;
  loader: LookupLoader;
  order: KeyOrder;
  room: LogRoom;
}

export class WritePath {
  readonly queue: WriteQueue;
  readonly log: LogWriter<StagedRecord>;
  readonly flusher: Flusher;
  readonly #deps: WritePathDeps;
  readonly #publisher: Publisher;
  readonly #lease: WriteLease;
  readonly #witness: WitnessWriter;
  readonly #renewal: RetryLoop;
  readonly #stagedBytesMax: number;
  /** Those of the staged records. They go at the end of the same frame. */
  #entries: Buffer[] = [];
  #entriesBytes: number = 0;
  /** How many of the order's `listChanges` the saved manifest has. */
  #savedListChanges: number = 0;
  #progress: Promise<void> | undefined;

  constructor(deps: WritePathDeps, end: LogEnd, generationBytes: number) {
    const { runtime, lock, health, role, events, states, loader, logFiles, room } = deps;
    const { clock, pacer, descriptors } = runtime;
    const { folder } = deps.versions.place;
    this.#deps = deps;
    this.#stagedBytesMax = Math.min(STAGED_BYTES_MAX, generationBytes);
    const isGateOpen = (nowMs: number): boolean => this.#isGateOpen(nowMs);
    // A read-only store commits its open prepares before any caller has it.
    const refuse = (): Error | undefined =>
      states.recommitting.size > 0 ? undefined : readOnlyRefusal(folder);
    const refusal = role.isReadOnly ? refuse : undefined;
    this.queue = new WriteQueue({ clock, pacer, health, states, loader, refusal, isGateOpen });
    this.#publisher = new Publisher(deps, clock, this.queue);

    this.#witness = new WitnessWriter(runtime.disk, deps.versions.place);
    this.flusher = new Flusher(lock, clock, {
      synced: (sync) => {
        if (!role.isReadOnly) this.#witness.note(deps.versions.saved, this.flusher.durableCommit);
        this.#publisher.synced(this.flusher.durableCommit);
        events.emit('synced');
        if (flushes.hasSubscribers) publish(flushes, { folder, ...sync });
      },
      syncFailed: (error) => {
        health.fail(error);
        this.log.discard(error);
        this.#publisher.syncFailed(error);
      },
    });

    this.log = new LogWriter(lock, pacer, logFiles, this.flusher, {
      beforeFrame: () => {
        // What is staged may be half of a batch, or rest on whatever broke the invariant.
        if (health.failure instanceof InvariantError) throw health.failure;
        if (this.#entries.length > 0) this.#logEntries();
      },
      written: (records, position, bytes) => {
        health.recovered(this.log);
        room.review();
        if (this.#lease.isEndingAt(clock.now())) this.#renewal.start();
        this.#publisher.written(records, position, bytes);
        events.emit('written');
        this.queue.admit();
      },
      writeFailed: (records, error) => {
        this.#takeEntries();
        health.noteIfBug(error);
        if (health.failure === undefined) health.troubled(this.log, error);
        this.#publisher.writeFailed(records, error);
        this.queue.admit();
      },
    });

    this.#lease = new WriteLease(deps, this.flusher, end, (link) => this.log.start(link));
    this.#renewal = new RetryLoop(
      { clock, health, descriptors },
      async () => {
        const { listChanges } = deps.order;
        await this.#lease.renew();
        this.#savedListChanges = listChanges;
      },
      (error) => {
        if (this.hasBegun) room.review();
        this.afterWait(this.#isManifestReady(clock.now()) ? undefined : error);
      },
    );
    events.on('failed', () => this.queue.admit());
  }

  /** Whether the log is open for appending. */
  get hasBegun(): boolean {
    return this.#lease.hasBegun;
  }

  get casCeilingSeconds(): number {
    return this.#lease.ceilingSeconds;
  }

  get shownCommit(): number {
    return this.#publisher.shownCommit;
  }

  /** Hands a record to the log writer. Its op waits no longer. */
  stage(record: StagedRecord, key: Buffer, value: Buffer): void {
    const { op } = record;
    op.cancelTimer?.();
    this.log.stage(record, key, 0, value, 0, op.needsSync);
    if (op.controls.level === DurabilityLevel.Majority) this.log.checkBeforeWriting();
  }

  /** Has the frame hold the index entries of the key's write, whose record has just been staged. */
  stageEntries({ indexing }: KeyState): void {
    if (indexing === undefined || indexing.entries.length === 0) return;
    this.#entries.push(indexing.entries);
    this.#entriesBytes += indexing.entries.length;
  }

  /** Resolves when writes that are under way may have been published, or have failed. */
  progress(): Promise<void> {
    const { runtime, events } = this.#deps;
    return (this.#progress ??= new Promise((resolve) => {
      const end = (): void => {
        this.#progress = undefined;
        stopListening();
        cancelTimer();
        resolve();
      };
      const stopListening = events.on(['written', 'synced'], end);
      const cancelTimer = runtime.clock.after(DEADLINE_CHECK_MS, end);
    }));
  }

  /** Makes the store ready for writes now, rather than at the first one. */
  async begin(): Promise<void> {
    if (!this.hasBegun) await this.#renewal.finish();
  }

  beginInBackground(): void {
    if (!this.hasBegun) this.#renewal.start();
  }

  /** Resolves once every write acknowledged so far is synced. */
  async persisted(): Promise<void> {
    const { role, versions } = this.#deps;
    // What a crashed process acknowledged is durable only once recovery has copied it.
    if (!versions.current.closed && !role.isReadOnly) await this.begin();
    await this.flusher.flush();
  }

  /** Says that work which writers may be waiting for has ended. With an error, they fail with it. */
  afterWait(error: Error | undefined): void {
    if (error !== undefined) this.queue.turnAway(error);
    this.queue.admit();
  }

  /** The first step of closing. No write may be under way. */
  stopRenewing(): Promise<void> {
    return this.#renewal.stop();
  }

  /** Rejects if an acknowledged write could not be synced. The log is closed either way. */
  async close(): Promise<void> {
    try {
      await this.#progress;
      await this.log.idle();
      this.log.trim();
      await this.flusher.flush();
      if (this.hasBegun && this.#deps.health.failure === undefined) await this.#markClosed();
    } finally {
      this.#publisher.close();
      await this.flusher.close();
      this.#witness.close();
    }
  }

  /** Without the mark the next open recovers as if from a crash, and finds everything. */
  async #markClosed(): Promise<void> {
    try {
      await this.#lease.end();
      await this.#witness.remove();
    } catch (error) {
      this.#deps.health.notify(typedError(error));
    }
  }

  #takeEntries(): Buffer[] {
    this.#entriesBytes = 0;
    return this.#entries.splice(0);
  }

  #logEntries(): void {
    const all = Buffer.concat(this.#takeEntries());
    let start = 0;
    const logUpTo = (end: number): void => {
      const entries = all.subarray(start, end);
      const record = entriesRecord(NO_CALLER, entries);
      record.handOver = () => undefined;
      this.log.stage(record, entries, 0, entries, 0, false);
      start = end;
    };
    if (all.length > ENTRIES_RECORD_BYTES)
      forEachEntry(all, (at) => at - start >= ENTRIES_RECORD_BYTES && logUpTo(at));
    logUpTo(all.length);
  }

  #isGateOpen(nowMs: number): boolean {
    if (!this.#isManifestReady(nowMs)) {
      this.#renewal.start(true);
      return false;
    }
    const stagedBytes = this.log.stagedBytes + this.#entriesBytes;
    return this.#deps.room.hasRoom() && stagedBytes < this.#stagedBytesMax;
  }

  /** A write logs no entries for an index that has lost its own, so no manifest may still list that as filled. */
  #isManifestReady(nowMs: number): boolean {
    return this.#lease.covers(nowMs) && this.#savedListChanges === this.#deps.order.listChanges;
  }
}
