// What a store does when its folder, or a file in it, is taken away while it is open.
import { cpSync, existsSync, mkdirSync, readdirSync, renameSync, rmSync } from 'node:fs';
import { symlinkSync, unlinkSync, utimesSync, chmodSync } from 'node:fs';
import { join } from 'node:path';
import * as settledb from 'settledb';
import { test } from 'uvu';
import * as assert from 'uvu/assert';
import { nodeDisk } from '../../dist/wal/io/node-disk.js';
import { assertFailure, settledb as command } from '../support/cli.js';
import { assertHolds, fill, keyOf } from '../support/filled.js';
import { Failpoint, Rig } from '../support/rigged.js';
import {
  checkpoint,
  folderContents,
  inStore,
  range,
  rejects,
  storePath,
} from '../support/store.js';

const { DurabilityLevel, FolderInUseError, FolderLostError, open } = settledb;
const PERSISTED = { durabilityLevel: DurabilityLevel.PersistToMajority };
const OPTIONS = { vbuckets: 4, cacheBytes: 0, onError() {} };
const COUNT = 40;

const rejectsAsLost = (promise, message = /while it was open/) =>
  rejects(promise, FolderLostError, 'FOLDER_LOST', message);

function empty(dir) {
  for (const name of readdirSync(dir)) rmSync(join(dir, name), { recursive: true });
}

const restores = {
  'two renames'(dir, backup) {
    renameSync(dir, `${dir}.old`);
    renameSync(backup, dir);
  },
  'deleting the folder and copying'(dir, backup) {
    rmSync(dir, { recursive: true });
    cpSync(backup, dir, { recursive: true });
  },
  'emptying the folder and copying'(dir, backup) {
    empty(dir);
    cpSync(backup, dir, { recursive: true });
  },
  'the same, from an archive with no lock file'(dir, backup) {
    empty(dir);
    cpSync(backup, dir, { recursive: true, filter: (path) => !path.endsWith('.lock') });
  },
  'copying over the files': (dir, backup) => cpSync(backup, dir, { recursive: true }),
  'copying over all but the lock file': (dir, backup) =>
    cpSync(backup, dir, { recursive: true, filter: (path) => !path.endsWith('.lock') }),
};

const nextSteps = {
  close: (bucket) => bucket.close(),
  'a durable write': (_, docs) => docs.upsert('late', 1, PERSISTED),
  'a Majority write': (_, docs) =>
    docs.upsert('late', 1, { durabilityLevel: DurabilityLevel.Majority }),
  'a new collection': (bucket) => bucket.collections().createScope('late'),
  compact: (bucket) => bucket.compact(),
  'a first scan': async (_, docs) => docs.scan(new settledb.RangeScan()),
  backup: (bucket) => bucket.backup(storePath()),
};

/** An open store whose documents are at version 2, and a backup of it at version 1. */
async function storeWithBackup(dir, backup, rig = new Rig()) {
  const { bucket, docs } = await rig.open(OPTIONS, dir);
  await fill(docs, range(COUNT), 1);
  await checkpoint(bucket);
  await bucket.backup(backup);
  await fill(docs, range(COUNT), 2, PERSISTED);
  return rig;
}

for (const [how, restore] of Object.entries(restores)) {
  for (const [what, step] of Object.entries(nextSteps)) {
    if (how !== 'two renames' && what !== 'close' && what !== 'a durable write') continue;
    test(`a backup restored by ${how} is left alone by ${what}`, async () => {
      const [dir, backup] = [storePath(), storePath()];
      const { bucket, docs } = await storeWithBackup(dir, backup);
      restore(dir, backup);
      const restored = folderContents(dir);
      const outcome = step(bucket, docs);
      await outcome.catch(() => {});
      await bucket.close().catch(() => {});
      assert.equal(folderContents(dir), restored);
      await inStore(dir, (_, copy) => assertHolds(copy, COUNT, () => 1));
      await rejectsAsLost(outcome);
      await rejectsAsLost(bucket.close());
    });
  }
}

test('a restore that has copied the lock file first is noticed at the manifest', async () => {
  const [dir, backup] = [storePath(), storePath()];
  const { bucket, docs } = await storeWithBackup(dir, backup);
  cpSync(join(backup, 'settledb.lock'), join(dir, 'settledb.lock'));
  await docs.upsert('early', 1, PERSISTED);
  restores['copying over all but the lock file'](dir, backup);
  const restored = folderContents(dir);
  await rejectsAsLost(bucket.close());
  assert.equal(folderContents(dir), restored);
});

/** Runs `action` once the first manifest has been renamed, before the store hears of that. */
function duringManifestRename(rig, action) {
  rig.disk.rename = async (from, to) => {
    await nodeDisk.rename(from, to);
    if (!to.endsWith('manifest-a')) return;
    rig.disk = {};
    await action();
  };
}

test('a restore just as the manifest is renamed is left alone', async () => {
  const [dir, backup] = [storePath(), storePath()];
  const rig = await storeWithBackup(dir, backup);
  let restored;
  duringManifestRename(rig, () => {
    restores['emptying the folder and copying'](dir, backup);
    restored = folderContents(dir);
  });
  await rejectsAsLost(rig.bucket.close());
  assert.equal(folderContents(dir), restored);
});

test('deleting the lock file just as the manifest is renamed does not stop the owner', async () => {
  const rig = await new Rig().open(OPTIONS);
  await rig.docs.upsert('a', 1, PERSISTED);
  duringManifestRename(rig, () => {
    rmSync(join(rig.dir, 'settledb.lock'));
    return rig.docs.upsert('a', 2, PERSISTED);
  });
  await rig.bucket.compact();
  assert.is((await rig.docs.get('a')).content, 2);
  await rig.bucket.close();
});

test('a folder that was moved away opens at its new path with every write', async () => {
  const [dir, backup] = [storePath(), storePath()];
  const { bucket } = await storeWithBackup(dir, backup);
  restores['two renames'](dir, backup);
  await rejectsAsLost(bucket.close());
  await inStore(`${dir}.old`, (_, docs) => assertHolds(docs, COUNT, () => 2));
});

test('a link that is pointed at another store counts as a replaced folder', async () => {
  const [dir, backup, link] = [storePath(), storePath(), storePath()];
  mkdirSync(dir);
  symlinkSync(dir, link);
  const { bucket } = await storeWithBackup(link, backup);
  unlinkSync(link);
  symlinkSync(backup, link);
  const before = folderContents(backup);
  await rejectsAsLost(bucket.close());
  assert.equal(folderContents(backup), before);
});

const { CheckpointWrite, CompactionPlan, CompactionStep, FileRemoval } = Failpoint;
for (const failpoint of [CheckpointWrite, CompactionPlan, CompactionStep, FileRemoval]) {
  test(`a restore just as the worker starts the job of ${failpoint} is left alone`, async () => {
    const [dir, backup] = [storePath(), storePath()];
    const rig = await storeWithBackup(dir, backup);
    let restored;
    rig.aroundJobAfter(failpoint, (run) => {
      restores['two renames'](dir, backup);
      restored = folderContents(dir);
      return run();
    });
    const outcome = rig.bucket.compact();
    await outcome.catch(() => {});
    await rig.bucket.close().catch(() => {});
    assert.equal(folderContents(dir), restored);
    await rejectsAsLost(outcome);
  });
}

const deletions = {
  'the folder': (dir) => rmSync(dir, { recursive: true }),
  'all that is in the folder': empty,
  'the log': (dir) =>
    readdirSync(dir).forEach((name) => name.endsWith('.log') && rmSync(join(dir, name))),
};

for (const [what, remove] of Object.entries(deletions)) {
  for (const level of ['Majority', 'MajorityAndPersistOnMaster', 'PersistToMajority']) {
    test(`no write at ${level} is acknowledged once ${what} is deleted`, async () => {
      const { bucket, docs, dir } = await new Rig().open(OPTIONS);
      await docs.upsert('a', 1, PERSISTED);
      remove(dir);
      const write = docs.upsert('b', 1, { durabilityLevel: DurabilityLevel[level] });
      await rejectsAsLost(write).finally(() => bucket.close().catch(() => {}));
      assert.is(existsSync(dir), what !== 'the folder');
    });
  }
}

test('a deletion while the sync is under way fails that write', async () => {
  const rig = await new Rig().open(OPTIONS);
  await rig.docs.upsert('a', 1, PERSISTED);
  rig.disk.sync = (fd) => nodeDisk.sync(fd).then(() => rmSync(rig.dir, { recursive: true }));
  await rejectsAsLost(rig.docs.upsert('b', 1, PERSISTED));
  await rejectsAsLost(rig.bucket.close());
});

test('a store that has lost its folder refuses every call, and says so once', async () => {
  const errors = [];
  const onError = (error) => errors.push(error.code);
  const { bucket, docs, dir } = await new Rig().open({ ...OPTIONS, onError });
  await docs.upsert('a', 1, PERSISTED);
  rmSync(dir, { recursive: true });
  await docs.upsert('b', 1);
  await rejectsAsLost(bucket.persisted());
  await rejectsAsLost(docs.get('a'));
  await rejectsAsLost(docs.upsert('c', 1));
  assert.is(bucket.stats().health.state, 'failed');
  await rejectsAsLost(bucket.close());
  assert.equal(errors, ['FOLDER_LOST']);
});

test('a read that has to open a file does not take the new folder for damage', async () => {
  const [dir, other] = [storePath(), storePath()];
  await inStore(dir, (bucket, docs) => fill(docs, range(COUNT), 1).then(() => bucket.compact()));
  await inStore(other, () => {});
  const bucket = await open(dir, { onError() {} });
  restores['two renames'](dir, other);
  await rejectsAsLost(bucket.defaultCollection().get(keyOf(0)));
  await rejectsAsLost(bucket.close());
});

test('a replica whose folder is deleted does not count towards a majority', async () => {
  const replica = storePath();
  const bucket = await open(storePath(), { ...OPTIONS, replicas: [replica] });
  const docs = bucket.defaultCollection();
  const majority = { durabilityLevel: DurabilityLevel.Majority, timeout: 1500 };
  await docs.upsert('a', 1, majority);
  rmSync(replica, { recursive: true });
  // The replica may be made again, and the write is then in that new folder.
  const isAcknowledged = await docs.upsert('b', 1, majority).then(
    () => true,
    () => false,
  );
  assert.ok(!isAcknowledged || existsSync(join(replica, 'manifest-a')));
  await bucket.close();
});

test('a backup whose own folder is replaced fails, and the store goes on', async () => {
  const [backup, other] = [storePath(), storePath()];
  await inStore(other, (_, docs) => docs.upsert('mine', 1));
  const before = folderContents(other);
  const { bucket, docs } = await new Rig().open(OPTIONS);
  await fill(docs, range(COUNT), 1);
  const onProgress = () => existsSync(other) && restores['two renames'](backup, other);
  const outcome = bucket.backup(backup, { onProgress });
  await outcome.catch(() => {});
  assert.equal(folderContents(backup), before);
  await rejectsAsLost(outcome);
  await docs.upsert('a', 1, PERSISTED);
  await bucket.close();
});

test('deleting the lock file lets nobody else in, and the owner goes on', async () => {
  const dir = storePath();
  const writeAround = async (bucket, docs) => {
    await fill(docs, range(COUNT), 1);
    rmSync(join(dir, 'settledb.lock'));
    await rejects(open(dir), FolderInUseError, 'FOLDER_IN_USE', 'is in use');
    assertFailure(await command(['salvage', dir, storePath()]), 1, /is in use by/);
    await fill(docs, range(COUNT), 2, PERSISTED);
    const error = await rejects(open(dir), FolderInUseError, 'FOLDER_IN_USE', 'is in use');
    assert.is(error.pid, process.pid);
    rmSync(join(dir, 'settledb.lock'));
    await bucket.compact();
  };
  await inStore(dir, writeAround, OPTIONS);
  await inStore(dir, (_, docs) => assertHolds(docs, COUNT, () => 2));
});

test('touching the lock file or the manifest, or changing modes, does not stop the owner', async () => {
  const dir = storePath();
  await inStore(dir, async (_, docs) => {
    await docs.upsert('a', 1, PERSISTED);
    utimesSync(join(dir, 'settledb.lock'), 1, 1);
    for (const name of readdirSync(dir)) chmodSync(join(dir, name), 0o750);
    await docs.upsert('a', 3, PERSISTED);
    utimesSync(join(dir, 'manifest-a'), 1, 1);
    await docs.upsert('a', 2, PERSISTED);
  });
  assert.is((await inStore(dir, (_, docs) => docs.get('a'))).content, 2);
});

test('a holder of the lock file alone, such as an earlier release, keeps an owner out', async () => {
  const dir = storePath();
  await inStore(dir, () => {});
  const fd = nodeDisk.tryLockFile(join(dir, 'settledb.lock'), 'exclusive');
  await rejects(open(dir), FolderInUseError, 'FOLDER_IN_USE', 'is in use');
  nodeDisk.close(fd);
  await inStore(dir, () => {});
});

test.run();
