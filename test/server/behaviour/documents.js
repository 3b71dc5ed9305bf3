import * as assert from 'uvu/assert';
import { noise, range } from '../../support/store.js';

const MIB = 1024 * 1024;
const DAY = 86_400;
const LATER = new Date('2100-01-01');
const LATER_SECONDS = LATER.getTime() / 1000;
const nowSeconds = () => Math.floor(Date.now() / 1000);

export default function (test, { sdk, docs, differs, refuses, contentOf, expiryOf, isCluster }) {
  const binary = docs.binary();

  for (const value of [{ a: [1, null, 'é😀'] }, [], 0, false, null, '', 'text', noise(3000)]) {
    test(`${JSON.stringify(value).slice(0, 30)} comes back as it went in`, async (key) => {
      const { cas } = await docs.insert(key, value);
      const read = await docs.get(key);
      assert.equal([read.content, `${read.cas}`], [value, `${cas}`]);
    });
  }

  test('a transcoder gets back its own bytes and all 32 flags', async (key) => {
    const transcoder = { encode: (value) => value, decode: (bytes, flags) => [bytes, flags] };
    const value = [Buffer.from('compressible '.repeat(500)), 0xfedc_ba98];
    await docs.upsert(key, value, { transcoder });
    assert.equal((await docs.get(key, { transcoder })).content, value);
    assert.equal(
      (await docs.get(key, { transcoder, withExpiry: true })).content,
      differs('`get` with `withExpiry`', { embedded: value, served: value[0] }),
    );
  });

  test('a body may have 20 MiB and no more', async (key) => {
    const body = Buffer.alloc(20 * MIB, 0xfe);
    await docs.upsert(key, body);
    await refuses(docs.upsert(key, Buffer.alloc(20 * MIB + 1)), 'ValueTooLarge');
    await refuses(docs.upsert(key, Buffer.alloc(22 * MIB)), 'ValueTooLarge');
    await refuses(binary.append(key, 'x'), 'ValueTooLarge');
    assert.ok(body.equals(await contentOf(key)));
    await differs('The size of a lookup', {
      embedded: (call) => call,
      served: (call) => refuses(call, 'ValueTooLarge'),
    })(expiryOf(key));
    await docs.remove(key);
  });

  test('a key has 1 to 250 bytes of any text', async () => {
    for (const key of ['k'.repeat(250), 'é€😀', ' \n\0', '\ufffd', '\ufeffmark']) {
      await docs.insert(key, { key });
      assert.equal(await contentOf(key), { key });
    }
    await refuses(docs.upsert('k'.repeat(251), 1), 'InvalidArgument');
    await refuses(docs.get(''), 'InvalidArgument');
  });

  const absences = {
    'never written': async () => {},
    removed: (key) => docs.insert(key, 1).then(() => docs.remove(key)),
    expired: (key) => docs.insert(key, 1, { expiry: new Date('2001-01-01') }),
  };
  for (const [name, prepare] of Object.entries(absences)) {
    test(`a key that is absent (${name}) can only be created`, async (key) => {
      await prepare(key);
      assert.is((await docs.exists(key)).exists, false);
      for (const call of [
        () => docs.get(key),
        () => docs.get(key, { project: ['a'] }),
        () => docs.replace(key, 2),
        () => docs.remove(key),
        () => docs.touch(key, 5),
        () => docs.getAndTouch(key, 5),
        () => docs.getAndLock(key, 5),
        () => docs.unlock(key, '1'),
        () => binary.increment(key, 1),
        () => binary.append(key, 'x'),
        () => docs.getAllReplicas(key),
      ]) {
        await refuses(call(), 'DocumentNotFound');
      }
      await refuses(docs.getAnyReplica(key), 'DocumentUnretrievable');
      await docs.insert(key, 2);
      await refuses(docs.insert(key, 3), 'DocumentExists');
      assert.is(await contentOf(key), 2);
    });
  }

  const conditional = {
    replace: (key, cas) => docs.replace(key, 'new', { cas }),
    remove: (key, cas) => docs.remove(key, { cas }),
    append: (key, cas) => binary.append(key, 'x', { cas }),
    prepend: (key, cas) => binary.prepend(key, 'x', { cas }),
  };
  for (const [name, write] of Object.entries(conditional)) {
    test(`${name} takes the current CAS or that of the lock, and no other`, async (key) => {
      const stale = await docs.upsert(key, 'first');
      const { cas } = await docs.upsert(key, 'second');
      await refuses(write(key, stale.cas), 'CasMismatch');
      assert.is(`${(await docs.exists(key)).cas}`, `${cas}`);
      assert.ok(BigInt(`${(await write(key, `${cas}`)).cas}`) > BigInt(`${cas}`));
      await docs.upsert(key, 'third');
      await write(key, (await docs.getAndLock(key, 30)).cas);
      await docs.upsert(key, 'unlocked');
    });
  }

  test('upsert with a stale CAS', async (key) => {
    const { cas } = await docs.upsert(key, 1);
    await docs.upsert(key, 2);
    await docs.upsert(key, 3, { cas }).catch(() => undefined);
    assert.is(await contentOf(key), differs('Additions', { embedded: 2, served: 3 }));
  });

  test('a CAS and a token name their mutation', async (key) => {
    const [first, second] = [await docs.upsert(key, 1), await docs.upsert(key, 2)];
    assert.is(typeof first.cas, differs('A CAS', { embedded: 'string', served: 'object' }));
    assert.ok(Math.abs(Number(`${first.cas}`) / 1e9 - nowSeconds()) < 600);
    const token = first.token.toJSON();
    assert.equal(second.token.toJSON(), {
      ...token,
      sequence_number: `${Number(token.sequence_number) + 1}`,
    });
    assert.not.equal(token.partition_uuid, '0');
  });

  test('of writers that race with one CAS, one wins', async (key) => {
    const { cas } = await docs.upsert(key, -1);
    const outcomes = await Promise.allSettled(range(20).map((n) => docs.replace(key, n, { cas })));
    const winners = range(20).filter((n) => outcomes[n].status === 'fulfilled');
    assert.equal(winners, [await contentOf(key)]);
  });

  test('an expiry is a duration or a date, on both sides of 30 days', async (key) => {
    for (const seconds of [60, 30 * DAY - 1, 30 * DAY, 30 * DAY + 1, 400 * DAY]) {
      const before = nowSeconds();
      await docs.upsert(key, 1, { expiry: seconds });
      const from = (await expiryOf(key)) - seconds;
      assert.ok(from >= before && from <= nowSeconds(), `${seconds} s ran from ${from}`);
    }
    await docs.upsert(key, 1, { expiry: LATER });
    assert.is(await expiryOf(key), LATER_SECONDS);
  });

  test('a write clears the expiry unless it is preserved, and a touch sets it', async (key) => {
    await docs.insert(key, 1, { expiry: LATER });
    await docs.replace(key, 2, { preserveExpiry: true });
    await docs.upsert(key, 3, { preserveExpiry: true, durabilityLevel: 1 });
    await binary.increment(key, 1, { expiry: 5 });
    await binary.append(key, '0');
    assert.equal([await contentOf(key), await expiryOf(key)], [40, LATER_SECONDS]);
    await docs.upsert(key, 4);
    assert.is(await expiryOf(key), 0);
    const touched = await docs.touch(key, LATER);
    const again = await docs.getAndTouch(key, LATER);
    assert.equal([again.content, `${again.cas}`], [4, `${touched.cas}`]);
    assert.is(await expiryOf(key), LATER_SECONDS);
    await docs.getAndTouch(key, 0);
    assert.is(await expiryOf(key), 0);
  });

  test('a lock lets readers in, hides its CAS from them, and keeps writers out', async (key) => {
    const before = await docs.insert(key, { n: 1 });
    const lock = await docs.getAndLock(key, 30);
    const reads = [await docs.get(key), await docs.get(key, { withExpiry: true })];
    assert.equal(
      [lock, ...reads].map(({ content }) => content.n),
      [1, 1, 1],
    );
    const seen = [before, lock, ...reads, await docs.exists(key)].map(({ cas }) => `${cas}`);
    assert.is(new Set(seen).size, 5);
    const busy = differs('A busy key', { embedded: 'DocumentLocked', served: 'AmbiguousTimeout' });
    await refuses(docs.upsert(key, 2, { timeout: 100 }), busy);
    await refuses(docs.unlock(key, before.cas), 'CasMismatch');
    await docs.unlock(key, lock.cas);
    await refuses(docs.unlock(key, lock.cas), 'DocumentNotLocked');
    await docs.replace(key, 2, { cas: before.cas });
  });

  test('a counter starts at its initial value, stops at zero and wraps round', async (key) => {
    assert.is((await binary.increment(key, 5, { initial: 10, expiry: LATER })).value, 10);
    assert.is((await binary.increment(key, 5, { initial: 10 })).value, 15);
    assert.is((await binary.decrement(key, 20)).value, 0);
    assert.is(await expiryOf(key), LATER_SECONDS);
    await docs.upsert(key, Buffer.from('18446744073709551615'));
    assert.is((await binary.increment(key, 3)).value, 2);
    await docs.upsert(key, { n: 1 });
    await refuses(binary.increment(key, 1), 'DeltaInvalid');
    await refuses(binary.append(key, 'x'), 'InvalidArgument');
  });

  test('text after a number is dropped only over the wire, as in Couchbase', async (key) => {
    await docs.upsert(key, '12 Main Street');
    const outcome = await binary.increment(key, 1).then(
      ({ value }) => value,
      (error) => error.constructor.name,
    );
    assert.equal(
      [outcome, await contentOf(key)],
      differs('`increment` of `12 Main Street`', {
        embedded: ['DeltaInvalidError', '12 Main Street'],
        served: [13, '13'],
      }),
    );
  });

  test('concurrent increments give no value twice', async (key) => {
    const results = await Promise.all(
      range(300).map(() => binary.increment(key, 1, { initial: 0 })),
    );
    assert.equal(
      results.map(({ value }) => value).sort((a, b) => a - b),
      range(300),
    );
  });

  for (const level of ['Majority', 'MajorityAndPersistOnMaster', 'PersistToMajority']) {
    test(`every kind of write can be made at ${level}`, async (key) => {
      const options = { durabilityLevel: sdk.DurabilityLevel[level] };
      await docs.insert(key, 1, options);
      await docs.upsert(key, 2, options);
      await binary.increment(key, 1, options);
      await binary.prepend(key, '1', options);
      assert.is(await contentOf(key), 13);
      await docs.replace(key, {}, options);
      await docs.mutateIn(key, [sdk.MutateInSpec.upsert('a', 1)], options);
      assert.equal(await contentOf(key), { a: 1 });
      await docs.remove(key, options);
      assert.is((await docs.exists(key)).exists, false);
    });
  }

  // The rest is about a bucket with one copy.
  if (isCluster) return;

  test('the older durability options count the one copy', async (key) => {
    await docs.upsert(key, 1, { durabilityPersistTo: 1 });
    await refuses(docs.upsert(key, 2, { durabilityReplicateTo: 1 }), 'DurabilityImpossible');
    assert.is(
      await contentOf(key),
      differs('`durabilityPersistTo`, `durabilityReplicateTo`', { embedded: 1, served: 2 }),
    );
  });

  test('with no replicas, the replica reads give the active copy', async (key) => {
    await docs.upsert(key, { n: 1 });
    const specs = [sdk.LookupInSpec.get('n')];
    const copies = [await docs.getAnyReplica(key), ...(await docs.getAllReplicas(key))];
    const lookups = [
      await docs.lookupInAnyReplica(key, specs),
      ...(await docs.lookupInAllReplicas(key, specs)),
    ];
    const both = [
      [1, false],
      [1, false],
    ];
    assert.equal(
      copies.map(({ content, isReplica }) => [content.n, isReplica]),
      both,
    );
    assert.equal(
      lookups.map(({ content, isReplica }) => [content[0].value, isReplica]),
      both,
    );
  });
}
