// Reads from a disk whose every read costs a set time on the store's clock.
import { test } from 'uvu';
import * as assert from 'uvu/assert';
import { openOn } from '../../dist/engine/api/open.js';
import { nodeRuntime } from '../../dist/engine/runtime/node-runtime.js';
import { systemClock } from '../../dist/wal/io/clock.js';
import { DescriptorCache } from '../../dist/wal/io/descriptor-cache.js';
import { nodeDisk } from '../../dist/wal/io/node-disk.js';
import { fill, keyOf, valueOf } from '../support/filled.js';
import { checkpoint, inStore, range, storePath } from '../support/store.js';

const ALL = range(400);

async function onSlowDisk(work, { descriptorBudget = 1000, cacheBytes = 0 } = {}) {
  const seen = { readMs: 0, nowMs: 0, blocking: 0, pooled: 0, mostPinned: 0, beforePooled() {} };
  const disk = {
    ...nodeDisk,
    read(...args) {
      seen.blocking++;
      seen.nowMs += seen.readMs;
      return nodeDisk.read(...args);
    },
    async readAsync(...args) {
      seen.pooled++;
      seen.mostPinned = Math.max(seen.mostPinned, descriptors.pinned);
      await seen.beforePooled();
      return nodeDisk.readAsync(...args);
    },
  };
  const descriptors = new DescriptorCache(systemClock, descriptorBudget);
  const clock = { ...systemClock, monotonic: () => seen.nowMs };
  const runtime = { ...nodeRuntime(), clock, disk, descriptors };
  // Another opening writes the documents, so that the cache starts empty.
  const dir = storePath();
  const write = (bucket, docs) => fill(docs, ALL, 1).then(() => checkpoint(bucket));
  await inStore(dir, write, { vbuckets: 32 });
  const bucket = await openOn(runtime, dir, { cacheBytes });
  const docs = bucket.defaultCollection();
  /** Reads every document at once, and counts the reads of each kind. */
  const readAll = async () => {
    seen.blocking = seen.pooled = 0;
    const found = await Promise.all(ALL.map((index) => docs.get(keyOf(index))));
    assert.equal(
      found.map(({ content }) => content),
      ALL.map((index) => valueOf(index, 1)),
    );
    return { blocking: seen.blocking, pooled: seen.pooled };
  };
  try {
    // The first use of a vBucket reads its key lookup, which is not a read that these tests count.
    await Promise.all(range(2000).map((index) => docs.exists(`absent-${index}`)));
    await work({ bucket, docs, seen, readAll });
  } finally {
    await bucket.close();
  }
}

test('slow reads leave the main thread, and come back to it once they are quick', () =>
  onSlowDisk(async ({ seen, readAll }) => {
    assert.equal(await readAll(), { blocking: 400, pooled: 0 });
    seen.readMs = 5;
    assert.equal(await readAll(), { blocking: 2, pooled: 398 });
    seen.readMs = 0;
    seen.nowMs += 50;
    assert.equal(await readAll(), { blocking: 400, pooled: 0 });
  }));

test('one slow read among quick ones changes nothing', () =>
  onSlowDisk(async ({ docs, seen, readAll }) => {
    for (let round = 0; round < 3; round++) {
      seen.readMs = 50;
      await docs.get(keyOf(0));
      seen.readMs = 0;
      assert.equal(await readAll(), { blocking: 400, pooled: 0 });
    }
  }));

test('what the pool has read is cached', () =>
  onSlowDisk(
    async ({ seen, readAll }) => {
      seen.readMs = 5;
      assert.is((await readAll()).pooled, 398);
      assert.equal(await readAll(), { blocking: 0, pooled: 0 });
    },
    { cacheBytes: 16 << 20 },
  ));

test('reads in the pool tie up at most half of the descriptor budget', () =>
  onSlowDisk(
    async ({ seen, readAll }) => {
      seen.readMs = 5;
      await readAll();
      assert.is(seen.mostPinned, 4);
    },
    { descriptorBudget: 8 },
  ));

test('a read in the pool gives the revision that it found, though compaction removes its file', () =>
  onSlowDisk(async ({ bucket, docs, seen, readAll }) => {
    let goOn;
    const held = new Promise((resolve) => (goOn = resolve));
    seen.readMs = 5;
    seen.beforePooled = () => held;
    const reads = readAll();
    await new Promise(setImmediate);
    assert.is(seen.pooled, 398);
    seen.beforePooled = () => undefined;
    await fill(docs, ALL, 2);
    await bucket.compact();
    assert.is(bucket.stats().compaction.segmentsRewritten, 32);
    goOn();
    await reads;
  }));

test('a revision that is replaced while the pool reads it is not cached', () =>
  onSlowDisk(
    async ({ docs, seen, readAll }) => {
      let goOn;
      const held = new Promise((resolve) => (goOn = resolve));
      seen.readMs = 5;
      seen.beforePooled = () => held;
      const reads = readAll();
      await new Promise(setImmediate);
      const { pooled } = seen;
      seen.beforePooled = () => undefined;
      await fill(docs, ALL, 2);
      goOn();
      await reads;
      assert.is(pooled, 398);
      for (const index of ALL)
        assert.equal((await docs.get(keyOf(index))).content, valueOf(index, 2));
    },
    { cacheBytes: 16 << 20 },
  ));

test.run();
