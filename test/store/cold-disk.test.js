// Calls whose reads wait in the thread pool, while writes, checkpoints and compaction go on.
import { setTimeout as sleep } from 'node:timers/promises';
import { MutateInSpec, RangeScan } from 'settledb';
import { suite } from 'uvu';
import * as assert from 'uvu/assert';
import { openOn } from '../../dist/engine/api/open.js';
import { coldRuntime } from '../support/cold-disk.js';
import { seeded } from '../support/seeded.js';
import { isPending } from '../support/stall.js';
import { checkpoint, inStore, noise, range, storePath } from '../support/store.js';

const test = suite('cold disk');

/** `hold()` keeps the pool's reads from starting, and gives the function that lets them. */
async function onColdDisk(work, options) {
  const { runtime, seen } = coldRuntime();
  const dir = storePath();
  const bucket = await openOn(runtime, dir, { vbuckets: 2, cacheBytes: 0, ...options });
  const docs = bucket.defaultCollection();
  let release;
  const hold = () => {
    const held = new Promise((resolve) => (release = resolve));
    seen.beforePooled = () => held;
    return release;
  };
  try {
    await docs.insert('other', 1);
    // The store finds out that its disk is slow. An edit reads past the cache.
    for (const _ of range(3)) await docs.touch('other', 0);
    await work({ bucket, docs, dir, seen, hold });
  } finally {
    release?.();
    await bucket.close();
  }
}

test('an overwrite waits for the disk without blocking, and keeps its turn', () =>
  onColdDisk(async ({ docs, seen, hold }) => {
    const { cas } = await docs.insert('a', 1);
    const { blocking } = seen;
    const release = hold();
    const writes = Promise.all([
      docs.replace('a', 2, { cas }),
      docs.remove('a'),
      docs.insert('a', 4),
    ]);
    await docs.insert('new', 1);
    assert.ok(await isPending(writes));
    assert.is(seen.blocking, blocking);
    release();
    assert.equal(
      (await writes).map(({ rev }) => rev),
      [2, 3, 4],
    );
    assert.is((await docs.get('a')).content, 4);
  }));

test('close finishes a write that waits for the disk', () =>
  onColdDisk(async ({ bucket, docs, dir, hold }) => {
    const release = hold();
    const ended = Promise.all([docs.replace('other', 2), bucket.close()]);
    assert.ok(await isPending(ended));
    release();
    await ended;
    assert.is((await inStore(dir, (_, reopened) => reopened.get('other'))).content, 2);
  }));

test('calls find a large value that moved while they waited for its head', () =>
  onColdDisk(async ({ bucket, docs, seen, hold }) => {
    const value = noise(5000);
    await Promise.all([docs.insert('a', value), docs.insert('b', value)]);
    const release = hold();
    const calls = [docs.get('a'), docs.getAndTouch('b', 100), docs.scan(new RangeScan()).then()];
    assert.ok(await isPending(Promise.race(calls)));
    seen.beforePooled = () => undefined;
    await bucket.compact();
    release();
    const [read, touched, [scanned]] = await Promise.all(calls);
    for (const { content } of [read, touched, scanned]) assert.ok(content.equals(value));
  }));

test('a document whose expiry was put off in time is found by a read that began before', () =>
  onColdDisk(async ({ docs, seen, hold }) => {
    await docs.insert('a', 1, { expiry: 10 });
    const release = hold();
    const reads = Promise.all([docs.get('a'), docs.scan(new RangeScan(), { limit: 1 })]);
    assert.ok(await isPending(reads));
    seen.beforePooled = () => undefined;
    await docs.touch('a', 0);
    seen.aheadSeconds = 20;
    release();
    const [read, [scanned]] = await reads;
    assert.equal([read.content, scanned.id], [1, 'a']);
  }));

for (const cacheBytes of [0, 30_000]) {
  test(`with a cache of ${cacheBytes} bytes, no read is older than the writes before it`, () =>
    onColdDisk(
      async ({ bucket, docs, seen }) => {
        const random = seeded(cacheBytes);
        seen.beforePooled = async () => {
          for (const _ of range(random.pick([0, 0, 1, 20]))) await new Promise(setImmediate);
        };
        const keys = range(12).map((n) => `key:${n}`);
        const acknowledged = new Map(keys.map((key) => [key, 0]));
        const paddingOf = (key, count) =>
          noise([10, 1200, 4000][count % 3], key + count)
            .toString('hex')
            .repeat(1 + (count % 2));
        const valueOf = (key, count) => ({ count, padding: paddingOf(key, count) });
        const check = (key, content, floor) => {
          assert.ok(content.count >= floor.get(key), `${key} is stale`);
          assert.ok(content.padding === paddingOf(key, content.count), `${key} is not whole`);
        };
        await Promise.all(keys.map((key) => docs.insert(key, valueOf(key, 0))));
        await docs.remove('other');
        let running = keys.length;
        const write = async (key) => {
          for (let count = 1; count <= 40; count++) {
            const value = valueOf(key, count);
            await random.pick([
              () => docs.replace(key, value),
              () => docs.update(key, (old) => valueOf(key, old.count + 1)),
              () => bucket.batch().replace(docs, key, value).commit(),
              () =>
                docs.mutateIn(key, [
                  MutateInSpec.upsert('mark', count, { xattr: true }),
                  MutateInSpec.increment('count', 1),
                  MutateInSpec.replace('padding', value.padding),
                ]),
            ])();
            acknowledged.set(key, count);
          }
        };
        const repeat = async (step) => {
          // oxlint-disable-next-line no-unmodified-loop-condition
          while (running > 0)
            await step(new Map(acknowledged)).then(() => new Promise(setImmediate));
        };
        const get = async (floor) => {
          const key = random.pick(keys);
          check(key, (await docs.get(key)).content, floor);
        };
        const scan = async (floor) => {
          const results = await docs.scan(new RangeScan());
          assert.is(results.length, keys.length);
          for (const { id, content } of results) check(id, content, floor);
        };
        const upkeep = () => (random.below(2) ? bucket.compact() : checkpoint(bucket));
        await Promise.all([
          ...keys.map((key) => write(key).finally(() => running--)),
          ...[get, get, get, scan, upkeep].map(repeat),
        ]);
        await scan(acknowledged);
        assert.ok(seen.pooled > 500 && bucket.stats().compaction.segmentsRewritten > 2);
        assert.is(bucket.stats().health.state, 'ok');
      },
      { cacheBytes, maxLogBytes: 400_000 },
    ));
}

test('close waits for the read of a run that an index had asked for before it was called off', async () => {
  const dir = storePath();
  await inStore(
    dir,
    async (bucket, docs) => {
      await docs.upsert('a', { n: 1 });
      await checkpoint(bucket);
    },
    { vbuckets: 1 },
  );
  const { runtime, seen } = coldRuntime();
  const bucket = await openOn(runtime, dir, {});
  const events = [];
  const asked = new Promise((resolve) => {
    // Far longer than a close takes, so that one which does not wait ends first.
    seen.beforePooled = () => (resolve(), sleep(300).then(() => events.push('read')));
  });
  const creating = bucket
    .defaultCollection()
    .createIndex('n', { on: 'n' })
    .catch(({ code }) => code);
  await asked;
  await bucket.close();
  assert.equal([await creating, events], ['BUCKET_CLOSED', ['read']]);
});

test.run();
