// A document that a reader was told is gone stays gone. New ones go by the corrected clock.
import {
  DocumentNotFoundError,
  DocumentUnretrievableError,
  LookupInSpec,
  PrefixScan,
  SamplingScan,
} from 'settledb';
import { suite } from 'uvu';
import * as assert from 'uvu/assert';
import { storedDocuments } from '../../dist/engine/api/bulk.js';
import { systemClock } from '../../dist/wal/io/clock.js';
import { inGroup } from '../support/replica-group.js';
import { contentOf, expiryOf, onTimedStore, refused, START } from '../support/timed-store.js';

const test = suite('a clock that is set back');

const HOUR_MS = 3_600_000;
const ALL = new PrefixScan('');

const finds = (call) =>
  call.then(
    () => true,
    (error) =>
      error instanceof DocumentNotFoundError || error instanceof DocumentUnretrievableError
        ? false
        : Promise.reject(error),
  );

/** Each says whether it finds the only document, "a". */
const READERS = {
  get: ({ docs }) => finds(docs.get('a')),
  exists: async ({ docs }) => (await docs.exists('a')).exists,
  lookupIn: ({ docs }) => finds(docs.lookupIn('a', [LookupInSpec.get('')])),
  getAnyReplica: ({ docs }) => finds(docs.getAnyReplica('a')),
  'a list': async ({ docs }) => (await docs.list('a').size()) > 0,
  'a scan': async ({ docs }) => (await docs.scan(ALL)).length > 0,
  'a scan of ids': async ({ docs }) => (await docs.scan(ALL, { idsOnly: true })).length > 0,
  'a sample': async ({ docs }) => (await docs.scan(new SamplingScan(1))).length > 0,
  'an export': async ({ bucket }) => !(await storedDocuments(bucket).next()).done,
};

async function finders(store) {
  const names = [];
  for (const [name, reader] of Object.entries(READERS)) if (await reader(store)) names.push(name);
  return names;
}

/** Leaves "a" expired, in the value cache and in the scan index. */
async function expire(store) {
  await store.docs.insert('a', [1], { expiry: 10 });
  assert.equal(await finders(store), Object.keys(READERS));
  store.clock.jump(HOUR_MS);
}

for (const [name, reader] of Object.entries(READERS)) {
  test(
    `what ${name} did not find stays gone for every reader, and after a reopening`,
    onTimedStore(async (store) => {
      await expire(store);
      // After the jump, the first write waits for a sync, and so the tombstone does.
      await store.whileSyncsStall(async () => {
        assert.is(await reader(store), false);
        store.clock.jump(-HOUR_MS);
        assert.equal(await finders(store), []);
      });
      assert.equal(await finders(await store.reopen()), []);
    }),
  );
}

test(
  'a read that is still under way at close leaves its tombstone',
  onTimedStore(async (store) => {
    await expire(store);
    const [found] = await Promise.all([READERS.get(store), store.bucket.close()]);
    assert.is(found, false);
    store.clock.jump(-HOUR_MS);
    assert.equal(await finders(await store.reopen()), []);
  }),
);

test(
  'writes agree with the readers, and new documents go by the corrected clock',
  onTimedStore(async (store) => {
    const { docs, clock } = store;
    await docs.insert('unread', 1, { expiry: 5 });
    await expire(store);
    assert.is(await READERS.get(store), false);
    clock.jump(-HOUR_MS);
    await refused(docs.touch('a', 0), DocumentNotFoundError);
    assert.is((await docs.insert('a', 'new', { expiry: 5 })).created, true);
    assert.equal([await contentOf(docs, 'a'), await expiryOf(docs, 'a')], ['new', START + 5]);
    assert.is(await contentOf(docs, 'unread'), 1);
    clock.advance(6000);
    assert.equal(await finders(store), []);
  }),
);

test('a replica that lacks the tombstone does not bring the document back', () =>
  inGroup(2, {}, async (group, active) => {
    let aheadMs = 0;
    await active.stop();
    active.runtime.clock = { ...systemClock, now: () => Date.now() + aheadMs };
    await group.open(active);
    const { docs } = group;
    await docs.insert('a', 1, { expiry: 600 });
    await group.settle();

    aheadMs = HOUR_MS;
    assert.is((await docs.exists('a')).exists, false);
    aheadMs = 0;
    const reads = [docs.getAnyReplica('a'), docs.getAllReplicas('a')].map(finds);
    assert.equal(await Promise.all(reads), [false, false]);

    await docs.insert('b', 1, { expiry: 300 });
    await group.settle();
    assert.is((await docs.getAllReplicas('b')).length, 2);
  }));

test.run();
