// Failures of the real disk's calls that the simulated one does not have.
import fs from 'node:fs';
import { DurabilityLevel, StorageError } from 'settledb';
import { test } from 'uvu';
import * as assert from 'uvu/assert';
import { createDisk, nodeSystem } from '../../dist/wal/io/node-disk.js';
import { Rig, systemError } from '../support/rigged.js';
import { checkpoint, inStore, rejects, storePath } from '../support/store.js';

const NOT_A_DESCRIPTOR = 2 ** 30;

test('a lock that the file system cannot take is a StorageError', async () => {
  const rig = new Rig();
  const loadLockCalls = () => {
    const calls = nodeSystem.loadLockCalls();
    return { ...calls, fcntl: (_, ...rest) => calls.fcntl(NOT_A_DESCRIPTOR, ...rest) };
  };
  rig.disk = createDisk({ ...nodeSystem, platform: 'linux', loadLockCalls });
  await rejects(rig.open(), StorageError, 'STORAGE', /^EBADF: .*, lock$/);
});

test('an error from closing a synced file stops nothing', async () => {
  const dir = storePath();
  const { closeSync } = fs;
  const writeAcrossLogs = async (bucket, docs) => {
    await docs.upsert('a', 1);
    fs.closeSync = (fd) => {
      closeSync(fd);
      throw systemError('EIO', 'close');
    };
    await checkpoint(bucket);
    await docs.upsert('a', 2, { durabilityLevel: DurabilityLevel.PersistToMajority });
  };
  try {
    await inStore(dir, writeAcrossLogs, { vbuckets: 1 });
  } finally {
    fs.closeSync = closeSync;
  }
  assert.is((await inStore(dir, (_, docs) => docs.get('a'))).content, 2);
});

test.run();
