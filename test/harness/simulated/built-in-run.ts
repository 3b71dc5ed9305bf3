/** One run of the built-in workload: a store's first few lives, each but the first after a crash. */
import { type BackupSite, checkLastBackup } from '../backup-check.js';
import { checkCounts, checkFeed } from '../bucket-checks.js';
import { describeFault, type FaultPlan, randomFault } from '../machine/faults.js';
import { BLANK_IMAGE, without } from '../machine/image.js';
import { BACKUPS_FOLDER, FIRST_BOOT_MS, Machine, type Tampering } from '../machine/machine.js';
import { Mirror } from '../model/mirror.js';
import { checkPrefix, type CrashKind } from '../model/prefix.js';
import { Random } from '../random.js';
import type { CrashReport } from '../report.js';
import { during } from '../violation.js';
import { NEW_STORE, type Plan, randomPlan } from '../workload/plan.js';
import { type Life, live } from './life.js';
import { crashAndRecover, type Recovered, type Trial } from './recovery.js';

const LIVES: number = 4;
const FAULTY_LIFE_SHARE: number = 0.5;
const COLD_DISK_SHARE: number = 0.3;
const DISK_CALLS_PER_CALL: number = 5;
/** Many workloads with a few crashes each find more than a few with all, so most runs sample. */
const EXHAUSTIVE_SEED_STEP: number = 20;
const SAMPLED_POINTS: number = 6;

/** For tests of the harness and the engine, which fix what a seed would otherwise decide. */
export interface RunOverrides {
  tampering?: Tampering;
  plan?: Partial<Plan>;
  lives?: number;
  calls?: number;
  points?: number;
  fault?: FaultPlan | 'none';
  finale?: readonly string[];
}

/** Returns how many disk calls failed under the workload, rather than in a recovery. */
export async function runBuiltIn(
  seed: number,
  report: CrashReport,
  overrides: RunOverrides = {},
): Promise<number> {
  let failures = 0;
  let mirror = new Mirror();
  const random = new Random(seed);
  const plan = { ...randomPlan(random), ...overrides.plan };
  const { tampering, finale, lives = LIVES } = overrides;
  const isExhaustive = seed % EXHAUSTIVE_SEED_STEP === 0 && plan.hugeShare === 0;
  let start: Recovered = {
    image: BLANK_IMAGE,
    nowMs: FIRST_BOOT_MS,
    contents: NEW_STORE,
    casMax: 0n,
    at: 0,
  };

  for (let number = 1; number <= lives; number++) {
    const calls = overrides.calls ?? random.integer(5, isExhaustive ? 40 : 100);
    const drawn = random.chance(FAULTY_LIFE_SHARE)
      ? randomFault(random, calls * DISK_CALLS_PER_CALL)
      : undefined;
    const fault = overrides.fault === 'none' ? undefined : (overrides.fault ?? drawn);
    const machine = new Machine(
      without(start.image, /^backups$/),
      start.nowMs,
      random.fork(),
      tampering,
      report.storage,
    );
    machine.disk.isCold = random.chance(COLD_DISK_SHARE);
    machine.disk.revertsAfterFailedSync = random.chance(0.25);
    const baseline = { ...start.contents, casMax: start.casMax };

    const name = `life ${number}${fault ? `, with ${describeFault(fault)}` : ''}`;
    start = await during(name, async () => {
      const life = await live(
        machine,
        { plan, baseline, cursor: mirror.cursor, isFirst: number === 1, calls, fault, finale },
        random,
      );
      failures += machine.disk.failures.length;
      const mirrorAt = (at: number): Mirror => mirror.after(life.journal.slice(0, at));
      const trial: Trial = {
        options: plan.options,
        report,
        tampering,
        hasDiskErrors: overrides.fault !== 'none',
        judgeWrites: false,
        async judge(bucket, contents, crash, recovering) {
          const { clock } = recovering;
          const verdict = checkPrefix(life.history, crash, contents, clock.now());
          checkCounts(bucket, contents);
          await checkFeed(bucket, plan.options, mirrorAt(crash.at), contents, clock.now());
          const site: BackupSite = {
            backupsFolder: BACKUPS_FOLDER,
            open: (folder, options) => recovering.open(options, folder),
            now: () => clock.now(),
          };
          if (await checkLastBackup(life.history, crash.at, site)) report.backups++;
          report.unsyncedWritesLost += verdict.lostWrites;
          return verdict.baseline.casMax;
        },
      };
      const count = overrides.points ?? (isExhaustive ? Infinity : SAMPLED_POINTS);
      const recovered = await crashLife(trial, life, count, random);
      mirror = mirrorAt(recovered.at);
      return recovered;
    });
  }
  report.diskErrors += failures;
  return failures;
}

/** Kills the process and cuts the power at `count` points, and returns one to go on from. */
async function crashLife(
  trial: Trial,
  { points }: Life,
  count: number,
  random: Random,
): Promise<Recovered> {
  for (const point of random.sample(points, count)) {
    await crashAndRecover(trial, point, 'kill', random);
    await crashAndRecover(trial, point, 'power', random);
  }
  // A kill at the very end is a plain reopen, with the cache as any failed sync has left it.
  const point = random.chance(0.35) ? points.at(-1)! : random.pick(points);
  return crashAndRecover(trial, point, random.pick<CrashKind>(['kill', 'power']), random);
}
