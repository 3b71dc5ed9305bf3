/** One field of a 1 MB document: `lookupIn` beside `get` and pick. */
import { strictEqual } from 'node:assert';
import { type Collection, LookupInSpec, open, type OpenOptions } from '../engine/index.js';
import { type Customer, customer } from './documents.js';
import { median } from './measure/figures.js';
import { inTemporaryFolder } from './filled-store.js';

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

/** Prints a row. Rounds interleave, since a machine's speed drifts. */
async function compare(folder: string, field: Field, options: OpenOptions): Promise<void> {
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
  } finally {
    await bucket.close();
  }
}

console.log('| Field | In the cache | `get` and pick | `lookupIn` | Speed-up |');
console.log('| --- | --- | --: | --: | --: |');
await inTemporaryFolder(async (folder) => {
  for (const options of [{}, { cacheBytes: 0 }]) {
    for (const field of ['first', 'last'] as const) await compare(folder, field, options);
  }
});
