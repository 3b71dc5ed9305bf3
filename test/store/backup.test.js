import { mkdirSync, rmSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import {
  BucketClosedError,
  CorruptionError,
  DiskFullError,
  ForeignFolderError,
  IncompleteBackupError,
  open,
  RangeScan,
  StorageError,
} from 'settledb';
import { test } from 'uvu';
import * as assert from 'uvu/assert';
import { nodeDisk } from '../../dist/wal/io/node-disk.js';
import { assertHolds, fill, keyOf, removeAll } from '../support/filled.js';
import { bytesIn, Failpoint, filesIn, inRig, systemError } from '../support/rigged.js';
import { eventually } from '../support/stall.js';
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
import { filesHolding, QUICK_TRAINING, train } from '../support/stored-files.js';

const COUNT = 300;
const ALL = range(COUNT);
const OPTIONS = { vbuckets: 8, maxLogBytes: 1 << 19 };

test('a backup opens as it is, with the documents, metadata, collections and settings', () =>
  inRig({ ...OPTIONS, collections: ['shop.orders'], maxExpiry: 5000 }, async ({ bucket, docs }) => {
    await fill(docs, ALL, 1);
    await checkpoint(bucket);
    await removeAll(docs, [5]);
    const { token } = await bucket.scope('shop').collection('orders').upsert('order', 1);
    const target = join(storePath(), 'in', 'new', 'folders');
    const progress = [];
    const { copiedBytes } = await bucket.backup(target, {
      onProgress: (step) => progress.push(step),
    });
    assert.equal(progress.at(-1), { doneBytes: copiedBytes, totalBytes: copiedBytes });

    await inStore(target, async (copy, copied) => {
      await assertHolds(copied, COUNT, (index) => (index === 5 ? undefined : 1));
      const read = (from) => from.get(keyOf(9), { withExpiry: true });
      assert.equal(await read(copied), await read(docs));
      assert.equal(copy.stats().collections, bucket.stats().collections);
      assert.equal([copy.stats().recovery.damage, copy.stats().recovery.tornBytes], [[], 0]);
      // Its seqnos from here on are not the original's.
      const next = await copy.scope('shop').collection('orders').upsert('order', 2);
      assert.is.not(next.token.toJSON().partition_uuid, token.toJSON().partition_uuid);
    });
  }));

test('a store that is new, or is only being read, is backed up and left unchanged', () =>
  inRig(OPTIONS, async (rig) => {
    for (const count of [0, 10]) {
      await fill(rig.docs, range(count), 1);
      await rig.reopen();
      const before = folderContents(rig.dir);
      const target = tempFolder();
      await rig.bucket.backup(target);
      assert.equal(folderContents(rig.dir), before);
      await inStore(target, (copy) => assert.is(copy.stats().documents, count), { create: false });
    }
  }));

test('files that are checkpointed and compacted away meanwhile are kept until they are copied', () =>
  inRig(OPTIONS, async (rig) => {
    for (const version of [1, 2]) await fill(rig.docs, ALL, version);
    await checkpoint(rig.bucket);
    await fill(rig.docs, [0], 2);
    const target = storePath();
    rig.at(Failpoint.BackupStep, async () => {
      await fill(rig.docs, ALL, 3);
      await rig.bucket.compact();
    });
    await rig.bucket.backup(target);
    await inStore(target, (_, copied) => assertHolds(copied, COUNT, () => 2));
    await assertHolds(rig.docs, COUNT, () => 3);
    const hasLetGo = () => bytesIn(rig.dir) < 1.1 * rig.bucket.stats().liveBytes;
    await eventually(hasLetGo, 'the pinned files are removed');
  }));

test('under load, a backup has every write acknowledged before it, and only whole batches', () =>
  inRig({ ...OPTIONS, maxLogBytes: 1 << 16 }, async ({ bucket, docs }) => {
    const padding = 'x'.repeat(500);
    let acknowledged = 0;
    let isDone = false;
    const writing = (async () => {
      while (!isDone) {
        const batch = bucket.batch();
        for (const index of range(10))
          batch.upsert(docs, keyOf(index), [acknowledged + 1, padding]);
        await batch.commit();
        acknowledged++;
      }
    })();
    try {
      for (const round of range(4)) {
        await eventually(() => acknowledged > 30 * round, 'more is written');
        const floor = acknowledged;
        const targets = [storePath(), storePath()];
        await Promise.all(targets.map((target) => bucket.backup(target)));
        for (const target of targets) {
          await inStore(target, async (_, copied) => {
            const found = await Promise.all(range(10).map((index) => copied.get(keyOf(index))));
            const versions = new Set(found.map(({ content }) => content[0]));
            assert.is(versions.size, 1);
            assert.ok([...versions][0] >= floor);
          });
        }
      }
    } finally {
      isDone = true;
      await writing;
    }
    assert.ok(bucket.stats().compaction.segmentsRewritten > 0);
  }));

test('a target that is not empty is refused and left as it is', () =>
  inRig(OPTIONS, async ({ bucket, dir }) => {
    const other = tempFolder();
    writeFileSync(join(other, 'notes.txt'), 'mine');
    const earlier = storePath();
    await bucket.backup(earlier);
    for (const target of [other, earlier, dir]) {
      const before = folderContents(target);
      await rejects(bucket.backup(target), ForeignFolderError, 'FOREIGN_FOLDER', 'not empty');
      assert.equal(folderContents(target), before);
    }
    await rejects(
      bucket.backup(join(other, 'notes.txt')),
      ForeignFolderError,
      'FOREIGN_FOLDER',
      'not a folder',
    );
  }));

const interruptions = {
  'a full disk': [() => Promise.reject(systemError('ENOSPC', 'write')), DiskFullError],
  'an abort': [(_, abort) => abort.abort(new RangeError('enough')), RangeError],
  'close()': [(rig) => void rig.bucket.close(), BucketClosedError],
  'a failed sync': [
    (rig) => void (rig.disk.sync = () => Promise.reject(systemError('EIO', 'fdatasync'))),
    StorageError,
  ],
};
for (const [name, [interrupt, Expected]] of Object.entries(interruptions)) {
  test(`after ${name}, the rest of a backup does not open, and may be backed up over`, () =>
    inRig(OPTIONS, async (rig) => {
      await fill(rig.docs, ALL, 1);
      await checkpoint(rig.bucket);
      const target = storePath();
      const abort = new AbortController();
      rig.at(Failpoint.BackupStep, () => interrupt(rig, abort));
      const error = await rig.bucket
        .backup(target, { signal: abort.signal })
        .catch((reason) => reason);
      assert.is(error.constructor, Expected);
      await rejects(
        open(target),
        IncompleteBackupError,
        'INCOMPLETE_BACKUP',
        'take the backup again',
      );
      assert.ok(bytesIn(target) < 1000);
      assert.equal(rig.errors, []);

      rig.disarm();
      rig.disk = {};
      await rig.reopen();
      await rig.bucket.backup(target);
      await inStore(target, (_, copied) => assertHolds(copied, COUNT, () => 1));
    }));
}

test('a missing index does not stop a backup, and a missing segment does', () =>
  inRig(OPTIONS, async ({ bucket, docs, dir }) => {
    await fill(docs, ALL, 1);
    await checkpoint(bucket);
    const remove = (extension) => {
      const name = filesIn(dir).find((each) => each.endsWith(extension));
      rmSync(join(dir, name));
      return name;
    };
    remove('.idx');
    const target = storePath();
    await bucket.backup(target);
    await inStore(target, (_, copied) => assertHolds(copied, COUNT, () => 1));
    const name = remove('.seg');
    await rejects(bucket.backup(storePath()), CorruptionError, 'CORRUPTION', name);
  }));

test('a crashed store on a full disk can be backed up to another', () =>
  inRig(OPTIONS, async (rig) => {
    await fill(rig.docs, range(10), 1);
    // A backup is what a crash leaves.
    const crashed = storePath();
    await rig.bucket.backup(crashed);
    await rig.bucket.close();
    rig.disk.open = (path, mode) => {
      if (path.startsWith(crashed) && mode === 'replace') throw systemError('ENOSPC', 'open');
      return nodeDisk.open(path, mode);
    };
    await rig.open({}, crashed);
    const target = storePath();
    mkdirSync(target);
    await rig.bucket.backup(target);
    await inStore(target, (_, copied) => assertHolds(copied, 10, () => 1));
  }));

const GONE = { small: noise(40, 1), large: noise(3000, 2) };
for (const [where, settle] of Object.entries({ log: () => undefined, segments: checkpoint })) {
  for (const [how, takeAway] of Object.entries({
    removed: (_, notes) => Promise.all(Object.keys(GONE).map((key) => notes.remove(key))),
    overwritten: (_, notes) => Promise.all(Object.keys(GONE).map((key) => notes.replace(key, 1))),
    dropped: (bucket) => bucket.collections().dropCollection('notes', '_default'),
  })) {
    test(`no file of a backup holds a document of the ${where} that was ${how}`, () =>
      inRig({ vbuckets: 2, collections: ['notes'] }, async ({ bucket, docs, dir }) => {
        const notes = bucket.collection('notes');
        for (const n of range(20)) await docs.insert(`${n}`, noise(3000, n + 10));
        for (const [key, value] of Object.entries(GONE)) await notes.insert(key, value);
        await settle(bucket);
        await takeAway(bucket, notes);
        for (const step of [() => undefined, checkpoint]) {
          await step(bucket);
          const target = storePath();
          await bucket.backup(target);
          for (const [key, value] of Object.entries(GONE)) {
            assert.ok(filesHolding(dir, value).length > 0);
            assert.equal(filesHolding(target, value), []);
            if (how === 'dropped') assert.equal(filesHolding(target, key), []);
          }
          await inStore(target, async (copy, copied) => {
            const found = await copied.scan(new RangeScan());
            assert.is(found.length, 20);
            for (const { id, content } of found) assert.ok(content.equals(noise(3000, +id + 10)));
            assert.equal(copy.stats().collections, bucket.stats().collections);
          });
        }
      }));
  }
}

test('a backup has the codebooks of its collections, and no other', () =>
  inRig({ ...QUICK_TRAINING, collections: ['notes'] }, async ({ bucket, docs, dir }) => {
    await train(bucket, bucket.collection('notes'), dir, (n) => ({ n, text: 'a private matter' }));
    await train(bucket, docs, dir, (n) => ({ n, text: 'common knowledge' }));
    await bucket.collections().dropCollection('notes', '_default');
    const target = storePath();
    await bucket.backup(target);
    assert.equal(filesHolding(target, 'private'), []);
    assert.ok(filesHolding(target, 'common knowledge').includes('codebooks'));
    const { content } = await inStore(target, (_, copied) => copied.get('sample:0'));
    assert.equal(content, { n: 0, text: 'common knowledge' });
  }));

test.run();
