// Scans that start among many removed keys, as those of a queue or a stack do.
import { PrefixScan, RangeScan, ScanTerm } from 'settledb';
import { suite } from 'uvu';
import * as assert from 'uvu/assert';
import { orderingOf } from '../../dist/engine/store/index.js';
import { fill, idsOf, numbered } from '../support/scan-model.js';
import { seeded } from '../support/seeded.js';
import { checkpoint, inNewStore, range } from '../support/store.js';

const test = suite('queues');

const OPTIONS = { vbuckets: 2, compactionThreshold: 1 };
const JOBS = numbered(3000, 'job:');

/** A cursor asks whether there are gaps at each removed key that it steps over, and a write does once. */
async function countSteps(work) {
  const prototype = Object.getPrototypeOf(orderingOf().gaps);
  const usual = Object.getOwnPropertyDescriptor(prototype, 'isEmpty');
  let steps = 0;
  Object.defineProperty(prototype, 'isEmpty', {
    get() {
      steps++;
      return usual.get.call(this);
    },
  });
  try {
    await inNewStore(work, OPTIONS);
    return steps;
  } finally {
    Object.defineProperty(prototype, 'isEmpty', usual);
  }
}

for (const [name, { jobs, reverse = false, burst, waiting = [] }] of Object.entries({
  'a queue that is never empty': { jobs: JOBS, burst: JOBS.length },
  'a queue that empties after each burst': { jobs: JOBS, burst: 20 },
  'a queue with a job that is never due': { jobs: JOBS, burst: 20, waiting: ['job:later'] },
  'a queue that is read backwards': { jobs: JOBS.toReversed(), reverse: true, burst: 20 },
  'a stack': { jobs: JOBS, reverse: true, burst: 20 },
})) {
  test(`${name} does not step over its finished jobs again and again`, async () => {
    const steps = await countSteps(async (_, docs) => {
      const head = async () =>
        (await idsOf(docs, new PrefixScan('job:'), { limit: 1, reverse }))[0];
      await fill(docs, waiting);
      for (let start = 0; start < jobs.length; start += burst) {
        const added = jobs.slice(start, start + burst).sort();
        await fill(docs, added);
        for (const job of reverse ? added.reverse() : added) {
          assert.is(await head(), job);
          await docs.remove(job);
        }
        assert.is(await head(), waiting[0]);
      }
    });
    assert.ok(steps > 3 * jobs.length && steps < 25 * jobs.length, `${steps} steps`);
  });
}

test('a key that is written among removed ones is found, by scans in both directions', () =>
  inNewStore(async (bucket, docs) => {
    const random = seeded(1);
    const keys = JOBS.slice(0, 1500);
    const live = new Set(keys);
    const removeAll = (some) =>
      Promise.all(some.filter((key) => live.delete(key)).map((key) => docs.remove(key)));
    const add = (some) =>
      fill(
        docs,
        some.filter((key) => live.add(key)),
      );
    const stretch = (length) => keys.slice(random.below(keys.length)).slice(0, length);
    const startScan = () => {
      const [low, high] = [random.pick(keys), random.pick(keys)].sort();
      const reverse = random.below(2) === 0;
      const type = new RangeScan(new ScanTerm(low), new ScanTerm(high));
      const ahead = keys.filter((key) => key >= low && key <= high);
      const iterator = docs.scan(type, { idsOnly: true, reverse })[Symbol.asyncIterator]();
      return { iterator, ahead: reverse ? ahead.reverse() : ahead };
    };
    await fill(docs, keys);
    await checkpoint(bucket);
    await removeAll(keys.filter((_, index) => index % 1200 !== 0));
    const scans = range(4).map(startScan);
    for (let step = 0; step < 3000; step++) {
      const draw = random.below(200);
      if (draw < 20) await add(stretch(random.pick([1, 1, 1, 40])));
      else if (draw < 45) await removeAll(stretch(200));
      else if (draw === 45) await checkpoint(bucket);
      // So that there are removed keys to step over again, after the merges.
      else if (draw < 49) await add(keys).then(() => removeAll(keys));
      const index = random.below(scans.length);
      const { iterator, ahead } = scans[index];
      const place = ahead.findIndex((key) => live.has(key));
      assert.is((await iterator.next()).value?.id, ahead[place], `step ${step}`);
      if (place === -1) scans[index] = startScan();
      else ahead.splice(0, place + 1);
    }
  }, OPTIONS));

test.run();
