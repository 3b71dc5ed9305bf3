// How unique indexes and the official SDK's transactions get along.
import { spawn } from 'node:child_process';
import { once } from 'node:events';
import { setTimeout as sleep } from 'node:timers/promises';
import couchbase from 'couchbase';
import { DurabilityLevel, MutateInSpec, StoreSemantics } from 'settledb';
import { serve } from 'settledb/server';
import { suite } from 'uvu';
import * as assert from 'uvu/assert';
import { storeOf } from '../../dist/engine/api/bucket.js';
import { CollectionName } from '../../dist/engine/store/index.js';
import { crashImage, inGroup, restore } from '../support/replica-group.js';
import {
  clientTests,
  contentsOf,
  DYING_CLIENT,
  HOLDS_UNSTAGING,
  pastCommitPoint,
} from '../support/sdk-transactions.js';
import { errorOf, LOGIN, startServerWith } from '../support/served.js';
import { eventually } from '../support/stall.js';
import { inStore, range, storePath } from '../support/store.js';
import { quickCleanUp } from '../support/transfers.js';

const test = suite("unique values in the SDK's transactions");
const withClient = clientTests(test);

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
async function leaveCommitted(bucket, attempt, documents, st = 'COMMITTED') {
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
    [attempt]: { st, rep },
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
      await leaveCommitted(bucket, 'four', [['things', 'expiring']]);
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
        expiring: () => things.touch('expiring', new Date('2001-01-01')),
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

withUniqueEmail(
  'a commit point that fails frees its values, unless it repeats one that did not',
  async ({ bucket, client, own }) => {
    await bucket.collections().createCollection('records', '_default');
    await leaveCommitted(bucket, 'one', [['things', 'a']], 'PENDING');
    const Spec = couchbase.MutateInSpec;
    const commitPoint = (last) =>
      client
        .bucket('default')
        .collection('records')
        .mutateIn('_txn:atr-one', [
          Spec.upsert('attempts.one.st', 'COMMITTED', { xattr: true }),
          Spec.upsert('attempts.one.rep', [{ scp: '_default', col: 'things', id: 'a' }], {
            xattr: true,
          }),
          Spec.insert(`attempts.one.${last}`, 0, { xattr: true }),
        ]);
    assert.instance(await errorOf(commitPoint('st')), couchbase.PathExistsError);
    assert.is(await holderOf(own, 'a'), undefined);
    await own.remove('rival for a');
    await commitPoint('p');
    // An SDK sends the request again if the reply is lost, and this is how it learns that the first arrived.
    assert.instance(await errorOf(commitPoint('p')), couchbase.PathExistsError);
    assert.is(await holderOf(own, 'a'), 'a');
  },
);

test('pledges read a shared record once for each revision, and are forgotten once they have ended', () =>
  inStore(
    storePath(),
    async (bucket) => {
      const things = bucket.collection('things');
      await things.createIndex('email', { on: 'email', unique: true });
      await things.insert('record', {});
      const { catalog, indexes, pledges } = storeOf(bucket);
      const collection = catalog.resolve(new CollectionName('_default', 'things'));
      const index = indexes.named(collection, 'email');
      let made = 0;
      const makeHundreds = async (hundreds, confirms) => {
        const witnesses = [{ collectionId: collection.id, key: 'record', confirms }];
        for (const end = made + 100 * hundreds; made < end; made++)
          await pledges.make({ index, tuple: `${made}`, key: 'holder', witnesses });
      };
      let [reads, stands] = [0, true];
      await makeHundreds(1, () => ++reads > 0 && stands);
      assert.is(reads, 1);
      stands = false;
      await things.upsert('record', {});
      await makeHundreds(2, () => true);
      assert.is(reads, 2);
      // A pledge that was still known would have its witness read this revision.
      await things.upsert('record', {});
      await makeHundreds(8, () => true);
      assert.is(reads, 2);
    },
    WITH_RECORDS,
  ));

test('a server that starts while another write of a value is under way keeps that value once it is free', () =>
  inGroup(2, { collections: WITH_RECORDS.collections }, async (group, _, replica) => {
    const things = group.bucket.collection('things');
    await things.createIndex('email', { on: 'email', unique: true });
    await leaveCommitted(group.bucket, 'one', [['things', 'a']]);
    await group.settle();
    replica.inbox.shut();
    const early = things.insert('early', { email: 'a' }, { durable: true });
    assert.ok(await group.holdsUp(early));
    await serveAnywhere(group.bucket);
    replica.inbox.open();
    await early;
    await things.remove('early');
    assert.is(await holderOf(things, 'a'), 'a');
  }));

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

test.run();
