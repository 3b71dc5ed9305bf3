// One wrong byte in a head in the log costs nothing, although the store has no other copy.
import { readFileSync } from 'node:fs';
import { join } from 'node:path';
import { test } from 'uvu';
import * as assert from 'uvu/assert';
import { correctedHead } from '../../dist/format/head-correction.js';
import { copyOf, EXISTING, rot, salvage, smallStore, verify } from '../support/damage.js';
import { seeded } from '../support/seeded.js';
import { checkpoint, inStore, range } from '../support/store.js';

async function fill(bucket, docs) {
  for (const key of ['changed', 'removed']) await docs.upsert(key, 'old');
  await docs.upsert('changed', 'new', { expiry: 3600 });
  await docs.remove('removed');
  await docs.upsert('k'.repeat(250), 'last');
  await bucket.persisted();
}

const contentsOf = async (_, docs) =>
  (await docs.scan()).map(({ id, content, cas }) => [id, content, cas]);

async function heads() {
  const { dir, records } = await smallStore(fill);
  const log = readFileSync(join(dir, records[0].name));
  return records.map(({ offset, end, headerLength, keyLength }) => ({
    record: log.subarray(offset, end),
    length: headerLength + keyLength,
  }));
}

test('a wrong byte is put right wherever it is in a head', async () => {
  const { pick } = seeded(1);
  for (const { record, length } of await heads()) {
    for (const at of range(length)) {
      for (const mask of [1, 0x80, 0xff, 1 + pick(range(255))]) {
        const damaged = Buffer.from(record);
        damaged[at] ^= mask;
        const head = correctedHead(damaged, () => true);
        assert.ok(head?.equals(record.subarray(0, length)), `byte ${at}, mask ${mask}`);
      }
    }
  }
});

test('two wrong bytes, or a head that the caller does not expect, give no head', async () => {
  for (const { record, length } of await heads()) {
    for (const at of range(length - 1)) {
      const damaged = Buffer.from(record);
      damaged[at] ^= 0xff;
      assert.is(
        correctedHead(damaged, () => false),
        undefined,
      );
      damaged[at + 1] ^= 0xff;
      assert.is(
        correctedHead(damaged, () => true),
        undefined,
        `byte ${at}`,
      );
    }
  }
});

for (const end of ['close', 'crash']) {
  test(`after a ${end}, reads, a checkpoint and a salvage get past a wrong byte in any head`, async () => {
    const { dir: original, records } = await smallStore(fill, end);
    const expected = await inStore(copyOf(original), contentsOf, EXISTING);
    assert.is(expected.length, 2);
    for (const { name, offset, headerLength } of records) {
      const dir = copyOf(original);
      rot(dir, name, offset + headerLength);
      const { damage, lost, doubtful, documents } = await salvage(dir);
      assert.equal([damage.length, lost, doubtful, documents.size], [1, [], [], 2]);
      assert.equal(await inStore(copyOf(dir), contentsOf, EXISTING), expected);
      await inStore(dir, checkpoint, EXISTING);
      assert.equal((await verify(dir)).damage, []);
      assert.equal(await inStore(dir, contentsOf, EXISTING), expected);
    }
  });
}

test('a read that meets the wrong byte writes the right one back', async () => {
  const { dir, lastOf } = await smallStore(fill);
  const { name, offset } = lastOf('changed');
  const read = async (bucket, docs) => {
    await docs.get('changed');
    rot(dir, name, offset + 14);
    assert.is((await docs.get('changed')).content, 'new');
    const { health, scrub } = bucket.stats();
    assert.equal([health.state, scrub.mended], ['ok', 1]);
  };
  await inStore(dir, read, { ...EXISTING, cacheBytes: 0 });
  assert.equal((await verify(dir)).damage, []);
});

test.run();
