import { LookupInSpec } from 'settledb';
import { suite } from 'uvu';
import * as assert from 'uvu/assert';
import { randomBytes } from 'node:crypto';
import { openOn } from '../../dist/engine/api/open.js';
import { KeyProbe } from '../../dist/engine/store/index.js';
import { nodeRuntime } from '../../dist/engine/runtime/node-runtime.js';
import { inNewStore, inStore, noise, range, storePath } from '../support/store.js';
import { contentOf, DURABLE, onTimedStore } from '../support/timed-store.js';

const test = suite('record cache');

const hitsOf = (bucket) => bucket.stats().cache.hits;

test('what is written is cached, and is never hidden by the value before it', () =>
  inNewStore(async (bucket, docs) => {
    for (const n of range(3)) {
      await docs.upsert('a', n);
      assert.is((await docs.get('a')).content, n);
      assert.is((await docs.get('a')).content, n);
    }
    await docs.exists('a');
    const { hits, misses } = bucket.stats().cache;
    assert.equal({ hits, misses }, { hits: 7, misses: 0 });
  }));

test('the second read of a document from the disk is a hit', async () => {
  const dir = storePath();
  await inStore(dir, (_, docs) => docs.insert('a', 1));
  await inStore(dir, async (bucket, docs) => {
    for (const _ of range(2)) assert.is(await contentOf(docs, 'a'), 1);
    const { hits, misses } = bucket.stats().cache;
    assert.equal({ hits, misses }, { hits: 1, misses: 1 });
  });
});

test(
  'a cached document shows its lock, its removal and its expiry',
  onTimedStore(async ({ docs, clock }) => {
    const { cas } = await docs.upsert('locked', 1);
    await docs.upsert('removed', 1);
    await docs.upsert('expires', 1, { expiry: 5 });
    for (const key of ['locked', 'removed', 'expires']) assert.is(await contentOf(docs, key), 1);

    const lock = await docs.getAndLock('locked', 20);
    assert.is.not((await docs.get('locked')).cas, cas);
    await docs.unlock('locked', lock.cas);
    assert.is((await docs.get('locked')).cas, cas);
    await docs.remove('removed');
    assert.is(await contentOf(docs, 'removed'), undefined);
    await docs.lookupIn('removed', [LookupInSpec.exists('a')], { accessDeleted: true });
    assert.is(await contentOf(docs, 'removed'), undefined);
    clock.jump(6000);
    assert.is(await contentOf(docs, 'expires'), undefined);
  }),
);

test(
  'the revision that is read while a durable write waits does not outlast it',
  onTimedStore(async ({ docs, whileSyncsStall }) => {
    await docs.upsert('a', 1);
    const { write } = await whileSyncsStall(async () => {
      const pending = docs.upsert('a', 2, DURABLE);
      await new Promise(setImmediate);
      assert.is(await contentOf(docs, 'a'), 1);
      return { write: pending };
    });
    await write;
    assert.is(await contentOf(docs, 'a'), 2);
  }),
);

function keysWithOneHash(seed) {
  const probe = new KeyProbe(seed);
  const seen = new Map();
  for (let n = 10_000_000; ; n++) {
    probe.setText(0, `${n}`);
    if (seen.has(probe.hash)) return [seen.get(probe.hash), `${n}`];
    seen.set(probe.hash, `${n}`);
  }
}

test('keys that share a hash keep their own values', async () => {
  // The hash's seed is the one draw of four bytes.
  const draw = (length) => (length === 4 ? Buffer.alloc(4) : randomBytes(length));
  const runtime = nodeRuntime();
  // With time standing still, no read seems slow and goes through the thread pool.
  const clock = { ...runtime.clock, monotonic: () => 0 };
  const bucket = await openOn({ ...runtime, clock, randomBytes: draw }, storePath(), {
    vbuckets: 1,
  });
  const docs = bucket.defaultCollection();
  const [first, second] = keysWithOneHash(0);
  await docs.insert(first, first);
  assert.is(await contentOf(docs, first), first);
  assert.is(await contentOf(docs, second), undefined);
  await docs.insert(second, second);
  const hitsBefore = hitsOf(bucket);
  for (const key of [first, second, first]) assert.is(await contentOf(docs, key), key);
  assert.is(hitsOf(bucket), hitsBefore, 'each takes the place of the other');
  await bucket.close();
});

test('the cache holds 128 MiB by default', () =>
  inNewStore((bucket) => assert.is(bucket.stats().cache.capacityBytes, 128 << 20), {
    cacheBytes: undefined,
  }));

for (const cacheBytes of [0, 1, 700, 5000, 40_000]) {
  test(`a cache of ${cacheBytes} bytes gives right answers as it wraps around`, () =>
    inNewStore(
      async (bucket, docs) => {
        const valueOf = (n) => Buffer.alloc((n * n) % 900, n);
        await Promise.all(range(250).map((n) => docs.insert(`${n}`, valueOf(n))));
        // Each new key is mixed with ones read a short and a long while ago.
        for (const step of range(750)) {
          for (const n of [step, step + 247, step + 210, step % 7].map((each) => each % 250)) {
            assert.ok((await docs.get(`${n}`)).content.equals(valueOf(n)), `key ${n}`);
          }
        }
        const { usedBytes, hits } = bucket.stats().cache;
        assert.ok(usedBytes <= cacheBytes);
        assert.is(hits > 0, cacheBytes > 1);
      },
      { vbuckets: 4, cacheBytes },
    ));
}

test('a document in steady use stays cached while others pass through', () =>
  inNewStore(
    async (bucket, docs) => {
      await Promise.all(range(400).map((n) => docs.insert(`${n}`, noise(2000))));
      await docs.insert('hot', 1);
      for (const n of range(400)) await Promise.all([docs.get('hot'), docs.get(`${n}`)]);
      assert.ok(hitsOf(bucket) >= 360, `${hitsOf(bucket)} hits`);
    },
    { vbuckets: 1, cacheBytes: 64 * 1024 },
  ));

test('what is cached early stays right as the cache grows', () =>
  inNewStore(
    async (bucket, docs) => {
      await Promise.all(range(400).map((n) => docs.insert(`${n}`, noise(2000, n))));
      for (const n of [...range(400), ...range(400)]) {
        assert.ok((await docs.get(`${n}`)).content.equals(noise(2000, n)), `key ${n}`);
      }
      assert.is(hitsOf(bucket), 800);
    },
    { vbuckets: 1, cacheBytes: 16 << 20 },
  ));

test('one large value does not empty the cache', () =>
  inNewStore(
    async (bucket, docs) => {
      await docs.insert('small', 1);
      await docs.insert('large', 'x'.repeat(64 * 1024 - 100));
      for (const key of ['small', 'large', 'small']) await docs.get(key);
      assert.is(hitsOf(bucket), 2);
    },
    { vbuckets: 1, cacheBytes: 64 * 1024 },
  ));

test('a large value that has to be inflated is cached as it is read, and can still be written', () =>
  inNewStore(async (bucket, docs) => {
    const text = noise(3000).toString('hex').repeat(10);
    await docs.insert('a', text);
    const { liveBytes } = bucket.stats();
    for (const _ of range(2)) assert.is((await docs.get('a')).content, text);
    assert.is(hitsOf(bucket), 1);
    await docs.touch('a', 100);
    assert.is(bucket.stats().liveBytes, liveBytes);
    assert.is((await docs.get('a')).content, text);
  }));

test.run();
