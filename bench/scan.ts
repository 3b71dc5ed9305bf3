/** Warm scans among many keys, beside level and lmdb. */
import { strictEqual } from 'node:assert';
import { join } from 'node:path';
import { type Collection, open, PrefixScan, RangeScan } from '../engine/index.js';
import { concurrently } from './concurrently.js';
import { type Customer, customer, keyOf, scramble } from './documents.js';
import { median } from './measure/figures.js';
import { millisecondsOf } from './measure/timing.js';
import { inTemporaryFolder } from './filled-store.js';

const KEYS: number = 1_000_000;
const WRITERS: number = 256;
const ROUNDS: number = 5;
const PAGE_DOCUMENTS: number = 100;
const PREFIXES: number = 200;
const BATCH_DOCUMENTS: number = 10_000;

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
async function race(name: string, count: number, works: Work[]): Promise<void> {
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
  console.log(`| ${name} | ${cells} | ${share.toFixed(2)} |`);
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

  console.log('| Scan | settledb | The other | Ratio |\n| --- | --: | --: | --: |');
  await race(`${limit} documents by prefix, beside level`, PREFIXES * limit, [
    pages((prefix) => customers.scan(new PrefixScan(prefix), { limit })),
    pages((prefix) => level.iterator({ gte: prefix, lt: `${prefix}~`, limit }).all()),
  ]);
  await race('Every key, beside lmdb', count, [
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

await inTemporaryFolder((folder) => compare(folder, KEYS));
