import {
  AmbiguousTimeoutError,
  CasMismatchError,
  DecodingFailureError,
  DocumentLockedError,
  DocumentNotFoundError,
  DocumentNotLockedError,
  InvalidArgumentError,
  RawBinaryTranscoder,
  ValueTooLargeError,
} from 'settledb';
import { suite } from 'uvu';
import * as assert from 'uvu/assert';
import { isPending } from '../support/stall.js';
import { checkpoint, range } from '../support/store.js';
import { contentOf, onTimedStore, refused } from '../support/timed-store.js';

const test = suite('locks');

const WAIT = { waitIfBusy: true };
const assertLocked = (docs) => refused(docs.upsert('a', 'intruder'), DocumentLockedError, '"a"');

/** Document "a" holds 1. `written` is the result of its write, and `lock` that of a 10 s lock. */
function onLockedDocument(work) {
  return onTimedStore(async (store) => {
    const written = await store.docs.insert('a', 1);
    const lock = await store.docs.getAndLock('a', 10);
    await work({ ...store, written, lock });
  });
}

for (const [asked, held] of [
  [1, 1],
  [2.5, 2.5],
  [30, 30],
  [0, 15],
  [31, 15],
  [Infinity, 15],
]) {
  test(
    `a lock for ${asked} s lapses after ${held} s`,
    onTimedStore(async ({ docs, clock }) => {
      const { cas } = await docs.insert('a', 1);
      const lock = await docs.getAndLock('a', asked);
      clock.advance(1000 * held - 1);
      await assertLocked(docs);
      clock.advance(1);
      await refused(docs.unlock('a', lock.cas), DocumentNotLockedError);
      await refused(docs.replace('a', 2, { cas: lock.cas }), CasMismatchError);
      await docs.replace('a', 2, { cas });
    }),
  );
}

test(
  'a lock takes no notice of the time of day',
  onLockedDocument(async ({ docs, clock }) => {
    clock.jump(3_600_000);
    await assertLocked(docs);
    clock.jump(-7_200_000);
    clock.advance(10_000);
    await docs.upsert('a', 2);
  }),
);

test(
  'locking and unlocking leave the revision as it was',
  onLockedDocument(async ({ docs, written, lock }) => {
    assert.is.not(lock.cas, written.cas);
    await docs.unlock('a', lock.cas);
    assert.equal(await docs.get('a'), { ...lock, cas: written.cas });
    const next = await docs.replace('a', 2, { cas: written.cas });
    assert.equal([next.rev, next.seqno], [written.rev + 1, written.seqno + 1]);
  }),
);

test(
  'each reader gets another CAS, and none of them opens the lock',
  onLockedDocument(async ({ docs, written, lock }) => {
    const reads = await Promise.all(range(10).flatMap(() => [docs.get('a'), docs.exists('a')]));
    const others = [...reads.map(({ cas }) => cas), written.cas, `${2n ** 64n - 1n}`];
    assert.is(new Set([...others, lock.cas]).size, 23);
    for (const cas of others) {
      await refused(docs.replace('a', 2, { cas }), DocumentLockedError);
      await refused(docs.unlock('a', cas), CasMismatchError);
    }
    await docs.unlock('a', lock.cas);
    await refused(docs.replace('a', 2, { cas: reads[0].cas }), CasMismatchError);
  }),
);

test(
  "an earlier lock's CAS and time mean nothing to the next lock",
  onLockedDocument(async ({ docs, clock, lock }) => {
    await docs.unlock('a', lock.cas);
    const second = await docs.getAndLock('a', 20);
    await refused(docs.unlock('a', lock.cas), CasMismatchError);
    await docs.replace('a', 2, { cas: second.cas });
    await docs.getAndLock('a', 30);
    clock.advance(29_000);
    await assertLocked(docs);
  }),
);

test(
  "a write with the lock's CAS that fails keeps the lock",
  onLockedDocument(async ({ docs, lock: { cas } }) => {
    await refused(docs.binary().append('a', Buffer.alloc(20 << 20), { cas }), ValueTooLargeError);
    await refused(
      docs.update('a', () => undefined, { cas }),
      InvalidArgumentError,
    );
    await assertLocked(docs);
    await docs.unlock('a', cas);
  }),
);

test(
  "a touch with the lock's CAS ends the lock even if it changes nothing",
  onLockedDocument(async ({ docs, written, lock }) => {
    const waiting = docs.replace('a', 2, { ...WAIT, cas: written.cas });
    assert.is((await docs.touch('a', 0, { cas: lock.cas })).cas, written.cas);
    await waiting;
  }),
);

test(
  'a lock survives a checkpoint, and not a reopen',
  onLockedDocument(async ({ bucket, docs, reopen, written }) => {
    await checkpoint(bucket);
    await assertLocked(docs);
    await (await reopen()).docs.replace('a', 2, { cas: written.cas });
  }),
);

test(
  'a lock is on one key of one collection, and does not outlive that',
  onTimedStore(
    async ({ bucket, docs }) => {
      const other = bucket.collection('other');
      await Promise.all([docs.insert('a', 1), other.insert('a', 1), other.insert('b', 1)]);
      await other.getAndLock('a', 10);
      await Promise.all([docs.replace('a', 2), other.replace('b', 2)]);
      await bucket.collections().dropCollection('other', '_default');
      await bucket.collections().createCollection('other', '_default');
      await other.insert('a', 1);
      await other.replace('a', 2);
    },
    { collections: ['other'], vbuckets: 1 },
  ),
);

test(
  'a lock neither delays expiry nor passes to the next document of that key',
  onTimedStore(async ({ docs, clock }) => {
    await docs.insert('a', 1, { expiry: 1 });
    const { cas } = await docs.getAndLock('a', 30);
    clock.advance(2000);
    await refused(docs.replace('a', 2, { cas }), DocumentNotFoundError);
    await docs.insert('a', 3);
    await refused(docs.unlock('a', cas), DocumentNotLockedError);
  }),
);

for (const [name, release] of [
  ['unlock', ({ docs, lock }) => docs.unlock('a', lock.cas)],
  ["the holder's write", ({ docs, lock }) => docs.replace('a', 1, { cas: lock.cas })],
  ['the lapse', ({ clock }) => clock.advance(10_000)],
]) {
  test(
    `${name} lets waiting writers through in the order of their calls`,
    onLockedDocument(async (store) => {
      const options = { ...WAIT, timeout: 20_000 };
      const appends = [2, 3, 4].map((digit) =>
        store.docs.binary().append('a', `${digit}`, options),
      );
      assert.ok(await isPending(Promise.race(appends)));
      await release(store);
      await Promise.all(appends);
      assert.is(await contentOf(store.docs, 'a'), 1234);
    }),
  );
}

test(
  'a writer waits 2,500 ms for a lock, and then has written nothing',
  onLockedDocument(async ({ docs, clock, lock }) => {
    const waiting = docs.upsert('a', 2, WAIT);
    clock.advance(2499);
    assert.ok(await isPending(waiting));
    clock.advance(1);
    await refused(waiting, AmbiguousTimeoutError, '2500 ms');
    await docs.unlock('a', lock.cas);
    assert.is((await docs.binary().increment('a', 0)).value, 1);
  }),
);

test(
  'of 100 callers that race for a lock, one gets it',
  onTimedStore(async ({ docs }) => {
    await docs.insert('a', 1);
    const [first, ...rest] = range(100).map(() => docs.getAndLock('a', 5));
    await Promise.all(rest.map((call) => refused(call, DocumentLockedError)));
    await docs.unlock('a', (await first).cas);
  }),
);

test(
  '200 callers that queue for a lock lose no change',
  onTimedStore(async ({ docs }) => {
    await docs.insert('a', []);
    await Promise.all(
      range(200).map(async (index) => {
        const { content, cas } = await docs.getAndLock('a', 5);
        await docs.replace('a', [...content, index], { cas });
      }),
    );
    assert.equal(await contentOf(docs, 'a'), range(200));
  }, WAIT),
);

test(
  'a getAndLock that fails leaves no lock',
  onTimedStore(async ({ docs }) => {
    await docs.insert('a', 1);
    for (const seconds of [undefined, -1, NaN, '5']) {
      await refused(docs.getAndLock('a', seconds), InvalidArgumentError, 'lock time');
    }
    await refused(docs.getAndLock('a', 5, { transcoder: {} }), InvalidArgumentError, 'transcoder');
    const transcoder = new RawBinaryTranscoder();
    await refused(docs.getAndLock('a', 5, { transcoder }), DecodingFailureError);
    await docs.replace('a', 2);
  }),
);

test(
  'unlock needs a CAS',
  onLockedDocument(async ({ docs, lock }) => {
    for (const cas of [undefined, '0', 0, 'x', lock]) {
      await refused(docs.unlock('a', cas), InvalidArgumentError, 'cas');
    }
    await assertLocked(docs);
  }),
);

test.run();
