/** A worker of `node:cluster` that counts and transfers without pause, and checks every answer. */
import { ok, strictEqual } from 'node:assert';
import { openSync, readSync, writeSync } from 'node:fs';
import {
  DurabilityAmbiguousError,
  DurabilityLevel,
  open,
  OwnerLostError,
} from '../../engine/index.js';
import { customer, type Customer, keyOf } from '../documents.js';
import {
  ACCOUNTS,
  BALANCE,
  LANES,
  type Order,
  type Setting,
  storeIn,
  tallyFileIn,
} from './takeover-plan.js';

const { folder, documents, slot } = JSON.parse(process.env.SETTING!) as Setting & { slot: number };
const bucket = await open(storeIn(folder), { shared: true, waitIfBusy: true });
const docs = bucket.defaultCollection();
const tallies = openSync(tallyFileIn(folder), 'r+');
let isStopping = false;
let ambiguous = 0;

const any = (count: number): number => Math.floor(Math.random() * count);

/** Undefined if the owner went away during the call. */
async function unlessOwnerWent<Result>(call: Promise<Result>): Promise<Result | undefined> {
  try {
    return await call;
  } catch (error) {
    if (error instanceof DurabilityAmbiguousError) ambiguous++;
    else if (!(error instanceof OwnerLostError)) throw error;
    return undefined;
  }
}

/**
 * Adds one to a count again and again. A file has the last count that was acknowledged, which outlasts a kill of
 * this process. So a write that is lost, or is applied twice, shows here or in this worker's successor.
 */
async function count(lane: number, add: (key: string) => Promise<number>): Promise<void> {
  const key = `count:${slot}:${lane}`;
  const known = new Float64Array(1);
  const place = known.byteLength * (slot * LANES + lane);
  readSync(tallies, known, 0, known.byteLength, place);
  for (let isInDoubt = true; isInDoubt || !isStopping;) {
    const now: number | undefined = isInDoubt
      ? ((await docs.get(key, { throwIfMissing: false }))?.content ?? 0)
      : await unlessOwnerWent(add(key));
    if (now !== undefined) {
      ok(
        now === known[0]! + 1 || (isInDoubt && now === known[0]),
        `${key} went from ${known[0]} to ${now}`,
      );
      known[0] = now;
      writeSync(tallies, known, 0, known.byteLength, place);
    }
    isInDoubt = now === undefined;
  }
}

const increment =
  (durabilityLevel: DurabilityLevel) =>
  async (key: string): Promise<number> =>
    (await docs.binary().increment(key, 1, { initial: 1, durabilityLevel })).value;

const update = async (key: string): Promise<number> =>
  (await docs.update(key, (count: number) => count + 1, { initial: 0 })).content;

/** Every transfer counts itself twice: for its lane, and in one count that all workers share. */
const transfer = (key: string): Promise<number> =>
  bucket.transaction(async (tx) => {
    const held = tx.defaultCollection<number>();
    const add = async (id: string, amount: number): Promise<number> =>
      (await held.update(id, (before) => before + amount, { initial: 0 })).content;
    const amount = 1 + any(BALANCE);
    await add(`account:${any(ACCOUNTS)}`, -amount);
    await add(`account:${any(ACCOUNTS)}`, amount);
    await add('transfers', 1);
    return add(key, 1);
  });

/** No read may fail, whoever dies. */
async function readAndOverwrite(): Promise<void> {
  const accounts = Array.from({ length: ACCOUNTS }, (_, index) => `account:${index}`);
  for (let round = 0; !isStopping; round++) {
    const id = any(documents);
    strictEqual(((await docs.get(keyOf(id))).content as Customer).id, id);
    await unlessOwnerWent(docs.upsert(keyOf(id), customer(id, round)));
    if (round % 100 !== 0) continue;
    const total = (await docs.getMany(accounts)).reduce((sum, each) => sum + each!.content, 0);
    strictEqual(total, ACCOUNTS * BALANCE);
  }
}

const adders = [
  increment(DurabilityLevel.None),
  increment(DurabilityLevel.PersistToMajority),
  update,
  transfer,
];
const lanes = Promise.all([...adders.map((add, lane) => count(lane, add)), readAndOverwrite()]);
process.on('message', async (order: Order) => {
  if (order === 'stop') {
    isStopping = true;
    await lanes;
    await bucket.close();
  } else {
    while ((await unlessOwnerWent(docs.upsert(`probe:${slot}`, 0))) === undefined);
  }
  process.send!(ambiguous);
  ambiguous = 0;
});
process.send!(0);
