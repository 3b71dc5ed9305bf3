import { mkdirSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { test } from 'uvu';
import * as assert from 'uvu/assert';
import { settledb, succeeds } from '../support/cli-in-process.js';
import { assertFailure } from '../support/cli.js';
import { inStore, storePath, tempFolder } from '../support/store.js';

const rowsOf = (text) =>
  text
    .split('\n')
    .filter(Boolean)
    .map((line) => JSON.parse(line));

async function shop() {
  const dir = storePath();
  const orders = [
    ['c1', 5],
    ['c1', 20],
    ['42', 7],
    [42, 9],
  ];
  await inStore(
    dir,
    (bucket) =>
      Promise.all(
        orders.map(([by, total], at) =>
          bucket.collection('orders').insert(`o${at}`, { by, total }),
        ),
      ),
    { collections: ['orders'], vbuckets: 2 },
  );
  await succeeds(['index', 'create', dir, 'byCustomer', 'by', 'total', '-c', 'orders', '--unique']);
  return dir;
}

test('find takes values, bounds, cursors and counts', async () => {
  const dir = await shop();
  const find = (...args) => succeeds(['find', dir, 'byCustomer', '-c', 'orders', ...args]);
  const ids = async (...args) =>
    rowsOf(await find(...args))
      .map(({ id }) => id)
      .join(' ');
  const [{ content, cursor }] = rowsOf(await find('c1', '--limit', '1'));
  assert.equal(content, { by: 'c1', total: 5 });
  for (const [args, expected] of [
    [[], 'o3 o2 o0 o1'],
    [['42'], 'o3'],
    [['"42"'], 'o2'],
    [['42', '--text'], 'o2'],
    [['c1', '--gt', '5'], 'o1'],
    [['c1', '--after', cursor], 'o1'],
    [['c1', '--reverse', '--ids-only'], 'o1 o0'],
  ])
    assert.is(await ids(...args), expected, args.join(' '));
  assert.is(await find('c1', '--count'), '2\n');
});

test('index list and drop, and what they and create refuse', async () => {
  const dir = await shop();
  assert.is(
    await succeeds(['index', 'list', dir]),
    '_default.orders byCustomer: unique on by, total\n',
  );
  assertFailure(
    await settledb(['index', 'create', dir, 'one', 'by', '--unique', '-c', 'orders']),
    1,
    /"o1" and "o0"/,
  );
  assertFailure(await settledb(['index', 'create', dir, 'bad', 'a..b']), 2, /not a path/);
  await succeeds(['index', 'drop', dir, 'byCustomer', '-c', 'orders']);
  assertFailure(
    await settledb(['find', dir, 'byCustomer', '-c', 'orders']),
    1,
    /no index "byCustomer"/,
  );
  assert.is(await succeeds(['index', 'list', dir, '--json']), '');
});

test('an export carries indexes, and an import keeps to a unique one', async () => {
  const [dir, copy] = [await shop(), storePath()];
  await succeeds(['import', copy, '-'], await succeeds(['export', dir]));
  assert.equal(rowsOf(await succeeds(['index', 'list', copy, '--json'])), [
    { collection: '_default.orders', name: 'byCustomer', on: ['by', 'total'], unique: true },
  ]);
  assert.is(await succeeds(['find', copy, 'byCustomer', '-c', 'orders', '--count']), '4\n');
  assertFailure(
    await settledb(
      ['import', copy, '-', '--key', '%id%', '-c', 'orders'],
      '{"id":"x","by":"c1","total":5}\n',
    ),
    1,
    /"x" and "o0"/,
  );
});

test('an export whose index differs from that of the store imports nothing', async () => {
  const [dir, copy] = [await shop(), storePath()];
  await succeeds(['import', copy, '-', '--key', '%id%', '-c', 'orders'], '{"id":"x"}\n');
  await succeeds(['index', 'create', copy, 'byCustomer', 'other', '-c', 'orders']);
  const before = await succeeds(['scan', copy, '-c', 'orders']);
  assertFailure(
    await settledb(['import', copy, '-'], await succeeds(['export', dir])),
    1,
    /"byCustomer" of _default.orders differs.*nothing imported/,
  );
  assert.is(await succeeds(['scan', copy, '-c', 'orders']), before);
});

test("a cluster's folders are refused", async () => {
  const node = tempFolder();
  writeFileSync(join(node, 'node.json'), '{}');
  mkdirSync(join(node, 'shard-00'));
  for (const dir of [node, join(node, 'shard-00')])
    assertFailure(
      await settledb(['index', 'create', dir, 'i', 'a']),
      1,
      /a cluster has no secondary indexes/,
    );
});

test.run();
