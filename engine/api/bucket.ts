import {
  type BackupOptions,
  type BackupResult,
  type CompactResult,
  copyPinned,
  DEFAULT_NAME,
  type StatsOptions,
  type Store,
} from '../store/index.js';
import type { ProgressOptions } from '../../wal/tasks/cancellation.js';
import { checkBoolean, checkCallback, checkFolder, checkMode, checkSignal } from './arguments.js';
import { Batch } from './batch.js';
import type { Route } from './route.js';
import { ChangeFeed, type ChangesOptions } from './change-feed.js';
import type { Change, DropChange } from './changes.js';
import type { Collection } from './collection.js';
import { CollectionManager } from './collection-manager.js';
import {
  CALL_OPTION_NAMES,
  type NamesOf,
  type OptionsCheck,
  optionsCheck,
} from './option-names.js';
import type { AnyContent } from './results.js';
import { Scope } from './scope.js';
import { Snapshot } from './snapshot.js';
import { runTransaction, type Transaction, type TransactionOptions } from './transaction.js';
import { ON_BUCKET } from './calls/table.js';
import { type BucketStats, stats } from './calls/whole-store.js';
import { withPinnedFiles } from './pinned-files.js';
import type { CollectionOptions } from './collection-options.js';
import { traceCalls } from './tracing.js';
import { formatMetrics, healthMetric, storeMetrics } from './metrics.js';

export type CompactOptions = ProgressOptions;
export type { BackupOptions, BucketStats };

const COMPACT_OPTION_NAMES: NamesOf<CompactOptions> = { signal: true, onProgress: true };
const BACKUP_OPTION_NAMES: NamesOf<BackupOptions> = {
  ...COMPACT_OPTION_NAMES,
  mode: true,
  incremental: true,
};
const checkCompactOptions: OptionsCheck = optionsCheck('compact', {
  ...COMPACT_OPTION_NAMES,
  ...CALL_OPTION_NAMES,
});
const checkBackupOptions: OptionsCheck = optionsCheck('backup', {
  ...BACKUP_OPTION_NAMES,
  ...CALL_OPTION_NAMES,
});
const checkStatsOptions: OptionsCheck = optionsCheck('stats', {
  vbuckets: true,
  ...CALL_OPTION_NAMES,
});

/** @internal For the package's own commands. */
export let bucketRouteOf: (bucket: Bucket) => Route;

/** @internal Throws for a bucket that is attached. */
export function storeOf(bucket: Bucket): Store {
  return bucketRouteOf(bucket).ownContext.store;
}

/** An open store. Until `close`, it owns its folder or is attached to the bucket that does. */
export class Bucket {
  /** The last part of the folder's path. */
  readonly name: string;
  readonly #route: Route;

  static {
    bucketRouteOf = (bucket) => bucket.#route;
    traceCalls<Bucket>('Bucket', this.prototype, (handle) => ({ folder: handle.#route.folder }), {
      transaction: true,
      snapshot: true,
      persisted: true,
      compact: true,
      backup: true,
      metrics: true,
      close: true,
    });
  }

  /** @internal */
  constructor(route: Route) {
    this.name = route.name;
    this.#route = route;
  }

  scope(name: string): Scope {
    return new Scope(this.#route, name);
  }

  defaultScope(): Scope {
    return this.scope(DEFAULT_NAME);
  }

  /** Takes `scope.collection`, or a name in the default scope. */
  collection<Content = AnyContent, Input = Content>(
    name: string,
    options?: CollectionOptions<Content, Input>,
  ): Collection<Content, Input> {
    const [first, second] = typeof name === 'string' ? name.split(/\.(.*)/s) : [name];
    return second === undefined
      ? this.defaultScope().collection(name, options)
      : this.scope(first!).collection(second, options);
  }

  defaultCollection<Content = AnyContent, Input = Content>(
    options?: CollectionOptions<Content, Input>,
  ): Collection<Content, Input> {
    return this.collection(DEFAULT_NAME, options);
  }

  collections(): CollectionManager {
    const route = this.#route;
    return new CollectionManager({
      folder: route.folder,
      read: async () => route.call(ON_BUCKET.readCatalog),
      change: async (edit, timeout) => route.call(ON_BUCKET.changeCatalog, edit, { timeout }),
    });
  }

  /** Starts a list of writes, across keys and collections, that take effect all or not at all. */
  batch(): Batch {
    return new Batch(this.#route);
  }

  /**
   * Runs `work` as if nothing else ran meanwhile, and writes all that it wrote or nothing. `work` runs
   * again after a deadlock or a conflict, so it should have no other effect.
   */
  async transaction<Result>(
    work: (transaction: Transaction) => Result | Promise<Result>,
    options?: TransactionOptions,
  ): Promise<Result> {
    return runTransaction(this.#route, work, options);
  }

  /** Keeps the documents as they are now for reading, until it is closed. */
  async snapshot(): Promise<Snapshot> {
    return new Snapshot(this.#route, await this.#route.call(ON_BUCKET.snapshot));
  }

  /** Every persisted mutation, deletion and expiration, in order, each with a cursor to resume from. */
  changes<Content = AnyContent>(
    options?: ChangesOptions<Content> & { includeDrops?: false },
  ): ChangeFeed<Change<Content>>;
  changes<Content = AnyContent>(
    options?: ChangesOptions<Content>,
  ): ChangeFeed<Change<Content> | DropChange>;
  changes(options?: ChangesOptions): ChangeFeed<Change | DropChange> {
    return new ChangeFeed(this.#route, options);
  }

  /** Resolves once every write acknowledged so far is on disk. */
  async persisted(): Promise<void> {
    await this.#route.call(ON_BUCKET.persisted);
  }

  /**
   * Reclaims all the space that can be, the log's included, while reads and writes go on. The store
   * does this by itself when it is worth the work.
   */
  async compact(options?: CompactOptions): Promise<CompactResult> {
    const { signal, onProgress } = checkProgressOptions(checkCompactOptions(options));
    return this.#route.call(ON_BUCKET.compact, signal, onProgress);
  }

  /**
   * Copies the store to a new or empty folder, while reads and writes go on. The copy is synced, has
   * every write acknowledged before the call, and opens as it is.
   */
  async backup(folder: string | URL, options?: BackupOptions): Promise<BackupResult> {
    const route = this.#route;
    route.checkOpen();
    const given = checkBackupOptions(options);
    const checked = {
      ...checkProgressOptions(given),
      mode: checkMode(given.mode),
      incremental: checkBoolean('incremental', given.incremental, false),
    };
    const target = checkFolder(folder);
    if (route.context !== undefined) return route.context.store.backup(target, checked);
    return withPinnedFiles(route, checked.signal, (files, signal) =>
      copyPinned(route.runtime, route.folder, files, target, { ...checked, signal }),
    );
  }

  stats(options?: StatsOptions): BucketStats {
    const { context, link } = this.#route;
    const vbuckets = checkBoolean('vbuckets', checkStatsOptions(options).vbuckets, false);
    return context === undefined ? link!.stats(vbuckets) : stats(context, vbuckets);
  }

  /** The store's figures in Prometheus's text format. */
  async metrics(): Promise<string> {
    const figures = await this.#route.call(ON_BUCKET.stats, false);
    return formatMetrics([healthMetric(figures.health.state), ...storeMetrics(figures)]);
  }

  /**
   * Calls off compaction and backups, finishes the other calls, syncs, and gives up the folder. It may be called again. It
   * rejects if an acknowledged write could not be synced, and the bucket is closed all the same.
   */
  close(): Promise<void> {
    return this.#route.close();
  }

  [Symbol.asyncDispose](): Promise<void> {
    return this.close();
  }
}

function checkProgressOptions({ signal, onProgress }: ProgressOptions): ProgressOptions {
  return { signal: checkSignal(signal), onProgress: checkCallback('onProgress', onProgress) };
}
