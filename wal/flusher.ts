/**
 * Group commit: frames written during a sync share the next one.
 *
 * Invariant: `durableCommit` covers a record only after a sync that began after its write ended.
 * A sync already under way may have missed those bytes.
 *
 * A sync counts only if the log is still in the store's folder when it ends. Bytes in a file that was
 * deleted or moved away are synced just as well, but the next open would not find them.
 *
 * A failed sync is final. The kernel may have dropped the pages, so another could succeed without
 * saving them.
 */
import { createHistogram, type RecordableHistogram } from 'node:perf_hooks';
import { FolderLostError } from '../format/storage-errors.js';
import type { Clock } from './io/clock.js';
import { type Disk, syncFailure } from './io/disk.js';
import type { FolderHold } from './folder/folder-lock.js';

/** When nobody waits, a sync starts this long after the first unsynced write. */
const IDLE_SYNC_MS: number = 75;

export interface OpenLog {
  fd: number;
  path: string;
  /** Throws if `path` has stopped leading to the file behind `fd`. */
  checkInPlace(): void;
}

export interface FlusherListener {
  synced(sync: { durationMs: number; records: number; bytes: number }): void;
  syncFailed(error: Error): void;
}

interface Waiter {
  commit: number;
  resolve(): void;
  reject(error: Error): void;
}

export class Flusher {
  durableCommit: number = 0;
  durablePosition: number = 0;
  readonly syncMicroseconds: RecordableHistogram = createHistogram({ figures: 2 });
  readonly #disk: Disk;
  readonly #lock: FolderHold;
  readonly #clock: Clock;
  readonly #listener: FlusherListener;
  #writtenCommit: number = 0;
  #writtenPosition: number = 0;
  /** The highest commit number that should be synced without delay. */
  #wantedCommit: number = 0;
  /** Oldest first. All but the last take no more writes, and are closed after their next sync. */
  readonly #logs: OpenLog[] = [];
  #waiters: Waiter[] = [];
  #running: Promise<void> | undefined;
  #cancelTimer: (() => void) | undefined;
  #failure: Error | undefined;

  constructor(lock: FolderHold, clock: Clock, listener: FlusherListener) {
    this.#disk = lock.disk;
    this.#lock = lock;
    this.#clock = clock;
    this.#listener = listener;
  }

  /** Says how far recovery found the log to be durable. */
  startAt(commit: number, position: number): void {
    this.durableCommit = this.#writtenCommit = this.#wantedCommit = commit;
    this.durablePosition = this.#writtenPosition = position;
  }

  /** Takes over the descriptor that frames are written to from now on. */
  follow(log: OpenLog): void {
    this.#logs.push(log);
    if (this.#running === undefined && this.#writtenCommit === this.durableCommit) {
      this.#closeOldest(this.#logs.length - 1);
    }
  }

  written(commit: number, position: number, isUrgent: boolean): void {
    this.#writtenCommit = commit;
    this.#writtenPosition = position;
    if (isUrgent) {
      this.#want(commit);
    } else {
      this.#cancelTimer ??= this.#clock.after(IDLE_SYNC_MS, () => {
        this.#cancelTimer = undefined;
        this.#want(this.#writtenCommit);
      });
    }
  }

  /** Resolves once everything written so far is synced. */
  flush(): Promise<void> {
    const commit = this.#writtenCommit;
    if (commit <= this.durableCommit) return Promise.resolve();
    if (this.#failure !== undefined) return Promise.reject(this.#failure);
    return new Promise((resolve, reject) => {
      this.#waiters.push({ commit, resolve, reject });
      this.#want(commit);
    });
  }

  async close(): Promise<void> {
    this.#cancelTimer?.();
    while (this.#running !== undefined) await this.#running;
    this.#closeOldest(this.#logs.length);
  }

  #want(commit: number): void {
    this.#wantedCommit = commit;
    if (this.#running !== undefined || this.#failure !== undefined) return;
    if (commit > this.durableCommit) this.#running = this.#sync();
  }

  async #sync(): Promise<void> {
    const commit = this.#writtenCommit;
    const position = this.#writtenPosition;
    const count = this.#logs.length;
    const startedAt = this.#clock.monotonic();
    for (let index = 0; index < count; index++) {
      const log = this.#logs[index]!;
      try {
        const syncing = this.#disk.sync(log.fd);
        try {
          // While the disk works, this check costs the writers nothing.
          this.#lock.checkMainFile();
        } finally {
          await syncing;
        }
        // A checkpoint may have removed an older log whose descriptor is still open.
        if (index === count - 1) log.checkInPlace();
      } catch (error) {
        return this.#fail(error instanceof FolderLostError ? error : syncFailure(log.path, error));
      }
    }
    const durationMs = this.#clock.monotonic() - startedAt;
    const records = commit - this.durableCommit;
    const bytes = position - this.durablePosition;
    this.syncMicroseconds.record(Math.ceil(1000 * durationMs) || 1);
    this.durableCommit = commit;
    this.durablePosition = position;
    this.#closeOldest(commit === this.#writtenCommit ? this.#logs.length - 1 : count - 1);

    // The next sync starts first, so that the disk works while this group is acknowledged.
    this.#running = undefined;
    this.#want(this.#wantedCommit);
    this.#listener.synced({ durationMs, records, bytes });
    if (this.#waiters.length > 0) this.#resolveWaiters(commit);
  }

  #resolveWaiters(commit: number): void {
    const waiters = this.#waiters;
    this.#waiters = waiters.filter((waiter) => waiter.commit > commit);
    for (const waiter of waiters) if (waiter.commit <= commit) waiter.resolve();
  }

  #fail(error: Error): void {
    this.#failure = error;
    this.#running = undefined;
    this.#listener.syncFailed(error);
    for (const waiter of this.#waiters.splice(0)) waiter.reject(error);
  }

  #closeOldest(count: number): void {
    if (count > 0) for (const { fd } of this.#logs.splice(0, count)) this.#disk.close(fd);
  }
}
