// A durable write with replicas is a prepare and a commit, and its value is logged and sent once.
import { readdirSync, readFileSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { setImmediate, setTimeout } from 'node:timers/promises';
import { CorruptionError, DurabilityLevel } from 'settledb';
import { test } from 'uvu';
import * as assert from 'uvu/assert';
import { Failpoint, onReaching } from '../../dist/wal/tasks/failpoints.js';
import { settledb, succeeds } from '../support/cli-in-process.js';
import { crashImage, inGroup } from '../support/replica-group.js';
import { eventually } from '../support/stall.js';
import { checkpoint, inStore, noise, range, rejects, storePath } from '../support/store.js';

const MAJORITY = { durabilityLevel: DurabilityLevel.Majority };
const DURABLE = { durabilityLevel: DurabilityLevel.PersistToMajority };
const ALONE = { replicas: [] };
/** Around the lengths at which a value is worth borrowing, stays in the log, and is written off the thread. */
const LENGTHS = [1, 8, 9, 300, 2047, 2048, 70_000, 1_200_000];

const logsOf = (dir) =>
  readdirSync(dir, { recursive: true })
    .filter((name) => name.endsWith('.log'))
    .map((name) => join(dir, name));

function timesIn(buffers, value) {
  const bytes = Buffer.concat(buffers);
  let times = 0;
  for (let at = -1; (at = bytes.indexOf(value, at + 1)) !== -1;) times++;
  return times;
}

const timesLogged = ({ dir }, value) =>
  timesIn(
    logsOf(dir).map((path) => readFileSync(path)),
    value,
  );

/** The records that any source sends during `work`. */
async function sentDuring(work) {
  const sent = [];
  const stop = onReaching(Failpoint.PeerSend, ({ message: { records } }) => {
    if (records) sent.push(records.records);
  });
  await work().finally(stop);
  return sent;
}

async function assertHas(bucket, expected) {
  const docs = bucket.defaultCollection();
  const fed = new Map();
  for await (const { key, content } of bucket.changes()) fed.set(key, content);
  for (const [key, value] of expected) {
    // The second read may come from the cache.
    for (const _ of range(2)) assert.ok(value.equals((await docs.get(key)).content), key);
    assert.ok(value.equals(fed.get(key)), `${key} in the feed`);
  }
}

/** Through a salvage, recovery, a backup, a checkpoint and a reopen. */
async function assertKeeps(dir, expected) {
  const [backup, salvaged] = [storePath(), storePath()];
  await succeeds(['verify', dir]);
  await succeeds(['salvage', dir, salvaged]);
  await inStore(
    dir,
    async (bucket) => {
      await assertHas(bucket, expected);
      await bucket.backup(backup);
      await checkpoint(bucket);
      await assertHas(bucket, expected);
    },
    { ...ALONE, onError: assert.unreachable },
  );
  for (const each of [dir, backup, salvaged])
    await inStore(each, (bucket) => assertHas(bucket, expected), ALONE);
}

async function assertReplicaKeeps(group, replica, expected) {
  await group.settle();
  await group.copies[0].stop();
  await assertHas(await group.promote(replica, { ...ALONE, force: true }), expected);
  await replica.stop();
  await assertKeeps(replica.dir, expected);
}

test('each copy logs a value once, it is sent once, and every reader finds it', () =>
  inGroup(2, {}, async (group, active, replica) => {
    const values = new Map(LENGTHS.map((length) => [`k${length}`, noise(length, length)]));
    await group.settle();
    const sent = await sentDuring(async () => {
      for (const [key, value] of values) await group.docs.upsert(key, value, DURABLE);
      await group.settle();
    });
    for (const value of [...values.values()].filter(({ length }) => length > 8)) {
      const times = [timesLogged(active, value), timesIn(sent, value), timesLogged(replica, value)];
      assert.equal(times, [1, 1, 1], `${value.length} bytes`);
    }
    await assertHas(group.bucket, values);
    assert.ok(values.get('k300').equals((await group.docs.getAllReplicas('k300')).at(-1).content));
    await assertKeeps(crashImage(active), values);
    await assertReplicaKeeps(group, replica, values);
  }));

test('a replica that catches up gets each value once, even if it has only the prepare', () =>
  inGroup(3, {}, async (group, _active, quick, late) => {
    const values = new Map(range(2).map((index) => [`k${index}`, noise(500, index)]));
    await group.settle();
    // Both have the first prepare, but neither is heard until one of them has gone.
    quick.syncs.shut();
    late.syncs.shut();
    const first = group.docs.upsert('k0', values.get('k0'), DURABLE);
    await eventually(() => timesLogged(late, values.get('k0')) === 1, 'the prepare has come');
    late.inbox.shut();
    quick.syncs.open();
    await first;
    late.syncs.open();
    await late.node.close();
    await late.stop();
    await group.docs.upsert('k1', values.get('k1'), DURABLE);
    await group.settle();
    const sent = await sentDuring(async () => {
      late.serve();
      await group.settle();
    });
    for (const value of values.values()) assert.is(timesIn(sent, value), 1);
    assert.is(timesLogged(late, values.get('k1')), 1);
    await assertReplicaKeeps(group, late, values);
  }));

test('a commit in a later generation than its prepare carries its value, which is not sent again', () =>
  inGroup(2, {}, async (group, active, replica) => {
    const values = new Map([300, 5000].map((length) => [`k${length}`, noise(length)]));
    await group.settle();
    const sent = await sentDuring(async () => {
      replica.inbox.shut();
      const writes = [...values].map(([key, value]) => group.docs.upsert(key, value, MAJORITY));
      await eventually(() => timesLogged(active, values.get('k5000')) === 1, 'it is prepared');
      await checkpoint(group.bucket);
      replica.inbox.open();
      await Promise.all(writes);
      await group.settle();
    });
    assert.is(timesIn(sent, values.get('k5000')), 1);
    await assertKeeps(crashImage(active), values);
    await assertReplicaKeeps(group, replica, values);
  }));

test('overlapping writes survive changes of generation, and a crash at any point', () =>
  inGroup(2, { maxLogBytes: 1 << 20 }, async (group, active, replica) => {
    const values = new Map();
    const images = [];
    await group.settle();
    const writer = async (number) => {
      for (const step of range(40)) {
        const key = `k${number}-${step}`;
        const value = noise([40, 900, 3000, 20_000][(number + step) % 4], key);
        await group.docs.upsert(key, value, number % 2 === 0 ? DURABLE : MAJORITY);
        values.set(key, value);
        // Until the first checkpoint, no file changes while it is being copied.
        if (values.size < 30 && values.size % 9 === 0)
          images.push([crashImage(active), new Map(values)]);
      }
    };
    await Promise.all(range(8).map(writer));
    assert.ok(group.bucket.stats().log.checkpoints > 0);
    await assertHas(group.bucket, values);
    await assertReplicaKeeps(group, replica, values);
    for (const [image, written] of images) await assertKeeps(image, written);
    await assertKeeps(active.dir, values);
    assert.equal(group.errors, []);
  }));

test('a commit that is staged when its generation is sealed still goes to that generation', () =>
  inGroup(2, {}, async (group, active, replica) => {
    const value = noise(300);
    await group.settle();
    replica.inbox.shut();
    const durable = group.docs.upsert('k', value, MAJORITY);
    await eventually(() => timesLogged(active, value) === 1, 'it is prepared');
    // The commit is staged behind a long write, which ends only once the next generation is ready.
    const { disk } = active.runtime;
    const { writeAsync } = disk;
    let release;
    const released = new Promise((resolve) => (release = resolve));
    disk.writeAsync = (fd, bytes, ...rest) =>
      (bytes.length > 1e6 ? released : Promise.resolve()).then(() =>
        writeAsync(fd, bytes, ...rest),
      );
    const long = group.docs.upsert('long', noise(1_200_000, 1));
    await setImmediate();
    replica.inbox.open();
    await group.settle();
    const checkpointed = checkpoint(group.bucket);
    await eventually(() => logsOf(active.dir).length === 2, 'the next generation is there');
    await setTimeout(100);
    release();
    await Promise.all([durable, long, checkpointed]);
    await assertHas(group.bucket, [['k', value]]);
    await active.stop();
    await assertKeeps(active.dir, [['k', value]]);
  }));

for (const length of [300, 5000]) {
  test(`damage to a prepare's ${length} bytes is damage to its commit, also after recovery has moved them`, () =>
    inGroup(2, {}, async (group, active) => {
      const value = noise(length);
      await group.settle();
      await group.docs.upsert('hurt', value, DURABLE);
      const image = crashImage(active);
      const [path] = logsOf(image);
      const bytes = readFileSync(path);
      bytes[bytes.indexOf(value) + length - 1] ^= 1;
      writeFileSync(path, bytes);
      const { code, stdout } = await settledb(['verify', image]);
      assert.is(code, 4);
      assert.match(stdout, 'hurt');
      const isDamaged = (call) =>
        rejects(call, CorruptionError, 'CORRUPTION', 'bad value checksum');
      await inStore(
        image,
        async (bucket, docs) => {
          for (const _ of ['in the log', 'in a segment']) {
            await isDamaged(docs.get('hurt'));
            await isDamaged(bucket.changes().next());
            await isDamaged(bucket.backup(storePath()));
            await checkpoint(bucket);
          }
          await docs.upsert('hurt', 1);
          assert.is((await docs.get('hurt')).content, 1);
        },
        { ...ALONE, onError() {} },
      );
    }));
}

test.run();
