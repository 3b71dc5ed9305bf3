// A feed either leaves its consumer with a right copy, or throws.
import { readManifest, writeManifest } from '../../dist/wal/manifest/manifest-file.js';
import { setFlagsFromString } from 'node:v8';
import { runInNewContext } from 'node:vm';
import { DiskFullError, StaleCursorError } from 'settledb';
import { test } from 'uvu';
import * as assert from 'uvu/assert';
import { nodeDisk } from '../../dist/wal/io/node-disk.js';
import { settledb } from '../support/cli-in-process.js';
import { copyOf } from '../support/damage.js';
import { fill, keyOf, removeAll } from '../support/filled.js';
import { bytesIn, inRig, systemError } from '../support/rigged.js';
import { eventually } from '../support/stall.js';
import { checkpoint, inStore, range, rejects, storePath } from '../support/store.js';

const OPTIONS = { vbuckets: 4, compactionThreshold: 1, cacheBytes: 0 };
/** More than a feed reads at once. */
const INDEXES = range(1200);

async function drain(feed, into = []) {
  for await (const change of feed) into.push(change);
  return into;
}

const keysOf = (changes) => changes.map(({ key }) => key);
const versionsOf = (changes) => [...new Set(changes.map(({ content }) => content.version))];
const isLean = ({ bucket, dir }) => bytesIn(dir) < 1.2 * bucket.stats().liveBytes;

async function isStale(read, reason, message = 'start again') {
  const error = await rejects(read, StaleCursorError, 'STALE_CURSOR', message);
  assert.is(error.reason, reason);
}

async function overwriteAndCompact({ bucket, docs }, version) {
  await fill(docs, INDEXES, version);
  await bucket.compact();
}

for (const [place, checkpointed] of [
  ['the log', 0],
  ['the segments', INDEXES.length],
  ['both', 700],
]) {
  for (const start of ['the beginning', 'a cursor']) {
    test(`a run from ${start} gets every key in ${place}, although all are overwritten and compacted`, () =>
      inRig(OPTIONS, async (rig) => {
        const { bucket, docs } = rig;
        await docs.upsert(keyOf(0), 0);
        const since = start === 'a cursor' ? bucket.changes({ since: 'now' }).cursor : undefined;
        await fill(docs, INDEXES.slice(0, checkpointed), 1);
        await checkpoint(bucket);
        await fill(docs, INDEXES.slice(checkpointed), 1);

        const feed = bucket.changes({ since });
        const changes = [];
        for await (const change of feed) {
          // The writers outrun the consumer from start to finish.
          if (changes.push(change) % 600 === 1) await overwriteAndCompact(rig, changes.length + 1);
        }
        assert.is(changes.length, INDEXES.length);
        assert.equal(new Set(keysOf(changes)), new Set(INDEXES.map(keyOf)));
        assert.equal(versionsOf(changes), [1]);
        const next = await drain(bucket.changes({ since: feed.cursor }));
        assert.equal([next.length, versionsOf(next)], [INDEXES.length, [602]]);
        await eventually(() => isLean(rig), 'the old files are gone');
      }));
  }
}

test('a run gets the deletions that are purged while it reads', () =>
  inRig({ ...OPTIONS, purgeInterval: 0 }, async (rig) => {
    const { bucket, docs } = rig;
    await fill(docs, INDEXES, 1);
    const since = bucket.changes({ since: 'now' }).cursor;
    await removeAll(docs, INDEXES);
    const feed = bucket.changes({ since });
    const { value } = await feed.next();
    rig.aheadSeconds = 5;
    await bucket.compact();
    assert.is((await drain(feed, [value])).length, INDEXES.length);
  }));

test("a feed from 'now' on an empty store does not pass over a purged deletion", () =>
  inRig({ ...OPTIONS, vbuckets: 1, purgeInterval: 0 }, async (rig) => {
    const { bucket, docs } = rig;
    const feed = bucket.changes({ since: 'now' });
    const [since, beginning] = [feed.cursor, bucket.changes().cursor];
    await docs.upsert('cached', 1);
    await docs.remove('cached');
    await docs.upsert('last', 1);
    rig.aheadSeconds = 5;
    await bucket.compact();
    await isStale(drain(feed), 'purged');
    await isStale(drain(bucket.changes({ since })), 'purged');
    assert.equal(keysOf(await drain(bucket.changes({ since: beginning }))), ['last']);
  }));

test("a cursor from 'now' on an empty store does not pass over a drop", () =>
  inRig(OPTIONS, async ({ bucket }) => {
    const first = bucket.changes({ since: bucket.changes({ since: 'now' }).cursor });
    assert.equal(await drain(first), []);
    await bucket.collections().createCollection('brief', '_default');
    await bucket.collection('brief').upsert('cached', 1);
    await bucket.collections().dropCollection('brief', '_default');
    await isStale(drain(bucket.changes({ since: first.cursor })), 'collection-dropped');
  }));

setFlagsFromString('--expose-gc');
const collectGarbage = runInNewContext('gc');

const ENDINGS = {
  'return()': ({ held }) => held.feed.return(),
  'its signal': ({ abort }) => abort.abort(),
  'garbage collection': ({ held }) => {
    held.feed = undefined;
    collectGarbage();
  },
};

for (const [name, end] of Object.entries(ENDINGS)) {
  test(`an unfinished run gives up its files at ${name}`, () =>
    inRig(OPTIONS, async (rig) => {
      await fill(rig.docs, INDEXES, 1);
      const abort = new AbortController();
      const held = { feed: rig.bucket.changes({ signal: abort.signal }) };
      await held.feed.next();
      await overwriteAndCompact(rig, 2);
      assert.not.ok(isLean(rig));
      await end({ held, abort });
      await eventually(() => isLean(rig), 'the old files are gone');
    }));
}

test('close() removes the files that an unfinished run kept', () =>
  inRig(OPTIONS, async (rig) => {
    await fill(rig.docs, INDEXES, 1);
    const feed = rig.bucket.changes();
    await feed.next();
    await overwriteAndCompact(rig, 2);
    const { liveBytes } = rig.bucket.stats();
    await rig.bucket.close();
    assert.ok(bytesIn(rig.dir) < 1.2 * liveBytes);
    await feed.return();
  }));

test('a full disk takes its room back from a run, which says so and can be resumed', () =>
  inRig(OPTIONS, async (rig) => {
    await fill(rig.docs, INDEXES, 1);
    const feed = rig.bucket.changes();
    const changes = [(await feed.next()).value];
    await overwriteAndCompact(rig, 2);
    rig.disk.write = (...call) => {
      if (!isLean(rig)) throw systemError('ENOSPC', 'write');
      return nodeDisk.write(...call);
    };
    await rejects(rig.docs.upsert('more', 1), DiskFullError, 'DISK_FULL', 'ENOSPC');
    await eventually(() => isLean(rig), 'the old files are gone');
    await rejects(drain(feed, changes), DiskFullError, 'DISK_FULL', 'from its cursor');
    await drain(rig.bucket.changes({ since: feed.cursor }), changes);
    assert.equal(new Set(keysOf(changes)), new Set(INDEXES.map(keyOf)));
  }));

test('a run does not end short of the writes that a full disk keeps from being recovered', () =>
  inRig(OPTIONS, async (rig) => {
    await rig.docs.upsert('unsynced', 1);
    const crashed = copyOf(rig.dir);
    await rig.bucket.close();
    rig.disk.write = rig.disk.writeAsync = () => {
      throw systemError('ENOSPC', 'write');
    };
    const { bucket, docs } = await rig.open(OPTIONS, crashed);
    assert.is((await docs.get('unsynced')).content, 1);
    await rejects(drain(bucket.changes()), DiskFullError, 'DISK_FULL', 'ENOSPC');
    rig.disk = {};
    assert.equal(keysOf(await drain(bucket.changes())), ['unsynced']);
  }));

test('a cursor of a lost history is refused even when the store has forgotten where it forked', () =>
  inRig(OPTIONS, async (rig) => {
    await rig.docs.upsert('shared', 1);
    const backup = storePath();
    await rig.bucket.backup(backup);
    await rig.docs.upsert('lost', 1);
    const since = (await drain(rig.bucket.changes())).at(-1).cursor;
    for (const key of ['skipped', 'later']) {
      await rig.bucket.close();
      await (await rig.open(OPTIONS, backup)).docs.upsert(key, 1);
    }
    // As thousands of further opens would.
    await rig.bucket.close();
    const { manifest } = await readManifest(nodeDisk, backup);
    await writeManifest(nodeDisk, backup, { ...manifest, branches: manifest.branches.slice(2) });
    await rig.open(OPTIONS, backup);
    await isStale(drain(rig.bucket.changes({ since })), 'other-history', 'reopened too often');
    const { cursor } = (await drain(rig.bucket.changes()))[0];
    assert.equal(keysOf(await drain(rig.bucket.changes({ since: cursor }))), ['skipped', 'later']);
  }));

const SHOP = { ...OPTIONS, collections: ['shop.a', 'shop.b'] };
const shop = (bucket, name) => bucket.scope('shop').collection(name);

for (const follow of [false, true]) {
  test(`without includeDrops, a ${follow ? 'follower' : 'run'} stops at a drop`, () =>
    inRig(SHOP, async ({ bucket, docs }) => {
      await shop(bucket, 'a').upsert('doomed', 1);
      const [{ cursor: since }] = await drain(bucket.changes());
      await docs.upsert('before', 1);
      await bucket.collections().dropCollection('a', 'shop');
      await docs.upsert('after', 1);
      await bucket.persisted();

      const feed = bucket.changes({ since, follow });
      assert.is((await feed.next()).value.key, 'before');
      await isStale(feed.next(), 'collection-dropped', /"shop.a".*includeDrops/);
      const rest = await drain(bucket.changes({ since: feed.cursor, includeDrops: true }));
      assert.equal([rest[0].type, ...keysOf(rest.slice(1))], ['drop', 'after']);
    }));
}

test('a drop does not concern a feed of another collection, or one that began after it', () =>
  inRig(SHOP, async ({ bucket }) => {
    await shop(bucket, 'a').upsert('doomed', 1);
    const since = bucket.changes({ since: 'now' }).cursor;
    for (const key of ['one', 'two']) await shop(bucket, 'b').upsert(key, 1);
    await bucket.collections().dropCollection('a', 'shop');
    const ofOther = await drain(bucket.changes({ since, collection: 'shop.b' }));
    assert.equal(keysOf(ofOther), ['one', 'two']);
    const [first] = await drain(bucket.changes());
    assert.equal(keysOf(await drain(bucket.changes({ since: first.cursor }))), ['two']);
  }));

test('settledb changes fails at a drop, unless it is asked to print it', async () => {
  const dir = storePath();
  const dropped = async (bucket) => {
    await shop(bucket, 'a').upsert('doomed', 1);
    const [{ cursor }] = await drain(bucket.changes());
    await bucket.collections().dropScope('shop');
    return cursor;
  };
  const args = ['changes', dir, '--since', await inStore(dir, dropped, SHOP)];
  const { code, stderr } = await settledb(args);
  assert.is(code, 1);
  assert.match(stderr, '--include-drops');
  assert.match((await settledb([...args, '--include-drops'])).stdout, '"type":"drop"');
});

test("one collection's cursor is refused by a feed of another, and by a feed of all", () =>
  inRig(SHOP, async ({ bucket }) => {
    const unread = bucket.changes({ collection: 'shop.a' }).cursor;
    await shop(bucket, 'b').upsert('skipped', 1);
    await shop(bucket, 'a').upsert('seen', 1);
    const [{ cursor: since }] = await drain(bucket.changes({ collection: 'shop.a' }));
    for (const collection of ['shop.b', '_default', undefined]) {
      await isStale(drain(bucket.changes({ since, collection })), 'other-collection', '"shop.a"');
    }
    // It has passed over nothing yet.
    assert.equal(keysOf(await drain(bucket.changes({ since: unread }))), ['skipped', 'seen']);
  }));

test('a cursor of all collections suits a feed of one', () =>
  inRig(SHOP, async ({ bucket }) => {
    await shop(bucket, 'a').upsert('seen', 1);
    const [{ cursor: since }] = await drain(bucket.changes());
    for (const name of ['a', 'b']) await shop(bucket, name).upsert(name, 1);
    assert.equal(keysOf(await drain(bucket.changes({ since, collection: 'shop.b' }))), ['b']);
  }));

test.run();
