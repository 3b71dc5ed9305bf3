import type { OrderKeeper } from './background/order-keeper.js';
import type { KeyOrder } from './order/key-order.js';
import type { Compactor } from '../../compaction/compactor.js';
import type { SpaceAccounts } from '../../compaction/space.js';
import type { CorruptionError } from '../../format/storage-errors.js';
import type { Tallies } from '../../format/summary.js';
import type { LogFiles } from '../../wal/log-files.js';
import type { Health, HealthReport } from '../../wal/tasks/health.js';
import type { Checkpointer } from './background/checkpointer.js';
import type { LiveCatalog } from './catalog/catalog.js';
import type { RecordCache } from './keys/record-cache.js';
import type { VBucket } from './keys/vbucket.js';
import type { Scrubber, ScrubStats } from './mending/scrubber.js';
import type { RecordReader } from './read/record-reader.js';
import type { WritePath } from './write/write-path.js';
import type { PastRevisions, SnapshotStats } from './isolation/past-revisions.js';
import type { TransactionRunner, TransactionStats } from './isolation/transaction-runner.js';

export interface StatsOptions {
  /** Adds a row for each vBucket. */
  vbuckets?: boolean;
}

/** Counters start from zero when the store is opened. */
export interface StoreStats {
  health: HealthReport;
  /** An expired document counts until its tombstone is written. */
  documents: number;
  tombstones: number;
  /** The current revisions: the key and the stored value of each, and 30 bytes for its header. */
  liveBytes: number;
  /** The lengths of the store's files. */
  diskBytes: number;
  /** The share of segments and log, from 0 to 1, that is known to be garbage. */
  fragmentation: number;
  /** Bytes written to all data files for each byte written to the log. 0 before any. */
  writeAmplification: number;
  collections: CollectionStats[];
  log: { files: number; sizeBytes: number; writtenBytes: number; checkpoints: number };
  persistence: {
    /** Records that the operating system has and the disk may not. */
    unsyncedRecords: number;
    /** Calls that have not been answered yet. */
    pendingWrites: number;
    syncs: number;
    meanSyncMs: number;
    p99SyncMs: number;
    maxSyncMs: number;
  };
  compaction: { running: boolean; segmentsRewritten: number; reclaimedBytes: number };
  cache: { hits: number; misses: number; usedBytes: number; capacityBytes: number };
  /** The vBuckets' key lookups. `memoryBytes` also counts what is kept of the log's records and of the order of keys. */
  keyTables: { loaded: number; total: number; memoryBytes: number };
  /** The reading of all files in the background, and the damage that it or any call has found. */
  scrub: ScrubStats;
  snapshots: SnapshotStats;
  transactions: TransactionStats;
  recovery: RecoveryReport;
  vbuckets?: VBucketStats[];
}

export interface CollectionStats {
  scope: string;
  name: string;
  documents: number;
  liveBytes: number;
}

export interface VBucketStats {
  id: number;
  uuid: string;
  highSeqno: number;
  persistedSeqno: number;
  /** Of the newest tombstone that has been purged. */
  purgeSeqno: number;
}

/** What `open` found. */
export interface RecoveryReport {
  closedCleanly: boolean;
  replayedRecords: number;
  /** Bytes of an unfinished write that were cut from the end of the log. */
  tornBytes: number;
  damage: CorruptionError[];
}

interface StatsSources {
  health: Health;
  catalog: LiveCatalog;
  tallies: Tallies;
  vbuckets: readonly VBucket[];
  logFiles: LogFiles;
  space: SpaceAccounts;
  cache: RecordCache;
  reader: RecordReader;
  path: WritePath;
  checkpointer: Checkpointer;
  compactor: Compactor;
  order: KeyOrder;
  orderKeeper: OrderKeeper;
  scrubber: Scrubber;
  past: PastRevisions;
  transactions: TransactionRunner;
  recovery: RecoveryReport;
}

export function gatherStats(sources: StatsSources, options: StatsOptions): StoreStats {
  const { vbuckets, logFiles, reader, path, checkpointer, compactor, recovery } = sources;
  const { flusher, log } = path;
  const segmentBytesWritten =
    checkpointer.writtenBytes + compactor.rewriter.writtenBytes + sources.orderKeeper.writtenBytes;
  const syncs = flusher.syncMicroseconds;
  const space = sources.space.measure();
  const garbage = space.segmentGarbage + space.valueGarbage + space.logGarbage + space.droppedBytes;
  const collections = sources.catalog.all().map(({ id, scope, name }) => {
    const { documents, liveBytes } = sources.tallies.of(id);
    return { scope, name, documents, liveBytes };
  });
  const stats: StoreStats = {
    health: sources.health.report(),
    documents: sum(collections, (each) => each.documents),
    tombstones: sum(vbuckets, (each) => each.summary.tombstones),
    liveBytes: sum(collections, (each) => each.liveBytes),
    diskBytes: sources.space.diskBytes,
    fragmentation: Math.min(1, garbage / (space.storedBytes || 1)),
    writeAmplification: log.bytesWritten === 0 ? 0 : 1 + segmentBytesWritten / log.bytesWritten,
    collections,
    log: {
      files: logFiles.generations.length,
      sizeBytes: logFiles.bytes,
      writtenBytes: path.log.bytesWritten,
      checkpoints: checkpointer.checkpoints,
    },
    persistence: {
      unsyncedRecords: (logFiles.generations.at(-1)?.lastCommit ?? 0) - flusher.durableCommit,
      pendingWrites: path.queue.unsettled,
      syncs: syncs.count,
      meanSyncMs: syncs.count === 0 ? 0 : syncs.mean / 1000,
      p99SyncMs: syncs.count === 0 ? 0 : syncs.percentile(99) / 1000,
      maxSyncMs: syncs.max / 1000,
    },
    compaction: {
      running: compactor.isRunning,
      segmentsRewritten: compactor.rewriter.segmentsRewritten,
      reclaimedBytes: compactor.rewriter.reclaimedBytes,
    },
    cache: {
      hits: reader.cacheHits,
      misses: reader.cacheMisses,
      usedBytes: sources.cache.usedBytes,
      capacityBytes: sources.cache.capacityBytes,
    },
    keyTables: {
      loaded: sum(vbuckets, ({ lookup }) => (lookup === undefined ? 0 : 1)),
      total: vbuckets.length,
      memoryBytes:
        sum(vbuckets, ({ lookup, tail }) => (lookup?.bytes ?? 0) + tail.memoryBytes) +
        sources.order.memoryBytes,
    },
    scrub: sources.scrubber.stats(),
    snapshots: sources.past.stats(),
    transactions: { ...sources.transactions.stats },
    recovery: { ...recovery, damage: [...recovery.damage] },
  };
  if (options.vbuckets === true) {
    stats.vbuckets = vbuckets.map((vbucket) => ({
      id: vbucket.id,
      uuid: `${vbucket.uuid}`,
      highSeqno: vbucket.seqnoBefore(Infinity),
      persistedSeqno: vbucket.seqnoBefore(flusher.durablePosition),
      purgeSeqno: vbucket.segment.purgeSeqno,
    }));
  }
  return stats;
}

function sum<Item>(items: readonly Item[], amountOf: (item: Item) => number): number {
  return items.reduce((total, item) => total + amountOf(item), 0);
}
