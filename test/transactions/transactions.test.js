import { setImmediate } from 'node:timers/promises';
import {
  BucketClosedError,
  CasMismatchError,
  CollectionNotFoundError,
  DocumentExistsError,
  DocumentNotFoundError,
  DurabilityLevel,
  InvalidArgumentError,
  LookupInSpec,
  MutateInMacro,
  MutateInSpec,
  QuotaLimitedError,
  TransactionBypassError,
  TransactionEndedError,
  UnambiguousTimeoutError,
  UniqueIndexError,
  UnsupportedOperationError,
  ValueTooLargeError,
} from 'settledb';
import { test } from 'uvu';
import * as assert from 'uvu/assert';
import { inGroup } from '../support/replica-group.js';
import { seeded } from '../support/seeded.js';
import { eventually, gate, isPending, whileSyncsStall } from '../support/stall.js';
import { inNewStore, inStore, noise, open, range, rejects, storePath } from '../support/store.js';

const DURABLE = { durabilityLevel: DurabilityLevel.PersistToMajority };
const all = async (docs) =>
  Object.fromEntries((await docs.scan()).map(({ id, content }) => [id, content]));

test('it writes across collections, gives its result, and nobody sees it before the commit', () =>
  inNewStore(
    async (bucket, docs) => {
      const orders = bucket.scope('shop').collection('orders');
      await docs.upsert('stock', { n: 3 });
      const result = await bucket.transaction(async (tx) => {
        const { content, cas } = await tx.collection(docs).get('stock');
        await tx.defaultCollection().replace('stock', { n: content.n - 1 }, { cas });
        await tx.collection('shop.orders').insert('o1', { qty: 1 });
        assert.equal([await all(docs), await all(orders)], [{ stock: { n: 3 } }, {}]);
        return content.n;
      });
      assert.is(result, 3);
      assert.equal([await all(docs), await all(orders)], [{ stock: { n: 2 } }, { o1: { qty: 1 } }]);
    },
    { collections: ['shop.orders'] },
  ));

test('a function that throws writes nothing, runs once, and frees its keys', () =>
  inNewStore(async (bucket, docs) => {
    let runs = 0;
    const failure = new Error('no');
    const outcome = await bucket
      .transaction(async (tx) => {
        runs++;
        await tx.collection(docs).upsert('a', 1);
        throw failure;
      })
      .catch((error) => error);
    assert.is(outcome, failure);
    assert.equal([runs, await all(docs)], [1, {}]);
    assert.is((await docs.insert('a', 2)).rev, 1);
  }));

test('every kind of call sees the earlier writes of its transaction, and leaves what it would outside one', async () => {
  const calls = async (docs) => {
    const seen = [];
    const note = async (call) =>
      seen.push(
        await call.then(
          (result) => result,
          (error) => error.code,
        ),
      );
    await docs.upsert('doc', { list: [1], n: 1 }, { expiry: new Date(4e12) });
    await docs.mutateIn(
      'doc',
      [MutateInSpec.arrayAppend('list', 2), MutateInSpec.upsert('meta', 7, { xattr: true })],
      { preserveExpiry: true },
    );
    await docs.update('doc', (doc) => ({ ...doc, n: doc.n + 1 }));
    await note(
      docs
        .lookupIn('doc', [LookupInSpec.get('meta', { xattr: true }), LookupInSpec.get('list')])
        .then(({ content }) => content),
    );
    await note(
      docs
        .get('doc', { withExpiry: true, project: 'n' })
        .then(({ content, expiryTime }) => [content, expiryTime]),
    );
    await note(docs.insert('doc', 1));
    await note(docs.replace('doc', 1, { cas: '12' }));
    await note(docs.replace('none', 1));
    await note(
      Promise.all(range(3).map(() => docs.binary().increment('count', 2, { initial: 10 }))).then(
        (each) => each.map(({ value }) => value),
      ),
    );
    await Promise.all(
      range(3).map(() =>
        docs.update('sum', async (sum) => (await setImmediate(), sum + 1), { initial: 0 }),
      ),
    );
    await docs.binary().append('old:text', '!');
    await docs.touch('old:text', new Date(4.1e12));
    await docs.list('list').push('x');
    await note(docs.list('list').getAll());
    await docs.insert('brief', 1);
    await docs.remove('brief');
    await note(docs.exists('brief'));
    await docs.remove('old:gone');
    await note(docs.getMany(['old:gone', 'sum']).then((each) => each.map((one) => one?.content)));
    await note(docs.removeAll({ prefix: 'old:x' }));
    await note(docs.count());
    await note(
      docs
        .scan({ reverse: true })
        .then((rows) => rows.map(({ id, content, expiryTime }) => [id, content, expiryTime])),
    );
    return seen;
  };
  const outcome = (run) =>
    inNewStore(async (bucket, docs) => {
      for (const key of ['old:text', 'old:gone', 'old:x1', 'old:x2']) await docs.upsert(key, 'hi');
      const seen = await run(bucket, docs);
      const { content } = await docs.lookupIn('doc', [LookupInSpec.get('meta', { xattr: true })]);
      return { seen, content, rows: (await docs.scan()).map((row) => ({ ...row, cas: 0 })) };
    });
  const inside = await outcome((bucket, docs) =>
    bucket.transaction((tx) => calls(tx.collection(docs))),
  );
  assert.equal(inside, await outcome((_, docs) => calls(docs)));
  assert.equal(inside.seen.slice(2, 6), [
    'DOCUMENT_EXISTS',
    'CAS_MISMATCH',
    'DOCUMENT_NOT_FOUND',
    [10, 12, 14],
  ]);
});

test('the CAS and the rev of its last write to a document are those that the document gets', () =>
  inNewStore(async (bucket, docs) => {
    await docs.upsert('a', 0);
    const { cas, rev, seqno } = await bucket.transaction(async (tx) => {
      const first = await tx.collection(docs).upsert('a', 1);
      await rejects(
        tx.collection(docs).replace('a', 2, { cas: '1' }),
        CasMismatchError,
        'CAS_MISMATCH',
        'has changed',
      );
      return tx.collection(docs).replace('a', 2, { cas: first.cas });
    });
    const stored = await docs.get('a');
    assert.equal([stored.cas, stored.rev, rev, seqno], [cas, 2, 2, 0]);
  }));

test('a value is copied when it is written', () =>
  inNewStore(async (bucket, docs) => {
    const bytes = Buffer.from('before');
    await bucket.transaction(async (tx) => {
      const writing = tx.collection(docs).upsert('a', bytes);
      bytes.fill(0);
      await writing;
      (await tx.collection(docs).get('a')).content.fill(1);
    });
    assert.is(`${(await docs.get('a')).content}`, 'before');
  }));

for (const [name, options] of [
  ['plain', {}],
  ['durable', DURABLE],
]) {
  test(`100 ${name} transactions on one key run their functions 100 times`, () =>
    inNewStore(async (bucket, docs) => {
      let runs = 0;
      await Promise.all(
        range(100).map(() =>
          bucket.transaction(async (tx) => {
            runs++;
            const found = await tx.collection(docs).get('n', { throwIfMissing: false });
            await setImmediate();
            await tx.collection(docs).upsert('n', (found?.content ?? 0) + 1);
          }, options),
        ),
      );
      assert.equal([runs, (await docs.get('n')).content], [100, 100]);
    }));

  test(`400 ${name} transfers in both directions among 4 accounts keep the total, and run at most twice each`, () =>
    inNewStore(async (bucket, docs) => {
      const random = seeded(1);
      const balances = [1000, 1000, 1000, 1000];
      for (const id of range(4)) await docs.upsert(`${id}`, 1000);
      let runs = 0;
      await Promise.all(
        range(400).map(() => {
          const from = random.below(4);
          const to = (from + 1 + random.below(3)) % 4;
          balances[from]--;
          balances[to]++;
          return bucket.transaction(async (tx) => {
            runs++;
            await tx.collection(docs).update(`${from}`, (balance) => balance - 1);
            await tx.collection(docs).update(`${to}`, (balance) => balance + 1);
          }, options);
        }),
      );
      assert.equal(Object.values(await all(docs)), balances);
      assert.ok(runs <= 800, `${runs} runs`);
      assert.equal(bucket.stats().transactions, {
        running: 0,
        committed: 400,
        repeated: runs - 400,
      });
    }));
}

test('100 that each count a range and add to it get different counts, and run at most three times each', () =>
  inNewStore(async (bucket, docs) => {
    let runs = 0;
    await Promise.all(
      range(100).map((id) =>
        bucket.transaction(async (tx) => {
          runs++;
          const count = await tx.collection(docs).count({ prefix: 'seat:' });
          await setImmediate();
          await tx.collection(docs).insert(`seat:${id}`, count);
        }),
      ),
    );
    assert.equal(
      Object.values(await all(docs)).sort((a, b) => a - b),
      range(100),
    );
    assert.ok(runs <= 300, `${runs} runs`);
  }));

test('workers that take the first row of an index each get another, and none runs again', () =>
  inNewStore(async (bucket, docs) => {
    await docs.createIndex('state', { on: ['state', 'at'] });
    await Promise.all(range(50).map((at) => docs.insert(`job${at}`, { state: 'ready', at })));
    const taken = await Promise.all(
      range(50).map(() =>
        bucket.transaction(async (tx) => {
          const { id, content } = await tx.collection(docs).index('state').findOne('ready');
          await tx.collection(docs).replace(id, { ...content, state: 'taken' });
          return content.at;
        }),
      ),
    );
    assert.equal(
      taken.sort((a, b) => a - b),
      range(50),
    );
    assert.is(bucket.stats().transactions.repeated, 0);
  }));

test('a deadlock with a batch is broken by the transaction, even if its function swallows the error', () =>
  inNewStore(async (bucket, docs) => {
    const [holdsOne, batchWaits] = [gate(), gate()];
    const swallowed = [];
    const running = bucket.transaction(async (tx) => {
      await tx.collection(docs).upsert('a', 'tx');
      holdsOne.open();
      await batchWaits.opened;
      await tx
        .collection(docs)
        .upsert('b', 'tx')
        .catch((error) => swallowed.push(error.code));
    });
    await holdsOne.opened;
    await docs.upsert('b', 'first');
    const batch = bucket.batch().upsert(docs, 'a', 'batch').upsert(docs, 'b', 'batch').commit();
    batchWaits.open();
    await Promise.all([running, batch]);
    assert.equal([swallowed, await all(docs)], [['TRANSACTION_CONFLICT'], { a: 'tx', b: 'tx' }]);
  }));

test('a plain write waits for a transaction that has read its key, and a read does not', () =>
  inNewStore(async (bucket, docs) => {
    await docs.upsert('a', 1);
    const [hasRead, mayEnd] = [gate(), gate()];
    const running = bucket.transaction(async (tx) => {
      const { content } = await tx.collection(docs).get('a');
      hasRead.open();
      await mayEnd.opened;
      await tx.collection(docs).upsert('a', content + 10);
    });
    await hasRead.opened;
    const increment = docs.update('a', (n) => n * 2);
    assert.ok(await isPending(increment));
    assert.is((await docs.get('a')).content, 1);
    mayEnd.open();
    await Promise.all([running, increment]);
    assert.is((await docs.get('a')).content, 22);
  }));

test('a write from inside that bypasses it fails at once if it would wait for it, and works otherwise', () =>
  inNewStore(async (bucket, docs) => {
    await bucket.transaction(async (tx) => {
      await tx.collection(docs).upsert('held', 1);
      await setImmediate();
      for (const write of [
        () => docs.upsert('held', 2),
        () => docs.update('held', () => 2, { initial: 0 }),
        () => bucket.batch().upsert(docs, 'held', 2).commit(),
      ])
        await rejects(
          write(),
          TransactionBypassError,
          'TRANSACTION_BYPASS',
          '"held" outside the transaction',
        );
      await docs.upsert('free', 1);
      await rejects(
        bucket.transaction(() => 1),
        InvalidArgumentError,
        'INVALID_ARGUMENT',
        'inside another',
      );
    });
    let runs = 0;
    const intoRange = bucket.transaction(async (tx) => {
      await tx.collection(docs).count({ prefix: 'log:' });
      await docs.upsert(`log:${++runs}`, 1);
    });
    await rejects(intoRange, TransactionBypassError, 'TRANSACTION_BYPASS', 'changed a range');
    assert.equal(await all(docs), { free: 1, held: 1, 'log:1': 1 });
  }));

test('it is refused after its end, and when its function leaves a call behind', () =>
  inNewStore(async (bucket, docs) => {
    await docs.createIndex('n', { on: 'n' });
    const kept = await bucket.transaction((tx) => tx.collection(docs));
    for (const call of [
      kept.get('a'),
      kept.upsert('a', 1),
      kept.scan().then(),
      kept.count(),
      kept.index('n').find().then(),
      kept.update('a', () => 1),
      kept.getMany([]),
      kept.removeAll(),
    ].map((each) => rejects(each, TransactionEndedError, 'TRANSACTION_ENDED', 'has ended')))
      await call;
    let forgotten;
    const careless = bucket.transaction(
      (tx) =>
        void (forgotten = tx
          .collection(docs)
          .update('a', () => setImmediate(1), { initial: 0 })
          .catch((error) => error)),
    );
    await rejects(careless, InvalidArgumentError, 'INVALID_ARGUMENT', 'await each call');
    assert.instance(await forgotten, Error);
    assert.equal(await all(docs), {});
  }));

test('its time limit and its signal end it while its function hangs, and free its keys', () =>
  inNewStore(async (bucket, docs) => {
    const hanging = (then) => async (tx) => {
      await tx.collection(docs).upsert('a', 1);
      then?.();
      await new Promise(() => {});
    };
    await rejects(
      bucket.transaction(hanging(), { timeout: 30 }),
      UnambiguousTimeoutError,
      'UNAMBIGUOUS_TIMEOUT',
      'within 30 ms',
    );
    const controller = new AbortController();
    const { signal } = controller;
    assert.is(
      await bucket
        .transaction(
          hanging(() => controller.abort('stop')),
          { signal },
        )
        .catch((reason) => reason),
      'stop',
    );
    assert.is(
      await bucket.transaction(() => assert.unreachable(), { signal }).catch((reason) => reason),
      'stop',
    );
    assert.ok((await docs.insert('a', 2)).created);
  }));

test('its limits and bad arguments get typed errors, and change nothing', () =>
  inNewStore(async (bucket, docs) => {
    const inTransaction = (use, options) =>
      bucket.transaction((tx) => use(tx.collection(docs), tx), options);
    await rejects(
      inTransaction((own) => Promise.all(range(10_001).map((id) => own.upsert(`${id}`, 1)))),
      QuotaLimitedError,
      'QUOTA_LIMITED',
      '10000 documents',
    );
    const large = noise(17 << 20);
    await rejects(
      inTransaction((own) => Promise.all([own.upsert('a', large), own.upsert('b', large)])),
      ValueTooLargeError,
      'VALUE_TOO_LARGE',
      '32 MiB',
    );
    for (const [call, message] of [
      [bucket.transaction('no'), 'a function'],
      [inTransaction(() => 1, { timeout: 300_001 }), 'at most 300000'],
      [inTransaction(() => 1, { sync: true }), 'did you mean durable?'],
      [inTransaction((_, tx) => tx.collection({})), 'one of this bucket'],
      [inTransaction((own) => own.get('')), 'empty'],
    ].map(([each, text]) => [each.catch((error) => error), text]))
      await rejects(
        call.then((error) => Promise.reject(error)),
        InvalidArgumentError,
        'INVALID_ARGUMENT',
        message,
      );
    await rejects(
      inTransaction((_, tx) => tx.collection('none').get('a')),
      CollectionNotFoundError,
      'COLLECTION_NOT_FOUND',
      'none',
    );
    for (const use of [
      (own) => own.getAndLock('a', 1),
      (own) => own.getAnyReplica('a'),
      (own) => own.createIndex('n', { on: 'n' }),
      (own) => bucket.batch().upsert(own, 'a', 1).commit(),
      (own) =>
        own.mutateIn('a', [MutateInSpec.upsert('at', MutateInMacro.SeqNo, { xattr: true })], {
          upsertDocument: true,
        }),
    ])
      await rejects(
        inTransaction(use),
        UnsupportedOperationError,
        'UNSUPPORTED_OPERATION',
        'transaction',
      );
    assert.equal(await all(docs), {});
  }));

test('a failed call that its function catches leaves the rest to commit', () =>
  inNewStore(async (bucket, docs) => {
    await docs.upsert('a', 1);
    await bucket.transaction(async (tx) => {
      await rejects(
        tx.collection(docs).insert('a', 2),
        DocumentExistsError,
        'DOCUMENT_EXISTS',
        'a',
      );
      await rejects(
        tx.collection(docs).remove('b'),
        DocumentNotFoundError,
        'DOCUMENT_NOT_FOUND',
        'b',
      );
      await tx.collection(docs).insert('b', 2);
    });
    assert.equal(await all(docs), { a: 1, b: 2 });
  }));

test('unique values can be swapped in one, and a clash at its commit writes nothing', () =>
  inNewStore(async (bucket, docs) => {
    await docs.createIndex('seat', { on: 'seat', unique: true });
    await Promise.all([docs.insert('a', { seat: 1 }), docs.insert('b', { seat: 2 })]);
    const seat = (seats) =>
      bucket.transaction(async (tx) => {
        for (const [key, number] of Object.entries(seats))
          await tx.collection(docs).upsert(key, { seat: number });
        return (await tx.collection(docs).index('seat').find()).map(({ id }) => id);
      });
    assert.equal(await seat({ a: 2, b: 1 }), ['b', 'a']);
    await rejects(seat({ c: 3, d: 1 }), UniqueIndexError, 'UNIQUE_INDEX', '"d" and "b"');
    assert.equal(await all(docs), { a: { seat: 2 }, b: { seat: 1 } });
  }));

for (const [name, outer, inner] of [
  ['the transaction', DURABLE, {}],
  ['one of its writes', {}, DURABLE],
]) {
  test(`it waits for its sync, unseen, if ${name} asks for that`, () =>
    inNewStore(async (bucket, docs) => {
      await docs.upsert('first', 0, DURABLE);
      let running;
      await whileSyncsStall(async () => {
        running = bucket.transaction(async (tx) => {
          await tx.collection(docs).upsert('a', 1, inner);
          await tx.collection(docs).upsert('b', 1);
        }, outer);
        await eventually(
          () => bucket.stats().persistence.unsyncedRecords === 2,
          'it is in the log',
        );
        assert.ok(await isPending(running));
        assert.equal(await all(docs), { first: 0 });
      });
      await running;
      assert.equal(await all(docs), { a: 1, b: 1, first: 0 });
    }));
}

test('its changes are next to each other in the feed, and all but the last say that more follow', () =>
  inNewStore(async (bucket, docs) => {
    await bucket.transaction(async (tx) => {
      await tx.collection(docs).upsert('a', 1);
      await setImmediate();
      await docs.upsert('outside', 1);
      await tx.collection(docs).upsert('b', 1);
      await tx.collection(docs).upsert('a', 2);
    });
    const changes = [];
    for await (const { key, hasMore } of bucket.changes({ follow: false }))
      changes.push([key, hasMore]);
    assert.equal(changes, [
      ['outside', false],
      ['a', true],
      ['b', false],
    ]);
  }));

test('a feed of one collection ends a long transaction with the last change that it gives', () =>
  inNewStore(
    async (bucket, docs) => {
      await bucket.transaction(async (tx) => {
        for (const id of range(600)) await tx.collection(docs).upsert(`k${id}`, 1);
        await tx.collection('other').upsert('last', 1);
      });
      await docs.upsert('after', 1);
      const ends = [];
      for await (const { key, hasMore } of bucket.changes({ follow: false, collection: docs }))
        if (!hasMore) ends.push(key);
      assert.equal(ends, ['k599', 'after']);
    },
    { collections: ['other'], vbuckets: 4 },
  ));

test('close lets a running transaction finish, and refuses a new one', async () => {
  const dir = storePath();
  const bucket = await open(dir);
  const mayEnd = gate();
  const running = bucket.transaction(async (tx) => {
    await mayEnd.opened;
    await tx.defaultCollection().upsert('a', await tx.defaultCollection().count());
  });
  const closing = bucket.close();
  await rejects(
    bucket.transaction(() => 1),
    BucketClosedError,
    'BUCKET_CLOSED',
    'closed',
  );
  mayEnd.open();
  await Promise.all([running, closing]);
  assert.equal(await inStore(dir, (_, docs) => all(docs)), { a: 0 });
});

test('with replicas it waits for a majority, and a promoted copy has it whole', () =>
  inGroup(3, {}, async (group, active, second, third) => {
    await group.settle();
    [second, third].forEach(({ inbox }) => inbox.shut());
    const running = group.bucket.transaction(async (tx) => {
      await tx.defaultCollection().upsert('a', 1);
      await tx.defaultCollection().upsert('b', 2);
    }, DURABLE);
    assert.ok(await group.holdsUp(running));
    [second, third].forEach(({ inbox }) => inbox.open());
    await running;
    await active.stop();
    await group.promote(second);
    assert.equal(await all(group.docs), { a: 1, b: 2 });
  }));

test.run();
