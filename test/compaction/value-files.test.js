// Large values, which stay where the log has them until no segment points at them.
import { DiskFullError } from 'settledb';
import { suite } from 'uvu';
import * as assert from 'uvu/assert';
import { nodeDisk } from '../../dist/wal/io/node-disk.js';
import { copyOf } from '../support/damage.js';
import { bytesIn, Failpoint, inRig, systemError } from '../support/rigged.js';
import { eventually } from '../support/stall.js';
import { checkpoint, inStore, noise, range, storePath } from '../support/store.js';
import { filesHolding } from '../support/stored-files.js';

const test = suite('value files');

const BYTES = 20_000;
const ALL = range(40);
const EVEN = ALL.filter((n) => n % 2 === 0);
const AUTOMATIC = { vbuckets: 2, maxLogBytes: 1 << 20, cacheBytes: 1 << 16 };
const MANUAL = { ...AUTOMATIC, compactionThreshold: 1 };

const valueOf = (n, version) => noise(BYTES, `${n}/${version}`);
const put = (docs, numbers, version) =>
  Promise.all(numbers.map((n) => docs.upsert(`${n}`, valueOf(n, version))));
const secondIfEven = (n) => (n % 2 === 0 ? 2 : 1);
const isTight = (dir, count) => bytesIn(dir) < 1.1 * count * BYTES;

async function assertHolds(docs, versionOf) {
  for (const n of ALL)
    assert.ok((await docs.get(`${n}`)).content.equals(valueOf(n, versionOf(n))), `key ${n}`);
}

test('large values are written once, through checkpoints and the compaction of their neighbours', () =>
  inRig(MANUAL, async (rig) => {
    const { bucket, docs } = rig;
    await put(docs, ALL, 1);
    await checkpoint(bucket);
    for (const version of range(3))
      await Promise.all(ALL.map((n) => docs.upsert(`small:${n}`, version)));
    await bucket.compact();
    const { writeAmplification, compaction } = bucket.stats();
    assert.is(compaction.segmentsRewritten, 2);
    assert.ok(writeAmplification < 1.05, `${writeAmplification}`);
    await rig.reopen();
    await assertHolds(rig.docs, () => 1);
    assert.ok(isTight(rig.dir, ALL.length));
  }));

test('a few large values do not keep a whole generation of small ones', () =>
  inRig(MANUAL, async ({ bucket, docs, dir }) => {
    await put(docs, [0], 1);
    await Promise.all(range(100).map((n) => docs.insert(`small:${n}`, noise(1000, n))));
    await checkpoint(bucket);
    assert.is(filesHolding(dir, noise(1000, 0)).length, 1);
    assert.ok((await docs.get('0')).content.equals(valueOf(0, 1)));
  }));

test('compact() leaves nothing of old values, nor of small ones that lay among them', () =>
  inRig(MANUAL, async (rig) => {
    await Promise.all([rig.docs.insert('small', noise(100)), put(rig.docs, ALL, 1)]);
    await checkpoint(rig.bucket);
    await rig.docs.remove('small');
    await rig.bucket.compact();
    assert.equal(filesHolding(rig.dir, noise(100)), []);
    // The cache has their heads, which outlast the files that they point into.
    await assertHolds(rig.docs, () => 1);
    await put(rig.docs, EVEN, 2);
    await rig.bucket.compact();
    assert.equal(filesHolding(rig.dir, valueOf(0, 1)), []);
    assert.ok(isTight(rig.dir, ALL.length));
    await assertHolds(rig.docs, secondIfEven);
    await assertHolds((await rig.reopen()).docs, secondIfEven);
  }));

test('compact() leaves nothing of a document that a recovery has copied from among them', () =>
  inRig({ vbuckets: 2, compactionThreshold: 1 }, async ({ bucket, docs, dir }) => {
    await put(docs, ALL, 1);
    await bucket.persisted();
    await docs.insert('unsynced', noise(100));
    const crashed = copyOf(dir);
    await inStore(crashed, async (recovered, found) => {
      await found.remove('unsynced');
      await recovered.compact();
      await assertHolds(found, () => 1);
    });
    assert.equal(filesHolding(crashed, noise(100)), []);
    assert.ok(isTight(crashed, ALL.length));
  }));

test('their space comes back with no call', () =>
  inRig(AUTOMATIC, async ({ docs, dir }) => {
    for (const version of range(4)) await put(docs, ALL, version);
    await Promise.all(ALL.slice(4).map((n) => docs.remove(`${n}`)));
    await eventually(() => bytesIn(dir) < 8 * BYTES, 'the store shrinks');
    assert.ok((await docs.get('3')).content.equals(valueOf(3, 3)));
  }));

for (const follow of [false, true]) {
  test(`a paused ${follow ? 'follower' : 'run of the feed'} goes on after they were rewritten`, () =>
    inRig(MANUAL, async ({ bucket, docs, dir }) => {
      await put(docs, ALL, 1);
      await checkpoint(bucket);
      const feed = bucket.changes({ follow });
      const mirror = new Map();
      const take = async () => {
        const { key, content } = (await feed.next()).value;
        mirror.set(+key, content);
      };
      await take();
      await put(docs, EVEN, 2);
      await bucket.compact();
      assert.is(isTight(dir, ALL.length), follow, 'only a run keeps files');
      const versionOf = follow ? secondIfEven : () => 1;
      while (!ALL.every((n) => mirror.get(n)?.equals(valueOf(n, versionOf(n))))) await take();
      await feed.return();
      await eventually(() => isTight(dir, ALL.length), 'the old files are removed');
    }));
}

test('a backup copies the values that are reclaimed while it runs', () =>
  inRig(MANUAL, async (rig) => {
    await put(rig.docs, ALL, 1);
    await checkpoint(rig.bucket);
    rig.at(Failpoint.BackupStep, async () => {
      await put(rig.docs, EVEN, 2);
      await rig.bucket.compact();
    });
    const target = storePath();
    await rig.bucket.backup(target);
    await inStore(target, (_, copied) => assertHolds(copied, () => 1));
    await assertHolds(rig.docs, secondIfEven);
    await eventually(() => isTight(rig.dir, ALL.length), 'the old files are removed');
  }));

test('a crash while a value file is rewritten loses nothing, and leaves no file behind', () =>
  inRig(MANUAL, async (rig) => {
    await put(rig.docs, ALL, 1);
    await put(rig.docs, EVEN, 2);
    let crashed;
    rig.aroundJobAfter(Failpoint.ValueRewrite, (run) =>
      run().finally(() => (crashed = copyOf(rig.dir))),
    );
    await rig.bucket.compact();
    await inStore(crashed, async (bucket, docs) => {
      await assertHolds(docs, secondIfEven);
      await bucket.compact();
    });
    assert.ok(isTight(crashed, ALL.length));
  }));

test('a disk that large values have filled has room to reclaim some of them', () =>
  inRig({ vbuckets: 64, compactionThreshold: 1, cacheBytes: 0 }, async (rig) => {
    const value = noise(256 * 1024);
    let capacity = Infinity;
    const room = () => capacity - bytesIn(rig.dir);
    let count = 0;
    while (count < 48) await rig.docs.insert(`${count++}`, value);
    await checkpoint(rig.bucket);
    // Other programs have taken most of the disk since.
    capacity = bytesIn(rig.dir) + 24 * 2 ** 20;
    rig.disk.freeBytes = room;
    rig.disk.write = (fd, from, at, length, position) => {
      if (length > 100_000 && room() < length) throw systemError('ENOSPC', 'write');
      return nodeDisk.write(fd, from, at, length, position);
    };
    await rig.bucket.compact();
    const fillUp = async () => {
      for (;;) await rig.docs.insert(`${count++}`, value);
    };
    assert.instance(await fillUp().catch((error) => error), DiskFullError);
    await Promise.all(range(12).map((n) => rig.docs.remove(`${4 * n}`)));
    await rig.bucket.compact();
    assert.ok(rig.bucket.stats().compaction.reclaimedBytes >= 12 * value.length);
    await rig.docs.insert('more', value);
  }));

test.run();
