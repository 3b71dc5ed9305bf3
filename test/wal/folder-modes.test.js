// The permissions of what a store creates, and which files a new store's folder may hold.
import { chmodSync, chownSync, mkdirSync, readdirSync, statSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { ForeignFolderError, InvalidArgumentError, open, RangeScan } from 'settledb';
import { test } from 'uvu';
import * as assert from 'uvu/assert';
import { assertFailure } from '../support/cli.js';
import { settledb, succeeds } from '../support/cli-in-process.js';
import { fill } from '../support/filled.js';
import { inStore, range, rejects, storePath, tempFolder } from '../support/store.js';

process.umask(0o022);

const pathsIn = (dir) => [dir, ...readdirSync(dir, { recursive: true }).map((at) => join(dir, at))];

/** The distinct modes of the files and of the folders at and under `dir`. */
function modesIn(dir) {
  const all = pathsIn(dir).map((path) => statSync(path));
  const modesOf = (isFolder) => [
    ...new Set(
      all.filter((each) => each.isDirectory() === isFolder).map(({ mode }) => mode & 0o777),
    ),
  ];
  return { files: modesOf(false), folders: modesOf(true) };
}

/** Has the store make a file of every kind: logs, segments, indexes and a scan index. */
function useFully(dir, options) {
  const use = async (bucket, docs) => {
    await fill(docs, range(20), 1);
    await fill(docs, range(20), 2);
    await bucket.compact();
    await docs.scan(new RangeScan());
  };
  return inStore(dir, use, { vbuckets: 2, ...options });
}

const PRIVATE = { files: [0o600], folders: [0o700] };

test('a new store, its missing parents and its replica are private', async () => {
  const [parent, replica] = [storePath(), storePath()];
  await useFully(join(parent, 'store'), { replicas: [replica] });
  assert.equal(modesIn(parent), PRIVATE);
  assert.equal(modesIn(replica), PRIVATE);
});

for (const [mode, file, folder] of [
  [0o640, 0o640, 0o750],
  [0o660, 0o660, 0o770],
  [0o755, 0o644, 0o755],
]) {
  test(`mode ${mode.toString(8)} holds whatever the umask, and at later opens`, async () => {
    const dir = storePath();
    await inStore(dir, () => {}, { vbuckets: 2, mode });
    await useFully(dir);
    assert.equal(modesIn(dir), { files: [file], folders: [folder] });
  });
}

test('a store whose modes were changed by hand keeps them', async () => {
  const dir = storePath();
  await useFully(dir);
  for (const path of pathsIn(dir)) chmodSync(path, statSync(path).isDirectory() ? 0o770 : 0o660);
  await useFully(dir);
  assert.equal(modesIn(dir), { files: [0o660], folders: [0o770] });
});

test('a store that is made private while it is open stays private', async () => {
  const dir = storePath();
  await useFully(dir, { mode: 0o644 });
  await inStore(dir, async (bucket, docs) => {
    for (const path of pathsIn(dir)) chmodSync(path, statSync(path).mode & 0o700);
    await fill(docs, range(20), 3);
    await bucket.compact();
  });
  assert.equal(modesIn(dir), PRIVATE);
});

test('a folder that was there keeps its mode', async () => {
  const dir = storePath();
  mkdirSync(dir, 0o755);
  await inStore(dir, (_, docs) => docs.upsert('a', 1));
  assert.equal(modesIn(dir), { files: [0o600], folders: [0o755] });
});

(process.getuid?.() === 0 ? test : test.skip)("root leaves a store its owner's", async () => {
  const dir = storePath();
  await inStore(dir, () => {}, { vbuckets: 2 });
  for (const path of pathsIn(dir)) chownSync(path, 1234, 5678);
  await useFully(dir);
  const owners = pathsIn(dir).map((path) => `${statSync(path).uid}:${statSync(path).gid}`);
  assert.equal([...new Set(owners)], ['1234:5678']);
});

for (const name of ['backup', 'salvage']) {
  test(`a ${name} is private unless it is given a mode`, async () => {
    const [dir, plain, shared] = [storePath(), storePath(), storePath()];
    await useFully(dir);
    for (const path of pathsIn(dir)) chmodSync(path, statSync(path).isDirectory() ? 0o755 : 0o644);
    await succeeds([name, dir, plain]);
    assert.equal(modesIn(plain), PRIVATE);
    await succeeds([name, dir, shared, '--mode', '660']);
    assert.equal(modesIn(shared), { files: [0o660], folders: [0o770] });
    assertFailure(await settledb([name, dir, storePath(), '--mode', '400']), 2, /octal digits/);
  });
}

for (const mode of [640, 0o400, '640', 0o1777]) {
  test(`mode ${JSON.stringify(mode)} is refused`, async () => {
    const refuses = (call) => rejects(call, InvalidArgumentError, 'INVALID_ARGUMENT', /octal/);
    await refuses(open(storePath(), { mode }));
    await inStore(storePath(), (bucket) => refuses(bucket.backup(storePath(), { mode })));
  });
}

function folderWith(names) {
  const dir = tempFolder();
  for (const name of names) writeFileSync(join(dir, name), '');
  return dir;
}

test('placeholders keep neither a store nor a backup out of a folder, and stay', async () => {
  const names = ['.gitignore', '.keep', 'Thumbs.db', 'Desktop.ini', '._.DS_Store', '.dockerignore'];
  const [dir, backup] = [folderWith(names), folderWith(names)];
  await inStore(dir, (bucket, docs) => docs.upsert('a', 1).then(() => bucket.backup(backup)));
  for (const each of [dir, backup]) {
    assert.is((await inStore(each, (_, docs) => docs.get('a'))).content, 1);
    assert.equal(
      names.filter((name) => !readdirSync(each).includes(name)),
      [],
    );
  }
});

for (const name of ['.git', '.env', 'keep', 'my.gitignore', 'Thumbs.dbx']) {
  test(`a folder that holds ${name} is somebody else's`, () =>
    rejects(open(folderWith([name])), ForeignFolderError, 'FOREIGN_FOLDER', name));
}

test.run();
