import {
  DecodingFailureError,
  DocumentNotFoundError,
  InvalidArgumentError,
  RawBinaryTranscoder,
} from 'settledb';
import { suite } from 'uvu';
import * as assert from 'uvu/assert';
import { eventually, isPending } from '../support/stall.js';
import { checkpoint, range } from '../support/store.js';
import {
  contentOf,
  DURABLE,
  expiryOf,
  onTimedStore,
  refused,
  START,
  stateOf,
} from '../support/timed-store.js';

const test = suite('expiry');

const DAY = 86_400;
const LAST_SECOND = 2 ** 32 - 1;
const dateAt = (seconds) => new Date(1000 * seconds);

/** Every call that can set an expiry. Those marked true need the document to exist. */
const SETTERS = [
  ['insert', false, (docs, key, expiry) => docs.insert(key, 1, { expiry })],
  ['upsert', false, (docs, key, expiry) => docs.upsert(key, 1, { expiry })],
  ['replace', true, (docs, key, expiry) => docs.replace(key, 1, { expiry })],
  ['touch', true, (docs, key, expiry) => docs.touch(key, expiry)],
  ['getAndTouch', true, (docs, key, expiry) => docs.getAndTouch(key, expiry)],
  [
    'increment',
    false,
    (docs, key, expiry) => docs.binary().increment(key, 1, { initial: 1, expiry }),
  ],
  ['update', true, (docs, key, expiry) => docs.update(key, () => 1, { expiry })],
  [
    'batch',
    false,
    (docs, key, expiry, bucket) => bucket.batch().upsert(docs, key, 1, { expiry }).commit(),
  ],
];

const FORMS = [
  [0, 0],
  [1, START + 1],
  [0.2, START + 1],
  [30 * DAY, START + 30 * DAY],
  [30 * DAY + 1, START + 30 * DAY + 1],
  [new Date(1000 * START + 5999), START + 5],
  [dateAt(LAST_SECOND), LAST_SECOND],
  [dateAt(30 * DAY), 0],
];
const MALFORMED = [
  -1,
  NaN,
  Infinity,
  LAST_SECOND,
  '60',
  60n,
  null,
  new Date(NaN),
  dateAt(0),
  dateAt(LAST_SECOND + 1),
];

/** The bucket's limit is 100 seconds: [the collection's limit, the life asked for, the life given]. */
const LIMITS = [
  [0, 0, 100],
  [0, 99, 99],
  [0, 101, 100],
  [50, 0, 50],
  [50, 49, 49],
  [50, 70, 50],
  [200, 0, 100],
  [200, 150, 100],
  [-1, 0, 0],
  [-1, 500, 500],
];

for (const [name, needsDocument, set] of SETTERS) {
  test(
    `${name} takes a duration or a date, within the limits, and refuses anything else`,
    onTimedStore(
      async ({ bucket }) => {
        await bucket.collections().createCollection('c', '_default', { maxExpiry: -1 });
        const docs = bucket.collection('c');
        let count = 0;
        const freshKey = async () => {
          const key = `k${count++}`;
          if (needsDocument) await docs.insert(key, 0, { expiry: 7 });
          return key;
        };
        for (const [expiry, expected] of FORMS) {
          const key = await freshKey();
          await set(docs, key, expiry, bucket);
          assert.is(await expiryOf(docs, key), expected, `expiry ${expiry}`);
        }
        for (const expiry of MALFORMED) {
          const key = await freshKey();
          const before = await stateOf(docs, key);
          await refused(set(docs, key, expiry, bucket), InvalidArgumentError, 'expiry');
          assert.equal(await stateOf(docs, key), before);
        }
        for (const [maxExpiry, asked, given] of LIMITS) {
          await bucket.collections().updateCollection('c', '_default', { maxExpiry });
          const key = await freshKey();
          await set(docs, key, asked, bucket);
          assert.is(
            await expiryOf(docs, key),
            given && START + given,
            `${asked} under ${maxExpiry}`,
          );
        }
      },
      { maxExpiry: 100 },
    ),
  );
}

test(
  'a document lasts through its last second, and then leaves one tombstone',
  onTimedStore(async ({ bucket, docs, clock }) => {
    const first = await docs.insert('a', 1, { expiry: 10 });
    clock.advance(10_999);
    assert.is(await contentOf(docs, 'a'), 1);
    clock.advance(1);
    const found = await Promise.all(range(5).map(() => docs.exists('a')));
    assert.equal(found, Array(5).fill({ exists: false, cas: undefined }));
    await eventually(() => bucket.stats().tombstones === 1, 'the tombstone is written');
    assert.is(bucket.stats().documents, 0);
    const second = await docs.insert('a', 2);
    assert.equal(
      [second.rev, second.seqno, second.created],
      [first.rev + 2, first.seqno + 2, true],
    );
    assert.is(await expiryOf(docs, 'a'), 0);
  }),
);

test(
  'a date in the past is accepted, and the document is gone at once',
  onTimedStore(async ({ docs }) => {
    const past = dateAt(30 * DAY + 1);
    await docs.upsert('a', 1, { expiry: past });
    await docs.upsert('b', 2);
    assert.is((await docs.getAndTouch('b', past)).content, 2);
    for (const key of ['a', 'b']) await refused(docs.get(key), DocumentNotFoundError);
  }),
);

test(
  'documents expire while the store is closed, in the log and in a segment',
  onTimedStore(async (store) => {
    await store.docs.insert('segment', 1, { expiry: 10 });
    await checkpoint(store.bucket);
    await store.docs.insert('log', 1, { expiry: 10 });
    await store.docs.insert('touched', 1, { expiry: 10 });
    await store.docs.touch('touched', 100);
    await store.bucket.close();
    store.clock.advance(11_000);
    const { docs } = await store.reopen();
    for (const key of ['segment', 'log']) await refused(docs.get(key), DocumentNotFoundError);
    assert.is(await expiryOf(docs, 'touched'), START + 100);
  }),
);

test(
  'a tombstone keeps an expired document gone when the clock goes back',
  onTimedStore(async (store) => {
    await store.docs.insert('a', 1, { expiry: 1 });
    store.clock.advance(2000);
    await store.docs.exists('a');
    await eventually(() => store.bucket.stats().tombstones === 1, 'the tombstone is written');
    store.clock.jump(-60_000);
    await refused((await store.reopen()).docs.get('a'), DocumentNotFoundError);
  }),
);

test(
  'the tombstone of an expired document never removes its successor',
  onTimedStore(async ({ docs, clock }) => {
    const keys = range(50).map(String);
    await Promise.all(keys.map((key) => docs.insert(key, 'old', { expiry: 1 })));
    clock.advance(2000);
    await Promise.all(
      keys.map(async (key, index) => {
        const read = docs.exists(key);
        for (let step = 0; step < index % 5; step++) await undefined;
        await Promise.all([read, docs.insert(key, 'new', index % 2 ? DURABLE : {})]);
      }),
    );
    for (const key of keys) assert.is(await contentOf(docs, key), 'new');
  }),
);

test(
  'with preserveExpiry, the expiry option applies only to a new document',
  onTimedStore(async ({ docs, clock }) => {
    const keeping = (expiry) => docs.upsert('a', 1, { expiry, preserveExpiry: true });
    await keeping(10);
    await keeping(50);
    assert.is(await expiryOf(docs, 'a'), START + 10);
    clock.advance(11_000);
    await keeping(50);
    assert.is(await expiryOf(docs, 'a'), START + 61);
    await docs.touch('a', 0);
    await keeping(50);
    assert.is(await expiryOf(docs, 'a'), 0);
  }),
);

test(
  'a new limit leaves a document alone until it is next written',
  onTimedStore(async (store) => {
    await store.docs.insert('a', 'text');
    await store.docs.insert('b', 'text', { expiry: 500 });
    const { docs, clock } = await store.reopen({ maxExpiry: 100 });
    assert.equal([await expiryOf(docs, 'a'), await expiryOf(docs, 'b')], [0, START + 500]);
    clock.advance(1000);
    await docs.binary().append('a', '!');
    await docs.replace('b', 'new', { preserveExpiry: true });
    clock.advance(1000);
    await docs.binary().append('a', '!');
    assert.equal(
      [await expiryOf(docs, 'a'), await expiryOf(docs, 'b')],
      [START + 101, START + 101],
    );
  }),
);

test(
  'a touch is a mutation only if it changes the expiry',
  onTimedStore(async ({ docs, clock }) => {
    const revisionOf = ({ cas, rev, seqno }) => ({ cas, rev, seqno });
    const first = revisionOf(await docs.insert('a', { n: 1 }, { expiry: 10 }));
    assert.equal(revisionOf(await docs.touch('a', 10)), first);
    assert.equal(revisionOf(await docs.getAndTouch('a', dateAt(START + 10))), first);
    clock.advance(1000);
    const touched = await docs.getAndTouch('a', 10);
    assert.equal([touched.rev, touched.seqno], [first.rev + 1, first.seqno + 1]);
    assert.equal(touched, await docs.get('a'));
  }),
);

test(
  'a durable touch that changes nothing still waits until the document is on disk',
  onTimedStore(async ({ docs, whileSyncsStall }) => {
    await docs.insert('first', 1);
    const { touch } = await whileSyncsStall(async () => {
      await docs.insert('a', 1, { expiry: 10 });
      const touch = docs.touch('a', 10, DURABLE);
      assert.ok(await isPending(touch));
      return { touch };
    });
    assert.is((await touch).rev, 1);
  }),
);

test(
  'touch needs an expiry, and getAndTouch a transcoder that fits',
  onTimedStore(async ({ docs }) => {
    await docs.insert('a', Buffer.from([1]), { expiry: 10 });
    await docs.insert('b', 'text');
    await refused(docs.touch('a'), InvalidArgumentError, 'expiry');
    await refused(docs.getAndTouch('a'), InvalidArgumentError, 'expiry');
    await refused(docs.getAndTouch('a', 5, { transcoder: {} }), InvalidArgumentError, 'transcoder');
    assert.is(await expiryOf(docs, 'a'), START + 10);
    const transcoder = new RawBinaryTranscoder();
    assert.equal((await docs.getAndTouch('a', 5, { transcoder })).content, Buffer.from([1]));
    await refused(docs.getAndTouch('b', 5, { transcoder }), DecodingFailureError);
  }),
);

test(
  'getAndTouch racing remove never revives a session',
  onTimedStore(async (store) => {
    const { docs } = store;
    const keys = range(300).map((index) => `session:${index}`);
    await Promise.all(keys.map((key) => docs.insert(key, { key }, { expiry: 60 })));
    const outcomes = new Set();
    const race = async (key, index) => {
      const options = (bit) => ({ ...(index & bit && DURABLE), waitIfBusy: true });
      const after = async (turns, call) => {
        for (let turn = 0; turn < turns; turn++) await new Promise(setImmediate);
        return call();
      };
      let isRemoved = false;
      const slide = async (seconds) => {
        const wasRemoved = isRemoved;
        const session = await docs.getAndTouch(key, seconds, options(1)).catch((error) => {
          assert.instance(error, DocumentNotFoundError);
        });
        outcomes.add(session === undefined ? 'late' : 'in time');
        if (session !== undefined) assert.equal([wasRemoved, session.content], [false, { key }]);
      };
      await Promise.all([
        after(index % 3, () => slide(100)),
        after(index % 5, () => docs.remove(key, options(2))).then(() => (isRemoved = true)),
        after(index % 7, () => slide(200)),
      ]);
      await refused(docs.get(key), DocumentNotFoundError);
    };
    await Promise.all(keys.map(race));
    assert.equal([...outcomes].sort(), ['in time', 'late']);
    assert.is((await store.reopen()).bucket.stats().documents, 0);
  }),
);

test.run();
