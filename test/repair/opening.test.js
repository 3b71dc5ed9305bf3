// Damage that costs no record does not cost the `open` either.
import { rmSync, truncateSync } from 'node:fs';
import { join } from 'node:path';
import { CorruptionError, open } from 'settledb';
import { test } from 'uvu';
import * as assert from 'uvu/assert';
import { NO_VBUCKET } from '../../dist/format/record.js';
import { copyOf, EXISTING, layoutOf, rot, smallStore, verify } from '../support/damage.js';
import { checkpoint, inStore, rejects, storePath } from '../support/store.js';

const HARMS = { missing: rmSync, 'cut short': (path) => truncateSync(path, 10) };

const checkpointed = async (bucket, docs) => {
  await docs.upsert('key', 'kept');
  await checkpoint(bucket);
};

async function backedUp() {
  const { dir } = await smallStore(checkpointed);
  const backup = storePath();
  await inStore(dir, (bucket) => bucket.backup(backup), EXISTING);
  return { dir: backup, ...layoutOf(backup) };
}

for (const [how, harm] of Object.entries(HARMS)) {
  for (const [what, make] of [
    ['closed store', () => smallStore(checkpointed)],
    ['backup', backedUp],
  ]) {
    test(`a ${what} whose log had no record opens although that is ${how}`, async () => {
      const { dir, logs } = await make();
      harm(join(dir, logs.at(-1)));
      const use = async (bucket, docs) => {
        assert.equal(
          bucket.stats().recovery.damage.map(({ reason }) => reason),
          [`the file is ${how}`],
        );
        assert.is((await docs.get('key')).content, 'kept');
      };
      await inStore(dir, use, { ...EXISTING, readOnly: true });
      await inStore(dir, use, EXISTING);
      assert.equal((await verify(dir)).damage, []);
    });
  }

  test(`a log that is ${how} is refused if it had a record, or may have had one`, async () => {
    const logged = (_, docs) => docs.upsert('key', 'lost');
    for (const { dir, logs } of [
      await smallStore(logged),
      await smallStore(checkpointed, 'crash'),
    ]) {
      harm(join(dir, logs.at(-1)));
      await rejects(open(dir, EXISTING), CorruptionError, 'CORRUPTION', `the file is ${how}`);
    }
  });
}

test('a change to collections that only the log has outlives damage to any one of its bytes', async () => {
  const fill = async (bucket, docs) => {
    await docs.upsert('first', 1);
    await bucket.collections().createCollection('orders', '_default');
    await bucket.collection('orders').upsert('key', 'kept');
    await bucket.persisted();
  };
  const { dir: original, records, manifest } = await smallStore(fill, 'crash');
  const { name, offset, end, commit } = records.find(({ vbucket }) => vbucket === NO_VBUCKET);
  assert.ok(commit > manifest.durableCommit);
  const dir = copyOf(original);
  const read = async (bucket) => (await bucket.collection('orders').get('key')).content;
  for (let at = offset; at < end; at++) {
    rot(dir, name, at);
    assert.is(
      await inStore(dir, read, { ...EXISTING, readOnly: true }),
      'kept',
      `byte ${at - offset}`,
    );
    rot(dir, name, at);
  }
  rot(dir, name, offset, 2);
  rot(dir, name, end - 2, 2);
  await rejects(open(dir, EXISTING), CorruptionError, 'CORRUPTION', 'the list of collections');
});

test.run();
