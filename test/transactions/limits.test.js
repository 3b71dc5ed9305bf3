// Transactions and indexes at the sizes where their limits lie.
import { statSync } from 'node:fs';
import { join } from 'node:path';
import { DurabilityLevel, QuotaLimitedError, SnapshotTooOldError } from 'settledb';
import { test } from 'uvu';
import * as assert from 'uvu/assert';
import { filesIn } from '../support/damage.js';
import { inGroup } from '../support/replica-group.js';
import { inNewStore, noise, range, rejects } from '../support/store.js';

const SMALL = { vbuckets: 4 };
/** It has 1.4 MB of entries in an index on both fields. */
const WIDE = { text: 'x'.repeat(1400), list: range(1000) };
const MIB = 2 ** 20;

test("index entries count towards the log's limit", () =>
  inNewStore(
    async (_, docs, dir) => {
      await docs.createIndex('wide', { on: ['text', 'list[]'] });
      let largest = 0;
      const write = async (id) => {
        await docs.upsert(`k${id}`, WIDE);
        for (const name of filesIn(dir).filter((each) => each.endsWith('.log')))
          largest = Math.max(
            largest,
            statSync(join(dir, name), { throwIfNoEntry: false })?.size ?? 0,
          );
      };
      await Promise.all(range(40).map(write));
      // The entries come to 57 MB. A file may pass its share by its padding and the frames under way.
      assert.ok(largest > 0 && largest <= 16 * MIB, `${largest} bytes`);
    },
    { ...SMALL, maxLogBytes: 8 * MIB },
  ));

test('writes that wait for a replica with more entries than may be under way all end', () =>
  inGroup(2, {}, async (group, _, replica) => {
    await group.docs.createIndex('wide', { on: ['text', 'list[]'] });
    await group.settle();
    replica.inbox.shut();
    const options = { durabilityLevel: DurabilityLevel.Majority, timeout: 60_000 };
    const writes = Promise.all(range(55).map((id) => group.docs.upsert(`k${id}`, WIDE, options)));
    assert.ok(await group.holdsUp(writes));
    replica.inbox.open();
    await writes;
    assert.is(await group.docs.index('wide').count(), 55_000);
  }));

test('a removeAll that fails part of the way ends its transaction', () =>
  inNewStore(async (bucket, docs) => {
    await Promise.all(range(10_500).map((id) => docs.upsert(`k${id}`, 1)));
    const removeAll = (tx) =>
      tx
        .defaultCollection()
        .removeAll()
        .catch(() => 0);
    await rejects(
      bucket.transaction(removeAll),
      QuotaLimitedError,
      'QUOTA_LIMITED',
      '10000 documents',
    );
    assert.is(await docs.count(), 10_500);
  }, SMALL));

test('past the limit the oldest snapshot fails clearly, a newer one goes on, and writes never notice', () =>
  inNewStore(async (bucket, docs) => {
    const value = noise(1 << 20);
    const writeAll = async (ids) => {
      for (const id of ids) await docs.upsert(`k${id}`, value);
    };
    await writeAll(range(257));
    const oldest = await bucket.snapshot();
    await writeAll(range(255));
    const newest = await bucket.snapshot();
    await writeAll([255, 256]);
    await rejects(
      oldest.collection(docs).get('k0'),
      SnapshotTooOldError,
      'SNAPSHOT_TOO_OLD',
      '256 MiB',
    );
    assert.is((await newest.collection(docs).get('k256')).rev, 1);
    await oldest.close();
    assert.is(bucket.stats().snapshots.open, 1);
    assert.ok(bucket.stats().snapshots.heldBytes < 3 * MIB);
  }, SMALL));

test.run();
