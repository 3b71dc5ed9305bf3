/** An open store, as the layers above it see it. `assemble.ts` builds its parts. */
import type { Catalog, Settings } from '../../format/manifest.js';
import type { Tallies } from '../../format/summary.js';
import type { ProgressOptions } from '../../wal/tasks/cancellation.js';
import type { Health } from '../../wal/tasks/health.js';
import type { Runtime } from '../runtime/runtime.js';
import type { CompactResult } from './background/long-calls.js';
import type { BackupOptions, BackupResult } from './backup/backup.js';
import type { FilePin } from './backup/pin.js';
import type { LiveCatalog } from './catalog/catalog.js';
import type { StoreEvents } from './events.js';
import type { LogFollower } from './history/log-follower.js';
import type { VBucketInfo } from './keys/vbucket.js';
import type { Mender } from './mending/mender.js';
import type { Scrubber } from './mending/scrubber.js';
import type { Prepares } from './prepare/prepares.js';
import type { ReadView } from './read/read-view.js';
import type { ReplicaTarget } from './replica/replica-target.js';
import type { StatsOptions, StoreStats } from './stats.js';
import type { DocumentWriter } from './write/document-writer.js';
import type { WriteControls } from './write/write-op.js';
import type { IndexKeeper } from './indexing/index-keeper.js';
import type { Snapshot } from './isolation/snapshot.js';
import type { TransactionRunner } from './isolation/transaction-runner.js';
import type { TuplePledges } from './write/tuple-pledges.js';
import type { TupleHolders } from './read/tuple-holders.js';

export interface Store {
  readonly folder: string;
  /** Its disk stops working if the folder is lost. */
  readonly runtime: Runtime;
  readonly health: Health;
  readonly events: Pick<StoreEvents, 'on'>;
  readonly catalog: Omit<LiveCatalog, 'replace'>;
  readonly tallies: Pick<Tallies, 'of'>;
  readonly vbuckets: readonly VBucketInfo[];
  /** The most that one generation of the log holds. */
  readonly generationBytes: number;

  readonly view: ReadView;
  readonly writer: DocumentWriter;
  readonly follower: LogFollower;
  readonly replica: ReplicaTarget;
  readonly mender: Pick<Mender, 'addDonor' | 'give' | 'mendRecord'>;
  readonly scrubber: Pick<Scrubber, 'hasReadAll' | 'hurry'>;
  /** Durable writes that wait for replicas. */
  readonly prepares: Pick<
    Prepares,
    'start' | 'review' | 'isRecommitting' | 'recommitted' | 'syncWantedCommit' | 'openBytes'
  >;

  readonly indexes: Pick<IndexKeeper, 'create' | 'drop' | 'named' | 'whenFilled'>;
  readonly holders: Pick<TupleHolders, 'documentOf'>;
  readonly pledges: Pick<TuplePledges, 'make' | 'renew' | 'withdraw'>;
  readonly transactions: Pick<TransactionRunner, 'run'>;

  /** The caller must close it. */
  snapshot(): Snapshot;
  settings(): Settings;
  nowSeconds(): number;
  /** Throws if the store is closing, has been fenced, or has lost its folder. */
  checkOpen(): void;
  /** Has `close` wait for a call that is made of several steps. */
  finishBeforeClose<Result>(call: Promise<Result>): Promise<Result>;
  /** The number of writes that have not been answered yet. */
  pendingWrites(): number;

  /** Opens the log for appending now, rather than at the first write. After a crash, that starts a new branch. */
  begin(): Promise<void>;
  /** It is always synced here, and waits for replicas as a write with `controls` would. */
  changeCatalog(edit: (draft: Catalog) => void, controls?: WriteControls): Promise<void>;
  /** Resolves once every write acknowledged so far is synced. */
  persisted(): Promise<void>;
  /** Moves everything written so far into the segments. */
  checkpoint(): Promise<void>;
  compact(options: ProgressOptions): Promise<CompactResult>;
  backup(folder: string, options: BackupOptions): Promise<BackupResult>;
  /** Syncs the log, and keeps the files of that point for a reader in any process. */
  pinFiles(): Promise<FilePin>;
  /** It works until `close`, so that a store that refuses all else still shows its health. */
  stats(options: StatsOptions): StoreStats;
  close(): Promise<void>;
}
