// Corners of failover that the order of events decides.
import { cpSync, renameSync, rmSync } from 'node:fs';
import { DurabilityLevel, ReplicationError } from 'settledb';
import { test } from 'uvu';
import * as assert from 'uvu/assert';
import { compareRanks, rankOf } from '../../dist/engine/replication/position.js';
import { Failpoint, onReaching } from '../../dist/wal/tasks/failpoints.js';
import { inGroup } from '../support/replica-group.js';
import { eventually } from '../support/stall.js';
import { range, rejects, storePath } from '../support/store.js';

const { Majority, PersistToMajority } = DurabilityLevel;

test('a folder that was the active copy is not promoted while the others are silent', () =>
  inGroup(3, {}, async (group, old, ...others) => {
    await group.settle();
    for (const copy of [old, ...others]) await copy.stop();
    await rejects(group.promote(old), ReplicationError, 'REPLICATION', 'did not answer');
  }));

test('a copy that has heard of later collections does not outrank one with more writes', () => {
  const logs = [{ uuids: [1], seqnos: [0], epochs: [1], restarts: [0] }];
  const rank = (seqno, uid) => rankOf({ logs, highSeqnos: [seqno], catalog: { uid } });
  assert.ok(compareRanks(rank(6, 0), rank(5, 3)) > 0);
  assert.ok(compareRanks(rank(6, 1), rank(6, 0)) > 0);
});

test('a batch found unfinished at a restart is not committed in part', () =>
  inGroup(2, {}, async (group, active, replica) => {
    const { bucket, docs } = group;
    const keys = range(12).map((index) => `key${index}`);
    await docs.upsert('first', 0, { durabilityLevel: PersistToMajority });
    replica.inbox.shut();
    replica.syncs.shut();
    const batch = bucket.batch();
    for (const key of keys) batch.upsert(docs, key, 1);
    const writes = [
      docs.upsert('ahead', 1, { durabilityLevel: PersistToMajority }),
      batch.commit({ durabilityLevel: Majority }),
    ];
    await eventually(() => bucket.stats().replicas[0].lagRecords >= 13, 'they are prepared');
    const images = [active, replica].map(({ dir }) => {
      const image = storePath();
      cpSync(dir, image, { recursive: true });
      return image;
    });
    replica.inbox.open();
    replica.syncs.open();
    await Promise.all(writes);
    for (const [index, copy] of [active, replica].entries()) {
      await copy.stop();
      rmSync(copy.dir, { recursive: true });
      renameSync(images[index], copy.dir);
    }

    await group.open(active);
    const countShown = async () => {
      const outcomes = await Promise.allSettled(keys.map((key) => group.docs.get(key)));
      return outcomes.filter(({ status }) => status === 'fulfilled').length;
    };
    replica.serve();
    await replica.node.prepare();
    replica.syncs.shut();
    await group.settle();
    assert.is(await countShown(), 0);
    replica.syncs.open();
    await eventually(async () => (await countShown()) === keys.length, 'it is committed');
  }));

test('a replica counts a collection in full after a failover has undone its drop', () =>
  inGroup(3, {}, async (group, old, ahead, heir) => {
    await group.bucket.collections().createCollection('orders', '_default');
    for (const index of range(5)) await group.bucket.collection('orders').upsert(`${index}`, 1);
    await group.settle();
    await heir.stop();
    await group.bucket.collections().dropCollection('orders', '_default');
    await group.settle();
    const { store } = ahead.node;
    let compacted;
    const goOn = await new Promise((reached) => {
      const disarm = onReaching(Failpoint.DropRelease, () => (disarm(), new Promise(reached)));
      compacted = store.compact({});
    });

    await old.stop();
    await group.promote(heir, { replicas: [], force: true });
    await heir.stop();
    await group.open(heir);
    await group.settle();
    goOn();
    await compacted;
    assert.is(store.stats({}).collections.find(({ name }) => name === 'orders').documents, 5);
  }));

test('a replica is left no open prepare by a collection that was dropped while it was away', () =>
  inGroup(3, {}, async (group, _active, away, other) => {
    const { bucket } = group;
    const preparedBytes = () => away.node.store.prepares.openBytes;
    await bucket.collections().createCollection('orders', '_default');
    await group.settle();
    for (const { syncs } of [away, other]) syncs.shut();
    const orders = bucket.collection('orders');
    const writing = orders.upsert('one', 1, { durabilityLevel: PersistToMajority });
    await eventually(() => preparedBytes() > 0, 'it has the prepare');
    await away.stop();
    other.syncs.open();
    await writing;
    // The last record of the key then bears no sign of the prepare.
    await orders.upsert('one', 2);
    await bucket.collections().dropCollection('orders', '_default');
    await bucket.compact();

    away.serve();
    await group.settle();
    // Once promoted it would end the prepare, and the others would take that off a count of none.
    assert.is(preparedBytes(), 0);
  }));

test.run();
