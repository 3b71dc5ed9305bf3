import { rmSync, statSync, truncateSync } from 'node:fs';
import { join } from 'node:path';
import {
  CorruptionError,
  DiskFullError,
  DurabilityLevel,
  FolderInUseError,
  ForeignFolderError,
} from 'settledb';
import { test } from 'uvu';
import * as assert from 'uvu/assert';
import { storeOf } from '../../dist/engine/api/bucket.js';
import { nodeRuntime } from '../../dist/engine/runtime/node-runtime.js';
import { copyPinned } from '../../dist/engine/store/index.js';
import { decodeManifest, encodeManifest } from '../../dist/format/manifest.js';
import { nodeDisk } from '../../dist/wal/io/node-disk.js';
import { assertBackupOf, stateIn, stateOf } from '../support/backups.js';
import { copyOf, flipByte, layoutOf } from '../support/damage.js';
import { fill, keyOf, removeAll } from '../support/filled.js';
import { ALONE, oldStore } from '../support/format-1.js';
import { inGroup } from '../support/replica-group.js';
import { Failpoint, filesIn, inRig, systemError } from '../support/rigged.js';
import { seeded } from '../support/seeded.js';
import {
  checkpoint,
  folderContents,
  inStore,
  noise,
  range,
  rejects,
  storePath,
  tempFolder,
} from '../support/store.js';
import { filesHolding, manifestOf, QUICK_TRAINING, train } from '../support/stored-files.js';

const INCREMENTAL = { incremental: true };
const OPTIONS = { vbuckets: 4 };
const ALL = range(200);
/** A document of `fill` takes a little less than this. */
const DOCUMENT_BYTES = 1100;
const SETTLINGS = {
  log: () => undefined,
  segments: checkpoint,
  'compacted segments': (bucket) => bucket.compact(),
};

for (const [before, settleBefore] of Object.entries(SETTLINGS).slice(0, 2)) {
  for (const [after, settleAfter] of Object.entries(SETTLINGS)) {
    test(`only what is new is copied, from the ${after} into a backup of the ${before}`, () =>
      inRig({ ...OPTIONS, purgeInterval: 0 }, async ({ bucket, docs }) => {
        await fill(docs, ALL, 1);
        await settleBefore(bucket);
        const target = storePath();
        assert.ok((await bucket.backup(target)).copiedBytes > 100 * DOCUMENT_BYTES);
        for (const round of [1, 2]) {
          await fill(docs, [3, 4, 1000 + round], round + 1);
          await removeAll(docs, [10 + round, 20 + round]);
          await settleAfter(bucket);
          const { copiedBytes } = await bucket.backup(target, INCREMENTAL);
          assert.ok(
            copiedBytes > 2 * DOCUMENT_BYTES && copiedBytes < 6 * DOCUMENT_BYTES,
            `${copiedBytes}`,
          );
          await assertBackupOf(bucket, target);
        }
      }));
  }
}

test('a new or empty folder gets a full backup', () =>
  inRig(OPTIONS, async ({ bucket, docs }) => {
    for (const target of [storePath(), tempFolder()]) {
      await bucket.backup(target, INCREMENTAL);
      await assertBackupOf(bucket, target);
      await fill(docs, ALL, 1);
      await bucket.backup(target, INCREMENTAL);
      await assertBackupOf(bucket, target);
    }
  }));

test('a segment that only gains documents is appended to, and the others are not written', () =>
  inRig(OPTIONS, async ({ bucket, docs }) => {
    await fill(docs, ALL, 1);
    await checkpoint(bucket);
    const target = storePath();
    await bucket.backup(target);
    const segments = () =>
      filesIn(target)
        .filter((name) => name.endsWith('.seg'))
        .sort()
        .map((name) => statSync(join(target, name)));
    const before = segments();
    await fill(docs, [500], 1);
    const progress = [];
    await bucket.backup(target, { ...INCREMENTAL, onProgress: (step) => progress.push(step) });
    const after = segments();
    assert.equal(
      after.map(({ ino }) => ino),
      before.map(({ ino }) => ino),
    );
    assert.is(after.filter(({ mtimeMs }, at) => mtimeMs !== before[at].mtimeMs).length, 1);
    assert.equal([progress[0].doneBytes, progress.at(-1).doneBytes], [0, progress[0].totalBytes]);
    await assertBackupOf(bucket, target);
  }));

for (const [where, settle] of Object.entries(SETTLINGS)) {
  for (const [how, takeAway] of Object.entries({
    removed: (_, notes, keys) => Promise.all(keys.map((key) => notes.remove(key))),
    overwritten: (_, notes, keys) => Promise.all(keys.map((key) => notes.replace(key, 1))),
    dropped: (bucket) => bucket.collections().dropCollection('notes', '_default'),
  })) {
    test(`a document of the ${where} that was ${how} is in no file of the backup`, () =>
      inRig({ vbuckets: 2, collections: ['notes'], purgeInterval: 0 }, async ({ bucket, docs }) => {
        const notes = bucket.collection('notes');
        const gone = {
          'small-old': noise(40, 1),
          'large-old': noise(3000, 2),
          'small-new': noise(40, 3),
          'large-new': noise(3000, 4),
        };
        const keys = Object.keys(gone);
        for (const n of range(20)) await docs.insert(`${n}`, noise(3000, n + 10));
        for (const key of keys.slice(0, 2)) await notes.insert(key, gone[key]);
        await settle(bucket);
        const target = storePath();
        await bucket.backup(target);
        for (const key of keys.slice(2)) await notes.insert(key, gone[key]);
        await takeAway(bucket, notes, keys);
        await settle(bucket);
        assert.is(filesHolding(target, gone['large-old']).length, 1);
        assert.ok((await bucket.backup(target, INCREMENTAL)).copiedBytes < 3000);
        for (const key of keys) {
          assert.equal(filesHolding(target, gone[key]), []);
          if (how === 'dropped') assert.equal(filesHolding(target, key), []);
        }
        await assertBackupOf(bucket, target);
      }));
  }
}

test('the backup gains and loses codebooks with the store', () =>
  inRig({ ...QUICK_TRAINING, collections: ['notes'] }, async ({ bucket, docs, dir }) => {
    await train(bucket, bucket.collection('notes'), dir, (n) => ({ n, text: 'a private matter' }));
    const target = storePath();
    await bucket.backup(target);
    await train(bucket, docs, dir, (n) => ({ n, text: 'common knowledge' }));
    await bucket.collections().dropCollection('notes', '_default');
    await bucket.backup(target, INCREMENTAL);
    assert.equal(filesHolding(target, 'private'), []);
    await assertBackupOf(bucket, target);
  }));

for (const seed of range(3)) {
  test(`a chain of backups follows random changes, with their indexes (seed ${seed})`, () =>
    inRig({ ...OPTIONS, maxLogBytes: 1 << 18, purgeInterval: seed }, async (rig) => {
      const { below, pick } = seeded(seed);
      await rig.docs.createIndex('n', { on: 'n' });
      const target = storePath();
      for (const round of range(8)) {
        for (const _ of range(pick([0, 3, 150]))) {
          const key = keyOf(below(pick([60, 5000])));
          const text = noise(pick([10, 300, 4000]), below(1e6)).toString('base64');
          if (below(4) > 0)
            await rig.docs.upsert(key, { n: below(9), text }, { expiry: pick([0, 5000]) });
          else if ((await rig.docs.exists(key)).exists) await rig.docs.remove(key);
        }
        const reopen = () => rig.reopen({ maxLogBytes: 1 << 18 });
        await pick([...Object.values(SETTLINGS), reopen])(rig.bucket);
        await rig.bucket.backup(target, INCREMENTAL);
        await assertBackupOf(rig.bucket, target);
        assert.is(manifestOf(target).filledIndexes.length, 1, `round ${round}`);
      }
    }));
}

test('the prepares and commits of a store with replicas are backed up', () =>
  inGroup(2, {}, async ({ bucket, docs }) => {
    const target = storePath();
    for (const round of range(3)) {
      for (const n of range(8)) {
        const options = { durabilityLevel: DurabilityLevel.Majority };
        await docs.upsert(keyOf(4 * round + n), noise(n % 2 ? 100 : 3000, round + n), options);
      }
      await bucket.backup(target, INCREMENTAL);
      await assertBackupOf(bucket, target);
    }
  }));

for (const name of ['closed', 'crashed', 'prepared']) {
  test(`a ${name} store of format 1 is followed while it is read-only, and once it is migrated`, async () => {
    const [dir, target] = [oldStore(name), storePath()];
    const before = folderContents(dir);
    const backUp = async (bucket) => {
      await bucket.backup(target, INCREMENTAL);
      await assertBackupOf(bucket, target);
    };
    for (const _ of range(2)) await inStore(dir, backUp, { readOnly: true });
    assert.equal(folderContents(dir), before);
    await inStore(dir, backUp, ALONE);
  });
}

/** Two stores with one past, whose later records differ in nothing that an index of seqnos shows. */
async function diverged(work) {
  const [past, target] = [storePath(), storePath()];
  await inRig({ vbuckets: 1 }, async ({ bucket, docs }) => {
    await fill(docs, range(20), 1);
    await bucket.backup(past);
  });
  const writeOn = (value, then) =>
    inStore(copyOf(past), async (bucket, docs) => {
      await docs.upsert('counter', value);
      await docs.upsert('last', 0);
      await then(bucket);
    });
  await writeOn(1, (bucket) => bucket.backup(target));
  await writeOn(2, (bucket) => work(bucket, target, past));
}

test('a store that was restored from an older backup gives no mix of the two histories', () =>
  diverged(async (bucket, target, past) => {
    assert.ok((await bucket.backup(target, INCREMENTAL)).copiedBytes < DOCUMENT_BYTES);
    await assertBackupOf(bucket, target);
    await inStore(copyOf(past), async (older) => {
      await older.backup(target, INCREMENTAL);
      await assertBackupOf(older, target);
    });
  }));

test('nor does one that has diverged within a branch, as a machine does that is rolled back', () =>
  diverged(async (bucket, target) => {
    await bucket.defaultCollection().remove('last');
    const { files, release } = await storeOf(bucket).pinFiles();
    const branches = manifestOf(target).branches.slice(0, -1);
    const manifest = encodeManifest({ ...decodeManifest(files.manifest, ''), branches });
    await copyPinned(
      nodeRuntime(),
      storeOf(bucket).folder,
      { ...files, manifest },
      target,
      INCREMENTAL,
    );
    release();
    await assertBackupOf(bucket, target);
  }));

const named = (target, ending) =>
  join(
    target,
    filesIn(target)
      .sort()
      .find((name) => name.endsWith(ending)),
  );
const flipIn = (ending, offset) => (target) => {
  const path = named(target, ending);
  flipByte(path, offset < 0 ? statSync(path).size + offset : offset);
};
for (const [name, harm] of Object.entries({
  "a segment's header": flipIn('.seg', 3),
  "a record's head": flipIn('.seg', 40),
  'a value': flipIn('.seg', 500),
  'a segment that is cut short': (target) => truncateSync(named(target, '.seg'), 2000),
  'a missing segment': (target) => rmSync(named(target, '.seg')),
  'a missing folder of segments': (target) => rmSync(join(target, 'segments'), { recursive: true }),
  'an index': flipIn('.idx', 70),
  'a run': flipIn('.run', 50),
  'a large value': flipIn('.val', 1000),
  'a map of values': flipIn('.val', -2),
  'the log': flipIn('.log', 500),
  'a copy of the manifest': flipIn('manifest-a', 50),
})) {
  test(`damage in the earlier backup is mended from the store: ${name}`, () =>
    inRig({ vbuckets: 2 }, async ({ bucket, docs }) => {
      await fill(docs, range(20), 1);
      for (const n of range(3)) await docs.insert(`large:${n}`, noise(3000, n));
      await checkpoint(bucket);
      await fill(docs, [30, 31], 1);
      const target = storePath();
      await bucket.backup(target);
      harm(target);
      await bucket.backup(target, INCREMENTAL);
      await assertBackupOf(bucket, target);
    }));
}

test('a new record that is damaged in the store is named, and the earlier backup stays', () =>
  inRig(OPTIONS, async ({ bucket, docs, dir }) => {
    await fill(docs, range(20), 1);
    const target = storePath();
    await bucket.backup(target);
    const earlier = await stateOf(bucket);
    await fill(docs, [7], 2);
    await removeAll(docs, [8]);
    await checkpoint(bucket);
    const { lastOf } = layoutOf(dir);
    const [document, tombstone] = [lastOf(keyOf(7)), lastOf(keyOf(8))];
    const flip = () => flipByte(join(dir, document.name), document.valueAt + 5);
    flip();
    const error = await rejects(
      bucket.backup(target, INCREMENTAL),
      CorruptionError,
      'CORRUPTION',
      'costs "key:7"',
    );
    assert.equal([error.file, error.offset], [join(dir, document.name), document.offset]);
    assert.is(bucket.stats().health.state, 'degraded');
    assert.equal(await stateIn(target), earlier);

    flip();
    flipByte(join(dir, tombstone.name), tombstone.offset);
    await bucket.backup(target, INCREMENTAL);
    await assertBackupOf(bucket, target);
  }));

test('a target that is no unchanged backup of this store is refused, and left as it is', () =>
  inRig(OPTIONS, async ({ bucket, docs, dir }) => {
    await fill(docs, range(5), 1);
    const [backup, foreign] = [storePath(), storePath()];
    await bucket.backup(backup);
    await inStore(storePath(), (other) => other.backup(foreign), OPTIONS);
    const written = copyOf(backup);
    const crashed = await inStore(written, async (_, copied) => {
      await copied.upsert('new', 1);
      return copyOf(written);
    });
    for (const [target, cause] of [
      [foreign, 'a backup of another store'],
      [copyOf(dir), 'a store that is not a backup'],
      [written, 'has been written to'],
      [crashed, 'opened and not closed'],
      [oldStore('backup'), 'format 1'],
    ]) {
      const before = folderContents(target);
      await rejects(
        bucket.backup(target, INCREMENTAL),
        ForeignFolderError,
        'FOREIGN_FOLDER',
        cause,
      );
      assert.equal(folderContents(target), before);
    }
    await inStore(backup, async () => {
      for (const target of [backup, dir])
        await rejects(
          bucket.backup(target, INCREMENTAL),
          FolderInUseError,
          'FOLDER_IN_USE',
          'in use',
        );
    });
    // That one was only read.
    await fill(docs, [9], 1);
    assert.ok((await bucket.backup(backup, INCREMENTAL)).copiedBytes < 2 * DOCUMENT_BYTES);
    await assertBackupOf(bucket, backup);
  }));

test('an abort at any step leaves the earlier backup, with nothing added', () =>
  inRig(OPTIONS, async (rig) => {
    await fill(rig.docs, range(40), 1);
    await checkpoint(rig.bucket);
    const target = storePath();
    await rig.bucket.backup(target);
    const dataFiles = () =>
      Object.entries(folderContents(target)).filter(([name]) => !name.startsWith('manifest'));
    const [earlier, files] = [await stateOf(rig.bucket), dataFiles()];
    await fill(rig.docs, [1, ...range(20).map((n) => 100 + n)], 2);
    let aborts = 0;
    for (; ; aborts++) {
      const abort = new AbortController();
      let steps = 0;
      rig.at(Failpoint.BackupStep, () => steps++ === aborts && abort.abort(new RangeError()));
      const outcome = await rig.bucket
        .backup(target, { ...INCREMENTAL, signal: abort.signal })
        .catch((error) => error);
      if (!abort.signal.aborted) break;
      assert.instance(outcome, RangeError);
      assert.equal([await stateIn(target), dataFiles()], [earlier, files]);
    }
    assert.ok(aborts >= 4);
    await assertBackupOf(rig.bucket, target);
  }));

test('a full disk leaves the earlier backup, and the store healthy', () =>
  inRig(OPTIONS, async (rig) => {
    await fill(rig.docs, range(40), 1);
    const target = storePath();
    await rig.bucket.backup(target);
    const earlier = await stateOf(rig.bucket);
    await fill(rig.docs, range(40), 2);
    rig.disk.open = (path, mode, access) => {
      if (path.startsWith(target) && /0002-.*seg/.test(path)) throw systemError('ENOSPC', 'open');
      return nodeDisk.open(path, mode, access);
    };
    await rejects(rig.bucket.backup(target, INCREMENTAL), DiskFullError, 'DISK_FULL', 'ENOSPC');
    assert.equal([await stateIn(target), rig.errors], [earlier, []]);
    rig.disk = {};
    await rig.bucket.backup(target, INCREMENTAL);
    await assertBackupOf(rig.bucket, target);
  }));

test('pinned files are plain data, and give their moment to a copy that is made later, or again', () =>
  inRig(OPTIONS, async ({ bucket, docs, dir }) => {
    await fill(docs, range(40), 1);
    const pin = await storeOf(bucket).pinFiles();
    const pinned = await stateOf(bucket);
    const files = JSON.parse(JSON.stringify(pin.files), (_, value) =>
      value?.type === 'Buffer' ? Buffer.from(value.data) : value,
    );
    await fill(docs, range(40), 2);
    await bucket.compact();
    const target = storePath();
    const abort = new AbortController();
    const copy = (options) => copyPinned(nodeRuntime(), dir, files, target, options);
    const onProgress = () => abort.abort(new RangeError());
    assert.instance(
      await copy({ signal: abort.signal, onProgress }).catch((error) => error),
      RangeError,
    );
    await copy({});
    assert.equal(await stateIn(target), pinned);
    pin.release();
    await bucket.compact();
    await rejects(copy(INCREMENTAL), CorruptionError, 'CORRUPTION', 'the file is missing');
  }));

test.run();
