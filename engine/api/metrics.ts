/** A store's stats in Prometheus's text format. */
import type { BucketStats } from './calls/whole-store.js';

export type Labels = Record<string, string>;
export type Sample = [labels: Labels, value: number, suffix?: string];
/** A name that ends in `_total` is a counter, and another is a gauge unless it has a type. */
export type Metric = [name: string, help: string, samples: number | Sample[], type?: 'histogram'];

const HEALTH_STATES: readonly string[] = ['ok', 'degraded', 'disk-full', 'failed'];

export function healthMetric(health: string): Metric {
  const samples = HEALTH_STATES.map((state): Sample => [{ state }, +(state === health)]);
  return ['health', '1 for the state that the store is in.', samples];
}

export function storeMetrics(stats: BucketStats): Metric[] {
  const { log, persistence, compaction, cache, scrub } = stats;
  const byCollection = (field: 'documents' | 'liveBytes'): Sample[] =>
    stats.collections.map((each) => [{ scope: each.scope, collection: each.name }, each[field]]);
  const byReplica = (valueOf: (replica: BucketStats['replicas'][0]) => number): Sample[] =>
    stats.replicas.map((each) => [{ replica: each.address }, valueOf(each)]);
  return [
    ['documents', 'Documents.', byCollection('documents')],
    ['live_bytes', 'Bytes of current revisions.', byCollection('liveBytes')],
    ['tombstones', 'Deletions not yet purged.', stats.tombstones],
    ['disk_bytes', "Bytes of the store's files.", stats.diskBytes],
    ['fragmentation_ratio', 'Share of the files that is garbage.', stats.fragmentation],
    ['log_bytes', 'Size of the log.', log.sizeBytes],
    ['log_written_bytes_total', 'Bytes written to the log.', log.writtenBytes],
    ['checkpoints_total', 'Checkpoints.', log.checkpoints],
    ['unsynced_records', 'Records that may not be on disk yet.', persistence.unsyncedRecords],
    ['syncs_total', 'Syncs of the log.', persistence.syncs],
    ['sync_seconds_total', 'Time in syncs.', (persistence.syncs * persistence.meanSyncMs) / 1000],
    ['reclaimed_bytes_total', 'Bytes freed by compaction.', compaction.reclaimedBytes],
    ['scrub_rounds_total', 'Rounds in which the scrubber reached the end.', scrub.rounds],
    ['scrub_read_bytes_total', 'Bytes read by the scrubber.', scrub.readBytes],
    ['damaged_places', 'Damage that is known and not yet mended.', scrub.damaged],
    ['mended_places_total', 'Records and other places mended.', scrub.mended],
    ['cache_hits_total', 'Values found in the cache.', cache.hits],
    ['cache_misses_total', 'Values read from files.', cache.misses],
    ['cache_bytes', 'Bytes in the cache.', cache.usedBytes],
    ['key_table_bytes', 'Memory of the loaded key tables.', stats.keyTables.memoryBytes],
    [
      'replica_live',
      '1 if the replica has caught up.',
      byReplica(({ state }) => +(state === 'live')),
    ],
    ['replica_lag_records', 'Records not confirmed.', byReplica(({ lagRecords }) => lagRecords)],
  ];
}

export function samplesOf([, , samples]: Metric): Sample[] {
  return typeof samples === 'number' ? [[{}, samples]] : samples;
}

export function formatMetrics(metrics: readonly Metric[], prefix: string = 'settledb_'): string {
  return metrics.map(([name, ...rest]) => format([prefix + name, ...rest])).join('');
}

function format(metric: Metric): string {
  const [name, help, , type] = metric;
  const lines = samplesOf(metric).map(([labels, value, suffix = '']) => {
    const pairs = Object.entries(labels).map(([label, text]) => `${label}="${escaped(text)}"`);
    return `${name}${suffix}${pairs.length === 0 ? '' : `{${pairs.join(',')}}`} ${value}\n`;
  });
  const kind = type ?? (name.endsWith('_total') ? 'counter' : 'gauge');
  return `# HELP ${name} ${help}\n# TYPE ${name} ${kind}\n${lines.join('')}`;
}

function escaped(text: string): string {
  return text.replace(/["\\]/g, '\\$&').replaceAll('\n', '\\n');
}
