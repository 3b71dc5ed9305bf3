// What a scan gives, what it refuses, and how it ends. Ranges and order are in model.test.js.
import {
  BucketClosedError,
  CollectionNotFoundError,
  DurabilityLevel,
  InvalidArgumentError,
  MutationState,
  PrefixScan,
  RangeScan,
  RawJsonTranscoder,
  SamplingScan,
  ScanTerm,
} from 'settledb';
import { test } from 'uvu';
import * as assert from 'uvu/assert';
import { inRig } from '../support/rigged.js';
import { fill, idsOf, numbered } from '../support/scan-model.js';
import { whileSyncsStall } from '../support/stall.js';
import { inNewStore, noise, range, rejects } from '../support/store.js';

const ALL = new RangeScan();

function withKeys(keys, work, options) {
  const filled = async (bucket, docs) => fill(docs, keys).then(() => work(bucket, docs));
  return inNewStore(filled, options);
}

test('a result has what get gives, and a scan can be awaited or iterated again', () =>
  inNewStore(
    async (_, docs) => {
      await docs.upsert('a', { n: 1 }, { expiry: 600 });
      const written = await docs.upsert('b', noise(1_200_000));
      const { cas, expiryTime } = await docs.get('a', { withExpiry: true });
      const scan = docs.scan(ALL, { consistentWith: new MutationState(written), concurrency: 4 });
      const [a, b] = await scan;
      assert.equal(a, { id: 'a', content: { n: 1 }, cas, expiryTime });
      assert.ok(b.content.equals(noise(1_200_000)));
      const iterator = scan[Symbol.asyncIterator]();
      const steps = await Promise.all(range(3).map(() => iterator.next()));
      assert.equal(
        steps.map(({ value }) => value?.id),
        ['a', 'b', undefined],
      );
      assert.equal(await docs.scan(ALL, { idsOnly: true, limit: 1 }), [{ id: 'a' }]);
      const [raw] = await docs.scan(ALL, { transcoder: new RawJsonTranscoder(), limit: 1 });
      assert.is(`${raw.content}`, '{"n":1}');
    },
    { cacheBytes: 0 },
  ));

test('a scan gives away no CAS of a locked document', () =>
  withKeys(['a'], async (_, docs) => {
    const before = await docs.get('a');
    const lock = await docs.getAndLock('a', 10);
    const [{ cas }] = await docs.scan(ALL);
    assert.not([before.cas, lock.cas].includes(cas));
  }));

test('pending durable writes show once they are acknowledged', () =>
  withKeys(['a'], async (_, docs) => {
    await idsOf(docs);
    const durably = { durabilityLevel: DurabilityLevel.PersistToMajority };
    const writes = await whileSyncsStall(async () => {
      const pending = [docs.upsert('b', 1, durably), docs.remove('a', durably)];
      await docs.upsert('c', 1);
      assert.equal(await idsOf(docs), ['a', 'c']);
      return pending;
    });
    await Promise.all(writes);
    assert.equal(await idsOf(docs), ['b', 'c']);
  }));

test('batches, counters and touches reach the scans of their own collection', () =>
  inRig({ collections: ['other'], vbuckets: 4 }, async (rig) => {
    const { bucket, docs } = rig;
    const other = bucket.collection('other');
    await fill(docs, ['a', 'b']);
    await Promise.all([idsOf(docs), idsOf(other)]);
    await bucket.batch().remove(docs, 'a').upsert(other, 'a', 1).upsert(docs, 'c', 1).commit();
    await docs.binary().increment('d', 1, { initial: 0 });
    await docs.touch('b', 100);
    rig.aheadSeconds = 200;
    assert.equal([await idsOf(docs), await idsOf(other)], [['c', 'd'], ['a']]);
  }));

test('a sample is in key order, follows its seed, and favours no key', () =>
  withKeys(
    numbered(20),
    async (_, docs) => {
      const sample = (size, seed, options) => idsOf(docs, new SamplingScan(size, seed), options);
      const five = await sample(5, 7);
      assert.equal(five, [...new Set(five)].sort());
      assert.equal(await sample(5, 7, { reverse: true, limit: 2 }), [five[4], five[3]]);
      assert.equal(await sample(99), numbered(20));
      const draws = (await Promise.all(range(400).map((seed) => sample(5, seed)))).flat();
      assert.is(draws.length, 2000);
      for (const key of numbered(20)) {
        const times = draws.filter((id) => id === key).length;
        assert.ok(times > 65 && times < 135, `${key} was drawn ${times} times, not about 100`);
      }
      await docs.remove(five[0]);
      assert.not((await sample(99)).includes(five[0]));
    },
    { vbuckets: 8 },
  ));

test('a sample of a large collection is full, and spread over its keys', () =>
  withKeys(numbered(6000), async (_, docs) => {
    const ids = await idsOf(docs, new SamplingScan(600, 1));
    assert.is(new Set(ids).size, 600);
    assert.ok(ids[300] > 'key:002500' && ids[300] < 'key:003500', ids[300]);
  }));

test('a MutationState keeps the highest seqno of each vBucket', () =>
  inNewStore(async (_, docs) => {
    const [first, second] = [await docs.upsert('a', 1), await docs.upsert('a', 2)];
    const state = new MutationState(second.token, undefined);
    state.add(first);
    const { partition_id, partition_uuid } = first.token.toJSON();
    assert.equal(state.toJSON(), { store: { [partition_id]: [2, partition_uuid] } });
    assert.throws(() => state.add('token'), /must be a MutationToken/);
  }));

test('bad arguments reject, naming the cause', () =>
  inNewStore(async (bucket, docs) => {
    for (const [cause, type, options] of [
      ['the scan type', 'user:'],
      ['the prefix', new PrefixScan()],
      ['lone surrogate', new PrefixScan('\ud83d')],
      ['start must be a ScanTerm', new RangeScan('a')],
      ['the end term', new RangeScan(undefined, new ScanTerm(5))],
      ['exclusive', new RangeScan(new ScanTerm('a', 'yes'))],
      ["sample's limit", new SamplingScan(0)],
      ['the seed', new SamplingScan(1, 0.5)],
      ['options', ALL, 5],
      ...Object.entries({
        limit: 0,
        concurrency: 0,
        reverse: 1,
        idsOnly: 'true',
        signal: {},
        transcoder: {},
        consistentWith: [],
      }).map(([name, value]) => [name, ALL, { [name]: value }]),
    ]) {
      await rejects(docs.scan(type, options), InvalidArgumentError, 'INVALID_ARGUMENT', cause);
    }
    const missing = bucket.collection('missing').scan(ALL);
    await rejects(missing, CollectionNotFoundError, 'COLLECTION_NOT_FOUND', 'missing');
  }));

class Reason extends Error {}

const ENDINGS = [
  ['close', BucketClosedError, (bucket) => bucket.close()],
  ['an abort', Reason, (_, controller) => controller.abort(new Reason())],
  [
    'a drop',
    CollectionNotFoundError,
    async (bucket) => {
      await bucket.collections().dropCollection('c', '_default');
      await bucket.collections().createCollection('c', '_default');
    },
  ],
];

for (const [name, ErrorClass, end] of ENDINGS) {
  for (const type of [ALL, new SamplingScan(9)]) {
    test(`after ${name}, every step of a ${type.constructor.name} throws`, () =>
      inNewStore(
        async (bucket) => {
          const controller = new AbortController();
          const docs = bucket.collection('c');
          await fill(docs, ['a', 'b']);
          const scan = docs.scan(type, { signal: controller.signal, idsOnly: true });
          const iterator = scan[Symbol.asyncIterator]();
          assert.is((await iterator.next()).value.id, 'a');
          await end(bucket, controller);
          assert.instance(await iterator.next().catch((error) => error), ErrorClass);
          assert.instance(await iterator.next().catch((error) => error), ErrorClass);
        },
        { collections: ['c'] },
      ));
  }
}

test('an abort or a close ends a scan that is waiting for its keys to be sorted', () =>
  withKeys(numbered(10_000), async (bucket, docs) => {
    const controller = new AbortController();
    const aborted = docs.scan(ALL, { signal: controller.signal }).catch((error) => error);
    const closed = docs.scan(ALL).catch((error) => error);
    controller.abort(new Reason());
    await bucket.close();
    assert.instance(await aborted, Reason);
    assert.instance(await closed, BucketClosedError);
  }));

test.run();
