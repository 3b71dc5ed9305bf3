// Temporary stores, names with a scope, `durable`, and what an error says of its call.
import { existsSync, readdirSync } from 'node:fs';
import {
  DocumentExistsError,
  DurabilityLevel,
  InvalidArgumentError,
  openTemporary,
  UniqueIndexError,
} from 'settledb';
import { test } from 'uvu';
import * as assert from 'uvu/assert';
import { outputOf } from '../support/child.js';
import { settledb } from '../support/cli-in-process.js';
import { ROOT } from '../support/consumer.js';
import { inNewStore, inStore, open, rejects, storePath, tempFolder } from '../support/store.js';

const SMALL = { vbuckets: 2, collections: ['shop.users', 'shop.orders'] };

test('a temporary store goes when it is disposed of, when its open fails, and when its process ends', async () => {
  const TMPDIR = tempFolder();
  const source = `
    const { readdirSync } = require('node:fs');
    const { openTemporary } = require('settledb');
    const count = () => readdirSync(process.env.TMPDIR).length;
    (async () => {
      await openTemporary({ vbuckets: 0 }).catch(() => {});
      const [first] = [await openTemporary(), await openTemporary()];
      await first.defaultCollection().upsert('a', 1);
      const before = count();
      await first[Symbol.asyncDispose]();
      console.log(before, count());
    })();`;
  assert.is(
    await outputOf([process.execPath, '-e', source], { cwd: ROOT, env: { TMPDIR } }),
    '2 1\n',
  );
  assert.equal(readdirSync(TMPDIR), []);
});

test("':memory:' is refused, and names openTemporary", async () => {
  await rejects(open(':memory:'), InvalidArgumentError, 'INVALID_ARGUMENT', 'openTemporary()');
  assert.not.ok(existsSync(':memory:'));
  const bucket = await openTemporary(SMALL);
  await bucket.collection('shop.users').upsert('a', 1);
  assert.is((await bucket.scope('shop').collection('users').get('a')).content, 1);
  await bucket.close();
});

test('durable: true waits for the sync, in a write, a batch, a transaction and a store', async () => {
  const dir = storePath();
  await inStore(
    dir,
    async (bucket, docs) => {
      const durable = { durable: true };
      for (const write of [
        () => docs.upsert('a', 1, durable),
        () => bucket.batch().upsert(docs, 'a', 2).commit(durable),
        () => bucket.transaction((tx) => tx.defaultCollection().upsert('a', 3), durable),
        () => docs.removeAll(durable),
      ]) {
        await write();
        assert.is(bucket.stats().persistence.unsyncedRecords, 0);
      }
      await rejects(
        docs.upsert('a', 1, { durable: 1 }),
        InvalidArgumentError,
        'INVALID_ARGUMENT',
        'durable',
      );
    },
    { ...SMALL, maxExpiry: 60 },
  );
  await inStore(dir, () => {}, { durable: true });
  assert.equal(await inStore(dir, (bucket) => bucket.stats().settings), {
    vbuckets: 2,
    maxExpiry: 60,
    purgeInterval: 3 * 86_400,
    durabilityLevel: DurabilityLevel.PersistToMajority,
  });
});

test('an error names its document and its collection, and its stack has the caller', () =>
  inNewStore(async (bucket) => {
    const [users, orders] = [bucket.collection('shop.users'), bucket.collection('shop.orders')];
    await users.createIndex('email', { on: 'email', unique: true });
    await users.insert('taken', { email: 'a' });
    await orders.insert('k', 1);
    async function placeOrder(call) {
      await call();
    }
    // In an attached bucket the owner asks for an update's function, so the stack ends with that.
    const insertTaken = async () => await users.insert('taken', {});
    const batchWith = (key, value) =>
      bucket.batch().upsert(orders, key, 1).insert(users, key, value).commit();
    for (const [call, ErrorClass, key] of [
      [() => batchWith('taken', {}), DocumentExistsError, 'taken'],
      [() => batchWith('twin', { email: 'a' }), UniqueIndexError, 'twin'],
      [() => users.insert('taken', {}), DocumentExistsError, 'taken'],
      [() => orders.update('k', insertTaken), DocumentExistsError, 'taken'],
      [() => users.get('none'), Error, 'none'],
    ]) {
      const error = await placeOrder(call).catch((reason) => reason);
      assert.instance(error, ErrorClass);
      assert.equal([error.key, error.collection], [key, 'shop.users']);
      assert.match(error.stack, 'conveniences.test.js', `${call}: ${error.stack}`);
    }
    assert.match(
      (await placeOrder(() => batchWith('taken', {})).catch((error) => error)).stack,
      'placeOrder',
    );
  }, SMALL));

test('settledb scan says where the documents are, if the default collection has none', async () => {
  const dir = storePath();
  await inStore(dir, (bucket) => bucket.collection('shop.orders').upsert('a', 1), SMALL);
  const { code, stdout, stderr } = await settledb(['scan', dir]);
  assert.equal([code, stdout], [0, '']);
  assert.match(stderr, 'The documents are in shop.orders: name one with --collection');
});

test.run();
