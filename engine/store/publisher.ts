/**
 * Makes staged records visible and answers their callers.
 *
 * Invariant: a record enters its key table only once its write has succeeded, and at a persist level
 * only once its sync has. Until then the key is busy and readers see the revision before.
 */
import { DurabilityAmbiguousError } from '../../format/errors.js';
import { Mark, RecordKind } from '../../format/record.js';
import { addToSummary } from '../../format/summary.js';
import { NO_ENTRY } from './key-table.js';
import { durableMsOf, type Scheduler } from './scheduler.js';
import type { StoreState } from './store-state.js';
import type { StagedRecord } from './task.js';

/** One coarse timer watches all deadlines, since nearly every sync ends long before them. */
export const DEADLINE_CHECK_MS: number = 100;

export class Publisher {
  readonly #state: StoreState;
  readonly #scheduler: Scheduler;
  /** In commit order. */
  #awaitingSync: StagedRecord[] = [];
  #syncFailure: Error | undefined;
  #cancelDeadlineCheck: (() => void) | undefined;

  constructor(state: StoreState, scheduler: Scheduler) {
    this.#state = state;
    this.#scheduler = scheduler;
  }

  /** Readers see every record up to this commit number. A later one may be waiting for its sync. */
  get shownCommit(): number {
    const [hidden] = this.#awaitingSync;
    return hidden === undefined ? this.#state.commits.lastCommit : hidden.commit - 1;
  }

  written(records: readonly StagedRecord[], firstPosition: number): void {
    let position = firstPosition;
    for (const record of records) {
      const { owner, length } = record;
      if (owner !== undefined) record.segmentOffset = owner.logged(record.seqno, position, length);
      this.#state.commits.push(position);
      position += length;
    }
    let writtenAt: number | undefined;
    const ready: StagedRecord[] = [];
    for (const record of records) {
      const { task } = record;
      if (record.handOver !== undefined) {
        this.#count(record);
        record.handOver(record);
      } else if (!task.needsSync) {
        ready.push(record);
      } else {
        task.waitingSince ??= writtenAt ??= this.#state.runtime.clock.monotonic();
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
    for (const record of records) this.#count(record);
    for (const record of records) {
      const { owner } = record;
      owner?.show(owner.table!, record.entry, record, record.segmentOffset);
    }
    for (const record of records) {
      const { task, marks } = record;
      if ((marks & Mark.BatchContinues) === 0) this.#scheduler.succeed(task, task.finish(record));
      this.#release(record);
    }
    for (const observer of this.#state.observers) observer.published(records);
  }

  #count(record: StagedRecord): void {
    if (record.owner === undefined) return;
    addToSummary(record.owner.summary, record);
    this.#state.tallies.add(record);
  }

  #abandon(record: StagedRecord, error: Error): void {
    this.#scheduler.fail(record.task, error);
    // A prepare keeps its key until what ends it has been written, and a replica's record has none.
    const endsPrepare = (record.marks & Mark.Commits) !== 0 || record.kind === RecordKind.Abort;
    if (!endsPrepare && record.entry !== NO_ENTRY) this.#release(record);
  }

  #release({ owner, entry }: StagedRecord): void {
    if (owner !== undefined) this.#scheduler.releaseKey(owner, entry);
  }

  #watchDeadlines(): void {
    const { clock } = this.#state.runtime;
    this.#cancelDeadlineCheck ??= clock.after(DEADLINE_CHECK_MS, this.#checkDeadlines, {
      keepAlive: false,
    });
  }

  /** A late write is not undone: only its caller is let go, and the key stays busy. */
  readonly #checkDeadlines = (): void => {
    this.#cancelDeadlineCheck = undefined;
    const now = this.#state.runtime.clock.monotonic();
    for (const { task } of this.#awaitingSync) {
      const allowedMs = durableMsOf(task);
      if (task.isSettled || now < task.waitingSince! + allowedMs) continue;
      const message = `the sync did not end within ${allowedMs} ms; the write may still take effect`;
      this.#scheduler.fail(task, new DurabilityAmbiguousError(message));
    }
    if (this.#awaitingSync.length > 0) this.#watchDeadlines();
  };
}
