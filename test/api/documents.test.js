import { CasMismatchError, DocumentExistsError, DocumentNotFoundError } from 'settledb';
import { suite } from 'uvu';
import * as assert from 'uvu/assert';
import { checkpoint, inNewStore, inStore, range, rejects, storePath } from '../support/store.js';

const test = suite('documents');

const ONE_VBUCKET = { vbuckets: 1 };
const notFound = (call, key) =>
  rejects(call, DocumentNotFoundError, 'DOCUMENT_NOT_FOUND', JSON.stringify(key));
const casMismatch = (call, cas) => rejects(call, CasMismatchError, 'CAS_MISMATCH', cas);

test('get returns the value with the metadata of its write', () =>
  inNewStore(async (_, docs) => {
    const { cas } = await docs.insert('a', { n: 1 });
    const expected = { content: { n: 1 }, cas, rev: 1, seqno: 1, flags: 0x0200_0000, datatype: 1 };
    assert.equal(await docs.get('a'), expected);
    assert.equal(await docs.get('a', { withExpiry: true }), { ...expected, expiryTime: 0 });
    assert.equal(await docs.exists('a'), { exists: true, cas });
  }));

const absences = {
  'never written': async () => {},
  removed: async (docs) => {
    await docs.insert('a', 1);
    await docs.remove('a');
  },
  expired: (docs) => docs.insert('a', 1, { expiry: new Date('2001-01-01') }),
};

for (const [name, prepare] of Object.entries(absences)) {
  test(`a key that is absent (${name}) can only be created`, () =>
    inNewStore(async (_, docs) => {
      await prepare(docs);
      assert.equal(await docs.exists('a'), { exists: false, cas: undefined });
      await notFound(docs.get('a'), 'a');
      await notFound(docs.replace('a', 2), 'a');
      await notFound(docs.remove('a'), 'a');
      await notFound(docs.upsert('a', 2, { cas: '12345' }), 'a');
      assert.is((await docs.insert('a', 2)).created, true);
      assert.is((await docs.get('a')).content, 2);
    }, ONE_VBUCKET));
}

test('insert refuses a live document, and upsert and replace overwrite it', () =>
  inNewStore(async (_, docs) => {
    assert.is((await docs.upsert('a', 1)).created, true);
    await rejects(docs.insert('a', 2), DocumentExistsError, 'DOCUMENT_EXISTS', '"a"');
    assert.is((await docs.get('a')).content, 1);
    assert.is((await docs.upsert('a', 3)).created, false);
    assert.is((await docs.replace('a', 4)).created, false);
    assert.is((await docs.get('a')).content, 4);
  }, ONE_VBUCKET));

const conditionalWrites = {
  upsert: (docs, cas) => docs.upsert('a', 'new', { cas }),
  replace: (docs, cas) => docs.replace('a', 'new', { cas }),
  remove: (docs, cas) => docs.remove('a', { cas }),
};

for (const [name, write] of Object.entries(conditionalWrites)) {
  test(`${name} takes the current CAS and no other`, () =>
    inNewStore(async (_, docs) => {
      const stale = await docs.upsert('a', 'first');
      const current = await docs.upsert('a', 'second');
      await casMismatch(write(docs, stale.cas), stale.cas);
      await casMismatch(write(docs, '18446744073709551615'), '18446744073709551615');
      assert.is((await docs.get('a')).cas, current.cas);
      const written = await write(docs, current.cas);
      assert.equal([written.rev, written.seqno], [3, 3]);
    }, ONE_VBUCKET));
}

test('a CAS may be eight little-endian bytes, and zero checks nothing', () =>
  inNewStore(async (_, docs) => {
    const { cas } = await docs.upsert('a', 1);
    const bytes = Buffer.alloc(8);
    bytes.writeBigUInt64LE(BigInt(cas));
    await docs.replace('a', 2, { cas: bytes });
    await casMismatch(docs.replace('a', 3, { cas: bytes }), cas);
    for (const zero of ['0', 0, Buffer.alloc(8)]) await docs.replace('a', 4, { cas: zero });
    assert.is((await docs.get('a')).rev, 5);
  }, ONE_VBUCKET));

test('a CAS is Unix nanoseconds, and rises with every write and across a reopen', async () => {
  const dir = storePath();
  const burst = (_, docs) => Promise.all(range(500).map((n) => docs.upsert('a', n)));
  const before = Date.now();
  const results = [...(await inStore(dir, burst)), ...(await inStore(dir, burst))];
  const values = results.map(({ cas }) => BigInt(cas));
  assert.ok(values.every((cas, index) => index === 0 || cas > values[index - 1]));
  assert.ok(Number(values[0] / 1_000_000n) >= before - 1);
  assert.ok(Number(values.at(-1) / 1_000_000n) <= Date.now());
});

test('of writers that race with one CAS or one new key, exactly the first wins', () =>
  inNewStore(async (_, docs) => {
    const outcomes = async (write) =>
      (await Promise.allSettled(range(20).map(write))).map(({ reason }) => reason?.code);
    assert.equal(await outcomes((n) => docs.insert('a', n)), [
      undefined,
      ...Array(19).fill('DOCUMENT_EXISTS'),
    ]);
    const { cas } = await docs.get('a');
    assert.equal(await outcomes((n) => docs.replace('a', 100 + n, { cas })), [
      undefined,
      ...Array(19).fill('CAS_MISMATCH'),
    ]);
    assert.is((await docs.get('a')).content, 100);
  }, ONE_VBUCKET));

test('writes to one key that are not awaited apply in the order of their calls', async () => {
  const dir = storePath();
  const burst = (_, docs) =>
    Promise.all([docs.insert('a', 1), docs.replace('a', 2), docs.upsert('a', 3), docs.remove('a')]);
  // The second time, they also wait for the key table to load.
  const results = [...(await inStore(dir, burst)), ...(await inStore(dir, burst))];
  assert.equal(
    results.map(({ rev }) => rev),
    [1, 2, 3, 4, 5, 6, 7, 8],
  );
});

for (const withCheckpoint of [false, true]) {
  for (const withReopen of [false, true]) {
    test(`rev and seqno go on through a tombstone (checkpoint: ${withCheckpoint}, reopen: ${withReopen})`, async () => {
      const dir = storePath();
      const recreate = async (_, docs) => {
        await notFound(docs.get('a'), 'a');
        const { rev, seqno } = await docs.insert('a', 'again');
        assert.equal({ rev, seqno }, { rev: 4, seqno: 4 });
      };
      await inStore(dir, async (bucket, docs) => {
        await docs.insert('a', 1);
        await docs.replace('a', 2);
        assert.is((await docs.remove('a')).rev, 3);
        if (withCheckpoint) await checkpoint(bucket);
        if (!withReopen) await recreate(bucket, docs);
      });
      if (withReopen) await inStore(dir, recreate);
    });
  }
}

test("a key with no history starts above its vBucket's highest deleted rev", () =>
  inNewStore(async (_, docs) => {
    await docs.upsert('live', 1);
    for (const n of range(5)) await docs.upsert('gone', n);
    await docs.remove('gone');
    assert.is((await docs.insert('fresh', 1)).rev, 7);
    assert.is((await docs.upsert('live', 2)).rev, 2);
  }, ONE_VBUCKET));

test("keys go to Couchbase's vBuckets, in every collection, and each counts its own seqnos", () =>
  inNewStore(
    async (bucket, docs) => {
      const vectors = {
        a: 183,
        foo: 115,
        'user:42': 111,
        'order:42:2026-0007': 526,
        'héllo€': 938,
      };
      const orders = bucket.scope('shop').collection('orders');
      for (const [key, vbucket] of Object.entries(vectors)) {
        const results = [await docs.upsert(key, 1), await orders.upsert(key, 1)];
        assert.equal(
          results.map(({ token, seqno }) => [token.toJSON().partition_id, seqno]),
          [
            [vbucket, 1],
            [vbucket, 2],
          ],
        );
      }
    },
    { collections: ['shop.orders'] },
  ));

test('a token names the bucket, vBucket, history and seqno, and a clean reopen keeps the history', async () => {
  const dir = storePath();
  const write = async (bucket, docs) => {
    const { token } = await docs.upsert('foo', 1);
    return [JSON.parse(JSON.stringify(token)), bucket.stats({ vbuckets: true }).vbuckets[115].uuid];
  };
  const [first, uuid] = await inStore(dir, write);
  const expected = { bucket_name: 'store', partition_id: 115, partition_uuid: uuid };
  assert.match(uuid, /^[1-9]\d*$/);
  assert.equal(first, { ...expected, sequence_number: '1' });
  assert.equal((await inStore(dir, write))[0], { ...expected, sequence_number: '2' });
});

test('keys that are nearly alike stay apart, in the log and in a segment', async () => {
  const dir = storePath();
  const keys = ['a', 'A', 'a ', 'a\0', 'a\0\0', '\0', '\u00e9', 'e\u0301', '__proto__', '../x'];
  keys.push('\ufeffa', '\ufffd', 'k'.repeat(249), 'k'.repeat(250), `${'😀'.repeat(62)}ab`);
  const check = async (_, docs) => {
    for (const [index, key] of keys.entries()) assert.is((await docs.get(key)).content, index);
  };
  await inStore(
    dir,
    (_, docs) => Promise.all(keys.map((key, index) => docs.insert(key, index))),
    ONE_VBUCKET,
  );
  await inStore(dir, (bucket, docs) => check(bucket, docs).then(() => checkpoint(bucket)));
  await inStore(dir, check);
});

test('expiry is a duration or a date, survives a reopen, and is cleared by an overwrite', async () => {
  const dir = storePath();
  const expiryOf = async (docs, key) => (await docs.get(key, { withExpiry: true })).expiryTime;
  const before = Math.floor(Date.now() / 1000);
  await inStore(dir, async (_, docs) => {
    await docs.upsert('date', 1, { expiry: new Date('2100-01-01T00:00:00.900Z') });
    await docs.upsert('duration', 1, { expiry: 40 * 86_400 });
  });
  await inStore(dir, async (_, docs) => {
    assert.is(await expiryOf(docs, 'date'), 4_102_444_800);
    const writtenAt = (await expiryOf(docs, 'duration')) - 40 * 86_400;
    assert.ok(writtenAt >= before && writtenAt <= Date.now() / 1000);
    await docs.replace('date', 2);
    assert.is(await expiryOf(docs, 'date'), 0);
  });
});

test('stats count documents, tombstones and live bytes alike before and after a checkpoint', async () => {
  const dir = storePath();
  const counts = (bucket) => {
    const { documents, tombstones, liveBytes } = bucket.stats();
    return { documents, tombstones, liveBytes };
  };
  // A record counts as 30 bytes of header, the key and the value.
  const expected = { documents: 2, tombstones: 1, liveBytes: 30 + 1 + 5 + (30 + 1 + 2) };
  await inStore(dir, async (bucket, docs) => {
    await docs.upsert('a', 'a longer value');
    await docs.upsert('a', 'short');
    await docs.upsert('b', 'bb');
    await docs.upsert('c', 'cc');
    await docs.remove('c');
    assert.equal(counts(bucket), expected);
  });
  await inStore(dir, async (bucket) => {
    assert.equal(counts(bucket), expected);
    await checkpoint(bucket);
    assert.equal(counts(bucket), expected);
  });
  assert.equal(await inStore(dir, counts), expected);
});

test.run();
