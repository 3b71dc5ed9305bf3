/**
 * The rate and latency of each durability level with 0, 1 and 2 replica processes on this machine.
 */
import { randomUUID } from 'node:crypto';
import { join } from 'node:path';
import { setTimeout as sleep } from 'node:timers/promises';
import { parseArgs } from 'node:util';
import { type Bucket, DurabilityLevel, open } from '../engine/index.js';
import { LEVELS } from './disk/survey.js';
import { customer, keyOf } from './documents.js';
import { inTemporaryFolder } from './filled-store.js';
import { time } from './measure/timing.js';
import { startReplica } from './replica-process.js';

const WARM_UP_MS: number = 500;

interface Measured {
  rate: number;
  latency: string;
}

const { values } = parseArgs({
  options: {
    writers: { type: 'string', default: '256' },
    seconds: { type: 'string', default: '2' },
  },
});
const writers: number = Number(values.writers);
const trialMs: number = 1000 * Number(values.seconds);
let nextId: number = 0;

/** Each write adds a document. It returns once the replicas have them all. */
async function measure(
  bucket: Bucket,
  durabilityLevel: DurabilityLevel,
  ms: number,
): Promise<Measured> {
  const docs = bucket.defaultCollection();
  const { perSecond, p50Ms, p99Ms } = await time({
    width: writers,
    seconds: ms / 1000,
    call() {
      const id = nextId++;
      return docs.upsert(keyOf(id), customer(id, 1), { durabilityLevel });
    },
  });
  await bucket.persisted();
  while (bucket.stats().replicas.some(({ lagRecords, error }) => lagRecords > 0 && !error))
    await sleep(10);
  return {
    rate: Math.round(perSecond),
    latency: `p50 ${p50Ms.toFixed(2)} ms, p99 ${p99Ms.toFixed(2)} ms`,
  };
}

/** Each trial has new copies, so that none pays for the checkpoints of another. */
async function trial(folder: string, count: number, level: DurabilityLevel): Promise<Measured> {
  const replicaSecret = randomUUID();
  const processes = await Promise.all(
    Array.from({ length: count }, (_, index) =>
      startReplica(join(folder, `replica-${index}`), replicaSecret),
    ),
  );
  const bucket = await open(join(folder, 'store'), {
    replicas: processes.map(({ address }) => address),
    replicaSecret,
    onError: (error) => {
      throw error;
    },
  });
  await measure(bucket, level, WARM_UP_MS);
  const measured = await measure(bucket, level, trialMs);
  await bucket.close();
  await Promise.all(processes.map(({ stop }) => stop()));
  return measured;
}

for (const count of [0, 1, 2]) {
  console.log(`Replicas: ${count}. Writers: ${writers}.`);
  for (const name of LEVELS) {
    await inTemporaryFolder(async (folder) => {
      const { rate, latency } = await trial(folder, count, DurabilityLevel[name]);
      console.log(`  ${name.padEnd(27)}${`${rate}`.padStart(7)} writes/s, ${latency}`);
    });
  }
}
