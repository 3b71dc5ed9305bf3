import { createHash } from 'node:crypto';
import { readFileSync } from 'node:fs';
import { InvalidArgumentError } from 'settledb';
import { crashTest, CrashTestError } from 'settledb/harness';
import { test } from 'uvu';
import * as assert from 'uvu/assert';
import { emptyReport, runBuiltIn } from '../support/simulated.js';
import { rejects } from '../support/store.js';

const DOCS = readFileSync(new URL('../../docs/harness.md', import.meta.url), 'utf8');
const EXAMPLE = /```js\n(.*?)```/s.exec(DOCS)[1];

function runModule(source) {
  const resolved = source.replace(
    /'(settledb[^']*)'/g,
    (_, name) => `'${import.meta.resolve(name)}'`,
  );
  return import(`data:text/javascript,${encodeURIComponent(`${resolved}\nexport { report };`)}`);
}

function edited(from, to) {
  assert.match(EXAMPLE, from);
  return EXAMPLE.replace(from, to);
}

test('the example in the docs passes', async () => {
  const { report } = await runModule(EXAMPLE);
  assert.ok(report.kills > 20 && report.powerCuts > 20 && report.crashesInRecovery > 0);
});

test('without its durability level, the example fails at a power cut', async () => {
  const broken = runModule(edited(/commit\(.*\)/, 'commit()'));
  const error = await rejects(broken, CrashTestError, 'CRASH_TEST', /a power cut before \w+ .*\n/);
  assert.is(error.invariant, 'check');
  assert.is(error.cause.code, 'ERR_ASSERTION');
  assert.match(error.message, `{ seed: ${error.seed}, runs: 1 }`);
});

test('a check that repairs the bucket is crashed in its turn', async () => {
  const seen = new Set();
  await crashTest({
    seed: 1,
    runs: 1,
    workload: (bucket) => bucket.defaultCollection().upsert('work', 1),
    async check(bucket) {
      const docs = bucket.defaultCollection();
      const steps = await Promise.all(['first', 'second'].map((key) => docs.exists(key)));
      seen.add(steps.filter(({ exists }) => exists).length);
      for (const key of ['first', 'second']) await docs.upsert(key, 1, { durabilityLevel: 3 });
    },
  });
  assert.equal([...seen].sort(), [0, 1, 2]);
});

test('a workload that throws is blamed, with its own error', async () => {
  const own = new Error('no such customer');
  const failing = crashTest({ seed: 7, workload: () => Promise.reject(own), check() {} });
  const error = await rejects(failing, CrashTestError, 'CRASH_TEST', 'seed 7 failed (check)');
  assert.is(error.cause, own);
});

for (const [name, check, message] of [
  ['returns false', async () => false, 'the check returned false'],
  ['closes the bucket', (bucket) => bucket.close(), 'is closed'],
]) {
  test(`a check that ${name} fails, and is blamed`, async () => {
    const failing = crashTest({ runs: 1, maxPoints: 1, async workload() {}, check });
    assert.is((await rejects(failing, CrashTestError, 'CRASH_TEST', message)).invariant, 'check');
  });
}

test('a seed replays every disk call, with its bytes', async () => {
  const trace = async (seed) => {
    const hash = createHash('sha1');
    const disk = (real) =>
      new Proxy(real, {
        get: (_, name) =>
          real[name] &&
          ((...args) => {
            const written = name === 'write' ? args[1].subarray(args[2], args[2] + args[3]) : '';
            hash.update(`${name} ${args.filter((arg) => !Buffer.isBuffer(arg))}`).update(written);
            return real[name](...args);
          }),
      });
    await runBuiltIn(seed, emptyReport(seed), { tampering: { disk }, lives: 2, points: 2 });
    return hash.digest('hex');
  };
  const [first, other, again] = await Promise.all([trace(3), trace(4), trace(3)]);
  assert.is(again, first);
  assert.is.not(other, first);
});

test('a signal ends the test between runs', async () => {
  const controller = new AbortController();
  const runs = [];
  const onProgress = (report) => runs.push(report.runs) === 2 && controller.abort('enough');
  const own = { async workload() {}, check() {}, maxPoints: 1 };
  const ended = crashTest({ ...own, onProgress, signal: controller.signal });
  assert.is(await ended.catch((reason) => reason), 'enough');
  assert.equal(runs, [0, 1]);
});

const own = { workload() {}, check() {} };
for (const [options, message] of [
  [{ run: 5 }, 'no option "run"'],
  [{ runs: 0 }, 'runs'],
  [{ seed: -1 }, 'seed'],
  [{ mode: 'fire' }, 'one of simulated, replicas, kill, power'],
  [{ onProgress: true }, 'onProgress'],
  [{ signal: {} }, 'signal'],
  [{ workload() {} }, 'check'],
  [{ check() {} }, 'workload'],
  [{ ...own, mode: 'kill' }, 'simulated for your own workload'],
  [{ ...own, maxPoints: 0 }, 'maxPoints'],
  [{ ...own, openOptions: { vbuckets: 0 } }, 'vbuckets'],
]) {
  test(`refuses options that are wrong in: ${message}`, () =>
    rejects(crashTest(options), InvalidArgumentError, 'INVALID_ARGUMENT', message));
}

test.run();
