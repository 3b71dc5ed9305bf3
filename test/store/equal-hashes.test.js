// Keys that share a hash, which is all that the key lookup, the seqno index and the cache know of them.
import { LookupInSpec, RangeScan, SamplingScan } from 'settledb';
import { suite } from 'uvu';
import * as assert from 'uvu/assert';
import { storedDocuments } from '../../dist/engine/api/bulk.js';
import { openOn } from '../../dist/engine/api/open.js';
import { nodeRuntime } from '../../dist/engine/runtime/node-runtime.js';
import { hashKey } from '../../dist/format/key-hash.js';
import { coldRuntime } from '../support/cold-disk.js';
import { copyOf } from '../support/damage.js';
import { seeded } from '../support/seeded.js';
import { checkpoint, inStore, noise, range, storePath } from '../support/store.js';
import { manifestOf } from '../support/stored-files.js';

const test = suite('equal hashes');

const OPTIONS = { vbuckets: 1, cacheBytes: 1 << 16, purgeInterval: 0, compactionThreshold: 1 };

/** An empty store, and two pairs of keys that share a hash in it. */
const original = storePath();
const KEYS = [];

test.before(async () => {
  await inStore(original, () => undefined, OPTIONS);
  const { hashSeed } = manifestOf(original);
  const [seen, bytes] = [new Map(), Buffer.alloc(16)];
  for (let n = 10_000_000; KEYS.length < 4; n++) {
    const hash = hashKey(hashSeed, 0, bytes, 0, bytes.write(`${n}`));
    if (seen.has(hash)) KEYS.push(`${seen.get(hash)}`, `${n}`);
    seen.set(hash, n);
  }
});

async function assertHolds(bucket, model) {
  const docs = bucket.defaultCollection();
  const expected = [...model].sort(([a], [b]) => (a < b ? -1 : 1));
  const assertLists = (pairs) => assert.equal(new Map(pairs), new Map(expected));
  for (const key of KEYS) {
    assert.is((await docs.get(key, { throwIfMissing: false }))?.content, model.get(key));
  }
  const pairsOf = async (type) => (await docs.scan(type)).map(({ id, content }) => [id, content]);
  assert.equal(await pairsOf(new RangeScan()), expected);
  assert.equal(await pairsOf(new SamplingScan(10)), expected);
  const [exported, fed] = [[], new Map()];
  for await (const { key, body } of storedDocuments(bucket)) exported.push([key, `${body}`]);
  assert.is(exported.length, model.size);
  assertLists(exported);
  for await (const { type, key, content } of bucket.changes()) {
    if (type === 'mutation') fed.set(key, content);
    else fed.delete(key);
  }
  assertLists(fed);
  assert.is(bucket.stats().documents, model.size);
}

for (const [disk, runtimeOf] of [
  ['warm', nodeRuntime],
  ['cold', () => coldRuntime().runtime],
]) {
  test(`on a ${disk} disk each keeps its own document, whatever is done to the other`, async () => {
    const random = seeded(disk.length + disk.charCodeAt(0));
    const model = new Map();
    let dir = copyOf(original);
    let bucket = await openOn(runtimeOf(), dir, OPTIONS);
    const reopen = async (next) => {
      await bucket.close();
      bucket = await openOn(runtimeOf(), (dir = next), OPTIONS);
    };
    const change = async (key, step) => {
      const docs = bucket.defaultCollection();
      if (model.has(key) && random.below(2) === 0) {
        model.delete(key);
        return docs.remove(key);
      }
      const method = model.has(key) ? 'replace' : 'insert';
      model.set(key, noise(random.pick([5, 5, 3000]), step + key).toString('base64'));
      return docs[method](key, model.get(key));
    };
    const upkeep = [
      () => checkpoint(bucket),
      () => bucket.compact(),
      () => reopen(dir),
      () => reopen(copyOf(dir)),
    ];
    try {
      for (const step of range(60)) {
        await Promise.all(KEYS.filter(() => random.below(2)).map((key) => change(key, step)));
        await upkeep[random.below(10)]?.();
        if (random.below(2) === 0) await assertHolds(bucket, model);
      }
    } finally {
      await bucket.close();
    }
  });
}

test('one expires, is locked or leaves a tombstone without the other', async () => {
  const [first, second] = KEYS;
  const { runtime, seen } = coldRuntime();
  const bucket = await openOn(runtime, copyOf(original), { ...OPTIONS, purgeInterval: 1000 });
  const docs = bucket.defaultCollection();
  try {
    await docs.insert(first, 'first', { expiry: 10 });
    const { cas } = await docs.insert(second, 'second');
    await docs.getAndLock(first, 30);
    assert.is((await docs.get(second)).cas, cas);
    await docs.replace(second, 'again', { cas });
    seen.aheadSeconds = 20;
    await bucket.compact();
    await assertHolds(bucket, new Map([[second, 'again']]));
    await docs.remove(second);
    await checkpoint(bucket);
    const revOf = async (key) => {
      const spec = LookupInSpec.get('$document.revid', { xattr: true });
      return (await docs.lookupIn(key, [spec], { accessDeleted: true })).content[0].value;
    };
    assert.equal([await revOf(first), await revOf(second)], ['2', '3']);
  } finally {
    await bucket.close();
  }
});

test.run();
