// Each call that differs between operating systems, against a stub of that system.
import fs from 'node:fs';
import { constants } from 'node:os';
import { join } from 'node:path';
import { DiskFullError, DurabilityLevel, FolderInUseError, StorageError } from 'settledb';
import { test } from 'uvu';
import * as assert from 'uvu/assert';
import { verifyStore } from '../../dist/engine/repair/verify.js';
import { createDisk, nodeSystem } from '../../dist/wal/io/node-disk.js';
import { outputOf, program } from '../support/child.js';
import { assertHolds, fill } from '../support/filled.js';
import { Rig, systemError } from '../support/rigged.js';
import { inStore, range, rejects, storePath } from '../support/store.js';
import { macOs, windows } from '../support/systems.js';

const PERSISTED = { durabilityLevel: DurabilityLevel.PersistToMajority };

function openWith(disk, dir) {
  const rig = new Rig();
  rig.disk = disk;
  return rig.open({ vbuckets: 2 }, dir ?? rig.dir);
}

const withFs = (calls) => createDisk({ ...nodeSystem, fs: { ...fs, ...calls } });
const rejectsAsInUse = (promise) => rejects(promise, FolderInUseError, 'FOLDER_IN_USE', 'in use');

const systems = {
  'this system': () => nodeSystem,
  macOS: macOs,
  'macOS, on a share that locks no directory': () =>
    macOs({ directoryErrno: constants.errno.ENOTSUP }),
  Windows: windows,
  'Windows, on a share that flushes no directory': () => windows({ flushesDirectories: false }),
};

for (const [name, system] of Object.entries(systems)) {
  test(`${name}: a store has one owner, and is written, compacted and backed up`, async () => {
    const [disk, backup] = [createDisk(system()), storePath()];
    const { bucket, docs, dir, errors } = await openWith(disk);
    await rejectsAsInUse(openWith(disk, dir));
    await rejectsAsInUse(verifyStore(disk, dir));
    await fill(docs, range(20), 1);
    await fill(docs, range(20), 2, PERSISTED);
    await bucket.compact();
    await bucket.backup(backup);
    await bucket.close();
    assert.equal(errors, []);

    const verifying = verifyStore(disk, dir);
    await rejectsAsInUse(openWith(disk, dir));
    await verifying;
    for (const each of [dir, backup]) {
      const again = await openWith(disk, each);
      await assertHolds(again.docs, 20, () => 2);
      await again.bucket.close();
    }
  });
}

test('macOS: deleting the lock file lets nobody else in', async () => {
  const disk = createDisk(macOs());
  const { bucket, dir } = await openWith(disk);
  fs.rmSync(join(dir, 'settledb.lock'));
  await rejectsAsInUse(openWith(disk, dir));
  await bucket.close();
});

test('Windows: the names in a folder are flushed', async () => {
  const system = windows();
  const { bucket, dir } = await openWith(createDisk(system));
  assert.ok(system.flushed.includes(dir));
  await bucket.close();
});

test('Windows: a file that a scanner has open for a moment is replaced or removed', async () => {
  let calls = 0;
  const disk = createDisk(windows({ isScanned: () => ++calls % 3 !== 0 }));
  const { bucket, docs, dir, errors } = await openWith(disk);
  await fill(docs, range(20), 1);
  await bucket.compact();
  await bucket.close();
  assert.equal(errors, []);
  assert.not.ok(fs.existsSync(join(dir, '00000001.log')));
  await inStore(dir, (_, reopened) => assertHolds(reopened, 20, () => 1));
});

test('Windows: a manifest that stays open elsewhere fails the write, and loses none', async () => {
  let isHeld = false;
  const { bucket, docs } = await openWith(createDisk(windows({ isScanned: () => isHeld })));
  isHeld = true;
  await rejects(docs.upsert('a', 1), StorageError, 'STORAGE', 'EPERM');
  isHeld = false;
  await docs.upsert('a', 2, PERSISTED);
  await bucket.close();
});

test('elsewhere, a refused rename is not tried again', async () => {
  let calls = 0;
  const rename = async () => Promise.reject(systemError('EPERM', `rename ${++calls}`));
  const disk = withFs({ promises: { ...fs.promises, rename } });
  await rejects(openWith(disk), StorageError, 'STORAGE', /rename 1$/);
});

test('files are synced with fdatasync, which libuv makes a full flush on macOS', async () => {
  let syncs = 0;
  const fdatasync = (fd, done) => (syncs++, fs.fdatasync(fd, done));
  const { bucket, docs } = await openWith(withFs({ fdatasync }));
  await docs.upsert('a', 1, PERSISTED);
  const before = syncs;
  await docs.upsert('a', 2, PERSISTED);
  assert.is(syncs, before + 1);
  await bucket.close();
});

test('a file system with no modes or owners holds a store', async () => {
  const refuse = () => {
    throw systemError('EPERM', 'fchmod');
  };
  const fstatSync = (fd) => ({ ...fs.fstatSync(fd), mode: 0o777, uid: 99, gid: 99 });
  const disk = withFs({ fchmodSync: refuse, fchownSync: refuse, fstatSync });
  const { bucket, dir } = await openWith(disk);
  await bucket.close();
  const again = await openWith(disk, dir);
  await again.docs.upsert('a', 1, PERSISTED);
  await again.bucket.close();
});

const statfsAnswers = {
  'zeros, as some network file systems do': () => ({ blocks: 0, bavail: 0, bsize: 0 }),
  'an error': () => {
    throw systemError('ENOSYS', 'statfs');
  },
};
for (const [answer, statfsSync] of Object.entries(statfsAnswers)) {
  test(`a disk whose statfs gives ${answer} is not taken for full`, async () => {
    const { bucket, docs } = await openWith(withFs({ statfsSync }));
    await docs.upsert('a', 1);
    await bucket.close();
  });
}

test('free space is counted in the blocks or clusters that statfs names', () => {
  const statfsSync = () => ({ blocks: 100, bfree: 9, bavail: 3, bsize: 65_536 });
  assert.is(withFs({ statfsSync }).freeBytes('.'), 3 * 65_536);
});

test('a full quota, which libuv has no name for, is a full disk', async () => {
  const rig = await new Rig().open({ vbuckets: 2 });
  await rig.docs.upsert('a', 1);
  const errno = -constants.errno.EDQUOT;
  rig.disk.write = () => {
    throw Object.assign(systemError(`Unknown system error ${errno}`, 'write'), { errno });
  };
  await rejects(rig.docs.upsert('a', 2), DiskFullError, 'DISK_FULL', 'write');
  rig.disk = {};
  await rig.bucket.close();
});

test('a system that calls itself Alpine opens a store', async () => {
  assert.is(await outputOf(program('on-platform', storePath(), 'alpine')), 'opened\n');
});

test('a platform with no build is named in a typed error, and nothing is created', async () => {
  const dir = storePath();
  const output = await outputOf(program('on-platform', dir, 'aix'));
  assert.match(output, `UNSUPPORTED_PLATFORM: settledb cannot run on aix-${process.arch}`);
  assert.not.ok(fs.existsSync(dir));
});

test('a batch whose large value cannot be checksummed writes nothing', async () => {
  const output = await outputOf(program('lacks-checksums', storePath()));
  assert.is(output, 'UNSUPPORTED_PLATFORM 1\n');
});

test.run();
