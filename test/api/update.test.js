import {
  AmbiguousTimeoutError,
  BucketClosedError,
  CollectionNotFoundError,
  DocumentNotFoundError,
  InvalidArgumentError,
  RawJsonTranscoder,
  UnambiguousTimeoutError,
  ValueTooLargeError,
} from 'settledb';
import { suite } from 'uvu';
import * as assert from 'uvu/assert';
import { isPending } from '../support/stall.js';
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

const test = suite('update');

const addOne = (count) => count + 1;

/** Resolves once the function of an update of "a" is running. It returns what `finish` is given. */
function startUpdate(docs, options) {
  return new Promise((started) => {
    const outcome = docs.update(
      'a',
      () => new Promise((finish) => started({ outcome, finish })),
      options,
    );
  });
}

test(
  'update returns what it stored, and starts from a copy of `initial`',
  onTimedStore(async ({ docs }) => {
    const initial = { tags: [] };
    const tag = (name) => docs.update('a', (doc) => (doc.tags.push(name), doc), { initial });
    const first = await tag('x');
    const second = await tag('y');
    assert.equal([first.content, first.created], [{ tags: ['x'] }, true]);
    assert.equal([second.content, second.created], [{ tags: ['x', 'y'] }, false]);
    assert.equal(initial, { tags: [] });
    const { content, cas } = await docs.get('a');
    assert.equal([content, cas], [second.content, second.cas]);
    for (const falsy of [null, 0, '', false]) {
      assert.equal((await docs.update(`${falsy}!`, (doc) => [doc], { initial: falsy })).content, [
        falsy,
      ]);
    }
  }),
);

test(
  '200 concurrent updates each run once, in order, among other writers',
  onTimedStore(async (store) => {
    const { docs } = store;
    const seen = [];
    const change = (count) => {
      seen.push(count);
      return count % 3 ? count + 1 : new Promise((resolve) => setImmediate(resolve, count + 1));
    };
    await Promise.all(
      range(200).flatMap((index) => [
        docs.update('a', change, { initial: 0, ...(index % 100 === 0 && DURABLE) }),
        docs.binary().increment('a', 1, { waitIfBusy: true }),
      ]),
    );
    assert.equal(
      seen,
      range(200).map((index) => 2 * index),
    );
    assert.is(await contentOf((await store.reopen()).docs, 'a'), 400);
  }),
);

test(
  'while the function runs, readers see the old value and writers of the key wait',
  onTimedStore(async ({ docs, clock }) => {
    await docs.insert('a', 'old');
    const { outcome, finish } = await startUpdate(docs);
    const append = docs.binary().append('a', '!');
    const impatient = docs.remove('a', { timeout: 100 });
    await docs.insert('b', 1);
    clock.advance(5000);
    await refused(impatient, UnambiguousTimeoutError, '100 ms');
    assert.ok(await isPending(append));
    assert.is(await contentOf(docs, 'a'), 'old');
    finish('new');
    await Promise.all([outcome, append]);
    assert.is(await contentOf(docs, 'a'), 'new!');
  }),
);

test(
  'a function that fails, or returns what cannot be stored, changes nothing',
  onTimedStore(async ({ docs }) => {
    await docs.insert('a', 1);
    const before = await stateOf(docs, 'a');
    const failure = new RangeError('out of stock');
    const fail = () => {
      throw failure;
    };
    for (const key of ['a', 'new']) {
      const update = (change) => docs.update(key, change, { initial: 0 });
      for (const change of [fail, async () => fail()]) {
        assert.is(await update(change).catch((error) => error), failure);
      }
      await refused(
        update(() => {}),
        InvalidArgumentError,
        'undefined',
      );
      await refused(
        update(() => Buffer.alloc(21 << 20)),
        ValueTooLargeError,
      );
      await refused(update({}), InvalidArgumentError, 'a function');
    }
    assert.equal([await stateOf(docs, 'a'), await stateOf(docs, 'new')], [before, undefined]);
    await Promise.all([docs.replace('a', 2), docs.insert('new', 2)]);
  }),
);

for (const [timeout, limitMs] of [
  [undefined, 30_000],
  [200, 200],
  [50_000, 30_000],
]) {
  test(
    `with a timeout of ${timeout}, the function loses its key after ${limitMs} ms`,
    onTimedStore(async ({ docs, clock }) => {
      await docs.insert('a', 'old');
      const { outcome, finish } = await startUpdate(docs, { timeout });
      const behind = docs.binary().append('a', '!');
      clock.advance(limitMs - 1);
      assert.ok(await isPending(Promise.race([outcome, behind])));
      clock.advance(1);
      await refused(outcome, UnambiguousTimeoutError, `${limitMs} ms`);
      await behind;
      finish('too late');
      await new Promise(setImmediate);
      await docs.binary().append('a', '!');
      assert.is(await contentOf(docs, 'a'), 'old!!');
    }),
  );
}

test(
  'update waits for a lock unless told not to',
  onTimedStore(async ({ docs, clock }) => {
    await docs.insert('a', 1);
    const { cas } = await docs.getAndLock('a', 10);
    const early = docs.update('a', addOne);
    await docs.exists('a');
    clock.advance(2500);
    await refused(early, AmbiguousTimeoutError);
    const late = docs.update('a', addOne);
    await docs.replace('a', 10, { cas });
    assert.is((await late).content, 11);
  }),
);

test(
  'update keeps the expiry unless it is given one or told to clear it',
  onTimedStore(async ({ docs }) => {
    for (const [options, expected] of [
      [{ initial: 0, expiry: 10, preserveExpiry: true }, START + 10],
      [{}, START + 10],
      [{ expiry: 20, preserveExpiry: true }, START + 10],
      [{ expiry: 20 }, START + 20],
      [{ preserveExpiry: false }, 0],
    ]) {
      await docs.update('a', addOne, options);
      assert.is(await expiryOf(docs, 'a'), expected);
    }
  }),
);

test(
  'a document that expires while the function runs is not revived',
  onTimedStore(async ({ docs, clock }) => {
    for (const options of [{}, { expiry: 60 }]) {
      await docs.insert('a', 'old', { expiry: 1 });
      const { outcome, finish } = await startUpdate(docs, options);
      clock.advance(2000);
      assert.is(await stateOf(docs, 'a'), undefined);
      finish('made from old');
      await refused(outcome, DocumentNotFoundError, '"a"');
      assert.is(await stateOf(docs, 'a'), undefined);
    }
  }),
);

test(
  'with `initial`, an update that outlasts its document is stored as an upsert would be',
  onTimedStore(async ({ docs, clock }) => {
    await docs.insert('a', 'old', { expiry: 1 });
    const { outcome, finish } = await startUpdate(docs, { initial: '', expiry: 60 });
    clock.advance(2000);
    finish('new');
    await outcome;
    assert.equal([await contentOf(docs, 'a'), await expiryOf(docs, 'a')], ['new', START + 60]);
  }),
);

test(
  'a held key outlasts a checkpoint and the growth of its table',
  onTimedStore(
    async ({ bucket, docs }) => {
      await docs.insert('a', 'old');
      const removal = await docs.remove('a');
      const { outcome, finish } = await startUpdate(docs, { initial: '' });
      await checkpoint(bucket);
      await Promise.all(range(500).map((index) => docs.insert(`${index}`, index)));
      finish('new');
      assert.is((await outcome).rev, removal.rev + 1);
      assert.equal([await contentOf(docs, 'a'), await contentOf(docs, '0')], ['new', 0]);
    },
    { vbuckets: 1 },
  ),
);

test(
  'an update does not reach a collection that was recreated meanwhile',
  onTimedStore(
    async ({ bucket }) => {
      const docs = bucket.collection('c');
      const { outcome, finish } = await startUpdate(docs, { initial: 0 });
      await bucket.collections().dropCollection('c', '_default');
      await bucket.collections().createCollection('c', '_default');
      finish(1);
      await refused(outcome, CollectionNotFoundError, 'dropped');
      assert.is(bucket.stats().documents, 0);
    },
    { collections: ['c'] },
  ),
);

test(
  'close waits for a running update, and refuses a new one',
  onTimedStore(async (store) => {
    const { outcome, finish } = await startUpdate(store.docs, { initial: 0 });
    const closed = store.bucket.close();
    await refused(store.docs.update('a', addOne), BucketClosedError);
    assert.ok(await isPending(closed));
    finish(1);
    await Promise.all([outcome, closed]);
    assert.is(await contentOf((await store.reopen()).docs, 'a'), 1);
  }),
);

test(
  'a transcoder serves both the read and the write',
  onTimedStore(async ({ docs }) => {
    const options = { transcoder: new RawJsonTranscoder(), initial: '[1.50]' };
    const extend = (bytes) => `${bytes.subarray(0, -1)},2]`;
    await docs.update('a', extend, options);
    await docs.update('a', extend, options);
    assert.is(`${(await docs.get('a', options)).content}`, '[1.50,2,2]');
    const readOnly = { transcoder: { decode: () => 1 } };
    await refused(
      docs.update('a', assert.unreachable, readOnly),
      InvalidArgumentError,
      'transcoder',
    );
  }),
);

test.run();
