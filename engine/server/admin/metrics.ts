/** The server's counters and the bucket's stats, in Prometheus's text format. */
import type { BucketStats } from '../../api/bucket.js';
import type { Labels, Metric, Sample } from '../backend.js';
import { type Counters, DURATION_BOUNDS_MS } from '../counters.js';
import { labelOf } from '../protocol/status.js';
import type { Service } from '../service.js';

const HEALTH_STATES: readonly string[] = ['ok', 'degraded', 'disk-full', 'failed'];

export function metricsOf({ counters, memory, backend }: Service): string {
  const { user, system } = process.cpuUsage();
  const health = backend.health();
  const own: Metric[] = [
    ...serverMetrics(counters),
    ['memory_budget_bytes', 'The most for requests and replies.', memory.totalBytes],
    ['memory_used_bytes', 'What connections hold of the budget.', memory.usedBytes],
    ['memory_waiting_connections', 'Connections that wait for memory.', memory.waiting],
    ['evicted_connections_total', 'Stalled connections closed for memory.', memory.evictions],
    ...backend.metrics(),
    [
      'health',
      '1 for the state that the store is in.',
      HEALTH_STATES.map((state) => [{ state }, +(state === health)]),
    ],
    ...joined(
      backend
        .copies()
        .flatMap(([labels, { bucket }]) => labelled(labels, storeMetrics(bucket.stats()))),
    ),
  ];
  const metrics: Metric[] = [
    ...own.map(([name, ...rest]): Metric => [`settledb_${name}`, ...rest]),
    ['process_cpu_seconds_total', 'CPU time of all threads.', (user + system) / 1e6],
    ['process_resident_memory_bytes', 'Resident memory.', process.memoryUsage.rss()],
  ];
  return metrics.map(format).join('');
}

function serverMetrics(counters: Counters): Metric[] {
  const commands = [...counters.commands];
  const requests = commands.flatMap(([op, { byStatus }]) =>
    [...byStatus].map(([status, count]): Sample => [{ op, status: labelOf(status) }, count]),
  );
  const durations = commands.flatMap(([op, { byDuration, totalMs }]): Sample[] => {
    let count = 0;
    const buckets = [...byDuration].map((within, place): Sample => {
      const boundMs = DURATION_BOUNDS_MS[place];
      const le = boundMs === undefined ? '+Inf' : `${boundMs / 1000}`;
      return [{ op, le }, (count += within), '_bucket'];
    });
    return [...buckets, [{ op }, totalMs / 1000, '_sum'], [{ op }, count, '_count']];
  });
  return [
    ['requests_total', 'Requests answered on the data port.', requests],
    [
      'request_duration_seconds',
      'From the start of a request to its reply.',
      durations,
      'histogram',
    ],
    ['requests_in_flight', 'Requests that wait for the store.', counters.requestsInFlight],
    ['connections', 'Open connections to the data port.', counters.connections],
    ['refused_connections_total', 'Connections over the limit.', counters.refusedConnections],
    ['malformed_frames_total', 'Connections closed for a bad frame.', counters.malformedFrames],
    ['failed_logins_total', 'Failed logins on either port.', counters.failedLogins],
    ['received_bytes_total', 'Bytes read on the data port.', counters.receivedBytes],
    ['sent_bytes_total', 'Bytes written on the data port.', counters.sentBytes],
  ];
}

function storeMetrics(stats: BucketStats): Metric[] {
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

function samplesOf([, , samples]: Metric): Sample[] {
  return typeof samples === 'number' ? [[{}, samples]] : samples;
}

function labelled(labels: Labels, metrics: readonly Metric[]): Metric[] {
  return metrics.map((metric) => [
    metric[0],
    metric[1],
    samplesOf(metric).map(([own, value]) => [{ ...labels, ...own }, value]),
  ]);
}

/** The format wants all the samples of a name together. */
function joined(metrics: readonly Metric[]): Metric[] {
  const helps = new Map(metrics.map(([name, help]) => [name, help]));
  return [...helps].map(([name, help]) => [
    name,
    help,
    metrics.filter(([each]) => each === name).flatMap(samplesOf),
  ]);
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
