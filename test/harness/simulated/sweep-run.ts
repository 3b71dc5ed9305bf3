/** Compaction, purge and backup under writes: a crash at every step, and then an error at every step. */
import type { FaultPlan } from '../machine/faults.js';
import { Random } from '../random.js';
import type { CrashReport } from '../report.js';
import { randomPlan } from '../workload/plan.js';
import { runBuiltIn, type RunOverrides } from './built-in-run.js';

/** Enough to leave garbage, tombstones and expired documents. */
const CALLS_BEFORE: number = 20;
const OPERATIONS: string[] = [
  'upsertBatch',
  'upsertBatch',
  'remove',
  'remove',
  'remove',
  'setXattr',
];

/** Returns how many steps it made fail. */
export async function runSweep(
  seed: number,
  report: CrashReport,
  overrides: RunOverrides = {},
): Promise<number> {
  const random = new Random(seed).fork();
  const options = { ...randomPlan(random).options, vbuckets: 2, maxLogBytes: 128 * 1024 };
  const life: RunOverrides = {
    // With no compaction of its own accord, all the garbage is left for the finale.
    plan: {
      options: { ...options, purgeInterval: 0, compactionThreshold: 1 },
      hugeShare: 0,
      largeShare: 0.3,
      operations: OPERATIONS,
    },
    lives: 1,
    calls: CALLS_BEFORE,
    finale: ['compact', 'backup'],
    ...overrides,
  };
  await runBuiltIn(seed, report, { ...life, fault: 'none', points: Infinity });
  // The same seed makes the same calls until the fault strikes.
  for (let after = 0; ; after++) {
    const fault: FaultPlan = { error: 'EIO', after, count: random.pick([1, 1, Infinity]) };
    if ((await runBuiltIn(seed, report, { ...life, fault, points: 0 })) === 0) return after;
  }
}
