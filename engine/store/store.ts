/** An open store: the operations that the API is built on, and their orderly end. */
import { isDeepStrictEqual } from 'node:util';
import { DurableWriteReCommitInProgressError } from '../../format/errors.js';
import type { Catalog } from '../../format/manifest.js';
import { RecordKind } from '../../format/record.js';
import { BucketClosedError } from '../../format/storage-errors.js';
import type { LogEnd } from '../../wal/recovery.js';
import { SerialQueue } from '../../wal/serial-queue.js';
import type { CollectionName } from './catalog.js';
import { CatalogWrite } from './catalog-write.js';
import type { CompactionLimits } from './compactor.js';
import { type DocumentView, viewOf } from './document-view.js';
import { Expirer } from './expirer.js';
import { type Entry, EntryState, NO_ENTRY } from './key-table.js';
import { decoyCas } from './locks.js';
import { Prepares } from './prepares.js';
import { RecordReader } from './record-reader.js';
import { type StoreStats, gatherStats, type RecoveryReport, type StatsOptions } from './stats.js';
import type { StoreParts } from './store-parts.js';
import type { StoreState } from './store-state.js';
import type { StoredRecord } from './stored-record.js';
import { TableLoader } from './table-loader.js';
import type { Task } from './task.js';
import { findBareTombstone, viewAsDeleted } from './tombstone-lookup.js';
import { Upkeep } from './upkeep.js';
import type { VBucket } from './vbucket.js';
import { WritePath } from './write-path.js';

export interface StoreLimits extends CompactionLimits {
  cacheBytes: number;
  logBytesMax: number;
}

/** Given NO_ENTRY if readers see no document under the key. */
export type Inspect<Result> = (vbucket: VBucket, entry: Entry) => Result | Promise<Result>;

/** Given undefined if readers see no document. A locked one comes with the CAS to show for it. */
export type UseRecord<Result> = (
  record: StoredRecord | undefined,
  decoy?: string,
) => Result | Promise<Result>;

export class Store implements StoreParts {
  readonly state: StoreState;
  readonly loader: TableLoader;
  readonly reader: RecordReader;
  readonly path: WritePath;
  readonly upkeep: Upkeep;
  readonly prepares: Prepares = new Prepares(this);
  /** Called when closing begins. */
  readonly closeListeners: Set<() => void> = new Set();
  /** Runs once every write has been answered, while the log can still be read. It must not fail. */
  beforeClose: (() => Promise<void>) | undefined;
  readonly #expirer: Expirer = new Expirer(this);
  readonly #recovery: RecoveryReport;
  readonly #unlock: () => void;
  readonly #catalogChanges: SerialQueue = new SerialQueue();
  /** Accepted calls that the scheduler does not know of, which `close` waits for too. */
  #unfinishedCalls: number = 0;
  #onCallsFinished: (() => void) | undefined;
  #closing: Promise<void> | undefined;

  constructor(
    state: StoreState,
    end: LogEnd,
    recovery: RecoveryReport,
    limits: StoreLimits,
    unlock: () => void,
  ) {
    this.state = state;
    this.loader = new TableLoader(state, (vbucket) => this.path.rebuildIndex(vbucket));
    this.reader = new RecordReader(state);
    this.upkeep = new Upkeep(this, this.#expirer, limits);
    this.path = new WritePath(state, this.loader, end, limits.logBytesMax, this.upkeep);
    this.#recovery = recovery;
    this.#unlock = unlock;
  }

  checkOpen(): void {
    if (this.#closing !== undefined) throw this.#closedError();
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
        ? this.#lookUp(collection, key, inspect)
        : pause.then(() => this.#lookUp(collection, key, inspect)),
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
        ? this.#fetch(collection, key, use)
        : pause.then(() => this.#fetch(collection, key, use)),
    );
  }

  /** Looks for the tombstone of a key under which `read` has just found no document. */
  async readDeleted<Result>(
    collection: CollectionName,
    key: string,
    inspect: (document: DocumentView | undefined) => Result,
  ): Promise<Result> {
    const { state, loader, reader } = this;
    const { id } = state.catalog.resolve(collection);
    const vbucket = state.aim(id, key);
    const table = vbucket.table!;
    const entry = table.find(state.probe);
    if (vbucket.hasRecord(entry)) {
      return inspect(viewAsDeleted(reader.read(vbucket, entry), vbucket));
    }
    const tombstone = await loader.turns.run(() => findBareTombstone(state, vbucket, id, key));
    // The key may have been written since, and the search would then have passed its tombstone by.
    state.aim(id, key);
    const newer = table.find(state.probe);
    if (tombstone !== undefined || !vbucket.hasRecord(newer)) {
      return inspect(tombstone);
    }
    const record = reader.read(vbucket, newer);
    return inspect((this.shows(vbucket, newer) ? viewOf : viewAsDeleted)(record, vbucket));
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

  /** Applies `edit` to a copy of the catalog and stores that, unless it changed nothing. */
  changeCatalog(edit: (draft: Catalog) => void): Promise<void> {
    this.checkOpen();
    const change = this.#catalogChanges.run(async () => {
      const { current } = this.state.catalog;
      const draft = structuredClone(current);
      edit(draft);
      if (isDeepStrictEqual(draft, current)) return;
      draft.uid++;
      await this.path.scheduler.submit(new CatalogWrite(this, draft));
    });
    return this.finishBeforeClose(change);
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
    this.checkOpen();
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
      this.prepares.stop();
      await this.beforeClose?.();
      await this.path.close();
    } finally {
      for (const observer of this.state.observers) await observer.close();
      await this.loader.turns.idle();
      this.state.close();
      this.#unlock();
    }
  }

  #tracked<Result>(result: Result | Promise<Result>): Result | Promise<Result> {
    return result instanceof Promise ? this.finishBeforeClose(result) : result;
  }

  #fetch<Result>(
    collection: CollectionName,
    key: string,
    use: UseRecord<Result>,
  ): Result | Promise<Result> {
    const { state, reader } = this;
    state.probe.setText(state.catalog.resolve(collection).id, key);
    const cached = reader.peek(state.probe);
    if (cached !== undefined && this.#showsAsCached(cached)) {
      reader.cacheHits++;
      return use(cached);
    }
    return this.#lookUpProbed(collection, key, (vbucket, entry) => {
      if (entry === NO_ENTRY) return use(undefined);
      const decoy = decoyCas(this, vbucket, entry);
      return reader.fetch(vbucket, entry, (record) => use(record, decoy)) as
        Result | Promise<Result>;
    });
  }

  /** False whenever the key table could have more to say. */
  #showsAsCached({ kind, expiry, vbucket }: StoredRecord): boolean {
    const { state, prepares } = this;
    return (
      kind === RecordKind.Mutation &&
      (expiry === 0 || expiry >= state.nowSeconds()) &&
      prepares.recommitting.size === 0 &&
      state.vbuckets[vbucket]!.trustsCache
    );
  }

  #lookUp<Result>(
    collection: CollectionName,
    key: string,
    inspect: Inspect<Result>,
  ): Result | Promise<Result> {
    const { probe, catalog } = this.state;
    probe.setText(catalog.resolve(collection).id, key);
    return this.#lookUpProbed(collection, key, inspect);
  }

  #lookUpProbed<Result>(
    collection: CollectionName,
    key: string,
    inspect: Inspect<Result>,
  ): Result | Promise<Result> {
    const { state, loader } = this;
    const vbucket = state.probedVbucket();
    const table = loader.tableOf(vbucket);
    if (table === undefined) {
      return loader.load(vbucket).then(() => this.#lookUp(collection, key, inspect));
    }
    const entry = table.find(state.probe);
    const { recommitting } = this.prepares;
    if (recommitting.size > 0 && recommitting.has(vbucket.keyId(entry))) {
      throw new DurableWriteReCommitInProgressError(
        `a durable write to ${JSON.stringify(key)} was found unfinished, and waits for replicas`,
      );
    }
    return inspect(vbucket, this.shows(vbucket, entry) ? entry : NO_ENTRY);
  }
}
