import {
  CollectionNotFoundError,
  InvalidArgumentError,
  LookupInSpec,
  SnapshotClosedError,
  UnsupportedOperationError,
} from 'settledb';
import { test } from 'uvu';
import * as assert from 'uvu/assert';
import { exportLines } from '../../dist/engine/cli/export-lines.js';
import { seeded } from '../support/seeded.js';
import { onMachine, pass } from '../support/simulated.js';
import { inNewStore, noise, range, rejects } from '../support/store.js';
import { TWIN_IDS } from '../../dist/test/harness/workload/dice.js';

const pairs = (rows) => rows.map(({ id, content }) => [id, content]);

test('every read call gives the documents as they were, through writes and a compaction', () =>
  inNewStore(async (bucket, docs) => {
    const large = noise(5000);
    await Promise.all([
      docs.upsert('changed', { n: 1 }),
      docs.upsert('removed', { n: 2 }),
      docs.upsert('large', large),
      docs.upsert('same', { n: 3 }),
    ]);
    await docs.createIndex('n', { on: 'n' });
    const { cas } = await docs.get('changed');
    const snapshot = await bucket.snapshot();
    assert.equal(bucket.stats().snapshots, { open: 1, heldBytes: 0, limitBytes: 256 << 20 });
    await Promise.all([
      docs.upsert('changed', { n: 9 }),
      docs.remove('removed'),
      docs.upsert('large', 0),
      docs.upsert('added', { n: 0 }),
    ]);
    await bucket.compact();
    await docs.createIndex('later', { on: 'n' });

    const past = snapshot.collection(docs);
    (await past.get('large')).content.fill(0);
    assert.equal(pairs(await past.scan()), [
      ['changed', { n: 1 }],
      ['large', large],
      ['removed', { n: 2 }],
      ['same', { n: 3 }],
    ]);
    assert.equal(
      [(await past.get('changed')).cas, (await past.exists('added')).exists, await past.count()],
      [cas, false, 4],
    );
    assert.is((await past.lookupIn('removed', [LookupInSpec.get('n')])).content[0].value, 2);
    assert.equal(
      (await past.getMany(['added', 'removed'])).map((each) => each?.content),
      [undefined, { n: 2 }],
    );
    for (const name of ['n', 'later']) {
      assert.equal(
        (await past.index(name).find()).map(({ id }) => id),
        ['changed', 'removed', 'same'],
      );
      assert.equal(
        [await past.index(name).count(9), await past.index(name).count(undefined, { lte: 2 })],
        [0, 2],
      );
    }
    assert.ok(bucket.stats().snapshots.heldBytes > 5000);
    await snapshot[Symbol.asyncDispose]();
    await snapshot.close();
    assert.equal(bucket.stats().snapshots, { open: 0, heldBytes: 0, limitBytes: 256 << 20 });
    await rejects(past.get('same'), SnapshotClosedError, 'SNAPSHOT_CLOSED', 'closed');
    await rejects(past.scan().then(), SnapshotClosedError, 'SNAPSHOT_CLOSED', 'closed');
  }));

test('it refuses writes, and has neither later collections nor dropped ones', () =>
  inNewStore(
    async (bucket, docs) => {
      const snapshot = await bucket.snapshot();
      const manager = bucket.collections();
      await manager.dropCollection('old', '_default');
      for (const name of ['old', 'new']) {
        await manager.createCollection(name, '_default');
        await rejects(
          snapshot.collection(name).get('a'),
          CollectionNotFoundError,
          'COLLECTION_NOT_FOUND',
          name,
        );
      }
      const past = snapshot.collection(docs);
      for (const write of [
        () => past.upsert('a', 1),
        () => past.list('a').push(1),
        () => past.update('a', () => 1),
      ])
        await rejects(
          write(),
          UnsupportedOperationError,
          'UNSUPPORTED_OPERATION',
          'can only be read',
        );
      assert.throws(
        () => snapshot.collection(7),
        (error) => error instanceof InvalidArgumentError,
      );
    },
    { collections: ['old'] },
  ));

test('a document that expires later stays in it, and one that had expired is not in it', () =>
  onMachine(async (machine) => {
    const bucket = await machine.open({});
    const docs = bucket.defaultCollection();
    await docs.upsert('early', 1, { expiry: 5 });
    await docs.upsert('late', 2, { expiry: 50 });
    machine.clock.jump(10_000);
    const past = (await bucket.snapshot()).defaultCollection();
    machine.clock.jump(100_000);
    for (let pass = 0; pass < 2; pass++) {
      assert.equal(
        [pairs(await past.scan()), await past.count(), await docs.count()],
        [[['late', 2]], 1, 0],
      );
      await bucket.compact();
    }
    await bucket.close();
  }));

for (const seed of range(4)) {
  test(`overlapping snapshots that are read slowly each give their own instant (seed ${seed})`, () =>
    onMachine(async (machine) => {
      const random = seeded(seed);
      const bucket = await machine.open({ vbuckets: 2, maxLogBytes: 16 * 1024, cacheBytes: 0 });
      machine.disk.isCold = seed % 2 === 1;
      const docs = bucket.defaultCollection();
      await docs.createIndex('n', { on: 'n' });
      const model = new Map();
      const slowly = async (rows) => {
        const given = [];
        for await (const { id, content } of rows) {
          given.push([id, content.n]);
          await pass(machine, random.below(3));
        }
        return given;
      };
      const read = async (snapshot, expected) => {
        const reverse = random.below(2) === 1;
        const turned = (list) => (reverse ? list.toReversed() : list);
        const past = snapshot.collection(docs);
        assert.equal(await slowly(past.scan({ reverse })), turned(expected));
        assert.equal(
          await slowly(past.index('n').find(undefined, { reverse })),
          turned(expected.toSorted((a, b) => a[1] - b[1])),
        );
        assert.is(await past.index('n').count(), expected.length);
        await snapshot.close();
      };
      const readers = [];
      for (let step = 0; step < 600; step++) {
        const key = `k${10 + random.below(40)}`;
        if (random.below(3) === 0 && model.delete(key)) await docs.remove(key);
        else await docs.upsert(key, { n: model.set(key, random.below(20)).get(key) });
        if (random.below(25) === 0) readers.push(read(await bucket.snapshot(), [...model].sort()));
        await pass(machine, random.below(2));
      }
      await Promise.all(readers);
      assert.is(bucket.stats().snapshots.heldBytes, 0);
      await bucket.close();
    }));
}

for (const seed of range(4)) {
  test(`an export is of one instant, whatever is written between its lines (seed ${seed})`, () =>
    inNewStore(
      async (bucket, docs) => {
        const random = seeded(seed);
        const keys = [...range(60).map((id) => `k${id}`), ...TWIN_IDS];
        const before = keys.filter(() => random.below(5) > 0).sort();
        await Promise.all(before.map((key) => docs.upsert(key, 'before')));
        const exported = [];
        for await (const line of exportLines(bucket)) {
          const { key, text } = JSON.parse(line);
          if (key !== undefined) exported.push(`${key} ${text}`);
          await docs.remove(random.pick(keys), { throwIfMissing: false });
          await docs.upsert(random.pick(keys), 'after');
          if (random.below(10) === 0) await bucket.compact();
          // Another snapshot has the store keep later revisions too.
          if (random.below(10) === 0) await bucket.snapshot();
        }
        assert.equal(exported.sort(), before.map((key) => `${key} before`).sort());
      },
      { vbuckets: 2 },
    ));
}

test.run();
