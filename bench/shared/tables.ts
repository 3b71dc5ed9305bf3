/** An attached bucket beside a client of Redis, in rounds that interleave the two. */
import { execFileSync } from 'node:child_process';
import { figure, machine, table } from '../measure/figures.js';
import { inRounds, type RoundsPlan, sideBySide } from '../measure/rounds.js';
import type { Rates } from './trial.js';

const TRIAL_SCRIPT: URL = new URL('./trial.js', import.meta.url);
const DOCUMENTS: number = 200_000;

export function sharedTables(plan: RoundsPlan & { scale: number; seconds: number }): string {
  const [, version] = /v=(\S+)/.exec(
    execFileSync('redis-server', ['--version'], { encoding: 'utf8' }),
  )!;
  const documents = Math.ceil(plan.scale * DOCUMENTS);
  const results = inRounds<Rates>(plan, ['settledb', 'redis'], TRIAL_SCRIPT, {
    documents,
    seconds: plan.seconds,
  });
  return [
    `${machine()}, Redis ${version}. Thousands of calls a second on ${figure(documents, 9)} documents: medians, with the lowest and the highest round. Rounds: ${plan.rounds}.`,
    table(
      ['Workload', 'settledb', 'redis', 'Over redis'],
      Object.keys(results[0][0]!).map((title) => sideBySide(title, results, title)),
    ),
  ].join('\n\n');
}
