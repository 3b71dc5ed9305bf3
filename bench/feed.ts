/** How fast the change feed catches up, beside how fast the store loads, and what a parked feed costs. */
import { mkdtempSync, readdirSync, rmSync } from 'node:fs';
import { tmpdir } from 'node:os';
import { join } from 'node:path';
import { parseArgs } from 'node:util';
import { type Bucket, open } from '../engine/index.js';
import { concurrently } from './concurrently.js';
import { type Customer, customer, keyOf } from './documents.js';

const OVERWRITES: number = 100_000;
const OVERWRITTEN_KEYS: number = 10_000;

const { values } = parseArgs({ options: { documents: { type: 'string', default: '1000000' } } });
const documents = Number(values.documents);

async function printRate(title: string, work: () => Promise<number>): Promise<void> {
  const startedAt = performance.now();
  const count = await work();
  const perSecond = Math.round((1000 * count) / (performance.now() - startedAt));
  console.log(`${title.padEnd(44)}${perSecond.toLocaleString('en-US').padStart(9)} a second`);
}

async function write(bucket: Bucket, count: number, keys: number): Promise<number> {
  const docs = bucket.defaultCollection();
  const upsert = (index: number): Promise<unknown> =>
    docs.upsert(keyOf(index % keys), customer(index % keys, index));
  await concurrently(1000, (index) => index < count, upsert);
  await bucket.persisted();
  return count;
}

async function catchUp(bucket: Bucket, expected: number, since?: string): Promise<number> {
  let count = 0;
  for await (const { key, content } of bucket.changes({ since })) {
    if (key !== keyOf((content as Customer).id))
      throw new Error(`${key} came with another's content`);
    count++;
  }
  if (count !== expected) throw new Error(`the feed gave ${count} changes of ${expected}`);
  return count;
}

/** Run with --expose-gc. Descriptors are counted on Linux and macOS. */
function printFootprint(title: string, bucket: Bucket): void {
  globalThis.gc!();
  const { heapUsed, arrayBuffers } = process.memoryUsage();
  const mib = (bytes: number): string => `${Math.round(bytes / 2 ** 20)} MiB`;
  console.log(
    `${title.padEnd(44)}heap ${mib(heapUsed)}, buffers ${mib(arrayBuffers)}, ` +
      `${readdirSync('/dev/fd').length} descriptors, disk ${mib(bucket.stats().diskBytes)}`,
  );
}

const root = mkdtempSync(join(tmpdir(), 'settledb-bench-'));
try {
  let bucket = await open(root);
  await printRate('Load', () => write(bucket, documents, documents));
  await printRate('Feed from the beginning', () => catchUp(bucket, documents));

  const first = bucket.changes();
  await first.next();
  const since = first.cursor;
  await first.return();
  await bucket.close();
  bucket = await open(root);
  await printRate('Feed from a cursor, just after open', () =>
    catchUp(bucket, documents - 1, since),
  );

  printFootprint('With no feed', bucket);
  const parked = bucket.changes({ follow: true });
  await parked.next();
  printFootprint('With a feed parked in the segments', bucket);
  await write(bucket, OVERWRITES, OVERWRITTEN_KEYS);
  await bucket.compact();
  printFootprint('After 100,000 overwrites and compact()', bucket);
  await parked.return();
  await bucket.close();
} finally {
  rmSync(root, { recursive: true, force: true });
}
