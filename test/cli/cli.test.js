import { randomBytes } from 'node:crypto';
import { existsSync, readFileSync } from 'node:fs';
import { suite } from 'uvu';
import * as assert from 'uvu/assert';
import { assertFailure, inStore, workspace, settledb as spawned } from '../support/cli.js';
import { settledb, succeeds, testEach } from '../support/cli-in-process.js';

const test = suite('command line');

test('set, get and remove keep the text of a value', async () => {
  const { dir } = workspace();
  const json = '{"id": 12345678901234567890, "price":1.50}';
  assert.is(await succeeds(['set', dir, 'a', json, '-c', 'shop.orders']), '');
  assert.is(await succeeds(['get', dir, 'a', '-c', 'shop.orders']), `${json}\n`);
  assert.is(await succeeds(['remove', dir, 'a', '-c', 'shop.orders']), '');
  assertFailure(await settledb(['get', dir, 'a', '-c', 'shop.orders']), 3, /"a"/);
});

testEach(
  test,
  [
    { name: 'set stores JSON as JSON', args: ['{"a":1}'], content: { a: 1 } },
    { name: 'set takes a negative number for a value', args: ['-5'], content: -5 },
    { name: 'set stores what is not JSON as a string', args: ['007'], content: '007' },
    { name: 'set --string stores JSON as a string', args: ['12', '--string'], content: '12' },
  ],
  async ({ args, content }) => {
    const { dir } = workspace();
    await succeeds(['set', dir, 'k', ...args]);
    const stored = await inStore(dir, (bucket) => bucket.defaultCollection().get('k'));
    assert.equal(stored.content, content);
  },
);

test('get writes a binary value exactly', async () => {
  const { dir } = workspace();
  const value = Buffer.from([0, 255, 10, 27]);
  await inStore(dir, (bucket) => bucket.defaultCollection().upsert('k', value));
  assert.equal((await spawned(['get', dir, 'k'])).bytes, value);
});

test('stats prints a report, or JSON', async () => {
  const { dir } = workspace();
  const fill = (bucket) => bucket.scope('shop').collection('orders').upsert('k', randomBytes(3000));
  await inStore(dir, fill, { collections: ['shop.orders'] });
  const report = await succeeds(['stats', dir]);
  assert.match(report, /^documents +1$/m);
  assert.match(report, /^ +shop +orders +1 +3(\.\d)? KiB/m);
  const stats = JSON.parse(await succeeds(['stats', dir, '--json']));
  assert.is(stats.documents, 1);
  assert.is(stats.health.state, 'ok');
});

test('--version and --help', async () => {
  const { version } = JSON.parse(readFileSync(new URL('../../package.json', import.meta.url)));
  const [printed, help] = [await succeeds(['--version']), await succeeds(['--help'])];
  assert.is(printed, `${version}\n`);
  for (const command of ['set', 'get', 'remove', 'stats', 'import', 'export']) {
    assert.match(help, new RegExp(`^  ${command} .*<dir>`, 'm'));
  }
});

const refusals = [
  ['get with no store', ['get', 'k'], 1, /store/],
  ['remove with no store', ['remove', 'k'], 1, /store/],
  ['stats with no store', ['stats'], 1, /store/],
  ['export with no store', ['export'], 1, /store/],
  ['a mistyped command', ['improt'], 2, /unknown command.*Did you mean import/],
  ['a key that is too long', ['set', 'k'.repeat(251), '1'], 2, /250/],
  ['JSON that lost its quotes', ['set', 'k', '{a:1}'], 2, /not valid JSON.*--string/],
  ['a bad collection name', ['set', 'k', '1', '-c', 'a.b c'], 2, /b c/],
  ['a missing file', ['import', 'no\x1b[2J.csv', '-k', '%a%'], 1, /no\\u001b.*no such file/],
  ['a bad key template', ['import', '-k', '%a'], 2, /never closed/],
];

testEach(
  test,
  refusals.map(([name, args, code, message]) => ({
    name: `${name} fails in one line and creates nothing`,
    args,
    code,
    message,
  })),
  async ({ args: [command, ...rest], code, message }) => {
    const { dir } = workspace();
    assertFailure(await settledb([command, dir, ...rest]), code, message);
    assert.not(existsSync(dir));
  },
);

test.run();
