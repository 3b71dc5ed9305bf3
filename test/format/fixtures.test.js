// What each format version stored opens whole. support/make-fixture.js says what is in a fixture.
import { deepStrictEqual } from 'node:assert';
import { cpSync, readFileSync } from 'node:fs';
import { join } from 'node:path';
import { fileURLToPath } from 'node:url';
import { promisify } from 'node:util';
import { LookupInSpec, promote, RangeScan, StructuredTranscoder } from 'settledb';
import { SettledbStore } from 'settledb/express-session';
import { KeyvSettledb } from 'settledb/keyv';
import { test } from 'uvu';
import * as assert from 'uvu/assert';
import { FORMAT_VERSION } from '../../dist/format/file-header.js';
import { succeeds } from '../support/cli-in-process.js';
import { inStore, range, storePath } from '../support/store.js';
import { TYPED } from '../support/typed-fixture.js';

const PATHS = ['_default._default', 'shop.orders'];
const ALONE = { create: false, replicas: [] };

function collectionAt(bucket, path) {
  const [scope, name] = path.split('.');
  return bucket.scope(scope).collection(name);
}

async function assertXattrs(docs, { key, xattrs }, options) {
  for (const [name, value] of Object.entries(xattrs)) {
    const { content } = await docs.lookupIn(
      key,
      [LookupInSpec.get(name, { xattr: true })],
      options,
    );
    assert.equal(content[0].value, value, key);
  }
}

async function assertContents(bucket, { documents, indexes = [] }) {
  const orders = collectionAt(bucket, 'shop.orders');
  assert.equal(await orders.listIndexes(), indexes);
  for (const { name } of indexes) {
    const numbers = documents.map(({ value }) => value?.n).filter((n) => n !== undefined);
    const rows = await orders.index(name).find();
    assert.equal(
      rows.map(({ content }) => content.n),
      numbers.sort((a, b) => a - b),
    );
  }
  for (const path of PATHS) {
    const ids = await collectionAt(bucket, path).scan(new RangeScan(), { idsOnly: true });
    const keys = documents.filter((each) => each.path === path).map(({ key }) => key);
    assert.equal(ids.map(({ id }) => id).sort(), keys.sort());
  }
  for (const document of documents) {
    const { path, key, value, base64, expiryTime } = document;
    const docs = collectionAt(bucket, path);
    const found = await docs.get(key, { withExpiry: true });
    assert.equal(found.content, value ?? Buffer.from(base64, 'base64'), key);
    assert.is(found.expiryTime, expiryTime, key);
    await assertXattrs(docs, document);
  }
}

async function assertWhole(bucket, expected) {
  await assertContents(bucket, expected);
  for (const { path, key, cas, rev, seqno } of expected.documents) {
    const found = await collectionAt(bucket, path).get(key);
    assert.equal([found.cas, found.rev, found.seqno], [cas, rev, seqno], key);
  }
  for (const tombstone of expected.removed) {
    await assertXattrs(collectionAt(bucket, tombstone.path), tombstone, { accessDeleted: true });
  }
  const scopes = await bucket.collections().getAllScopes();
  const paths = scopes.flatMap((scope) =>
    scope.collections.map(({ name }) => `${scope.name}.${name}`),
  );
  assert.equal(paths, PATHS);
}

/** A null stands for no document. */
async function assertValues(docs, values) {
  for (const [key, value] of Object.entries(values))
    assert.equal((await docs.get(key, { throwIfMissing: false }))?.content ?? null, value, key);
}

async function atTime(ms, work) {
  const { now } = Date;
  Date.now = () => ms;
  await work().finally(() => (Date.now = now));
}

async function assertEntries(cache, { keys, namespaces, session, end }) {
  const sessions = new SettledbStore(cache);
  const ask = (method, ...args) => promisify(sessions[method]).call(sessions, ...args);
  assert.equal(Object.keys(await ask('all')).sort(), keys.toSorted());
  const assertLive = async (isLive) => {
    for (const key of keys) assert.equal(await ask('get', key), isLive ? session : null, key);
    for (const namespace of namespaces) {
      const keyv = Object.assign(new KeyvSettledb(cache), { namespace });
      for (const key of keys) assert.is(await keyv.get(key), isLive ? namespace : undefined, key);
      assert.equal(await keyv.get('lasting'), new Date(0));
    }
  };
  await atTime(end, () => assertLive(true));
  // The documents themselves have not expired by then.
  await atTime(end + 500, () => assertLive(false));
}

async function assertFeatures(dir, { entries, tags }, values) {
  await succeeds(['verify', dir]);
  const check = async (bucket, docs) => {
    await assertValues(docs, values);
    const transcoder = new StructuredTranscoder();
    deepStrictEqual((await docs.get('typed', { transcoder })).content, TYPED);
    deepStrictEqual((await docs.get('typed list', { transcoder })).content, [TYPED]);
    for (const tag of tags) assert.is(await docs.index('tags').count([tag]), 1, `${tag}`);
    assert.is(await docs.queue('queue').pop(), 'first');
    assert.is(Number((await docs.binary().increment('counter', 1)).value), 42);
    const [{ collections }] = await bucket.collections().getAllScopes();
    assert.is(collections.find(({ name }) => name === 'brief').maxExpiry, 3600);
    await assertEntries(bucket.collection('cache'), entries);
  };
  await inStore(dir, check, ALONE);
}

for (const version of range(FORMAT_VERSION).map((index) => index + 1)) {
  const folder = fileURLToPath(new URL(`../fixtures/format-${version}`, import.meta.url));
  const expected = JSON.parse(readFileSync(join(folder, 'expected.json'), 'utf8'));
  const copyOf = (name) => {
    const dir = storePath();
    cpSync(join(folder, name), dir, { recursive: true });
    return dir;
  };

  for (const name of ['closed', 'crashed']) {
    test(`format ${version}: a ${name} store opens whole, and goes on being used`, async () => {
      const dir = copyOf(name);
      await succeeds(['verify', dir]);
      const use = async (bucket, docs) => {
        const { closedCleanly, damage } = bucket.stats().recovery;
        assert.equal({ closedCleanly, damage }, { closedCleanly: name === 'closed', damage: [] });
        await assertWhole(bucket, expected[name]);
        await docs.insert('later', 1);
        await docs.remove('later');
        await bucket.compact();
      };
      await inStore(dir, use, ALONE);
      await inStore(dir, (bucket) => assertWhole(bucket, expected[name]), ALONE);
    });
  }

  test(`format ${version}: a replica is promoted whole`, async () => {
    const bucket = await promote(copyOf('replica'), { replicas: [], onError() {} });
    await assertWhole(bucket, expected.closed).finally(() => bucket.close());
  });

  test(`format ${version}: a feed resumes from its cursor`, () => {
    const { cursor, documents, removed } = expected.closed;
    const later = [...documents, ...removed].filter(({ key }) => key.startsWith('new:'));
    const resume = async (bucket) => {
      const keys = new Set();
      for await (const { key } of bucket.changes({ since: cursor })) keys.add(key);
      assert.equal([...keys].sort(), later.map(({ key }) => key).sort());
    };
    return inStore(copyOf('closed'), resume, ALONE);
  });

  test(`format ${version}: an export is imported whole`, async () => {
    const dir = storePath();
    await succeeds(['import', dir, join(folder, 'export.jsonl')]);
    await inStore(dir, (bucket) => assertContents(bucket, expected.closed), ALONE);
  });

  // Format 1 had none of these features, and migration/opening.test.js opens its backup and its prepares.
  if (version === 1) continue;
  const { features, prepared } = expected;

  test(`format ${version}: what transactions, transcoders and adapters stored is read`, () =>
    assertFeatures(copyOf('features'), features, features.store));

  test(`format ${version}: an export of those is imported whole`, async () => {
    const dir = storePath();
    await succeeds(['import', dir, join(folder, 'features.jsonl')]);
    await assertFeatures(dir, features, features.store);
  });

  test(`format ${version}: a backup that was brought up to date is restored`, async () => {
    const dir = storePath();
    await succeeds(['restore', copyOf('backup'), dir]);
    await assertFeatures(dir, features, features.backup);
  });

  test(`format ${version}: a backup takes a further increment from its store`, async () => {
    const backup = copyOf('backup');
    await inStore(
      copyOf('features'),
      (bucket) => bucket.backup(backup, { incremental: true }),
      ALONE,
    );
    await assertFeatures(backup, features, features.store);
  });

  test(`format ${version}: open prepares are committed, and an aborted one is not`, async () => {
    const dir = copyOf('prepared');
    await succeeds(['verify', dir]);
    await inStore(dir, (_, docs) => assertValues(docs, prepared), ALONE);
  });
}

test.run();
