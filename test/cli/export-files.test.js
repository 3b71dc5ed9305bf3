// That an export is whole or refused, what it carries besides documents, and the file that it makes.
import { spawnSync } from 'node:child_process';
import {
  chmodSync,
  closeSync,
  existsSync,
  openSync,
  readdirSync,
  readFileSync,
  statSync,
} from 'node:fs';
import { join } from 'node:path';
import { suite } from 'uvu';
import * as assert from 'uvu/assert';
import { storeOf } from '../../dist/engine/api/bucket.js';
import { assertFailure, BIN, documentsIn, inStore, textsIn, workspace } from '../support/cli.js';
import { settledb, succeeds, testEach } from '../support/cli-in-process.js';

const test = suite('export files');

const SETTINGS = { vbuckets: 4, maxExpiry: 3600, purgeInterval: 60, durabilityLevel: 3 };
const THREE = { a: '1', b: '1', c: '1' };
const settingsOf = (dir) => inStore(dir, (bucket) => ({ ...storeOf(bucket).settings() }));
const modeOf = (file) => (statSync(file).mode & 0o777).toString(8);

/** The options are set after the documents are written, so these have no expiry. */
async function filled(options, keys = Object.keys(THREE)) {
  const space = workspace();
  const fill = (bucket) =>
    Promise.all(keys.map((key) => bucket.defaultCollection().upsert(key, 1)));
  await inStore(space.dir, fill, { vbuckets: 4 });
  if (options) await inStore(space.dir, () => {}, options);
  return space;
}

const exportOf = async (...args) => succeeds(['export', (await filled(...args)).dir]);

test('an export that is cut at the end of any line is refused, and nothing is stored', async () => {
  const lines = (await exportOf()).split(/(?<=\n)/);
  const { dir, file } = workspace();
  for (let kept = 1; kept < lines.length; kept++) {
    const cut = lines.slice(0, kept).join('');
    for (const source of [file('cut.jsonl', cut), '-']) {
      assertFailure(await settledb(['import', dir, source], cut), 1, /cut short.*--partial/);
    }
  }
  assert.not(existsSync(dir));
  await succeeds(['import', dir, '--partial'], lines.slice(0, -1).join(''));
  assert.equal(await textsIn(dir), THREE);
});

testEach(
  test,
  [
    ['lacks a document', (text) => text.replace(/.*"key":"b".*\n/, ''), /3 documents, but has 2/],
    ['lacks its start', (text) => text.replace(/.*\n/, ''), /start of the export is missing/],
    ['is cut and joined to another', (text) => text.replace(/.*\n$/, '') + text, /cut short/],
    ['is of a later version', (text) => text.replace(':2,', ':3,'), /version 3.*upgrade/],
    [
      'has an unknown setting',
      (text) => text.replace('"vbuckets"', '"create"'),
      /"create" is unknown/,
    ],
    [
      'is joined to one with other settings',
      (text) => text + text.replace('"maxExpiry":0', '"maxExpiry":5'),
      /--settings store/,
    ],
  ].map(([fault, edit, error]) => ({ name: `an export that ${fault} is refused`, edit, error })),
  async ({ edit, error }) => {
    const { dir } = workspace();
    assertFailure(await settledb(['import', dir], edit(await exportOf())), 1, error);
    assert.not(existsSync(dir));
  },
);

test('whole exports may be joined, and none takes --key', async () => {
  const { dir } = workspace();
  const joined = (await exportOf(undefined, ['a'])) + (await exportOf(undefined, ['b', 'c']));
  assertFailure(await settledb(['import', dir, '-k', '#UUID#'], joined), 1, /leave out --key/);
  await succeeds(['import', dir], joined);
  assert.equal(await textsIn(dir), THREE);
});

test("a new store gets the export's settings and empty scopes, and expiries are kept", async () => {
  const { dir, folder } = await filled(SETTINGS);
  await inStore(dir, (bucket) => bucket.collections().createScope('unused'));
  const copy = join(folder, 'copy');
  await succeeds(['import', copy], await succeeds(['export', dir]));
  assert.equal(await settingsOf(copy), SETTINGS);
  assert.equal(await documentsIn(copy), await documentsIn(dir));
  const scopes = await inStore(copy, (bucket) => bucket.collections().getAllScopes());
  assert.equal(
    scopes.map(({ name }) => name),
    ['_default', 'unused'],
  );
});

test('a store that has documents changes its settings only when told to', async () => {
  const text = await exportOf(SETTINGS);
  const { dir } = await filled(undefined, ['own']);
  const before = await settingsOf(dir);
  assertFailure(
    await settledb(['import', dir], text),
    1,
    /durabilityLevel is 3 .*--settings export/,
  );
  assert.equal(await textsIn(dir), { own: '1' });
  await succeeds(['import', dir, '--settings', 'store'], text);
  assert.equal(await settingsOf(dir), before);
  await succeeds(['import', dir, '--settings', 'export'], text);
  assert.equal(await settingsOf(dir), { ...before, durabilityLevel: 3, maxExpiry: 3600 });
  await succeeds(['import', dir], await exportOf());
  assert.is((await settingsOf(dir)).durabilityLevel, 3);
});

test('a collection that has documents gets no maxExpiry unasked', async () => {
  const { dir } = workspace();
  await succeeds(['set', dir, 'k', '1', '-c', 'a.b']);
  const result = await settledb(['import', dir], '{"collection":"a.b","maxExpiry":5}\n');
  assertFailure(result, 1, /maxExpiry of a\.b is 5 .*--settings/);
});

test('a name that promises another format is refused', async () => {
  const { dir, folder } = await filled();
  for (const name of ['out.csv', 'out.TSV', 'out.xlsx', 'out.jsonl.gz']) {
    assertFailure(await settledb(['export', dir, join(folder, name)]), 2, /is JSON Lines/);
  }
  assert.equal(readdirSync(folder), ['store']);
  await succeeds(['export', dir, join(folder, 'backup.2024-05-01')]);
});

test('a file named .json is one JSON value, which imports', async () => {
  const { dir, folder } = await filled();
  const [file, copy] = [join(folder, 'out.json'), join(folder, 'copy')];
  await succeeds(['export', dir, file]);
  assert.is(JSON.parse(readFileSync(file)).filter(({ key }) => key).length, 3);
  await succeeds(['import', copy, file]);
  assert.equal(await textsIn(copy), THREE);
});

test('a new file is private, a replaced one keeps its mode, and --mode sets either', async () => {
  const { dir, folder } = await filled();
  const [first, second] = [join(folder, 'a.jsonl'), join(folder, 'b.jsonl')];
  await succeeds(['export', dir, first]);
  assert.is(modeOf(first), '600');
  chmodSync(first, 0o666);
  await succeeds(['export', dir, first]);
  assert.is(modeOf(first), '666');
  for (const file of [first, second]) {
    await succeeds(['export', dir, file, '--mode', '0664']);
    assert.is(modeOf(file), '664');
  }
  assertFailure(await settledb(['export', dir, first, '--mode', '8']), 2, /octal/);
});

// A limit on the size of files cuts a write short, as a disk that fills does.
const LIMIT_BYTES = 1024 * 1024;
const canLimit = spawnSync('prlimit', ['--version']).status === 0;

for (const [name, argsFor] of Object.entries({
  export: (dir) => ['export', dir],
  get: (dir) => ['get', dir, 'a'],
  scan: (dir) => ['scan', dir],
  verify: (dir) => ['verify', dir],
  crashtest: () => ['crashtest', '--mode', 'replicas', '--runs', '1', '--seed', '1'],
})) {
  (canLimit ? test : test.skip)(`${name} fails if only part of its last write fits`, async () => {
    const { dir, file } = await filled();
    const output = file('output', Buffer.alloc(LIMIT_BYTES - 1));
    const fd = openSync(output, 'a');
    const command = [`--fsize=${LIMIT_BYTES}`, process.execPath, BIN, ...argsFor(dir)];
    const { status, stderr } = spawnSync('prlimit', command, { stdio: ['ignore', fd, 'pipe'] });
    closeSync(fd);
    assert.is(statSync(output).size, LIMIT_BYTES);
    assert.is(status, 1);
    assert.match(String(stderr), 'settledb: cannot write standard output: file too large');
  });
}

test.run();
