import { execFile } from 'node:child_process';
import { readdirSync, readFileSync } from 'node:fs';
import { FeatureNotAvailableError } from 'settledb';
import { crashTest } from 'settledb/harness';
import { test } from 'uvu';
import * as assert from 'uvu/assert';
import { assertFailure, BIN } from '../support/cli.js';
import { rejects, tempFolder } from '../support/store.js';

const NO_SYNCS = `--import ${new URL('../support/programs/no-syncs.js', import.meta.url)}`;

/** Runs the command, which must leave no file and no mount behind. */
async function settledb(line, NODE_OPTIONS) {
  const env = { PATH: process.env.PATH, TMPDIR: tempFolder(), NODE_OPTIONS };
  const result = await new Promise((resolve) => {
    const child = execFile(
      process.execPath,
      [BIN, ...line.split(' ')],
      { env },
      (_, stdout, stderr) => resolve({ code: child.exitCode, stdout, stderr }),
    );
  });
  assert.equal(readdirSync(env.TMPDIR), []);
  if (process.platform === 'linux')
    assert.not.match(readFileSync('/proc/mounts', 'utf8'), env.TMPDIR);
  return result;
}

test('real kills lose nothing, and end in a summary', async () => {
  const { code, stdout } = await settledb('crashtest --mode kill --seed 1 --runs 1');
  assert.match(
    stdout,
    /^No violation in 2 crashes \(kill, 1 run from seed 1, [\d.]+ s\)\n +2  kills\n/,
  );
  assert.is(code, 0);
});

test('a failure prints a command that fails in the same way', async () => {
  const first = await settledb('crashtest --seed 5', NO_SYNCS);
  assert.is(first.code, 1);
  assert.match(first.stderr, /^settledb: seed 5 failed \(\w+\): /);
  const [, command] = /^Replay: settledb (.*)$/m.exec(first.stderr);
  assert.equal(await settledb(command, NO_SYNCS), first);
});

test('so does a failure with replicas, after the mishaps that led to it', async () => {
  const first = await settledb('crashtest --mode replicas --seed 1', NO_SYNCS);
  assert.is(first.code, 1);
  assert.match(first.stderr, /^  copy [ABC] loses power$/m);
  const [, command] = /^Replay: settledb (crashtest --mode replicas .*)$/m.exec(first.stderr);
  assert.equal(await settledb(command, NO_SYNCS), first);
});

test('bad arguments exit with 2', async () => {
  const results = await Promise.all(
    ['--runs 0', '--seed x'].map((args) => settledb(`crashtest ${args}`)),
  );
  assertFailure(results[0], 2, /runs must be/);
  assertFailure(results[1], 2, /whole number/);
});

test('power mode says when it lacks root', async () => {
  const { geteuid } = process;
  process.geteuid = () => 1000;
  try {
    const refused = crashTest({ mode: 'power' });
    await rejects(
      refused,
      FeatureNotAvailableError,
      'FEATURE_NOT_AVAILABLE',
      /power mode needs (root|Linux)/,
    );
  } finally {
    process.geteuid = geteuid;
  }
});

test('real power cuts pass the engine, and fail one that skips its syncs', async () => {
  const [sound, broken] = await Promise.all([
    settledb('crashtest --mode power --seed 1 --runs 1'),
    settledb('crashtest --mode power --seed 1 --runs 5', NO_SYNCS),
  ]);
  if (sound.stderr.includes('power mode needs')) {
    console.log(`\nSkipped: ${sound.stderr}`);
    return assertFailure(sound, 1, /power mode needs/);
  }
  assert.match(sound.stdout, /^No violation in 2 crashes .*\n +2  power cuts\n/, sound.stderr);
  assert.match(sound.stdout, /unsynced write/, 'the summary must give the control, even at zero');
  assert.match(broken.stderr, /failed \((durability|corruption)\)/);
  assert.is(broken.code, 1);
});

test.run();
