// Damage to what all vBuckets share: codebooks, the witness, runs and value files.
import { readFileSync, rmSync, truncateSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { CorruptionError, open, RangeScan } from 'settledb';
import { test } from 'uvu';
import * as assert from 'uvu/assert';
import { encodeManifest } from '../../dist/format/manifest.js';
import { Coding } from '../../dist/format/record.js';
import {
  copyOf,
  diskWithBadBlock,
  documentsOf,
  EXISTING,
  flipByte,
  layoutOf,
  order,
  QUICK_TRAINING,
  salvage,
  smallStore,
  train,
  verify,
} from '../support/damage.js';
import { forgeRun, writeManifests } from '../support/forgery.js';
import { checkpoint, inStore, noise, range, rejects } from '../support/store.js';

const idOf = (key) => `_default._default/${key}`;
const placesOf = ({ damage }) => damage.map(({ file, offset, reason }) => [file, offset, reason]);
const keysOf = async (docs) =>
  (await docs.scan(new RangeScan(), { idsOnly: true })).map(({ id }) => id);
const isWhole = ({ totals }) => totals.lost === 0 && totals.doubtful === 0 && totals.isComplete;

let coded;

/** It has shaped and dictionary-packed documents, in the segment and in the log. */
async function codedStore() {
  const fill = async (bucket, docs, dir) => {
    await train(dir, (index) => docs.upsert(`order-${index}`, order(index)));
    for (const place of ['segment', 'log']) {
      await docs.upsert(`shaped in the ${place}`, order(1));
      await docs.upsert(`text in the ${place}`, `${order(1).status} ${order(1).address.street}`);
      if (place === 'segment') await checkpoint(bucket);
    }
  };
  const store = await (coded ??= smallStore(fill, 'close', QUICK_TRAINING));
  for (const place of ['segment', 'log']) {
    const codings = ['shaped', 'text'].map(
      (kind) => store.lastOf(`${kind} in the ${place}`).coding,
    );
    assert.equal(codings, [Coding.Shaped, Coding.Dictionary]);
  }
  return { ...store, dir: copyOf(store.dir), documents: await documentsOf(store.dir) };
}

for (const part of ['dictionary', 'shape table']) {
  const harm = (dir, name, { codebooks: [{ dictionary, shapes }] }) => {
    const at = readFileSync(join(dir, name)).indexOf(
      part === 'dictionary' ? dictionary : shapes[0].names[0],
    );
    assert.ok(at > 0);
    flipByte(join(dir, name), at + 1);
  };

  for (const name of ['manifest-a', 'manifest-b', 'codebooks']) {
    test(`a damaged ${part} in ${name} costs no document, and the next write mends it`, async () => {
      const { dir, manifest, documents } = await codedStore();
      harm(dir, name, manifest);
      const found = await salvage(dir);
      assert.equal(
        found.damage.map(({ file }) => file),
        [join(dir, name)],
      );
      assert.ok(isWhole(found));
      assert.equal([...found.documents].sort(), [...documents].sort());
      assert.equal([...(await documentsOf(dir))].sort(), [...documents].sort());
      await inStore(dir, (_, docs) => docs.upsert('more', 1), EXISTING);
      assert.equal((await verify(dir)).damage, []);
    });
  }

  test(`a damaged ${part} in both manifests costs a salvage no document`, async () => {
    const { dir, manifest, documents } = await codedStore();
    for (const name of ['manifest-a', 'manifest-b']) harm(dir, name, manifest);
    await rejects(open(dir, EXISTING), CorruptionError, 'CORRUPTION', 'bad checksum');
    const found = await salvage(dir);
    assert.equal([...found.documents].sort(), [...documents].sort());
    assert.equal([found.lost, found.totals.damage], [[], 2]);
  });
}

test('with all three copies of a codebook gone, the documents that need it are listed as lost', async () => {
  const { dir, documents, lastOf } = await codedStore();
  for (const name of ['manifest-a', 'manifest-b', 'codebooks']) rmSync(join(dir, name));
  const found = await salvage(dir);
  const needy = [...documents.keys()].filter((id) => lastOf(id.split('/')[1]).codebook !== 0);
  assert.equal(found.lost.sort(), needy.sort());
  assert.is(found.documents.size, documents.size - needy.length);
});

test('a missing spare is damage only if a record needs a codebook', async () => {
  const { dir } = await codedStore();
  rmSync(join(dir, 'codebooks'));
  const reason = 'a codebook that is in use has no spare copy';
  assert.equal(placesOf(await verify(dir)), [[join(dir, 'codebooks'), 0, reason]]);

  const plain = await smallStore((_, docs) => docs.upsert('a', 1));
  const { codebooks, codebookCeiling } = layoutOf(dir).manifest;
  writeManifests(plain.dir, encodeManifest({ ...plain.manifest, codebooks, codebookCeiling }));
  const { damage, note } = await verify(plain.dir);
  assert.equal([damage, note.map(({ file }) => file)], [[], [join(plain.dir, 'codebooks')]]);
});

test('a body that its codebook cannot decode is lost, unless its collection has been dropped', async () => {
  const fill = (isDropped) => async (bucket, _, dir) => {
    await bucket.collections().createCollection('orders', '_default');
    await train(dir, (index) => bucket.collection('orders').upsert(`${index}`, order(index)));
    await checkpoint(bucket);
    if (isDropped) await bucket.collections().dropCollection('orders', '_default');
  };
  for (const isDropped of [false, true]) {
    const { dir, manifest, lastOf } = await smallStore(fill(isDropped), 'close', QUICK_TRAINING);
    const needy = range(24).filter((index) => lastOf(`${index}`).codebook !== 0);
    assert.ok(needy.length > 0);
    writeManifests(dir, encodeManifest({ ...manifest, codebooks: [] }));
    const { damage, lost } = await verify(dir);
    if (isDropped) assert.equal([damage, lost], [[], []]);
    else {
      assert.equal(lost.sort(), needy.map((index) => `_default.orders/${index}`).sort());
      assert.match(damage[0].reason, 'its codebook is missing');
    }
  }
});

test('wherever the newest log of a crashed store is cut, open gives a CorruptionError', async () => {
  const { dir: sound, frames } = await smallStore(async (bucket, docs) => {
    for (const index of range(20))
      await docs.upsert(`${index}`, index).then(() => bucket.persisted());
  }, 'crash');
  const last = frames.at(-1);
  for (const length of [
    0,
    32,
    frames[10].offset,
    frames[10].offset + 45,
    last.offset,
    last.end - 7,
  ]) {
    const dir = copyOf(sound);
    truncateSync(join(dir, last.name), length);
    const error = await rejects(open(dir, EXISTING), CorruptionError, 'CORRUPTION', last.name);
    const { damage, totals } = await verify(dir);
    assert.equal([damage[0].file, damage[0].offset], [error.file, error.offset]);
    assert.is(totals.isComplete, false);
  }
});

test('a damaged witness costs nothing, and is no damage, since a power cut can tear it', async () => {
  const { dir } = await smallStore(
    (bucket, docs) => docs.upsert('a', 1).then(() => bucket.persisted()),
    'crash',
  );
  flipByte(join(dir, 'witness'), 44);
  const { damage, note } = await verify(dir);
  assert.equal([damage, note.map(({ file }) => file)], [[], [join(dir, 'witness')]]);
  assert.equal([...(await documentsOf(dir)).keys()], [idOf('a')]);
});

const checkpointed = (keys, options) =>
  smallStore(
    async (bucket, docs) => {
      for (const key of keys) await docs.upsert(key, 1);
      await checkpoint(bucket);
    },
    'close',
    options,
  );

const RUN_HARMS = {
  'bad block of keys': (path) => flipByte(path, 42),
  'bad directory of keys': (path, run) => flipByte(path, run.length - 1),
  'the file is cut short': (path, run) => truncateSync(path, run.directoryOffset),
  'the file is missing': (path) => rmSync(path),
};

for (const [reason, harm] of Object.entries(RUN_HARMS)) {
  test(`a run with "${reason}" costs no document, and a scan mends it`, async () => {
    const { dir, runs } = await checkpointed(['a', 'b', 'c']);
    harm(join(dir, runs[0].name), runs[0]);
    const found = await verify(dir);
    assert.equal(
      found.damage.map((each) => [each.file, each.reason]),
      [[join(dir, runs[0].name), reason]],
    );
    assert.ok(isWhole(found));
    assert.equal(await inStore(dir, (_, docs) => keysOf(docs), EXISTING), ['a', 'b', 'c']);
    assert.equal((await verify(dir)).damage, []);
  });
}

for (const [reason, part, from, to] of [
  ['the keys are out of order', 'block', 'x', 'z'],
  ['the runs have the key "z" of _default._default, which no document has', 'block', 'y', 'z'],
  ['the directory lists another block here', 'directory', 'w', 'x'],
]) {
  test(`verify finds a run whose checksums hold although ${reason}`, async () => {
    const { dir, runs } = await checkpointed(['w', 'x', 'y']);
    forgeRun(dir, runs[0], part, (bytes) => bytes.write(to, bytes.lastIndexOf(from)));
    assert.equal(
      (await verify(dir)).damage.map((each) => each.reason),
      [reason],
    );
  });
}

test('verify finds a document that no run has, and a salvage puts that right', async () => {
  const { dir, manifest } = await checkpointed(['a']);
  writeManifests(dir, encodeManifest({ ...manifest, runs: [] }));
  const found = await salvage(dir);
  assert.match(found.damage[0].reason, 'the runs lack the key "a"');
  assert.equal(await inStore(found.target, (_, docs) => keysOf(docs), EXISTING), ['a']);
});

test('the runs name a document whose only head is damaged, and without them the loss is still reported', async () => {
  const { dir, lastOf, runs } = await checkpointed(range(40).map(String), { vbuckets: 4 });
  for (const key of ['7', '23']) flipByte(join(dir, lastOf(key).name), lastOf(key).valueAt - 1);
  const named = await verify(dir);
  assert.equal([named.lost.sort(), named.totals.isComplete], [['23', '7'].map(idOf), true]);
  rmSync(join(dir, runs[0].name));
  const { lost, totals } = await verify(dir);
  assert.equal([lost, totals.documents, totals.doubtful, totals.isComplete], [[], 38, 0, false]);
});

test('the runs name the documents of a segment that is gone with its index', async () => {
  const { dir, records } = await checkpointed(range(40).map(String), { vbuckets: 4 });
  const { name } = records[0];
  for (const each of [name, name.replace('.seg', '.idx')]) rmSync(join(dir, each));
  const gone = records.filter((record) => record.name === name).map(({ key }) => idOf(key));
  assert.equal((await verify(dir)).lost.sort(), gone.sort());
});

/** "a" and "b" are in a generation that is kept, or else in a value file with maps. */
async function withValues(isKept) {
  const store = await smallStore(async (bucket, docs) => {
    for (const key of ['a', 'b']) await docs.upsert(key, noise(9000, key));
    for (const key of isKept ? [] : range(4)) await docs.upsert(`${key}`, noise(2000, key));
    await checkpoint(bucket);
  });
  const [file] = store.valueFiles;
  assert.is(file.id === 0, isKept);
  return { ...store, file, path: join(store.dir, file.name) };
}

for (const isKept of [true, false]) {
  const kind = isKept ? 'a kept generation' : 'a value file';

  test(`a damaged value in ${kind} costs its document alone`, async () => {
    const { dir, path, lastOf } = await withValues(isKept);
    const { offset, end } = lastOf('a').apart;
    flipByte(path, end - 1);
    const found = await salvage(dir);
    assert.equal(
      [placesOf(found), found.lost],
      [[[path, offset, 'bad value checksum']], [idOf('a')]],
    );
    assert.equal(found.documents.get(idOf('b')).body, noise(9000, 'b'));
  });

  test(`a bad sector in ${kind} costs the value in it`, async () => {
    const { dir, file } = await withValues(isKept);
    const { lost } = await verify(
      dir,
      diskWithBadBlock(new RegExp(`${file.name.slice(-6)}$`), 4096),
    );
    assert.equal(lost, [idOf('a')]);
  });

  test(`${kind} that is missing is one finding, and its documents are named`, async () => {
    const { dir, path } = await withValues(isKept);
    rmSync(path);
    const found = await verify(dir);
    assert.equal(
      [placesOf(found), found.lost],
      [[[path, 0, 'the file is missing']], ['a', 'b'].map(idOf)],
    );
  });
}

test('either map of a value file is enough, and each is checked', async () => {
  const { dir, path, file } = await withValues(false);
  const sound = readFileSync(path);
  for (const maps of [[file.maps[0]], [file.maps[1]], file.maps]) {
    writeFileSync(path, sound);
    for (const { offset } of maps) flipByte(path, offset + 5);
    const found = await verify(dir);
    assert.equal(
      placesOf(found),
      maps.map(({ offset }) => [path, offset, 'bad map of values']),
    );
    assert.equal(found.lost, maps.length === 1 ? [] : ['a', 'b'].map(idOf));
    if (maps.length === 1)
      assert.equal((await documentsOf(dir)).get(idOf('a')).body, noise(9000, 'a'));
  }
});

test.run();
