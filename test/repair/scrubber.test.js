// The scrubber of a store with no replicas.
import { execFile } from 'node:child_process';
import { existsSync } from 'node:fs';
import { join } from 'node:path';
import { promisify } from 'node:util';
import { CorruptionError, InvalidArgumentError, open } from 'settledb';
import { test } from 'uvu';
import * as assert from 'uvu/assert';
import { openOn } from '../../dist/engine/api/open.js';
import { nodeRuntime } from '../../dist/engine/runtime/node-runtime.js';
import { systemClock } from '../../dist/wal/io/clock.js';
import {
  EXISTING,
  layoutOf,
  order,
  PARTS,
  QUICK_SCRUB,
  QUICK_TRAINING,
  rot,
  smallStore,
  train,
  verify,
} from '../support/damage.js';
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

/** Timers that keep no process alive run fifty times as fast, and `waits` lists what they asked for. */
async function inHurriedStore(dir, options, work) {
  const [errors, waits] = [[], []];
  const after = (ms, callback, terms) => {
    if (terms?.keepAlive !== false) return systemClock.after(ms, callback, terms);
    waits.push(ms);
    return systemClock.after(ms / 50, callback, terms);
  };
  const runtime = { ...nodeRuntime(), clock: { ...systemClock, after } };
  const onError = (error) => errors.push(error);
  const bucket = await openOn(runtime, dir, { cacheBytes: 0, onError, ...options });
  try {
    return await work(bucket, { errors, waits });
  } finally {
    await bucket.close();
  }
}

const fill = async (bucket, docs) => {
  await docs.upsert('small', noise(100));
  await docs.upsert('large', noise(5000));
  await checkpoint(bucket);
  await docs.upsert('logged', noise(100, 1));
};

for (const key of ['small', 'large', 'logged']) {
  test(`by default it reports a ${key} value that nobody reads, until that is replaced and dropped`, async () => {
    const { dir, lastOf } = await smallStore(fill);
    await inHurriedStore(dir, {}, async (bucket, { errors }) => {
      const [name, offset] = PARTS.value(lastOf(key));
      rot(dir, name, offset);
      await eventually(() => bucket.stats().scrub.rounds > 0, 'it has gone round');
      const { health, scrub } = bucket.stats();
      assert.equal(
        [health.state, health.error.file, scrub.damaged],
        ['degraded', join(dir, name), 1],
      );
      assert.equal(errors, [health.error]);
      assert.instance(health.error, CorruptionError);

      await bucket.defaultCollection().upsert(key, 'new');
      await eventually(() => bucket.stats().health.state === 'ok', 'the store is well');
    });
    assert.equal((await verify(dir)).damage, []);
  });
}

test('it mends all that the store can make again by itself', async () => {
  const made = async (bucket, docs, dir) => {
    await train(dir, (index) => docs.upsert(`order-${index}`, order(index)));
    await fill(bucket, docs);
  };
  const { dir, lastOf, valueFiles, frames } = await smallStore(made, 'close', QUICK_TRAINING);
  const segment = lastOf('small').name;
  await inHurriedStore(dir, QUICK_SCRUB, async (bucket, { errors }) => {
    for (const place of [
      [frames.at(-1).name, frames.at(-1).offset + 1],
      ['manifest-b', 50],
      ['codebooks', 50],
      [segment, 3],
      [segment.replace('.seg', '.idx'), 70],
      [valueFiles[0].name, 3],
      [valueFiles[0].name, valueFiles[0].maps[1].offset],
      ['run', 40],
    ]) {
      // Each checkpoint may leave other runs.
      if (place[0] === 'run') place[0] = layoutOf(dir).runs[0].name;
      rot(dir, ...place);
      const { rounds } = bucket.stats().scrub;
      const isMended = ({ health, scrub }) => scrub.rounds > rounds + 2 && health.state === 'ok';
      await eventually(() => isMended(bucket.stats()), `${place} is mended`);
    }
    assert.is(errors.length, 7);
  });
  const { damage, note } = await verify(dir);
  assert.equal([damage, note], [[], []]);
});

const RATE = 64 * 1024;
const fillMuch = async (bucket, docs) => {
  for (const number of range(300)) await docs.upsert(`doc-${number}`, noise(1000, number));
  await checkpoint(bucket);
};

test('it waits after each step for as long as the bytes take at its rate', async () => {
  const { dir } = await smallStore(fillMuch);
  await inHurriedStore(dir, { scrubBytesPerSecond: RATE + 1 }, async (bucket, { waits }) => {
    await eventually(() => bucket.stats().scrub.rounds > 0, 'it has gone round');
    const { readBytes } = bucket.stats().scrub;
    // The odd rate tells its waits from those of other timers. The longest is the rest after the round.
    const steps = waits.filter((ms) => !Number.isInteger(ms) && ms < 60_000);
    assert.ok(readBytes > 300_000 && steps.length > 15);
    const totalMs = steps.reduce((sum, ms) => sum + ms);
    assert.is(Math.round((totalMs * (RATE + 1)) / 1000), readBytes);
  });
});

test('a store that is reopened after every few steps still gets all the way round', async () => {
  const { dir, lastOf } = await smallStore(fillMuch);
  rot(dir, ...PARTS.value(lastOf('doc-299')));
  const isFound = () =>
    inHurriedStore(dir, { scrubBytesPerSecond: RATE }, async (bucket) => {
      await eventually(() => bucket.stats().scrub.readBytes > 0, 'it has taken a step');
      return bucket.stats().scrub.damaged > 0;
    });
  let opens = 1;
  while (!(await isFound())) assert.ok(++opens <= 25);
  assert.ok(opens > 2);
});

test('a reopened store hears at its first step of the damage that the last owner knew of', async () => {
  const { dir, lastOf } = await smallStore(fillMuch);
  rot(dir, ...PARTS.value(lastOf('doc-299')));
  await inStore(
    dir,
    (_, docs) => rejects(docs.get('doc-299'), CorruptionError, 'CORRUPTION', 'value'),
    EXISTING,
  );
  await inHurriedStore(dir, { scrubBytesPerSecond: RATE }, async (bucket) => {
    await eventually(() => bucket.stats().scrub.damaged > 0, 'it is known again');
    assert.ok(bucket.stats().scrub.readBytes < 200_000);
  });
});

test('neither a read-only store nor one with a rate of 0 is scrubbed', async () => {
  const { dir } = await smallStore(fillMuch);
  const before = folderContents(dir);
  for (const options of [{ readOnly: true, ...QUICK_SCRUB }, { scrubBytesPerSecond: 0 }]) {
    await inHurriedStore(dir, options, async (bucket) => {
      const { dir: other } = await smallStore(fill);
      await inHurriedStore(other, QUICK_SCRUB, (scrubbed) =>
        eventually(() => scrubbed.stats().scrub.rounds > 1, 'a later store has been scrubbed'),
      );
      assert.is(bucket.stats().scrub.readBytes, 0);
    });
    if (options.readOnly) assert.equal(folderContents(dir), before);
  }
  assert.not.ok(existsSync(join(dir, 'settledb.scrub')));
});

test('it keeps no process alive', async () => {
  const { dir } = await smallStore(fillMuch);
  const program = `
    import { open } from 'settledb';
    const bucket = await open(${JSON.stringify(dir)}, ${JSON.stringify(QUICK_SCRUB)});
    while (bucket.stats().scrub.rounds === 0) await new Promise((go) => setTimeout(go, 10));
    console.log('left open');`;
  const args = ['--input-type=module', '--eval', program];
  const { stdout } = await promisify(execFile)(process.execPath, args, { timeout: 60_000 });
  assert.is(stdout, 'left open\n');
});

test('a rate that is no number, or too low to get anywhere, is refused', async () => {
  for (const scrubBytesPerSecond of ['1000000', -1, 1000, NaN, Infinity]) {
    const opening = open(storePath(), { scrubBytesPerSecond });
    await rejects(opening, InvalidArgumentError, 'INVALID_ARGUMENT', 'scrubBytesPerSecond');
  }
});

test.run();
