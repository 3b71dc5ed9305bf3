import {
  AmbiguousTimeoutError,
  DocumentNotFoundError,
  DurabilityAmbiguousError,
  DurabilityLevel,
  DurableWriteInProgressError,
} from 'settledb';
import { suite } from 'uvu';
import * as assert from 'uvu/assert';
import { eventually, isPending, whileSyncsStall } from '../support/stall.js';
import { checkpoint, inNewStore, inStore, range, rejects, storePath } from '../support/store.js';

const test = suite('durable writes');

const DURABLE = { durabilityLevel: DurabilityLevel.PersistToMajority };
const inProgress = (call) =>
  rejects(call, DurableWriteInProgressError, 'DURABLE_WRITE_IN_PROGRESS', '"a"');
const seqnosOf = (bucket) =>
  bucket.stats({ vbuckets: true }).vbuckets.map((each) => [each.persistedSeqno, each.highSeqno]);

/** Runs `work` on a store of one vBucket, whose document "a" is "old" and on disk. */
function withOldDocument(work, options) {
  const prepared = async (bucket, docs) =>
    work(bucket, docs, await docs.insert('a', 'old', DURABLE));
  return inNewStore(prepared, { vbuckets: 1, ...options });
}

for (const [name, number, waitsForSync] of [
  ['None', 0, false],
  ['Majority', 1, false],
  ['MajorityAndPersistOnMaster', 2, true],
  ['PersistToMajority', 3, true],
]) {
  test(`${name} is acknowledged ${waitsForSync ? 'after' : 'without'} a sync`, () =>
    withOldDocument(async (bucket, docs) => {
      assert.is(DurabilityLevel[name], number);
      const options = { durabilityLevel: number };
      await Promise.all([docs.insert('b', 1, DURABLE), docs.insert('c', 1, DURABLE)]);
      const writes = await whileSyncsStall(async () => {
        const writes = [
          docs.upsert('a', 'new', options),
          docs.replace('b', 'new', options),
          docs.remove('c', options),
          docs.insert('d', 'new', options),
        ];
        for (const write of writes) assert.is(await isPending(write), waitsForSync);
        assert.equal(seqnosOf(bucket), [[3, 7]]);
        return writes;
      });
      await Promise.all(writes);
      if (waitsForSync) assert.equal(seqnosOf(bucket), [[7, 7]]);
      assert.is((await docs.get('a')).content, 'new');
    }));
}

test("the bucket's level raises a weaker request, and is remembered until it is changed", async () => {
  const dir = storePath();
  const waitsForSync = async (_, docs) => {
    await docs.upsert('first', 1);
    const { writes, pending } = await whileSyncsStall(async () => {
      const writes = [docs.upsert('a', 1), docs.upsert('b', 1, { durabilityLevel: 0 })];
      return { writes, pending: await Promise.all(writes.map(isPending)) };
    });
    await Promise.all(writes);
    return pending;
  };
  assert.equal(await inStore(dir, waitsForSync, DURABLE), [true, true]);
  assert.equal(await inStore(dir, waitsForSync), [true, true]);
  await inStore(dir, () => {}, { durabilityLevel: DurabilityLevel.None });
  assert.equal(await inStore(dir, waitsForSync), [false, false]);
});

for (const [name, start, existsAfter] of [
  ['overwrite', (docs) => docs.upsert('a', 'new', DURABLE), true],
  ['removal', (docs) => docs.remove('a', DURABLE), false],
]) {
  test(`a pending ${name} is hidden from readers and refuses writers of that key only`, () =>
    withOldDocument(async (_, docs, { cas }) => {
      const [write] = await whileSyncsStall(async () => {
        const write = start(docs);
        assert.ok(await isPending(write));
        assert.is((await docs.get('a')).content, 'old');
        assert.equal(await docs.exists('a'), { exists: true, cas });
        await inProgress(docs.insert('a', 'other'));
        await inProgress(docs.upsert('a', 'other'));
        await inProgress(docs.upsert('a', 'other', DURABLE));
        await inProgress(docs.replace('a', 'other', { cas }));
        await inProgress(docs.remove('a'));
        await docs.insert('b', 'free');
        assert.is((await docs.get('b')).content, 'free');
        return [write];
      });
      const written = await write;
      const expected = { exists: existsAfter, cas: existsAfter ? written.cas : undefined };
      assert.equal(await docs.exists('a'), expected);
      assert.is((await docs.upsert('a', 'next')).rev, 3);
    }));
}

test('a key that a pending write is creating is absent, and cannot be created twice', () =>
  inNewStore(async (bucket, docs) => {
    const notFound = (call) => rejects(call, DocumentNotFoundError, 'DOCUMENT_NOT_FOUND', '"a"');
    await docs.insert('first', 1);
    const [write] = await whileSyncsStall(async () => {
      const write = docs.insert('a', 'new', DURABLE);
      await notFound(docs.get('a'));
      await notFound(docs.replace('a', 'other'));
      await notFound(docs.remove('a'));
      await inProgress(docs.insert('a', 'other'));
      await inProgress(docs.upsert('a', 'other'));
      assert.is(bucket.stats().documents, 1);
      return [write];
    });
    await write;
    assert.is((await docs.get('a')).content, 'new');
  }));

for (const [where, bucketOptions, callOptions] of [
  ['of the call', {}, { waitIfBusy: true }],
  ['of the bucket', { waitIfBusy: true }, {}],
]) {
  test(`waitIfBusy ${where} queues writers in the order of their calls`, () =>
    withOldDocument(async (_, docs) => {
      const write = (n) =>
        docs.upsert('a', n, { ...callOptions, durabilityLevel: 3 - (n % 4), timeout: 60_000 });
      const results = await Promise.all(range(40).map(write));
      assert.equal(
        results.map(({ rev }) => rev),
        range(40).map((n) => n + 2),
      );
      assert.is((await docs.get('a')).content, 39);
    }, bucketOptions));
}

test("a call can turn the bucket's waitIfBusy off", () =>
  withOldDocument(
    (_, docs) =>
      Promise.all([
        docs.upsert('a', 1, DURABLE),
        inProgress(docs.upsert('a', 2, { waitIfBusy: false })),
      ]),
    { waitIfBusy: true },
  ));

test('a queued writer is judged by the document that it finds when its turn comes', () =>
  withOldDocument(
    async (_, docs, { cas }) => {
      const outcomes = await Promise.allSettled([
        docs.upsert('a', 1, DURABLE),
        docs.replace('a', 2, { cas }),
        docs.remove('a', DURABLE),
        docs.replace('a', 3),
        docs.insert('a', 4, DURABLE),
        docs.replace('a', 5),
      ]);
      assert.equal(
        outcomes.map(({ value, reason }) => value?.rev ?? reason.code),
        [2, 'CAS_MISMATCH', 3, 'DOCUMENT_NOT_FOUND', 4, 5],
      );
    },
    { waitIfBusy: true },
  ));

test('a queued writer that times out writes nothing, and those behind it keep their place', () =>
  withOldDocument(
    async (_, docs) => {
      const writes = await whileSyncsStall(async () => {
        const first = docs.upsert('a', 'first', DURABLE);
        const impatient = docs.upsert('a', 'impatient', { timeout: 20 });
        const patient = docs.upsert('a', 'patient', { timeout: 60_000 });
        await rejects(impatient, AmbiguousTimeoutError, 'AMBIGUOUS_TIMEOUT', 'busy for 20 ms');
        return [first, patient];
      });
      await Promise.all(writes);
      const { content, rev } = await docs.get('a');
      assert.equal({ content, rev }, { content: 'patient', rev: 3 });
    },
    { waitIfBusy: true },
  ));

test('a sync that is late lets its caller go, and the write still takes effect', () =>
  withOldDocument(async (bucket, docs) => {
    await whileSyncsStall(async () => {
      await rejects(
        docs.upsert('a', 'late', { ...DURABLE, timeout: 1 }),
        DurabilityAmbiguousError,
        'DURABILITY_AMBIGUOUS',
        'within 1350 ms',
      );
      assert.is((await docs.get('a')).content, 'old');
      await inProgress(docs.upsert('a', 'other'));
    });
    await bucket.persisted();
    assert.is((await docs.get('a')).content, 'late');
  }));

test('persisted() waits for a sync only if there is something to sync', () =>
  withOldDocument(async (bucket, docs) => {
    const [persisted] = await whileSyncsStall(async () => {
      await bucket.persisted();
      await docs.upsert('b', 1);
      const persisted = bucket.persisted();
      assert.ok(await isPending(persisted));
      assert.is(bucket.stats().persistence.unsyncedRecords, 1);
      return [persisted];
    });
    await persisted;
    assert.is(bucket.stats().persistence.unsyncedRecords, 0);
  }));

test('each vBucket has its own persisted seqno, through checkpoints and a reopen', async () => {
  const dir = storePath();
  // "a" is in vBucket 183, and "foo" in 115.
  const seqnos = (bucket) => [183, 115, 0].map((id) => seqnosOf(bucket)[id].join(' of '));
  const settled = ['3 of 3', '1 of 1', '0 of 0'];
  await inStore(dir, async (bucket, docs) => {
    await docs.upsert('a', 1);
    await checkpoint(bucket);
    await docs.upsert('a', 2, DURABLE);
    await whileSyncsStall(async () => {
      await Promise.all([docs.upsert('a', 3), docs.upsert('foo', 1)]);
      assert.equal(seqnos(bucket), ['2 of 3', '0 of 1', '0 of 0']);
    });
    await bucket.persisted();
    assert.equal(seqnos(bucket), settled);
  });
  assert.equal(await inStore(dir, seqnos), settled);
});

test('a write that nobody waits on is synced by itself', () =>
  withOldDocument(async (bucket, docs) => {
    await docs.upsert('a', 'new');
    await eventually(() => seqnosOf(bucket)[0][0] === 2, 'the write is synced');
  }));

test.run();
