import { rmSync, truncateSync } from 'node:fs';
import { join } from 'node:path';
import { test } from 'uvu';
import * as assert from 'uvu/assert';
import { storeOf } from '../../dist/engine/api/bucket.js';
import { verifyPinned } from '../../dist/engine/repair/verify.js';
import { nodeDisk } from '../../dist/wal/io/node-disk.js';
import { flipByte, layoutOf, order } from '../support/damage.js';
import { fill, keyOf } from '../support/filled.js';
import { inRig } from '../support/rigged.js';
import { seeded } from '../support/seeded.js';
import { checkpoint, noise, range } from '../support/store.js';
import { QUICK_TRAINING, train } from '../support/stored-files.js';

/** `meanwhile` runs between the pin and the check. */
async function verifyLive({ bucket, dir }, meanwhile = () => undefined) {
  const { files, release } = await storeOf(bucket).pinFiles();
  try {
    await meanwhile();
    const findings = [];
    const totals = await verifyPinned(nodeDisk, dir, files, (each) => void findings.push(each));
    return { findings, ...totals };
  } finally {
    release();
  }
}

test('a store that is being written, checkpointed and compacted shows no damage', () =>
  inRig({ vbuckets: 4, maxLogBytes: 1 << 17, purgeInterval: 0 }, async (rig) => {
    const { bucket, docs } = rig;
    await docs.createIndex('n', { on: 'n' });
    let isDone = false;
    const write = async (seed) => {
      const { below, pick } = seeded(seed);
      while (!isDone) {
        const key = `${seed}:${below(40)}`;
        const text = noise(pick([20, 200, 3000]), below(1e6)).toString('base64');
        await docs.upsert(key, { n: below(9), text });
        if (below(4) === 0) await docs.remove(key);
        if (below(300) === 0) await bucket.compact();
      }
    };
    const reindex = async () => {
      while (!isDone) {
        await docs.createIndex('again', { on: ['n', 'other'] });
        await bucket.persisted();
        await docs.dropIndex('again');
      }
    };
    const load = Promise.all([...range(3).map(write), reindex()]);
    try {
      for (let round = 0; round < 12 || bucket.stats().compaction.segmentsRewritten < 20; round++) {
        const { findings, isComplete } = await verifyLive(rig);
        assert.equal([findings, isComplete], [[], true]);
      }
    } finally {
      isDone = true;
      await load;
    }
  }));

test('it judges the moment of the pin, though a collection and its codebook have gone since', () =>
  inRig({ ...QUICK_TRAINING, collections: ['notes'] }, async (rig) => {
    await train(rig.bucket, rig.bucket.collection('notes'), rig.dir, order);
    const { findings, documents } = await verifyLive(rig, async () => {
      await fill(rig.docs, range(10), 1);
      await rig.bucket.collections().dropCollection('notes', '_default');
      await rig.bucket.compact();
    });
    assert.equal([findings, documents], [[], 100]);
  }));

const flipValueOf = (key) => (dir) => {
  const { name, valueAt, apart } = layoutOf(dir).lastOf(key);
  flipByte(join(dir, apart?.name ?? name), (apart?.offset ?? valueAt) + 3);
  return apart?.name ?? name;
};
const flipIn = (nameIn) => (dir) => {
  flipByte(join(dir, nameIn(dir)), 60);
  return nameIn(dir);
};
for (const [what, [harm, lost]] of Object.entries({
  'a segment': [flipValueOf(keyOf(1)), [keyOf(1)]],
  'the last frame of the log': [flipValueOf('logged'), ['logged']],
  'a large value': [flipValueOf('large'), ['large']],
  'a run': [flipIn((dir) => layoutOf(dir).runs[0].name), []],
  'the first manifest': [flipIn(() => 'manifest-a'), []],
  'the second manifest': [flipIn(() => 'manifest-b'), []],
  'the spare codebooks': [(dir) => (rmSync(join(dir, 'codebooks')), 'codebooks'), []],
})) {
  test(`damage to ${what} is found`, () =>
    inRig(QUICK_TRAINING, async (rig) => {
      await train(rig.bucket, rig.docs, rig.dir, order);
      await fill(rig.docs, range(5), 1);
      await rig.docs.insert('large', noise(3000));
      await checkpoint(rig.bucket);
      await rig.docs.insert('logged', noise(100));
      let name;
      const { findings } = await verifyLive(rig, () => void (name = harm(rig.dir)));
      const ofType = (wanted) => findings.filter(({ type }) => type === wanted);
      assert.equal(
        ofType('damage').map(({ file }) => file),
        [join(rig.dir, name)],
      );
      assert.equal(
        ofType('lost').map(({ key }) => key),
        lost,
      );
      // The owner takes a first manifest that it did not write for a restored one.
      if (name === 'manifest-a') harm(rig.dir);
    }));
}

test('a log that has lost its synced end is damaged, and not torn', () =>
  inRig({ vbuckets: 2 }, async (rig) => {
    for (const n of range(3)) await fill(rig.docs, [n], 1);
    const { damage, isComplete } = await verifyLive(rig, () => {
      const { name, offset } = layoutOf(rig.dir).frames.at(-1);
      truncateSync(join(rig.dir, name), offset);
    });
    assert.equal([damage, isComplete], [1, false]);
  }));

test.run();
