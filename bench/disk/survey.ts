/** A disk's own limits, and how near the engine comes to them at each durability level. */
import { mkdtempSync, rmSync, statfsSync } from 'node:fs';
import { join } from 'node:path';
import { type Bucket, DurabilityLevel, open } from '../../engine/index.js';
import { customer, keyOf } from '../documents.js';
import { time, type Timing } from '../measure/timing.js';
import { noise } from '../noise.js';
import { type Budget, sequentialRate, syncRate } from './limits.js';

export const LARGE_VALUE_BYTES: number = 64_000;
export const MANY_WRITERS: number = 256;
const LARGE_VALUE_WRITERS: number = 64;
/** A small document's record, in the log and again in a segment. */
const SMALL_WRITE_BYTES: number = 800;
/** Enough to reach every vBucket. */
const SPREAD_KEYS: number = 10_000;
const STEP_BYTES_MAX: number = 8_000_000_000;
const FREE_SHARE_MAX: number = 1 / 4;
export const LEVELS = [
  'None',
  'Majority',
  'MajorityAndPersistOnMaster',
  'PersistToMajority',
] as const;

export const STEP_COUNT: number = 3 + 3 * LEVELS.length;

export interface SmallWrites {
  perSecond: number;
  p50Ms: number;
  p99Ms: number;
  /** `perSecond` over the disk's syncs a second. */
  ofSyncRate: number;
}

export interface LevelReport {
  level: (typeof LEVELS)[number];
  oneWriter: SmallWrites;
  manyWriters: SmallWrites;
  largeValues: { bytesPerSecond: number; ofSequentialRate: number };
}

export interface DiskReport {
  disk: { sequentialBytesPerSecond: number; syncsPerSecond: number };
  levels: LevelReport[];
}

export interface SurveyOptions {
  seconds: number;
  signal: AbortSignal;
  onStep(title: string): void;
}

interface Writes {
  width: number;
  durabilityLevel: DurabilityLevel;
  isLarge: boolean;
}

/** A store does this once in its life, so it is no part of a sustained rate. */
async function createSegments(bucket: Bucket, budget: Budget): Promise<void> {
  const documents = bucket.defaultCollection();
  const call = (id: number): unknown => documents.upsert(`${id}`, id);
  await time({ ...budget, width: LARGE_VALUE_WRITERS, count: SPREAD_KEYS, call });
  await bucket.compact({ signal: budget.signal });
}

async function write(folder: string, budget: Budget, writes: Writes): Promise<Timing> {
  const { width, durabilityLevel, isLarge } = writes;
  const bucket = await open(folder, { durabilityLevel });
  const documents = bucket.defaultCollection();
  const { signal } = budget;
  try {
    // The first write takes the store's lease.
    await documents.upsert('first', true);
    if (isLarge) await createSegments(bucket, budget);
    return await time({
      ...budget,
      width,
      count: Math.ceil(budget.bytes / (isLarge ? LARGE_VALUE_BYTES : SMALL_WRITE_BYTES)),
      call: (id) =>
        documents.upsert(keyOf(id), isLarge ? noise(LARGE_VALUE_BYTES, id) : customer(id, 0)),
      // With no garbage, compacting only moves what is still in the log to the segments.
      finish: () => (isLarge ? bucket.compact({ signal }) : bucket.persisted()),
    });
  } finally {
    await bucket.close();
  }
}

/** Works in a new folder inside `parent`, and removes it whatever happens. */
export async function surveyDisk(parent: string, options: SurveyOptions): Promise<DiskReport> {
  const { seconds, signal } = options;
  const { bavail, bsize } = statfsSync(parent);
  const bytes = Math.min(STEP_BYTES_MAX, FREE_SHARE_MAX * bavail * bsize || Infinity);
  const budget: Budget = { seconds, signal, bytes };

  async function step<Result>(
    title: string,
    work: (path: string, budget: Budget) => Promise<Result>,
  ): Promise<Result> {
    signal.throwIfAborted();
    options.onStep(title);
    const scratch = mkdtempSync(join(parent, 'settledb-bench-'));
    try {
      return await work(join(scratch, 'data'), budget);
    } finally {
      rmSync(scratch, { recursive: true, force: true });
    }
  }

  const sequentialBytesPerSecond = await step('sequential writes', sequentialRate);
  const syncsPerSecond = await step('syncs', syncRate);
  // Or the first level would pay for compiling the code.
  await step('warming up', (path) =>
    write(
      path,
      { ...budget, seconds: seconds / 3 },
      { width: MANY_WRITERS, durabilityLevel: DurabilityLevel.PersistToMajority, isLarge: false },
    ),
  );
  const levels: LevelReport[] = [];
  for (const level of LEVELS) {
    const durabilityLevel = DurabilityLevel[level];
    const run = (title: string, width: number, isLarge: boolean): Promise<Timing> =>
      step(`${level}, ${title}`, (path) =>
        write(path, budget, { width, durabilityLevel, isLarge }),
      );
    const small = async (title: string, width: number): Promise<SmallWrites> => {
      const { perSecond, p50Ms, p99Ms } = await run(title, width, false);
      return { perSecond, p50Ms, p99Ms, ofSyncRate: perSecond / syncsPerSecond };
    };
    const oneWriter = await small('1 writer', 1);
    const manyWriters = await small(`${MANY_WRITERS} writers`, MANY_WRITERS);
    const large = await run('large values', LARGE_VALUE_WRITERS, true);
    const bytesPerSecond = large.perSecond * LARGE_VALUE_BYTES;
    const ofSequentialRate = bytesPerSecond / sequentialBytesPerSecond;
    levels.push({
      level,
      oneWriter,
      manyWriters,
      largeValues: { bytesPerSecond, ofSequentialRate },
    });
  }
  return { disk: { sequentialBytesPerSecond, syncsPerSecond }, levels };
}
