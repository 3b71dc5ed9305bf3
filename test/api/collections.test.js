import {
  CollectionExistsError,
  CollectionNotFoundError,
  InvalidArgumentError,
  QuotaLimitedError,
  ScopeExistsError,
  ScopeNotFoundError,
  UnsupportedOperationError,
} from 'settledb';
import { suite } from 'uvu';
import * as assert from 'uvu/assert';
import { whileSyncsStall } from '../support/stall.js';
import { checkpoint, inNewStore, inStore, range, rejects, storePath } from '../support/store.js';

const test = suite('scopes and collections');

const SHOP = { vbuckets: 4, collections: ['shop.orders', 'shop.users'] };
const ordersOf = (bucket) => bucket.scope('shop').collection('orders');
const noScope = (call, name) => rejects(call, ScopeNotFoundError, 'SCOPE_NOT_FOUND', name);
const noCollection = (call, name) =>
  rejects(call, CollectionNotFoundError, 'COLLECTION_NOT_FOUND', name);
const invalid = (call, message) => rejects(call, InvalidArgumentError, 'INVALID_ARGUMENT', message);

async function namesIn(bucket) {
  const scopes = await bucket.collections().getAllScopes();
  return scopes.flatMap(({ collections }) => collections.map((c) => `${c.scopeName}.${c.name}`));
}

test('one key is a different document in each collection', async () => {
  const dir = storePath();
  const handles = (bucket) => [
    bucket.defaultCollection(),
    bucket.collection('orders'),
    bucket.scope('shop').collection('orders'),
    bucket.scope('shop').collection('Orders'),
  ];
  const key = 'k'.repeat(250);
  const write = async (bucket) => {
    await Promise.all(handles(bucket).map((docs, index) => docs.insert(key, index)));
    await handles(bucket)[1].remove(key);
  };
  await inStore(dir, write, { collections: ['orders', 'shop.orders', 'shop.Orders'] });
  await inStore(dir, async (bucket) => {
    const reads = await Promise.allSettled(handles(bucket).map((docs) => docs.get(key)));
    assert.equal(
      reads.map(({ value, reason }) => value?.content ?? reason.code),
      [0, 'DOCUMENT_NOT_FOUND', 2, 3],
    );
    assert.equal(
      bucket.stats().collections.map(({ documents }) => documents),
      [1, 0, 1, 1],
    );
  });
});

test("the manager's changes survive a reopen and a checkpoint", async () => {
  const dir = storePath();
  const collection = (scopeName, name, maxExpiry) => ({ name, scopeName, maxExpiry });
  const expected = [
    { name: '_default', collections: [collection('_default', '_default', 0)] },
    { name: 'shop', collections: [collection('shop', 'a', 60), collection('shop', 'b', -1)] },
    { name: 'empty', collections: [] },
  ];
  const check = async (bucket) => assert.equal(await bucket.collections().getAllScopes(), expected);
  await inStore(dir, async (bucket) => {
    const manager = bucket.collections();
    // Changes that are not awaited apply in order.
    await Promise.all([
      manager.createScope('shop'),
      manager.createCollection('a', 'shop'),
      manager.createCollection({ name: 'b', scopeName: 'shop', maxExpiry: -1 }),
      manager.updateCollection('a', 'shop', { maxExpiry: 60 }),
      manager.updateCollection('b', 'shop', {}),
      manager.createScope('empty'),
    ]);
    await check(bucket);
  });
  await inStore(dir, (bucket) => check(bucket).then(() => checkpoint(bucket)));
  await inStore(dir, check);
});

test('the manager refuses what exists, what is missing and the default scope', () =>
  inNewStore(async (bucket) => {
    const manager = bucket.collections();
    const before = await manager.getAllScopes();
    await rejects(manager.createScope('shop'), ScopeExistsError, 'SCOPE_EXISTS', '"shop"');
    await rejects(
      manager.createCollection('orders', 'shop'),
      CollectionExistsError,
      'COLLECTION_EXISTS',
      '"shop.orders"',
    );
    await rejects(
      manager.dropScope('_default'),
      UnsupportedOperationError,
      'UNSUPPORTED_OPERATION',
      'default scope',
    );
    await noScope(manager.dropScope('none'), '"none"');
    await noScope(manager.createCollection('a', 'none'), '"none"');
    await noScope(manager.dropCollection('orders', 'none'), '"none"');
    await noCollection(manager.dropCollection('none', 'shop'), '"shop.none"');
    await noCollection(manager.updateCollection('none', 'shop', { maxExpiry: 1 }), '"shop.none"');
    for (const maxExpiry of [-2, 1.5, 2 ** 31, '60']) {
      await invalid(manager.createCollection('a', 'shop', { maxExpiry }), 'maxExpiry');
      await invalid(manager.updateCollection('orders', 'shop', { maxExpiry }), 'maxExpiry');
    }
    assert.equal(await manager.getAllScopes(), before);
  }, SHOP));

test("names follow Couchbase's rules", () =>
  inNewStore(async (bucket) => {
    const manager = bucket.collections();
    for (const name of ['', '_a', '%a', 'a.b', 'a b', 'é', 'a\n', 'a'.repeat(252), 5, undefined]) {
      await invalid(manager.createScope(name), 'is not a scope name');
      await invalid(manager.createCollection(name, 'shop'), 'is not a collection name');
    }
    for (const name of ['-', '0', 'aZ_-%9', 'constructor', 'a'.repeat(251)]) {
      await manager.createScope(name);
      await manager.createCollection(name, name);
      assert.is((await bucket.scope(name).collection(name).insert('a', 1)).created, true);
    }
  }, SHOP));

test('a handle works exactly while its collection exists', () =>
  inNewStore(async (bucket) => {
    const manager = bucket.collections();
    const docs = bucket.scope('late').collection('docs');
    const calls = () => [docs.get('a'), docs.exists('a'), docs.upsert('a', 1), docs.remove('a')];
    await Promise.all(calls().map((call) => noScope(call, '"late"')));
    await manager.createScope('late');
    await Promise.all(calls().map((call) => noCollection(call, '"late.docs"')));
    await manager.createCollection('docs', 'late');
    assert.is((await docs.insert('a', 1)).created, true);
    await manager.dropScope('late');
    await Promise.all(calls().map((call) => noScope(call, '"late"')));
  }, SHOP));

const recreations = {
  collection: async (manager) => {
    await manager.dropCollection('orders', 'shop');
    await manager.createCollection('orders', 'shop');
  },
  scope: async (manager) => {
    await manager.dropScope('shop');
    await manager.createScope('shop');
    await manager.createCollection('orders', 'shop');
  },
};

for (const [name, recreate] of Object.entries(recreations)) {
  test(`a recreated ${name} is empty, also after a reopen and a checkpoint`, async () => {
    const dir = storePath();
    const check = async (bucket, docs) => {
      for (const key of ['in a segment', 'in the log']) {
        assert.is((await ordersOf(bucket).exists(key)).exists, false, key);
      }
      assert.is((await ordersOf(bucket).get('in both lives')).content, 'new');
      assert.is((await docs.get('in the log')).content, 'kept');
      assert.is(bucket.stats().documents, 2);
    };
    const write = async (bucket, docs) => {
      const orders = ordersOf(bucket);
      await orders.insert('in a segment', 'old');
      await orders.insert('in both lives', 'old');
      await checkpoint(bucket);
      await orders.insert('in the log', 'old');
      await docs.insert('in the log', 'kept');
      await recreate(bucket.collections());
      await orders.insert('in both lives', 'new');
      await check(bucket, docs);
    };
    await inStore(dir, write, SHOP);
    await inStore(dir, (bucket, docs) => check(bucket, docs).then(() => checkpoint(bucket)));
    await inStore(dir, check);
  });
}

test('a write that races with a drop does not turn up in the next collection of that name', async () => {
  const dir = storePath();
  const check = async (bucket) => {
    assert.is((await ordersOf(bucket).exists('a')).exists, false);
    assert.is(bucket.stats().documents, 0);
  };
  const race = async (bucket) => {
    const pending = await whileSyncsStall(async () => {
      const drop = bucket.collections().dropCollection('orders', 'shop');
      await new Promise(setImmediate);
      await ordersOf(bucket).insert('a', 'after the drop was logged');
      return { drop };
    });
    await pending.drop;
    await bucket.collections().createCollection('orders', 'shop');
    await check(bucket);
  };
  await inStore(dir, race, SHOP);
  await inStore(dir, check);
});

test('the default collection can be dropped, and never comes back', async () => {
  const dir = storePath();
  await inStore(dir, (bucket) => bucket.collections().dropCollection('_default', '_default'), SHOP);
  await inStore(dir, async (bucket, docs) => {
    await noCollection(docs.upsert('a', 1), '"_default._default"');
    await invalid(bucket.collections().createCollection('_default', '_default'), '"_default"');
    assert.equal(await namesIn(bucket), ['shop.orders', 'shop.users']);
  });
});

test('open creates the collections that are missing and keeps the others', async () => {
  const dir = storePath();
  await inStore(dir, (bucket) => ordersOf(bucket).insert('a', 1), SHOP);
  const check = async (bucket) => {
    const names = ['_default._default', '_default.logs', 'shop.orders', 'shop.users'];
    assert.equal(await namesIn(bucket), names);
    assert.is((await ordersOf(bucket).get('a')).content, 1);
  };
  await inStore(dir, check, { collections: ['shop.orders', 'logs', 'logs', '_default'] });
});

test('a bucket holds 1,000 collections and 1,000 scopes, and no more', () =>
  inNewStore(
    async (bucket) => {
      const manager = bucket.collections();
      const full = (call, what) => rejects(call, QuotaLimitedError, 'QUOTA_LIMITED', what);
      await full(manager.createScope('extra'), '1000 scopes');
      await full(manager.createCollection('extra', 's0'), '1000 collections');
      await manager.dropScope('s1');
      await manager.createCollection('extra', 's0');
      assert.is((await namesIn(bucket)).length, 1000);
    },
    { vbuckets: 1, collections: range(999).map((n) => `s${n}.c`) },
  ));

test("the smaller of the bucket's and the collection's maxExpiry applies, unless it is -1", () =>
  inNewStore(
    async (bucket) => {
      // The collection's limit, the expiry asked for, and the life that results.
      const rows = [
        [0, 0, 5000],
        [0, 9000, 5000],
        [0, 1000, 1000],
        [2000, 0, 2000],
        [8000, 0, 5000],
        [-1, 9000, 9000],
      ];
      const docs = ordersOf(bucket);
      for (const [maxExpiry, expiry, life] of rows) {
        await bucket.collections().updateCollection('orders', 'shop', { maxExpiry });
        const before = Math.floor(Date.now() / 1000);
        await docs.upsert('a', 1, { expiry });
        const writtenAt = (await docs.get('a', { withExpiry: true })).expiryTime - life;
        assert.ok(writtenAt >= before && writtenAt <= Date.now() / 1000, `${maxExpiry}, ${expiry}`);
      }
    },
    { ...SHOP, maxExpiry: 5000 },
  ));

test.run();
