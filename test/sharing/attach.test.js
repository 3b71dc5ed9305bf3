// What is particular to an attached bucket. `node test/run.js --attached` runs the rest of the API through one.
import { AsyncLocalStorage } from 'node:async_hooks';
import { once } from 'node:events';
import { readdirSync, symlinkSync } from 'node:fs';
import { join as joinPath } from 'node:path';
import { setImmediate } from 'node:timers/promises';
import { Worker } from 'node:worker_threads';
import {
  Collection,
  DecodingFailureError,
  DurabilityLevel,
  FolderInUseError,
  InvalidArgumentError,
  open,
  ReadOnlyError,
  SamplingScan,
  UniqueIndexError,
  UnsupportedOperationError,
} from 'settledb';
import { serve } from 'settledb/server';
import { test } from 'uvu';
import * as assert from 'uvu/assert';
import { Codebook } from '../../dist/format/codec/codebook.js';
import { inSharedFolder, SHARED } from '../support/sharing.js';
import { inStore, noise, range, rejects, storePath, tempFolder } from '../support/store.js';
import { manifestOf, QUICK_TRAINING, train } from '../support/stored-files.js';

const inPair = (work, options) =>
  inSharedFolder(async (folder) =>
    work(await folder.join({ ...SHARED, ...options }), await folder.join(), folder),
  );

test('the first bucket owns the folder, a shared one attaches, and a plain one is refused', () =>
  inPair(async (owner, attached, { dir }) => {
    await attached.docs.upsert('a', { n: 1 });
    assert.equal((await owner.docs.get('a')).content, { n: 1 });
    assert.instance(attached.docs, Collection);
    assert.equal(owner.stats().sharing, { isOwner: true, ownerPid: process.pid, attached: 1 });
    assert.equal(attached.stats().sharing, { isOwner: false, ownerPid: process.pid, attached: 1 });
    await rejects(open(dir), FolderInUseError, 'FOLDER_IN_USE', `process ${process.pid}`);
    await rejects(
      serve(attached, { username: 'user', password: 'a long password' }),
      UnsupportedOperationError,
      'UNSUPPORTED_OPERATION',
      'attached',
    );
  }));

test('an owner that did not ask to share takes guests, and has no socket in its folder', () =>
  inPair(
    async (owner, attached, { dir }) => {
      await attached.docs.upsert('a', 1);
      assert.is((await owner.docs.get('a')).content, 1);
      assert.equal(
        readdirSync(dir).filter((name) => name.startsWith('settledb.')),
        ['settledb.lock'],
      );
    },
    { shared: false },
  ));

test('a path too long for a socket, and another name for the folder, lead to the same owner', () => {
  const dir = joinPath(tempFolder(), 'x'.repeat(200), 'store');
  return inSharedFolder(async ({ join }) => {
    await join();
    const link = joinPath(tempFolder(), 'link');
    symlinkSync(dir, link);
    const attached = await open(link, SHARED);
    const { token } = await attached.defaultCollection().upsert('a', 1);
    assert.is(token.toJSON().bucket_name, 'link');
    await attached.close();
  }, dir);
});

test('a worker thread attaches, and gets fresh stats from an owner that is busy with it', () =>
  inSharedFolder(async ({ dir, join }) => {
    const owner = await join();
    const source = `import(${JSON.stringify(import.meta.resolve('settledb'))}).then(async ({ open }) => {
      const { parentPort, workerData } = require('node:worker_threads');
      const bucket = await open(workerData, { shared: true });
      const { cursor } = bucket.changes({ since: 'now' });
      await bucket.defaultCollection().upsert('a', 1);
      const { documents, health } = bucket.stats();
      await bucket.close();
      parentPort.postMessage({ documents, health, cursor });
    })`;
    const [{ cursor, ...seen }] = await once(
      new Worker(source, { eval: true, workerData: dir }),
      'message',
    );
    assert.equal(seen, { documents: 1, health: { state: 'ok' } });
    assert.is((await owner.changes({ since: cursor }).next()).value.key, 'a');
  }));

test('an error has the class, the fields and the cause that it has in the owner', () =>
  inPair(async (owner, attached) => {
    await attached.docs.createIndex('email', { on: 'email', unique: true });
    await attached.docs.insert('a', { email: 'x' });
    const [near, far] = await Promise.all(
      [owner, attached].map(({ docs }) =>
        rejects(docs.insert('b', { email: 'x' }), UniqueIndexError, 'UNIQUE_INDEX', 'email'),
      ),
    );
    assert.equal({ ...far, message: far.message }, { ...near, message: near.message });
    const failure = await attached.docs.getAnyReplica('none').catch((error) => error);
    assert.equal(
      failure.cause.errors.map(({ code }) => code),
      ['DOCUMENT_NOT_FOUND'],
    );
  }));

test("an attached bucket's options reach the owner: its collections, its settings and its waiting", () =>
  inSharedFolder(async ({ dir, join }) => {
    const owner = await join();
    const durabilityLevel = DurabilityLevel.PersistToMajority;
    const attached = await join({
      ...SHARED,
      collections: ['shop.a'],
      maxExpiry: 60,
      durabilityLevel,
      waitIfBusy: true,
    });
    assert.is(manifestOf(dir).settings.maxExpiry, 60);
    const docs = owner.scope('shop').collection('a');
    await docs.upsert('k', 1);
    assert.is(owner.stats().persistence.unsyncedRecords, 0);
    const { cas } = await docs.getAndLock('k', 10);
    const waiting = attached.scope('shop').collection('a').upsert('k', 2);
    await attached.persisted();
    await docs.unlock('k', cas);
    await waiting;
    await rejects(
      open(dir, { shared: true, vbuckets: 8 }),
      InvalidArgumentError,
      'INVALID_ARGUMENT',
      '4 vBuckets',
    );
  }));

test('options that an instance of a class has as getters are not lost', () =>
  inPair(async (_, { docs }) => {
    class Options {
      get expiry() {
        return 100;
      }
    }
    await docs.upsert('a', 1, new Options());
    assert.ok((await docs.get('a', { withExpiry: true })).expiryTime > 0);
  }));

test('a read-only bucket attaches, sees later writes, and makes none', () =>
  inSharedFolder(async ({ join }) => {
    const owner = await join();
    const reader = await join({ readOnly: true });
    await owner.docs.upsert('a', 1);
    assert.is((await reader.docs.get('a')).content, 1);
    const writes = [
      reader.docs.remove('a'),
      reader.docs.getAndLock('a', 1),
      reader.compact(),
      reader.transaction(() => {}),
    ];
    await Promise.all(
      writes.map((write) => rejects(write, ReadOnlyError, 'READ_ONLY', 'readOnly')),
    );
    await rejects(join({ readOnly: true, maxExpiry: 5 }), ReadOnlyError, 'READ_ONLY', 'settings');
  }));

test("documents are encoded and decoded with the caller's copy of the codebook, and not the owner's", () =>
  inPair(
    async (owner, attached, { dir }) => {
      const valueOf = (n) => ({ id: n, name: `customer ${n}`, city: 'Lisbon' });
      await train(owner, attached.docs, dir, valueOf);
      const used = { shape: [], unshape: [] };
      const originals = { shape: Codebook.prototype.shape, unshape: Codebook.prototype.unshape };
      for (const [name, original] of Object.entries(originals)) {
        Codebook.prototype[name] = function (...args) {
          used[name].push(this);
          return original.apply(this, args);
        };
      }
      try {
        await attached.docs.upsert('a', valueOf(1));
        assert.equal((await attached.docs.get('a')).content, valueOf(1));
        assert.equal((await attached.docs.scan({ prefix: 'a' }))[0].content, valueOf(1));
        assert.equal((await owner.docs.get('a')).content, valueOf(1));
      } finally {
        Object.assign(Codebook.prototype, originals);
      }
      const owners = used.unshape.pop();
      assert.equal([used.shape.length, used.unshape.length], [1, 2]);
      assert.not.ok([...used.shape, ...used.unshape].includes(owners));
    },
    { maxLogBytes: QUICK_TRAINING.maxLogBytes },
  ));

test('a transcoder that fails costs its own call, and a scan gives the rows before it', () =>
  inPair(async (_, { docs }) => {
    for (const key of 'abc') await docs.upsert(key, key);
    const transcoder = {
      decode: (bytes) => (`${bytes}` === 'b' ? assert.unreachable('no b') : `${bytes}`),
    };
    const [a, b, c] = [...'abc'].map((key) => docs.get(key, { transcoder }));
    await rejects(b, DecodingFailureError, 'DECODING_FAILURE', 'no b');
    assert.equal([(await a).content, (await c).content], ['a', 'c']);
    const scan = docs.scan({ transcoder })[Symbol.asyncIterator]();
    assert.is((await scan.next()).value.id, 'a');
    await rejects(scan.next(), DecodingFailureError, 'DECODING_FAILURE', 'no b');
  }));

test('a scan shows what another bucket has written while its loop waited', () =>
  inPair(async (owner, { docs }) => {
    await Promise.all(range(10).map((n) => docs.upsert(`k${n}`, 0)));
    const seen = [];
    for await (const { id, content } of docs.scan()) {
      seen.push([id, content]);
      if (id !== 'k0') continue;
      await Promise.all([
        owner.docs.upsert('k1', 1),
        ...range(8).map((n) => owner.docs.remove(`k${n + 2}`)),
      ]);
      await setImmediate();
    }
    assert.equal(seen, [
      ['k0', 0],
      ['k1', 1],
    ]);
  }));

test('reads too large for one answer are whole, and of one instant', () =>
  inPair(async (owner, { docs }) => {
    const keys = range(1500).map((n) => `k${n}`);
    const pad = noise(1000).toString('hex');
    const writeAll = (round) =>
      keys
        .reduce(
          (batch, key) => batch.upsert(owner.docs, key, { round, pad, all: 1 }),
          owner.batch(),
        )
        .commit();
    await docs.createIndex('all', { on: 'all' });
    await writeAll(0);
    let isReading = true;
    const writing = (async () => {
      for (let round = 1; isReading; round++) await writeAll(round).then(() => setImmediate());
    })();
    const reads = await Promise.all([docs.getMany(keys), docs.index('all').find(1)]);
    isReading = false;
    await writing;
    for (const rows of reads) {
      assert.is(rows.length, keys.length);
      assert.is(new Set(rows.map(({ content }) => content.round)).size, 1);
    }
    assert.equal(
      await docs.scan(new SamplingScan(5, 1)),
      await owner.docs.scan(new SamplingScan(5, 1)),
    );
  }));

test('more calls at once than the window takes are all answered, in their order', () =>
  inPair(async (_, { docs }) => {
    const results = await Promise.all(range(6000).map((n) => docs.upsert('k', n)));
    assert.ok(results.every(({ rev }, index) => rev === index + 1));
    // Each function makes a call of its own, which must not wait behind the updates that have yet to start.
    await Promise.all(
      range(1500).map((n) =>
        docs.update(`u${n}`, async () => (await docs.get('k')).content, { initial: 0 }),
      ),
    );
    assert.is((await docs.get('u1499')).content, 5999);
  }));

test("a function runs in its caller's async context, and what it throws comes back as it was", () =>
  inPair(async (_, attached) => {
    const storage = new AsyncLocalStorage();
    const thrown = { not: 'an error' };
    const seen = await storage.run('mine', () => attached.transaction(() => storage.getStore()));
    storage.disable();
    assert.is(seen, 'mine');
    const failed = attached.docs.update('a', () => Promise.reject(thrown), { initial: 0 });
    assert.is(await failed.catch((reason) => reason), thrown);
  }));

test('a backup is made by the attached bucket, and its close syncs its writes', () =>
  inPair(async (owner, attached) => {
    await attached.docs.upsert('a', 1);
    const backup = storePath();
    await attached.backup(backup);
    assert.is(await inStore(backup, (_, docs) => docs.count()), 1);
    await attached.docs.upsert('b', 1);
    await attached.close();
    assert.is(owner.stats().persistence.unsyncedRecords, 0);
  }));

test('more updates than the window takes may each wait for another update', () =>
  inPair(async (_, { docs }) => {
    const options = { initial: 0 };
    const inner = async (n) => (await docs.update(`inner${n}`, () => n, options)).content;
    const outer = range(1100).map((n) => docs.update(`outer${n}`, () => inner(n), options));
    assert.equal(
      (await Promise.all(outer)).map(({ content }) => content),
      range(1100),
    );
  }));

test('many feeds that one large document wakes do not cost the bucket its connection', () =>
  inPair(async (owner, attached) => {
    const snapshot = await attached.snapshot();
    const feeds = range(9).map(() => attached.changes({ follow: true }));
    const changes = Promise.all(feeds.map(async (feed) => (await feed.next()).value?.key));
    for (const _ of feeds) await attached.persisted();
    await owner.docs.upsert('large', Buffer.alloc(19e6, noise(1e6)));
    let hasAll = false;
    void changes.finally(() => (hasAll = true));
    // The snapshot would be lost with the connection.
    while (!hasAll) await snapshot.defaultCollection().exists('large');
    assert.equal(await changes, Array(9).fill('large'));
    await snapshot.close();
  }));

test('a feed from now has the writes that were sent before its cursor was first read', () =>
  inSharedFolder(async ({ join, spawn }) => {
    await spawn();
    const bucket = await join();
    const feed = bucket.changes({ since: 'now' });
    const writes = range(100).map((n) => bucket.docs.upsert(`k${n}`, n));
    // It blocks, so the feed hears nothing meanwhile.
    while (bucket.stats().documents === 0);
    const { cursor } = feed;
    await Promise.all(writes);
    await bucket.persisted();
    for (const each of [feed, bucket.changes({ since: cursor })]) {
      const keys = [];
      for await (const { key } of each) keys.push(key);
      assert.is(keys.length, 100);
    }
  }));

test.run();
