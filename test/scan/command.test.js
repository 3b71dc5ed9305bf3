import { suite } from 'uvu';
import * as assert from 'uvu/assert';
import { outputOf } from '../support/child.js';
import { BIN } from '../support/cli.js';
import { settledb, succeeds } from '../support/cli-in-process.js';
import { fill, numbered } from '../support/scan-model.js';
import { inStore, storePath } from '../support/store.js';

const test = suite('settledb scan');

const KEYS = numbered(1500);
const dir = storePath();
test.before(() => inStore(dir, (_, docs) => fill(docs, KEYS), { vbuckets: 2 }));

test('settledb scan prints JSON Lines', async () => {
  const lines = async (...args) =>
    (await succeeds(['scan', dir, ...args]))
      .trim()
      .split('\n')
      .map((line) => JSON.parse(line));
  const ids = async (...args) => (await lines('--ids-only', ...args)).map(({ id }) => id);
  const [{ cas, ...first }] = await lines('--limit', '1');
  assert.equal(first, { id: KEYS[0], expiryTime: 0, content: { key: KEYS[0] } });
  assert.match(cas, /^\d+$/);
  assert.equal(await ids('--prefix', 'key:00001', '--reverse'), KEYS.slice(10, 20).reverse());
  assert.equal(await ids('--after', KEYS[3], '--to', KEYS[5]), KEYS.slice(4, 6));
  assert.equal(await ids('--from', KEYS[3], '--before', KEYS[5]), KEYS.slice(3, 5));
  assert.is((await ids('--sample', '3', '--seed', '1')).length, 3);
  for (const bad of ['--limit 0', '--seed 1', '--prefix a --to b', '--sample 1 --from a']) {
    assert.is((await settledb(['scan', dir, ...bad.split(' ')])).code, 2, bad);
  }
});

test('settledb scan stops quietly on a closed pipe', async () => {
  const piped = `exec 3>&1; { "$0" "$1" scan "$2" 2>&3; echo "exit $?" >&3; } | true`;
  assert.is(await outputOf(['sh', '-c', piped, process.execPath, BIN, dir]), 'exit 0\n');
});

test.run();
