import { readdirSync, readlinkSync } from 'node:fs';
import { BucketClosedError, open } from 'settledb';
import { suite } from 'uvu';
import * as assert from 'uvu/assert';
import { outputOf, program } from '../support/child.js';
import { isPending, whileSyncsStall } from '../support/stall.js';
import {
  checkpoint,
  inNewStore,
  inStore,
  noise,
  range,
  rejects,
  storePath,
} from '../support/store.js';

const test = suite('closing, and sharing the process');

test('close finishes every call made before it, whatever the call waits for', async () => {
  const dir = storePath();
  const options = { vbuckets: 8, maxLogBytes: 32 * 1024, waitIfBusy: true };
  await inStore(dir, (_, docs) => docs.upsert('old', 'kept'), options);

  const bucket = await open(dir, options);
  const docs = bucket.defaultCollection();
  const write = (n) =>
    docs.upsert(`${n % 100}`, [n, '.'.repeat(200)], { durabilityLevel: n % 4, timeout: 60_000 });
  let finished = 0;
  const calls = [
    docs.get('old'),
    ...range(400).map(write),
    bucket.collections().createScope('late'),
    bucket.persisted(),
  ].map((call) => call.finally(() => finished++));
  await bucket.close();
  assert.is(finished, calls.length);
  assert.is((await Promise.all(calls))[0].content, 'kept');

  await inStore(dir, async (reopened, found) => {
    assert.is(reopened.stats().recovery.closedCleanly, true);
    assert.is((await reopened.collections().getAllScopes())[1].name, 'late');
    for (const n of range(100)) assert.is((await found.get(`${n}`)).content[0], 300 + n);
  });
});

test('every close waits for the sync, and the folder is held until then', async () => {
  const dir = storePath();
  const bucket = await open(dir, { vbuckets: 1 });
  await bucket.defaultCollection().upsert('a', 1);
  const closes = await whileSyncsStall(async () => {
    await bucket.defaultCollection().upsert('a', 2);
    const closes = [bucket.close(), bucket.close()];
    for (const close of closes) assert.ok(await isPending(close));
    assert.is(await open(dir).catch(({ code }) => code), 'FOLDER_IN_USE');
    return closes;
  });
  await Promise.all(closes);
  await inStore(dir, async (_, docs) => {
    // Closing the old bucket again must not disturb the new owner.
    await bucket.close();
    assert.is(await open(dir).catch(({ code }) => code), 'FOLDER_IN_USE');
    assert.is((await docs.get('a')).content, 2);
  });
});

test('from the moment of close, every call is refused and changes nothing', async () => {
  const dir = storePath();
  const bucket = await open(dir, { vbuckets: 1, collections: ['shop.orders'] });
  const [docs, manager] = [bucket.defaultCollection(), bucket.collections()];
  const { cas } = await docs.insert('a', 1);
  const scopes = await manager.getAllScopes();
  const refusals = () =>
    [
      ...['get', 'exists', 'remove'].map((verb) => docs[verb]('a')),
      ...['insert', 'upsert', 'replace'].map((verb) => docs[verb]('a', 2)),
      bucket.persisted(),
      (async () => bucket.stats())(),
      manager.getAllScopes(),
      manager.createScope('new'),
      manager.dropScope('shop'),
      manager.createCollection('new', 'shop'),
      manager.updateCollection('orders', 'shop', { maxExpiry: 5 }),
      manager.dropCollection('orders', 'shop'),
    ].map((call) => rejects(call, BucketClosedError, 'BUCKET_CLOSED', `${dir} is closed`));
  await Promise.all([bucket.close(), ...refusals()]);
  await Promise.all(refusals());
  await inStore(dir, async (reopened, found) => {
    assert.equal(await found.exists('a'), { exists: true, cas });
    assert.equal(await reopened.collections().getAllScopes(), scopes);
  });
});

(process.platform === 'linux' ? test : test.skip)('close gives back every descriptor', async () => {
  const dir = storePath();
  const target = (fd) => {
    try {
      return readlinkSync(`/proc/self/fd/${fd}`);
    } catch {
      return 'closed since it was listed';
    }
  };
  const openFiles = () =>
    readdirSync('/proc/self/fd')
      .map(target)
      .filter((path) => path.startsWith(dir));
  const work = async (_, docs) => {
    for (const n of range(60)) {
      await docs.upsert(`${n}`, noise(2000));
      await Promise.all([docs.get(`${n}`), docs.get(`${n >> 2}`)]);
    }
    assert.ok(openFiles().length > 0);
  };
  await inStore(dir, work, { vbuckets: 4, maxLogBytes: 32 * 1024, cacheBytes: 0 });
  assert.equal(openFiles(), []);
});

test('an idle store lets the process end, but not before its last write', async () => {
  const dir = storePath();
  assert.is(await outputOf(program('never-closes', dir)), 'acknowledged\n');
  assert.is(await inStore(dir, async (_, docs) => (await docs.get('a')).content), 'last');
});

const refused = (call) => call.then(assert.unreachable, (error) => assert.ok(error.code));
const loops = {
  get: (docs) => docs.get('a'),
  exists: (docs) => docs.exists('a'),
  upsert: (docs) => docs.upsert('a', 1),
  'get of a missing key': (docs) => refused(docs.get('missing')),
  'refused insert': (docs) => refused(docs.insert('a', 1)),
  'refused replace': (docs) => refused(docs.replace('a', 1, { cas: '1' })),
  'getAllScopes()': (_, bucket) => bucket.collections().getAllScopes(),
  'refused createScope': (_, bucket) => refused(bucket.collections().createScope('_default')),
  'persisted()': (_, bucket) => bucket.persisted(),
};

/** Far more than fit into the few milliseconds for which a store may hold the event loop. */
const CALLS_MAX = 200_000;

for (const [name, call] of Object.entries(loops)) {
  test(`an await loop lets timers run: ${name}`, () =>
    inNewStore(
      async (bucket, docs) => {
        await docs.upsert('a', 1);
        await checkpoint(bucket);
        let ticks = 0;
        const timer = setInterval(() => ticks++, 1);
        try {
          for (let calls = 0; ticks < 3 && calls < CALLS_MAX; calls++) await call(docs, bucket);
        } finally {
          clearInterval(timer);
        }
        assert.ok(ticks >= 3, `${ticks} ticks in ${CALLS_MAX} calls`);
      },
      { vbuckets: 1 },
    ));
}

test('a writer that retries at once gets its turn when the durable write ends', () =>
  inNewStore(
    async (_, docs) => {
      await docs.upsert('a', 1);
      const durable = docs.upsert('a', 2, { durabilityLevel: 3 });
      const deadline = performance.now() + 30_000;
      let outcome;
      do outcome = await docs.upsert('a', 3).catch((error) => error);
      while (outcome.code === 'DURABLE_WRITE_IN_PROGRESS' && performance.now() < deadline);
      await durable;
      assert.is(outcome.code ?? outcome.rev, 3);
    },
    { vbuckets: 1 },
  ));

test.run();
