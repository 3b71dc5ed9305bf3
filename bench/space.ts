/**
 * How much disk a store takes as its documents go or change, in allocated blocks.
 */
import { strictEqual } from 'node:assert';
import { subscribe, unsubscribe } from 'node:diagnostics_channel';
import { readdirSync, statSync } from 'node:fs';
import { join } from 'node:path';
import { setTimeout as sleep } from 'node:timers/promises';
import { parseArgs } from 'node:util';
import { type Bucket, open } from '../engine/index.js';
import { keyOf } from './documents.js';
import { fill, forEachId, inTemporaryFolder } from './filled-store.js';
import { MB } from './measure/figures.js';
import { noise } from './noise.js';

type Scenario = (folder: string, documentBytes: number) => Promise<void>;

const BLOCK_BYTES: number = 512;
const SHRUNK_SHARE: number = 0.2;
/** A store that stays the same for this long has finished. */
const SETTLED_SECONDS: number = 15;
/** Expiry times are set so that a load at this rate ends before them. */
const LOAD_RATE_MIN: number = 4000;
const CHURN_ROUNDS: number = 6;
const CHURN_KEYS_PER_ROUND: number = 200_000;
const CHURN_LIVE_KEYS: number = 10_000;
/** Each event comes while the new files and those that they replace are both on the disk. */
const PEAK_CHANNELS: readonly string[] = ['settledb:checkpoint', 'settledb:compaction'];

function allocatedBytes(folder: string): number {
  const blocksOf = (name: string): number =>
    statSync(join(folder, name), { throwIfNoEntry: false })?.blocks ?? 0;
  const names = readdirSync(folder, { recursive: true, encoding: 'utf8' });
  return BLOCK_BYTES * names.reduce((sum, name) => sum + blocksOf(name), 0);
}

async function peakDuring(folder: string, work: () => Promise<unknown>): Promise<number> {
  let peak = 0;
  const sample = (): void => void (peak = Math.max(peak, allocatedBytes(folder)));
  for (const name of PEAK_CHANNELS) subscribe(name, sample);
  await work();
  for (const name of PEAK_CHANNELS) unsubscribe(name, sample);
  sample();
  return peak;
}

const megabytes = (bytes: number): string => `${(bytes / MB).toFixed(1)} MB`;
const isDoomed = (id: number): boolean => id % 10 !== 0;

/** A count that makes the folder about this large. */
function countFor(storeBytes: number, documentBytes: number): number {
  const overheadBytes = 70;
  return 10 * Math.round(storeBytes / (documentBytes + overheadBytes) / 10);
}

function report(figures: string): void {
  console.log(`  ${figures}`);
}

function shrinking(way: 'remove' | 'expire', reopens: boolean): Scenario {
  return async (folder, documentBytes) => {
    const count = countFor(400 * MB, documentBytes);
    let bucket = await open(folder);
    const docs = bucket.defaultCollection();
    const expiry = new Date(1000 * Math.ceil(Date.now() / 1000 + count / LOAD_RATE_MIN));
    await forEachId(count, (id) =>
      docs.upsert(
        keyOf(id),
        noise(documentBytes, id),
        way === 'expire' && isDoomed(id) ? { expiry } : {},
      ),
    );
    // Until its checkpoints end, part of the log is on the disk twice.
    while (bucket.stats().log.files > 1) await sleep(100);
    await sleep(1000);
    const fullBytes = allocatedBytes(folder);
    strictEqual(bucket.stats().documents, count, 'the load was too slow for its expiry times');

    if (way === 'remove')
      await forEachId(count, async (id) => isDoomed(id) && docs.remove(keyOf(id)));
    if (reopens) await bucket.close();
    if (way === 'expire') await sleep(expiry.getTime() + 1000 - Date.now());
    if (reopens) bucket = await open(folder);
    await watchShrinking(folder, fullBytes);
    strictEqual(bucket.stats().documents, count / 10);
    await bucket.close();
  };
}

async function watchShrinking(folder: string, fullBytes: number): Promise<void> {
  const start = performance.now();
  let bytes = fullBytes;
  let shrunkAt: number | undefined;
  let changedAt = 0;
  for (let seconds = 0; seconds < changedAt + SETTLED_SECONDS;) {
    await sleep(500);
    seconds = (performance.now() - start) / 1000;
    const before = bytes;
    bytes = allocatedBytes(folder);
    if (bytes !== before) changedAt = seconds;
    shrunkAt = bytes < SHRUNK_SHARE * fullBytes ? (shrunkAt ?? seconds) : undefined;
  }
  const share = `${((100 * bytes) / fullBytes).toFixed(1)}%`;
  const when = shrunkAt === undefined ? 'never' : `after ${shrunkAt.toFixed(0)} s`;
  report(
    `${megabytes(fullBytes)} to ${megabytes(bytes)} (${share}) in ${changedAt.toFixed(0)} s; under 20% ${when}`,
  );
}

function reportPeak(bucket: Bucket, peak: number): void {
  const { liveBytes, writeAmplification } = bucket.stats();
  report(
    `peak ${megabytes(peak)} for ${megabytes(liveBytes)} live; write amplification ${writeAmplification.toFixed(1)}`,
  );
}

const overwrite: Scenario = async (folder, documentBytes) => {
  const count = countFor(200 * MB, documentBytes);
  const bucket = await open(folder);
  const peak = await peakDuring(folder, async () => {
    for (let pass = 0; pass <= 20; pass++)
      await fill(bucket.defaultCollection(), count, documentBytes);
  });
  reportPeak(bucket, peak);
  await bucket.compact();
  const ratio = allocatedBytes(folder) / bucket.stats().liveBytes;
  report(`${ratio.toFixed(3)} times the live records after compact()`);
  await bucket.close();
};

const oneDocument: Scenario = async (folder) => {
  const bucket = await open(folder);
  const peak = await peakDuring(folder, async () => {
    for (let pass = 0; pass < 1000; pass++)
      await bucket.defaultCollection().upsert('one', noise(MB, pass));
  });
  reportPeak(bucket, peak);
  await watchShrinking(folder, peak);
  await bucket.close();
};

/** With the default interval, this would level off only after three days. */
const churn: Scenario = async (folder, documentBytes) => {
  const bucket = await open(folder, { purgeInterval: 5 });
  const docs = bucket.defaultCollection();
  const peaks: { disk: number; tables: number; resident: number }[] = [];
  for (let round = 0; round < CHURN_ROUNDS; round++) {
    const disk = await peakDuring(folder, () =>
      forEachId(CHURN_KEYS_PER_ROUND, async (index) => {
        const id = round * CHURN_KEYS_PER_ROUND + index;
        await docs.insert(keyOf(id), noise(documentBytes, id));
        if (id >= CHURN_LIVE_KEYS) await docs.remove(keyOf(id - CHURN_LIVE_KEYS));
      }),
    );
    const tables = bucket.stats().keyTables.memoryBytes;
    peaks.push({ disk, tables, resident: process.memoryUsage.rss() });
  }
  for (const name of ['disk', 'tables', 'resident'] as const) {
    const series = peaks.map((peak) => peak[name]);
    report(`${name}: ${series.map(megabytes).join(', ')}`);
  }
  await bucket.close();
};

const SCENARIOS: Record<string, Scenario> = {
  remove: shrinking('remove', false),
  'remove-reopen': shrinking('remove', true),
  expire: shrinking('expire', false),
  'expire-reopen': shrinking('expire', true),
  overwrite,
  'one-document': oneDocument,
  churn,
};

const { values, positionals } = parseArgs({
  options: { bytes: { type: 'string', default: '1024' } },
  allowPositionals: true,
});
for (const name of positionals.length > 0 ? positionals : Object.keys(SCENARIOS)) {
  const scenario = SCENARIOS[name];
  if (scenario === undefined) throw new Error(`choose from ${Object.keys(SCENARIOS).join(', ')}`);
  console.log(name);
  await inTemporaryFolder((folder) => scenario(folder, Number(values.bytes)));
}
