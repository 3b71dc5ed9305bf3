// An owner that closes, dies or stands still, and an attached process that dies.
import { readdirSync, readFileSync } from 'node:fs';
import { setImmediate } from 'node:timers/promises';
import {
  AmbiguousTimeoutError,
  CasMismatchError,
  DurabilityAmbiguousError,
  FolderInUseError,
  open,
  OwnerLostError,
  UnambiguousTimeoutError,
} from 'settledb';
import { test } from 'uvu';
import * as assert from 'uvu/assert';
import { inSharedFolder, SHARED } from '../support/sharing.js';
import { eventually, gate, isPending } from '../support/stall.js';
import { inStore, range, rejects, storePath } from '../support/store.js';
import { QUICK_TRAINING, train } from '../support/stored-files.js';

const isLost = (call) => rejects(call, OwnerLostError, 'OWNER_LOST', 'nothing was written');
const keyOf = (n) => `k${`${n}`.padStart(5, '0')}`;
const isOver = (pid) =>
  readdirSync(`/proc/${pid}/task`).length === 1 &&
  /\) Z /.test(readFileSync(`/proc/${pid}/stat`, 'latin1'));

test('no call fails, and none counts twice, while one owner after another closes', () =>
  inSharedFolder(async ({ dir, join }) => {
    const options = { ...SHARED, maxLogBytes: QUICK_TRAINING.maxLogBytes, waitIfBusy: true };
    const buckets = [await join(options)];
    const valueOf = (n) => ({ n, name: `customer ${n}`, city: 'Lisbon' });
    await train(buckets[0], buckets[0].docs, dir, valueOf);
    await buckets[0].docs.upsert('locked', 0);
    const counts = { increment: 0, update: 0, transaction: 0, locked: 0, shaped: 0 };
    const calls = {
      increment: ({ docs }) => docs.binary().increment('increment', 1, { initial: 1 }),
      update: ({ docs }) =>
        docs.update('update', async (n) => (await docs.exists('locked'), n + 1), { initial: 0 }),
      transaction: (bucket) =>
        bucket.transaction((tx) =>
          tx.defaultCollection().update('transaction', (n) => n + 1, { initial: 0 }),
        ),
      async locked({ docs }) {
        const { content, cas } = await docs.getAndLock('locked', 30);
        await docs.replace('locked', content + 1, { cas });
      },
      async shaped({ docs }) {
        await docs.insert(keyOf(counts.shaped), valueOf(counts.shaped));
        assert.equal((await docs.get(keyOf(counts.shaped))).content, valueOf(counts.shaped));
      },
    };
    for (let round = 0; round < 6; round++) {
      buckets.push(await join(options));
      if (buckets.length < 3) continue;
      const owner = buckets.find((bucket) => bucket.stats().sharing.isOwner);
      buckets.splice(buckets.indexOf(owner), 1);
      let isRunning = true;
      const lanes = Object.entries(calls).map(async ([name, call], lane) => {
        for (; isRunning; counts[name]++) await call(buckets[lane % 2]);
      });
      for (let turn = 0; turn < 3 * round; turn++) await setImmediate();
      await owner.close();
      await eventually(() => buckets.some((bucket) => bucket.stats().sharing.isOwner), 'one owns');
      isRunning = false;
      await Promise.all(lanes);
    }
    const { docs } = buckets[0];
    const { shaped, ...counted } = counts;
    for (const [key, count] of Object.entries(counted))
      assert.is((await docs.get(key)).content, count);
    assert.is(await docs.count({ prefix: 'k' }), shaped);
  }));

test('an owner that closes waits for a transaction, and takes no call of its own meanwhile', () =>
  inSharedFolder(async ({ join }) => {
    const [owner, attached] = [await join(), await join()];
    const [hasBegun, mayEnd] = [gate(), gate()];
    const transaction = attached.transaction(async (tx) => {
      hasBegun.open();
      await mayEnd.opened;
      await attached.docs.exists('a');
      await tx.defaultCollection().upsert('a', 1);
    });
    await hasBegun.opened;
    const closing = owner.close();
    assert.ok(await isPending(closing));
    assert.is(await owner.docs.get('a').catch(({ code }) => code), 'BUCKET_CLOSED');
    mayEnd.open();
    await Promise.all([transaction, closing]);
    assert.is((await attached.docs.get('a')).content, 1);
  }));

test('long calls go on with the next owner: removeAll with its count, an index build, a backup', () =>
  inSharedFolder(async ({ join }) => {
    let owner = await join();
    await Promise.all(range(9000).map((n) => owner.docs.upsert(keyOf(n), { n })));
    const backup = storePath();
    const longCalls = [
      ({ docs }, onProgress) => docs.createIndex('n', { on: 'n', onProgress }),
      (bucket, onProgress) => bucket.backup(backup, { onProgress }),
      async ({ docs }, onProgress) => {
        const removing = docs.removeAll();
        await eventually(() => owner.stats().documents < 9000, 'it has begun');
        onProgress();
        assert.is(await removing, 9000);
      },
    ];
    for (const call of longCalls) {
      const attached = await join();
      await call(attached, () => void owner.close());
      await owner.close();
      await attached.persisted();
      owner = attached;
    }
    assert.is(await inStore(backup, (_, docs) => docs.index('n').count()), 9000);
  }));

test('when the owner is killed, reads and feeds go on, and what it kept says that it is lost', () =>
  inSharedFolder(async ({ join, spawn }) => {
    const owner = await spawn();
    const bucket = await join();
    const { docs } = bucket;
    await Promise.all(range(3000).map((n) => docs.upsert(keyOf(n), n)));
    const scan = docs.scan({ idsOnly: true })[Symbol.asyncIterator]();
    const feed = bucket.changes({ follow: true });
    const [ids, changed] = [[(await scan.next()).value.id], [(await feed.next()).value.key]];
    const snapshot = await bucket.snapshot();
    const { cas } = await docs.getAndLock(keyOf(1), 30);
    const [inTransaction, inUpdate, isDead] = [gate(), gate(), gate()];
    const lost = [
      bucket.transaction(async (tx) => {
        await tx.defaultCollection().upsert(keyOf(2), 'lost');
        inTransaction.open();
        await isDead.opened;
      }),
      docs.update(keyOf(3), () => (inUpdate.open(), isDead.opened.then(() => 'lost'))),
    ].map(isLost);
    await Promise.all([inTransaction.opened, inUpdate.opened]);

    owner.child.kill('SIGSTOP');
    const read = docs.get(keyOf(4));
    const write = docs.upsert('unanswered', 1);
    lost.push(rejects(write, DurabilityAmbiguousError, 'DURABILITY_AMBIGUOUS', 'may or may not'));
    await setImmediate();
    await owner.kill();
    await Promise.all(lost);
    isDead.open();

    assert.is((await read).content, 4);
    await isLost(snapshot.defaultCollection().get(keyOf(4)));
    await rejects(
      docs.replace(keyOf(1), 'lost', { cas }),
      CasMismatchError,
      'CAS_MISMATCH',
      keyOf(1),
    );
    assert.equal(
      (await docs.getMany([1, 2, 3].map(keyOf))).map(({ content }) => content),
      [1, 2, 3],
    );
    await docs.remove('unanswered', { throwIfMissing: false });
    for await (const { id } of scan) ids.push(id);
    assert.equal(ids, range(3000).map(keyOf));
    await docs.upsert('last', 1);
    for await (const { key } of feed) {
      if (key === 'last') break;
      if (key !== 'unanswered') changed.push(key);
    }
    assert.equal(changed.sort(), ids);
  }));

(process.platform === 'linux' ? test : test.skip)(
  'a write that is made after the owner has died, and before that is noticed, succeeds',
  () =>
    inSharedFolder(async ({ dir, join, spawn }) => {
      const owner = await spawn();
      const { docs } = await join();
      owner.child.kill('SIGKILL');
      // The event loop must not turn until the process has let go of the folder and its sockets.
      while (!isOver(owner.child.pid));
      await docs.insert('a', 1);
      await rejects(open(dir), FolderInUseError, 'FOLDER_IN_USE', `process ${process.pid}`);
    }),
);

test('an attached process that dies gives up its locks, its keys and its snapshots', () =>
  inSharedFolder(async ({ join, spawn }) => {
    const owner = await join();
    for (const key of 'abc') await owner.docs.upsert(key, 0);
    const attached = await spawn();
    await attached.run(`
      globalThis.snapshot = await bucket.snapshot();
      await docs.getAndLock('a', 30);
      const never = new Promise(() => {});
      await new Promise((resolve) => docs.update('b', () => (resolve(), never)));
      await new Promise((resolve) => bucket.transaction(async (tx) => {
        await tx.defaultCollection().upsert('c', 'lost');
        resolve();
        await never;
      }));`);
    const writes = Promise.all(
      [...'abc'].map((key) => owner.docs.update(key, (n) => n + 1, { timeout: 10_000 })),
    );
    assert.ok(await isPending(writes));
    await attached.kill();
    assert.equal(
      (await writes).map(({ content }) => content),
      [1, 1, 1],
    );
    const { snapshots, sharing } = owner.stats();
    assert.equal([snapshots.open, sharing.attached], [0, 0]);
  }));

test('an owner that stands still gives timeouts, stays the only owner, and then goes on', () =>
  inSharedFolder(async ({ dir, join, spawn }) => {
    const owner = await spawn();
    const bucket = await join();
    const { docs } = bucket;
    const feed = bucket.changes({ follow: true }).next();
    await bucket.persisted();
    owner.child.kill('SIGSTOP');
    const timeout = 100;
    let hasRun = false;
    await Promise.all([
      rejects(
        docs.get('a', { timeout }),
        UnambiguousTimeoutError,
        'UNAMBIGUOUS_TIMEOUT',
        `process ${owner.child.pid}`,
      ),
      rejects(
        docs.upsert('a', 1, { timeout }),
        AmbiguousTimeoutError,
        'AMBIGUOUS_TIMEOUT',
        'may still',
      ),
      rejects(
        docs.update('b', () => (hasRun = true), { initial: 0, timeout }),
        UnambiguousTimeoutError,
        'UNAMBIGUOUS_TIMEOUT',
        'nothing was written',
      ),
      rejects(
        open(dir, { ...SHARED, lockTimeout: 0 }),
        FolderInUseError,
        'FOLDER_IN_USE',
        'within 1000 ms',
      ),
    ]);
    const { health } = bucket.stats();
    assert.equal([health.state, health.error.code], ['degraded', 'UNAMBIGUOUS_TIMEOUT']);
    owner.child.kill('SIGCONT');
    assert.is((await feed).value.key, 'a');
    await docs.insert('b', 1, { waitIfBusy: true });
    assert.not.ok(hasRun);
    await eventually(() => bucket.stats().health.state === 'ok', 'stats are fresh');
    assert.is(bucket.stats().sharing.ownerPid, owner.child.pid);
  }));

test('a call that takes longer than its patience does not time out while the owner is at work', () =>
  inSharedFolder(async ({ join }) => {
    const [owner, attached] = [await join(), await join()];
    await owner.docs.upsert('a', 0);
    await owner.docs.getAndLock('a', 1);
    const read = (tx) => tx.defaultCollection().get('a', { timeout: 1 });
    assert.is((await attached.transaction(read)).content, 0);
  }));

test('neither an owner nor a guest keeps its process alive, even while another follows the feed', () =>
  inSharedFolder(async ({ join, spawn }) => {
    const [owner, guest] = [await spawn(), await spawn()];
    assert.is(await guest.run('return bucket.stats().sharing.isOwner'), false);
    guest.child.stdin.end();
    assert.is(await guest.ended, 0);
    const bucket = await join();
    const change = bucket.changes({ follow: true }).next();
    await bucket.persisted();
    owner.child.stdin.end();
    assert.is(await owner.ended, 0);
    await bucket.docs.upsert('a', 1);
    assert.is((await change).value.key, 'a');
  }));

test('a read-only bucket leaves the folder to the next owner, and reads the files if none comes', () =>
  inSharedFolder(async ({ join }) => {
    const first = await join();
    const { docs } = await join({ readOnly: true });
    await first.docs.upsert('a', 1);
    await first.close();
    const read = docs.get('a');
    assert.ok(await isPending(read));
    const second = await join({ vbuckets: 4 });
    assert.is((await read).content, 1);
    await second.docs.upsert('a', 2);
    await second.close();
    assert.is((await docs.get('a')).content, 2);
  }));

test("a transaction's write that times out is ambiguous, since the function may go on to commit it", () =>
  inSharedFolder(async ({ join, spawn }) => {
    const owner = await spawn();
    const bucket = await join();
    await bucket.transaction(async (tx) => {
      const docs = tx.defaultCollection();
      owner.child.kill('SIGSTOP');
      const write = docs.upsert('a', 1, { timeout: 100 });
      await rejects(write, AmbiguousTimeoutError, 'AMBIGUOUS_TIMEOUT', 'may still').finally(() =>
        owner.child.kill('SIGCONT'),
      );
      await docs.exists('a');
    });
    assert.is((await bucket.docs.get('a')).content, 1);
  }));

(process.platform === 'linux' ? test : test.skip)(
  'a bucket that was too busy to hear its owner close still gets the answers that were sent',
  () =>
    inSharedFolder(async ({ join, spawn }) => {
      const owner = await spawn();
      const { docs } = await join();
      const first = docs.insert('a', 1);
      await new Promise((resolve) => process.nextTick(resolve));
      void owner.run('await bucket.close(); process.exit()');
      while (!isOver(owner.child.pid));
      await Promise.all([first, docs.insert('b', 1)]);
    }),
);

test('a bucket that stands still with an answer unread does not keep a closed owner alive', () =>
  inSharedFolder(async ({ spawn }) => {
    const [owner, guest] = [await spawn(), await spawn()];
    await owner.run("await docs.upsert('large', (await import('node:crypto')).randomBytes(4e6))");
    await guest.run(`
      docs.get('large');
      docs.upsert('sent', 1);
      process.nextTick(() => setImmediate(() => process.kill(process.pid, 'SIGSTOP')));`);
    await eventually(() => owner.run("return (await docs.exists('sent')).exists"), 'it has asked');
    await owner.run('await bucket.close()');
    owner.child.stdin.end();
    await eventually(() => owner.child.exitCode === 0, 'the owner has ended');
  }));

test('a scan that goes on in the bucket that has taken over shows the writes of its loop', () =>
  inSharedFolder(async ({ join }) => {
    const [owner, { docs }] = [await join(), await join()];
    await Promise.all(range(50).map((n) => docs.upsert(keyOf(n), 0)));
    const seen = [];
    for await (const { content } of docs.scan()) {
      await owner.close();
      if (seen.push(content) < 50) await docs.upsert(keyOf(seen.length), seen.length);
    }
    assert.equal(seen, range(50));
  }));

test.run();
