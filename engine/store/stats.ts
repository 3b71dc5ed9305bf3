import type { CorruptionError } from '../../format/storage-errors.js';
import type { StoreParts } from './store-parts.js';
import type { HealthReport } from './health.js';
import type { ValueCache } from './value-cache.js';

export interface StatsOptions {
  /** Adds a row for each vBucket. */
  vbuckets?: boolean;
}

/** Counters start from zero when the store is opened. */
export interface BucketStats {
  health: HealthReport;
  /** An expired document counts until its tombstone is written. */
  documents: number;
  tombstones: number;
  /** The current revisions' records: headers, keys and values. */
  liveBytes: number;
  diskBytes: number;
  collections: CollectionStats[];
  log: { files: number; sizeBytes: number; writtenBytes: number; checkpoints: number };
  persistence: {
    /** Records that the operating system has and the disk may not. */
    unsyncedRecords: number;
    /** Calls that have not been answered yet. */
    pendingWrites: number;
    syncs: number;
    meanSyncMs: number;
  };
  cache: { hits: number; misses: number; usedBytes: number; capacityBytes: number };
  keyTables: { loaded: number; total: number; memoryBytes: number };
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
}

/** What `open` found. */
export interface RecoveryReport {
  closedCleanly: boolean;
  replayedRecords: number;
  /** Bytes of an unfinished write that were cut from the end of the log. */
  tornBytes: number;
  damage: CorruptionError[];
}

export function gatherStats(
  { state, path }: StoreParts,
  cache: ValueCache,
  recovery: RecoveryReport,
  options: StatsOptions,
): BucketStats {
  const { vbuckets, logFiles, manifest } = state;
  const { flusher } = path;
  const collections = state.catalog.all().map(({ id, scope, name }) => {
    const { documents, liveBytes } = state.tallies.of(id);
    return { scope, name, documents, liveBytes };
  });
  const stats: BucketStats = {
    health: state.health.report(),
    documents: sum(collections, (each) => each.documents),
    tombstones: sum(vbuckets, (each) => each.summary.tombstones),
    liveBytes: sum(collections, (each) => each.liveBytes),
    diskBytes:
      2 * manifest.bytes +
      logFiles.bytes +
      sum(vbuckets, ({ segment }) => segment.length + segment.indexLength),
    collections,
    log: {
      files: logFiles.generations.length,
      sizeBytes: logFiles.bytes,
      writtenBytes: path.log.bytesWritten,
      checkpoints: path.checkpointer.checkpoints,
    },
    persistence: {
      unsyncedRecords: (logFiles.generations.at(-1)?.lastCommit ?? 0) - flusher.durableCommit,
      pendingWrites: path.scheduler.unsettled,
      syncs: flusher.syncs,
      meanSyncMs: flusher.syncs === 0 ? 0 : flusher.syncMsTotal / flusher.syncs,
    },
    cache: {
      hits: cache.hits,
      misses: cache.misses,
      usedBytes: cache.usedBytes,
      capacityBytes: cache.ring.length,
    },
    keyTables: {
      loaded: sum(vbuckets, ({ table }) => (table === undefined ? 0 : 1)),
      total: vbuckets.length,
      memoryBytes: sum(vbuckets, ({ table }) => table?.bytes ?? 0),
    },
    recovery: { ...recovery, damage: [...recovery.damage] },
  };
  if (options.vbuckets === true) {
    stats.vbuckets = vbuckets.map((vbucket) => ({
      id: vbucket.id,
      uuid: `${vbucket.uuid}`,
      highSeqno: vbucket.seqnoBefore(Infinity),
      persistedSeqno: vbucket.seqnoBefore(flusher.durablePosition),
    }));
  }
  return stats;
}

function sum<Item>(items: readonly Item[], amountOf: (item: Item) => number): number {
  return items.reduce((total, item) => total + amountOf(item), 0);
}
