import {
  AmbiguousTimeoutError,
  BucketClosedError,
  CasMismatchError,
  CollectionNotFoundError,
  DocumentExistsError,
  DocumentLockedError,
  DocumentNotFoundError,
  InvalidArgumentError,
  ValueTooLargeError,
} from 'settledb';
import { suite } from 'uvu';
import * as assert from 'uvu/assert';
import { isPending } from '../support/stall.js';
import { inNewStore, noise, range } from '../support/store.js';
import {
  contentOf,
  DURABLE,
  expiryOf,
  onTimedStore,
  refused,
  START,
  stateOf,
} from '../support/timed-store.js';

const test = suite('batches');

const WAIT = { waitIfBusy: true };
const contentsOf = (docs, keys) => Promise.all([...keys].map((key) => contentOf(docs, key)));

function upserts(bucket, docs, keys, value) {
  return [...keys].reduce((batch, key) => batch.upsert(docs, key, value), bucket.batch());
}

test(
  'a batch applies each kind of write, across collections, with a result for each',
  onTimedStore(
    async (store) => {
      const { bucket, docs } = store;
      const other = bucket.collection('other');
      const { cas } = await docs.insert('a', 'old', { expiry: 10 });
      await docs.insert('b', 'old');
      const bytes = Buffer.from([1]);
      const batch = bucket
        .batch()
        .insert(other, 'a', bytes, { expiry: 20 })
        .replace(docs, 'a', { n: 1 }, { cas, preserveExpiry: true })
        .remove(docs, 'b')
        .upsert(docs, 'c', 'text');
      bytes.fill(2);
      const results = await batch.commit();
      assert.equal(
        results.map(({ created }) => created),
        [true, false, false, true],
      );
      assert.equal(
        [results[0].cas, results[1].cas],
        [(await other.get('a')).cas, (await docs.get('a')).cas],
      );

      const reopened = await store.reopen();
      assert.equal(await contentsOf(reopened.docs, 'abc'), [{ n: 1 }, undefined, 'text']);
      assert.is(await expiryOf(reopened.docs, 'a'), START + 10);
      const { content, expiryTime } = await stateOf(reopened.bucket.collection('other'), 'a');
      assert.equal([content, expiryTime], [Buffer.from([1]), START + 20]);
    },
    { collections: ['other'] },
  ),
);

for (const [name, spoil, ErrorClass, message] of [
  [
    'an insert of a live key',
    (batch, docs) => batch.insert(docs, 'm', 1),
    DocumentExistsError,
    '"m"',
  ],
  [
    'a replace of no document',
    (batch, docs) => batch.replace(docs, 'n', 1),
    DocumentNotFoundError,
    '"n"',
  ],
  ['a stale CAS', (batch, docs) => batch.remove(docs, 'm', { cas: '1' }), CasMismatchError, '"m"'],
  ['a locked key', (batch, docs) => batch.remove(docs, 'locked'), DocumentLockedError, '"locked"'],
  [
    'a key named twice',
    (batch, _, bucket) => batch.remove(bucket.defaultCollection(), 'a'),
    InvalidArgumentError,
    'repeats "a"',
  ],
  [
    'an unknown collection',
    (batch, _, bucket) => batch.upsert(bucket.collection('no'), 'k', 1),
    CollectionNotFoundError,
    'no',
  ],
  ['no collection', (batch) => batch.upsert('k', 1), InvalidArgumentError, 'a collection'],
  ['an empty key', (batch, docs) => batch.upsert(docs, '', 1), InvalidArgumentError, 'key'],
  ['no value', (batch, docs) => batch.upsert(docs, 'k'), InvalidArgumentError, 'undefined'],
  [
    'a value that is too large',
    (batch, docs) => batch.upsert(docs, 'k', Buffer.alloc(21 << 20)),
    ValueTooLargeError,
    '20 MiB',
  ],
  [
    "commit's option on one write",
    (batch, docs) => batch.upsert(docs, 'k', 1, DURABLE),
    InvalidArgumentError,
    'pass it to commit',
  ],
]) {
  test(
    `a batch with ${name} writes nothing and frees its keys`,
    onTimedStore(
      async ({ bucket, docs }) => {
        const before = await upserts(bucket, docs, ['a', 'm', 'z', 'locked'], 'old').commit();
        await docs.getAndLock('locked', 10);
        const batch = spoil(upserts(bucket, docs, 'ab', 'new'), docs, bucket);
        await refused(
          batch.upsert(docs, 'y', 'new').remove(docs, 'z').commit(),
          ErrorClass,
          message,
        );
        assert.equal(await contentsOf(docs, 'abmyz'), ['old', undefined, 'old', undefined, 'old']);
        const [next] = await upserts(bucket, docs, 'abmyz', 'next').commit();
        assert.is(next.seqno, before.at(-1).seqno + 1);
      },
      { vbuckets: 1 },
    ),
  );
}

test(
  'a batch is committed once, to its own bucket, while that is open',
  onTimedStore(async ({ bucket, docs }) => {
    assert.equal(await bucket.batch().commit(), []);
    const batch = upserts(bucket, docs, 'a', 1);
    await batch.commit();
    await refused(batch.upsert(docs, 'b', 1).commit(), InvalidArgumentError, 'already');
    await inNewStore((other) =>
      refused(upserts(other, docs, 'b', 1).commit(), InvalidArgumentError, "the batch's bucket"),
    );
    const late = upserts(bucket, docs, 'b', 1);
    await bucket.close();
    await refused(late.commit(), BucketClosedError);
  }),
);

test(
  'a batch holds 10,000 operations, even in the smallest log, and no more',
  onTimedStore(
    async (store) => {
      const keys = range(10_001).map(String);
      await refused(
        upserts(store.bucket, store.docs, keys, 1).commit(),
        InvalidArgumentError,
        '10000',
      );
      assert.is(
        (await upserts(store.bucket, store.docs, keys.slice(1), 1).commit()).length,
        10_000,
      );
      assert.is((await store.reopen()).bucket.stats().documents, 10_000);
    },
    { vbuckets: 4, maxLogBytes: 8192 },
  ),
);

test(
  'a batch holds 32 MiB of values, and no more',
  onTimedStore(async (store) => {
    const half = Buffer.alloc(16 << 20, noise(100_000));
    const full = () => upserts(store.bucket, store.docs, 'ab', half);
    await refused(full().upsert(store.docs, 'c', 1).commit(), ValueTooLargeError, '32 MiB');
    await full().commit();
    const { docs } = await store.reopen();
    for (const content of await contentsOf(docs, 'ab')) assert.ok(half.equals(content));
  }),
);

test(
  'a durable batch is hidden until its one sync, and then shows whole',
  onTimedStore(async ({ bucket, docs, whileSyncsStall }) => {
    await upserts(bucket, docs, 'abc', 'old').commit(DURABLE);
    const { syncs } = bucket.stats().persistence;
    const { commit } = await whileSyncsStall(async () => {
      const commit = upserts(bucket, docs, 'abc', 'new').commit(DURABLE);
      assert.ok(await isPending(commit));
      assert.equal(await contentsOf(docs, 'abc'), ['old', 'old', 'old']);
      return { commit };
    });
    await commit;
    assert.equal(await contentsOf(docs, 'abc'), ['new', 'new', 'new']);
    assert.is(bucket.stats().persistence.syncs, syncs + 1);
  }),
);

test(
  'concurrent transfers in opposite directions all finish, and keep the total',
  onTimedStore(async ({ bucket, docs }) => {
    const accounts = 'abcde';
    await upserts(bucket, docs, accounts, 100).commit();
    const expected = [...accounts].map(() => 100);
    let conflicts = 0;
    const transfer = async (index) => {
      const from = index % 5;
      const to = (from + 1 + (index % 4)) % 5;
      for (;;) {
        const [payer, payee] = await Promise.all([
          docs.get(accounts[from]),
          docs.get(accounts[to]),
        ]);
        try {
          await bucket
            .batch()
            .replace(docs, accounts[from], payer.content - index, { cas: payer.cas })
            .replace(docs, accounts[to], payee.content + index, { cas: payee.cas })
            .commit({ ...WAIT, ...(index % 10 === 0 && DURABLE) });
          break;
        } catch (error) {
          assert.instance(error, CasMismatchError);
          conflicts++;
        }
      }
      expected[from] -= index;
      expected[to] += index;
    };
    await Promise.all(range(40).map(transfer));
    assert.ok(conflicts > 0);
    assert.equal(await contentsOf(docs, accounts), expected);
  }),
);

/** Starts a batch on "a", "m" and "z" that has to wait for the lock on "m". */
function onWaitingBatch(work, timeout) {
  return onTimedStore(
    async (store) => {
      const docs = store.bucket.collection('c');
      const keys = [...'amz'];
      await Promise.all(
        keys.map((key) => docs.insert(key, 'old', { expiry: key === 'z' ? 1 : 0 })),
      );
      const { cas } = await docs.getAndLock('m', 10);
      const batch = upserts(store.bucket, docs, 'am', 'new').replace(docs, 'z', 'new');
      const commit = batch.commit({ ...WAIT, timeout });
      assert.ok(await isPending(commit));
      await work({ ...store, docs, commit, unlock: () => docs.unlock('m', cas) });
    },
    { collections: ['c'] },
  );
}

test(
  'a batch that waits for a lock goes through when it ends',
  onWaitingBatch(async ({ docs, commit, unlock }) => {
    await Promise.all([unlock(), commit]);
    assert.equal(await contentsOf(docs, 'amz'), ['new', 'new', 'new']);
  }),
);

test(
  'a batch that times out lets go of the keys that it held',
  onWaitingBatch(async ({ docs, commit, clock }) => {
    const behind = Promise.all([...'az'].map((key) => docs.upsert(key, 'later')));
    clock.advance(2500);
    await refused(commit, AmbiguousTimeoutError);
    await behind;
    assert.equal(await contentsOf(docs, 'amz'), ['later', 'old', 'later']);
  }),
);

test(
  'a batch does not revive a document that expired while it waited',
  onWaitingBatch(async ({ docs, commit, clock, unlock }) => {
    clock.advance(2000);
    await Promise.all([unlock(), refused(commit, DocumentNotFoundError, '"z"')]);
    assert.equal(await contentsOf(docs, 'amz'), ['old', 'old', undefined]);
  }),
);

test(
  'a waiting batch fails if its collection is dropped and made again',
  onWaitingBatch(async ({ bucket, commit, clock }) => {
    await bucket.collections().dropCollection('c', '_default');
    await bucket.collections().createCollection('c', '_default');
    clock.advance(10_000);
    await refused(commit, CollectionNotFoundError, 'dropped');
    assert.is(bucket.stats().documents, 0);
  }, 20_000),
);

test(
  'a long line of batches, each waiting for the one before, can all fail',
  onTimedStore(
    async ({ bucket, docs }) => {
      const keys = range(2001).map((index) => `${index}`.padStart(4, '0'));
      await upserts(bucket, docs, keys, 'old').commit();
      const first = docs.replace(keys[0], 'old');
      const commits = range(2000).map((index) =>
        upserts(bucket, docs, [keys[index + 1]], 'new')
          .insert(docs, keys[index], 'new')
          .commit(),
      );
      await Promise.all([first, ...commits.map((commit) => refused(commit, DocumentExistsError))]);
      await upserts(bucket, docs, keys, 'next').commit();
    },
    { vbuckets: 1 },
  ),
);

test.run();
