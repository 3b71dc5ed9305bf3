/** How much disk a store takes as its documents go or change, in allocated blocks. */
import { strictEqual } from 'node:assert';
import { subscribe, unsubscribe } from 'node:diagnostics_channel';
import { setTimeout as sleep } from 'node:timers/promises';
import { open } from '../engine/index.js';
import { keyOf } from './documents.js';
import { fill, forEachId, inTemporaryFolder } from './filled-store.js';
import { figure, MB, table } from './measure/figures.js';
import { bytesOnDisk } from './measure/footprint.js';
import { noise } from './noise.js';

/** Gives its result in words. */
type Scenario = (folder: string) => Promise<string>;

const DOCUMENT_BYTES: number = 1024;
/** A store that stays the same for this long has finished. */
const SETTLED_SECONDS: number = 15;
/** Expiry times are set so that a load at this rate ends before them. */
const LOAD_RATE_MIN: number = 15_000;
const CHURN_ROUNDS: number = 6;
const CHURN_KEYS_PER_ROUND: number = 200_000;
const CHURN_LIVE_KEYS: number = 10_000;
/** Each event comes while the new files and those that they replace are both on the disk. */
const PEAK_CHANNELS: readonly string[] = ['settledb:checkpoint', 'settledb:compaction'];

async function peakDuring(folder: string, work: () => Promise<unknown>): Promise<number> {
  let peak = 0;
  const sample = (): void => void (peak = Math.max(peak, bytesOnDisk(folder)));
  for (const name of PEAK_CHANNELS) subscribe(name, sample);
  await work();
  for (const name of PEAK_CHANNELS) unsubscribe(name, sample);
  sample();
  return peak;
}

const megabytes = (bytes: number): string => `${figure(bytes / MB)} MB`;
const isDoomed = (id: number): boolean => id % 10 !== 0;

/** A count that makes the folder about this large. */
function countFor(storeBytes: number): number {
  const overheadBytes = 70;
  return 10 * Math.round(storeBytes / (DOCUMENT_BYTES + overheadBytes) / 10);
}

function shrinking(way: 'remove' | 'expire', reopens: boolean): Scenario {
  return async (folder) => {
    const count = countFor(400 * MB);
    let bucket = await open(folder);
    const docs = bucket.defaultCollection();
    const expiry = new Date(1000 * Math.ceil(Date.now() / 1000 + count / LOAD_RATE_MIN));
    await forEachId(count, (id) =>
      docs.upsert(
        keyOf(id),
        noise(DOCUMENT_BYTES, id),
        way === 'expire' && isDoomed(id) ? { expiry } : {},
      ),
    );
    // Until its checkpoints end, part of the log is on the disk twice.
    while (bucket.stats().log.files > 1) await sleep(100);
    await sleep(1000);
    const fullBytes = bytesOnDisk(folder);
    strictEqual(bucket.stats().documents, count, 'the load was too slow for its expiry times');

    if (way === 'remove')
      await forEachId(count, async (id) => isDoomed(id) && docs.remove(keyOf(id)));
    if (reopens) await bucket.close();
    if (way === 'expire') await sleep(expiry.getTime() + 1000 - Date.now());
    if (reopens) bucket = await open(folder);
    const shrunk = await watchShrinking(folder, fullBytes);
    strictEqual(bucket.stats().documents, count / 10);
    await bucket.close();
    return `From ${megabytes(fullBytes)} to ${shrunk}`;
  };
}

async function watchShrinking(folder: string, fullBytes: number): Promise<string> {
  const start = performance.now();
  let bytes = fullBytes;
  let changedAt = 0;
  for (let seconds = 0; seconds < changedAt + SETTLED_SECONDS;) {
    await sleep(500);
    seconds = (performance.now() - start) / 1000;
    const before = bytes;
    bytes = bytesOnDisk(folder);
    if (bytes !== before) changedAt = seconds;
  }
  return `${megabytes(bytes)} within ${Math.ceil(changedAt)} s`;
}

const overwrite: Scenario = async (folder) => {
  const count = countFor(200 * MB);
  const bucket = await open(folder);
  const peak = await peakDuring(folder, async () => {
    for (let pass = 0; pass <= 20; pass++)
      await fill(bucket.defaultCollection(), count, DOCUMENT_BYTES);
  });
  await bucket.compact();
  const ratio = bytesOnDisk(folder) / bucket.stats().liveBytes;
  await bucket.close();
  return `A peak of ${megabytes(peak)}, and ${figure(ratio)} times the live records after \`compact()\``;
};

const oneDocument: Scenario = async (folder) => {
  const bucket = await open(folder);
  const peak = await peakDuring(folder, async () => {
    for (let pass = 0; pass < 1000; pass++)
      await bucket.defaultCollection().upsert('one', noise(MB, pass));
  });
  const shrunk = await watchShrinking(folder, peak);
  await bucket.close();
  return `From a peak of ${megabytes(peak)} to ${shrunk}`;
};

/** With the default interval, this would level off only after three days. */
const churn: Scenario = async (folder) => {
  const bucket = await open(folder, { purgeInterval: 5 });
  const docs = bucket.defaultCollection();
  const peaks: { disk: number; tables: number; resident: number }[] = [];
  for (let round = 0; round < CHURN_ROUNDS; round++) {
    const disk = await peakDuring(folder, () =>
      forEachId(CHURN_KEYS_PER_ROUND, async (index) => {
        const id = round * CHURN_KEYS_PER_ROUND + index;
        await docs.insert(keyOf(id), noise(DOCUMENT_BYTES, id));
        if (id >= CHURN_LIVE_KEYS) await docs.remove(keyOf(id - CHURN_LIVE_KEYS));
      }),
    );
    const tables = bucket.stats().keyTables.memoryBytes;
    peaks.push({ disk, tables, resident: process.memoryUsage.rss() });
  }
  await bucket.close();
  const series = (name: 'disk' | 'tables' | 'resident'): string =>
    `${peaks.map((peak) => figure(peak[name] / MB)).join(', ')} MB`;
  return `After each 200,000: peaks of ${series('disk')} on disk, key tables of ${series('tables')}, and ${series('resident')} resident`;
};

const SCENARIOS: Record<string, Scenario> = {
  'Remove 90% and go idle': shrinking('remove', false),
  'The same, across a reopen': shrinking('remove', true),
  '90% expire': shrinking('expire', false),
  'The same, while the store is closed': shrinking('expire', true),
  'Overwrite 200 MB 20 times': overwrite,
  'Write one 1 MB document 1,000 times': oneDocument,
  'Create and remove 1.2 million keys': churn,
};

const rows: string[][] = [];
for (const [title, scenario] of Object.entries(SCENARIOS)) {
  console.error(title);
  await inTemporaryFolder(async (folder) => void rows.push([title, await scenario(folder)]));
}
console.log(table(['Scenario', 'Result'], rows, 2));
