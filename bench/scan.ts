/**
 * Scans among many keys. Run `node dist/bench/scan.js [compare|index] [keys]`.
 * `compare` times warm scans beside level and lmdb. `index` reports what the ordered index costs.
 */
import { strictEqual } from 'node:assert';
import { mkdtempSync, readdirSync, rmSync, statSync } from 'node:fs';
import { tmpdir } from 'node:os';
import { join } from 'node:path';
import { monitorEventLoopDelay } from 'node:perf_hooks';
import { setTimeout as sleep } from 'node:timers/promises';
import { type Collection, open, PrefixScan, RangeScan } from '../engine/index.js';
import { concurrently } from './concurrently.js';
import { type Customer, customer, keyOf, scramble } from './documents.js';
import { machine, median } from './measure/figures.js';
import { millisecondsOf } from './measure/timing.js';

const WRITERS: number = 256;
const ROUNDS: number = 5;
const PAGE_DOCUMENTS: number = 100;
const PREFIXES: number = 200;
const BATCH_DOCUMENTS: number = 10_000;
/** What settledb's rate must reach of the other store's. */
const SHARE_OF_LEVEL_MIN: number = 1;
const SHARE_OF_LMDB_MIN: number = 0.5;

/** Returns how many documents or keys it has seen. */
type Work = () => Promise<number>;

function load(customers: Collection<Customer>, count: number): Promise<number> {
  return concurrently(
    WRITERS,
    (id) => id < count,
    (id) => customers.upsert(keyOf(id), customer(id, 1)),
  );
}

async function seconds(work: () => Promise<unknown>): Promise<number> {
  return (await millisecondsOf(work)) / 1000;
}

/** Prints a row of median rates. Rounds interleave, since a machine's speed drifts. */
async function race(name: string, count: number, shareMin: number, works: Work[]): Promise<void> {
  const times = works.map((): number[] => []);
  for (let round = 0; round <= ROUNDS; round++) {
    for (const [index, work] of works.entries()) {
      const time = await seconds(async () => strictEqual(await work(), count));
      if (round > 0) times[index]!.push(time);
    }
  }
  const rates = times.map((each) => count / median(each));
  const share = rates[0]! / rates[1]!;
  const cells = rates.map((rate) => `${Math.round(rate / 1000)}k/s`).join(' | ');
  console.log(`| ${name} | ${cells} | ${share.toFixed(2)} | ${shareMin} |`);
  if (share < shareMin) process.exitCode = 1;
}

async function compare(folder: string, count: number): Promise<void> {
  const { Level } = await import('level');
  const level = new Level<string, Customer>(join(folder, 'level'), { valueEncoding: 'json' });
  const lmdb = (await import('lmdb')).open<Customer, string>({
    path: join(folder, 'lmdb'),
    encoding: 'json',
    noSync: true,
  });
  // In key order, which loads the other two quickly and leaves their files at their best.
  const rows = Array.from({ length: count }, (_, id) => ({ id, key: keyOf(id) }));
  rows.sort((a, b) => (a.key < b.key ? -1 : 1));
  while (rows.length > 0) {
    const puts = rows
      .splice(0, BATCH_DOCUMENTS)
      .map(({ id, key }) => ({ type: 'put' as const, key, value: customer(id, 1) }));
    await level.batch(puts);
    lmdb.transactionSync(() => puts.forEach(({ key, value }) => lmdb.putSync(key, value)));
  }
  const bucket = await open(join(folder, 'settledb'));
  const customers = bucket.defaultCollection<Customer>();
  await load(customers, count);
  await customers.scan(new RangeScan(), { limit: 1 });
  // So that no checkpoint runs beside anybody's scans.
  await bucket.compact();

  // Each has a few hundred keys or more.
  const digits = Math.max(1, Math.floor(Math.log10(count)) - 3);
  const prefixOf = (index: number): string =>
    `customer:${`${1e9 + (scramble(index) % 3e9)}`.slice(0, digits + 1)}`;
  const pages =
    (read: (prefix: string) => Promise<unknown[]>): Work =>
    async () => {
      let seen = 0;
      for (let index = 0; index < PREFIXES; index++) seen += (await read(prefixOf(index))).length;
      return seen;
    };
  const limit = PAGE_DOCUMENTS;

  console.log('| Scan | settledb | The other | Ratio | Needed |\n| --- | --- | --- | --- | --- |');
  await race(`${limit} documents by prefix, beside level`, PREFIXES * limit, SHARE_OF_LEVEL_MIN, [
    pages((prefix) => customers.scan(new PrefixScan(prefix), { limit })),
    pages((prefix) => level.iterator({ gte: prefix, lt: `${prefix}~`, limit }).all()),
  ]);
  await race('Every key, beside lmdb', count, SHARE_OF_LMDB_MIN, [
    async () => {
      let seen = 0;
      for await (const { id } of customers.scan(new RangeScan(), { idsOnly: true })) if (id) seen++;
      return seen;
    },
    async () => {
      let seen = 0;
      for (const key of lmdb.getKeys()) if (key) seen++;
      return seen;
    },
  ]);
  await Promise.all([bucket.close(), level.close(), lmdb.close()]);
}

/** Prints how long `work` takes, and how long it keeps a timer waiting. */
async function step(name: string, work: () => Promise<unknown>, count?: number): Promise<void> {
  const delay = monitorEventLoopDelay({ resolution: 1 });
  delay.enable();
  await sleep(5);
  const time = await seconds(work);
  await sleep(5);
  delay.disable();
  const result = count ? `${Math.round(count / time / 1000)}k/s` : `${time.toFixed(2)} s`;
  const waits = [delay.percentile(99), delay.max].map((wait) => `${Math.round(wait / 1e6)} ms`);
  console.log(`| ${name} | ${result} | ${waits.join(' | ')} |`);
}

async function indexCosts(folder: string, count: number): Promise<void> {
  const store = join(folder, 'store');
  let bucket = await open(store);
  const loadAll = (): Promise<number> => load(bucket.defaultCollection(), count);
  const firstScan = (): Promise<unknown> =>
    bucket.defaultCollection().scan(new PrefixScan('customer:2'), { limit: PAGE_DOCUMENTS });

  console.log('| Step | Result | Loop delay, 99% | Longest |\n| --- | --- | --- | --- |');
  await step('Load, never scanned', loadAll, count);
  await step('First scan, key tables in memory', firstScan);
  await step('Close straight after', () => bucket.close());
  bucket = await open(store);
  await step('First scan after reopening, with the file', firstScan);
  await bucket.close();
  rmSync(join(store, 'scan'), { recursive: true });
  bucket = await open(store);
  await step('First scan after reopening, with no file', firstScan);
  await bucket.close();
  rmSync(store, { recursive: true });

  bucket = await open(store);
  await firstScan();
  await step('Load, with the index live', loadAll, count);
  await step('Close straight after', () => bucket.close());
  const bytes = readdirSync(join(store, 'scan')).reduce(
    (sum, name) => sum + statSync(join(store, 'scan', name)).size,
    0,
  );
  console.log(`\nThe index then takes ${(bytes / count).toFixed(1)} bytes a key on disk.`);
}

const [part = 'compare', keys = '1000000'] = process.argv.slice(2);
const run = { compare, index: indexCosts }[part];
if (run === undefined || !(Number(keys) >= 100_000)) {
  throw new Error('usage: scan.js [compare|index] [keys, from 100000]');
}
const folder: string = mkdtempSync(join(tmpdir(), 'settledb-bench-'));
try {
  console.log(`${machine()}; ${keys} keys\n`);
  await run(folder, Number(keys));
} finally {
  rmSync(folder, { recursive: true, force: true });
}
