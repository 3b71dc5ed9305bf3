// The official SDK's transactions on one server, and what the store's own readers see meanwhile.
import { spawn } from 'node:child_process';
import { on, once } from 'node:events';
import { setTimeout as sleep } from 'node:timers/promises';
import { fileURLToPath } from 'node:url';
import couchbase from 'couchbase';
import { DurabilityLevel, LookupInSpec, MutateInSpec, RangeScan, StoreSemantics } from 'settledb';
import { serve } from 'settledb/server';
import { suite } from 'uvu';
import * as assert from 'uvu/assert';
import { exportLines } from '../../dist/engine/cli/export-lines.js';
import { Mark } from '../../dist/format/record.js';
import { layoutOf } from '../support/damage.js';
import { crashImage, inGroup, restore } from '../support/replica-group.js';
import { connectSdk, LOGIN, startServerWith, withSdk } from '../support/served.js';
import { eventually } from '../support/stall.js';
import { inStore, noise, range, storePath } from '../support/store.js';
import { Bank, plainReader, quickCleanUp } from '../support/transfers.js';

const test = suite("the SDK's transactions");
const DYING_CLIENT = fileURLToPath(
  new URL('../support/programs/sdk-transaction.js', import.meta.url),
);
const HOLDS_UNSTAGING = new URL('../support/programs/holds-unstaging.js', import.meta.url).href;
const MIB = 1024 * 1024;
const BYTES = Buffer.of(0, 255, 34, 92);

/**
 * `own` is the collection `things` through a bucket that is attached to the server's, and `docs` the
 * same through the SDK. The server is a process, since the SDK blocks its thread as it closes.
 */
function withClient(name, work, sdkOptions) {
  test(name, async () => {
    const dir = storePath();
    await inStore(dir, () => {}, { vbuckets: 8, collections: ['things'] });
    const server = await startServerWith({ imports: [HOLDS_UNSTAGING] }, dir);
    const withBoth = (bucket) => (remote, _, client) =>
      work({
        dir,
        bucket,
        server,
        client,
        own: bucket.collection('things'),
        docs: remote.collection('things'),
        run: (logic, options) => client.transactions().run(logic, options),
      });
    const attached = (bucket) => withSdk(server, withBoth(bucket), sdkOptions);
    await inStore(dir, attached, { shared: true }).finally(() => server.stop());
  });
}

/** Starts a transaction, and runs `meanwhile` when that is past its commit point and has written nothing. */
async function pastCommitPoint({ child }, start, meanwhile) {
  const said = async (expected) => {
    for await (const [message] of on(child, 'message')) if (message === expected) return;
  };
  const tell = (message) => Promise.all([said('done'), child.send(message)]);
  await tell('hold');
  const started = start();
  await said('held');
  await meanwhile().finally(() => tell('release'));
  return started;
}

const errorOf = (call) =>
  call.then(
    () => assert.unreachable('it succeeded'),
    (error) => error,
  );

async function arrayOf(iterable) {
  const items = [];
  for await (const item of iterable) items.push(item);
  return items;
}

const contentsOf = async (own) =>
  Object.fromEntries((await own.scan(new RangeScan())).map(({ id, content }) => [id, content]));

async function fillFour(own) {
  await own.insert('json', { email: 'old' }, { expiry: 5000 });
  await own.insert('bytes', BYTES);
  await own.insert('removed', { email: 'leaving' });
  await own.insert('again', { email: 'gone' });
  await own.remove('again');
}

async function changeAll(attempt, docs) {
  await attempt.replace(await attempt.get(docs, 'json'), { email: 'secret 1' });
  await attempt.replace(await attempt.get(docs, 'bytes'), { email: 'secret 2' });
  await attempt.remove(await attempt.get(docs, 'removed'));
  await attempt.insert(docs, 'again', { email: 'secret 3' });
  await attempt.insert(docs, 'new', { email: 'secret 4' });
  await attempt.insert(docs, 'new bytes', BYTES);
}

const CHANGED = {
  again: { email: 'secret 3' },
  bytes: { email: 'secret 2' },
  json: { email: 'secret 1' },
  new: { email: 'secret 4' },
  'new bytes': BYTES,
};

/** What each embedded reader gives, but for the CAS and the rev, which staging changes. */
async function allReadings(bucket, own) {
  const keys = [...Object.keys(CHANGED), 'removed'];
  const byEmail = own.index('email');
  const snapshot = await bucket.snapshot();
  const inSnapshot = await contentsOf(snapshot.collection('things'));
  await snapshot.close();
  const copy = {};
  for await (const { key, type, content } of bucket.changes({ collection: own }))
    copy[key] = content ?? type;
  const each = (read) => Promise.all(keys.map(read));
  const xattrNames = [LookupInSpec.get('$XTOC', { xattr: true })];
  const exported = await arrayOf(exportLines(bucket, { scope: '_default', name: 'things' }));
  return {
    get: await each(async (key) => {
      const found = await own.get(key, { withExpiry: true, throwIfMissing: false });
      return found && [found.content, found.flags, found.expiryTime];
    }),
    exists: await each(async (key) => (await own.exists(key)).exists),
    xattrs: await each((key) =>
      own.lookupIn(key, xattrNames, { accessDeleted: true }).then(
        ({ content }) => content[0].value,
        ({ code }) => code,
      ),
    ),
    many: (await own.getMany(keys)).map((found) => found?.content),
    scan: await contentsOf(own),
    ids: (await own.scan(new RangeScan(), { idsOnly: true })).map(({ id }) => id),
    count: await own.count(),
    indexed: await Promise.all(
      ['old', 'leaving', 'secret 1', 'secret 4'].map((email) => byEmail.count(email)),
    ),
    documents: bucket.stats().collections.find(({ name }) => name === 'things').documents,
    exported: exported.sort(),
    inSnapshot,
    copy,
  };
}

withClient(
  'no embedded reader sees a staged change, before or after a rollback',
  async ({ bucket, own, docs, run }) => {
    await own.createIndex('email', { on: 'email', unique: true });
    await fillFour(own);
    const before = await allReadings(bucket, own);
    const { cursor: since } = bucket.changes({ since: 'now' });
    const readings = [];
    const failure = await errorOf(
      run(async (attempt) => {
        await changeAll(attempt, docs);
        readings.push(await allReadings(bucket, own));
        await bucket.compact();
        readings.push(await allReadings(bucket, own));
        // A staged value is not taken.
        await own.insert('rival', { email: 'secret 4' });
        await own.remove('rival');
        throw new Error('called off');
      }),
    );
    assert.is(failure.cause.message, 'called off');
    assert.equal(readings, [before, before]);
    const after = await allReadings(bucket, own);
    assert.equal(after, { ...before, copy: { ...before.copy, rival: 'deletion' } });
    const changes = await arrayOf(bucket.changes({ collection: own, since }));
    for (const { key, type, content } of changes.filter(({ key }) => key !== 'rival'))
      assert.equal(content ?? type, before.copy[key], key);
  },
);

withClient(
  'a commit inserts, replaces and removes JSON and bytes, across a compaction',
  async ({ bucket, own, docs, run }) => {
    await own.createIndex('email', { on: 'email', unique: true });
    await fillFour(own);
    await own.mutateIn('bytes', [MutateInSpec.upsert('note', 1, { xattr: true })]);
    await bucket.compact();
    const { expiryTime } = await own.get('json', { withExpiry: true });
    const { unstagingComplete } = await run(async (attempt) => {
      await changeAll(attempt, docs);
      await bucket.compact();
      for (const [key, content] of Object.entries(CHANGED))
        assert.equal((await attempt.get(docs, key)).content, content);
      assert.instance(await errorOf(attempt.get(docs, 'removed')), couchbase.DocumentNotFoundError);
    });
    assert.ok(unstagingComplete);
    assert.equal(await contentsOf(own), CHANGED);
    assert.is((await own.index('email').findOne('secret 4')).id, 'new');
    assert.is((await own.get('json', { withExpiry: true })).expiryTime, expiryTime);
    const names = [couchbase.LookupInSpec.get('$XTOC', { xattr: true })];
    assert.equal((await docs.lookupIn('bytes', names)).content[0].value, ['note']);
    const bookkeeping = Object.keys(await contentsOf(bucket.defaultCollection()));
    assert.ok(bookkeeping.length > 0 && bookkeeping.every((key) => key.startsWith('_txn:')));
  },
);

withClient(
  'an attempt can change its own changes, and cannot insert over a document',
  async ({ own, docs, run }) => {
    await own.insert('twice', { n: 0 });
    await run(async (attempt) => {
      await attempt.replace(await attempt.insert(docs, 'kept', { n: 1 }), BYTES);
      await attempt.remove(await attempt.insert(docs, 'dropped', { n: 1 }));
      await attempt.replace(
        await attempt.replace(await attempt.get(docs, 'twice'), { n: 1 }),
        BYTES,
      );
    });
    const failure = await errorOf(run((attempt) => attempt.insert(docs, 'kept', { n: 2 })));
    assert.instance(failure.cause, couchbase.DocumentExistsError);
    assert.equal(await contentsOf(own), { kept: BYTES, twice: BYTES });
  },
);

withClient(
  'large bodies commit, and one that cannot be staged fails the whole transaction',
  async ({ bucket, own, docs, run }) => {
    const large = { bytes: noise(2 * MIB), json: { text: 'x'.repeat(8 * MIB) } };
    await run(async (attempt) => {
      for (const [key, content] of Object.entries(large)) await attempt.insert(docs, key, content);
      await bucket.compact();
    });
    const unfit = [
      async (attempt) =>
        attempt.replace(await attempt.get(docs, 'json'), { text: 'y'.repeat(12 * MIB) }),
      (attempt) => attempt.insert(docs, 'text', 'a string is not JSON'),
    ];
    for (const change of unfit) {
      const failure = await errorOf(
        run(async (attempt) => {
          await attempt.insert(docs, 'other', {});
          await change(attempt);
        }),
      );
      assert.instance(failure, couchbase.TransactionFailedError);
    }
    const { bytes, json, ...others } = await contentsOf(own);
    assert.equal(
      [bytes.equals(large.bytes), json.text === large.json.text, others],
      [true, true, {}],
    );
  },
);

withClient(
  "an xattr of the user's that is called txn is an ordinary one",
  async ({ bucket, own }) => {
    await own.insert('a', {});
    await own.mutateIn('a', [MutateInSpec.upsert('txn', { id: 7 }, { xattr: true })]);
    const { content } = await own.lookupIn('a', [LookupInSpec.get('txn.id', { xattr: true })]);
    assert.is(content[0].value, 7);
    assert.match((await arrayOf(exportLines(bucket))).join(''), '"xattrs":[["txn"');
  },
);

withClient(
  'a metadata collection takes all the bookkeeping, and a body may be 29 levels deep',
  async ({ bucket, own, client, run }) => {
    const docs = client.bucket('default').defaultCollection();
    const nested = (levels) => (levels === 1 ? 0 : [nested(levels - 1)]);
    await run((attempt) => attempt.insert(docs, 'deep', nested(29)));
    await errorOf(run((attempt) => attempt.insert(docs, 'deeper', nested(30))));
    assert.equal(await contentsOf(bucket.defaultCollection()), { deep: nested(29) });
    assert.ok((await own.count()) > 0);
  },
  {
    transactions: {
      metadataCollection: { bucket: 'default', scope: '_default', collection: 'things' },
    },
  },
);

withClient('concurrent transfers keep their total', async ({ server, client, own, docs }) => {
  const bank = new Bank(10);
  await bank.fund(docs);
  const other = await connectSdk(server);
  try {
    const clients = [
      { client, docs },
      { client: other, docs: other.bucket('default').collection('things') },
    ];
    const tellers = range(4).map((seed) => bank.teller(clients[seed % 2], seed));
    await eventually(() => bank.acknowledged.length >= 40, 'transfers commit').finally(
      () => (bank.isOpen = false),
    );
    await Promise.all(tellers);
    await bank.audit(plainReader(own));
  } finally {
    await other.close();
  }
});

withClient(
  'another client undoes the transaction of one that died before its commit point, and finishes one that died after',
  async ({ bucket, server, client, run }) => {
    const own = bucket.defaultCollection();
    for (const key of ['early:replaced', 'early:removed', 'late:replaced', 'late:removed'])
      await own.insert(key, { old: true });
    const start = (...args) =>
      spawn(process.execPath, [DYING_CLIENT, server.connectionString, ...args], {
        stdio: ['ignore', 'pipe', 'inherit'],
      });
    const kill = (child) => Promise.all([once(child, 'close'), child.kill('SIGKILL')]);
    const early = start('early', 'stall');
    await once(early.stdout, 'data');
    await kill(early);
    let late;
    await pastCommitPoint(
      server,
      () => (late = start('late', 'commit')),
      () => kill(late),
    );
    const left = async () =>
      Object.fromEntries(
        Object.entries(await contentsOf(own)).filter(([key]) => !key.startsWith('_txn:')),
      );
    const untouched = (prefix) => ({
      [`${prefix}:removed`]: { old: true },
      [`${prefix}:replaced`]: { old: true },
    });
    assert.equal(await left(), { ...untouched('early'), ...untouched('late') });

    // A client cleans up only once it has written in a transaction itself.
    const docs = client.bucket('default').defaultCollection();
    const overwrite = async (attempt) => {
      await attempt.insert(docs, 'early:inserted', { by: 'survivor' });
      await attempt.remove(await attempt.get(docs, 'early:removed'));
    };
    await eventually(
      () => run(overwrite).then(Boolean, () => false),
      'the early attempt is cleared',
    );
    await eventually(
      async () => !(await own.exists('late:removed')).exists,
      'the late one is finished',
    );
    assert.equal(await left(), {
      'early:inserted': { by: 'survivor' },
      'early:replaced': { old: true },
      'late:bytes': Buffer.of(0, 255),
      'late:inserted': { by: 'late' },
      'late:replaced': Buffer.of(1, 254),
    });
  },
  quickCleanUp(2000),
);

const withUniqueEmail = (name, work, sdkOptions) =>
  withClient(
    name,
    async (given) => {
      await given.own.createIndex('email', { on: 'email', unique: true });
      const signUp = (key, meanwhile, options) =>
        given.run(async (attempt) => {
          await attempt.insert(given.docs, `log of ${key}`, {});
          await attempt.insert(given.docs, key, { email: 'ada' });
          await meanwhile?.(attempt);
        }, options);
      await work({ ...given, signUp });
    },
    sdkOptions,
  );

withUniqueEmail(
  'a plain write that clashes with a unique index is an InvalidArgumentError that names both',
  async ({ own, docs }) => {
    await docs.insert('a', { email: 'ada' });
    await docs.insert('b', {});
    const clashes = [
      () => docs.upsert('b', { email: 'ada' }),
      () => docs.mutateIn('b', [couchbase.MutateInSpec.upsert('email', 'ada')]),
    ];
    for (const clash of clashes) {
      const error = await errorOf(clash());
      assert.instance(error, couchbase.InvalidArgumentError);
      assert.match(
        error.cause.enhanced_error_info.context,
        '"b" and "a" cannot have the same value in the unique index "email"',
      );
    }
    assert.equal(await contentsOf(own), { a: { email: 'ada' }, b: {} });
  },
);

withUniqueEmail(
  'a transaction that an index would refuse fails whole',
  async ({ own, docs, run, signUp }) => {
    const takeIt = () => own.upsert('rival', { email: 'ada' });
    // The value is taken between the staging and the commit, and then before the staging.
    assert.instance(await errorOf(signUp('a', takeIt)), couchbase.TransactionFailedError);
    assert.instance(await errorOf(signUp('b')), couchbase.TransactionFailedError);
    await errorOf(run((attempt) => attempt.insert(docs, 'long', { email: 'x'.repeat(2000) })));
    await own.remove('rival');
    const twin = (attempt) => attempt.insert(docs, 'twin', { email: 'ada' });
    assert.instance(
      await errorOf(signUp('c', twin, { timeout: 500 })),
      couchbase.TransactionExpiredError,
    );
    assert.equal(await contentsOf(own), {});
  },
);

withUniqueEmail(
  'a value belongs to the first transaction that reaches its commit point',
  async ({ server, own, signUp }) => {
    const second = () => errorOf(signUp('second', undefined, { timeout: 500 }));
    assert.ok((await pastCommitPoint(server, () => signUp('first'), second)).unstagingComplete);
    assert.equal(await contentsOf(own), { first: { email: 'ada' }, 'log of first': {} });
    await own.remove('first');
    assert.ok((await signUp('third')).unstagingComplete);
  },
);

withUniqueEmail(
  'past the commit point no other write can take a value, until its document gives it up',
  async ({ server, own, docs, run, signUp }) => {
    const takeIt = async (holder, email) => {
      const refusal = await errorOf(own.upsert('rival', { email }));
      assert.equal([refusal.code, refusal.existingKey], ['UNIQUE_INDEX', holder]);
      assert.instance(
        await errorOf(docs.upsert('rival', { email })),
        couchbase.InvalidArgumentError,
      );
    };
    const inserted = await pastCommitPoint(
      server,
      () => signUp('a'),
      () => takeIt('a', 'ada'),
    );
    assert.ok(inserted.unstagingComplete);
    const rename = async (attempt) =>
      attempt.replace(await attempt.get(docs, 'a'), { email: 'bob' });
    const replaced = await pastCommitPoint(
      server,
      () => run(rename),
      () => takeIt('a', 'bob'),
    );
    assert.ok(replaced.unstagingComplete);
    await own.remove('a');
    await own.insert('b', { email: 'ada' });
    await own.insert('c', { email: 'bob' });
  },
);

withUniqueEmail(
  'if a newer index lets a write take a value, the document stays staged until the value is free',
  async ({ server, own, signUp }) => {
    const takeIt = async () => {
      await own.dropIndex('email');
      await own.createIndex('email', { on: 'email', unique: true });
      await own.upsert('rival', { email: 'ada' });
    };
    const { unstagingComplete } = await pastCommitPoint(server, () => signUp('a'), takeIt);
    assert.is(unstagingComplete, false);
    assert.equal(await contentsOf(own), { 'log of a': {}, rival: { email: 'ada' } });
    await own.remove('rival');
    await eventually(async () => (await own.exists('a')).exists, 'the clean-up commits it');
  },
  quickCleanUp(1000),
);

withUniqueEmail(
  'a transaction that races plain writes for its value is whole or absent',
  async ({ own, signUp }) => {
    for (const round of range(20)) {
      let isOver = false;
      let rival;
      const rivalry = async () => {
        for (; !isOver; await sleep(round % 4))
          if (await own.insert('rival', { email: 'ada' }, { durable: true }).catch(() => false))
            return;
      };
      const outcome = await signUp(
        'a',
        () => void (rival ??= sleep(round % 5).then(rivalry)),
      ).catch(() => undefined);
      isOver = true;
      await rival;
      assert.is(outcome?.unstagingComplete ?? true, true);
      assert.equal(Object.keys(await contentsOf(own)), outcome ? ['a', 'log of a'] : ['rival']);
      await own.removeAll();
    }
  },
);

test('a server that starts keeps the values of a transaction that is past its commit point', async () => {
  const dir = storePath();
  const fill = async (_, own) => {
    await own.createIndex('by', { on: 'by', unique: true });
    for (const key of ['late:replaced', 'late:removed']) await own.insert(key, {});
  };
  await inStore(dir, fill, { vbuckets: 8 });
  const first = await startServerWith({ imports: [HOLDS_UNSTAGING] }, dir);
  let client;
  await pastCommitPoint(
    first,
    () =>
      void (client = spawn(process.execPath, [
        DYING_CLIENT,
        first.connectionString,
        'late',
        'commit',
      ])),
    () => Promise.all([once(client, 'close'), client.kill('SIGKILL')]),
  ).finally(() => first.stop('SIGKILL'));

  const second = await startServerWith({}, dir);
  const takeIt = async (bucket) => {
    const own = bucket.defaultCollection();
    assert.is((await own.exists('late:inserted')).exists, false);
    assert.is((await errorOf(own.upsert('rival', { by: 'late' }))).existingKey, 'late:inserted');
  };
  await inStore(dir, takeIt, { shared: true }).finally(() => second.stop());
});

/** Writes what a client leaves that dies past its commit point. Each document is to get its key as its email. */
async function leaveCommitted(bucket, attempt, documents) {
  const put = (collection, key, name, value) =>
    collection.mutateIn(key, [MutateInSpec.upsert(name, value, { xattr: true })], {
      storeSemantics: StoreSemantics.Upsert,
    });
  const record = `_txn:atr-${attempt}`;
  for (const [col, id] of documents)
    await put(bucket.collection(col), id, 'txn', {
      id: { atmpt: attempt },
      atr: { id: record },
      op: { stgd: { email: id } },
    });
  const rep = documents.map(([col, id]) => ({ scp: '_default', col, id }));
  await put(bucket.collection('records'), record, 'attempts', {
    [attempt]: { st: 'COMMITTED', rep },
  });
}

const WITH_RECORDS = { vbuckets: 8, collections: ['things', 'others', 'records'] };
const serveAnywhere = (bucket) => serve(bucket, { ...LOGIN, port: 0, adminPort: 0 });
const holderOf = (things, email) =>
  things.insert(`rival for ${email}`, { email }).then(
    () => undefined,
    (error) => error.existingKey ?? error,
  );

test('a value is kept until its attempt leaves its record, whatever else the records list', () =>
  inStore(
    storePath(),
    async (bucket) => {
      const [things, records] = [bucket.collection('things'), bucket.collection('records')];
      await things.createIndex('email', { on: 'email', unique: true });
      await leaveCommitted(bucket, 'one', [
        ['others', 'dropped'],
        ['things', 'odd'],
        ['things', 'a'],
      ]);
      await leaveCommitted(bucket, 'two', [['things', 'b']]);
      await leaveCommitted(bucket, 'three', [['things', 'c']]);
      await things.mutateIn('odd', [
        MutateInSpec.upsert('txn.id.atmpt', { toString: 1 }, { xattr: true }),
      ]);
      await bucket.collections().dropCollection('others', '_default');
      await serveAnywhere(bucket);
      const endings = {
        a: () =>
          records.mutateIn('_txn:atr-one', [MutateInSpec.remove('attempts.one', { xattr: true })]),
        b: () => records.remove('_txn:atr-two'),
        c: () => bucket.collections().dropCollection('records', '_default'),
      };
      for (const [key, end] of Object.entries(endings)) {
        assert.is(await holderOf(things, key), key);
        await end();
        assert.is(await holderOf(things, key), undefined);
      }
    },
    WITH_RECORDS,
  ));

test('a commit point that waits for replicas at the start keeps its values afterwards, and hides no others', () =>
  inGroup(2, { collections: WITH_RECORDS.collections }, async (group, active, replica) => {
    const before = group.bucket;
    await before.collection('things').createIndex('email', { on: 'email', unique: true });
    await leaveCommitted(before, 'settled', [['things', 'a']]);
    await leaveCommitted(before, 'waiting', [['things', 'b']]);
    const mark = (state, options) =>
      before
        .collection('records')
        .mutateIn(
          '_txn:atr-waiting',
          [MutateInSpec.upsert('attempts.waiting.st', state, { xattr: true })],
          options,
        );
    await mark('PENDING');
    await group.settle();
    const replicaImage = crashImage(replica);
    replica.inbox.shut();
    const commitPoint = mark('COMMITTED', { durabilityLevel: DurabilityLevel.PersistToMajority });
    assert.ok(await group.holdsUp(commitPoint));
    const activeImage = crashImage(active);
    replica.inbox.open();
    await commitPoint;
    await restore(active, activeImage);
    await restore(replica, replicaImage);

    const bucket = await group.open(active);
    const things = bucket.collection('things');
    await serveAnywhere(bucket);
    assert.is(await holderOf(things, 'a'), 'a');
    replica.serve();
    const isKept = async () => {
      await things.remove('rival for b', { throwIfMissing: false });
      return (await holderOf(things, 'b')) === 'b';
    };
    await eventually(isKept, 'the value of the commit point that waited is kept');
  }));

withClient('each step is synced, and other writes are not', async ({ dir, docs, run }) => {
  const levels = couchbase.DurabilityLevel;
  for (const key of ['replaced', 'removed']) await docs.insert(key, {});
  const change = async (attempt) => {
    await attempt.insert(docs, 'inserted', {});
    await attempt.replace(await attempt.get(docs, 'replaced'), {});
    await attempt.remove(await attempt.get(docs, 'removed'));
  };
  await run(change);
  const callOff = async (attempt) => {
    for (const key of ['rolled-back', 'cleaned-up']) await attempt.insert(docs, key, {});
    // This is how a clean-up commits a staged insert.
    await docs.insert('cleaned-up', {});
    throw new Error('called off');
  };
  assert.instance(await errorOf(run(callOff, { durabilityLevel: levels.Majority })), Error);
  await docs.insert('plain', {});
  await docs.mutateIn('plain', [couchbase.MutateInSpec.upsert('own', 1, { xattr: true })]);
  await docs.remove('plain');

  const keysOf = (isSynced) =>
    layoutOf(dir)
      .records.filter(
        ({ marks }) => ((marks & Mark.Level) === levels.PersistToMajority) === isSynced,
      )
      .map(({ key }) => key)
      .filter((key) => key !== '' && key !== '_txn:client-record');
  assert.equal(keysOf(false), ['replaced', 'removed', 'plain', 'plain', 'plain']);
  assert.equal([...new Set(keysOf(true).map((key) => key.replace(/-\d.*/, '')))].sort(), [
    '_txn:atr',
    'cleaned-up',
    'inserted',
    'removed',
    'replaced',
    'rolled-back',
  ]);
});

withClient('writes of one key that are sent together keep their order', async ({ docs }) => {
  for (const key of range(100).map(String)) {
    await Promise.all([
      docs.insert(key, 1),
      docs.replace(key, 2),
      docs.remove(key),
      docs.upsert(key, 3),
    ]);
    assert.is((await docs.get(key)).content, 3);
  }
});

test.run();
