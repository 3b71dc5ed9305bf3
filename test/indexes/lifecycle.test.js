// An index through its build, restarts, damage, backups and failovers.
import { readFileSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import {
  BucketClosedError,
  CollectionNotFoundError,
  CorruptionError,
  DurabilityLevel,
  IndexExistsError,
  IndexNotFoundError,
  InvalidArgumentError,
  QuotaLimitedError,
  UniqueIndexError,
  ValueTooLargeError,
} from 'settledb';
import { test } from 'uvu';
import * as assert from 'uvu/assert';
import { checkIndexes } from '../../dist/test/harness/model/indexes.js';
import { filesIn, flipByte, manifestOf, salvage, verify } from '../support/damage.js';
import { crashImage, inGroup, restore } from '../support/replica-group.js';
import { Failpoint, Rig } from '../support/rigged.js';
import { eventually } from '../support/stall.js';
import { filesHolding } from '../support/stored-files.js';
import {
  checkpoint,
  inNewStore,
  inOwner,
  inStore,
  open,
  range,
  rejects,
  storePath,
} from '../support/store.js';
import { TRANSACTION_BUGS, whilePlanted } from '../support/transaction-bugs.js';

const SMALL = { vbuckets: 4, onError() {} };
const EMAIL = { on: 'email', unique: true };
const user = (id) => ({ email: `user${id}@example.com`, n: id % 7 });
const fill = (docs, count) =>
  Promise.all(range(count).map((id) => docs.upsert(`u${id}`, user(id))));
const entriesIn = (bucket) => checkIndexes(bucket, ['_default']);
const refusesClash = (docs) =>
  rejects(docs.insert('other', user(1)), UniqueIndexError, 'UNIQUE_INDEX', '"u1"');
const isClean = async (dir) => assert.equal((await verify(dir)).damage, []);

async function indexedStore(end = () => {}) {
  const dir = storePath();
  await inStore(
    dir,
    async (bucket, docs) => {
      await docs.createIndex('email', EMAIL);
      await fill(docs, 100);
      await end(bucket, docs);
    },
    SMALL,
  );
  return dir;
}

function damage(dir, pattern, text) {
  const path = join(
    dir,
    filesIn(dir).find((name) => pattern.test(name) && readFileSync(join(dir, name)).includes(text)),
  );
  flipByte(path, readFileSync(path).indexOf(text) + 2);
}

test('the same call again does nothing, another definition is refused, and a drop frees the name', () =>
  inNewStore(async (bucket, docs) => {
    await Promise.all([
      docs.createIndex('email', EMAIL),
      docs.createIndex('email', { on: ['email'], unique: true }),
    ]);
    const { writtenBytes } = bucket.stats().log;
    await docs.createIndex('email', EMAIL);
    assert.is(bucket.stats().log.writtenBytes, writtenBytes);
    await rejects(
      docs.createIndex('email', { on: 'email' }),
      IndexExistsError,
      'INDEX_EXISTS',
      'already a unique index on email',
    );
    assert.equal(await docs.listIndexes(), [{ name: 'email', on: ['email'], unique: true }]);
    await fill(docs, 3);
    await docs.dropIndex('email');
    await rejects(docs.dropIndex('email'), IndexNotFoundError, 'INDEX_NOT_FOUND', '"email"');
    await docs.insert('twin', user(1));
    await docs.createIndex('email', { on: 'email' });
    assert.is(await entriesIn(bucket), 4);
  }));

test('bad definitions are refused', () =>
  inNewStore(async (bucket, docs) => {
    for (const [name, options, message] of [
      ['', { on: 'a' }, 'an index name'],
      ['i', undefined, 'a path'],
      ['i', { on: [] }, 'a path'],
      ['i', { on: [7] }, 'a path'],
      ['i', { on: range(9).map(String) }, '1 to 8'],
      ['i', { on: ['a[]', 'b[]'] }, 'only one path'],
      ['i', { on: 'a', uniq: true }, 'unique'],
      ...['', '.a', 'a.', 'a..b', 'a[', 'a[-1]', 'a[0]b', '`a', 'a'.repeat(257)].map((on) => [
        'i',
        { on },
        'not a path',
      ]),
    ])
      await rejects(
        docs.createIndex(name, options),
        InvalidArgumentError,
        'INVALID_ARGUMENT',
        message,
      );
    await rejects(
      bucket.collection('none').createIndex('i', EMAIL),
      CollectionNotFoundError,
      'COLLECTION_NOT_FOUND',
      'none',
    );
    await docs.upsert('long', { email: 'x'.repeat(2000) });
    await rejects(docs.createIndex('i', EMAIL), ValueTooLargeError, 'VALUE_TOO_LARGE', '"long"');
    assert.equal(await docs.listIndexes(), []);
    for (const id of range(32)) await docs.createIndex(`i${id}`, { on: 'n' });
    await rejects(
      docs.createIndex('more', { on: 'n' }),
      QuotaLimitedError,
      'QUOTA_LIMITED',
      '32 indexes',
    );
  }, SMALL));

test('a build reports its progress, and takes in the writes that go on meanwhile', () =>
  inNewStore(async (bucket, docs) => {
    await fill(docs, 4000);
    const [reports, writes] = [[], []];
    const onProgress = (progress) => {
      const at = reports.push(progress);
      writes.push(
        docs.upsert(`u${at * 37}`, user(-at)),
        docs.remove(`u${3999 - at}`),
        docs.insert(`a${at}`, user(5000 + at)),
      );
    };
    await docs.createIndex('email', { ...EMAIL, onProgress });
    await Promise.all(writes);
    assert.equal(reports[0], { doneDocuments: 0, totalDocuments: 4000 });
    assert.ok(reports.length > 3 && reports.at(-1).doneDocuments === reports.at(-1).totalDocuments);
    assert.is(await entriesIn(bucket), 4000);
  }, SMALL));

inOwner(test)(
  'a signal, a close or a crash in mid-build leaves no index, and a later build is whole',
  async () => {
    const dir = storePath();
    const bucket = await open(dir, SMALL);
    const docs = bucket.defaultCollection();
    await fill(docs, 3000);
    const halfWay = (act) => ({
      ...EMAIL,
      onProgress: ({ doneDocuments }) => doneDocuments > 0 && act(),
    });
    const controller = new AbortController();
    assert.is(
      await docs
        .createIndex('email', {
          ...halfWay(() => controller.abort('stop')),
          signal: controller.signal,
        })
        .catch((reason) => reason),
      'stop',
    );
    let image;
    await rejects(
      docs.createIndex(
        'email',
        halfWay(() => void ((image ??= crashImage({ dir })), bucket.close())),
      ),
      BucketClosedError,
      'BUCKET_CLOSED',
      'closed',
    );
    await bucket.close();
    for (const folder of [dir, image]) {
      await inStore(folder, async (again, users) => {
        assert.equal(await users.listIndexes(), []);
        await users.remove('u0');
        await users.createIndex('email', EMAIL);
        assert.is(await entriesIn(again), 2999);
      });
      await isClean(folder);
    }
  },
);

test('after a close, a crash and a backup it is there with no rebuild', async () => {
  const copies = [storePath()];
  const dir = await indexedStore();
  await inStore(dir, async (bucket, docs) => {
    await checkpoint(bucket);
    await Promise.all([docs.remove('u0'), docs.upsert('u2', user(-2))]);
    await bucket.backup(copies[0]);
    copies.push(crashImage({ dir }));
  });
  const { filledIndexes } = manifestOf(dir);
  for (const folder of [dir, ...copies]) {
    await isClean(folder);
    await inStore(folder, async (bucket, docs) => {
      assert.is(await entriesIn(bucket), 99);
      await refusesClash(docs);
    });
    assert.equal([filledIndexes.length, manifestOf(folder).filledIndexes], [1, filledIndexes]);
  }
  assert.equal(filesHolding(copies[0], '0@example.com\0u0'), []);
});

test('a compaction takes the entries of a dropped index off the disk', async () => {
  const dir = await indexedStore(async (bucket, docs) => {
    await checkpoint(bucket);
    await docs.dropIndex('email');
    await bucket.compact();
  });
  assert.equal(
    manifestOf(dir).runs.map(({ keys }) => keys),
    [100],
  );
});

for (const [place, end, pattern] of [
  ['a run', checkpoint, /\.run$/],
  ['the log', undefined, /\.log$/],
]) {
  test(`damage to its entries in ${place} is reported, and it is filled again`, async () => {
    const dir = await indexedStore(end);
    damage(dir, pattern, 'example.com\0u42');
    assert.ok((await verify(dir)).damage.length > 0);
    await inStore(
      dir,
      async (bucket, docs) => {
        await rejects(docs.insert('other', user(42)), UniqueIndexError, 'UNIQUE_INDEX', '"u42"');
        assert.is(await entriesIn(bucket), 100);
        await checkpoint(bucket);
        assert.is(await entriesIn(bucket), 100);
      },
      SMALL,
    );
    await isClean(dir);
  });
}

test('a crash while the runs are made again leaves no index that lacks a write', async () => {
  const dir = await indexedStore(checkpoint);
  const rig = await new Rig().open(SMALL, dir);
  await rig.docs.upsert('warm', {});
  const [run] = filesIn(dir).filter((name) => name.endsWith('.run'));
  const whole = readFileSync(join(dir, run));
  damage(dir, /\.run$/, 'example.com\0u42');
  let resume;
  rig.at(Failpoint.RunWrite, () => new Promise((resolve) => (resume = resolve)));
  const counting = rig.docs.index('email').count();
  await eventually(() => resume !== undefined, 'the runs are being made');
  await rig.docs.remove('u7', { durabilityLevel: DurabilityLevel.PersistToMajority });
  const image = crashImage({ dir });
  rig.disarm();
  resume();
  await counting;
  await rig.bucket.close();
  // As if the read had failed only once.
  writeFileSync(join(image, run), whole);
  await inStore(image, async (_, docs) => {
    assert.is(await docs.index('email').count(user(7).email), 0);
  });
});

test('a damaged document can be overwritten, which frees its value', async () => {
  const dir = await indexedStore(checkpoint);
  damage(dir, /\.seg$/, 'user42@');
  await inStore(
    dir,
    async (bucket, docs) => {
      await rejects(
        docs.index('email').findOne(user(42).email),
        CorruptionError,
        'CORRUPTION',
        'checksum',
      );
      await docs.upsert('u42', user(-42));
      await docs.insert('heir', user(42));
      assert.is(await entriesIn(bucket), 101);
    },
    SMALL,
  );
});

test('verify finds an index that differs from its documents, and a salvage gives a right one', async () => {
  const dir = await indexedStore((bucket) =>
    whilePlanted(TRANSACTION_BUGS['a commit leaves the indexes as they are'], () =>
      bucket.transaction((tx) => tx.defaultCollection().upsert('u7', user(-7))),
    ),
  );
  const { damage: findings } = await verify(dir);
  assert.equal(
    findings.map(({ reason }) => reason),
    ['index "email" of _default._default differs from its documents: drop it and create it again'],
  );
  await inStore((await salvage(dir)).target, async (bucket, docs) => {
    await refusesClash(docs);
    assert.is(await entriesIn(bucket), 100);
  });
});

test('a promoted replica has the index, and so has the old active copy when it is promoted back', () =>
  inGroup(3, {}, async (group, first, second) => {
    await group.docs.createIndex('email', EMAIL);
    await fill(group.docs, 50);
    for (const [old, next, count] of [
      [first, second, 49],
      [second, first, 48],
    ]) {
      await group.docs.remove(`u${count}`, { durabilityLevel: DurabilityLevel.PersistToMajority });
      await group.settle();
      await old.stop();
      old.serve();
      await group.promote(next);
      await refusesClash(group.docs);
      assert.is(await entriesIn(group.bucket), count);
      await group.settle();
    }
  }));

test('a durable write that is found prepared after a crash gets its entries', () =>
  inGroup(2, {}, async (group, active, replica) => {
    await group.docs.createIndex('email', EMAIL);
    await fill(group.docs, 5);
    await group.settle();
    replica.inbox.shut();
    const write = group.docs.upsert('u0', user(-1), {
      durabilityLevel: DurabilityLevel.PersistToMajority,
    });
    assert.ok(await group.holdsUp(write));
    const image = crashImage(active);
    await isClean(image);
    replica.inbox.open();
    await write;
    await restore(active, image);
    await inStore(
      image,
      async (bucket, docs) => {
        assert.is((await docs.index('email').findOne(user(-1).email)).id, 'u0');
        assert.is(await entriesIn(bucket), 5);
      },
      { replicas: [] },
    );
    await isClean(image);
  }));

test.run();
