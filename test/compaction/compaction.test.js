import { subscribe, unsubscribe } from 'node:diagnostics_channel';
import { readFileSync, rmSync, truncateSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import fc from 'fast-check';
import {
  BucketClosedError,
  CorruptionError,
  DiskFullError,
  DurabilityLevel,
  InvalidArgumentError,
  open,
} from 'settledb';
import { test } from 'uvu';
import * as assert from 'uvu/assert';
import { nodeDisk } from '../../dist/wal/io/node-disk.js';
import { assertHolds, fill, keyOf, removeAll } from '../support/filled.js';
import { bytesIn, Failpoint, filesIn, inRig, systemError } from '../support/rigged.js';
import { eventually } from '../support/stall.js';
import { checkpoint, range, rejects, storePath } from '../support/store.js';

const COUNT = 400;
const ALL = range(COUNT);
const MOST = ALL.filter((index) => index % 10 !== 0);
const MANUAL = { vbuckets: 8, compactionThreshold: 1 };
const SMALL_LOG = { vbuckets: 8, maxLogBytes: 1 << 20 };
const tenthOnly = (index) => (index % 10 === 0 ? 1 : undefined);
const segmentsIn = (dir) => filesIn(dir).filter((name) => name.endsWith('.seg'));

test('compact() reclaims overwrites that are still in the log, and reports it', () =>
  inRig(MANUAL, async (rig) => {
    for (const version of [1, 2, 3]) await fill(rig.docs, ALL, version);
    const before = await rig.docs.get(keyOf(7));
    const bytesBefore = bytesIn(rig.dir);
    const progress = [];
    const result = await rig.bucket.compact({ onProgress: (step) => progress.push(step) });

    const { liveBytes, diskBytes, fragmentation, compaction } = rig.bucket.stats();
    assert.ok(bytesIn(rig.dir) < 1.05 * liveBytes);
    assert.ok(Math.abs(result.reclaimedBytes - (bytesBefore - bytesIn(rig.dir))) < 100);
    assert.is(result.bytesAfter, diskBytes);
    assert.is(fragmentation, 0);
    assert.is(compaction.segmentsRewritten, 8);
    assert.is(progress[0].doneBytes, 0);
    assert.is(progress.at(-1).doneBytes, progress[0].totalBytes);
    assert.equal(await rig.docs.get(keyOf(7)), before);
    await assertHolds(rig.docs, COUNT, () => 3);
    await rig.reopen(MANUAL);
    await assertHolds(rig.docs, COUNT, () => 3);
    await rig.bucket.compact();
    assert.is(rig.bucket.stats().compaction.segmentsRewritten, 0);
  }));

test('compact() works on a store that has never been written to', () =>
  inRig({}, async ({ bucket }) => assert.is((await bucket.compact()).reclaimedBytes, 0)));

test('tombstones stay for the purge interval, and then go without uncovering anything', () =>
  inRig({ ...MANUAL, vbuckets: 1, purgeInterval: 1000 }, async (rig) => {
    await fill(rig.docs, ALL, 1);
    const removals = await removeAll(rig.docs, MOST);
    const purgeSeqno = () => rig.bucket.stats({ vbuckets: true }).vbuckets[0].purgeSeqno;
    rig.aheadSeconds = 900;
    await rig.bucket.compact();
    assert.equal([rig.bucket.stats().tombstones, purgeSeqno()], [MOST.length, 0]);

    rig.aheadSeconds = 1002;
    await rig.bucket.compact();
    // The one with the highest seqno stays.
    assert.equal([rig.bucket.stats().tombstones, purgeSeqno()], [1, removals.at(-2).seqno]);

    await rig.bucket.close();
    for (const name of filesIn(rig.dir)) if (name.endsWith('.idx')) rmSync(join(rig.dir, name));
    await rig.open();
    await assertHolds(rig.docs, COUNT, tenthOnly);
    const again = await rig.docs.insert(keyOf(1), 'back');
    assert.ok(again.rev > removals[0].rev);
    assert.is(again.seqno, removals.at(-1).seqno + 1);
  }));

const ways = {
  removed: (rig) => removeAll(rig.docs, MOST),
  async expired(rig) {
    await fill(rig.docs, MOST, 1, { expiry: 3600 });
    await rig.bucket.compact();
    rig.aheadSeconds = 3602;
  },
};
for (const [way, getRid] of Object.entries(ways)) {
  for (const reopens of [false, true]) {
    test(`an idle store shrinks by itself when 90% is ${way}${reopens ? ', across a reopen' : ''}`, () =>
      inRig({ ...SMALL_LOG, compactionThreshold: reopens ? 1 : 0.3 }, async (rig) => {
        await fill(rig.docs, ALL, 1);
        const full = bytesIn(rig.dir);
        await getRid(rig);
        if (reopens) await rig.reopen(SMALL_LOG);
        await eventually(() => bytesIn(rig.dir) < 0.2 * full, 'the store has shrunk');
        const { documents, tombstones } = rig.bucket.stats();
        assert.equal([documents, tombstones], [COUNT / 10, MOST.length]);
        await assertHolds(rig.docs, COUNT, tenthOnly);
        assert.equal(rig.errors, []);
      }));
  }
}

test('old tombstones are purged with no call', () =>
  inRig({ ...SMALL_LOG, maxLogBytes: 1 << 18, purgeInterval: 1000 }, async (rig) => {
    await fill(rig.docs, ALL, 1);
    await removeAll(rig.docs, ALL);
    await rig.bucket.compact();
    assert.is(rig.bucket.stats().tombstones, COUNT);
    rig.aheadSeconds = 1100;
    await eventually(() => rig.bucket.stats().tombstones === 8, 'one is left in each vBucket');
  }));

test('a dropped collection gives its space back, and leaves the others alone', () =>
  inRig({ ...SMALL_LOG, collections: ['doomed'] }, async (rig) => {
    const doomed = rig.bucket.collection('doomed');
    await fill(doomed, ALL, 5);
    await fill(rig.docs, range(COUNT / 10), 1);
    await checkpoint(rig.bucket);
    await doomed.getAndLock(keyOf(0), 30);
    // Some of these are staged after the drop, and before it takes effect.
    const drop = rig.bucket.collections().dropCollection('doomed', '_default');
    await Promise.allSettled([drop, fill(doomed, MOST, 6), drop.then(() => fill(doomed, [1], 7))]);
    await rig.bucket.collections().createCollection('doomed', '_default');

    const isSmall = () => bytesIn(rig.dir) < 1.2 * rig.bucket.stats().liveBytes;
    await eventually(isSmall, 'the store has shrunk');
    for (const round of [1, 2]) {
      await assertHolds(rig.docs, COUNT / 10, () => 1);
      await assertHolds(rig.bucket.collection('doomed'), COUNT, () => undefined);
      assert.is(rig.bucket.stats().fragmentation, 0);
      if (round === 1) await rig.reopen();
    }
  }));

test('garbage under the threshold is left, and the worst vBucket goes first', () =>
  inRig({ ...MANUAL, vbuckets: 3 }, async (rig) => {
    const written = await fill(rig.docs, ALL, 1);
    const keysOf = (id) => ALL.filter((index) => written[index].token.toJSON().partition_id === id);
    await fill(rig.docs, keysOf(0).slice(0, 20), 2);
    await fill(rig.docs, keysOf(1), 2);
    for (const version of [2, 3]) await fill(rig.docs, keysOf(2), version);
    await checkpoint(rig.bucket);

    const order = [];
    const note = ({ vbuckets }) => order.push(...vbuckets);
    subscribe('settledb:compaction', note);
    await rig.reopen();
    await eventually(() => order.length >= 2 && !rig.bucket.stats().compaction.running, 'done');
    unsubscribe('settledb:compaction', note);
    assert.equal(order.slice(0, 2), [2, 1]);
    assert.ok(segmentsIn(rig.dir).includes(join('segments', '0000-1.seg')));
  }));

for (const [name, limits] of Object.entries({
  'at full speed': {},
  'beside a slow compactor': { compactionBytesPerSecond: 4 << 20 },
})) {
  test(`overwrites ${name} stay within twice the live data and the log's cap`, () => {
    const maxLogBytes = 1 << 19;
    return inRig({ vbuckets: 8, maxLogBytes, ...limits }, async (rig) => {
      let peak = 0;
      rig.aroundJob = (run) => {
        peak = Math.max(peak, bytesIn(rig.dir));
        return run();
      };
      for (let version = 1; version <= 10; version++) {
        for (let start = 0; start < COUNT; start += 20) {
          await fill(rig.docs, ALL.slice(start, start + 20), version);
        }
        await assertHolds(rig.docs, COUNT, () => version);
      }
      const { liveBytes, writeAmplification } = rig.bucket.stats();
      assert.ok(peak < 2 * liveBytes + maxLogBytes, `${peak} bytes for ${liveBytes} live`);
      assert.ok(writeAmplification > 2);
    });
  });
}

test('reads and writes of every kind go on while segments are swapped', () =>
  inRig({ vbuckets: 2, maxLogBytes: 1 << 16, purgeInterval: 0, cacheBytes: 0 }, async (rig) => {
    const [steps] = fc.sample(fc.array(fc.nat(), { minLength: 1200, maxLength: 1200 }), {
      seed: 5,
      numRuns: 1,
    });
    const model = new Map();
    const writer = async (lane) => {
      for (let at = lane; at < steps.length; at += 8) {
        const index = 8 * (steps[at] % 12) + lane;
        const durabilityLevel = at % 7 === 0 ? DurabilityLevel.PersistToMajority : 0;
        const found = await rig.docs.get(keyOf(index), { throwIfMissing: false });
        assert.is(found?.content.version, model.get(index));
        if (found !== undefined && at % 3 === 0) {
          await rig.docs.remove(keyOf(index), { durabilityLevel });
          model.delete(index);
        } else {
          await fill(rig.docs, [index], at, { durabilityLevel });
          model.set(index, at);
        }
      }
    };
    await Promise.all([...range(8).map(writer), rig.bucket.compact(), rig.bucket.compact()]);
    assert.ok(rig.bucket.stats().compaction.segmentsRewritten > 10);
    await rig.reopen();
    await assertHolds(rig.docs, 96, (index) => model.get(index));
    assert.is(rig.bucket.stats().documents, model.size);
  }));

test('a large key lookup is made anew in slices, and reads meanwhile find their records', () =>
  inRig({ ...MANUAL, vbuckets: 1, cacheBytes: 0 }, async ({ bucket, docs }) => {
    const count = 20_000;
    const write = (indexes) => Promise.all(indexes.map((index) => docs.upsert(`${index}`, index)));
    await write(range(count));
    await write(range(count / 2).map((half) => 2 * half));
    let isDone = false;
    const compaction = bucket.compact().finally(() => (isDone = true));
    for (let index = 0; !isDone; index = (index + 7919) % count) {
      assert.is((await docs.get(`${index}`)).content, index);
    }
    assert.ok((await compaction).bytesAfter > 0);
  }));

const interruptions = {
  'a full disk': {
    interrupt: () => Promise.reject(systemError('ENOSPC', 'write')),
    Expected: DiskFullError,
  },
  'an abort': {
    interrupt: (_, abort) => abort.abort(new RangeError('enough')),
    Expected: RangeError,
  },
  'close()': { interrupt: (rig) => void rig.bucket.close(), Expected: BucketClosedError },
};
for (const [name, { interrupt, Expected }] of Object.entries(interruptions)) {
  test(`${name} ends compact(), removes its files and keeps the data`, () =>
    inRig({ ...MANUAL, vbuckets: 1, compactionBytesPerSecond: 1 << 19 }, async (rig) => {
      for (const version of [1, 2]) await fill(rig.docs, ALL, version);
      await checkpoint(rig.bucket);
      const files = filesIn(rig.dir);
      const abort = new AbortController();
      let copies = 0;
      rig.at(Failpoint.CompactionStep, () => ++copies === 2 && interrupt(rig, abort));
      const error = await rig.bucket.compact({ signal: abort.signal }).catch((reason) => reason);
      assert.instance(error, Expected);
      assert.is(copies, 2);
      assert.equal(filesIn(rig.dir), files);

      await rig.reopen({ compactionThreshold: 1 });
      await assertHolds(rig.docs, COUNT, () => 2);
      assert.ok((await rig.bucket.compact()).reclaimedBytes > COUNT * 900);
    }));
}

test('a failure in the background shows in the health, and is tried again', () =>
  inRig(SMALL_LOG, async (rig) => {
    rig.at(Failpoint.CompactionStep, () => Promise.reject(systemError('EIO', 'write')));
    for (const version of range(6)) await fill(rig.docs, ALL, version);
    await eventually(() => rig.bucket.stats().health.state === 'degraded', 'it has failed');
    rig.disarm();
    await eventually(() => rig.bucket.stats().fragmentation < 0.3, 'it has run');
    await eventually(() => rig.bucket.stats().health.state === 'ok', 'the health is back');
    assert.equal(
      rig.errors.map(({ code }) => code),
      ['STORAGE'],
    );
    await assertHolds(rig.docs, COUNT, () => 5);
  }));

test('a damaged value stays damaged, and never gives way to an older one', () =>
  inRig({ ...MANUAL, vbuckets: 1, cacheBytes: 0 }, async ({ bucket, docs, dir }) => {
    for (const text of ['the older value', 'the newer value']) await docs.upsert('key', text);
    await checkpoint(bucket);
    const path = join(dir, segmentsIn(dir)[0]);
    writeFileSync(path, readFileSync(path, 'latin1').replace('newer', 'NEWER'), 'latin1');
    await bucket.compact();
    await rejects(docs.get('key'), CorruptionError, 'CORRUPTION', 'bad value checksum');
  }));

test('a segment that is cut short is left as it is, and the others are compacted', () =>
  inRig(MANUAL, async ({ bucket, docs, dir }) => {
    for (const version of [1, 2]) await fill(docs, ALL, version);
    await checkpoint(bucket);
    const damaged = segmentsIn(dir)[3];
    truncateSync(join(dir, damaged), 1000);
    await rejects(bucket.compact(), CorruptionError, 'CORRUPTION', damaged);
    assert.is(bucket.stats().compaction.segmentsRewritten, 7);
    assert.is(bucket.stats().health.state, 'degraded');
    assert.is(segmentsIn(dir).length, 8);
  }));

test('a store that has filled its disk can still remove documents, and so make room', () =>
  inRig({ vbuckets: 16 }, async (rig) => {
    const freeBytes = () => (14 << 20) - bytesIn(rig.dir);
    let leastFree = Infinity;
    rig.disk.freeBytes = freeBytes;
    rig.disk.sync = (fd) => ((leastFree = Math.min(leastFree, freeBytes())), nodeDisk.sync(fd));
    let count = 0;
    const hundredMore = () => fill(rig.docs, range(count + 100).slice(count), 1);
    const fillUp = async () => {
      for (; count < 20_000; count += 100) await hundredMore();
    };
    await rejects(fillUp(), DiskFullError, 'DISK_FULL', 'kept for removing documents');
    assert.ok(count > 7000, `only ${count} documents fitted`);
    assert.is(rig.bucket.stats().health.state, 'disk-full');

    await removeAll(rig.docs, range(count >> 1));
    await eventually(() => rig.bucket.stats().health.state === 'ok', 'there is room');
    await hundredMore();
    assert.ok(leastFree > 0);
  }));

test('flushes, checkpoints and compactions are published', () =>
  inRig(MANUAL, async ({ bucket, docs, dir }) => {
    const seen = { flush: [], checkpoint: [], compaction: [] };
    const note = (event, name) => seen[name.replace('settledb:', '')].push(event);
    for (const name in seen) subscribe(`settledb:${name}`, note);
    for (const version of [1, 2]) await fill(docs, ALL, version);
    await bucket.compact();
    for (const name in seen) unsubscribe(`settledb:${name}`, note);

    const total = (name, field) => seen[name].reduce((sum, event) => sum + event[field], 0);
    const { log, persistence, compaction } = bucket.stats();
    assert.equal([total('flush', 'records'), total('flush', 'bytes')], [800, log.writtenBytes]);
    assert.is(seen.flush.length, persistence.syncs);
    assert.ok(persistence.meanSyncMs > 0 && persistence.maxSyncMs >= persistence.p99SyncMs);
    assert.is(total('checkpoint', 'records'), 800);
    assert.is(total('compaction', 'reclaimedBytes'), compaction.reclaimedBytes);
    for (const { folder, durationMs } of Object.values(seen).flat()) {
      assert.ok(folder === dir && durationMs > 0);
    }
  }));

test('bad options are refused by name', async () => {
  const refused = (promise, name) =>
    rejects(promise, InvalidArgumentError, 'INVALID_ARGUMENT', name);
  for (const [name, values] of Object.entries({
    compactionThreshold: [0, 30, NaN, '0.3'],
    compactionBytesPerSecond: [0, -1, NaN, '1e6'],
  })) {
    for (const value of values) await refused(open(storePath(), { [name]: value }), name);
  }
  await inRig({}, async ({ bucket }) => {
    await refused(bucket.compact({ signal: {} }), 'signal');
    await refused(bucket.compact({ onProgress: 1 }), 'onProgress');
    await refused(bucket.backup(''), 'folder');
  });
});

test.run();
