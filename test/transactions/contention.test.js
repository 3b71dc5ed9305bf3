// Transactions and snapshots beside other callers that want the same keys and ranges.
import { setImmediate } from 'node:timers/promises';
import { DurabilityLevel, TransactionBypassError, UniqueIndexError } from 'settledb';
import { test } from 'uvu';
import * as assert from 'uvu/assert';
import { inGroup } from '../support/replica-group.js';
import { seeded } from '../support/seeded.js';
import { eventually, gate } from '../support/stall.js';
import { inNewStore, inOwner, noise, range, rejects } from '../support/store.js';

const SMALL = { vbuckets: 4 };
const DURABLE = { durabilityLevel: DurabilityLevel.PersistToMajority };

/** Repeats `write` in `count` loops until `work` has ended. */
async function beside(count, write, work) {
  let isRunning = true;
  let written = 0;
  const loops = range(count).map(async () => {
    while (isRunning) await write(written++);
  });
  try {
    await eventually(() => written > 2 * count, 'the writers have begun');
    return await work();
  } finally {
    isRunning = false;
    await Promise.all(loops);
  }
}

test('an update that bypasses its transaction and changes its range is applied once', () =>
  inNewStore(async (bucket, docs) => {
    await docs.createIndex('n', { on: 'n' });
    await docs.upsert('a', { n: 0 });
    const work = async (tx) => {
      await tx.defaultCollection().index('n').count();
      await docs.update('a', ({ n }) => ({ n: n + 1 }));
    };
    await rejects(
      bucket.transaction(work),
      TransactionBypassError,
      'TRANSACTION_BYPASS',
      'a range',
    );
    assert.equal((await docs.get('a')).content, { n: 1 });
  }, SMALL));

test('a bypassing write that waits for its transaction through another is a deadlock that gets broken', () =>
  inNewStore(async (bucket, docs) => {
    await Promise.all([docs.upsert('a', 1), docs.upsert('b', 1)]);
    const [hasA, hasB] = [gate(), gate()];
    await Promise.all([
      bucket.transaction(async (tx) => {
        await tx.defaultCollection().get('a');
        hasA.open();
        await hasB.opened;
        await docs.upsert('b', 2);
      }),
      bucket.transaction(async (tx) => {
        await tx.defaultCollection().get('b');
        hasB.open();
        await hasA.opened;
        await tx.defaultCollection().get('a');
      }),
    ]);
    assert.is(bucket.stats().transactions.committed, 2);
  }, SMALL));

test('a transaction that counts a range commits beside a steady writer of that range', () =>
  inNewStore(async (bucket, docs) => {
    const insert = (id) => docs.insert(`order:${id}`, {}).then(() => setImmediate());
    const tally = async (tx) => {
      const count = await tx.defaultCollection().count({ prefix: 'order:' });
      for (const _ of range(5)) await setImmediate();
      await tx.defaultCollection().upsert('total', count);
    };
    await beside(1, insert, () => bucket.transaction(tally));
    assert.ok(bucket.stats().transactions.repeated < 5);
  }, SMALL));

test('a transaction that runs again gets a key whose write waits for it', () =>
  inNewStore(async (bucket, docs) => {
    const [steps, writes] = [[gate(), gate()], []];
    let runs = 0;
    const tally = bucket.transaction(async (tx) => {
      const run = runs++;
      await tx.defaultCollection().count({ prefix: 'order:' });
      steps[run]?.open();
      await setImmediate();
      await setImmediate();
      await tx.defaultCollection().exists(`order:${run}`);
    });
    for (const [run, { opened }] of steps.entries())
      await opened.then(() => writes.push(docs.insert(`order:${run}`, {})));
    await Promise.all([tally, ...writes]);
    assert.is(runs, 3);
  }, SMALL));

test('a write gets into a range that durable transactions read without a break', () =>
  inNewStore(async (bucket, docs) => {
    const tally = async (id) => {
      for (const _ of range(id % 4)) await setImmediate();
      await bucket.transaction(async (tx) => {
        const own = tx.defaultCollection();
        await own.upsert(`total:${id}`, await own.count({ prefix: 'order:' }));
      }, DURABLE);
    };
    await beside(32, tally, async () => {
      for (const id of range(5)) await docs.insert(`order:${id}`, {}, { timeout: 10_000 });
    });
    assert.is(await docs.count({ prefix: 'order:' }), 5);
  }, SMALL));

inOwner(test)(
  'a commit that is under way is no part of a deadlock, whatever its function left waiting',
  () =>
    inNewStore(async (bucket, docs) => {
      const [hasX, isCommitting] = [gate(), gate()];
      const first = bucket.transaction(async (tx) => {
        await tx.defaultCollection().exists('x');
        hasX.open();
        await isCommitting.opened;
        return (await tx.defaultCollection().get('y')).content;
      });
      await hasX.opened;
      let outside;
      await bucket.transaction(async (tx) => {
        outside = docs.upsert('x', 1);
        await tx.defaultCollection().upsert('y', 2);
        setImmediate().then(isCommitting.open);
      }, DURABLE);
      assert.is(await first, 2);
      await outside;
    }, SMALL),
);

test('no reader sees a write to a range before the durable transaction that had read it', () =>
  inGroup(2, {}, async (group, _, replica) => {
    const { bucket, docs } = group;
    await docs.upsert('total', -1);
    await group.settle();
    replica.inbox.shut();
    const tally = bucket.transaction(
      async (tx) => {
        const own = tx.defaultCollection();
        await own.upsert('total', await own.count({ prefix: 'item:' }));
      },
      { durabilityLevel: DurabilityLevel.Majority },
    );
    assert.ok(await group.holdsUp(tally));
    const inserts = Promise.all([
      bucket.transaction((tx) => tx.defaultCollection().insert('item:1', {})),
      docs.insert('item:2', {}),
    ]);
    const [areHeldUp] = await Promise.all([group.holdsUp(inserts), docs.insert('elsewhere', {})]);
    assert.ok(areHeldUp);
    assert.is(await docs.count({ prefix: 'item:' }), 0);
    replica.inbox.open();
    await Promise.all([tally, inserts]);
    assert.is((await docs.get('total')).content, 0);
  }));

test('a unique value is refused at once while its holder is written without a break', () =>
  inNewStore(async (_, docs) => {
    await docs.createIndex('email', { on: 'email', unique: true });
    const options = { ...DURABLE, waitIfBusy: true };
    await beside(
      3,
      (n) => docs.upsert('a', { email: 'x', n }, options),
      () => rejects(docs.insert('b', { email: 'x' }), UniqueIndexError, 'UNIQUE_INDEX', '"a"'),
    );
  }, SMALL));

inOwner(test)('a transaction that waits for a key runs again if the collection is made anew', () =>
  inNewStore(async (bucket) => {
    const manager = bucket.collections();
    await manager.createCollection('c', '_default');
    const [isHeld, isAnew] = [gate(), gate()];
    const first = bucket.transaction(async (tx) => {
      await tx.collection('c').exists('k');
      isHeld.open();
      await isAnew.opened;
    });
    await isHeld.opened;
    const second = bucket.transaction(async (tx) => {
      await tx.collection('c').exists('k');
      await tx.collection('c').upsert('k', 2);
    });
    await manager.dropCollection('c', '_default');
    await manager.createCollection('c', '_default');
    isAnew.open();
    await Promise.all([first, second]);
    assert.is((await bucket.collection('c').get('k')).content, 2);
  }, SMALL),
);

test('a long snapshot keeps nothing that only closed ones needed', () =>
  inNewStore(async (bucket, docs) => {
    await docs.upsert('hot', noise(10_000));
    const long = await bucket.snapshot();
    for (const seed of range(50)) {
      const short = await bucket.snapshot();
      await docs.upsert('hot', noise(10_000, seed + 100));
      await short.close();
    }
    assert.ok(bucket.stats().snapshots.heldBytes < 12_000);
    assert.equal((await long.defaultCollection().get('hot')).content, noise(10_000));
    await long.close();
    assert.is(bucket.stats().snapshots.heldBytes, 0);
  }, SMALL));

test('snapshots that close in any order leave the others as they were', () =>
  inNewStore(async (bucket, docs) => {
    const pick = seeded(16).below;
    const now = {};
    const open = [];
    for (const step of range(600)) {
      const [choice, key] = [pick(10), `k${pick(6)}`];
      if (choice < 4) await docs.upsert(key, (now[key] = step));
      else if (choice < 5 && key in now) await docs.remove(key).then(() => delete now[key]);
      else if (choice < 7) open.push([await bucket.snapshot(), { ...now }]);
      else if (open.length > 3) await open.splice(pick(open.length), 1)[0][0].close();
      if (open.length === 0) continue;
      const [snapshot, then] = open[pick(open.length)];
      const rows = await snapshot.defaultCollection().scan();
      assert.equal(Object.fromEntries(rows.map(({ id, content }) => [id, content])), then);
    }
    for (const [snapshot] of open) await snapshot.close();
    assert.is(bucket.stats().snapshots.heldBytes, 0);
  }, SMALL));

test.run();
