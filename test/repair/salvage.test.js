// What a salvage keeps of each revision, and what it finds with no manifest.
import { cpSync, rmSync } from 'node:fs';
import { basename, join } from 'node:path';
import { setTimeout as sleep } from 'node:timers/promises';
import { LookupInSpec, MutateInSpec } from 'settledb';
import { test } from 'uvu';
import * as assert from 'uvu/assert';
import { openOn } from '../../dist/engine/api/open.js';
import { nodeRuntime } from '../../dist/engine/runtime/node-runtime.js';
import { Coding, RecordKind } from '../../dist/format/record.js';
import { FileFindings } from '../../dist/engine/repair/findings.js';
import { salvageStore } from '../../dist/engine/repair/salvage.js';
import { surveyStore } from '../../dist/engine/repair/survey.js';
import { nodeDisk } from '../../dist/wal/io/node-disk.js';
import {
  copyOf,
  documentsOf,
  EXISTING,
  flipByte,
  layoutOf,
  manifestOf,
  order,
  salvage,
  settled,
  smallStore,
  verify,
} from '../support/damage.js';
import { inRig } from '../support/rigged.js';
import { eventually } from '../support/stall.js';
import { checkpoint, inStore, noise, range, storePath } from '../support/store.js';

const YEAR_SECONDS = 365 * 86_400;
const stampOf = ({ kind, casSeconds, casNanos, rev, expiry }) => ({
  kind,
  casSeconds,
  casNanos,
  rev,
  expiry,
});

function removeManifests(dir) {
  for (const name of ['manifest-a', 'manifest-b']) rmSync(join(dir, name));
}

test('a salvage keeps CAS values, revs and tombstones, and later writes go on from them', () =>
  inRig({ vbuckets: 4 }, async (rig) => {
    const { bucket, docs, dir } = rig;
    // So that the clock of the salvage is behind every CAS.
    rig.aheadSeconds = YEAR_SECONDS;
    for (const round of range(3))
      for (const key of ['kept', 'removed']) await docs.upsert(key, { round });
    await docs.mutateIn('removed', [MutateInSpec.upsert('_sys', 7, { xattr: true })]);
    await docs.upsert('expired', 1, { expiry: 10 });
    await checkpoint(bucket);
    await docs.remove('removed');
    rig.aheadSeconds += 20;
    await docs.exists('expired');
    await eventually(() => bucket.stats().tombstones === 2, 'it has expired');
    const { cas } = await docs.get('kept');
    const last = await docs.upsert('logged', 1);
    await bucket.close();

    const { target, totals } = await salvage(dir);
    const [before, after] = [dir, target].map(layoutOf);
    const keys = ['kept', 'removed', 'expired', 'logged'];
    assert.equal(keys.map(after.lastOf).map(stampOf), keys.map(before.lastOf).map(stampOf));
    assert.equal([after.lastOf('expired').kind, totals.documents], [RecordKind.Expiration, 2]);
    assert.equal((await verify(target)).damage, []);

    const goOn = async (copy, copied) => {
      assert.equal([copy.stats().documents, copy.stats().tombstones], [2, 2]);
      const specs = [LookupInSpec.get('_sys', { xattr: true })];
      assert.is(
        (await copied.lookupIn('removed', specs, { accessDeleted: true })).content[0].value,
        7,
      );
      const replaced = await copied.replace('kept', 'new', { cas });
      assert.ok(BigInt(replaced.cas) > BigInt(last.cas));
      await copied.insert('removed', 'again');
    };
    await inStore(target, goOn, EXISTING);
    const { lastOf } = layoutOf(target);
    assert.equal(
      [lastOf('kept').rev, lastOf('removed').rev],
      [4, before.lastOf('removed').rev + 1],
    );
  }));

for (const hasManifest of [true, false]) {
  test(`later writes stay above a document that was lost (manifest: ${hasManifest})`, async () => {
    const dir = storePath();
    const runtime = nodeRuntime();
    const clock = { ...runtime.clock, now: () => Date.now() + 1000 * YEAR_SECONDS };
    const bucket = await openOn({ ...runtime, clock }, dir, { vbuckets: 1, cacheBytes: 0 });
    let last;
    for (const round of range(5)) last = await bucket.defaultCollection().upsert('lost', round);
    await bucket.close();
    const { name, valueAt } = layoutOf(dir).lastOf('lost');
    flipByte(join(dir, name), valueAt);
    if (!hasManifest) removeManifests(dir);

    const { target } = await salvage(dir);
    const { cas } = await inStore(target, (_, docs) => docs.insert('lost', 'again'), EXISTING);
    assert.ok(BigInt(cas) > BigInt(last.cas));
    assert.is(layoutOf(target).lastOf('lost').rev, 6);
  });
}

test('later writes stay above the rev of a tombstone that had been purged', () =>
  inRig({ vbuckets: 1, purgeInterval: 10 }, async (rig) => {
    const { bucket, docs, dir } = rig;
    for (const round of range(5)) await docs.upsert('key', round);
    await docs.remove('key');
    await docs.upsert('other', 1);
    rig.aheadSeconds = 100;
    await bucket.compact();
    await bucket.close();
    assert.is(layoutOf(dir).lastOf('key'), undefined);
    const { target } = await salvage(dir);
    await inStore(target, (_, copied) => copied.insert('key', 'again'), EXISTING);
    assert.is(layoutOf(target).lastOf('key').rev, 7);
  }));

test('the copy shapes its documents, and leaves alone JSON that it would print differently', async () => {
  const spaced = { encode: (text) => [Buffer.from(text), 0x0200_0000], decode: (body) => body };
  const { dir } = await smallStore(async (_, docs) => {
    await Promise.all(range(1600).map((at) => docs.upsert(`${at}`, order(at))));
    await docs.upsert('odd', '{"number": 1.0}', { transcoder: spaced });
  });
  // Every document is then listed, which lets the test hold the salvage until it has trained.
  removeManifests(dir);
  const target = storePath();
  await salvageStore(nodeRuntime(), dir, target, async ({ key }) => {
    if (key === '1500')
      await eventually(() => manifestOf(target).codebooks.length > 0, 'it has trained');
    if (Number(key) > 1500) await sleep(5);
  });
  assert.is(layoutOf(target).lastOf('1599').coding, Coding.Shaped);
  const documents = await documentsOf(target);
  const texts = ['1599', 'odd'].map((key) => `${documents.get(`_default._default/${key}`).body}`);
  assert.equal(texts, [JSON.stringify(order(1599)), '{"number": 1.0}']);
});

/** Three generations are kept for their values, two have had theirs copied out, and one is the log. */
async function withValues(end) {
  const store = await smallStore(
    async (bucket, docs, dir) => {
      for (const round of range(5)) {
        // Both value files have a value at the same origin, and of the same length.
        for (const at of range(2))
          await docs.upsert(`large-${round}-${at}`, noise(3000, `${round}-${at}`));
        if (round < 2)
          for (const at of range(3)) await docs.upsert(`small-${at}`, noise(1500, round));
        await checkpoint(bucket);
      }
      await docs.remove('large-3-0');
      await docs.upsert('large-4-0', 'small now');
      await bucket.persisted();
      await settled(dir);
    },
    end,
    { vbuckets: 2, compactionThreshold: 1 },
  );
  assert.equal(
    store.valueFiles.map(({ id }) => id === 0),
    [false, false, true, true, true],
  );
  return { ...store, documents: [...(await documentsOf(copyOf(store.dir)))].sort() };
}

for (const [end, by] of [
  ['crash', 'the witness'],
  ['close', 'commit numbers'],
]) {
  test(`with no manifest, a salvage finds every value, and tells the log by ${by}`, async () => {
    const { dir, manifest, valueFiles, documents, witness } = await withValues(end);
    assert.is(witness !== undefined, end === 'crash');
    removeManifests(dir);
    // Memory holds all that is taken for the log.
    const { logs } = await surveyStore(nodeDisk, dir, new FileFindings());
    assert.equal(
      logs.map(({ generation }) => generation),
      manifest.logs.map(({ generation }) => generation),
    );
    const whole = await salvage(dir);
    assert.equal([[...whole.documents].sort(), whole.totals.damage], [documents, 2]);

    flipByte(join(dir, valueFiles[0].name), valueFiles[0].maps[0].end - 1);
    flipByte(join(dir, valueFiles[1].name), valueFiles[1].maps[1].end - 1);
    flipByte(join(dir, valueFiles[1].name), 0);
    const harmed = await salvage(dir);
    assert.equal([[...harmed.documents].sort(), harmed.totals.damage], [documents, 5]);

    rmSync(join(dir, valueFiles[0].name));
    assert.equal(
      (await salvage(dir)).lost.sort(),
      range(2).map((at) => `_default._default/large-0-${at}`),
    );
  });
}

test('with no manifest and no witness, a generation that a checkpoint had only begun on is still read', async () => {
  let image;
  const { dir, records } = await smallStore(
    async (bucket, docs, folder) => {
      for (const at of range(10)) await docs.upsert(`${at}`, noise(3000, at));
      await bucket.persisted();
      await checkpoint(bucket);
      await docs.upsert('later', 1);
      await bucket.persisted();
      await settled(folder);
      image = copyOf(folder);
    },
    'close',
    { vbuckets: 2 },
  );
  rmSync(join(image, 'segments'), { recursive: true });
  const { name } = records.find(({ key }) => key === '9');
  cpSync(join(dir, name), join(image, 'segments', basename(name)));
  removeManifests(image);
  rmSync(join(image, 'witness'));
  assert.equal([...(await salvage(image)).documents].sort(), [...(await documentsOf(dir))].sort());
});

test.run();
