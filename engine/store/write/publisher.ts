/**
 * Makes staged records visible and answers their callers.
 *
 * Invariant: a record enters its key lookup only once its write has succeeded, and at a persist level
 * only once its sync has. Until then the key is busy and readers see the revision before.
 */
import type { RecordCache } from '../keys/record-cache.js';
import { endsPrepare, LARGE_VALUE_BYTES_MIN, Mark, RecordKind } from '../../../format/record.js';
import { KEY_BYTES_MAX } from '../../../format/limits.js';
import { changesKeys } from '../../../format/order/key-changes.js';
import { writeKey } from '../keys/key-probe.js';
import type { KeyStates } from '../keys/key-states.js';
import type { KeyOrder } from '../order/key-order.js';
import { DurabilityAmbiguousError } from '../../../format/errors.js';
import { addToSummary, type Tallies } from '../../../format/summary.js';
import type { CommitPositions } from '../../../wal/commit-positions.js';
import type { Clock } from '../../../wal/io/clock.js';
import { durableMsOf, type WriteQueue } from './write-queue.js';
import type { StagedRecord } from './write-op.js';

/** One coarse timer watches all deadlines, since nearly every sync ends long before them. */
export const DEADLINE_CHECK_MS: number = 100;

/** Each hears of a document's record just before readers see it, and must not throw. */
export type Watchers = Set<(record: StagedRecord) => void>;

export interface PublisherDeps {
  watchers: Watchers;
  states: KeyStates;
  cache: RecordCache;
  order: KeyOrder;
  commits: CommitPositions;
  tallies: Tallies;
}

export class Publisher {
  readonly #deps: PublisherDeps;
  readonly #clock: Clock;
  readonly #queue: WriteQueue;
  readonly #key: Buffer = Buffer.alloc(KEY_BYTES_MAX);
  /** In commit order. */
  #awaitingSync: StagedRecord[] = [];
  #syncFailure: Error | undefined;
  #cancelDeadlineCheck: (() => void) | undefined;

  constructor(deps: PublisherDeps, clock: Clock, queue: WriteQueue) {
    this.#deps = deps;
    this.#clock = clock;
    this.#queue = queue;
  }

  /** Readers see every record up to this commit number. A later one may be waiting for its sync. */
  get shownCommit(): number {
    const [hidden] = this.#awaitingSync;
    return hidden === undefined ? this.#deps.commits.lastCommit : hidden.commit - 1;
  }

  /** The records lie end to end at the start of `bytes`. */
  written(records: readonly StagedRecord[], firstPosition: number, bytes: Buffer): void {
    let position = firstPosition;
    for (const record of records) {
      const { owner, length } = record;
      owner?.tail.push(record, record.hash, position);
      if (isWorthCaching(record))
        record.cacheTicket = this.#deps.cache.stash(bytes, position - firstPosition, length);
      this.#deps.commits.push(position);
      position += length;
    }
    let writtenAt: number | undefined;
    const ready: StagedRecord[] = [];
    for (const record of records) {
      const { op } = record;
      if (record.handOver !== undefined) {
        this.#count(record);
        record.handOver(record);
      } else if (!op.needsSync) {
        ready.push(record);
      } else {
        op.waitingSince ??= writtenAt ??= this.#clock.monotonic();
        this.#awaitingSync.push(record);
      }
    }
    this.#publish(ready);
    if (this.#syncFailure !== undefined) this.syncFailed(this.#syncFailure);
    else if (this.#awaitingSync.length > 0) this.#watchDeadlines();
  }

  writeFailed(records: readonly StagedRecord[], error: Error): void {
    // Every seqno goes back before any key is released, which may stage new records.
    for (const { owner, seqno } of records.toReversed()) {
      if (owner !== undefined) owner.assignedSeqno = seqno - 1;
    }
    for (const record of records) this.#abandon(record, error);
  }

  synced(durableCommit: number): void {
    const waiting = this.#awaitingSync;
    let count = 0;
    while (count < waiting.length && waiting[count]!.commit <= durableCommit) count++;
    this.#awaitingSync = waiting.slice(count);
    this.#publish(waiting.slice(0, count));
  }

  /** The records stay hidden. Whether they are on disk shows when the store is reopened. */
  syncFailed(error: Error): void {
    this.#syncFailure = error;
    for (const record of this.#awaitingSync.splice(0)) this.#abandon(record, error);
  }

  close(): void {
    this.#cancelDeadlineCheck?.();
  }

  /**
   * Each record's vBucket is somewhere else in memory. In short loops the processor waits for many
   * of them at once, where one long loop would wait for each in turn.
   */
  #publish(records: readonly StagedRecord[]): void {
    for (const watcher of this.#deps.watchers)
      for (const record of records) if (record.state !== undefined) watcher(record);
    for (const record of records) this.#count(record);
    for (const record of records) record.owner?.show(record.seqno, record.cacheTicket);
    for (const record of records) {
      const { state } = record;
      if (state === undefined) continue;
      this.#deps.states.unlock(state);
      if (state.indexing !== undefined)
        this.#deps.order.entriesChanged(state.indexing.entries, record.commit);
      if (!changesKeys(record)) continue;
      writeKey(state.key, this.#key);
      this.#deps.order.changed(record, this.#key, 0);
    }
    for (const record of records) {
      const { op, marks } = record;
      if ((marks & Mark.BatchContinues) === 0) this.#queue.succeed(op, op.finish(record));
      this.#release(record);
    }
  }

  #count(record: StagedRecord): void {
    if (record.owner === undefined) return;
    addToSummary(record.owner.summary, record);
    this.#deps.tallies.add(record);
  }

  #abandon(record: StagedRecord, error: Error): void {
    this.#queue.fail(record.op, error);
    // A prepare keeps its key until what ends it has been written.
    if (!endsPrepare(record)) this.#release(record);
  }

  #release({ state }: StagedRecord): void {
    if (state !== undefined) this.#queue.releaseKey(state);
  }

  #watchDeadlines(): void {
    this.#cancelDeadlineCheck ??= this.#clock.after(DEADLINE_CHECK_MS, this.#checkDeadlines, {
      keepAlive: false,
    });
  }

  /** A late write is not undone: only its caller is let go, and the key stays busy. */
  readonly #checkDeadlines = (): void => {
    this.#cancelDeadlineCheck = undefined;
    const now = this.#clock.monotonic();
    for (const { op } of this.#awaitingSync) {
      const allowedMs = durableMsOf(op);
      if (op.isSettled || now < op.waitingSince! + allowedMs) continue;
      const message = `the sync did not end within ${allowedMs} ms; the write may still take effect`;
      this.#queue.fail(op, new DurabilityAmbiguousError(message));
    }
    if (this.#awaitingSync.length > 0) this.#watchDeadlines();
  };
}

/** The next write of a key has to read this record. Only a value that this process has just summed is known to be intact. */
function isWorthCaching({ kind, marks, state, valueLength }: StagedRecord): boolean {
  const isOwn = state !== undefined && (marks & Mark.Commits) === 0;
  return isOwn && kind === RecordKind.Mutation && valueLength < LARGE_VALUE_BYTES_MIN;
}
