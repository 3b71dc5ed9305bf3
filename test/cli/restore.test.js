import { execFileSync } from 'node:child_process';
import {
  chmodSync,
  chownSync,
  existsSync,
  lstatSync,
  mkdirSync,
  readdirSync,
  statSync,
  symlinkSync,
  writeFileSync,
} from 'node:fs';
import { join } from 'node:path';
import { DiskFullError, ForeignFolderError, IncompleteBackupError, open } from 'settledb';
import { test } from 'uvu';
import * as assert from 'uvu/assert';
import { restoreBackup } from '../../dist/engine/repair/restore.js';
import { systemClock } from '../../dist/wal/io/clock.js';
import { nodeDisk } from '../../dist/wal/io/node-disk.js';
import { stateIn } from '../support/backups.js';
import { settledb, succeeds } from '../support/cli-in-process.js';
import { assertFailure } from '../support/cli.js';
import { copyOf, flipByte, layoutOf } from '../support/damage.js';
import { fill, keyOf } from '../support/filled.js';
import { oldStore } from '../support/format-1.js';
import { systemError } from '../support/rigged.js';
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

const SERVICE_ID = 54321;

/** A closed store, and a backup from before its last writes. */
async function storeWithBackup() {
  const [dir, backup] = [storePath(), storePath()];
  const work = async (bucket, docs) => {
    await fill(docs, range(4), 1);
    await docs.insert('large', noise(3000));
    await checkpoint(bucket);
    await fill(docs, [4], 1);
    await bucket.backup(backup);
    await fill(docs, [0, 9], 2);
  };
  await inStore(dir, work, { vbuckets: 1 });
  return { dir, backup, stored: await stateIn(dir), backedUp: await stateIn(backup) };
}

const keptIn = (dir) =>
  readdirSync(dir)
    .filter((name) => name.startsWith('replaced-'))
    .map((name) => join(dir, name));

test('restore replaces a store, keeps it where it says, and can put it back', async () => {
  const { dir, backup, stored, backedUp } = await storeWithBackup();
  writeFileSync(join(dir, 'notes.txt'), 'mine');
  const before = folderContents(backup);
  const output = await succeeds(['restore', backup, dir]);
  const [kept] = keptIn(dir);
  assert.match(kept, /replaced-\d{8}T\d{6}Z$/);
  assert.match(output, /^Restored 6 documents \(.+\) to /);
  assert.ok(output.endsWith(`is kept in ${kept}.\n`));
  assert.equal([await stateIn(dir), await stateIn(kept)], [backedUp, stored]);
  assert.equal(folderContents(backup), before);
  assert.ok(existsSync(join(dir, 'notes.txt')));
  assertFailure(await settledb(['backup', kept, dir, '--incremental']), 1, /not a backup/);

  const { replaced } = JSON.parse(await succeeds(['restore', kept, dir, '--json']));
  assert.equal([await stateIn(dir), await stateIn(replaced)], [stored, backedUp]);
});

test('the folder may be missing, empty, a link, or a store that no longer opens', async () => {
  const { dir, backup, backedUp } = await storeWithBackup();
  const link = storePath();
  symlinkSync(copyOf(dir), link);
  for (const name of ['manifest-a', 'manifest-b']) flipByte(join(dir, name), 50);
  for (const [folder, hadStore] of [
    [join(storePath(), 'deeper'), false],
    [tempFolder(), false],
    [link, true],
    [dir, true],
  ]) {
    const { type, documents, replaced } = JSON.parse(
      await succeeds(['restore', backup, folder, '--json']),
    );
    assert.equal([type, documents, replaced], ['restored', 6, hadStore ? keptIn(folder)[0] : null]);
    assert.equal(await stateIn(join(folder, '/')), backedUp);
  }
  assert.ok(lstatSync(link).isSymbolicLink());
});

test('what a killed owner leaves for attaching is ignored in both folders', async () => {
  const { dir, backup, backedUp } = await storeWithBackup();
  const empty = tempFolder();
  const leaveSocket = `require('net').createServer().listen('settledb.sock', () => process.kill(process.pid, 9))`;
  for (const cwd of [dir, backup, empty]) {
    assert.throws(() => execFileSync(process.execPath, ['-e', leaveSocket], { cwd }));
    writeFileSync(join(cwd, 'settledb.attach-1f'), '');
  }
  for (const folder of [dir, empty]) {
    await succeeds(['restore', backup, folder]);
    const { documents } = await inStore(folder, (bucket) => bucket.stats());
    assert.is(documents, Object.keys(backedUp.documents).length);
  }
});

test('a backup of format 1 is restored', async () => {
  const [backup, dir] = [oldStore('backup'), storePath()];
  const before = folderContents(backup);
  await succeeds(['restore', backup, dir]);
  assert.equal(folderContents(backup), before);
  const state = await stateIn(dir);
  assert.ok(Object.keys(state.documents).length > 0);
  assert.equal(state, await stateIn(backup));
});

test('backup --incremental brings a backup up to date, and that restores', async () => {
  const { dir, backup, stored } = await storeWithBackup();
  assertFailure(await settledb(['backup', dir, backup]), 1, /not empty/);
  const { copiedBytes } = JSON.parse(
    await succeeds(['backup', dir, backup, '--incremental', '--json']),
  );
  assert.ok(copiedBytes > 1800 && copiedBytes < 2500, `${copiedBytes}`);
  const restored = storePath();
  await succeeds(['restore', backup, restored]);
  assert.equal(await stateIn(restored), stored);
});

test('backup --incremental works on a store that is running', async () => {
  const { dir, backup, stored } = await storeWithBackup();
  const output = await inStore(dir, () => succeeds(['backup', dir, backup, '--incremental']));
  assert.match(output, /^Backed up \d(?:\.\d)? KiB/);
  assert.equal(await stateIn(backup), stored);
});

test('a damaged backup is refused with exit code 4, and no folder is made or changed', async () => {
  const { dir, backup } = await storeWithBackup();
  const { name, valueAt } = layoutOf(backup).lastOf(keyOf(2));
  flipByte(join(backup, name), valueAt);
  const [before, missing] = [folderContents(dir), storePath()];
  for (const folder of [dir, missing]) {
    const { code, stdout, stderr } = await settledb(['restore', backup, folder]);
    assert.is(code, 4);
    assert.match(stdout, /^damage: .*\nlost: _default._default "key:2"\n/);
    assert.match(stderr, /is damaged, so .* was left as it is/);
  }
  assert.equal([folderContents(dir), existsSync(missing)], [before, false]);
});

test('what is no backup, or no place for one, is refused and left as it is', async () => {
  const { dir, backup } = await storeWithBackup();
  const holding = (name, folder = tempFolder()) => (
    writeFileSync(join(folder, name), '{}'),
    folder
  );
  const unfinished = holding('backup-incomplete', copyOf(backup));
  const node = holding('node.json');
  mkdirSync(join(node, 'shard-03'));
  const link = storePath();
  symlinkSync(backup, link);
  const other = holding('notes.txt');
  const contents = () => [dir, backup, unfinished, node, other].map(folderContents);
  const before = contents();
  for (const [from, to, code, message] of [
    [unfinished, dir, 1, /has not been finished/],
    [tempFolder(), dir, 1, /there is no store/],
    [backup, other, 1, /not a settledb store/],
    [backup, join(other, 'notes.txt'), 1, /not a folder/],
    [backup, unfinished, 1, /unfinished backup or salvage/],
    [backup, node, 1, /cluster's node/],
    [backup, join(node, 'shard-03'), 1, /cluster's node/],
    [backup, backup, 2, /is the backup or lies inside it/],
    [backup, join(link, 'inner'), 2, /is the backup or lies inside it/],
    [join(dir, 'segments', 'backup'), dir, 2, /among the files/],
  ]) {
    assertFailure(await settledb(['restore', from, to]), code, message);
  }
  assert.equal(contents(), before);
  for (const used of [dir, backup])
    await inStore(used, async () =>
      assertFailure(await settledb(['restore', backup, dir]), 1, /in use/),
    );
  assert.equal(keptIn(dir), []);
});

const restoreOn = (overrides, backup, dir, options = {}) =>
  restoreBackup({ disk: { ...nodeDisk, ...overrides }, clock: systemClock }, backup, dir, options);

test('nobody opens the folder during a restore, and an abort or a full disk leaves its store', async () => {
  const { dir, backup } = await storeWithBackup();
  const before = folderContents(dir);
  const abort = new AbortController();
  let opening;
  const onProgress = () => {
    opening ??= open(dir).catch((error) => error.code);
    abort.abort(new RangeError());
  };
  const outcome = await restoreOn({}, backup, dir, { signal: abort.signal, onProgress }).catch(
    (error) => error,
  );
  assert.instance(outcome, RangeError);
  assert.equal([await opening, folderContents(dir)], ['FOLDER_IN_USE', before]);

  for (const last of ['.seg', 'backup-incomplete']) {
    const openFile = (path, mode, access) => {
      const fd = nodeDisk.open(path, mode, access);
      if (mode === 'read' || !path.endsWith(last)) return fd;
      nodeDisk.close(fd);
      throw systemError('ENOSPC', 'write');
    };
    await rejects(restoreOn({ open: openFile }, backup, dir), DiskFullError, 'DISK_FULL', 'ENOSPC');
    assert.equal(folderContents(dir), before);
  }
});

/** Lets `count` changes to names happen, and no later one, as if the process had been killed. */
function dyingAfter(count) {
  const mortal =
    (name, isChange = () => true) =>
    (...args) => {
      if (isChange(...args) && count-- <= 0) throw systemError('EIO', name);
      return nodeDisk[name](...args);
    };
  const names = ['rename', 'remove', 'makeDirectory', 'removeDirectory'];
  return {
    ...Object.fromEntries(names.map((name) => [name, mortal(name)])),
    open: mortal('open', (_, mode) => mode !== 'read'),
    sync: async () => undefined,
    syncDirectory: async () => undefined,
  };
}

for (const hasStore of [true, false]) {
  test(`a restore ${hasStore ? 'over a store' : 'to a new folder'} that dies at any step is finished by another`, async () => {
    const { dir, backup, stored, backedUp } = await storeWithBackup();
    const seen = new Set();
    for (let count = 0, error = true; error !== undefined; count++) {
      const folder = hasStore ? copyOf(dir) : storePath();
      error = await restoreOn(dyingAfter(count), backup, folder).then(
        () => undefined,
        (reason) => reason,
      );
      const left = await stateIn(folder).catch((reason) => reason);
      if (left instanceof IncompleteBackupError) {
        seen.add('refused');
        assert.match(error.message, 'until the restore has been run again');
        await inStore(dir, (bucket) =>
          rejects(bucket.backup(folder), ForeignFolderError, 'FOREIGN_FOLDER', 'a restore'),
        );
      } else if (left instanceof Error) {
        assert.ok(
          !hasStore && ['BUCKET_NOT_FOUND', 'FOREIGN_FOLDER'].includes(left.code),
          left.stack,
        );
      } else if (left.documents[`_default._default/${keyOf(9)}`] === undefined) {
        seen.add('restored');
        assert.equal(left, backedUp);
        continue;
      } else {
        assert.equal(left, stored);
      }
      const { restored } = await restoreOn(dyingAfter(Infinity), backup, folder);
      assert.equal(await stateIn(folder), backedUp);
      assert.equal(keptIn(folder), hasStore ? [restored.replaced] : []);
      if (hasStore) assert.equal(await stateIn(restored.replaced), stored);
      assert.equal(
        readdirSync(folder).filter((name) => name.startsWith('restore.')),
        [],
      );
    }
    assert.equal([...seen], ['refused', 'restored']);
  });
}

(process.getuid?.() === 0 ? test : test.skip)(
  "root restores for the folder's own user",
  async () => {
    const { dir, backup } = await storeWithBackup();
    const within = (folder) =>
      ['', ...readdirSync(folder, { recursive: true })].map((name) => join(folder, name));
    const [empty, parent] = [tempFolder(), tempFolder()];
    for (const path of [...within(dir), empty, parent]) chownSync(path, SERVICE_ID, SERVICE_ID);
    chmodSync(join(dir, 'manifest-a'), 0o640);
    for (const [folder, mode, ...options] of [
      [dir, 0o640],
      [empty, 0o600],
      [join(parent, 'new'), 0o660, '--mode', '660'],
    ]) {
      await succeeds(['restore', backup, folder, ...options]);
      for (const path of within(folder))
        assert.equal([statSync(path).uid, statSync(path).gid], [SERVICE_ID, SERVICE_ID], path);
      assert.is(statSync(join(folder, 'manifest-b')).mode & 0o777, mode);
    }
  },
);

test.run();
