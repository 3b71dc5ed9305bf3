/** `settledb crashtest`. */
import { inspect } from 'node:util';
import { InvalidArgumentError, Option } from 'commander';
import { ExitCode, exitCodeOf, messageOf } from '../../engine/cli/errors.js';
import {
  formatCount,
  formatNumber,
  isClosedPipe,
  print,
  printable,
  printError,
} from '../../engine/cli/output.js';
import { standAloneCommand } from '../../engine/cli/stand-alone.js';
import {
  type CrashMode,
  crashTest,
  CrashTestError,
  DEFAULT_RUNS,
  MODES,
  replayCommand,
} from './crash-test.js';
import { REPLICA_EVENTS } from './replicas/counts.js';
import { ROT_TARGETS, STORAGE_EVENTS } from './storage-counts.js';
import type { CrashReport } from './report.js';

const INTERRUPTED: number = 130;
/** How often progress is printed where it cannot be redrawn. */
const PROGRESS_LINE_MS: number = 10_000;
const CLEAR_LINE: string = '\r\x1b[K';

const HELP: string = `
Modes:
  simulated  the real engine on a simulated disk; a seed replays exactly
  replicas   three such copies on a simulated network, with failovers
  kill       real processes, ended with SIGKILL
  power      power cuts on a real ext4 image; needs Linux and root

It works in a temporary folder, and touches no store of yours.
Exit codes: 0 every recovery passed, 1 failed, 2 bad arguments.`;

interface Flags {
  mode: CrashMode;
  seed?: number;
  runs: number;
  minCrashes?: number;
}

function wholeNumber(text: string): number {
  if (!/^\d+$/.test(text)) throw new InvalidArgumentError('It must be a whole number.');
  return Number(text);
}

function parseFlags(): Flags {
  return standAloneCommand('crashtest')
    .description('Crash a store again and again, and check each recovery.')
    .addOption(new Option('--mode <mode>', 'how to crash it').choices(MODES).default('simulated'))
    .option('--seed <n>', "the first run's seed (default: random)", wholeNumber)
    .option('--runs <n>', 'how many workloads to run', wholeNumber, DEFAULT_RUNS)
    .option('--min-crashes <n>', 'add runs until there have been this many crashes', wholeNumber)
    .addHelpText('after', HELP)
    .parse()
    .opts<Flags>();
}

function crashCount({ crashes }: CrashReport): string {
  return `${formatNumber(crashes)} ${crashes === 1 ? 'crash' : 'crashes'}`;
}

type Row = [count: number, label: string];

function rowsOf<Name extends string>(
  counts: Record<Name, number>,
  labels: Record<Name, string>,
): Row[] {
  return (Object.keys(labels) as Name[]).map((name) => [counts[name], labels[name]]);
}

function summary(report: CrashReport, mode: CrashMode, seconds: number): string {
  const rows: Row[] = [
    [report.kills, 'kills'],
    [report.powerCuts, 'power cuts'],
    [report.crashesInRecovery, 'of these crashes struck during a recovery'],
    [report.crashesAfterRecovery, 'of them struck just after one'],
    [report.diskErrors, 'disk calls made to fail'],
    [report.backups, 'backups checked after a crash'],
    [report.damagedStores, 'recovered stores damaged, with no wrong answer'],
    ...rowsOf(report.rot, ROT_TARGETS).map(([count, place]): Row => [count, `of them in ${place}`]),
    [report.unsyncedWritesLost, 'unsynced writes lost, as a power cut should lose them'],
    ...(report.replicas === undefined ? [] : rowsOf(report.replicas, REPLICA_EVENTS)),
    ...rowsOf(report.storage, STORAGE_EVENTS),
  ];
  const lacksControl = mode === 'power' && report.unsyncedWritesLost === 0;
  const runs = `${formatCount(report.runs, 'run')} from seed ${report.seed}`;
  return [
    `No violation in ${crashCount(report)} (${mode}, ${runs}, ${seconds.toFixed(1)} s)`,
    ...rows
      .filter(([count]) => count > 0)
      .map(([count, label]) => `${formatNumber(count).padStart(9)}  ${label}`),
    ...(lacksControl ? ['No unsynced write was lost, so these cuts prove nothing. Add runs.'] : []),
  ].join('\n');
}

const flags = parseFlags();
const { stderr } = process;
const startedAt = performance.now();
let printedAt = startedAt;
let runningSeed = 0;

function onProgress(report: CrashReport): void {
  runningSeed = report.seed + report.runs;
  const goal = flags.minCrashes ? `of ${formatNumber(flags.minCrashes)} ` : '';
  const runs = goal ? formatCount(report.runs, 'run') : `${report.runs} of ${flags.runs} runs`;
  const line = `${crashCount(report)} ${goal}in ${runs}, next seed ${runningSeed}`;
  if (stderr.isTTY) {
    stderr.write(CLEAR_LINE + line);
  } else if (performance.now() - printedAt >= PROGRESS_LINE_MS) {
    printedAt = performance.now();
    stderr.write(`${line}\n`);
  }
}

function printFailure(text: string): void {
  const [first, ...rest] = text.split('\n');
  printError(first!);
  for (const line of rest) stderr.write(`${printable(line)}\n`);
}

// The engine runs in this process, so a throw from one of its callbacks is a finding too.
process.on('uncaughtException', (error) => {
  printFailure(`${inspect(error)}\nReplay: ${replayCommand(flags.mode, runningSeed)}`);
  process.exit(ExitCode.Failed);
});

// A failed write reaches `print`. Unheard, its event would count as a finding.
process.stdout.on('error', () => {});

// The run in progress ends first, so that nothing stays mounted.
const interruption = new AbortController();
for (const name of ['SIGINT', 'SIGTERM']) process.on(name, () => interruption.abort());

try {
  const report = await crashTest({ ...flags, onProgress, signal: interruption.signal });
  if (stderr.isTTY) stderr.write(CLEAR_LINE);
  const seconds = (performance.now() - startedAt) / 1000;
  await print(`${summary(report, flags.mode, seconds)}\n`).catch((error: unknown) => {
    if (!isClosedPipe(error)) throw error;
  });
} catch (error) {
  const { aborted } = interruption.signal;
  printFailure(aborted ? `interrupted at seed ${runningSeed}` : messageOf(error));
  if (error instanceof CrashTestError && error.cause) console.error('Cause:', error.cause);
  process.exitCode = aborted ? INTERRUPTED : exitCodeOf(error);
}
