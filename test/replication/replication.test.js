import { existsSync } from 'node:fs';
import { join } from 'node:path';
import {
  DocumentNotFoundError,
  DocumentUnretrievableError,
  DurabilityAmbiguousError,
  DurabilityImpossibleError,
  DurabilityLevel,
  DurableWriteInProgressError,
  DurableWriteReCommitInProgressError,
  FencedError,
  InvalidArgumentError,
  LookupInSpec,
  NotActiveError,
  open,
  promote,
  ReplicationError,
} from 'settledb';
import { test } from 'uvu';
import * as assert from 'uvu/assert';
import { inspectFile } from '../../dist/engine/repair/inspect.js';
import { nodeDisk } from '../../dist/wal/io/node-disk.js';
import { flipByte, layoutOf, salvage, verify } from '../support/damage.js';
import { assertHolds, fill, keyOf, removeAll } from '../support/filled.js';
import { crashImage, inGroup, restore } from '../support/replica-group.js';
import { eventually } from '../support/stall.js';
import { folderContents, inStore, range, rejects, storePath } from '../support/store.js';

const { None, Majority, MajorityAndPersistOnMaster, PersistToMajority } = DurabilityLevel;
const DURABLE = { durabilityLevel: PersistToMajority };

const contentsOf = async (docs, key) =>
  (await docs.getAllReplicas(key, { allowPartial: true })).map(({ content }) => content);

async function assertSound(dir, documents) {
  const { damage, totals } = await verify(dir);
  assert.equal(damage, []);
  assert.equal(totals, { damage: 0, documents, doubtful: 0, lost: 0, isComplete: true });
}

test('a store that is opened without its replicas acknowledges no durable write alone', async () => {
  const [dir, replica, backup] = range(3).map(storePath);
  await inStore(dir, (bucket) => bucket.backup(backup), { replicas: [replica], vbuckets: 4 });
  await inStore(dir, async (_, docs) => {
    const write = docs.upsert('a', 1, { durabilityLevel: Majority });
    await rejects(write, DurabilityImpossibleError, 'DURABILITY_IMPOSSIBLE', 'replicas: []');
    assert.is((await docs.insert('a', 2)).rev, 1);
  });
  const writeAlone = async (_, docs) => assert.ok((await docs.upsert('b', 3, DURABLE)).cas);
  await inStore(backup, writeAlone);
  await inStore(dir, writeAlone, { replicas: [] });
  await inStore(dir, writeAlone);
});

test('folders as replicas get every write, answer reads, and can be promoted', async () => {
  const [dir, first, second] = range(3).map(storePath);
  const options = { replicas: [first, second], collections: ['shop.orders'], vbuckets: 8 };
  let written;
  await inStore(
    dir,
    async (bucket, docs) => {
      const orders = bucket.scope('shop').collection('orders');
      written = await orders.upsert('order', { qty: 1 }, DURABLE);
      const copies = await orders.getAllReplicas('order');
      assert.equal(
        copies.map(({ content, cas, seqno, isReplica }) => [content, cas, seqno, isReplica]),
        [false, true, true].map((isReplica) => [{ qty: 1 }, written.cas, written.seqno, isReplica]),
      );
      const lookups = await orders.lookupInAllReplicas('order', [LookupInSpec.get('qty')]);
      assert.equal(
        lookups.map(({ content }) => content[0].value),
        [1, 1, 1],
      );
      assert.is((await orders.getAnyReplica('order')).isReplica, false);
      await rejects(
        docs.getAnyReplica('nil'),
        DocumentUnretrievableError,
        'DOCUMENT_UNRETRIEVABLE',
        'nil',
      );
      await rejects(docs.getAllReplicas('nil'), DocumentNotFoundError, 'DOCUMENT_NOT_FOUND', 'nil');
      await fill(docs, range(50), 1);
    },
    options,
  );

  await rejects(open(first), NotActiveError, 'NOT_ACTIVE', 'promote');
  const bucket = await promote(first, { replicas: [second] });
  await assertHolds(bucket.defaultCollection(), 50, () => 1);
  const orders = bucket.scope('shop').collection('orders');
  const next = await orders.replace('order', { qty: 2 }, { ...DURABLE, cas: written.cas });
  assert.ok(BigInt(next.cas) > BigInt(written.cas));
  assert.is(bucket.stats().documents, 51);
  await bucket.close();
});

// What each level waits for, with two replicas. A row says whether the write is acknowledged.
const holdUps = {
  'one replica': [(a, b) => [b.inbox], [true, true, true, true]],
  'both replicas': [(a, b, c) => [b.inbox, c.inbox], [true, false, false, false]],
  "the active copy's sync": [(a) => [a.syncs], [true, true, false, false]],
  "one replica's sync": [(a, b) => [b.syncs], [true, true, true, true]],
  "both replicas' syncs": [(a, b, c) => [b.syncs, c.syncs], [true, true, true, false]],
  "one replica and the other's sync": [(a, b, c) => [b.inbox, c.syncs], [true, true, true, false]],
};
for (const [name, [valvesOf, isAcknowledged]] of Object.entries(holdUps)) {
  test(`each level waits, or does not, for ${name}`, () =>
    inGroup(3, {}, async (group, ...copies) => {
      const { docs } = group;
      for (const durabilityLevel of [
        None,
        Majority,
        MajorityAndPersistOnMaster,
        PersistToMajority,
      ]) {
        await docs.upsert('key', 'old', DURABLE);
        const valves = valvesOf(...copies);
        for (const valve of valves) valve.shut();
        const write = docs.upsert('key', 'new', { durabilityLevel });
        if (isAcknowledged[durabilityLevel]) {
          await write;
        } else {
          assert.ok(await group.holdsUp(write), DurabilityLevel[durabilityLevel]);
          const copiesNow = await docs.getAllReplicas('key', { allowPartial: true, timeout: 50 });
          for (const { content } of copiesNow) assert.is(content, 'old');
          await rejects(
            docs.remove('key'),
            DurableWriteInProgressError,
            'DURABLE_WRITE_IN_PROGRESS',
            'key',
          );
        }
        for (const valve of valves) valve.open();
        await write;
        assert.equal(await contentsOf(docs, 'key'), ['new', 'new', 'new']);
      }
    }));
}

test('a batch that times out is aborted whole, on every copy, and stays so', () =>
  inGroup(2, {}, async (group, active, replica) => {
    const { bucket, docs } = group;
    await docs.upsert('kept', 'old');
    replica.inbox.shut();
    const batch = bucket.batch().upsert(docs, 'new', 1).remove(docs, 'kept');
    await rejects(
      batch.commit({ ...DURABLE, timeout: 1 }),
      DurabilityAmbiguousError,
      'DURABILITY_AMBIGUOUS',
      'aborted',
    );
    replica.inbox.open();
    await bucket.compact();
    assert.equal(await contentsOf(docs, 'kept'), ['old', 'old']);
    assert.equal(
      [bucket.stats().documents, bucket.stats().tombstones, bucket.stats().fragmentation],
      [1, 0, 0],
    );
    await active.stop();
    await group.promote(replica, { replicas: [] });
    assert.is((await group.docs.get('kept')).content, 'old');
    assert.is((await group.docs.exists('new')).exists, false);
  }));

test('with too few copies a durable write is refused, and plain ones go on', () =>
  inGroup(3, {}, async (group, active, ...replicas) => {
    for (const replica of replicas) await replica.stop();
    await active.stop();
    await group.open(active);
    const { docs } = group;
    await rejects(
      docs.upsert('key', 1, DURABLE),
      DurabilityImpossibleError,
      'DURABILITY_IMPOSSIBLE',
      '0 can be reached',
    );
    await docs.insert('key', 2);
    await rejects(
      docs.getAllReplicas('key'),
      DocumentUnretrievableError,
      'DOCUMENT_UNRETRIEVABLE',
      'down',
    );
    replicas[1].serve();
    await group.settle();
    await docs.upsert('other', 3, DURABLE);
    assert.equal(await contentsOf(docs, 'key'), [2, 2]);
  }));

for (const isCompacted of [false, true]) {
  test(`a prepare found at restart${isCompacted ? ', compacted,' : ''} is committed once replicas have it`, () =>
    inGroup(2, {}, async (group, active, replica) => {
      await group.docs.upsert('key', 'old', DURABLE);
      await group.settle();
      const replicaImage = crashImage(replica);
      replica.inbox.shut();
      const write = group.docs.upsert('key', 'new', DURABLE);
      assert.ok(await group.holdsUp(write));
      if (isCompacted) await group.bucket.compact();
      const activeImage = crashImage(active);
      replica.inbox.open();
      await restore(active, activeImage);
      await restore(replica, replicaImage);

      await group.open(active);
      await rejects(
        group.docs.get('key'),
        DurableWriteReCommitInProgressError,
        'DURABLE_WRITE_RE_COMMIT_IN_PROGRESS',
        'key',
      );
      replica.serve();
      await eventually(() => group.docs.get('key').catch(() => false), 'it is committed');
      assert.equal(await contentsOf(group.docs, 'key'), ['new', 'new']);
      assert.is((await group.docs.get('key')).cas, (await write).cas);
    }));
}

for (const [name, purgeInterval] of [
  ['compaction', 1000],
  ['a purge', 0],
]) {
  test(`a replica that was away through ${name} catches up, and counts as the active copy does`, () =>
    inGroup(2, { maxLogBytes: 1 << 18, purgeInterval }, async (group, active, replica) => {
      const { bucket, docs } = group;
      await fill(docs, range(200), 1, DURABLE);
      await docs.getAllReplicas(keyOf(0));
      await replica.stop();
      await fill(docs, range(150), 2);
      await removeAll(docs, range(50));
      await bucket.collections().createCollection('later', '_default');
      await bucket.collection('later').upsert('key', 1);
      await bucket.compact();
      replica.serve();
      await fill(docs, [199], 3);
      await group.settle();
      const { collections } = bucket.stats();
      await active.stop();
      await replica.stop();
      await assertSound(replica.dir, 151);
      await group.promote(replica, { replicas: [] });
      await assertHolds(group.docs, 200, (index) =>
        index < 50 ? undefined : index < 150 ? 2 : index === 199 ? 3 : 1,
      );
      assert.equal(group.bucket.stats().collections, collections);
      const changed = new Set();
      for await (const { type, key } of group.bucket.changes())
        if (type === 'mutation') changed.add(key);
      assert.is(changed.size, 151);
    }));
}

test('a slow replica holds up no plain write, and gets there in the end', () =>
  inGroup(2, { maxLogBytes: 1 << 21 }, async (group, _, replica) => {
    replica.inbox.shut();
    for (const version of range(6)) await fill(group.docs, range(1000), version);
    assert.is(group.bucket.stats().replicas[0].lagRecords, 6000);
    replica.inbox.open();
    await group.settle();
    const versions = await contentsOf(group.docs, keyOf(999));
    assert.equal(
      versions.map(({ version }) => version),
      [5, 5],
    );
    assert.equal(group.errors, []);
  }));

for (const isCompacted of [false, true]) {
  test(`after a failover the old active copy is fenced, and ${isCompacted ? 'is resynced' : 'rolls back'} to rejoin`, () =>
    inGroup(3, {}, async (group, old, behind, ahead) => {
      await fill(group.docs, range(20), 1, DURABLE);
      await group.settle();
      await behind.stop();
      await fill(group.docs, range(10), 2, DURABLE);
      await group.settle();
      await ahead.stop();
      await fill(group.docs, range(30), 'never replicated');
      if (isCompacted) await group.bucket.compact();
      await old.stop();

      await rejects(group.promote(behind), ReplicationError, 'REPLICATION', 'did not answer');
      ahead.serve();
      const bucket = await group.promote(behind);
      const versionOf = (index) => (index < 10 ? 2 : index < 20 ? 1 : undefined);
      await assertHolds(group.docs, 30, versionOf);

      await rejects(group.open(old), FencedError, 'FENCED', 'promoted');
      old.serve();
      group.bucket = bucket;
      await bucket.defaultCollection().upsert('after', 1, DURABLE);
      await group.settle();
      await behind.stop();
      await ahead.stop();
      await old.stop();
      for (const { dir } of group.copies.slice(0, 2)) await assertSound(dir, 21);
      await group.promote(old, { replicas: [], force: true });
      await assertHolds(group.docs, 30, versionOf);
      assert.is(group.bucket.stats().documents, 21);
    }));
}

test('a copy restored from a backup does not roll its replicas back, and promoting it takes their writes', () =>
  inGroup(2, {}, async (group, active) => {
    const backup = storePath();
    await group.docs.upsert('before', 1);
    await group.bucket.backup(backup);
    await group.docs.upsert('after', 2, DURABLE);
    await restore(active, backup);
    await group.open(active);
    const [{ state, error }] = group.bucket.stats().replicas;
    assert.is(state, 'refused');
    assert.match(error.message, 'restore from a backup');
    await group.promote(active);
    assert.equal(await contentsOf(group.docs, 'after'), [2, 2]);
  }));

test("another store's folder is refused as a replica, and left as it is", async () => {
  const stranger = storePath();
  await inStore(stranger, (_, docs) => docs.upsert('mine', 1));
  const before = folderContents(stranger);
  const error = await open(storePath(), { replicas: [stranger] }).catch((reason) => reason);
  assert.instance(error, ReplicationError);
  assert.match(error.message, 'holds another store');
  assert.equal(folderContents(stranger), before);
});

for (const [replicas, needed] of [
  [1, 1],
  [2, 1],
  [3, 2],
]) {
  test(`a majority of a store with ${replicas} replicas takes ${needed} of them`, () =>
    inGroup(1 + replicas, {}, async (group, _, ...others) => {
      const { docs } = group;
      for (const { inbox } of others.slice(needed - 1)) inbox.shut();
      const write = docs.upsert('key', 1, DURABLE);
      assert.ok(await group.holdsUp(write));
      others[needed - 1].inbox.open();
      await write;
    }));
}

for (const [options, valve] of [
  [{ durabilityReplicateTo: 2 }, 'inbox'],
  [{ durabilityPersistTo: 3 }, 'syncs'],
]) {
  test(`${Object.keys(options)} waits for more than a majority if it is told to`, () =>
    inGroup(3, {}, async (group, _, replica) => {
      const { docs } = group;
      replica[valve].shut();
      await docs.upsert('fewer', 1, { durabilityReplicateTo: 1, durabilityPersistTo: 2 });
      const write = docs.upsert('key', 1, options);
      assert.ok(await group.holdsUp(write));
      replica[valve].open();
      await write;
      const tooMany = docs.upsert('key', 2, { durabilityReplicateTo: 3 });
      await rejects(tooMany, DurabilityImpossibleError, 'DURABILITY_IMPOSSIBLE', 'only 2');
    }));
}

for (const [part, isCompacted] of [
  ['value', false],
  ['value', true],
  ['key', false],
  ['key', true],
]) {
  test(`an active copy answers although it was opened with a damaged ${part} in ${isCompacted ? 'a segment' : 'its log'}`, () =>
    inGroup(2, { cacheBytes: 0 }, async (group, active) => {
      await group.docs.upsert('key', { qty: 1 }, DURABLE);
      if (isCompacted) await group.bucket.compact();
      await active.stop();
      const { name, valueAt, offset, headerLength } = layoutOf(active.dir).lastOf('key');
      flipByte(join(active.dir, name), part === 'value' ? valueAt : offset + headerLength);
      await group.open(active);
      await group.settle();
      const { docs } = group;
      assert.equal((await docs.get('key')).content, { qty: 1 });
      const found = await docs.lookupInAnyReplica('key', [LookupInSpec.get('qty')]);
      assert.is(found.content[0].value, 1);
    }));
}

for (const isCompacted of [false, true]) {
  test(`salvage commits open prepares${isCompacted ? ', compacted,' : ''} and leaves aborted ones out`, () =>
    inGroup(2, {}, async (group, active, replica) => {
      const { bucket, docs } = group;
      for (const key of ['changed', 'removed', 'kept']) await docs.upsert(key, 1, DURABLE);
      replica.inbox.shut();
      const batch = bucket.batch().upsert(docs, 'never', 2).remove(docs, 'kept');
      const aborted = batch.commit({ ...DURABLE, timeout: 1 });
      await rejects(aborted, DurabilityAmbiguousError, 'DURABILITY_AMBIGUOUS', 'aborted');
      const writes = Promise.all([
        docs.upsert('changed', 22, DURABLE),
        docs.insert('added', 3, DURABLE),
        docs.remove('removed', DURABLE),
      ]);
      assert.ok(await group.holdsUp(writes));
      if (isCompacted) await bucket.compact();
      const image = crashImage(active);
      replica.inbox.open();
      await writes;

      await assertSound(image, 3);
      const { documents } = await salvage(image);
      assert.equal([...documents].map(([id, { body }]) => `${id.split('/')[1]}=${body}`).sort(), [
        'added=3',
        'changed=22',
        'kept=1',
      ]);
      if (isCompacted) return;
      const types = new Set();
      for await (const { type } of inspectFile(nodeDisk, join(image, layoutOf(image).logs.at(-1))))
        types.add(type);
      for (const type of ['prepared-mutation', 'prepared-deletion', 'abort'])
        assert.ok(types.has(type), type);
    }));
}

test('bad replicas are refused before anything is created', async () => {
  const dir = storePath();
  const address = 'settle://127.0.0.1:1';
  // With no secret, even an address that passed by mistake would not be dialled.
  for (const [replicas, message, more] of [
    [storePath(), 'an array'],
    [range(4).map(storePath), 'at most 3'],
    [[7], 'settle://host:port'],
    [['127.0.0.1:1'], 'settle://host:port'],
    [['[::1]:1'], 'settle://host:port'],
    [['127.0.0.1:1/'], 'settle://host:port'],
    [['//127.0.0.1:1'], 'settle://host:port'],
    [[':1'], 'settle://host:port'],
    [Array(1), 'settle://host:port'],
    [[` ${address}`], 'SETTLEDB_REPLICA_SECRET'],
    [['settles://127.0.0.1:1'], 'replicaTls is not valid', { replicaTls: { ca: 7 } }],
    [['http://127.0.0.1:1'], 'settle://host:port'],
    [['settle://127.0.0.1'], 'settle://host:port'],
    [[`${address}/path`], 'settle://host:port'],
    [['settle://me:word@127.0.0.1:1'], 'no credentials'],
    [[dir], 'of its own'],
    [[join(dir, 'inner')], 'inside another'],
    [[address], 'SETTLEDB_REPLICA_SECRET'],
    [[address], 'write settles://', { replicaTls: {} }],
  ]) {
    const opening = open(dir, { replicas, replicaSecret: '', ...more });
    await rejects(opening, InvalidArgumentError, 'INVALID_ARGUMENT', message);
  }
  assert.not.ok(existsSync(dir));
});

test.run();
