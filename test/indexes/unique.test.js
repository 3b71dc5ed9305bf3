import { DurabilityLevel, MutateInSpec, UniqueIndexError } from 'settledb';
import { test } from 'uvu';
import * as assert from 'uvu/assert';
import { checkIndexes } from '../../dist/test/harness/model/indexes.js';
import { seeded } from '../support/seeded.js';
import { onMachine, pass } from '../support/simulated.js';
import { inNewStore, noise, range, rejects } from '../support/store.js';
import { TWIN_IDS } from '../../dist/test/harness/workload/dice.js';

const UNIQUE = { on: 'email', unique: true };
const clashes = (write, message = 'unique index "email"') =>
  rejects(write, UniqueIndexError, 'UNIQUE_INDEX', message);
const withUsers = (work) =>
  inNewStore(async (bucket, docs) => {
    await docs.createIndex('email', UNIQUE);
    await Promise.all([docs.insert('ann', { email: 'a' }), docs.insert('bob', { email: 'b' })]);
    await work(docs, bucket);
  });

test('a clash by any route names both documents, and writes nothing', () =>
  withUsers(async (docs, bucket) => {
    const before = await docs.scan();
    for (const write of [
      () => docs.upsert('bob', { email: 'a' }),
      () => docs.update('bob', () => ({ email: 'a' })),
      () => docs.mutateIn('bob', [MutateInSpec.replace('email', 'a')]),
      () => docs.map('bob').set('email', 'a'),
      () =>
        bucket
          .batch()
          .upsert(docs, 'cy', { email: 'c' })
          .upsert(docs, 'bob', { email: 'a' })
          .commit(),
      () =>
        bucket
          .batch()
          .upsert(docs, 'bob', { email: 'a' })
          .upsert(docs, 'ann', { email: 'a', more: 1 })
          .commit(),
    ]) {
      const { index, key, existingKey } = await clashes(write());
      assert.equal([index, key, existingKey], ['email', 'bob', 'ann']);
    }
    await clashes(
      bucket.batch().insert(docs, 'cy', { email: 'c' }).insert(docs, 'di', { email: 'c' }).commit(),
    );
    assert.equal(await docs.scan(), before);
  }));

test('a value is free once its document has changed or gone, also within one batch', () =>
  withUsers(async (docs, bucket) => {
    await docs.upsert('ann', { email: 'a', again: true });
    await bucket
      .batch()
      .upsert(docs, 'ann', { email: 'b' })
      .upsert(docs, 'bob', { email: 'a' })
      .commit();
    await bucket.batch().insert(docs, 'cy', { email: 'a' }).remove(docs, 'bob').commit();
    // The second is made while the first is still on its way to the log.
    await Promise.all([docs.remove('cy'), docs.insert('di', { email: 'a' })]);
    assert.equal(
      (await docs.index('email').find()).map(({ id }) => id),
      ['di', 'ann'],
    );
  }));

test('null and missing values are never duplicates, nor are the repeats within one document', () =>
  inNewStore(async (_, docs) => {
    await docs.createIndex('email', { on: ['team', 'emails[]'], unique: true });
    const documents = [
      {},
      {},
      { team: 1 },
      { team: 1 },
      { team: null, emails: ['a'] },
      { team: null, emails: ['a'] },
      { team: 1, emails: ['a', 'a'] },
    ];
    await Promise.all(documents.map((document, at) => docs.insert(`${at}`, document)));
    await clashes(docs.insert('other', { team: 1, emails: ['b', 'a'] }));
  }));

for (const durabilityLevel of [DurabilityLevel.None, DurabilityLevel.PersistToMajority]) {
  test(`of 50 writes of one value at level ${durabilityLevel}, exactly one succeeds`, () =>
    withUsers(async (docs) => {
      const outcomes = await Promise.allSettled(
        range(50).map((id) => docs.insert(`u${id}`, { email: 'new' }, { durabilityLevel })),
      );
      const winner = `u${outcomes.findIndex(({ status }) => status === 'fulfilled')}`;
      assert.is(outcomes.filter(({ reason }) => reason?.existingKey === winner).length, 49);
    }));
}

test('writes to one key keep their order while one of them waits for a unique value', () =>
  withUsers(async (docs) => {
    const durable = { durabilityLevel: DurabilityLevel.PersistToMajority };
    await Promise.all([
      docs.remove('ann', durable),
      docs.upsert('cy', { email: 'a' }),
      docs.upsert('cy', { email: 'last' }),
    ]);
    assert.equal((await docs.get('cy')).content, { email: 'last' });
  }));

test('lookups and clashes are the same once an index is in enough use to get a table in memory', () =>
  inNewStore(
    async (bucket, docs) => {
      const random = seeded(1);
      const keys = [...range(30).map((id) => `u${id}`), ...TWIN_IDS];
      const owners = new Map();
      await docs.createIndex('email', UNIQUE);
      for (let step = 0; step < 1500; step++) {
        const [key, email] = [random.pick(keys), random.below(60)];
        const found = await docs.index('email').findOne(email);
        assert.is(found?.id, owners.get(email));
        assert.equal(found, (await docs.index('email').find(email))[0]);
        const write = docs.upsert(key, {
          email,
          padding: random.below(20) ? '' : noise(3000, step).toString('base64'),
        });
        if (found !== undefined && found.id !== key) {
          assert.is((await clashes(write)).existingKey, found.id);
          continue;
        }
        await write;
        for (const [value, owner] of owners) if (owner === key) owners.delete(value);
        if (random.below(5) > 0) owners.set(email, key);
        else await docs.remove(key);
        if (step % 500 === 0) await bucket.compact();
      }
    },
    { vbuckets: 2, cacheBytes: 4096 },
  ));

test('an expired document holds no value, and cannot take its old one back', () =>
  onMachine(async (machine) => {
    const bucket = await machine.open({});
    const docs = bucket.defaultCollection();
    await docs.createIndex('email', UNIQUE);
    await docs.insert('old', { email: 'a' }, { expiry: 5 });
    machine.clock.jump(10_000);
    const [taken, again] = [docs.insert('new', { email: 'a' }), docs.upsert('old', { email: 'a' })];
    await Promise.all([taken, clashes(again)]);
    assert.equal(
      [(await docs.index('email').findOne('a')).id, await docs.index('email').count()],
      ['new', 1],
    );
    await bucket.close();
  }));

test('a unique index over duplicates names two of them, and leaves nothing behind', () =>
  inNewStore(async (_, docs) => {
    await Promise.all(['a', 'b', 'c', 'b'].map((email, at) => docs.insert(`u${at}`, { email })));
    await clashes(docs.createIndex('email', UNIQUE), '"u3" and "u1"');
    assert.equal(await docs.listIndexes(), []);
    await docs.insert('u4', { email: 'a' });
    await Promise.all([docs.remove('u3'), docs.remove('u4')]);
    await docs.createIndex('email', UNIQUE);
    assert.is(await docs.index('email').count(), 3);
  }));

for (const seed of range(6)) {
  test(`writers that race one another and the build leave no duplicate (seed ${seed})`, () =>
    onMachine(async (machine) => {
      const random = seeded(seed);
      const bucket = await machine.open({
        vbuckets: 2,
        maxLogBytes: 32 * 1024,
        waitIfBusy: true,
        cacheBytes: 0,
      });
      machine.disk.isCold = seed % 2 === 1;
      const docs = bucket.defaultCollection();
      let refusals = 0;
      const unlessClash = (error) =>
        error instanceof UniqueIndexError ? void refusals++ : Promise.reject(error);
      const write = async () => {
        for (let count = 0; count < 120; count++) {
          const options = { durabilityLevel: random.pick([0, 3]) };
          const [key, user] = [`u${random.below(6)}`, { email: random.below(14) }];
          await (
            random.below(5)
              ? docs.upsert(key, user, options)
              : docs.remove(key, { ...options, throwIfMissing: false })
          ).catch(unlessClash);
          await pass(machine, random.below(2));
        }
      };
      const build = async () => {
        for (let count = 0; count < 15; count++) {
          if (!(await docs.createIndex('email', UNIQUE).then(() => true, unlessClash))) continue;
          await checkIndexes(bucket, ['_default']);
          await pass(machine, 10);
          await checkIndexes(bucket, ['_default']);
          await docs.dropIndex('email');
        }
      };
      await Promise.all([write(), write(), write(), build()]);
      assert.ok(refusals > 0);
      await bucket.close();
    }));
}

test.run();
