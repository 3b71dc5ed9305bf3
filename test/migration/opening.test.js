// What opening a store of format 1 does to it. format/fixtures.test.js checks its documents.
import { existsSync, mkdirSync, readdirSync, readFileSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { DurabilityLevel, InvalidArgumentError, NotActiveError, open, promote } from 'settledb';
import { test } from 'uvu';
import * as assert from 'uvu/assert';
import { decodeFileHeader, FORMAT_VERSION } from '../../dist/format/file-header.js';
import { settledb, succeeds } from '../support/cli-in-process.js';
import { verify } from '../support/damage.js';
import { ALONE, assertDocuments, dataFilesIn, EXPECTED, oldStore } from '../support/format-1.js';
import { folderContents, inStore, rejects } from '../support/store.js';

const versionsIn = (dir) => [
  ...new Set(
    dataFilesIn(dir).map((name) => decodeFileHeader(readFileSync(join(dir, name))).version),
  ),
];
const withoutLock = (dir) => ({ ...folderContents(dir), 'settledb.lock': '' });

async function contentsOf(docs, keys) {
  const results = await Promise.all(keys.map((key) => docs.get(key, { throwIfMissing: false })));
  return results.map((result) => result?.content);
}

test('it reports its progress once, and leaves no file of format 1', async () => {
  const dir = oldStore('closed');
  mkdirSync(join(dir, 'scan'));
  for (const name of ['8.mdb', '8.mdb-lock', '8.seal']) writeFileSync(join(dir, 'scan', name), 'x');
  const reports = [];
  const options = { ...ALONE, onMigration: (progress) => reports.push(progress) };
  await inStore(dir, () => assert.equal(versionsIn(dir), [FORMAT_VERSION]), options);
  assert.not(existsSync(join(dir, 'scan')));
  const { totalBytes } = reports[0];
  assert.equal(reports[0], { folder: dir, doneBytes: 0, totalBytes });
  assert.equal(reports.at(-1), { folder: dir, doneBytes: totalBytes, totalBytes });
  assert.ok(reports.slice(1).every(({ doneBytes }, at) => doneBytes > reports[at].doneBytes));
  await inStore(dir, () => undefined, { ...ALONE, onMigration: () => assert.unreachable() });
  const { damage, note } = await verify(dir);
  assert.equal([...damage, ...note], []);
});

test("files that are not the store's stay", async () => {
  const dir = oldStore('closed');
  const names = ['scan/notes.txt', 'set-aside/writes.jsonl'];
  for (const name of [...names, 'scan/8.mdb']) {
    mkdirSync(join(dir, name, '..'), { recursive: true });
    writeFileSync(join(dir, name), name);
  }
  await inStore(dir, () => undefined, ALONE);
  assert.equal(
    names.map((name) => readFileSync(join(dir, name), 'utf8')),
    names,
  );
  assert.equal(readdirSync(join(dir, 'scan')), ['notes.txt']);
});

test('an open that is refused or called off migrates nothing', async () => {
  const stop = new RangeError('not now');
  const onMigration = ({ doneBytes }) => {
    if (doneBytes > 0) throw stop;
  };
  for (const [name, options, ...expected] of [
    ['replica', {}, NotActiveError, 'NOT_ACTIVE', 'is a replica'],
    ['closed', { vbuckets: 8 }, InvalidArgumentError, 'INVALID_ARGUMENT', 'with 4 vBuckets'],
    ['closed', { onMigration }, RangeError, undefined, 'not now'],
  ]) {
    const dir = oldStore(name);
    const before = withoutLock(dir);
    await rejects(open(dir, { ...ALONE, ...options }), ...expected);
    assert.equal(withoutLock(dir), before);
  }
});

test('a crashed store starts a new branch of history, and a closed one does not', async () => {
  for (const [name, isSame] of [
    ['closed', true],
    ['crashed', false],
    ['backup', false],
  ]) {
    const uuidOf = (bucket) => bucket.stats({ vbuckets: true }).vbuckets[0].uuid;
    const first = await inStore(oldStore(name), uuidOf, ALONE);
    assert.is((await inStore(oldStore(name), uuidOf, ALONE)) === first, isSame, name);
  }
});

test('writes that waited for a replica are committed, and a backup lacks them', async () => {
  for (const [name, contents] of [
    ['prepared', ['new', undefined, 'old', 'new']],
    ['backup', ['old', 'old', 'old', undefined]],
  ]) {
    const dir = oldStore(name);
    const check = async (bucket, docs) => {
      assert.equal(await contentsOf(docs, ['replaced', 'removed', 'kept', 'added']), contents);
      assert.is(bucket.stats().documents, 3);
    };
    await inStore(dir, check, ALONE);
    assert.equal((await verify(dir)).damage, []);
  }
});

test('a store and its replica migrate each by itself, and go on together', async () => {
  const [dir, replica] = [oldStore('closed'), oldStore('replica')];
  const migrated = new Set();
  const options = { replicas: [replica], onMigration: ({ folder }) => migrated.add(folder) };
  const { key } = EXPECTED.closed.documents.find(({ path }) => path === '_default._default');
  const write = async (bucket, docs) => {
    await docs.remove(key, { durabilityLevel: DurabilityLevel.PersistToMajority });
    return bucket.stats().liveBytes;
  };
  const liveBytes = await inStore(dir, write, options);
  assert.equal([...migrated], [dir, replica]);
  const bucket = await promote(replica, { ...ALONE, force: true });
  const documents = EXPECTED.closed.documents.filter((each) => each.key !== key);
  assert.is(bucket.stats().liveBytes, liveBytes);
  await assertDocuments(bucket, { documents }).finally(() => bucket.close());
});

test('a command says that it migrates, and one that only reads changes nothing', async () => {
  const dir = oldStore('closed');
  const before = folderContents(dir);
  await succeeds(['verify', dir]);
  const inspected = await settledb(['inspect', join(dir, '00000002.log')]);
  assert.match(inspected.stderr, 'has format 1, which only settledb 0.1.0 inspects');
  const read = await settledb(['stats', dir]);
  assert.is(read.code, 0);
  assert.match(read.stderr, 'has format 1, so a temporary copy of it is read');
  assert.equal(folderContents(dir), before);
  const { code, stderr } = await settledb(['compact', dir]);
  assert.equal([code, stderr], [0, `settledb: migrating ${dir} from format 1\n`]);
  await succeeds(['stats', dir]);
});

test.run();
