/** One field of a 1 MB document: `lookupIn` beside `get` and pick. Run `node dist/bench/lookup-in.js`. */
import { strictEqual } from 'node:assert';
import { mkdtempSync, rmSync } from 'node:fs';
import { tmpdir } from 'node:os';
import { join } from 'node:path';
import { type Collection, LookupInSpec, open, type OpenOptions } from '../engine/index.js';
import { type Customer, customer } from './documents.js';
import { machine, median } from './measure/figures.js';

interface Report {
  first: string;
  customers: Customer[];
  last: string;
}

type Field = 'first' | 'last';
type Read = (reports: Collection<Report>, field: Field) => Promise<unknown>;

const DOCUMENT_BYTES: number = 1_000_000;
const ROUNDS: number = 7;
const ROUND_MS: number = 150;
/** What a cached early field must gain. */
const SPEED_UP_MIN: number = 5;

const getAndPick: Read = async (reports, field) => (await reports.get('report')).content[field];
const lookUp: Read = async (reports, field) =>
  (await reports.lookupIn('report', [LookupInSpec.get(field)])).content[0]!.value;

function makeReport(): Report {
  const customers: Customer[] = [];
  for (let bytes = 0; bytes < DOCUMENT_BYTES;) {
    customers.push(customer(customers.length, 1));
    bytes += JSON.stringify(customers.at(-1)).length + 1;
  }
  return { first: 'first', customers, last: 'last' };
}

async function microsecondsEach(
  read: Read,
  reports: Collection<Report>,
  field: Field,
): Promise<number> {
  const start = performance.now();
  let calls = 0;
  for (; performance.now() - start < ROUND_MS; calls++)
    strictEqual(await read(reports, field), field);
  return (1000 * (performance.now() - start)) / calls;
}

/** Prints a row, and returns the speed-up. Rounds interleave, since a machine's speed drifts. */
async function compare(folder: string, field: Field, options: OpenOptions): Promise<number> {
  const bucket = await open(folder, options);
  try {
    const reports = bucket.collection<Report>('_default');
    await reports.upsert('report', makeReport());
    const gets: number[] = [];
    const lookups: number[] = [];
    for (let round = 0; round < ROUNDS; round++) {
      gets.push(await microsecondsEach(getAndPick, reports, field));
      lookups.push(await microsecondsEach(lookUp, reports, field));
    }
    const speedUp = median(gets) / median(lookups);
    const times = [gets, lookups].map((each) => `${median(each).toFixed(1)} µs`);
    const isCached = options.cacheBytes === 0 ? 'no' : 'yes';
    console.log(`| ${field} | ${isCached} | ${times.join(' | ')} | ${speedUp.toFixed(1)}× |`);
    return speedUp;
  } finally {
    await bucket.close();
  }
}

const folder: string = mkdtempSync(join(tmpdir(), 'settledb-bench-'));
try {
  console.log(`${machine()}; median of ${ROUNDS} rounds\n`);
  console.log('| Field | In the value cache | `get` and pick | `lookupIn` | Speed-up |');
  console.log('| --- | --- | --- | --- | --- |');
  const speedUp = await compare(folder, 'first', {});
  await compare(folder, 'last', {});
  await compare(folder, 'first', { cacheBytes: 0 });
  await compare(folder, 'last', { cacheBytes: 0 });
  if (speedUp < SPEED_UP_MIN) {
    console.error(`A cached early field must be at least ${SPEED_UP_MIN} times faster.`);
    process.exitCode = 1;
  }
} finally {
  rmSync(folder, { recursive: true, force: true });
}
