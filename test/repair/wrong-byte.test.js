// One wrong byte in a head in the log costs nothing, although the store has no other copy.
import { readFileSync } from 'node:fs';
import { join } from 'node:path';
import { test } from 'uvu';
import * as assert from 'uvu/assert';
import { correctedHead } from '../../dist/format/head-correction.js';
import { TWIN_IDS } from '../../dist/test/harness/workload/dice.js';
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

const [A, B, C] = TWIN_IDS;
const TWIN_WRITES = [[A, 1], [B, 2], [A, 3], [C, 4], [B], [C, 5], [B, 6], [A]];

for (const mender of ['read', 'checkpoint']) {
  test(`keys with one hash all give their last values once a ${mender} has corrected a head`, async () => {
    for (let count = 2; count <= TWIN_WRITES.length; count++) {
      const history = TWIN_WRITES.slice(0, count);
      const { dir: original, records } = await smallStore(async (_, docs) => {
        for (const [key, value] of history)
          await (value ? docs.upsert(key, value) : docs.remove(key));
      });
      const check = async (bucket, docs) => {
        // It loads the key lookup, and reads no record.
        await docs.exists('other');
        if (mender === 'checkpoint') await checkpoint(bucket);
        for (const [key, value] of new Map(history))
          assert.is(
            (await docs.get(key, { throwIfMissing: false }))?.content,
            value,
            `${count} writes`,
          );
      };
      for (const { name, offset } of records) {
        const dir = copyOf(original);
        rot(dir, name, offset + 14);
        await inStore(dir, check, { ...EXISTING, cacheBytes: 0 });
      }
    }
  });
}

test.run();
