import { spawn } from 'node:child_process';
import { once } from 'node:events';
import { readdirSync, readFileSync, realpathSync } from 'node:fs';
import { join } from 'node:path';
import { text } from 'node:stream/consumers';
import { suite } from 'uvu';
import * as assert from 'uvu/assert';
import { restoreDocument } from '../../dist/engine/api/bulk.js';
import { writeExportFile } from '../../dist/engine/cli/export-target.js';
import { nodeDisk } from '../../dist/wal/io/node-disk.js';
import { assertFailure, BIN, documentsIn, inStore, textsIn, workspace } from '../support/cli.js';
import { settledb, succeeds } from '../support/cli-in-process.js';

const test = suite('export');

const BODIES = [
  '{"id":12345678901234567890, "json": 1.50e0}',
  '12345678901234567890',
  '"a \\" } string"',
  'null',
  ' {"padded":true}',
  '{\r\n"lines":2}',
  '\uFEFF{"bom":true}',
  '['.repeat(999) + ']'.repeat(999),
  '['.repeat(1000) + ']'.repeat(1000),
  'plain\ttext é\u2028',
  '',
  '\0\x01',
  Buffer.from([0xff, 0xfe, 0, 10]),
];
const FLAGS = [0, 0x02000000, 0x04000004, 0xffffffff];
const XATTRS = [
  ['_sync', '{\n"rev": 12345678901234567890}'],
  ['é', '"\\u00e9"'],
  ['1', '1.50'],
].map(([name, json]) => [name, Buffer.from(json)]);

test('export then import restores collections, keys, bytes, flags, expiry and xattrs', async () => {
  const { dir, folder } = workspace();
  const fill = async (bucket) => {
    for (const [index, body] of BODIES.entries()) {
      const target = index % 2 ? bucket.defaultCollection() : bucket.scope('a').collection('b');
      await restoreDocument(target, {
        key: `"ké\n${index}`,
        body: Buffer.from(body),
        flags: FLAGS[index % FLAGS.length],
        expiry: index % 3 ? 0 : 4_000_000_000 + index,
        xattrs: new Map(XATTRS.slice(0, index % 5)),
      });
    }
    await bucket.collections().updateCollection('b', 'a', { maxExpiry: 60 });
  };
  await inStore(dir, fill, { collections: ['a.b', 'a.empty'], vbuckets: 4 });

  const [file, copy] = [join(folder, 'all.jsonl'), join(folder, 'copy')];
  await succeeds(['export', dir, file]);
  await succeeds(['import', copy, file]);

  const restored = await documentsIn(copy);
  assert.is(Object.keys(restored).length, BODIES.length);
  assert.is(restored['a.b/"ké\n0'].expiry, 4_000_000_000);
  assert.equal(restored['_default._default/"ké\n3'].xattrs, XATTRS);
  assert.equal(restored, await documentsIn(dir));
  const scopes = await inStore(copy, (bucket) => bucket.collections().getAllScopes());
  assert.equal(scopes.find(({ name }) => name === 'a').collections, [
    { name: 'b', scopeName: 'a', maxExpiry: 60 },
    { name: 'empty', scopeName: 'a', maxExpiry: 0 },
  ]);
  assert.equal(readdirSync(folder).sort(), ['all.jsonl', 'copy', 'store']);
});

test('--collection picks what is exported and where it is imported', async () => {
  const { dir, folder } = workspace();
  const fill = async (bucket) => {
    await bucket.collection('orders').upsert('a', { qty: 1 });
    await bucket.defaultCollection().upsert('b', 'other');
  };
  await inStore(dir, fill, { collections: ['orders'], vbuckets: 4 });
  const lines = await succeeds(['export', dir, '-c', 'orders']);
  assert.is(
    lines,
    '{"settledbExport":2,"settings":{"vbuckets":4,"durabilityLevel":0,"maxExpiry":0,"purgeInterval":259200}}\n' +
      '{"collection":"_default.orders"}\n' +
      '{"collection":"_default.orders","key":"a","flags":33554432,"json":{"qty":1}}\n' +
      '{"end":true,"documents":1}\n',
  );
  await succeeds(['import', join(folder, 'copy'), '-c', 'old.orders'], lines);
  assert.equal(Object.keys(await documentsIn(join(folder, 'copy'))), ['old.orders/a']);
});

test('a failed export spares the previous file and the store', async () => {
  const { dir, folder, file } = workspace();
  await inStore(dir, (bucket) => bucket.defaultCollection().upsert('a', 1), { vbuckets: 4 });
  const previous = file('out.jsonl', 'previous');
  assertFailure(await settledb(['export', dir, previous, '-c', 'nope']), 1, /nope/);
  assert.is(readFileSync(previous, 'utf8'), 'previous');
  assert.equal(readdirSync(folder).sort(), ['out.jsonl', 'store']);

  const ownFile = join(dir, readdirSync(dir)[0]);
  assertFailure(await settledb(['export', dir, ownFile]), 2, /inside the store/);
  assert.equal(await textsIn(dir), { a: '1' });
});

test("an export's name is synced once the file has it", async () => {
  const { folder } = workspace();
  const { syncDirectory } = nodeDisk;
  const synced = [];
  nodeDisk.syncDirectory = async (path) => synced.push([path, readdirSync(path)]);
  try {
    await writeExportFile(join(folder, 'out.jsonl'), workspace().folder, ['line']);
  } finally {
    nodeDisk.syncDirectory = syncDirectory;
  }
  assert.equal(synced, [[realpathSync(folder), ['out.jsonl']]]);
});

test('export stops quietly when its reader leaves', async () => {
  const { dir } = workspace();
  await inStore(dir, (bucket) => bucket.defaultCollection().upsert('a', 'x'.repeat(2 << 20)));
  const child = spawn(process.execPath, [BIN, 'export', dir]);
  child.stdout.once('data', () => child.stdout.destroy());
  const [stderr, [code]] = await Promise.all([text(child.stderr), once(child, 'close')]);
  assert.is(stderr, '');
  assert.is(code, 0);
});

test.run();
