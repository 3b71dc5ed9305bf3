// What verify and salvage make of particular damage. Random damage is in damage.test.js.
import { existsSync, mkdirSync, readFileSync, rmSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import {
  BucketNotFoundError,
  DurabilityLevel,
  FolderInUseError,
  ForeignFolderError,
  IncompleteBackupError,
  InvalidArgumentError,
  open,
} from 'settledb';
import { test } from 'uvu';
import * as assert from 'uvu/assert';
import { restoreDocument } from '../../dist/engine/api/bulk.js';
import { salvageStore } from '../../dist/engine/repair/salvage.js';
import { verifyStore } from '../../dist/engine/repair/verify.js';
import { nodeRuntime } from '../../dist/engine/runtime/node-runtime.js';
import { nodeDisk } from '../../dist/wal/io/node-disk.js';
import { INCOMPLETE_BACKUP_NAME } from '../../dist/wal/folder/store-files.js';
import {
  diskWithBadBlock,
  documentsOf,
  editFile,
  EXISTING,
  flipByte,
  rot,
  layoutOf,
  salvage,
  smallStore,
  verify,
} from '../support/damage.js';
import {
  checkpoint,
  folderContents,
  inStore,
  noise,
  range,
  rejects,
  storePath,
  tempFolder,
} from '../support/store.js';

const idOf = (key) => `_default._default/${key}`;
const textsOf = ({ documents }) =>
  Object.fromEntries([...documents].map(([id, { body }]) => [id.split('/')[1], `${body}`]));

test('salvage keeps xattrs, flags, expiry, collections and settings', async () => {
  const document = {
    body: Buffer.from('compressible '.repeat(200)),
    xattrs: new Map(['meta', '_sys'].map((name) => [name, Buffer.from(`"${name}"`)])),
    flags: 0xfeedbeef,
    expiry: 4_000_000_000,
  };
  const { dir } = await smallStore(async (bucket) => {
    await bucket.collections().createScope('shop');
    await bucket.collections().createCollection('empty', 'shop', { maxExpiry: 60 });
    await bucket.collections().createCollection('orders', 'shop');
    await restoreDocument(bucket.scope('shop').collection('orders'), { key: 'é', ...document });
  });
  // A limit that came after the document must not shorten its life in the copy.
  const settings = { maxExpiry: 100, purgeInterval: 5, durabilityLevel: DurabilityLevel.Majority };
  await (await open(dir, { ...EXISTING, ...settings })).close();

  const { target, documents, totals } = await salvage(dir);
  assert.equal([...documents], [['shop.orders/é', document]]);
  assert.equal(totals, { damage: 0, documents: 1, doubtful: 0, lost: 0, isComplete: true });
  const [original, copy] = [dir, target].map((each) => layoutOf(each).manifest);
  assert.equal(copy.settings, original.settings);
  assert.equal(copy.catalog.scopes, original.catalog.scopes);
});

/** In one vBucket: `gone` is removed, then `changed` is overwritten, and `later` comes last. */
function history(isCheckpointed) {
  return smallStore(async (bucket, docs) => {
    for (const key of ['gone', 'changed']) await docs.upsert(key, 'old');
    await docs.remove('gone');
    for (const key of ['changed', 'later']) await docs.upsert(key, 'new');
    if (isCheckpointed) await checkpoint(bucket);
  });
}

const CASES = [
  { name: 'a value', key: 'changed', part: 'valueAt', lost: ['changed'], texts: { later: 'new' } },
  {
    name: 'an overwrite that the index names',
    key: 'changed',
    isCheckpointed: true,
    lost: ['changed'],
    texts: { later: 'new' },
  },
  {
    name: 'a removal that the index names',
    key: 'gone',
    isCheckpointed: true,
    texts: { changed: 'new', later: 'new' },
  },
  {
    name: 'an overwrite in the log',
    key: 'changed',
    doubtful: ['changed'],
    texts: { changed: 'old', later: 'new' },
  },
  {
    name: 'a removal in a segment with no index',
    key: 'gone',
    isCheckpointed: true,
    missing: 'segments/0000-1.idx',
    // Records after the hole were found by searching, so nothing vouches for them either.
    doubtful: ['changed', 'gone', 'later'],
    texts: { gone: 'old', changed: 'new', later: 'new' },
  },
];

for (const { name, key, part = 'offset', lost = [], doubtful = [], texts, ...more } of CASES) {
  test(`an older value never returns unlisted after damage to ${name}`, async () => {
    const { dir, lastOf } = await history(more.isCheckpointed);
    const record = lastOf(key);
    rot(dir, record.name, record[part], 2);
    if (more.missing) rmSync(join(dir, more.missing));
    const found = await salvage(dir);
    assert.equal(textsOf(found), texts);
    assert.equal([found.lost, found.doubtful.sort()], [lost.map(idOf), doubtful.map(idOf)]);
    assert.is(found.totals.isComplete, doubtful.length === 0);
    const places = found.damage.map(({ file, offset }) => [file, offset]);
    assert.equal(places, [[join(dir, record.name), record.offset]]);
  });
}

test("a record inside a document's value is not passed off as a sure document", async () => {
  const inner = await smallStore(async (_, docs) => {
    for (const key of ['pad', 'inner']) await docs.upsert(key, 1);
  });
  const { name, offset, end } = inner.lastOf('inner');
  const { dir, lastOf } = await smallStore(async (bucket, docs) => {
    await docs.upsert('outer', readFileSync(join(inner.dir, name)).subarray(offset, end));
    await docs.upsert('next', 2);
    await checkpoint(bucket);
  });
  flipByte(join(dir, lastOf('outer').name), lastOf('outer').offset);
  rmSync(join(dir, 'segments/0000-1.idx'));
  const { documents, doubtful } = await salvage(dir);
  assert.ok(documents.has(idOf('next')));
  assert.equal([...documents.keys()].sort(), doubtful.sort());
});

for (const place of ['log', 'segment with no index']) {
  test(`a misplaced head of a long record hides no intact record in a ${place}`, async () => {
    const keys = [...range(30).map((at) => `key-${at}`), 'long'];
    const { dir, lastOf, frames } = await smallStore(async (bucket, docs) => {
      await Promise.all(keys.map((key) => docs.upsert(key, key === 'long' ? noise(600) : 1)));
      if (place !== 'log') await checkpoint(bucket);
    });
    const [first, long] = [lastOf('key-0'), lastOf('long')];
    editFile(join(dir, long.name), (bytes) => {
      bytes.fill(0, frames[0]?.offset ?? first.offset, lastOf('key-2').end);
      bytes.copy(bytes, first.offset + 1, long.offset, long.valueAt);
    });
    rmSync(join(dir, 'segments/0000-1.idx'), { force: true });
    assert.equal(Object.keys(textsOf(await salvage(dir))).sort(), keys.slice(3).sort());
  });
}

test('with no manifest, documents are copied as doubtful and nameless collections go to lost-found', async () => {
  const { dir, lastOf } = await smallStore(async (bucket, docs) => {
    await bucket.collections().createCollection('orders', '_default');
    await bucket.collection('orders').upsert('order', 1);
    await docs.upsert('gone', 2);
    await checkpoint(bucket);
    await docs.remove('gone');
    await docs.upsert('logged', 3);
  });
  for (const name of ['manifest-a', 'manifest-b']) rmSync(join(dir, name));
  const { documents, doubtful, totals } = await salvage(dir);
  const ids = [idOf('logged'), `lost-found.collection-${lastOf('order').collectionId}/order`];
  assert.equal([[...documents.keys()].sort(), doubtful.sort()], [ids, ids]);
  assert.equal([totals.damage, totals.isComplete], [2, false]);
});

test('a block that the disk cannot read costs only the records in it', async () => {
  const { dir, records } = await smallStore(async (bucket, docs) => {
    await Promise.all(range(100).map((at) => docs.upsert(`key-${at}`, 'x'.repeat(100))));
    await checkpoint(bucket);
  });
  const { lost, damage, totals } = await verify(dir, diskWithBadBlock(/\.seg$/, 4096));
  const inBlock = records.filter(({ offset, end }) => offset < 8192 && end > 4096);
  assert.equal(lost.sort(), inBlock.map(({ key }) => idOf(key)).sort());
  assert.equal([damage[0].offset, damage[0].reason], [4096, 'the disk cannot read this block']);
  assert.is(totals.documents, 100 - inBlock.length);
});

test('a wiped stretch of records is one finding', async () => {
  const { dir, records } = await history(true);
  editFile(join(dir, records[0].name), (bytes) => bytes.fill(0, records[0].offset));
  const { damage, lost } = await verify(dir);
  assert.equal(
    damage.map(({ reason }) => reason),
    ['bad record header, in the first of 5 damaged records'],
  );
  assert.equal(lost.sort(), ['changed', 'later'].map(idOf));
});

test('a store in use, a missing store and an occupied target are refused', async () => {
  const { dir } = await history(false);
  const target = storePath();
  const into = (folder, source = dir) => salvageStore(nodeRuntime(), source, folder);
  const whileOpen = async () => {
    await rejects(verify(dir), FolderInUseError, 'FOLDER_IN_USE', `process ${process.pid}`);
    await rejects(into(target), FolderInUseError, 'FOLDER_IN_USE', dir);
  };
  await inStore(dir, whileOpen, EXISTING);
  await rejects(into(target, storePath()), BucketNotFoundError, 'BUCKET_NOT_FOUND', 'no store');
  assert.not.ok(existsSync(target));

  const occupied = tempFolder();
  writeFileSync(join(occupied, 'notes.txt'), 'mine');
  for (const folder of [occupied, (await history(false)).dir]) {
    const before = folderContents(folder);
    await rejects(into(folder), InvalidArgumentError, 'INVALID_ARGUMENT', 'not an empty folder');
    assert.equal(folderContents(folder), before);
  }
  mkdirSync(target);
  await into(target);
  assert.is((await documentsOf(target)).size, 2);
});

test('an unfinished backup is not passed as sound', async () => {
  const { dir } = await history(false);
  writeFileSync(join(dir, INCOMPLETE_BACKUP_NAME), '');
  await rejects(verify(dir), IncompleteBackupError, 'INCOMPLETE_BACKUP', dir);
});

test('a salvage that stops half way leaves nothing that passes for a store', async () => {
  const { dir, lastOf } = await history(false);
  flipByte(join(dir, lastOf('changed').name), lastOf('changed').valueAt);
  const [target, reason] = [storePath(), new Error('stopped')];
  const stop = () => Promise.reject(reason);
  assert.is(await salvageStore(nodeRuntime(), dir, target, stop).catch((error) => error), reason);
  for (const use of [open, verify]) {
    await rejects(use(target), IncompleteBackupError, 'INCOMPLETE_BACKUP', target);
  }
});

test('a file in place of the folder is refused as such', async () => {
  const file = join((await history(false)).dir, 'manifest-a');
  const salvageFrom = (source) => salvageStore(nodeRuntime(), source, storePath());
  for (const use of [(path) => verifyStore(nodeDisk, path), salvageFrom]) {
    await rejects(use(file), ForeignFolderError, 'FOREIGN_FOLDER', `${file} is not a folder`);
  }
});

test.run();
