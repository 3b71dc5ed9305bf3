/** An attached bucket beside a client of Redis, and how long a takeover takes. */
import { execFileSync } from 'node:child_process';
import { figure, machine, median, table } from '../measure/figures.js';
import { inRounds, type RoundsPlan, sideBySide } from '../measure/rounds.js';
import type { Rates } from './trial.js';
import { askChild, inScratchFolder } from '../measure/child.js';
import type { Takeovers } from './takeover.js';
import { WORKERS } from './takeover-plan.js';

const TRIAL_SCRIPT: URL = new URL('./trial.js', import.meta.url);
const DOCUMENTS: number = 200_000;
const TAKEOVER_SCRIPT: URL = new URL('./takeover.js', import.meta.url);
const TAKEOVER_DOCUMENTS: number = 1_000_000;
const KILLS: number = 200;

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

export function takeoverReport({ scale, dir }: { scale: number; dir: string }): string {
  const setting = {
    documents: Math.ceil(scale * TAKEOVER_DOCUMENTS),
    kills: Math.ceil(scale * KILLS),
  };
  const { takeoverMs, counted, transfers, ambiguous } = inScratchFolder(dir, (folder) =>
    askChild<Takeovers>(TAKEOVER_SCRIPT, { ...setting, folder }),
  );
  return [
    `${machine()}. ${WORKERS} workers on ${figure(setting.documents, 9)} documents, through ${setting.kills} kills of the owner.`,
    `A takeover took ${figure(median(takeoverMs))} ms at the median and ${figure(Math.max(...takeoverMs))} ms at most.`,
    `All of ${figure(counted, 9)} increments and ${figure(transfers, 9)} transfers were counted once, and ${figure(ambiguous, 9)} writes were ambiguous.`,
  ].join(' ');
}
