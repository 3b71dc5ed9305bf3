/** The measurements of settledb alone. Each runs in a new process, on what the last one left. */
import type { Engine } from '../compare/engine.js';
import { engines } from '../compare/engines.js';
import { ok, strictEqual } from 'node:assert';
import {
  type Bucket,
  DurabilityLevel,
  open,
  RangeScan,
  ScanTerm,
  type UpsertOptions,
} from '../../engine/index.js';
import { type Customer, customer, keyOf, scramble } from '../documents.js';
import { answerParent } from '../measure/child.js';
import {
  backgroundSeconds,
  bytesOnDisk,
  evictFromPageCache,
  peakMemoryBytes,
} from '../measure/footprint.js';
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
const PAGE_DOCUMENTS: number = 20;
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

function bytesPerKey(bucket: Bucket, documents: number): number {
  return bucket.stats().keyTables.memoryBytes / documents;
}

const steps = {
  async fill(setting: Setting): Promise<{
    load: Timing;
    gets: Timing;
    durable: Timing;
    keyBytes: number;
    heapBytes: number;
    residentBytes: number;
    peakBytes: number;
  }> {
    const bucket = await open(setting.folder);
    const load = await loadAll(bucket, setting.documents);
    await backgroundSeconds(QUIET_MS);
    await time({ width: 1, count: SPREAD_KEYS, call: (id) => get(bucket, id % setting.documents) });
    const gets = await time({
      width: 1,
      seconds: setting.seconds / 2,
      call: (index) => get(bucket, scramble(index) % setting.documents),
    });
    const durable = await update(bucket, setting);
    await backgroundSeconds(QUIET_MS);
    globalThis.gc!();
    const { heapUsed, rss } = process.memoryUsage();
    const keyBytes = bytesPerKey(bucket, setting.documents);
    await bucket.close();
    return {
      load,
      gets,
      durable,
      keyBytes,
      heapBytes: heapUsed,
      residentBytes: rss,
      peakBytes: peakMemoryBytes(),
    };
  },

  async open({ folder }: Setting): Promise<{
    firstGetMs: number;
    firstScanMs: number;
    closeMs: number;
    closedCleanly: boolean;
    diskBytes: number;
  }> {
    let bucket!: Bucket;
    const firstGetMs = await millisecondsOf(async () => get((bucket = await open(folder)), 0));
    const page = (): Promise<unknown[]> =>
      bucket
        .defaultCollection()
        .scan(new RangeScan(new ScanTerm(keyOf(0))), { limit: PAGE_DOCUMENTS });
    const firstScanMs = await millisecondsOf(async () => ok((await page()).length > 0));
    const { closedCleanly } = bucket.stats().recovery;
    const closeMs = await millisecondsOf(() => bucket.close());
    return { firstGetMs, firstScanMs, closeMs, closedCleanly, diskBytes: bytesOnDisk(folder) };
  },

  /** Ends the process at the height of its writing, with the store open. */
  async crash(setting: Setting): Promise<object> {
    const bucket = await open(setting.folder);
    const customers = bucket.defaultCollection<Customer>();
    // Half of them are new documents, whose keys the first scan has to sort.
    const idOf = (index: number): number =>
      index % 2 === 0 ? scramble(index) % setting.documents : setting.documents + index;
    await time({
      width: 256,
      seconds: setting.seconds,
      call: (index) => customers.upsert(keyOf(idOf(index)), customer(idOf(index), index), DURABLY),
    });
    setImmediate(() => process.exit());
    return {};
  },

  async readCold({
    folder,
    documents,
  }: Setting): Promise<{ one: Timing; many: Timing; keyBytes: number }> {
    // The scrubber would keep the process busy until it had read the whole store.
    const bucket = await open(folder, { scrubBytesPerSecond: 0 });
    const customers = bucket.defaultCollection();
    // This loads the key lookups.
    await time({ width: 1, count: SPREAD_KEYS, call: (id) => customers.exists(keyOf(id)) });
    await backgroundSeconds(QUIET_MS);
    const read = (width: number): Promise<Timing> => {
      evictFromPageCache(folder);
      const call = (index: number): unknown =>
        get(bucket, scramble(index + width * COLD_READS) % documents);
      return time({ width, count: COLD_READS, call });
    };
    const timings = { one: await read(1), many: await read(64) };
    const keyBytes = bytesPerKey(bucket, documents);
    await bucket.close();
    return { ...timings, keyBytes };
  },

  /** level is filled with the same documents, so that its opening can be timed beside settledb's. */
  async fillLevel({ folder, documents }: Setting): Promise<object> {
    const level = await engines['level-grouped'](folder, 'json');
    await time({
      width: 1000,
      count: documents,
      call: (id) => level.put(keyOf(id), customer(id, 0)),
    });
    await backgroundSeconds(QUIET_MS);
    await level.close();
    return {};
  },

  async openLevel({ folder }: Setting): Promise<{ firstGetMs: number }> {
    await import('level');
    let level!: Engine;
    const firstGetMs = await millisecondsOf(async () =>
      ok((level = await engines.level(folder, 'json')).get(keyOf(0))),
    );
    await level.close();
    return { firstGetMs };
  },

  async loadOnly({ folder, documents }: Setting): Promise<object> {
    const bucket = await open(folder);
    await loadAll(bucket, documents);
    await bucket.close();
    return {};
  },
};

await answerParent((question: Question) => steps[question.step](question));
