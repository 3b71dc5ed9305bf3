// The witness tells a log that has lost synced writes from one that a crash has torn.
import fs from 'node:fs';
import { join } from 'node:path';
import { CorruptionError, open } from 'settledb';
import { suite } from 'uvu';
import * as assert from 'uvu/assert';
import { nodeDisk } from '../../dist/wal/io/node-disk.js';
import { copyOf, flipByte } from '../support/damage.js';
import { inRig, systemError } from '../support/rigged.js';
import { inNewStore, inStore, range, rejects, storePath } from '../support/store.js';
import { DURABLE } from '../support/timed-store.js';

const test = suite('witness');

const OPTIONS = { vbuckets: 1 };
const witnessOf = (dir) => join(dir, 'witness');
const logOf = (dir) =>
  join(
    dir,
    fs.readdirSync(dir).findLast((name) => name.endsWith('.log')),
  );
const countIn = (dir) => inStore(dir, (bucket) => bucket.stats().documents);
const cutAt = (dir, text) => fs.truncateSync(logOf(dir), fs.readFileSync(logOf(dir)).indexOf(text));

/** What a kill leaves after five durable writes and one that is not synced. */
function crashed() {
  return inNewStore(async (_, docs, dir) => {
    for (const n of range(5)) await docs.insert(`synced:${n}`, n, DURABLE);
    await docs.insert('unsynced', 1);
    return copyOf(dir);
  }, OPTIONS);
}

test('a log that is cut within its synced writes is refused', async () => {
  const original = await crashed();
  for (const key of ['synced:0', 'synced:4']) {
    const dir = copyOf(original);
    cutAt(dir, key);
    await rejects(open(dir), CorruptionError, 'CORRUPTION', '.log');
  }
});

test('a log that is cut after them is only torn', async () => {
  const dir = await crashed();
  cutAt(dir, 'unsynced');
  assert.is(await countIn(dir), 5);
});

test('a witness that is missing, torn or of another store costs a whole log nothing', async () => {
  const [original, other] = [await crashed(), await crashed()];
  for (const harm of [
    (path) => fs.rmSync(path),
    (path) => fs.truncateSync(path),
    (path) => flipByte(path, fs.statSync(path).size - 6),
    (path) => fs.copyFileSync(witnessOf(other), path),
  ]) {
    const dir = copyOf(original);
    harm(witnessOf(dir));
    assert.is(await countIn(dir), 6);
  }
});

test('a witness of later writes does not condemn a backup that is put in their place', () =>
  inNewStore(async (bucket, docs, dir) => {
    await docs.insert('early', 1);
    const backup = storePath();
    await bucket.backup(backup);
    await docs.insert('late', 1, DURABLE);
    // The store crashes, and the backup's files are copied over its own.
    const restored = copyOf(dir);
    fs.cpSync(backup, restored, { recursive: true });
    assert.is(await countIn(restored), 1);
  }, OPTIONS));

test('close removes it', async () => {
  const dir = storePath();
  await inStore(dir, async (_, docs) => {
    await docs.insert('a', 1, DURABLE);
    assert.ok(fs.existsSync(witnessOf(dir)));
  });
  assert.not(fs.existsSync(witnessOf(dir)));
});

test('writes go on when it cannot be written', () =>
  inRig(OPTIONS, async (rig) => {
    rig.disk.open = (path, mode) => {
      if (path === witnessOf(rig.dir)) throw systemError('ENOSPC', 'open');
      return nodeDisk.open(path, mode);
    };
    await rig.docs.insert('a', 1, DURABLE);
    assert.not(fs.existsSync(witnessOf(rig.dir)));
    assert.equal([rig.errors, await countIn(copyOf(rig.dir))], [[], 1]);
  }));

test.run();
