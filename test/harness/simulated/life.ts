/** One process's time with the store: it opens it, runs the workload through any fault, and closes. */
import type { Bucket } from '../../../engine/api/bucket.js';
import { DurabilityLevel } from '../../../engine/store/index.js';
import { sleep } from '../../../wal/io/clock.js';
import { errnoOf } from '../../../wal/io/disk.js';
import { type FaultPlan, injectFault } from '../machine/faults.js';
import { BACKUPS_FOLDER, type Machine } from '../machine/machine.js';
import { lostRunTest } from '../machine/rot.js';
import { type Baseline, readContents } from '../model/contents.js';
import { buildHistory, type History } from '../model/history.js';
import { checkPrefix } from '../model/prefix.js';
import type { Random } from '../random.js';
import { during, Violation } from '../violation.js';
import { follow } from '../workload/consumer.js';
import { LEAP_SECONDS } from '../workload/dice.js';
import type { JournalEntry } from '../workload/journal.js';
import type { Plan } from '../workload/plan.js';
import { Workload } from '../workload/workload.js';
import { type CrashPoint, recordCrashPoints } from './crash-point.js';
import { checkRemovals } from './synced-files.js';

/** Longer than the engine's longest pause between two tries of a background job. */
const QUIET_MS: number = 31_000;

const CALLS_BESIDE_FINALE: number = 4;

export interface LifePlan {
  plan: Plan;
  baseline: Baseline;
  /** Where the feed's consumer had got to. */
  cursor: string | undefined;
  /** The store does not exist yet, so a crash while it is opened is this life's to check. */
  isFirst: boolean;
  calls: number;
  fault: FaultPlan | undefined;
  /** Operations that end the life, beside a few more calls. The fault and the crashes wait for them. */
  finale?: readonly string[];
}

export interface Life {
  journal: readonly JournalEntry[];
  history: History;
  points: CrashPoint[];
}

export function live(machine: Machine, life: LifePlan, random: Random): Promise<Life> {
  const { plan, baseline, isFirst, calls, fault, finale } = life;
  const { disk, clock, gauge } = machine;
  const isLostRun = lostRunTest(machine.image());
  const journal: JournalEntry[] = [];
  const record = (): (() => CrashPoint[]) => recordCrashPoints(machine, () => journal.length);
  const note = (entry: JournalEntry): void => {
    if (entry.type !== 'call' && entry.failure !== undefined) checkHasCause(machine, entry.failure);
    journal.push(entry);
  };

  return machine.run(async () => {
    const early = isFirst ? record() : undefined;
    const reported: Error[] = [];
    const bucket = await machine.open({
      ...plan.options,
      onError: (error) => isLostRun(error) || reported.push(error),
    });
    let stopRecording = early ?? record();
    const host = { clock, backupsFolder: BACKUPS_FOLDER, countIfPooled: gauge.countIfPooled, note };
    const workload = new Workload(bucket, plan, random.fork(), host);
    const following =
      plan.followsFeed && follow(bucket, plan.options, life.cursor, random.fork(), host);
    // It is awaited after the close, and must not count as unhandled until then.
    void Promise.allSettled([following]);
    if (fault !== undefined && finale === undefined) injectFault(disk, fault);

    const callsBeforeLeap = random.integer(0, calls);
    await workload.run(callsBeforeLeap);
    if (random.chance(0.5)) {
      clock.jump(LEAP_SECONDS * 1000);
      await sleep(clock, random.pick([0, QUIET_MS]));
    }
    await workload.run(calls - callsBeforeLeap);
    if (finale !== undefined) {
      stopRecording = record();
      if (fault !== undefined) injectFault(disk, fault);
      const callEach = async (): Promise<void> => {
        for (const name of finale) await workload.call(name);
      };
      await Promise.all([callEach(), workload.run(CALLS_BESIDE_FINALE)]);
    }

    // Otherwise the bucket is closed in the middle of whatever it is doing, fault and all.
    if (random.chance(0.6)) {
      disk.heal();
      await during('once the disk had healed', async () => {
        await checkWritesResume(machine, bucket, workload, isLostRun);
        if (machine.hasLossyCache) return;
        const crash = { kind: 'kill', at: journal.length } as const;
        checkPrefix(
          buildHistory(baseline, journal),
          crash,
          await readContents(bucket),
          clock.now(),
        );
      });
    }
    await workload.call('close');
    await following;
    await machine.checkAtRest();
    for (const error of reported) checkHasCause(machine, errnoOf(error) ?? `${error}`, error);
    const points = stopRecording();
    checkRemovals(points);
    return { journal, history: buildHistory(baseline, journal), points };
  });
}

/** Each error that ends a call or reaches `onError` must be explained by what the disk has done. */
function checkHasCause(machine: Machine, code: string, cause?: Error): void {
  if (code === 'CORRUPTION') {
    if (machine.hasLossyCache || machine.disk.explainsDamage(cause)) return;
    throw new Violation('corruption', 'damage was reported on a disk that has none', cause);
  }
  if (code === 'SYNC_FAILED' ? machine.hasFailedSync : machine.disk.failures.length > 0) return;
  throw new Violation('liveness', `${code} was reported, for no fault of the disk's`, cause);
}

async function checkWritesResume(
  machine: Machine,
  bucket: Bucket,
  workload: Workload,
  isLostRun: (error: unknown) => boolean,
): Promise<void> {
  if (machine.disk.failures.length > 0) await sleep(machine.clock, QUIET_MS);
  const { failure } = await workload.call('upsertBatch', DurabilityLevel.PersistToMajority);
  const { state, error } = bucket.stats().health;
  const hasStopped = state === 'failed' && machine.hasFailedSync;
  if (hasStopped && failure === undefined) {
    throw new Violation(
      'durability',
      'a write was taken after a failed sync had stopped the store',
    );
  }
  if (!hasStopped && (failure !== undefined || (state !== 'ok' && !isLostRun(error)))) {
    throw new Violation('liveness', `the store is still troubled by ${failure ?? error}`, error);
  }
}
