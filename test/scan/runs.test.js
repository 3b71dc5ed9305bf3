// The runs that keep keys in order: when they are written and merged, and that no harm to one changes an answer.
import fs from 'node:fs';
import { join } from 'node:path';
import { CorruptionError, PrefixScan, RangeScan, SamplingScan } from 'settledb';
import { suite } from 'uvu';
import * as assert from 'uvu/assert';
import { nodeDisk } from '../../dist/wal/io/node-disk.js';
import { outputOf, program } from '../support/child.js';
import { copyOf, editFile, flipByte } from '../support/damage.js';
import { Failpoint, filesIn, inRig, Rig, systemError } from '../support/rigged.js';
import { fill, idsOf, numbered } from '../support/scan-model.js';
import { eventually } from '../support/stall.js';
import {
  checkpoint,
  folderContents,
  inStore,
  noise,
  range,
  rejects,
  storePath,
} from '../support/store.js';
import { filesHolding } from '../support/stored-files.js';

const test = suite('runs');

const OPTIONS = { maxLogBytes: 8 << 20, vbuckets: 2, cacheBytes: 0 };
const KEYS = numbered(1500);

const runsIn = (dir) =>
  filesIn(dir)
    .filter((name) => name.endsWith('.run'))
    .map((name) => join(dir, name));

/** A closed store with one run. */
const original = storePath();
test.before(() =>
  inStore(original, (bucket, docs) => fill(docs, KEYS).then(() => checkpoint(bucket)), OPTIONS),
);

async function inCopy(work, dir = original) {
  const rig = new Rig();
  rig.dir = copyOf(dir);
  try {
    await work(await rig.open(OPTIONS));
  } finally {
    rig.disarm();
    await rig.bucket.close();
  }
}

/** Adds runs of one size, which is the pattern that calls for merges. */
async function addRuns({ bucket, docs }, count) {
  const added = [];
  for (const round of range(count)) {
    added.push(...numbered(100, `more:${round}:`));
    await fill(docs, added.slice(-100));
    await checkpoint(bucket);
  }
  return [...KEYS, ...added];
}

test('a scan for keys loads no key lookup and writes nothing, in a store or in its backup', () =>
  inCopy(async ({ dir, bucket, docs }) => {
    const before = folderContents(dir);
    assert.equal(await idsOf(docs), KEYS);
    assert.is(bucket.stats().keyTables.loaded, 0);
    assert.equal(folderContents(dir), before);
    const backup = storePath();
    await bucket.backup(backup);
    const runs = runsIn(backup);
    assert.equal(await inStore(backup, (_, copied) => idsOf(copied)), KEYS);
    assert.equal(runsIn(backup), runs);
  }));

test('runs survive a crash, and the log adds what came after them', () =>
  inCopy(async ({ dir, docs }) => {
    await Promise.all([docs.remove(KEYS[0]), docs.upsert('new', 1)]);
    await inCopy(async (crashed) => {
      crashed.at(Failpoint.RunWrite, assert.unreachable);
      assert.equal(await idsOf(crashed.docs), [...KEYS.slice(1), 'new']);
      assert.is(crashed.bucket.stats().keyTables.loaded, 0);
    }, dir);
  }));

test('overwrites leave the runs alone', () =>
  inCopy(async ({ dir, bucket, docs }) => {
    const before = runsIn(dir);
    await fill(docs, KEYS);
    await bucket.compact();
    assert.equal(runsIn(dir), before);
  }));

test('runs are merged in the background, under a scan', () =>
  inCopy(async (rig) => {
    const ids = [];
    let keys;
    for await (const { id } of rig.docs.scan(new RangeScan(), { idsOnly: true })) {
      if (ids.push(id) !== 10) continue;
      keys = await addRuns(rig, 9);
      await eventually(() => runsIn(rig.dir).length <= 3, 'they are merged');
    }
    assert.equal(ids, keys);
    assert.equal(rig.errors, []);
  }));

test('the runs that closing leaves are merged too', async () => {
  const dir = copyOf(original);
  // Each process writes too little to fill its log, and enough for a checkpoint at its close.
  const value = noise(1 << 20);
  for (const round of range(9)) {
    await inStore(dir, async (_, docs) => {
      for (const key of numbered(3, `more:${round}:`)) await docs.insert(key, value);
    });
  }
  assert.ok(runsIn(dir).length <= 6, `${runsIn(dir).length} runs`);
  assert.is((await inStore(dir, (_, docs) => idsOf(docs))).length, KEYS.length + 27);
});

test('a crash during a merge loses no key, and leaves no file behind', () =>
  inCopy(async (rig) => {
    let crashed;
    rig.aroundJobAfter(Failpoint.RunWrite, async (run) => {
      const merged = await run();
      crashed = copyOf(rig.dir);
      return merged;
    });
    const keys = await addRuns(rig, 3);
    await eventually(() => crashed !== undefined, 'the merged run is written');
    await inCopy(async ({ bucket, docs, dir }) => {
      assert.equal(await idsOf(docs), keys);
      await bucket.compact();
      assert.is(runsIn(dir).length, 1);
    }, crashed);
  }));

const HARMS = {
  emptied: (run) => fs.truncateSync(run),
  'cut short': (run) => fs.truncateSync(run, 2000),
  overwritten: (run) => editFile(run, (bytes) => bytes.set(noise(bytes.length))),
  'changed in a key': (run) => flipByte(run, 2500, 1),
};
const HARMS_WHILE_CLOSED = {
  removed: (run) => fs.rmSync(run),
  'changed in its directory': (run) => flipByte(run, fs.statSync(run).size - 1, 1),
};

for (const [name, harm] of Object.entries({ ...HARMS, ...HARMS_WHILE_CLOSED })) {
  test(`a run that is ${name} changes no answer, and is made again`, () =>
    inCopy(async (rig) => {
      harm(runsIn(rig.dir)[0]);
      await rig.docs.remove(KEYS[0]);
      const [forwards, backwards] = await Promise.all([
        idsOf(rig.docs),
        idsOf(rig.docs, new RangeScan(), { reverse: true }),
      ]);
      assert.equal([forwards, backwards.reverse()], [KEYS.slice(1), KEYS.slice(1)]);
      assert.instance(rig.errors[0], CorruptionError);
      await rig.reopen(OPTIONS);
      assert.equal(await idsOf(rig.docs), KEYS.slice(1));
      assert.is(rig.bucket.stats().health.state, 'ok');
    }));
}

for (const [name, harm] of Object.entries(HARMS)) {
  test(`a scan goes on when its run is ${name} under it`, () =>
    inCopy(async (rig) => {
      const ids = [];
      for await (const { id } of rig.docs.scan(new RangeScan(), { idsOnly: true })) {
        if (ids.push(id) === 10) harm(runsIn(rig.dir)[0]);
      }
      assert.equal(ids, KEYS);
      assert.instance(rig.errors[0], CorruptionError);
    }));
}

test('a merge that meets a damaged run makes the runs again', () =>
  inCopy(async (rig) => {
    const [damaged] = runsIn(rig.dir);
    HARMS.overwritten(damaged);
    await rig.docs.insert('new', 1);
    await rig.bucket.compact();
    assert.not(fs.existsSync(damaged));
    assert.equal(await idsOf(rig.docs), [...KEYS, 'new']);
  }));

test('a run of another store, or an earlier one of this store, is not trusted', async () => {
  const [other, later] = [storePath(), copyOf(original)];
  const renamed = KEYS.map((key) => key.toUpperCase());
  await inStore(
    other,
    (bucket, docs) => fill(docs, renamed).then(() => checkpoint(bucket)),
    OPTIONS,
  );
  await inStore(later, (bucket, docs) => docs.remove(KEYS[1]).then(() => bucket.compact()));
  for (const [dir, source, keys] of [
    [original, other, KEYS],
    [later, original, KEYS.toSpliced(1, 1)],
  ]) {
    await inCopy(async (rig) => {
      fs.copyFileSync(runsIn(source)[0], runsIn(rig.dir)[0]);
      assert.equal(await idsOf(rig.docs), keys);
    }, dir);
  }
});

test('a scan for keys leaves out what has expired, after a reopen too', () =>
  inCopy(async (rig) => {
    await rig.docs.touch(KEYS[0], 100);
    await checkpoint(rig.bucket);
    await rig.reopen(OPTIONS);
    rig.aheadSeconds = 200;
    assert.equal(await idsOf(rig.docs), KEYS.slice(1));
  }));

test('keys leave the runs with their documents, or with their collection', () =>
  inRig({ ...OPTIONS, collections: ['c'] }, async ({ bucket, dir, errors }) => {
    const docs = bucket.collection('c');
    const keys = range(500).map((n) => noise(100, n).toString('hex'));
    const runBytes = () =>
      runsIn(dir).reduce(
        (sum, run) => sum + (fs.statSync(run, { throwIfNoEntry: false })?.size ?? 0),
        0,
      );
    await fill(docs, keys);
    await checkpoint(bucket);
    assert.ok(runBytes() > 90_000);
    await Promise.all(keys.slice(1).map((key) => docs.remove(key)));
    await checkpoint(bucket);
    await eventually(() => runBytes() < 1000, 'the run shrinks');
    assert.equal(await idsOf(docs), [keys[0]]);
    await bucket.collections().dropCollection('c', '_default');
    await bucket.compact();
    assert.equal([runsIn(dir), filesHolding(dir, keys[0]), errors], [[], [], []]);
  }));

test('a merge that finds no room gives back what it took, and waits for the next checkpoint', () =>
  inCopy(async (rig) => {
    let merges = 0;
    rig.at(Failpoint.RunWrite, () => {
      merges++;
      rig.disk.write = () => {
        delete rig.disk.write;
        throw systemError('ENOSPC', 'write');
      };
    });
    const keys = await addRuns(rig, 3);
    await eventually(() => rig.errors.length > 0, 'the merge fails');
    assert.is(runsIn(rig.dir).length, 4);
    await eventually(() => rig.bucket.stats().health.state === 'ok', 'the store is well again');
    assert.equal(await idsOf(rig.docs), keys);
    await rig.bucket.close();
    assert.is(merges, 1);
  }));

test('runs are not merged into the last of the room', () =>
  inCopy(async (rig) => {
    rig.disk.freeBytes = () => 5000;
    await rig.docs.remove(KEYS[0]);
    await rig.bucket.compact();
    assert.is(runsIn(rig.dir).length, 2);
    assert.equal(await idsOf(rig.docs), KEYS.slice(1));
    rig.disk.freeBytes = nodeDisk.freeBytes;
    await rig.bucket.compact();
    assert.is(runsIn(rig.dir).length, 1);
  }));

test('a damaged vBucket fails a scan rather than go missing from it', async () => {
  const dir = copyOf(original);
  for (const name of fs.readdirSync(join(dir, 'segments'))) {
    if (name.startsWith('0001')) fs.rmSync(join(dir, 'segments', name));
  }
  const fails = (type, options) =>
    inStore(
      dir,
      (_, docs) => rejects(docs.scan(type, options), CorruptionError, 'CORRUPTION', '0001'),
      { onError() {} },
    );
  await fails(new RangeScan());
  await fails(new SamplingScan(5));
  fs.rmSync(runsIn(dir)[0]);
  await fails(new PrefixScan('none'), { idsOnly: true });
});

test('1,000 abandoned scans leave memory, descriptors and disk bounded', async () => {
  const [node, ...args] = program('abandons-scans', storePath());
  const { before, whileParked, after, ...seen } = JSON.parse(
    await outputOf([node, '--expose-gc', ...args]),
  );
  assert.equal(seen, { resumed: 'key:000001', count: 2000 });
  const figures = JSON.stringify({ before, whileParked, after });
  assert.ok(whileParked.memory - before.memory < 1000 * 20_000, figures);
  assert.ok(after.memory - before.memory < 2_000_000, figures);
  assert.ok(whileParked.descriptors <= before.descriptors + 2, figures);
  assert.ok(whileParked.disk < 1.1 * before.disk, figures);
});

test.run();
