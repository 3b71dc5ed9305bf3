// The official SDK's transactions on one server, and what the store's own readers see meanwhile.
import { spawn } from 'node:child_process';
import { once } from 'node:events';
import couchbase from 'couchbase';
import { LookupInSpec, MutateInSpec, RangeScan } from 'settledb';
import { suite } from 'uvu';
import * as assert from 'uvu/assert';
import { exportLines } from '../../dist/engine/cli/export-lines.js';
import { Mark } from '../../dist/format/record.js';
import { layoutOf } from '../support/damage.js';
import {
  clientTests,
  contentsOf,
  DYING_CLIENT,
  pastCommitPoint,
} from '../support/sdk-transactions.js';
import { connectSdk, errorOf } from '../support/served.js';
import { eventually } from '../support/stall.js';
import { noise, range } from '../support/store.js';
import { Bank, plainReader, quickCleanUp } from '../support/transfers.js';

const test = suite("the SDK's transactions");
const withClient = clientTests(test);
const MIB = 1024 * 1024;
const BYTES = Buffer.of(0, 255, 34, 92);

async function arrayOf(iterable) {
  const items = [];
  for await (const item of iterable) items.push(item);
  return items;
}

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
