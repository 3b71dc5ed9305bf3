/** A comparison as Markdown. */
import { figure, machine, MB, median, medianAndRange, table } from '../measure/figures.js';
import type { Comparison } from './rounds.js';
import { HEADLINE, suites, WORKLOADS } from './suites.js';
import type { Measurement, TrialResult } from './trial.js';
import type { Workload } from './workloads.js';

function workloadsOf(comparison: Comparison): Workload[] {
  const [engine] = comparison.plan.engines;
  return WORKLOADS.filter(({ name }) => comparison.measurementsOf(name, engine!).length > 0);
}

/** The figures of the chart. A run that has none of its workloads has no such table. */
function headline(comparison: Comparison): string[] {
  const { engines } = comparison.plan;
  const rows = workloadsOf(comparison)
    .filter((workload) => HEADLINE.includes(workload))
    .map(({ name, title }) => [
      title,
      ...engines.map((engine) => figure(comparison.rateOf(name, engine) / 1000)),
    ]);
  return rows.length === 0 ? [] : [table(['Thousands of calls a second', ...engines], rows)];
}

function rates(comparison: Comparison): string {
  const { engines } = comparison.plan;
  const rivals = engines.includes('settledb')
    ? engines.filter((engine) => engine !== 'settledb')
    : [];
  const rows = workloadsOf(comparison).map(({ name, title }) => [
    title,
    ...engines.map((engine) =>
      medianAndRange(comparison.measurementsOf(name, engine).map((each) => each.perSecond / 1000)),
    ),
    ...rivals.map(
      (rival) =>
        `${(comparison.rateOf(name, 'settledb') / comparison.rateOf(name, rival)).toFixed(2)}×`,
    ),
  ]);
  return table(['Workload', ...engines, ...rivals.map((rival) => `Over ${rival}`)], rows);
}

/** Each cell has the medians of several figures. */
function byWorkload(
  comparison: Comparison,
  workloads: Workload[],
  picks: ((each: Measurement) => number)[],
  digits: number,
): string {
  const { engines } = comparison.plan;
  const rows = workloads.map(({ name, title }) => [
    title,
    ...engines.map((engine) =>
      picks.map((pick) => figure(comparison.medianOf(name, engine, pick), digits)).join(' / '),
    ),
  ]);
  return table(['Workload', ...engines], rows);
}

function footprints(comparison: Comparison): string {
  const { engines, scale } = comparison.plan;
  const rows = suites
    .filter((suite) => comparison.trialsOf(suite, engines[0]!).length > 0)
    .map((suite) => {
      const picks: ((trial: TrialResult) => number)[] = [
        (trial) => trial.workloads[suite.workloads[0]!.name]!.diskBytes / MB,
        (trial) => trial.peakMemoryBytes / MB,
        (trial) => trial.reopenMs,
      ];
      return [
        `${suite.title} × ${figure(Math.ceil(scale * suite.documents), 9)}`,
        ...engines.map((engine) => {
          const trials = comparison.trialsOf(suite, engine);
          return picks.map((pick) => figure(median(trials.map(pick)))).join(' / ');
        }),
      ];
    });
  return table(['Documents', ...engines], rows);
}

export function comparisonTables(comparison: Comparison): string {
  const { rounds, seconds } = comparison.plan;
  const all = workloadsOf(comparison);
  return [
    ...headline(comparison),
    `${machine()}. Medians of ${rounds} ${rounds === 1 ? 'round' : 'rounds'}. Updates run for ${2 * seconds} s, and gets and YCSB for ${seconds} s.`,
    '### Rates',
    'Thousands of calls a second, with the lowest and the highest round. Under 1× settledb loses.',
    rates(comparison),
    '### Latency',
    "Milliseconds: a call's p50 / p99 / p99.9, then the event loop's p99 delay.",
    byWorkload(
      comparison,
      all,
      [(each) => each.p50Ms, (each) => each.p99Ms, (each) => each.p999Ms, (each) => each.loopP99Ms],
      2,
    ),
    '### What writes leave behind',
    'Seconds of background work after the run / thousands of calls a second with those counted / KB written to the device for each call.',
    byWorkload(
      comparison,
      all.filter(({ writes }) => writes),
      [
        (each) => each.backgroundSeconds,
        (each) => each.calls / 1000 / (each.seconds + each.backgroundSeconds),
        (each) => each.deviceBytes / 1000 / each.calls,
      ],
      3,
    ),
    '### Size, memory and reopening',
    'MB on disk after the load / peak resident MB, mapped files included / ms from open to the first get.',
    footprints(comparison),
  ].join('\n\n');
}
