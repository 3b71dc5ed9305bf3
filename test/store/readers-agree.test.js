// A replicated write that was found unfinished may have been acknowledged. Until it is committed
// again, no reader may give its key's old value or leave the key out.
import { cpSync, rmSync } from 'node:fs';
import couchbase from 'couchbase';
import {
  DurabilityLevel,
  DurableWriteReCommitInProgressError,
  LookupInSpec,
  PrefixScan,
  RangeScan,
  SamplingScan,
  ScanTerm,
} from 'settledb';
import { test } from 'uvu';
import * as assert from 'uvu/assert';
import { settledb } from '../support/cli-in-process.js';
import { copyOf, documentsOf, salvage } from '../support/damage.js';
import { inGroup } from '../support/replica-group.js';
import { LOGIN, startServerWith, withSdk } from '../support/served.js';
import { inStore, rejects, storePath } from '../support/store.js';

const DURABLE = { durabilityLevel: DurabilityLevel.PersistToMajority };
const AFTERWARDS = { a: 'old', changed: 'new', middle: 'old', new: 'new', z: 'old' };

/** The active copy's folder with three prepares and none of their commits, which are not synced. */
async function withoutCommits(group, active, replica) {
  const { bucket, docs } = group;
  for (const key of ['a', 'changed', 'middle', 'removed', 'z']) await docs.upsert(key, 'old');
  await bucket.collection('calm').upsert('only', 1, DURABLE);
  await group.settle();
  const replicaImage = copyOf(replica.dir);
  replica.inbox.shut();
  const writes = [
    docs.upsert('changed', 'new', DURABLE),
    docs.upsert('new', 'new', DURABLE),
    docs.remove('removed', DURABLE),
  ];
  await bucket.collection('calm').upsert('only', 2);
  await bucket.persisted();
  const activeImage = copyOf(active.dir);
  replica.inbox.open();
  await Promise.all(writes);
  return { activeImage, replicaImage };
}

const inPair = (work) => inGroup(2, { collections: ['calm'] }, work);

let image;
test.before(() =>
  inPair(async (...all) => ({ activeImage: image } = await withoutCommits(...all))),
);

const reopened = (work) => inStore(copyOf(image), work);
const waits = (read, key = '') =>
  rejects(read, DurableWriteReCommitInProgressError, 'DURABLE_WRITE_RE_COMMIT_IN_PROGRESS', key);
const idsOf = (results) => results.map(({ id }) => id);
const from = (key, isExclusive) => new ScanTerm(key, isExclusive);

async function all(items, into = []) {
  for await (const item of items) into.push(item);
  return into;
}

test('every read of one key is refused', () =>
  reopened(async (_, docs) => {
    for (const key of ['changed', 'new', 'removed']) {
      await waits(docs.get(key), key);
      await waits(docs.exists(key), key);
      await waits(docs.lookupIn(key, [LookupInSpec.exists('n')]), key);
    }
  }));

for (const idsOnly of [false, true]) {
  test(`a scan${idsOnly ? ' of ids' : ''} gives what comes before such a key, and fails there`, () =>
    reopened(async (_, docs) => {
      const cases = [
        [new RangeScan(), {}, ['a'], 'changed'],
        [new RangeScan(), { reverse: true }, ['z'], 'removed'],
        [new RangeScan(from('changed', true)), {}, ['middle'], 'new'],
        [new RangeScan(from('d'), from('new')), {}, ['middle'], 'new'],
        [new RangeScan(from('d'), from('o')), { reverse: true }, [], 'new'],
        [new PrefixScan('ne'), {}, [], 'new'],
        [new SamplingScan(100), {}, [], ''],
      ];
      for (const [type, options, before, key] of cases) {
        const given = [];
        await waits(all(docs.scan(type, { idsOnly, ...options }), given), key);
        assert.equal(idsOf(given), before);
      }
    }));
}

test('readers that need no such key are answered', () =>
  reopened(async (bucket, docs) => {
    const between = new RangeScan(from('changed', true), from('new', true));
    assert.equal(idsOf(await docs.scan(between)), ['middle']);
    assert.equal(idsOf(await docs.scan(new RangeScan(), { limit: 1 })), ['a']);
    assert.equal(idsOf(await bucket.collection('calm').scan(new SamplingScan(9))), ['only']);
    assert.is((await all(bucket.changes({ collection: 'calm' }))).length, 1);
  }));

test('a feed that has an end is refused', () =>
  reopened(async (bucket, docs) => {
    await waits(all(bucket.changes()));
    await waits(all(bucket.changes({ collection: docs })));
  }));

for (const command of ['scan', 'export', 'changes']) {
  test(`settledb ${command} prints the writes, as a backup has them`, async () => {
    const { code, stdout } = await settledb([command, copyOf(image)]);
    assert.is(code, 0);
    assert.match(
      stdout.split('\n').findLast((line) => line.includes('"changed"')),
      '"new"',
    );
  });
}

test('a backup and a salvage have the writes', async () => {
  const backup = storePath();
  await reopened((bucket) => bucket.backup(backup));
  for (const documents of [await documentsOf(backup), (await salvage(image)).documents]) {
    documents.delete('_default.calm/only');
    const texts = [...documents].map(([path, { body }]) => [path.split('/')[1], `${body}`]);
    assert.equal(Object.fromEntries(texts), AFTERWARDS);
  }
});

test("the server's scans fail", async () => {
  const server = await startServerWith({ onLog() {} }, copyOf(image));
  try {
    await withSdk(server, async (_, docs) => {
      const scan = async (type, timeout) => idsOf(await docs.scan(type, { timeout }));
      assert.equal(await scan(new couchbase.PrefixScan('z')), ['z']);
      for (const type of [new couchbase.RangeScan(), new couchbase.SamplingScan(100)]) {
        const outcome = await scan(type, 200).catch((error) => error);
        assert.instance(outcome, Error, `${type.getScanType()} gave [${outcome}]`);
      }
    });
  } finally {
    await server.stop();
  }
});

test("the server's flush fails, and removes nothing", async () => {
  const dir = copyOf(image);
  const server = await startServerWith({ onLog() {} }, dir, '--enable-flush');
  try {
    const url = new URL('/pools/default/buckets/default/controller/doFlush', server.adminUrl);
    const login = Buffer.from(`${LOGIN.username}:${LOGIN.password}`).toString('base64');
    const headers = { authorization: `Basic ${login}` };
    const response = await fetch(url, { method: 'POST', headers });
    assert.match(await response.text(), 'waits for replicas');
    assert.is(response.status, 503);
  } finally {
    await server.stop();
  }
  await inStore(dir, async (_, docs) => assert.is((await docs.get('a')).content, 'old'));
});

test('a scan and a follower that began earlier get the writes once they are committed', () =>
  inPair(async (group, active, replica) => {
    const { activeImage, replicaImage } = await withoutCommits(group, active, replica);
    for (const [copy, files] of [
      [active, activeImage],
      [replica, replicaImage],
    ]) {
      await copy.stop();
      rmSync(copy.dir, { recursive: true });
      cpSync(files, copy.dir, { recursive: true });
    }
    const bucket = await group.open(active);
    const { docs } = group;
    const scan = docs.scan(new RangeScan())[Symbol.asyncIterator]();
    const results = [(await scan.next()).value];
    const follower = bucket.changes({ collection: docs, since: 'now', follow: true });
    await waits(docs.get('new'));

    replica.serve();
    const changes = [await follower.next(), await follower.next(), await follower.next()];
    assert.equal(changes.map(({ value }) => value.key).sort(), ['changed', 'new', 'removed']);
    await all(scan, results);
    assert.equal(Object.fromEntries(results.map(({ id, content }) => [id, content])), AFTERWARDS);
  }));

test.run();
