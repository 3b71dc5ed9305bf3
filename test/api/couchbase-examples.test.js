// Couchbase's guides to documents, expiry, locking and durability: their examples, in Node.
import { randomUUID } from 'node:crypto';
import {
  CasMismatchError,
  Datatype,
  DocumentLockedError,
  DocumentNotFoundError,
  DurabilityLevel,
  DurableWriteInProgressError,
  InvalidArgumentError,
  LookupInMacro,
  LookupInSpec,
  MutateInSpec,
} from 'settledb';
import { suite } from 'uvu';
import * as assert from 'uvu/assert';
import { contentOf, expiryOf, onTimedStore, refused, START } from '../support/timed-store.js';

const test = suite('Couchbase examples');

const ORDER_KEY = 'order:42:2026-0007';
const ORDER = {
  type: 'order',
  customerId: 42,
  status: 'OPEN',
  lines: [
    { sku: 'A-1', qty: 2, price: 9.99 },
    { sku: 'B-7', qty: 1, price: 19.0 },
  ],
};
const SESSION_KEY = 'session:9f3c1e7a';
const HALF_AN_HOUR = 30 * 60;

test(
  'a key is unique within its collection, and a rename is an insert and a remove',
  onTimedStore(
    async ({ bucket }) => {
      const [orders, invoices] = [bucket.collection('orders'), bucket.collection('invoices')];
      await orders.insert('1001', ORDER);
      await invoices.insert('1001', { total: 38.98 });
      await orders.insert('1002', (await orders.get('1001')).content);
      await orders.remove('1001');
      assert.equal(
        [await contentOf(orders, '1001'), await contentOf(orders, '1002')],
        [undefined, ORDER],
      );
      assert.equal(await contentOf(invoices, '1001'), { total: 38.98 });
    },
    { collections: ['orders', 'invoices'] },
  ),
);

test(
  'predictable keys and UUID keys',
  onTimedStore(async ({ docs }) => {
    const keys = ['user:42', ORDER_KEY, 'cart:session:9f3c1e7a', `user:${randomUUID()}`];
    for (const key of keys) await docs.insert(key, { key });
    for (const key of keys) assert.equal((await docs.get(key)).content, { key });
  }),
);

test(
  'a counter makes dense keys',
  onTimedStore(async ({ docs }) => {
    const nextKey = async () => {
      const counter = await docs.binary().increment('counter:invoice', 1, { initial: 1 });
      return `invoice:${counter.value}`;
    };
    assert.equal([await nextKey(), await nextKey()], ['invoice:1', 'invoice:2']);
  }),
);

test(
  'a value is JSON or bytes, and only bytes take an append',
  onTimedStore(async ({ docs }) => {
    await docs.insert(ORDER_KEY, ORDER);
    await docs.insert('image', Buffer.from([0x89, 0x50]));
    await docs.binary().append('image', Buffer.from([0x4e, 0x47]));
    await refused(docs.binary().append(ORDER_KEY, 'x'), InvalidArgumentError);
    assert.equal(await contentOf(docs, ORDER_KEY), ORDER);
    assert.equal(await contentOf(docs, 'image'), Buffer.from([0x89, 0x50, 0x4e, 0x47]));
  }),
);

test(
  'a get carries the metadata',
  onTimedStore(async ({ docs }) => {
    const { cas } = await docs.insert(ORDER_KEY, ORDER, { expiry: 60 });
    assert.equal(await docs.get(ORDER_KEY, { withExpiry: true }), {
      content: ORDER,
      cas,
      expiryTime: START + 60,
      flags: 0x0200_0000,
      seqno: 1,
      rev: 1,
      datatype: Datatype.Json,
    });
  }),
);

test(
  "with no query language, `$document` answers for SQL++'s META()",
  onTimedStore(
    async ({ bucket }) => {
      const hotels = bucket.scope('inventory').collection('hotel');
      const { cas } = await hotels.insert('hotel_1', { name: 'Inn' }, { expiry: 60 });
      const { content } = await hotels.lookupIn('hotel_1', [
        LookupInSpec.get(LookupInMacro.Cas),
        LookupInSpec.get('$document.exptime', { xattr: true }),
      ]);
      assert.equal([`${BigInt(content[0].value)}`, content[1].value], [cas, START + 60]);
    },
    { collections: ['inventory.hotel'] },
  ),
);

test(
  'a user xattr stays out of the body, and a system xattr outlives it',
  onTimedStore(async ({ docs }) => {
    await docs.insert(ORDER_KEY, ORDER);
    await docs.mutateIn(ORDER_KEY, [
      MutateInSpec.upsert('audit.lastReviewedBy', 'svc-audit', { xattr: true, createPath: true }),
      MutateInSpec.upsert('_sync', { rev: 1 }, { xattr: true }),
    ]);
    const read = async (options) => {
      const specs = ['audit.lastReviewedBy', '_sync'].map((path) =>
        LookupInSpec.get(path, { xattr: true }),
      );
      return (await docs.lookupIn(ORDER_KEY, specs, options)).content.map(({ value }) => value);
    };
    assert.equal(await read(), ['svc-audit', { rev: 1 }]);
    assert.equal(await contentOf(docs, ORDER_KEY), ORDER);
    await docs.remove(ORDER_KEY);
    assert.equal(await read({ accessDeleted: true }), [undefined, { rev: 1 }]);
  }),
);

test(
  'preserveExpiry, touch and getAndTouch keep a session alive',
  onTimedStore(async ({ docs, clock }) => {
    await docs.insert(SESSION_KEY, { step: 1 }, { expiry: 60 });
    await docs.replace(SESSION_KEY, { step: 2 }, { preserveExpiry: true });
    assert.is(await expiryOf(docs, SESSION_KEY), START + 60);
    await docs.touch(SESSION_KEY, HALF_AN_HOUR);
    clock.advance(1000 * HALF_AN_HOUR);
    assert.equal((await docs.getAndTouch(SESSION_KEY, HALF_AN_HOUR)).content, { step: 2 });
    assert.is(await expiryOf(docs, SESSION_KEY), START + 2 * HALF_AN_HOUR);
    clock.advance(1000 * (HALF_AN_HOUR + 1));
    await refused(docs.get(SESSION_KEY), DocumentNotFoundError);
  }),
);

test(
  'a list and a map are each one JSON document',
  onTimedStore(async ({ docs }) => {
    const recent = docs.list('recent:42');
    await recent.push('order:42:2026-0007');
    await recent.push('order:42:2026-0008');
    assert.is(await recent.getAt(0), 'order:42:2026-0007');
    await docs.map('prefs:42').set('theme', 'dark');
    assert.equal(await contentOf(docs, 'recent:42'), ['order:42:2026-0007', 'order:42:2026-0008']);
    assert.equal(await contentOf(docs, 'prefs:42'), { theme: 'dark' });
  }),
);

test(
  'optimistic locking, and a sub-document change that needs none',
  onTimedStore(async ({ docs }) => {
    await docs.insert('docKey', { title: 'Old Title', views: 1 });
    const { content, cas } = await docs.get('docKey');
    const retitle = () => docs.replace('docKey', { ...content, title: 'New Title' }, { cas });
    await retitle();
    await docs.mutateIn('docKey', [MutateInSpec.upsert('views', 2)]);
    await refused(retitle(), CasMismatchError);
    assert.equal(await contentOf(docs, 'docKey'), { title: 'New Title', views: 2 });
  }),
);

test(
  'pessimistic locking',
  onTimedStore(async ({ docs }) => {
    await docs.insert('docKey', 1);
    const result = await docs.getAndLock('docKey', 5);
    const { cas } = await docs.get('docKey');
    await refused(docs.replace('docKey', 2, { cas }), DocumentLockedError);
    await docs.unlock('docKey', result.cas);
    await docs.replace('docKey', 2);
  }),
);

for (const level of ['Majority', 'MajorityAndPersistOnMaster', 'PersistToMajority']) {
  test(
    `a write at ${level} is hidden, and refuses other writers, until it commits`,
    onTimedStore(async ({ docs }) => {
      await docs.insert('docKey', 'old');
      const write = docs.replace('docKey', 'new', { durabilityLevel: DurabilityLevel[level] });
      const [seen] = await Promise.all([
        contentOf(docs, 'docKey'),
        refused(docs.upsert('docKey', 'other'), DurableWriteInProgressError),
      ]);
      await write;
      assert.equal([seen, await contentOf(docs, 'docKey')], ['old', 'new']);
    }),
  );
}

test.run();
