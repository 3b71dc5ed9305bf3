import { randomBytes } from 'node:crypto';
import { open } from 'settledb';
import { suite } from 'uvu';
import * as assert from 'uvu/assert';
import { checkpoint, inNewStore, inStore, range, storePath } from '../support/store.js';

const test = suite('large values');

const MIB = 1024 * 1024;

async function assertBytes(read, expected) {
  assert.ok((await read).content.equals(expected), `a value of ${expected.length} bytes differs`);
}

test('a value of exactly 20 MiB passes through a log far smaller than it', async () => {
  const dir = storePath();
  const [key, value] = ['k'.repeat(250), randomBytes(20 * MIB)];
  const write = async (bucket, docs) => {
    await docs.insert(key, value);
    await assertBytes(docs.get(key), value);
    await docs.insert('after', 1);
    assert.ok(bucket.stats().log.checkpoints > 0);
  };
  await inStore(dir, write, { vbuckets: 1, maxLogBytes: 8192 });
  await inStore(dir, (_, docs) => assertBytes(docs.get(key), value));
});

test('large and small values written together keep their bytes in log, cache and segment', async () => {
  const dir = storePath();
  const values = [10, MIB - 62, MIB - 61, 20, MIB - 60, 3 * MIB, 30].map((size) =>
    randomBytes(size),
  );
  const readAll = (_, docs) =>
    Promise.all(values.map((value, n) => assertBytes(docs.get(`${n}`), value)));
  const write = async (bucket, docs) => {
    await Promise.all(
      values.map((value, n) => docs.insert(`${n}`, value, { durabilityLevel: n % 4 })),
    );
    await readAll(bucket, docs);
    await readAll(bucket, docs);
    // Large values that need no inflating are left to the operating system's cache.
    assert.is(bucket.stats().cache.hits, 6);
  };
  await inStore(dir, write, { vbuckets: 1, cacheBytes: 64 * MIB });
  await inStore(dir, (bucket, docs) => Promise.all([checkpoint(bucket), readAll(bucket, docs)]));
  await inStore(dir, (bucket, docs) => readAll(bucket, docs).then(() => readAll(bucket, docs)));
});

test('a large read that races with overwrites and checkpoints returns one whole revision', () =>
  inNewStore(
    async (bucket, docs) => {
      const bytes = randomBytes(MIB + 100);
      const valueOf = (rev) => bytes.subarray(rev, MIB + 2 * rev);
      await docs.insert('a', valueOf(1));
      let isWriting = true;
      const write = async () => {
        for (const n of range(6)) await docs.replace('a', valueOf(n + 2));
      };
      const read = async () => {
        while (isWriting) {
          const found = await docs.get('a');
          await assertBytes(found, valueOf(found.rev));
        }
      };
      await Promise.all([write().finally(() => (isWriting = false)), read(), read()]);
      assert.ok(bucket.stats().log.checkpoints > 0);
    },
    { vbuckets: 1, maxLogBytes: 2 * MIB, cacheBytes: 0 },
  ));

test('close lets a large read and a large write finish', async () => {
  const dir = storePath();
  const value = randomBytes(2 * MIB);
  const bucket = await open(dir, { vbuckets: 1 });
  const docs = bucket.defaultCollection();
  await docs.insert('a', value);
  await Promise.all([assertBytes(docs.get('a'), value), docs.insert('b', value), bucket.close()]);
  await inStore(dir, (_, reopened) => assertBytes(reopened.get('b'), value));
});

test.run();
