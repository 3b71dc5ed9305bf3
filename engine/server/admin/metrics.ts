/** The server's counters and the bucket's stats, in Prometheus's text format. */
import {
  formatMetrics,
  healthMetric,
  type Labels,
  type Metric,
  type Sample,
  samplesOf,
  storeMetrics,
} from '../../api/metrics.js';
import { type Counters, DURATION_BOUNDS_MS } from '../counters.js';
import { labelOf } from '../protocol/status.js';
import type { Service } from '../service.js';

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
    healthMetric(health),
    ...joined(
      backend
        .copies()
        .flatMap(([labels, { bucket }]) => labelled(labels, storeMetrics(bucket.stats()))),
    ),
  ];
  const ofProcess: Metric[] = [
    ['process_cpu_seconds_total', 'CPU time of all threads.', (user + system) / 1e6],
    ['process_resident_memory_bytes', 'Resident memory.', process.memoryUsage.rss()],
  ];
  return formatMetrics(own) + formatMetrics(ofProcess, '');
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
