// The index's files: when they are trusted, and that nothing about them changes an answer.
import fs from 'node:fs';
import { join } from 'node:path';
import { CorruptionError, DiskFullError, PrefixScan, RangeScan, SamplingScan } from 'settledb';
import { test } from 'uvu';
import * as assert from 'uvu/assert';
import { openOn } from '../../dist/engine/api/open.js';
import { nodeRuntime } from '../../dist/engine/runtime/node-runtime.js';
import { outputOf, program } from '../support/child.js';
import { BIN } from '../support/cli.js';
import { settledb, succeeds } from '../support/cli-in-process.js';
import { copyOf, editFile, flipByte, verify } from '../support/damage.js';
import { bytesIn, inRig, Rig } from '../support/rigged.js';
import { fill, idsOf, numbered } from '../support/scan-model.js';
import { eventually } from '../support/stall.js';
import { checkpoint, inStore, noise, rejects, storePath } from '../support/store.js';

/** An index goes to its file from 1,024 keys on. */
const OPTIONS = { maxLogBytes: 8 << 20, vbuckets: 2, cacheBytes: 0 };
const KEYS = numbered(1500);
const indexOf = (dir) => join(dir, 'scan');
const treeOf = (dir) => join(dir, 'scan', '0.mdb');
const sealOf = (dir) => join(dir, 'scan', '0.seal');
const scanned = (dir) => inStore(dir, (_, docs) => idsOf(docs), OPTIONS);

/** A closed store with a sealed index. */
const original = storePath();
test.before(() =>
  inStore(
    original,
    async (bucket, docs) => {
      await fill(docs, KEYS);
      await checkpoint(bucket);
      await idsOf(docs);
    },
    OPTIONS,
  ),
);

async function inCopy(work) {
  const rig = new Rig();
  rig.dir = copyOf(original);
  try {
    await work(await rig.open(OPTIONS));
  } finally {
    await rig.bucket.close();
  }
}

test('a sealed index is used as it is, left out of backups, and ignored by verify', () =>
  inCopy(async ({ dir, bucket, docs }) => {
    const { mtimeMs } = fs.statSync(treeOf(dir));
    assert.equal(await idsOf(docs), KEYS);
    const backup = storePath();
    await bucket.backup(backup);
    await bucket.close();
    assert.is(fs.statSync(treeOf(dir)).mtimeMs, mtimeMs);
    assert.not(fs.existsSync(indexOf(backup)));
    assert.equal((await verify(dir)).damage, []);
  }));

const HARMS = {
  removed: (dir) => fs.rmSync(treeOf(dir)),
  emptied: (dir) => fs.truncateSync(treeOf(dir)),
  'cut short': (dir) => fs.truncateSync(treeOf(dir), 9000),
  overwritten: (dir) => editFile(treeOf(dir), (bytes) => bytes.set(noise(bytes.length))),
  'changed in a key': (dir) =>
    flipByte(treeOf(dir), fs.readFileSync(treeOf(dir)).indexOf(KEYS[700]), 1),
};
const HARMS_WHILE_CLOSED = {
  'without its seal': (dir) => fs.rmSync(sealOf(dir)),
  'beside a bad lock file': (dir) => fs.writeFileSync(`${treeOf(dir)}-lock`, noise(100)),
  'in a folder that is a file': (dir) => {
    fs.rmSync(indexOf(dir), { recursive: true });
    fs.writeFileSync(indexOf(dir), 'not a folder');
  },
};

for (const [name, harm] of Object.entries({ ...HARMS, ...HARMS_WHILE_CLOSED })) {
  test(`an index file that is ${name} changes no answer`, async () => {
    const dir = copyOf(original);
    harm(dir);
    assert.equal(await scanned(dir), KEYS);
    assert.equal(await scanned(dir), KEYS);
  });
}

for (const [name, harm] of Object.entries(HARMS)) {
  test(`a scan goes on when its file is ${name} under it`, () =>
    inCopy(async (rig) => {
      const ids = [];
      for await (const { id } of rig.docs.scan(new RangeScan(), { idsOnly: true })) {
        if (ids.push(id) === 10) harm(rig.dir);
      }
      assert.equal(ids, KEYS);
      assert.instance(rig.errors[0], CorruptionError);
    }));
}

test('an index that is behind, ahead or from a copy is not trusted', async () => {
  const [left, right, unwritten] = [copyOf(original), copyOf(original), copyOf(original)];
  const add = (dir, key) =>
    inStore(dir, (_, docs) => docs.upsert(key, 1).then(() => idsOf(docs)), OPTIONS);
  const scannedWith = (dir, source) => {
    fs.cpSync(indexOf(source), indexOf(dir), { recursive: true });
    return scanned(dir);
  };
  await Promise.all([add(left, 'left'), add(right, 'right')]);
  assert.equal(await scannedWith(right, left), [...KEYS, 'right']);
  assert.equal(await scannedWith(unwritten, left), KEYS);
  assert.equal(await scannedWith(left, original), [...KEYS, 'left']);
});

test('an index in use when its process died is not trusted', () =>
  inCopy(async ({ dir, docs }) => {
    await idsOf(docs);
    await docs.remove(KEYS[0]);
    assert.equal(await scanned(copyOf(dir)), KEYS.slice(1));
  }));

test('a sealed index remembers that its documents expire', () =>
  inCopy(async (rig) => {
    await idsOf(rig.docs);
    await rig.docs.touch(KEYS[0], 100);
    await rig.reopen(OPTIONS);
    rig.aheadSeconds = 200;
    assert.equal(await idsOf(rig.docs), KEYS.slice(1));
  }));

test('writes with no scan take the file away, and an overwrite leaves a live one alone', async () => {
  await inCopy(async ({ dir, bucket, docs }) => {
    await docs.upsert('new', 1);
    await bucket.close();
    assert.equal(fs.readdirSync(indexOf(dir)), []);
  });
  await inCopy(async ({ dir, bucket, docs }) => {
    const bytes = fs.readFileSync(treeOf(dir));
    await idsOf(docs);
    await fill(docs, KEYS);
    await bucket.close();
    assert.ok(bytes.equals(fs.readFileSync(treeOf(dir))));
  });
});

test('the file goes with its collection, or with most of its keys', () =>
  inRig({ ...OPTIONS, collections: ['c'] }, async (rig) => {
    const docs = rig.bucket.collection('c');
    const keys = numbered(1100, 'k'.repeat(240));
    const fileBytes = () => (fs.existsSync(indexOf(rig.dir)) ? bytesIn(indexOf(rig.dir)) : 0);
    await fill(docs, keys);
    await idsOf(docs, new RangeScan(), { limit: 1 });
    await eventually(() => fileBytes() > 270_000, 'the index is written');
    await Promise.all(keys.slice(1).map((key) => docs.remove(key)));
    await eventually(async () => (await idsOf(docs)).length === 1 && !fileBytes(), 'it shrinks');
    await idsOf(docs);
    await fill(docs, KEYS);
    await eventually(() => fileBytes() > 0, 'the index is written again');
    await rig.bucket.collections().dropCollection('c', '_default');
    await eventually(() => fileBytes() === 0, 'the file is gone');
    assert.equal(rig.errors, []);
  }));

test('on a nearly full disk the index stays in memory until there is room', () =>
  inRig(OPTIONS, async (rig) => {
    rig.disk.freeBytes = () => 40 << 20;
    await fill(rig.docs, KEYS);
    assert.equal(await idsOf(rig.docs), KEYS);
    await eventually(() => rig.errors[0] instanceof DiskFullError, 'onError hears of it');
    assert.not(fs.existsSync(treeOf(rig.dir)));
    delete rig.disk.freeBytes;
    await fill(rig.docs, numbered(1500, 'more:'));
    await eventually(() => fs.existsSync(treeOf(rig.dir)), 'the index is written');
    assert.equal(await idsOf(rig.docs), [...KEYS, ...numbered(1500, 'more:')]);
  }));

test('a scan is whole when LMDB cannot write', async () => {
  const dir = copyOf(original);
  fs.rmSync(indexOf(dir), { recursive: true });
  const limited = ['bash', '-c', 'ulimit -f 20; "$@"', 'bash', ...program('counts-keys', dir)];
  assert.is(await outputOf(limited), '1500 1500 STORAGE\n');
  assert.equal(fs.readdirSync(indexOf(dir)), []);
});

test('a runtime with no real files keeps its index in memory', async () => {
  const dir = copyOf(original);
  fs.rmSync(indexOf(dir), { recursive: true });
  const bucket = await openOn({ ...nodeRuntime(), hasRealFiles: false }, dir, OPTIONS);
  assert.equal(await idsOf(bucket.defaultCollection()).finally(() => bucket.close()), KEYS);
  assert.not(fs.existsSync(indexOf(dir)));
});

test('a damaged vBucket fails a scan rather than go missing from it', async () => {
  const dir = copyOf(original);
  for (const name of fs.readdirSync(join(dir, 'segments'))) {
    if (name.startsWith('0001')) fs.rmSync(join(dir, 'segments', name));
  }
  const fails = (type, options) =>
    inStore(dir, (_, docs) =>
      rejects(docs.scan(type, options), CorruptionError, 'CORRUPTION', '0001'),
    );
  await fails(new RangeScan());
  await fails(new SamplingScan(5));
  fs.rmSync(indexOf(dir), { recursive: true, force: true });
  await fails(new PrefixScan('none'), { idsOnly: true });
});

test('1,000 abandoned scans leave memory, descriptors and disk bounded', async () => {
  const [node, ...args] = program('abandons-scans', storePath());
  const { before, whileParked, after, ...seen } = JSON.parse(
    await outputOf([node, '--expose-gc', ...args]),
  );
  assert.equal(seen, { lmdb: [false, true], resumed: 'key:000001', count: 2000 });
  const figures = JSON.stringify({ before, whileParked, after });
  assert.ok(whileParked.memory - before.memory < 1000 * 20_000, figures);
  assert.ok(after.memory - before.memory < 2_000_000, figures);
  assert.ok(whileParked.descriptors <= before.descriptors + 2, figures);
  assert.ok(whileParked.disk > 0 && whileParked.disk < 200_000, figures);
});

test('settledb scan prints JSON Lines', async () => {
  const dir = copyOf(original);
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
  assert.is(await outputOf(['sh', '-c', piped, process.execPath, BIN, original]), 'exit 0\n');
});

test.run();
