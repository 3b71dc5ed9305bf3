// An incremental backup on the simulated machine, which crashes at, or fails, each of its disk calls.
import { isDeepStrictEqual } from 'node:util';
import { test } from 'uvu';
import * as assert from 'uvu/assert';
import { verifyStore } from '../../dist/engine/repair/verify.js';
import { filesOf } from '../../dist/test/harness/machine/image.js';
import { describePoint, recordCrashPoints } from '../../dist/test/harness/simulated/crash-point.js';
import { stateOf } from '../support/backups.js';
import { IS_LONG } from '../support/run-length.js';
import { cutPower, onMachine, Random, syncedPart } from '../support/simulated.js';
import { checkpoint, noise, range } from '../support/store.js';

const TARGET = '/backups/nightly';
const OPTIONS = { vbuckets: 4, cacheBytes: 0 };
const GONE = [noise(60, 'small'), noise(3000, 'large')];
const CUTS = IS_LONG ? 6 : 1;

async function inStore(machine, folder, work) {
  const bucket = await machine.open(OPTIONS, folder);
  try {
    return await work(bucket, bucket.defaultCollection());
  } finally {
    await bucket.close();
  }
}

const backUp = (machine) =>
  inStore(machine, undefined, (bucket) => bucket.backup(TARGET, { incremental: true }));

/** A store and an earlier backup, of which some segments must be rewritten and some appended to. */
async function prepare(settle) {
  const states = {};
  const image = await onMachine((machine) =>
    inStore(machine, undefined, async (bucket, docs) => {
      await docs.createIndex('n', { on: 'n' });
      for (const n of range(12)) await docs.insert(`old:${n}`, n % 4 ? { n } : noise(3000, n));
      for (const n of [0, 1]) await docs.insert(`gone:${n}`, GONE[n]);
      await settle(bucket);
      await bucket.backup(TARGET);
      states.earlier = await stateOf(bucket);
      await docs.remove('gone:0');
      await docs.replace('gone:1', { n: 1 });
      await checkpoint(bucket);
      for (const n of range(12)) await docs.insert(`new:${n}`, n % 4 ? { n } : noise(3000, -n));
      states.later = await stateOf(bucket);
    }),
  );
  return { image, ...states };
}

/** Gives the names of the findings that are no damage. */
async function notesOf(machine, where) {
  const found = [];
  await verifyStore(machine.disk, TARGET, (finding) => void found.push(finding));
  assert.equal(
    found.filter(({ type }) => type !== 'note'),
    [],
    where,
  );
  return found.map(({ file }) => file);
}

async function stateIn(image, where) {
  let state;
  await onMachine(async (machine) => {
    await notesOf(machine, where);
    state = await inStore(machine, TARGET, stateOf);
  }, image);
  return state;
}

function assertPurged(image, where) {
  for (const { path, file } of filesOf(image.nodes)) {
    const holdsGone = GONE.some((value) => file.cached.bytes.includes(value));
    assert.not(path.startsWith(TARGET) && holdsGone, `${path} ${where}`);
  }
}

/** Says which of the two the backup is, once the next backup has been seen to finish the work. */
async function checkInterrupted(image, { earlier, later }, where) {
  const state = await stateIn(image, where);
  const isEarlier = isDeepStrictEqual(state, earlier);
  if (!isEarlier) assert.equal(state, later, where);
  const finished = await onMachine(async (machine) => {
    await backUp(machine);
    assert.equal(await notesOf(machine, where), [], where);
  }, image);
  assertPurged(syncedPart(finished), where);
  assert.equal(await stateIn(syncedPart(finished), where), later, where);
  return isEarlier ? 'earlier' : 'later';
}

for (const [kind, settle] of Object.entries({ log: () => undefined, segments: checkpoint })) {
  test(`a kill or a power cut at any call leaves one whole backup (the earlier has ${kind})`, async () => {
    const states = await prepare(settle);
    let points;
    await onMachine(async (machine) => {
      const stop = recordCrashPoints(machine, () => 0);
      await backUp(machine);
      points = stop();
    }, states.image);
    const random = new Random(1);
    const outcomes = new Set();
    for (const point of points) {
      const cuts = range(CUTS).map(() => cutPower(point.image, random));
      for (const image of [point.image, syncedPart(point.image), ...cuts])
        outcomes.add(await checkInterrupted(image, states, describePoint(point)));
    }
    assert.equal([...outcomes], ['earlier', 'later']);
    assert.equal(await stateIn(syncedPart(points.at(-1).image)), states.later);
  });

  test(`so does a failure of any call (the earlier has ${kind})`, async () => {
    const states = await prepare(settle);
    for (let failing = 0, calls = 1; failing < calls; failing++) {
      let outcome;
      const image = await onMachine(async (machine) => {
        calls = 0;
        machine.disk.fault = ({ path }) =>
          path.startsWith(TARGET) && calls++ === failing ? 'EIO' : undefined;
        outcome = await backUp(machine).catch((error) => error);
        await machine.checkAtRest();
      }, states.image);
      const found = await checkInterrupted(image, states, `call ${failing}`);
      if (outcome instanceof Error) assert.is(outcome.code, 'STORAGE', outcome.stack);
      else assert.is(found, 'later');
      calls = Math.max(calls, outcome instanceof Error ? failing + 2 : 0);
    }
  });
}

test.run();
