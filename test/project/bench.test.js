// That the benchmarks run and report. Nothing here depends on how fast they are.
import { spawn } from 'node:child_process';
import { once } from 'node:events';
import { readdirSync, readFileSync } from 'node:fs';
import { join } from 'node:path';
import { fileURLToPath } from 'node:url';
import { test } from 'uvu';
import * as assert from 'uvu/assert';
import { customers, randomBytes } from '../../dist/bench/compare/datasets.js';
import { grouped } from '../../dist/bench/compare/grouped.js';
import { HEADLINE } from '../../dist/bench/compare/suites.js';
import { ycsb } from '../../dist/bench/compare/ycsb.js';
import { keyOf } from '../../dist/bench/documents.js';
import { time } from '../../dist/bench/measure/timing.js';
import { outputOf } from '../support/child.js';
import { assertFailure, BIN, settledb, workspace } from '../support/cli.js';
import { range } from '../support/store.js';

test('settledb bench gives every level as a share of the disk, and leaves the folder as it was', async () => {
  const { folder, file } = workspace();
  file('mine.txt', 'kept');
  const { code, stdout, stderr } = await settledb([
    'bench',
    folder,
    '--seconds',
    '0.001',
    '--json',
  ]);
  assert.is(code, 0, stderr);
  assert.match(stderr, /^\[1\/15\] sequential writes\n[^]*\[15\/15\] PersistToMajority, large/);
  const { disk, levels } = JSON.parse(stdout);
  assert.equal(
    levels.map(({ level }) => level),
    ['None', 'Majority', 'MajorityAndPersistOnMaster', 'PersistToMajority'],
  );
  for (const { oneWriter, manyWriters, largeValues } of levels) {
    for (const { perSecond, ofSyncRate } of [oneWriter, manyWriters]) {
      assert.ok(perSecond > 0);
      assert.is(ofSyncRate, perSecond / disk.syncsPerSecond);
    }
    const { bytesPerSecond, ofSequentialRate } = largeValues;
    assert.ok(bytesPerSecond > 0);
    assert.is(ofSequentialRate, bytesPerSecond / disk.sequentialBytesPerSecond);
  }
  assert.equal(readdirSync(folder), ['mine.txt']);
});

test('four workers keep exact counts while their owner is killed again and again', async () => {
  const main = fileURLToPath(new URL('../../dist/bench/main.js', import.meta.url));
  const output = await outputOf([
    process.execPath,
    main,
    'takeover',
    '--scale',
    '0.04',
    '--dir',
    workspace().folder,
  ]);
  assert.match(
    output,
    /through 8 kills[^]*All of [1-9][\d,]* increments and [1-9][\d,]* transfers/,
  );
});

test('a run whose time is up before it starts still makes one call', async () => {
  const { calls } = await time({ width: 4, seconds: 0, call() {} });
  assert.is(calls, 1);
});

test('settledb bench removes its files when it is interrupted', async () => {
  const { folder } = workspace();
  // In a group of its own, which is what a terminal sends Ctrl-C to.
  const child = spawn(process.execPath, [BIN, 'bench', folder], { detached: true });
  await once(child.stderr, 'data');
  process.kill(-child.pid, 'SIGINT');
  await once(child.stderr.resume(), 'close');
  assert.equal(readdirSync(folder), []);
});

test('and also when the signal comes again while it does so', async () => {
  const { folder } = workspace();
  const program = fileURLToPath(new URL('../../dist/bench/disk/cli.js', import.meta.url));
  const child = spawn(process.execPath, [program, folder]);
  await once(child.stderr, 'data');
  const repeating = setInterval(() => child.kill('SIGINT'), 1);
  await once(child.stderr.resume(), 'close').finally(() => clearInterval(repeating));
  assert.equal(readdirSync(folder), []);
});

test('settledb bench names what is wrong with its arguments', async () => {
  const { folder, file } = workspace();
  assertFailure(await settledb(['bench', join(folder, 'none')]), 1, /none: no such file/);
  assertFailure(await settledb(['bench', folder, '--seconds', '0']), 2, /above zero/);
  assertFailure(await settledb(['bench']), 2, /missing required argument/);
  assert.match((await settledb(['bench', file('plain', '')])).stderr, /plain: not a directory/);
});

const main = fileURLToPath(new URL('../../dist/bench/main.js', import.meta.url));

test('a comparison with a journal repeats no trial that it has finished', async () => {
  const { folder } = workspace();
  const flags = '--scale 0.0001 --seconds 0.01 --workloads get --engines level --journal kept';
  const run = (rounds) =>
    outputOf([process.execPath, main, ...flags.split(' '), '--rounds', rounds], { cwd: folder });
  const first = await run('1');
  assert.is(await run('1'), first);
  await run('2');
  assert.is(readFileSync(join(folder, 'kept'), 'utf8').trim().split('\n').length, 2);
});

test('the comparison runs each store and gives a ratio', async () => {
  const flags = '--scale 0.0005 --seconds 0.01 --rounds 1 --workloads get ycsb-c'.split(' ');
  const engines = ['--engines', 'settledb', 'lmdb', 'level'];
  const output = await outputOf([process.execPath, main, ...flags, ...engines], {
    cwd: workspace().folder,
  });
  assert.match(output, /\| Get, uniform +(\| +[\d.,]+ ){3}\| +[\d.]+× \|/);
});

for (const { name, prepare } of [...HEADLINE, ...ycsb]) {
  if (!/^get|^ycsb/.test(name)) continue;
  test(`the workload ${name} fails on a store that gives the wrong document`, async () => {
    const dataset = customers();
    const wrong = dataset.valueOf(-1, 0);
    const engine = { get: () => wrong, scan: () => [wrong], put: async () => {} };
    const run = async () => time(await prepare({ engine, dataset, documents: 10, seconds: 5 }));
    assert.match(await run().catch(({ message }) => message), 'came back as');
  });
}

for (const name of ['plain', 'ycsb-a', 'ycsb-f', 'ycsb-e']) {
  test(`the workload ${name} fails on a store that loses updates and cuts scans short`, async () => {
    const dataset = customers();
    const loaded = new Map(range(200).map((id) => [keyOf(id), dataset.valueOf(id, 0)]));
    const get = (key) => loaded.get(key);
    const engine = { get, scan: (key) => [get(key)], put: async () => {} };
    const { prepare } = [...HEADLINE, ...ycsb].find((each) => each.name === name);
    const run = async () => {
      const load = await prepare({ engine, dataset, documents: loaded.size, seconds: 5 });
      await load.check((await time({ ...load, count: 50 })).calls);
    };
    assert.match(
      await run().catch(({ message }) => message),
      name === 'ycsb-e' ? 'gave 1' : 'was lost',
    );
  });
}

test('values of random bytes are told apart', () => {
  const { valueOf, isValueOf } = randomBytes(100);
  assert.equal(
    [valueOf(1), valueOf(2), undefined].map((found) => isValueOf(1, found)),
    [true, false, false],
  );
});

test('a group of writes is durable if any of them is, and waits for the group before it', async () => {
  const commits = [];
  let finishFirst;
  const store = grouped((writes, isDurable) => {
    commits.push([writes.map(({ key }) => key).join(''), isDurable]);
    return commits.length === 1 && new Promise((resolve) => (finishFirst = resolve));
  });
  const writes = [store.put('a'), store.put('b')];
  while (commits.length === 0) await new Promise(setImmediate);
  writes.push(store.put('c'), store.putDurably('d'));
  await new Promise(setImmediate);
  assert.is(commits.length, 1);
  finishFirst();
  await Promise.all(writes);
  assert.equal(commits, [
    ['ab', false],
    ['cd', true],
  ]);
});

test.run();
