/** The measurements of settledb alone. Each runs in a new process, on what the last one left. */
import { strictEqual } from 'node:assert';
import { type Bucket, DurabilityLevel, open, type UpsertOptions } from '../../engine/index.js';
import { type Customer, customer, keyOf, scramble } from '../documents.js';
import { answerParent } from '../measure/child.js';
import { backgroundSeconds, bytesOnDisk, evictFromPageCache } from '../measure/footprint.js';
import { millisecondsOf, time, type Timing } from '../measure/timing.js';

export interface Setting {
  folder: string;
  documents: number;
  seconds: number;
}

export type Steps = typeof steps;
export type Question = Setting & { step: keyof Steps };

const DURABLY: UpsertOptions = {
  durabilityLevel: DurabilityLevel.PersistToMajority,
  waitIfBusy: true,
};
/** Few enough that hardly any finds its page brought in by an earlier one. */
const COLD_READS: number = 5000;
/** Enough to touch every vBucket. */
const SPREAD_KEYS: number = 50_000;
const QUIET_MS: number = 500;

async function get(bucket: Bucket, id: number): Promise<void> {
  strictEqual((await bucket.defaultCollection<Customer>().get(keyOf(id))).content.id, id);
}

function loadAll(bucket: Bucket, documents: number): Promise<Timing> {
  const customers = bucket.defaultCollection<Customer>();
  return time({
    width: 1000,
    count: documents,
    call: (id) => customers.upsert(keyOf(id), customer(id, 0)),
    finish: () => bucket.persisted(),
  });
}

function update(bucket: Bucket, { documents, seconds }: Setting): Promise<Timing> {
  const customers = bucket.defaultCollection<Customer>();
  return time({
    width: 256,
    seconds,
    call(index) {
      const id = scramble(index) % documents;
      return customers.upsert(keyOf(id), customer(id, index), DURABLY);
    },
  });
}

function tableBytesBeyondKey(bucket: Bucket, documents: number): number {
  const keys = Array.from({ length: SPREAD_KEYS }, (_, id) => keyOf(id));
  return bucket.stats().keyTables.memoryBytes / documents - keys.join('').length / SPREAD_KEYS;
}

const steps = {
  async fill(setting: Setting): Promise<{
    load: Timing;
    durable: Timing;
    bytesBeyondKey: number;
    heapBytes: number;
    residentBytes: number;
  }> {
    const bucket = await open(setting.folder);
    const load = await loadAll(bucket, setting.documents);
    await backgroundSeconds(QUIET_MS);
    const durable = await update(bucket, setting);
    await backgroundSeconds(QUIET_MS);
    globalThis.gc!();
    const { heapUsed, rss } = process.memoryUsage();
    const bytesBeyondKey = tableBytesBeyondKey(bucket, setting.documents);
    await bucket.close();
    return { load, durable, bytesBeyondKey, heapBytes: heapUsed, residentBytes: rss };
  },

  async open({ folder }: Setting): Promise<{
    firstGetMs: number;
    closeMs: number;
    closedCleanly: boolean;
    diskBytes: number;
  }> {
    let bucket!: Bucket;
    const firstGetMs = await millisecondsOf(async () => get((bucket = await open(folder)), 0));
    const { closedCleanly } = bucket.stats().recovery;
    const closeMs = await millisecondsOf(() => bucket.close());
    return { firstGetMs, closeMs, closedCleanly, diskBytes: bytesOnDisk(folder) };
  },

  /** Ends the process at the height of its writing, with the store open. */
  async crash(setting: Setting): Promise<object> {
    await update(await open(setting.folder), setting);
    setImmediate(() => process.exit());
    return {};
  },

  async readCold({
    folder,
    documents,
  }: Setting): Promise<{ one: Timing; many: Timing; bytesBeyondKey: number }> {
    const bucket = await open(folder);
    const customers = bucket.defaultCollection();
    // This loads the key tables, and reads no value.
    await time({ width: 1, count: SPREAD_KEYS, call: (id) => customers.exists(keyOf(id)) });
    await backgroundSeconds(QUIET_MS);
    const read = (width: number): Promise<Timing> => {
      evictFromPageCache(folder);
      const call = (index: number): unknown =>
        get(bucket, scramble(index + width * COLD_READS) % documents);
      return time({ width, count: COLD_READS, call });
    };
    const timings = { one: await read(1), many: await read(64) };
    const bytesBeyondKey = tableBytesBeyondKey(bucket, documents);
    await bucket.close();
    return { ...timings, bytesBeyondKey };
  },

  async loadOnly({ folder, documents }: Setting): Promise<object> {
    const bucket = await open(folder);
    await loadAll(bucket, documents);
    await bucket.close();
    return {};
  },
};

await answerParent((question: Question) => steps[question.step](question));
