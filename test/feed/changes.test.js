import { cpSync, readFileSync, rmSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import fc from 'fast-check';
import {
  BucketClosedError,
  CollectionNotFoundError,
  CorruptionError,
  DecodingFailureError,
  DurabilityLevel,
  InvalidArgumentError,
  RawBinaryTranscoder,
  StaleCursorError,
  SyncFailedError,
} from 'settledb';
import { test } from 'uvu';
import * as assert from 'uvu/assert';
import { nodeDisk } from '../../dist/wal/io/node-disk.js';
import { succeeds } from '../support/cli.js';
import { fill, keyOf, removeAll } from '../support/filled.js';
import { bytesIn, filesIn, inRig, systemError } from '../support/rigged.js';
import { eventually, isPending } from '../support/stall.js';
import {
  checkpoint,
  inOwner,
  inStore,
  noise,
  range,
  rejects,
  storePath,
} from '../support/store.js';

const OPTIONS = { vbuckets: 4, compactionThreshold: 1, cacheBytes: 0 };

async function take(feed, count = Infinity) {
  const changes = [];
  while (changes.length < count) {
    const { done, value } = await feed.next();
    if (done) break;
    changes.push(value);
  }
  return changes;
}

const brief = (changes) => changes.map(({ type, key }) => `${type} ${key}`);
const keysOf = (changes) => changes.map(({ key }) => key);

async function isStale(feed, reason) {
  const error = await rejects(take(feed), StaleCursorError, 'STALE_CURSOR', 'start again');
  assert.is(error.reason, reason);
}

for (const place of ['the log', 'the segments']) {
  test(`changes come from ${place} in order, with content and metadata`, () =>
    inRig({ ...OPTIONS, collections: ['shop.orders'] }, async (rig) => {
      const { bucket, docs } = rig;
      const since = bucket.changes({ since: 'now' }).cursor;
      const orders = bucket.scope('shop').collection('orders');
      const order = await orders.upsert('é\0😀', { qty: 1 }, { expiry: 1000 });
      const values = ['text', noise(200_000, 1), noise(1_500_000, 2), { a: 'b'.repeat(5000) }];
      for (const value of values) await docs.upsert('key', value);
      const removal = await docs.remove('key');
      await docs.upsert('brief', 1, { expiry: 10 });
      rig.aheadSeconds = 20;
      await eventually(() => bucket.stats().tombstones === 2, 'it has expired');
      if (place === 'the segments') await checkpoint(bucket);

      const changes = await take(bucket.changes({ since }));
      const { cursor, ...first } = changes[0];
      assert.equal(first, {
        type: 'mutation',
        scope: 'shop',
        collection: 'orders',
        key: 'é\0😀',
        content: { qty: 1 },
        cas: order.cas,
        hasMore: false,
        rev: 1,
        flags: 0x02000000,
        datatype: 1,
        expiryTime: (await orders.get('é\0😀', { withExpiry: true })).expiryTime,
        vbucket: order.token.toJSON().partition_id,
        seqno: order.seqno,
      });
      assert.match(cursor, /^[\w.]{20,60}$/);
      values.forEach((value, index) => {
        const { content } = changes[index + 1];
        assert.ok(
          Buffer.isBuffer(value)
            ? value.equals(content)
            : JSON.stringify(value) === JSON.stringify(content),
        );
      });
      assert.equal(brief(changes.slice(5)), ['deletion key', 'mutation brief', 'expiration brief']);
      assert.equal([changes[5].cas, changes[5].rev], [removal.cas, 5]);
    }));
}

test('from the beginning, only the last revision of each key comes', () =>
  inRig(OPTIONS, async ({ bucket, docs }) => {
    for (const key of ['a', 'b', 'c', 'a']) await docs.upsert(key, key);
    await docs.remove('b');
    await checkpoint(bucket);
    await docs.upsert('c', 'again');
    assert.equal(brief(await take(bucket.changes())), ['mutation a', 'deletion b', 'mutation c']);
  }));

test('a feed that writes to its own store sees each document once, and ends', () =>
  inRig(OPTIONS, async ({ bucket, docs }) => {
    await fill(docs, range(700), 1);
    const seen = [];
    for await (const { key } of bucket.changes()) {
      seen.push(key);
      await fill(docs, [699, seen.length - 1], 2);
    }
    assert.equal(seen, range(700).map(keyOf));
  }));

test('a follower gets a write only once it is synced, and close() ends it', () =>
  inRig(OPTIONS, async (rig) => {
    await rig.docs.upsert('before', 1);
    await rig.bucket.persisted();
    const feed = rig.bucket.changes({ since: 'now', follow: true });
    const next = feed.next();
    assert.ok(await isPending(next));
    let release;
    const gate = new Promise((resolve) => (release = resolve));
    rig.disk.sync = (fd) => gate.then(() => nodeDisk.sync(fd));
    await rig.docs.upsert('after', 2);
    const persisted = rig.bucket.persisted();
    assert.ok(await isPending(next));
    release();
    await persisted;
    assert.is((await next).value.key, 'after');

    const last = feed.next();
    assert.ok(await isPending(last));
    await rig.bucket.close();
    assert.equal(await last, { done: true, value: undefined });
  }));

test("'now' does not skip a durable write that readers have yet to see", () =>
  inRig(OPTIONS, async (rig) => {
    const { bucket, docs } = rig;
    await docs.upsert('key', 'old');
    let release;
    const gate = new Promise((resolve) => (release = resolve));
    rig.disk.sync = (fd) => gate.then(() => nodeDisk.sync(fd));
    const durabilityLevel = DurabilityLevel.PersistToMajority;
    const written = docs.upsert('key', 'new', { durabilityLevel });
    await docs.upsert('beside', 1);
    const feed = bucket.changes({ since: 'now' });
    const { content } = await docs.get('key');
    release();
    await written;
    assert.is(content, 'old');
    assert.equal(keysOf(await take(feed)), ['key', 'beside']);
  }));

test('a signal, return() and a failed sync each end a feed that waits', () =>
  inRig(OPTIONS, async (rig) => {
    const abort = new AbortController();
    const feeds = [{ signal: abort.signal }, {}, {}].map((options) =>
      rig.bucket.changes({ follow: true, ...options }),
    );
    const [aborted, returned, failed] = feeds.map((feed) => feed.next().catch((error) => error));
    assert.ok(await isPending(aborted));
    abort.abort(new RangeError('enough'));
    assert.instance(await aborted, RangeError);
    await feeds[1].return();
    assert.is((await returned).done, true);

    await rig.docs.upsert('first', 1);
    assert.is((await failed).value.key, 'first');
    rig.disk.sync = () => Promise.reject(systemError('EIO', 'fdatasync'));
    await rig.docs.upsert('lost', 1);
    await rejects(feeds[2].next(), SyncFailedError, 'SYNC_FAILED', 'could not sync');
    await rig.bucket.close().catch(() => {});
    rig.disk = {};
    await rig.open();
  }));

test('a feed that close() cuts short does not pass for complete', () =>
  inRig(OPTIONS, async ({ bucket, docs }) => {
    await fill(docs, range(3), 1);
    const feed = bucket.changes();
    await feed.next();
    await bucket.close();
    await rejects(feed.next(), BucketClosedError, 'BUCKET_CLOSED', 'closed');
  }));

test('close() ends a follower quietly even as it starts, and refuses a new one', () =>
  inRig(OPTIONS, async (rig) => {
    await rig.docs.upsert('key', 1);
    const { bucket } = await rig.reopen();
    const starting = take(bucket.changes({ follow: true }));
    await bucket.close();
    assert.equal(await starting, []);
    const late = bucket.changes({ follow: true });
    await rejects(late.next(), BucketClosedError, 'BUCKET_CLOSED', 'closed');
  }));

test('calls of next() that overlap share the changes out in order', () =>
  inRig(OPTIONS, async ({ bucket, docs }) => {
    await fill(docs, range(600), 1);
    const feed = bucket.changes();
    const results = await Promise.all(range(602).map(() => feed.next()));
    assert.equal(
      results.map(({ value }) => value?.key),
      [...range(600).map(keyOf), undefined, undefined],
    );
  }));

test("a filtered feed's cursor moves on when nothing matches, and so outlives a purge", () =>
  inRig({ ...OPTIONS, collections: ['quiet'], purgeInterval: 0 }, async ({ bucket, docs }) => {
    await bucket.collection('quiet').upsert('only', 1);
    const feed = bucket.changes({ collection: 'quiet', follow: true });
    const [only] = await take(feed, 1);
    const next = feed.next();
    await fill(docs, range(40), 1);
    await removeAll(docs, range(40));
    const now = bucket.changes({ since: 'now', collection: 'quiet' }).cursor;
    await eventually(() => feed.cursor === now, 'the cursor has moved');
    await bucket.compact();

    const collection = bucket.collection('quiet');
    await collection.upsert('later', 2);
    assert.equal(keysOf(await take(bucket.changes({ collection, since: now }))), ['later']);
    assert.is((await next).value.key, 'later');
    await isStale(bucket.changes({ collection, since: only.cursor }), 'purged');
  }));

test('a first pass that is interrupted goes on although older deletions are purged', () =>
  inRig({ ...OPTIONS, purgeInterval: 0 }, async ({ bucket, docs }) => {
    await fill(docs, range(60), 1);
    await removeAll(docs, range(30));
    await fill(docs, range(80).slice(60), 1);
    const first = await take(bucket.changes(), 5);
    await bucket.compact();
    const rest = await take(bucket.changes({ since: first.at(-1).cursor }));
    assert.equal(keysOf([...first, ...rest]), range(80).slice(30).map(keyOf));

    await removeAll(docs, range(60).slice(30));
    await bucket.compact();
    await isStale(bucket.changes({ since: first.at(-1).cursor }), 'purged');
  }));

test('a cursor is refused by another store, and by a copy that went another way', () =>
  inRig(OPTIONS, async (rig) => {
    await rig.docs.upsert('shared', 1);
    const [backup, copy] = [storePath(), storePath()];
    await rig.bucket.backup(backup);
    await rig.bucket.close();
    cpSync(rig.dir, copy, { recursive: true });
    await rig.open();
    await rig.docs.upsert('ours', 1);
    const since = (await take(rig.bucket.changes())).at(-1).cursor;
    const shared = (await take(rig.bucket.changes(), 1))[0].cursor;

    await inStore(storePath(), (other) => isStale(other.changes({ since }), 'other-history'));
    for (const dir of [backup, copy]) {
      await inStore(dir, async (bucket, docs) => {
        const [common] = await take(bucket.changes());
        await isStale(bucket.changes({ since }), 'other-history');
        await docs.upsert('theirs', 1);
        await isStale(bucket.changes({ since }), 'other-history');
        // It was made in a first pass that had left out what "ours" superseded.
        await isStale(bucket.changes({ since: shared }), 'other-history');
        assert.equal(keysOf(await take(rig.bucket.changes({ since: common.cursor }))), ['ours']);
      });
    }
  }));

test('dropped collections are left out, told of on request, and end their own feeds', () =>
  inRig({ ...OPTIONS, collections: ['shop.a', 'shop.b'] }, async (rig) => {
    const collection = 'shop.a';
    await rig.bucket.scope('shop').collection('a').upsert('old', 1);
    const [{ cursor: since }] = await take(rig.bucket.changes({ collection }));
    const { cursor: ofAll } = rig.bucket.changes({ since: 'now' });
    await rig.bucket.scope('shop').collection('b').upsert('unseen', 1);
    const follower = rig.bucket.changes({ collection, since, follow: true });
    const ended = rejects(
      follower.next(),
      CollectionNotFoundError,
      'COLLECTION_NOT_FOUND',
      'dropped',
    );
    await rig.bucket.collections().dropScope('shop');
    await ended;
    await rig.reopen({ collections: [collection] });
    await rig.bucket.scope('shop').collection('a').upsert('new', 1);
    await rig.bucket.compact();

    const { bucket } = rig;
    const [drop, ...rest] = await take(bucket.changes({ since: ofAll, includeDrops: true }));
    assert.equal(keysOf(rest), ['new']);
    assert.equal(drop.collections, [
      { scope: 'shop', name: 'a' },
      { scope: 'shop', name: 'b' },
    ]);
    assert.equal(await take(bucket.changes({ since: drop.cursor, includeDrops: true })), rest);
    assert.equal(keysOf(await take(bucket.changes({ includeDrops: true }))), ['new']);
    await isStale(bucket.changes({ collection, since }), 'collection-dropped');

    rig.aheadSeconds = 4 * 86_400;
    await bucket.collections().dropScope('shop');
    await isStale(bucket.changes({ since: ofAll, includeDrops: true }), 'purged');
    await isStale(bucket.changes({ since: ofAll }), 'purged');
    await bucket.collections().createScope('shop');
    await bucket.collections().createCollection('b', 'shop');
    await isStale(bucket.changes({ since: ofAll, collection: 'shop.b' }), 'purged');
  }));

inOwner(test)('a feed of one collection never passes over its drop', () =>
  inRig({ ...OPTIONS, collections: ['shop.a'] }, async ({ bucket }) => {
    const collection = bucket.scope('shop').collection('a');
    await fill(collection, range(3), 1);
    const before = bucket.changes({ since: 'now' }).cursor;
    const feed = bucket.changes({ collection });
    await feed.next();
    await bucket.collections().dropCollection('a', 'shop');
    await rejects(feed.next(), CollectionNotFoundError, 'COLLECTION_NOT_FOUND', 'dropped');

    const after = bucket.changes({ since: 'now' }).cursor;
    await bucket.collections().createCollection('a', 'shop');
    await collection.upsert('new', 1);
    await isStale(bucket.changes({ collection, since: before }), 'collection-dropped');
    assert.equal(keysOf(await take(bucket.changes({ collection, since: after }))), ['new']);
  }),
);

test('a damaged value stops the feed at its place, until its key is written again', () =>
  inRig({ ...OPTIONS, vbuckets: 1 }, async ({ bucket, docs, dir }) => {
    const since = bucket.changes().cursor;
    for (const key of ['first', 'second', 'third']) await docs.upsert(key, `${key} value`);
    await checkpoint(bucket);
    const path = join(
      dir,
      filesIn(dir).find((name) => name.endsWith('.seg')),
    );
    writeFileSync(
      path,
      readFileSync(path, 'latin1').replace('second value', 'SECOND value'),
      'latin1',
    );
    const feed = bucket.changes({ since });
    assert.equal(keysOf(await take(feed, 1)), ['first']);
    await rejects(feed.next(), CorruptionError, 'CORRUPTION', path);
    await docs.upsert('second', 'mended');
    assert.equal(keysOf(await take(bucket.changes({ since: feed.cursor }))), ['third', 'second']);
  }));

test('a change that cannot be decoded is not passed over', () =>
  inRig(OPTIONS, async (rig) => {
    await rig.docs.upsert('bytes', Buffer.from('x'));
    // The cursor before the change and the change's own then name different branches.
    const { bucket, docs } = await rig.reopen();
    await docs.upsert('json', {});
    const feed = bucket.changes({ transcoder: new RawBinaryTranscoder() });
    await rejects(take(feed), DecodingFailureError, 'DECODING_FAILURE', 'json');
    assert.equal(keysOf(await take(bucket.changes({ since: feed.cursor }))), ['json']);
  }));

test('a parked feed holds no file back, and then catches up', () =>
  inRig({ vbuckets: 4, maxLogBytes: 1 << 19 }, async ({ bucket, docs, dir }) => {
    await fill(docs, range(1000), 0);
    await checkpoint(bucket);
    const feed = bucket.changes({ follow: true });
    const copy = new Map((await take(feed, 1)).map(({ key, content }) => [key, content.version]));
    for (const version of [1, 2, 3]) await fill(docs, range(1000), version);
    await bucket.compact();
    assert.ok(bytesIn(dir) < 1.1 * bucket.stats().liveBytes);
    await docs.upsert('end', {});
    for await (const { key, content } of feed) {
      if (key === 'end') break;
      copy.set(key, content.version);
    }
    assert.equal([copy.size, ...new Set(copy.values())], [1000, 3]);
  }));

test('a copy converges, with no repeat, across resumes, compactions and reopens', async () => {
  const keys = ['a', '\0', '😀', 'k'.repeat(250), ...range(8).map(keyOf)];
  const key = fc.constantFrom(...keys);
  const step = fc.oneof(
    { weight: 8, arbitrary: fc.tuple(fc.constant('write'), fc.uniqueArray(key, { minLength: 1 })) },
    { weight: 4, arbitrary: fc.tuple(fc.constant('remove'), key) },
    { weight: 5, arbitrary: fc.tuple(fc.constant('read'), fc.nat(6)) },
    {
      weight: 4,
      arbitrary: fc.tuple(fc.constantFrom('resume', 'compact', 'checkpoint', 'reopen', 'unindex')),
    },
  );
  const run = (steps, purgeInterval) =>
    inRig({ ...OPTIONS, purgeInterval }, async (rig) => {
      const model = new Map();
      let copy = new Map();
      let seqnos = new Map();
      let feed = rig.bucket.changes();
      const resume = () => (feed = rig.bucket.changes({ since: feed.cursor }));
      const read = async (count) => {
        for (let left = count; left > 0; left--) {
          const { done, value } = await feed.next().catch((error) => {
            if (!(error instanceof StaleCursorError) || purgeInterval > 0) throw error;
            [copy, seqnos, feed] = [new Map(), new Map(), rig.bucket.changes()];
            return feed.next();
          });
          if (done) return resume();
          assert.ok(value.seqno > (seqnos.get(value.vbucket) ?? 0));
          seqnos.set(value.vbucket, value.seqno);
          if (value.type === 'mutation') copy.set(value.key, value.content);
          else copy.delete(value.key);
        }
      };
      const reopen = async (change) => {
        await rig.bucket.close();
        change?.();
        await rig.open(OPTIONS);
        resume();
      };
      const actions = {
        write: (names, version) =>
          Promise.all(
            names.map((name) => (model.set(name, version), rig.docs.upsert(name, version))),
          ),
        remove: (name) => model.delete(name) && rig.docs.remove(name),
        read,
        resume,
        compact: () => rig.bucket.compact(),
        checkpoint: () => checkpoint(rig.bucket),
        reopen: () => reopen(),
        unindex: () =>
          reopen(() => {
            for (const name of filesIn(rig.dir))
              if (name.endsWith('.idx')) rmSync(join(rig.dir, name));
          }),
      };
      for (const [version, [action, argument]] of steps.entries())
        await actions[action](argument, version);
      await read(Infinity);
      await read(Infinity);
      assert.equal(Object.fromEntries(copy), Object.fromEntries(model));
    });
  await fc.assert(
    fc.asyncProperty(
      fc.array(step, { minLength: 30, maxLength: 50 }),
      fc.constantFrom(0, 1000),
      run,
    ),
    {
      seed: Number(process.env.SEED ?? 3),
      numRuns: Number(process.env.RUNS ?? 10),
    },
  );
});

test('bad options are refused by name, when the feed is read', () =>
  inRig(OPTIONS, async ({ bucket, docs }) => {
    await docs.upsert('key', 1);
    const { cursor } = bucket.changes({ since: 'now' });
    const cases = {
      since: ['', 'NOW', 0, null, cursor.slice(0, -1), `${cursor} `, `2${cursor.slice(1)}`],
      follow: ['yes'],
      signal: [{}],
      collection: ['a.b.c', {}],
      transcoder: [{}],
    };
    for (const [name, values] of Object.entries(cases)) {
      for (const value of values) {
        await rejects(
          bucket.changes({ [name]: value }).next(),
          InvalidArgumentError,
          'INVALID_ARGUMENT',
          name,
        );
      }
    }
    await rejects(
      bucket.changes({ collection: 'nil' }).next(),
      CollectionNotFoundError,
      'COLLECTION_NOT_FOUND',
      'nil',
    );
  }));

test('settledb changes prints JSON Lines, and goes on from a cursor', async () => {
  const dir = storePath();
  const transcoder = { encode: (text) => [Buffer.from(text), 0] };
  await inStore(dir, async (_, docs) => {
    await docs.upsert('json', '{\n"id": 12345678901234567890}', { transcoder });
    await docs.upsert('text', '{"a":\n1}');
    await docs.upsert('bytes', Buffer.from([255]));
    await docs.upsert('gone', 1);
    await docs.remove('gone');
  });
  const output = await succeeds(['changes', dir]);
  const lines = output.trimEnd().split('\n');
  const [, text, bytes, gone] = lines.map((line) => JSON.parse(line));
  assert.match(lines[0], '"content":{ "id": 12345678901234567890}}');
  assert.equal([text.content, bytes.base64, gone.type], ['{"a":\n1}', '/w==', 'deletion']);
  assert.is(await succeeds(['changes', dir, '--since', bytes.cursor]), `${lines[3]}\n`);
});

test.run();
