/** `npm run bench`: settledb beside lmdb and level. Rounds interleave, since a machine's speed drifts. */
import { execFileSync } from 'node:child_process';
import { mkdirSync, mkdtempSync, rmSync } from 'node:fs';
import { cpus } from 'node:os';
import { join } from 'node:path';
import { fileURLToPath } from 'node:url';
import { Command, InvalidArgumentError } from 'commander';
import { customer } from '../documents.js';
import { type EngineName, engines } from './engines.js';
import type { Trial } from './trial.js';
import { type Scale, workloads } from './workloads.js';

const TRIAL_SCRIPT: string = fileURLToPath(new URL('./trial.js', import.meta.url));
const ENGINE_NAMES = Object.keys(engines) as EngineName[];

function positive(text: string): number {
  if (/^[1-9]\d*$/.test(text)) return Number(text);
  throw new InvalidArgumentError('It must be a whole number above zero.');
}

function runTrial(engine: EngineName, parent: string, scale: Scale): number[] {
  const folder = mkdtempSync(join(parent, `${engine}-`));
  try {
    const trial: Trial = { ...scale, engine, folder };
    const output = execFileSync(process.execPath, [TRIAL_SCRIPT, JSON.stringify(trial)], {
      encoding: 'utf8',
      stdio: ['ignore', 'pipe', 'inherit'],
    });
    return JSON.parse(output) as number[];
  } finally {
    rmSync(folder, { recursive: true });
  }
}

function median(values: readonly number[]): number {
  const sorted = values.toSorted((a, b) => a - b);
  return (sorted[(sorted.length - 1) >> 1]! + sorted[sorted.length >> 1]!) / 2;
}

function describe(rates: readonly number[]): string {
  const thousands = (rate: number): string => (rate / 1000).toFixed(rate < 20_000 ? 1 : 0);
  return `${thousands(median(rates))} (${thousands(Math.min(...rates))}–${thousands(Math.max(...rates))})`;
}

const { rounds, dir, ...scale } = new Command('npm run bench --')
  .option('--documents <count>', 'documents to load', positive, 1_000_000)
  .option('--seconds <count>', 'length of each workload after the load', positive, 5)
  .option('--rounds <count>', 'runs of each engine', positive, 3)
  .option('--dir <folder>', 'a folder on the disk to measure', '.bench')
  .parse()
  .opts<Scale & { rounds: number; dir: string }>();

mkdirSync(dir, { recursive: true });
const trials = new Map(ENGINE_NAMES.map((name) => [name, [] as number[][]]));
for (let round = 1; round <= rounds; round++) {
  for (const name of ENGINE_NAMES) {
    console.error(`round ${round} of ${rounds}: ${name}`);
    trials.get(name)!.push(runTrial(name, dir, scale));
  }
}

const documentBytes = JSON.stringify(customer(scale.documents >> 1, 0)).length;
console.log(
  `\n${scale.documents.toLocaleString('en')} documents of about ${documentBytes} B; Node ${process.versions.node}; ` +
    `${cpus().length} × ${cpus()[0]?.model}.\nThousands of operations a second: median (range) of ${rounds}.\n`,
);
console.log(`| Workload | ${ENGINE_NAMES.join(' | ')} | settledb over the better |`);
console.log(`|---${'|--:'.repeat(ENGINE_NAMES.length + 1)}|`);
workloads.forEach(({ title }, index) => {
  const rates = ENGINE_NAMES.map((name) => trials.get(name)!.map((trial) => trial[index]!));
  const [own, ...peers] = rates.map(median);
  console.log(
    `| ${title} | ${rates.map(describe).join(' | ')} | ${(own! / Math.max(...peers)).toFixed(2)}× |`,
  );
});
