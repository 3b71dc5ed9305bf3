import { suite } from 'uvu';
import * as assert from 'uvu/assert';
import { inNewStore, noise, range } from './support/store.js';

const test = suite('value cache');

const hitsOf = (bucket) => bucket.stats().cache.hits;

test('a second read is a hit, and a write is never hidden by the value before it', () =>
  inNewStore(async (bucket, docs) => {
    for (const n of range(3)) {
      await docs.upsert('a', n);
      assert.is((await docs.get('a')).content, n);
      assert.is((await docs.get('a')).content, n);
    }
    await docs.exists('a');
    const { hits, misses } = bucket.stats().cache;
    assert.equal({ hits, misses }, { hits: 3, misses: 3 });
  }));

test('the cache holds 64 MiB by default', () =>
  inNewStore((bucket) => assert.is(bucket.stats().cache.capacityBytes, 64 << 20), {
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

test('one large value does not empty the cache', () =>
  inNewStore(
    async (bucket, docs) => {
      await docs.insert('small', 1);
      await docs.insert('large', noise(64 * 1024 - 100));
      for (const key of ['small', 'large', 'small']) await docs.get(key);
      assert.is(hitsOf(bucket), 1);
    },
    { vbuckets: 1, cacheBytes: 64 * 1024 },
  ));

test.run();
