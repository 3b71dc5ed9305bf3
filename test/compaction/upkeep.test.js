// Compaction where it meets the rest: waiting callers, a short disk, tombstones and the commands.
import { execFile } from 'node:child_process';
import { fileURLToPath } from 'node:url';
import { promisify } from 'node:util';
import { DiskFullError, DocumentNotFoundError, LookupInSpec, MutateInSpec } from 'settledb';
import { test } from 'uvu';
import * as assert from 'uvu/assert';
import { nodeDisk } from '../../dist/wal/io/node-disk.js';
import { assertFailure } from '../support/cli.js';
import { settledb, succeeds } from '../support/cli-in-process.js';
import { assertHolds, fill, keyOf, removeAll } from '../support/filled.js';
import { bytesIn, Failpoint, filesIn, inRig, systemError } from '../support/rigged.js';
import { eventually, isPending } from '../support/stall.js';
import { checkpoint, inStore, noise, range, rejects, storePath } from '../support/store.js';

const COUNT = 200;
const ALL = range(COUNT);
const MANUAL = { vbuckets: 1, compactionThreshold: 1 };
const timers = () => process.getActiveResourcesInfo().filter((kind) => kind === 'Timeout');
const isCopying = ({ dir }) => filesIn(dir).filter((name) => name.endsWith('.seg')).length > 1;

async function halfGarbage({ bucket, docs }) {
  for (const version of [1, 2]) await fill(docs, ALL, version);
  await checkpoint(bucket);
}

test('an abort does not wait for the compaction that is ahead of it', () =>
  inRig(MANUAL, async (rig) => {
    await halfGarbage(rig);
    await rig.reopen();
    let goOn;
    rig.at(Failpoint.CompactionStep, () => new Promise((resolve) => (goOn = resolve)));
    await eventually(() => goOn !== undefined, 'it is copying');
    for (const hasLog of [false, true]) {
      if (hasLog) await fill(rig.docs, [0], 2);
      const call = rig.bucket.compact({ signal: AbortSignal.timeout(20) });
      await eventually(() => call.catch(({ name }) => name === 'TimeoutError'), 'it has ended');
    }
    rig.disarm();
    goOn();
    await rig.reopen();
    await assertHolds(rig.docs, COUNT, () => 2);
  }));

test('a slow compaction in the background lets the process end', () =>
  inRig(MANUAL, async (rig) => {
    await halfGarbage(rig);
    await rig.bucket.close();
    const program = fileURLToPath(
      new URL('../support/programs/slow-compaction.js', import.meta.url),
    );
    const { stdout } = await promisify(execFile)(process.execPath, [program, rig.dir], {
      timeout: 30_000,
    });
    assert.is(stdout, 'compacting\n');
    await rig.open(MANUAL);
    assert.is(filesIn(rig.dir).filter((name) => name.includes('0000-')).length, 2);
    await assertHolds(rig.docs, COUNT, () => 2);
  }));

test('a caller that waits behind a slow compaction keeps the process alive', () =>
  inRig(MANUAL, async (rig) => {
    await halfGarbage(rig);
    await rig.reopen({ compactionBytesPerSecond: 1024 });
    await eventually(() => rig.bucket.stats().compaction.running, 'it has begun');
    await eventually(() => isCopying(rig), 'it copies');
    const before = timers().length;
    const call = rig.bucket.compact().catch(({ code }) => code);
    await new Promise(setImmediate);
    assert.is(timers().length, before + 1);
    await rig.bucket.close();
    assert.is(await call, 'BUCKET_CLOSED');
    assert.is(timers().length, before);
  }));

test('a writer that waits for a slow compaction to make room keeps the process alive', () =>
  inRig(MANUAL, async (rig) => {
    await halfGarbage(rig);
    await rig.reopen({ compactionBytesPerSecond: 1024, maxLogBytes: 1 << 16 });
    await eventually(() => isCopying(rig), 'it copies');
    const before = timers().length;
    const writes = fill(rig.docs, ALL, 3);
    await eventually(() => rig.bucket.stats().log.sizeBytes >= 1 << 16, 'the log is full');
    await eventually(() => rig.bucket.stats().persistence.unsyncedRecords === 0, 'it is synced');
    assert.ok(await isPending(writes));
    assert.is(timers().length, before + 1);
    await Promise.all([rig.bucket.close(), writes]);
    assert.is(timers().length, before);
  }));

test('a segment that cannot be read holds up no other', () =>
  inRig({ ...MANUAL, vbuckets: 4 }, async (rig) => {
    await halfGarbage(rig);
    rig.at(
      Failpoint.CompactionStep,
      (pieces) =>
        pieces.some(({ source }) => source.endsWith('0002-1.seg')) &&
        Promise.reject(systemError('EIO', 'read')),
    );
    await rig.reopen();
    await eventually(() => rig.bucket.stats().compaction.segmentsRewritten === 3, 'they are done');
    await eventually(() => rig.bucket.stats().health.state === 'degraded', 'it is tried again');
    await assertHolds(rig.docs, COUNT, () => 2);
  }));

test('calls that hold a key go on when a compaction could not make the new key lookup', () =>
  inRig({ ...MANUAL, cacheBytes: 0 }, async (rig) => {
    const { bucket, docs } = rig;
    const xattr = { xattr: true };
    for (const key of ['a', 'b']) {
      await docs.insert(key, {});
      await docs.mutateIn(key, [MutateInSpec.insert('mark', key, xattr)]);
    }
    rig.disk.open = (path, mode) => {
      const isNewIndex = mode === 'read' && path.endsWith('.idx') && !path.endsWith('-1.idx');
      if (!isNewIndex) return nodeDisk.open(path, mode);
      delete rig.disk.open;
      throw systemError('EACCES', 'open');
    };
    let batch;
    await docs.update('b', async () => {
      batch = bucket.batch().replace(docs, 'a', [1]).upsert(docs, 'b', [2]).commit();
      await bucket.compact();
      assert.is(bucket.stats().keyTables.loaded, 0);
      return [0];
    });
    await batch;
    for (const key of ['a', 'b']) {
      const { content } = await docs.lookupIn(key, [LookupInSpec.get('mark', xattr)]);
      assert.is(content[0].value, key);
    }
  }));

test('removals alone keep the log short on a short disk, also after a reopen', () =>
  inRig(MANUAL, async (rig) => {
    const keys = range(4000).map((index) => `${index}`.padEnd(200, '.'));
    await Promise.all(keys.map((key) => rig.docs.upsert(key, 1)));
    await checkpoint(rig.bucket);
    rig.disk.freeBytes = () => 11.5 * 2 ** 20;
    await rig.reopen(MANUAL);
    await Promise.all(keys.map((key) => rig.docs.remove(key)));
    await eventually(() => rig.bucket.stats().log.checkpoints > 0, 'the log is checkpointed');
  }));

test('writers that wait for a short log go on when the disk has room again', () =>
  inRig({ vbuckets: 1 }, async (rig) => {
    const value = noise(1 << 20);
    let free = 1 << 30;
    rig.disk.freeBytes = () => free;
    for (const key of range(9)) await rig.docs.upsert(`${key}`, value);
    let goOn;
    rig.at(Failpoint.CheckpointWrite, () => new Promise((done) => (goOn = done)));
    free = 11 << 20;
    await rejects(rig.docs.upsert('more', value), DiskFullError, 'DISK_FULL', 'is full');
    await rig.docs.remove('0');
    await eventually(() => goOn !== undefined, 'the checkpoint is held up');
    free = 1 << 30;
    await eventually(() => rig.bucket.stats().health.state === 'ok', 'there is room');
    await rig.docs.upsert('more', value, { timeout: 10_000 }).finally(() => {
      rig.disarm();
      goOn();
    });
  }));

test('compact() makes room in the segments when there is none for the log', () =>
  inRig({ ...MANUAL, vbuckets: 2 }, async (rig) => {
    for (const version of range(6)) await fill(rig.docs, ALL.slice(0, 50), version);
    await checkpoint(rig.bucket);
    await fill(rig.docs, ALL, 6);
    const capacity = bytesIn(rig.dir) + 150_000;
    rig.disk.write = (fd, from, at, length, position) => {
      const room = capacity - bytesIn(rig.dir);
      if (room <= 0) throw systemError('ENOSPC', 'write');
      return nodeDisk.write(fd, from, at, Math.min(room, length), position);
    };
    await rig.bucket.compact();
    assert.is(rig.bucket.stats().fragmentation, 0);
    await assertHolds(rig.docs, COUNT, () => 6);
  }));

test('removals that a close cut off from their compaction are finished after the reopen', () =>
  inRig({ ...MANUAL, maxLogBytes: 1 << 20 }, async (rig) => {
    await fill(rig.docs, range(1000), 1);
    await removeAll(rig.docs, range(930));
    await rig.bucket.compact();
    await removeAll(rig.docs, range(945).slice(930));
    assert.ok(rig.bucket.stats().fragmentation < 0.2);
    await rig.reopen({ maxLogBytes: 1 << 20 });
    await eventually(() => rig.bucket.stats().fragmentation === 0, 'the garbage is gone');
  }));

test('a tombstone keeps its system xattrs through compaction, until it is purged', () =>
  inRig({ ...MANUAL, purgeInterval: 1000, cacheBytes: 0 }, async (rig) => {
    const xattr = { xattr: true };
    for (const [key, options] of Object.entries({ removed: {}, expired: { expiry: 10 } })) {
      await rig.docs.upsert(key, { padding: 'x'.repeat(500) });
      await rig.docs.mutateIn(key, [MutateInSpec.upsert('_sync', key, xattr)], options);
    }
    await rig.docs.upsert('bare', 1);
    for (const key of ['removed', 'bare']) await rig.docs.remove(key);
    const look = (key) =>
      rig.docs.lookupIn(key, [LookupInSpec.get('_sync', xattr)], { accessDeleted: true });
    const seen = async () =>
      (await Promise.all(['removed', 'expired', 'bare'].map(look))).map(
        ({ content }) => content[0].value ?? 'none',
      );

    rig.aheadSeconds = 20;
    await rig.bucket.compact();
    assert.equal(await seen(), ['removed', 'expired', 'none']);
    await rig.reopen(MANUAL);
    assert.equal(await seen(), ['removed', 'expired', 'none']);

    await rig.docs.upsert('last', 1);
    rig.aheadSeconds = 1100;
    await rig.bucket.compact();
    for (const key of ['removed', 'expired', 'bare']) {
      await rejects(look(key), DocumentNotFoundError, 'DOCUMENT_NOT_FOUND', key);
    }
    assert.is((await rig.docs.insert('removed', 1)).rev, 4);
    assert.is(rig.bucket.stats().tombstones, 0);
  }));

test('stats show a compact() as running, and count a dropped collection at its size', () =>
  inRig({ ...MANUAL, collections: ['small'] }, async ({ bucket, docs }) => {
    await fill(docs, range(9), 1);
    await fill(bucket.collection('small'), [0], 1);
    await checkpoint(bucket);
    await bucket.collections().dropCollection('small', '_default');
    assert.is(bucket.stats().fragmentation.toFixed(1), '0.1');
    const running = [];
    await bucket.compact({ onProgress: () => running.push(bucket.stats().compaction.running) });
    assert.equal(running, [true, true]);
    await eventually(() => !bucket.stats().compaction.running, 'it has ended');
  }));

test('the commands stats, compact and backup', () =>
  inRig(MANUAL, async (rig) => {
    const { dir } = rig;
    await halfGarbage(rig);
    await removeAll(rig.docs, [0]);
    const target = storePath();
    assertFailure(await settledb(['backup', dir, target]), 1, /in use/);
    await rig.bucket.close();

    const json = async (...args) => JSON.parse(await succeeds([...args, '--json']));
    const before = await json('stats', dir);
    assert.equal([before.documents, before.tombstones], [COUNT - 1, 1]);
    assert.is(before.fragmentation.toFixed(1), '0.5');
    assert.match(await succeeds(['stats', dir]), /^fragmentation +0\.5/m);

    const { bytesBefore, bytesAfter, reclaimedBytes } = await json('compact', dir);
    assert.equal([bytesBefore, reclaimedBytes], [before.diskBytes, bytesBefore - bytesAfter]);
    assert.ok(bytesIn(dir) < 0.51 * bytesBefore);
    assert.match(await succeeds(['compact', dir]), /^Reclaimed .*: the store was .* and is now/);

    assert.match(await succeeds(['backup', dir, target]), /^Backed up [\d.]+ \w+ to /);
    await inStore(target, async (copy, copied) => {
      assert.is(copy.stats().documents, COUNT - 1);
      assert.is((await copied.get(keyOf(1))).content.version, 2);
    });
    assertFailure(await settledb(['backup', dir, target]), 1, /not empty/);
    assertFailure(await settledb(['compact', storePath()]), 1, /no store/);
  }));

test.run();
