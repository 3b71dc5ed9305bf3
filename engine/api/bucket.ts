import type { ReplicaStats } from '../replication/link.js';
import {
  type BackupOptions,
  type BackupResult,
  type CompactResult,
  DEFAULT_NAME,
  type StatsOptions,
  type Store,
  type StoreStats,
} from '../store/index.js';
import type { ProgressOptions } from '../../wal/tasks/cancellation.js';
import { checkBoolean, checkCallback, checkFolder, checkMode, checkSignal } from './arguments.js';
import { Batch } from './batch.js';
import type { BucketContext } from './bucket-context.js';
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

export interface BucketStats extends StoreStats {
  replicas: ReplicaStats[];
}

export type CompactOptions = ProgressOptions;
export type { BackupOptions };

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

const stores: WeakMap<Bucket, Store> = new WeakMap();

/** @internal For the package's own commands. */
export function storeOf(bucket: Bucket): Store {
  return stores.get(bucket)!;
}

/** An open store. It owns its folder until `close`. */
export class Bucket {
  /** The last part of the folder's path. */
  readonly name: string;
  readonly #context: BucketContext;

  /** @internal */
  constructor(context: BucketContext) {
    this.name = context.name;
    this.#context = context;
    stores.set(this, context.store);
  }

  scope(name: string): Scope {
    return new Scope(this.#context, name);
  }

  defaultScope(): Scope {
    return this.scope(DEFAULT_NAME);
  }

  /** A collection of the default scope. */
  collection<Content = AnyContent>(name: string): Collection<Content> {
    return this.defaultScope().collection(name);
  }

  defaultCollection<Content = AnyContent>(): Collection<Content> {
    return this.collection(DEFAULT_NAME);
  }

  collections(): CollectionManager {
    const { store } = this.#context;
    return new CollectionManager({
      async read() {
        store.checkOpen();
        await store.runtime.pacer.pause();
        return store.catalog.current;
      },
      change: (edit, timeout) => store.changeCatalog(edit, this.#context.controls({ timeout })),
    });
  }

  /** Starts a list of writes, across keys and collections, that take effect all or not at all. */
  batch(): Batch {
    return new Batch(this.#context);
  }

  /**
   * Runs `work` as if nothing else ran meanwhile, and writes all that it wrote or nothing. `work` runs
   * again after a deadlock or a conflict, so it should have no other effect.
   */
  async transaction<Result>(
    work: (transaction: Transaction) => Result | Promise<Result>,
    options?: TransactionOptions,
  ): Promise<Result> {
    return runTransaction(this.#context, work, options);
  }

  /** Keeps the documents as they are now for reading, until it is closed. */
  async snapshot(): Promise<Snapshot> {
    const snapshot = new Snapshot(this.#context);
    await this.#context.store.runtime.pacer.pause();
    return snapshot;
  }

  /** Every persisted mutation, deletion and expiration, in order, each with a cursor to resume from. */
  changes<Content = AnyContent>(
    options?: ChangesOptions<Content> & { includeDrops?: false },
  ): ChangeFeed<Change<Content>>;
  changes<Content = AnyContent>(
    options?: ChangesOptions<Content>,
  ): ChangeFeed<Change<Content> | DropChange>;
  changes(options?: ChangesOptions): ChangeFeed<Change | DropChange> {
    return new ChangeFeed(this.#context, options);
  }

  /** Resolves once every write acknowledged so far is on disk. */
  async persisted(): Promise<void> {
    const { store } = this.#context;
    store.checkOpen();
    await store.finishBeforeClose(store.persisted());
  }

  /**
   * Reclaims all the space that can be, the log's included, while reads and writes go on. The store
   * does this by itself when it is worth the work.
   */
  async compact(options?: CompactOptions): Promise<CompactResult> {
    const { store } = this.#context;
    store.checkOpen();
    return store.compact(checkProgressOptions(checkCompactOptions(options)));
  }

  /**
   * Copies the store to a new or empty folder, while reads and writes go on. The copy is synced, has
   * every write acknowledged before the call, and opens as it is.
   */
  async backup(folder: string | URL, options?: BackupOptions): Promise<BackupResult> {
    const { store } = this.#context;
    store.checkOpen();
    const given = checkBackupOptions(options);
    const checked = {
      ...checkProgressOptions(given),
      mode: checkMode(given.mode),
      incremental: checkBoolean('incremental', given.incremental, false),
    };
    return store.backup(checkFolder(folder), checked);
  }

  stats(options?: StatsOptions): BucketStats {
    const { store, replicaSet } = this.#context;
    const vbuckets = checkBoolean('vbuckets', checkStatsOptions(options).vbuckets, false);
    const stats = store.stats({ vbuckets });
    return { ...stats, replicas: replicaSet.links.map((link) => link.stats()) };
  }

  /**
   * Calls off compaction and backups, finishes the other calls, syncs, and gives up the folder. It may be called again. It
   * rejects if an acknowledged write could not be synced, and the bucket is closed all the same.
   */
  close(): Promise<void> {
    return this.#context.store.close();
  }
}

function checkProgressOptions({ signal, onProgress }: ProgressOptions): ProgressOptions {
  return { signal: checkSignal(signal), onProgress: checkCallback('onProgress', onProgress) };
}
