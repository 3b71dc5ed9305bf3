// No failover, fence or power cut loses an acknowledged write without a word, or shows a stale one.
import { existsSync, readdirSync, readFileSync, rmSync, statSync } from 'node:fs';
import { dirname, join } from 'node:path';
import {
  DurabilityAmbiguousError,
  DurabilityImpossibleError,
  DurabilityLevel,
  FencedError,
  MutateInSpec,
  NotActiveError,
  open,
  RangeScan,
  ReplicationError,
} from 'settledb';
import { test } from 'uvu';
import * as assert from 'uvu/assert';
import { settledb, succeeds } from '../support/cli-in-process.js';
import { flipByte, layoutOf } from '../support/damage.js';
import { crashImage, inGroup, restore } from '../support/replica-group.js';
import { eventually, isPending } from '../support/stall.js';
import { folderContents, inStore, noise, range, rejects, storePath } from '../support/store.js';

const { Majority, PersistToMajority } = DurabilityLevel;
const MAJORITY = { durabilityLevel: Majority };
const DURABLE = { durabilityLevel: PersistToMajority };

const contentOf = async (docs, key) => (await docs.get(key)).content;
const rollbacksIn = ({ errors }) => errors.filter(({ code }) => code === 'ROLLBACK');
const isFenced = (call) => rejects(call, FencedError, 'FENCED', '--read-fenced');

/** The lines of a copy's set-aside files of one kind. */
function setAsideIn({ dir }, kind) {
  const folder = join(dir, 'set-aside');
  return (existsSync(folder) ? readdirSync(folder) : [])
    .filter((name) => name.endsWith(`-${kind}.jsonl`))
    .flatMap((name) => readFileSync(join(folder, name), 'utf8').trimEnd().split('\n'))
    .map((line) => JSON.parse(line));
}

/** Leaves every copy stopped, and the writes of `work` on all but `behind`. */
async function writeWithout(group, behind, work) {
  await group.docs.upsert('shared', 0, DURABLE);
  await group.settle();
  await behind.stop();
  await work(group.docs);
  await group.settle();
  for (const copy of group.copies) await copy.stop();
}

/** Promotes `heir` without asking `old`, which then comes back as its replica. */
async function rejoin(group, old, heir) {
  await group.promote(heir, { replicas: [] });
  await heir.stop();
  old.serve();
  await group.open(heir);
  await group.settle();
}

/** Leaves every copy stopped, and the active one as a power cut would: without the writes of `work`. */
async function losePower(group, work) {
  const [active, ...replicas] = group.copies;
  await group.bucket.persisted();
  active.syncs.shut();
  const image = crashImage(active);
  await work(group.docs);
  await group.settle();
  for (const replica of replicas) await replica.stop();
  await restore(active, image);
}

test('a promotion below a quorum is refused, and one that names too few changes nothing', () =>
  inGroup(3, {}, async (group, _, heir, other) => {
    await writeWithout(group, heir, (docs) => docs.upsert('key', 1, DURABLE));
    const before = folderContents(heir.dir);
    for (const replicas of [undefined, []]) {
      const promoting = group.promote(heir, { replicas });
      await rejects(promoting, ReplicationError, 'REPLICATION', "1 of the store's 3 copies");
    }
    const { code, stderr } = await settledb(['promote', heir.dir]);
    assert.is(code, 1);
    assert.match(stderr, '--force');
    assert.equal(folderContents(heir.dir), before);

    const withNewFolders = group.promote(heir, { replicas: [storePath(), storePath()] });
    await rejects(withNewFolders, ReplicationError, 'REPLICATION', 'are empty');
    other.serve();
    await group.promote(heir);
    assert.is(await contentOf(group.docs, 'key'), 1);
  }));

test('a forced promotion warns, and goes ahead', () =>
  inGroup(3, {}, async (group, _, heir) => {
    await writeWithout(group, heir, () => undefined);
    const { code, stderr } = await settledb(['promote', heir.dir, '--force']);
    assert.is(code, 0);
    assert.match(stderr, "heard from 1 of the store's 3 copies");
    await inStore(heir.dir, async (_, docs) => assert.is(await contentOf(docs, 'shared'), 0));
  }));

for (const isCompacted of [false, true]) {
  test(`a rollback${isCompacted ? ' after compaction' : ''} sets writes aside for import, and says so`, () =>
    inGroup(2, {}, async (group, old, heir) => {
      const values = { text: 'say "hi"\n', bytes: noise(300), long: { a: 'a'.repeat(5000) } };
      await group.docs.upsert('removed', 1);
      await writeWithout(group, heir, async (docs) => {
        await docs.upsert('text', 'superseded');
        for (const [key, value] of Object.entries(values)) await docs.upsert(key, value);
        await docs.remove('removed');
        await group.bucket.collections().createCollection('orders', '_default');
        const orders = group.bucket.collection('orders');
        await orders.upsert('order', {}, { expiry: 1000 });
        const specs = [MutateInSpec.upsert('by', 'me', { xattr: true })];
        await orders.mutateIn('order', specs, { preserveExpiry: true });
        if (isCompacted) await group.bucket.compact();
      });
      const [exported] = (await succeeds(['export', old.dir])).match(/^.*"key":"order".*$/m);
      await rejoin(group, old, heir);

      const keys = setAsideIn(old, 'documents').map(({ key }) => key);
      assert.equal(keys.sort(), ['bytes', 'long', 'order', 'text']);
      assert.equal(setAsideIn(old, 'removals'), [
        { collection: '_default._default', key: 'removed' },
      ]);
      const { health, replicas } = group.bucket.stats();
      const files = replicas[0].setAside;
      assert.equal([health.state, health.error.files], ['degraded', files]);
      assert.equal(rollbacksIn(group), [health.error]);
      assert.equal(
        [dirname(files[0]), ...files].map((path) => statSync(path).mode & 0o777),
        [0o700, 0o600, 0o600],
      );

      await heir.stop();
      await succeeds(['import', heir.dir, files[0]]);
      assert.match(await succeeds(['export', heir.dir]), exported);
      await group.open(heir);
      for (const [key, value] of Object.entries(values))
        assert.equal(await contentOf(group.docs, key), value);
      assert.is(group.bucket.stats().health.state, 'degraded');
      rmSync(dirname(files[0]), { recursive: true });
      await eventually(() => group.bucket.stats().health.state === 'ok', 'it is well again');
    }));
}

test('a rollback sets a removal aside even when its tombstone has been purged', () =>
  inGroup(2, { purgeInterval: 0 }, async (group, old, heir) => {
    await writeWithout(group, heir, async (docs) => {
      await docs.remove('shared');
      // The last record of a vBucket is never purged.
      await Promise.all(range(20).map((index) => docs.upsert(`key${index}`, 1)));
      await group.bucket.compact();
      assert.is(group.bucket.stats().tombstones, 0);
    });
    await rejoin(group, old, heir);
    assert.equal(setAsideIn(old, 'removals'), [{ collection: '_default._default', key: 'shared' }]);
  }));

test('a rollback keeps the bytes of a damaged write, and is not held up by it', () =>
  inGroup(2, {}, async (group, old, heir) => {
    await writeWithout(group, heir, (docs) => docs.upsert('key', 'a value'));
    const { name, valueAt } = layoutOf(old.dir).lastOf('key');
    flipByte(join(old.dir, name), valueAt);
    await rejoin(group, old, heir);
    const [{ key, record }] = setAsideIn(old, 'damaged');
    assert.is(key, 'key');
    assert.ok(Buffer.from(record, 'base64').includes(' value'));
  }));

for (const call of ['sync', 'syncDirectory']) {
  test(`no rollback happens until the ${call} of what it sets aside has succeeded`, () =>
    inGroup(2, {}, async (group, old, heir) => {
      await writeWithout(group, heir, (docs) => docs.upsert('key', 1));
      const { disk } = old.runtime;
      const healthy = { ...disk };
      const paths = new Map();
      disk.open = (path, ...rest) => {
        const fd = healthy.open(path, ...rest);
        paths.set(fd, path);
        return fd;
      };
      disk[call] = (target) =>
        (paths.get(target) ?? target).includes('set-aside')
          ? Promise.reject(Object.assign(new Error('EIO'), { code: 'EIO', syscall: 'fsync' }))
          : healthy[call](target);
      await group.promote(heir, { replicas: [] });
      await heir.stop();
      old.serve();
      const bucket = await group.open(heir);
      await eventually(() => /EIO/.test(bucket.stats().replicas[0].error), 'it has failed');
      assert.is(old.node.store.stats({}).documents, 2);

      Object.assign(disk, healthy);
      await group.settle();
      assert.is(old.node.store.stats({}).documents, 1);
      assert.is(setAsideIn(old, 'documents').length, 1);
    }));
}

test('a fenced copy refuses every read and write, and every later open', () =>
  inGroup(3, {}, async (group, old, heir) => {
    const { bucket, docs } = group;
    await docs.upsert('key', 'old', DURABLE);
    await docs.get('key');
    const following = bucket.changes({ since: 'now', follow: true }).next();
    following.catch(() => undefined);
    await group.promote(heir);
    await group.docs.upsert('key', 'new', DURABLE);
    await eventually(() => bucket.stats().health.state === 'failed', 'it has met the fence');

    await isFenced(docs.get('key'));
    await isFenced(docs.exists('key'));
    await isFenced(docs.getAnyReplica('key'));
    await isFenced((async () => docs.scan(new RangeScan()))());
    await isFenced(bucket.changes().next());
    await isFenced(following);
    await isFenced(bucket.backup(storePath()));
    await isFenced(docs.upsert('key', 'stale'));
    await old.stop();
    for (const replicas of [undefined, []]) await isFenced(open(old.dir, { replicas }));
  }));

test('a fenced copy that has been made a replica is refused as one', () =>
  inGroup(2, {}, async (group, old, heir) => {
    await old.stop();
    await group.promote(heir, { replicas: [] });
    await heir.stop();
    await isFenced(open(old.dir, { replicas: [heir.dir] }));
    old.serve();
    await old.node.prepare({ demotes: true });
    await old.stop();
    await rejects(open(old.dir), NotActiveError, 'NOT_ACTIVE', 'is a replica');
  }));

test('a fence that is met at open is stored, and the copy can be read out on purpose', () =>
  inGroup(2, {}, async (group, old, heir) => {
    await writeWithout(group, heir, (docs) => docs.upsert('own', 1));
    await group.promote(heir, { replicas: [] });
    await heir.stop();
    await isFenced(open(old.dir, { replicas: [heir.dir] }));
    assert.match((await settledb(['export', old.dir])).stderr, '--read-fenced');

    assert.match(await succeeds(['export', old.dir, '--read-fenced']), '"key":"own"');
    const [backup, salvaged] = range(2).map(storePath);
    await succeeds(['backup', old.dir, backup, '--read-fenced']);
    await succeeds(['salvage', old.dir, salvaged]);
    for (const dir of [backup, salvaged])
      await inStore(dir, async (_, docs) => assert.is(await contentOf(docs, 'own'), 1));
    const readOnly = async (_, docs) => {
      assert.is(await contentOf(docs, 'own'), 1);
      await isFenced(docs.upsert('own', 2));
    };
    await inStore(old.dir, readOnly, { readFenced: true, onError() {} });

    const alone = group.promote(old, { replicas: [] });
    await rejects(alone, ReplicationError, 'REPLICATION', 'must hear from 2');
    await group.promote(old, { replicas: [heir.dir] });
    await group.docs.upsert('again', 1, DURABLE);
  }));

const CATALOG_CHANGES = {
  createScope: (manager, options) => manager.createScope('new', options),
  dropScope: (manager, options) => manager.dropScope('shop', options),
  createCollection: (manager, options) => manager.createCollection('new', 'shop', {}, options),
  updateCollection: (manager, options) =>
    manager.updateCollection('orders', 'shop', { maxExpiry: 9 }, options),
  dropCollection: (manager, options) => manager.dropCollection('orders', 'shop', options),
};
const DURABLE_SHOP = { ...DURABLE, collections: ['shop.orders'] };

for (const [name, change] of Object.entries(CATALOG_CHANGES)) {
  test(`${name} meets the store's level, or is refused`, () =>
    inGroup(2, DURABLE_SHOP, async (group, active, replica) => {
      const manager = group.bucket.collections();
      const before = await manager.getAllScopes();
      await replica.stop();
      await group.settle();
      await rejects(change(manager), DurabilityImpossibleError, 'DURABILITY_IMPOSSIBLE', '0 can');
      assert.equal(await manager.getAllScopes(), before);

      replica.serve();
      await group.settle();
      replica.syncs.shut();
      const changing = change(manager);
      await eventually(() => group.bucket.stats().replicas[0].lagRecords > 0, 'it is logged');
      await group.bucket.persisted();
      assert.ok(await isPending(changing));
      replica.syncs.open();
      await changing;
      const after = await manager.getAllScopes();
      assert.not.equal(after, before);
      await restore(replica, crashImage(replica));
      await active.stop();
      await group.promote(replica, { replicas: [], collections: [] });
      assert.equal(await group.bucket.collections().getAllScopes(), after);
    }));
}

test('a change to collections that no replica confirms in time is ambiguous', () =>
  inGroup(2, DURABLE_SHOP, async (group, _, replica) => {
    replica.inbox.shut();
    const dropping = CATALOG_CHANGES.dropCollection(group.bucket.collections(), { timeout: 1 });
    await rejects(dropping, DurabilityAmbiguousError, 'DURABILITY_AMBIGUOUS', 'could undo it');
  }));

const REOPENINGS = {
  'at once': () => undefined,
  'when a replica has compacted them': async (_, replica) => {
    await replica.node.prepare();
    await replica.node.store.compact({});
  },
  'after an open that only read': (active) =>
    inStore(active.dir, (_, docs) => docs.scan(new RangeScan())),
};
for (const [name, meanwhile] of Object.entries(REOPENINGS)) {
  test(`an active copy that lost power takes its writes from a replica, ${name}`, () =>
    inGroup(3, {}, async (group, active, ahead, behind) => {
      await group.docs.upsert('removed', 1, DURABLE);
      await group.settle();
      await behind.stop();
      let written;
      await losePower(group, async (docs) => {
        written = await docs.upsert('key', 'kept', MAJORITY);
        await docs.remove('removed', MAJORITY);
      });
      for (const replica of [ahead, behind]) replica.serve();
      await meanwhile(active, ahead);

      await group.open(active);
      assert.equal(
        (await group.docs.scan(new RangeScan())).map(({ id, cas }) => [id, cas]),
        [['key', written.cas]],
      );
      await group.docs.upsert('after', 1, DURABLE);
      await group.settle();
      const copies = await group.docs.getAllReplicas('key');
      assert.equal(
        copies.map(({ content }) => content),
        ['kept', 'kept', 'kept'],
      );
      assert.is(group.bucket.stats().health.state, 'ok');
    }));
}

test('a promotion takes those writes too, though the reopened copy has the newer branch', () =>
  inGroup(2, {}, async (group, active, replica) => {
    await group.docs.upsert('first', 1, DURABLE);
    await losePower(group, (docs) => docs.upsert('key', 'kept', MAJORITY));
    await inStore(active.dir, () => undefined);
    await group.promote(replica, { replicas: [active.dir] });
    assert.is(await contentOf(group.docs, 'key'), 'kept');
  }));

test('a replica that was down at the reopening sets those writes aside, and the store says so', () =>
  inGroup(2, {}, async (group, active, replica) => {
    await group.docs.upsert('first', 1, DURABLE);
    await losePower(group, (docs) => docs.upsert('key', { qty: 1 }, MAJORITY));
    await group.open(active);
    await group.docs.upsert('meanwhile', 1);
    replica.serve();
    await group.settle();
    assert.equal(
      setAsideIn(replica, 'documents').map(({ key, text }) => [key, text]),
      [['key', '{"qty":1}']],
    );
    assert.is(group.bucket.stats().health.state, 'degraded');
    assert.is(rollbacksIn(group).length, 1);
  }));

test('a restored backup learns from a replica how many copies a promotion must hear from', () =>
  inGroup(3, {}, async (group, active, behind, ahead) => {
    const backup = storePath();
    await group.bucket.backup(backup);
    await group.docs.upsert('first', 1, DURABLE);
    await writeWithout(group, behind, (docs) => docs.upsert('key', 1, DURABLE));
    await restore(active, backup);
    for (const replica of [behind, ahead]) replica.serve();
    for (const _ of range(2)) {
      const promoting = group.promote(active, { replicas: [behind.address] });
      await rejects(promoting, ReplicationError, 'REPLICATION', "1 of the store's 3 copies");
    }
    await group.promote(active);
    assert.is(await contentOf(group.docs, 'key'), 1);
  }));

test('a replica follows its active copy down to fewer copies', () =>
  inGroup(3, {}, async (group, active, heir) => {
    await active.stop();
    await group.open(active, { replicas: [heir.address] });
    await group.docs.upsert('key', 1, DURABLE);
    await active.stop();
    await group.promote(heir, { replicas: [] });
    assert.is(await contentOf(group.docs, 'key'), 1);
  }));

test('set-aside writes can be imported into a store whose every write is durable', () =>
  inGroup(2, {}, async (group, old, heir) => {
    await writeWithout(group, heir, (docs) => docs.upsert('key', 1));
    await rejoin(group, old, heir);
    const [file] = group.bucket.stats().replicas[0].setAside;
    await heir.stop();
    await group.open(heir, DURABLE);
    for (const copy of group.copies) await copy.stop();
    await succeeds(['import', heir.dir, file, '--replica', old.dir]);
    await group.promote(old, { replicas: [] });
    assert.is(await contentOf(group.docs, 'key'), 1);
  }));

test('set-aside files do not hold back the tombstone of a document that a read finds expired', () =>
  inGroup(2, {}, async (group, old, heir) => {
    await writeWithout(group, heir, (docs) => docs.upsert('key', 1));
    const { clock } = heir.runtime;
    let aheadMs = 0;
    heir.runtime.clock = { ...clock, now: () => clock.now() + aheadMs };
    await rejoin(group, old, heir);
    await group.docs.upsert('brief', 1, { expiry: 5 });
    aheadMs = 10_000;
    assert.is((await group.docs.exists('brief')).exists, false);
    aheadMs = 0;
    await group.docs.upsert('later', 1, DURABLE);
    assert.is(group.bucket.stats().tombstones, 1);
  }));

for (const hasCrashed of [false, true]) {
  test(`a fence that a full disk cannot store still holds${hasCrashed ? ' after a crash' : ''}`, () =>
    inGroup(2, {}, async (group, old, heir) => {
      await group.docs.upsert('key', 1, DURABLE);
      if (hasCrashed) await restore(old, crashImage(old));
      await old.stop();
      await group.promote(heir, { replicas: [] });
      await heir.stop();
      heir.serve();
      const { disk } = old.runtime;
      const { rename } = disk;
      const { dial } = group.network;
      const full = Object.assign(new Error('ENOSPC'), { code: 'ENOSPC', syscall: 'rename' });
      group.network.dial = (endpoint) => {
        disk.rename = () => Promise.reject(full);
        return dial(endpoint);
      };
      await group.open(old, { readFenced: true });
      disk.rename = rename;
      assert.is(await contentOf(group.docs, 'key'), 1);
      await isFenced(group.docs.upsert('key', 2));
      assert.ok(group.errors.some(({ code }) => code === 'DISK_FULL'));
    }));
}

test.run();
