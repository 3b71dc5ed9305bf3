// What the adapters add to their hosts' contracts. The install check runs them in the hosts' own tests and apps.
import { promisify } from 'node:util';
import Keyv from 'keyv';
import { SettledbStore } from 'settledb/express-session';
import { KeyvSettledb } from 'settledb/keyv';
import { test } from 'uvu';
import * as assert from 'uvu/assert';
import { inNewStore } from '../support/store.js';

const SMALL = { vbuckets: 2 };

/** Runs `work(advance)` with a time of day that only it moves. */
async function withStillClock(work) {
  const { now } = Date;
  let time = now();
  Date.now = () => time;
  await work((ms) => (time += ms)).finally(() => (Date.now = now));
}

test('Keyv: any key and any namespace keep their own entry', () =>
  inNewStore(async (_, docs) => {
    const keys = [
      '',
      'a',
      'x'.repeat(5000),
      `${'x'.repeat(5000)}y`,
      '\ud800',
      '\ud801',
      '#a',
      'b:c',
    ];
    const namespaces = ['a', 'a:b', 'n'.repeat(300)];
    const caches = namespaces.map(
      (namespace) => new Keyv({ store: new KeyvSettledb(docs), namespace, useKeyPrefix: false }),
    );
    for (const cache of caches)
      for (const key of keys) await cache.set(key, [cache.namespace, key]);
    await caches[0].clear();
    assert.is(await caches[0].get('a'), undefined);
    for (const cache of caches.slice(1)) {
      const listed = new Map();
      for await (const [key, value] of cache.iterator()) listed.set(key, value);
      assert.equal([...listed.keys()].sort(), keys.toSorted());
      for (const key of keys) assert.equal(await cache.get(key), [cache.namespace, key]);
    }
  }, SMALL));

test('Keyv: a lifetime ends at its millisecond, and its document a little later', () =>
  inNewStore(
    (_, docs) =>
      withStillClock(async (advance) => {
        const store = new KeyvSettledb(docs);
        await store.set('short', 'x', 150);
        await store.set('long', 'x', Number.MAX_SAFE_INTEGER);
        advance(150);
        assert.ok(await store.has('short'));
        advance(1);
        assert.not.ok(await store.has('short'));
        advance(2000);
        assert.equal([await docs.count(), await store.get('long')], [1, 'x']);
      }),
    SMALL,
  ));

test("sessions: a touch keeps another request's change, and revives no session", () =>
  inNewStore(
    (_, docs) =>
      withStillClock(async (advance) => {
        const store = new SettledbStore(docs, { ttl: 500 });
        const [get, set, touch, destroy, length, all] = [
          'get',
          'set',
          'touch',
          'destroy',
          'length',
          'all',
        ].map((name) => promisify(store[name]).bind(store));
        const id = 's'.repeat(400);
        await set(id, { cookie: {}, cart: 2 });
        await set('dated', { cookie: { expires: new Date(Date.now() + 100) } });
        advance(400);
        await touch(id, { cookie: { path: '/' }, cart: 1 });
        await touch('dated', { cookie: {} });
        advance(400);
        assert.equal(await all(), { [id]: { cookie: { path: '/' }, cart: 2 } });
        const compareAndSet = (generation) =>
          promisify(store.compareAndSet)
            .call(store, id, generation, { cookie: {} })
            .catch(({ code }) => code);
        assert.equal(
          [await compareAndSet('other'), await compareAndSet(id)],
          ['ENOENT', undefined],
        );
        await destroy(id);
        assert.is(await compareAndSet(id), 'ENOENT');
        await touch(id, { cookie: {} });
        assert.equal([await get(id), await get('dated'), await length()], [null, null, 0]);
      }),
    SMALL,
  ));

test('Keyv: a delete says that it removed an entry whose write was still under way', () =>
  inNewStore(async (_, docs) => {
    const store = new KeyvSettledb(docs);
    const [, wasThere] = await Promise.all([store.set('a', 1), store.delete('a')]);
    assert.equal([wasThere, await store.delete('a')], [true, false]);
  }, SMALL));

test.run();
