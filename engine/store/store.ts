/** An open store: the operations that the API is built on, and their orderly end. */
import { isDeepStrictEqual } from 'node:util';
import type { Catalog } from '../../format/manifest.js';
import { BucketClosedError, type FencedError } from '../../format/storage-errors.js';
import type { LogEnd } from '../../wal/recovery.js';
import { SerialQueue } from '../../wal/serial-queue.js';
import type { CollectionName } from './catalog.js';
import { awaitCatalogQuorum, CatalogWrite } from './catalog-write.js';
import type { CompactionLimits } from './compactor.js';
import { Expirer } from './expirer.js';
import { type Entry, EntryState } from './key-table.js';
import { type Inspect, Lookups, type UseRecord } from './lookups.js';
import { Prepares } from './prepares.js';
import { RecordReader } from './record-reader.js';
import { type StoreStats, gatherStats, type RecoveryReport, type StatsOptions } from './stats.js';
import type { StoreParts } from './store-parts.js';
import type { StoreState } from './store-state.js';
import { TableLoader } from './table-loader.js';
import { PLAIN_WRITE, type Task, type WriteControls } from './task.js';
import { Upkeep } from './upkeep.js';
import type { VBucket } from './vbucket.js';
import { WritePath } from './write-path.js';

export interface StoreLimits extends CompactionLimits {
  cacheBytes: number;
  logBytesMax: number;
}

export class Store implements StoreParts {
  readonly state: StoreState;
  readonly loader: TableLoader;
  readonly reader: RecordReader;
  readonly path: WritePath;
  readonly upkeep: Upkeep;
  readonly prepares: Prepares = new Prepares(this);
  readonly lookups: Lookups = new Lookups(this);
  /** Called when closing begins. */
  readonly closeListeners: Set<() => void> = new Set();
  /** Runs once every write has been answered, while the log can still be read. It must not fail. */
  beforeClose: (() => Promise<void>) | undefined;
  readonly #expirer: Expirer = new Expirer(this);
  readonly #recovery: RecoveryReport;
  readonly #catalogChanges: SerialQueue = new SerialQueue();
  /** Accepted calls that the scheduler does not know of, which `close` waits for too. */
  #unfinishedCalls: number = 0;
  #onCallsFinished: (() => void) | undefined;
  #closing: Promise<void> | undefined;
  #fence: FencedError | undefined;

  constructor(state: StoreState, end: LogEnd, recovery: RecoveryReport, limits: StoreLimits) {
    this.state = state;
    this.loader = new TableLoader(state, (vbucket) => this.path.rebuildIndex(vbucket));
    this.reader = new RecordReader(state);
    this.upkeep = new Upkeep(this, this.#expirer, limits);
    this.path = new WritePath(state, this.loader, end, limits.logBytesMax, this.upkeep);
    this.#recovery = recovery;
    state.lock.onLost = (error) => {
      state.health.fail(error);
      // The loss may have been found in the middle of a write.
      queueMicrotask(() => this.path.scheduler.admit());
    };
  }

  checkOpen(): void {
    if (this.#closing !== undefined) throw this.#closedError();
    if (this.state.lock.loss !== undefined) throw this.state.lock.loss;
    if (this.#fence !== undefined) throw this.#fence;
  }

  /** Ends reads and writes at once, and resolves when later opens will be refused too. */
  async fence(error: FencedError): Promise<void> {
    this.#fence = error;
    this.path.fail(error);
    // Change feeds that follow the log wait there.
    for (const listener of this.path.syncListeners) listener();
    this.state.manifest.state.membership.fencedEpoch = error.epoch;
    await this.state.manifest.commit();
  }

  /** Looks a key up. It waits only for a key table to load, or to let the event loop turn. */
  read<Result>(
    collection: CollectionName,
    key: string,
    inspect: Inspect<Result>,
  ): Result | Promise<Result> {
    this.checkOpen();
    const pause = this.state.runtime.pacer.pause();
    return this.#tracked(
      pause === undefined
        ? this.lookups.lookUp(collection, key, inspect)
        : pause.then(() => this.lookups.lookUp(collection, key, inspect)),
    );
  }

  /** The same, and reads the document. */
  fetch<Result>(
    collection: CollectionName,
    key: string,
    use: UseRecord<Result>,
  ): Result | Promise<Result> {
    this.checkOpen();
    const pause = this.state.runtime.pacer.pause();
    return this.#tracked(
      pause === undefined
        ? this.lookups.fetch(collection, key, use)
        : pause.then(() => this.lookups.fetch(collection, key, use)),
    );
  }

  shows(vbucket: VBucket, entry: Entry): boolean {
    const table = vbucket.table!;
    if (table.isVisible(entry, this.state.nowSeconds)) return true;
    if (table.state(entry) === EntryState.Live) this.#expirer.notice(vbucket, entry);
    return false;
  }

  write<Result>(task: Task<Result>): Promise<Result> {
    this.checkOpen();
    return this.path.scheduler.submit(task);
  }

  /**
   * Applies `edit` to a copy of the catalog and stores that, unless it changed nothing. It is always
   * synced here, and waits for replicas as a write with `controls` would.
   */
  changeCatalog(
    edit: (draft: Catalog) => void,
    controls: WriteControls = PLAIN_WRITE,
  ): Promise<void> {
    this.checkOpen();
    const change = this.#catalogChanges.run(async () => {
      const { current } = this.state.catalog;
      const draft = structuredClone(current);
      edit(draft);
      this.prepares.checkPossible({ controls });
      if (isDeepStrictEqual(draft, current)) return;
      draft.uid++;
      await this.path.scheduler.submit(new CatalogWrite(this, draft));
    });
    return this.finishBeforeClose(change.then(() => awaitCatalogQuorum(this, controls)));
  }

  async finishBeforeClose<Result>(call: Promise<Result>): Promise<Result> {
    this.#unfinishedCalls++;
    try {
      // The call may have had nothing to wait for.
      return await call.finally(() => this.state.runtime.pacer.pause());
    } finally {
      if (--this.#unfinishedCalls === 0) this.#onCallsFinished?.();
    }
  }

  stats(options: StatsOptions): StoreStats {
    // A store that has lost its folder, or has been fenced, still says so through its health.
    if (this.#closing !== undefined) throw this.#closedError();
    return gatherStats(this, this.upkeep.compactor, this.#recovery, options);
  }

  close(): Promise<void> {
    return (this.#closing ??= this.#close());
  }

  #closedError(): BucketClosedError {
    return new BucketClosedError(`the bucket at ${this.state.place.folder} is closed`);
  }

  async #close(): Promise<void> {
    this.#expirer.stop();
    for (const listener of this.closeListeners) listener();
    await this.upkeep.stop(this.#closedError());
    if (this.#unfinishedCalls > 0)
      await new Promise<void>((resolve) => (this.#onCallsFinished = resolve));
    try {
      await this.path.scheduler.idle();
      await this.#expirer.finish();
      this.prepares.stop();
      await this.beforeClose?.();
      await this.path.close();
      this.state.lock.check();
    } finally {
      for (const observer of this.state.observers) await observer.close();
      await this.loader.turns.idle();
      this.state.close();
      this.state.lock.release();
    }
  }

  #tracked<Result>(result: Result | Promise<Result>): Result | Promise<Result> {
    return result instanceof Promise ? this.finishBeforeClose(result) : result;
  }
}
