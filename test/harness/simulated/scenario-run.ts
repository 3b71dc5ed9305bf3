/** One run of a caller's own workload, crashed at every point and judged by the caller's check. */
import { type Bucket, storeOf } from '../../../engine/api/bucket.js';
import type { OpenOptions } from '../../../engine/api/open.js';
import { sleep } from '../../../wal/io/clock.js';
import { BLANK_IMAGE } from '../machine/image.js';
import { FIRST_BOOT_MS, Machine } from '../machine/machine.js';
import { Random } from '../random.js';
import type { CrashReport } from '../report.js';
import { during, Violation } from '../violation.js';
import { recordCrashPoints } from './crash-point.js';
import { crashAndRecover, type Trial } from './recovery.js';
import { checkRemovals } from './synced-files.js';

/** A small store recovers quickly, and reaches its checkpoints within a short workload. */
const SMALL_STORE: OpenOptions = { vbuckets: 4, maxLogBytes: 32 * 1024, cacheBytes: 64 * 1024 };

/** Time and chance for code on the simulated machine. With only these, a seed replays exactly. */
export interface Surroundings {
  /** At least 0 and less than 1. */
  random(): number;
  /** The store's time of day, in Unix milliseconds. */
  now(): number;
  /** Lets simulated time pass, which takes no real time. */
  sleep(ms: number): Promise<void>;
}

export interface WorkloadContext<Note> extends Surroundings {
  /** Records what the world outside has been told, such as a reply to a customer. */
  note(note: Note): void;
}

export interface CheckContext<Note> extends Surroundings {
  /** `power` if any crash since the workload could have taken unsynced writes away. */
  crash: 'kill' | 'power';
  /** What the workload had noted when it was crashed. */
  notes: Note[];
}

export interface Scenario<Note> {
  /** Uses a new store, and resolves once all its calls have ended. */
  workload(bucket: Bucket, context: WorkloadContext<Note>): Promise<void>;
  /**
   * Throws if a recovered bucket is wrong. It may repair it first, and is crashed as it does. It
   * must leave it open.
   */
  check(bucket: Bucket, context: CheckContext<Note>): void | Promise<void>;
  /** For `open`. The defaults are 4 vBuckets, a 32 KiB log and a 64 KiB cache. */
  openOptions?: OpenOptions;
  /** Crashes at no more than this many of a run's points, chosen at random. */
  maxPoints?: number;
}

export async function runScenario<Note>(
  seed: number,
  report: CrashReport,
  scenario: Scenario<Note>,
): Promise<void> {
  const random = new Random(seed);
  const options = { ...SMALL_STORE, ...scenario.openOptions };
  const notes: Note[] = [];
  const machine = new Machine(BLANK_IMAGE, FIRST_BOOT_MS, random.fork(), {}, report.storage);
  const stopRecording = recordCrashPoints(machine, () => notes.length);
  const note = (each: Note): void => void notes.push(each);
  await machine.run(async () => {
    const bucket = await machine.open(options);
    const context = { ...surroundings(machine, random.fork()), note };
    await during('the workload', () => blamingCaller(() => scenario.workload(bucket, context)));
    await bucket.close();
  });
  const points = stopRecording();
  checkRemovals(points);

  const trial: Trial = {
    options,
    report,
    hasDiskErrors: true,
    judgeWrites: true,
    async judge(bucket, _contents, { kind, at }, recovering) {
      const context = { ...surroundings(recovering, random.fork()), crash: kind };
      await blamingCaller(async () => {
        const verdict: unknown = await scenario.check(bucket, {
          ...context,
          notes: notes.slice(0, at),
        });
        // A check written as a predicate could otherwise never fail.
        if (verdict === false) throw new Error('the check returned false');
        // The harness goes on with the bucket, and must not blame the engine if it is closed.
        storeOf(bucket).checkOpen();
      });
      return 0n;
    },
  };
  for (const point of random.sample(points, scenario.maxPoints ?? Infinity)) {
    await crashAndRecover(trial, point, 'kill', random);
    await crashAndRecover(trial, point, 'power', random);
  }
}

function surroundings({ clock }: Machine, random: Random): Surroundings {
  return {
    random: () => random.fraction(),
    now: () => clock.now(),
    sleep: (ms) => sleep(clock, ms),
  };
}

async function blamingCaller(action: () => void | Promise<void>): Promise<void> {
  try {
    await action();
  } catch (error) {
    throw new Violation('check', error instanceof Error ? error.message : String(error), error);
  }
}
