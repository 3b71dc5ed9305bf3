// A damaged record is mended from another copy, whoever meets it.
import { closeSync, openSync, readFileSync, rmSync, truncateSync, writeSync } from 'node:fs';
import { join } from 'node:path';
import { CorruptionError, DurabilityLevel, LookupInSpec, MutateInSpec, RangeScan } from 'settledb';
import { test } from 'uvu';
import * as assert from 'uvu/assert';
import { storeOf } from '../../dist/engine/api/bucket.js';
import { RecordKind } from '../../dist/format/record.js';
import { TWIN_IDS } from '../../dist/test/harness/workload/dice.js';
import { Failpoint, onReaching } from '../../dist/wal/tasks/failpoints.js';
import { layoutOf, PARTS, QUICK_SCRUB, rot, settled, verify } from '../support/damage.js';
import { inGroup } from '../support/replica-group.js';
import { seeded } from '../support/seeded.js';
import { eventually } from '../support/stall.js';
import { checkpoint, noise, range, rejects } from '../support/store.js';

/** Damage is expected, so a replica does not print it as warnings. */
const QUIET = { cacheBytes: 0, onError() {} };
const UNSCRUBBED = { ...QUIET, scrubBytesPerSecond: 0 };
const DURABLY = { durabilityLevel: DurabilityLevel.Majority };
const SIZES = { small: 60, large: 6000 };

const contentOf = (key, size) => ({ key, text: noise(size, key).toString('base64') });
const storeIn = (copy) => (copy.bucket ? storeOf(copy.bucket) : copy.node.store);
const bytesOf = ({ dir }, name) => readFileSync(join(dir, name));
const isWell = (copy) => storeIn(copy).health.report().state === 'ok';

/** A compaction that has already copied a record would replace damage to it, and leave nothing to mend. */
const compactionsEnded = ({ copies }) =>
  eventually(
    () => !copies.some((copy) => storeIn(copy).stats({}).compaction.running),
    'no copy is compacting',
  );

async function checkpointAll(group) {
  await group.settle();
  for (const copy of group.copies) await storeIn(copy).checkpoint();
  for (const copy of group.copies) await settled(copy.dir);
  await compactionsEnded(group);
}

/** Waits until no copy knows of damage, and then stops and verifies them all. */
async function assertClean(group) {
  await eventually(() => group.copies.every(isWell), 'every copy is well');
  for (const copy of group.copies) await copy.stop();
  for (const { dir } of group.copies) assert.equal((await verify(dir)).damage, []);
}

async function collect(iterable) {
  const all = [];
  for await (const each of iterable) all.push(each);
  return all;
}

/** Each gives the document's content. */
const READERS = {
  get: async ({ docs }, key) => (await docs.get(key)).content,
  getMany: async ({ docs }, key) => (await docs.getMany([key]))[0].content,
  async lookupIn({ docs }, key) {
    const { content } = await docs.lookupIn(key, [LookupInSpec.get('text')]);
    return { key, text: content[0].value };
  },
  scan: async ({ docs }, key) =>
    (await docs.scan(new RangeScan())).find(({ id }) => id === key).content,
  feed: async ({ bucket }, key) =>
    (await collect(bucket.changes())).findLast((change) => change.key === key).content,
  index: async ({ docs }, key) => (await docs.index('byKey').findOne(key)).content,
  async newIndex({ docs }, key) {
    await docs.createIndex('again', { on: 'key' });
    const { content } = await docs.index('again').findOne(key);
    await docs.dropIndex('again');
    return content;
  },
  transaction: ({ bucket, docs }, key) =>
    bucket.transaction(async (tx) => (await tx.collection(docs).get(key)).content),
  async mutateIn({ docs }, key) {
    await docs.mutateIn(key, [MutateInSpec.upsert('key', key)]);
    return (await docs.get(key)).content;
  },
  getAndTouch: async ({ docs }, key) => (await docs.getAndTouch(key, 0)).content,
};

for (const place of ['log', 'segment']) {
  test(`every kind of read gets past a damaged record in the ${place}, and leaves the bytes as they first were`, () =>
    inGroup(2, UNSCRUBBED, async (group, active) => {
      await group.docs.createIndex('byKey', { on: 'key' });
      const cases = Object.keys(READERS).flatMap((reader) =>
        Object.keys(PARTS).flatMap((part) =>
          Object.keys(SIZES).map((size) => ({
            reader,
            part,
            size,
            key: `${reader}-${part}-${size}`,
          })),
        ),
      );
      for (const { key, size } of cases) await group.docs.upsert(key, contentOf(key, SIZES[size]));
      await (place === 'log' ? group.settle() : checkpointAll(group));
      const { lastOf } = layoutOf(active.dir);
      for (const { reader, part, size, key } of cases) {
        const [name, offset, count] = PARTS[part](lastOf(key));
        const before = bytesOf(active, name).subarray(0, offset + 1);
        rot(active.dir, name, offset, count);
        assert.equal(await READERS[reader](group, key), contentOf(key, SIZES[size]), key);
        assert.ok(
          bytesOf(active, name)
            .subarray(0, offset + 1)
            .equals(before),
          key,
        );
      }
      assert.is(group.bucket.stats().scrub.mended, cases.length);
      assert.is(
        group.errors.filter((error) => error instanceof CorruptionError).length,
        cases.length,
      );
      await assertClean(group);
    }));
}

for (const [place, pattern] of [
  ['log', /\.log$/],
  ['kept generation', /\.log$/],
  ['rewritten value file', /\.val$/],
]) {
  test(`any two bytes of a durable write's head come back, with its value in the ${place}`, () =>
    inGroup(2, UNSCRUBBED, async (group, active, replica) => {
      const keys = Object.keys(SIZES);
      // A generation that is mostly large values is kept as it is.
      await group.docs.upsert('garbage', noise(50_000));
      for (const key of keys) await group.docs.upsert(key, contentOf(key, SIZES[key]), DURABLY);
      if (place === 'rewritten value file') await group.docs.remove('garbage');
      await (place === 'log' ? group.settle() : checkpointAll(group));
      if (place === 'rewritten value file')
        for (const copy of group.copies) await storeIn(copy).compact({});
      for (const copy of [active, replica]) {
        const { lastOf } = layoutOf(copy.dir);
        for (const key of keys) {
          const { name, offset, headerLength, keyLength, apart } = lastOf(key);
          if (key === 'large') assert.match(apart?.name ?? name, pattern);
          const before = bytesOf(copy, name);
          for (const at of range(headerLength + keyLength - 1)) {
            rot(copy.dir, name, offset + at, 2);
            const contents = (await group.docs.getAllReplicas(key)).map(({ content }) => content);
            assert.equal(
              contents,
              [0, 1].map(() => contentOf(key, SIZES[key])),
            );
            assert.ok(bytesOf(copy, name).equals(before), `byte ${at} of ${key}`);
          }
        }
      }
      await assertClean(group);
    }));
}

test('an overwrite keeps the xattrs of a damaged document', () =>
  inGroup(2, UNSCRUBBED, async (group, active) => {
    const { docs } = group;
    await docs.upsert('doc', contentOf('doc', 60));
    await docs.mutateIn('doc', [MutateInSpec.upsert('_own', 7, { xattr: true })]);
    await group.settle();
    rot(active.dir, ...PARTS.value(layoutOf(active.dir).lastOf('doc')));
    await docs.upsert('doc', {});
    const { content } = await docs.lookupIn('doc', [LookupInSpec.get('_own', { xattr: true })]);
    assert.is(content[0].value, 7);
  }));

test('a store that opens with damaged heads in its log has every key, count and scan right', () =>
  inGroup(2, UNSCRUBBED, async (group, active) => {
    const keys = range(24).map((number) => `doc-${number + 10}`);
    const sizeOf = (key) => (key.at(-1) % 2 === 0 ? 60 : 6000);
    for (const [index, key] of keys.entries())
      await group.docs.upsert(key, contentOf(key, sizeOf(key)), index % 3 === 0 ? DURABLY : {});
    await group.docs.remove(keys[4]);
    await group.docs.remove(keys[5]);
    await group.settle();
    const { documents, liveBytes } = group.bucket.stats();
    await active.stop();
    const { lastOf, records } = layoutOf(active.dir);
    const firstOf = (key) => records.find((record) => record.key === key);
    for (const record of [...keys.slice(0, 5).map(lastOf), firstOf(keys[5]), firstOf(keys[6])])
      rot(active.dir, ...PARTS.head(record));

    const bucket = await group.open(active);
    const live = keys.toSpliced(4, 2);
    const ids = await group.docs.scan(new RangeScan(), { idsOnly: true });
    assert.equal(
      ids.map(({ id }) => id),
      live,
    );
    assert.equal([bucket.stats().documents, bucket.stats().liveBytes], [documents, liveBytes]);
    await checkpoint(bucket);
    for (const key of live)
      assert.equal((await group.docs.get(key)).content, contentOf(key, sizeOf(key)));
    await assertClean(group);
  }));

test('keys with one hash are all found once a head among them has been mended', () =>
  inGroup(2, UNSCRUBBED, async (group, active) => {
    for (const key of TWIN_IDS) await group.docs.upsert(key, { key });
    await checkpointAll(group);
    await active.stop();
    rot(active.dir, ...PARTS.head(layoutOf(active.dir).lastOf(TWIN_IDS[1])));
    await group.open(active);
    for (const key of TWIN_IDS) assert.equal((await group.docs.get(key)).content, { key });
    await assertClean(group);
  }));

test('a checkpoint has a damaged head mended before it copies the record', () =>
  inGroup(2, UNSCRUBBED, async (group, active) => {
    await group.docs.upsert('doc', contentOf('doc', 6000));
    await group.settle();
    rot(active.dir, ...PARTS.head(layoutOf(active.dir).lastOf('doc')));
    await checkpoint(group.bucket);
    assert.equal((await group.docs.get('doc')).content, contentOf('doc', 6000));
    await assertClean(group);
  }));

test("a read gets past damage to the heads of both a durable write's prepare and its commit", () =>
  inGroup(2, UNSCRUBBED, async (group, active) => {
    await group.docs.upsert('doc', contentOf('doc', 60), DURABLY);
    await group.settle();
    for (const record of layoutOf(active.dir).records.filter(({ key }) => key === 'doc'))
      rot(active.dir, ...PARTS.head(record));
    assert.equal((await group.docs.get('doc')).content, contentOf('doc', 60));
    await assertClean(group);
  }));

test('a compaction keeps the large value of a record whose damaged head is yet to be mended', () =>
  inGroup(2, UNSCRUBBED, async (group, active) => {
    const keys = range(12).map((number) => `doc-${number}`);
    for (const key of keys) await group.docs.upsert(key, contentOf(key, 6000));
    await checkpointAll(group);
    const { lastOf } = layoutOf(active.dir);
    const damaged = lastOf('doc-0');
    for (const key of keys.filter((each) => lastOf(each).vbucket !== damaged.vbucket))
      await group.docs.remove(key);
    rot(active.dir, ...PARTS.head(damaged));
    await group.bucket.compact();
    assert.equal((await group.docs.get('doc-0')).content, contentOf('doc-0', 6000));
    await assertClean(group);
  }));

test('a superseded record with a damaged head stays in the log until a copy that has it is back', () =>
  inGroup(2, UNSCRUBBED, async (group, active, replica) => {
    for (const size of [50, 60]) await group.docs.upsert('doc', contentOf('doc', size));
    await group.settle();
    await replica.stop();
    const first = layoutOf(active.dir).records.find(({ key }) => key === 'doc');
    rot(active.dir, ...PARTS.head(first));
    const { mender } = storeIn(active);
    let fetches = 0;
    mender.addDonor({ fetch: async () => void fetches++ });
    await mender.mendRecord(first);
    await eventually(() => fetches >= 3, 'the mender has tried again');
    replica.serve();
    await assertClean(group);
  }));

for (const [name, options] of [
  ['an overwritten record', {}],
  ['a prepare', DURABLY],
]) {
  for (const finder of ['scrubber', 'promotion']) {
    test(`a wrong byte in the head of ${name} that the other copy has compacted away costs nothing, if the ${finder} meets it`, () =>
      inGroup(
        2,
        { ...UNSCRUBBED, ...(finder === 'scrubber' && QUICK_SCRUB) },
        async (group, active, replica) => {
          const keys = range(40).map((number) => `doc-${number}`);
          for (const size of [50, 60])
            for (const key of keys) await group.docs.upsert(key, contentOf(key, size), options);
          await group.settle();
          await group.bucket.compact();
          const first = layoutOf(replica.dir).records.find(({ key }) => key === keys[0]);
          rot(replica.dir, first.name, first.offset + 14);
          if (finder === 'scrubber')
            await eventually(() => storeIn(replica).stats({}).scrub.mended > 0, 'it is mended');
          await active.stop();
          active.serve();
          await group.promote(replica);
          for (const key of keys)
            assert.equal((await group.docs.get(key)).content, contentOf(key, 60));
          assert.is((await group.docs.scan({ idsOnly: true })).length, keys.length);
          await assertClean(group);
        },
      ));
  }
}

for (const finder of ['checkpoint', 'scrubber']) {
  test(`a zeroed block of the log, which takes whole frames, is mended when the ${finder} meets it`, () =>
    inGroup(
      2,
      finder === 'scrubber' ? { ...QUIET, ...QUICK_SCRUB } : UNSCRUBBED,
      async (group, active) => {
        const keys = range(60).map((number) => `doc-${number}`);
        const write = (key) => group.docs.upsert(key, contentOf(key, 60), DURABLY);
        for (let at = 0; at < keys.length; at += 3)
          await Promise.all(keys.slice(at, at + 3).map(write));
        await group.settle();
        const fd = openSync(join(active.dir, layoutOf(active.dir).logs.at(-1)), 'r+');
        writeSync(fd, Buffer.alloc(4096), 0, 4096, 4096);
        closeSync(fd);
        if (finder === 'checkpoint') await checkpoint(group.bucket);
        await eventually(() => group.bucket.stats().log.checkpoints > 0, 'the log is retired');
        for (const key of keys)
          assert.equal((await group.docs.get(key)).content, contentOf(key, 60));
        await assertClean(group);
      },
    ));
}

test('a record of another history is not taken, although it has the same seqno', () =>
  inGroup(2, UNSCRUBBED, async (group, active, replica) => {
    await group.docs.upsert('doc', contentOf('doc', 60));
    await group.settle();
    const { vbucket, seqno } = layoutOf(active.dir).lastOf('doc');
    const log = storeIn(active).follower.version.failoverLogs[vbucket];
    const { mender } = storeIn(replica);
    const head = Buffer.alloc(0);
    assert.ok(await mender.give({ vbucket, seqno, log, head }));
    const parted = { ...log, uuids: [1, ...log.uuids], seqnos: [seqno - 1, ...log.seqnos] };
    assert.is(await mender.give({ vbucket, seqno, log: parted, head }), undefined);
  }));

test('a copy that has only the prepare of a write gives its value to the commit', () =>
  inGroup(3, UNSCRUBBED, async (group, active, keeper, other) => {
    await other.stop();
    let sent = 0;
    const disarm = onReaching(
      Failpoint.PeerSend,
      ({ message }) => message.records?.records.length > 0 && sent++ > 0,
    );
    await group.docs.upsert('doc', contentOf('doc', 60), DURABLY);
    await keeper.stop().finally(disarm);
    await group.bucket.compact();
    assert.equal(
      layoutOf(keeper.dir).records.map(({ kind }) => kind),
      [RecordKind.PreparedMutation],
    );
    rot(active.dir, ...PARTS.value(layoutOf(active.dir).lastOf('doc')));
    keeper.serve();
    await group.settle();
    other.serve();
    await group.settle();
    assert.equal((await group.docs.get('doc')).content, contentOf('doc', 60));
    await assertClean(group);
  }));

test('an older revision on a replica that is behind never stands in', () =>
  inGroup(2, UNSCRUBBED, async (group, active, replica) => {
    await group.docs.upsert('doc', contentOf('old', 60));
    await group.settle();
    await replica.stop();
    await group.docs.upsert('doc', contentOf('new', 60));
    rot(active.dir, ...PARTS.value(layoutOf(active.dir).lastOf('doc')));
    replica.serve();
    await group.settle();
    await rejects(group.docs.get('doc'), CorruptionError, 'CORRUPTION', 'bad value checksum');
    await eventually(() => !isWell(replica), 'the replica knows what it was sent');
    assert.not.ok(isWell(active));

    await group.docs.upsert('doc', 'replaced');
    await assertClean(group);
  }));

for (const place of ['log', 'segment']) {
  test(`a new replica is filled with the intact record, although the active copy's ${place} is damaged`, () =>
    inGroup(3, UNSCRUBBED, async (group, active, keeper, emptied) => {
      const keys = ['head', 'value'];
      for (const key of keys) await group.docs.upsert(key, contentOf(key, 6000));
      await (place === 'log' ? group.settle() : checkpointAll(group));
      await emptied.stop();
      rmSync(emptied.dir, { recursive: true });
      const { lastOf } = layoutOf(active.dir);
      for (const key of keys) rot(active.dir, ...PARTS[key](lastOf(key)));
      await eventually(() => group.bucket.stats().replicas[1].state === 'down', 'it is missed');
      emptied.serve();
      await group.settle();
      assert.equal(
        [active, keeper, emptied].map((copy) => storeIn(copy).stats({}).scrub.mended),
        [2, 0, 0],
      );
      await assertClean(group);
    }));
}

test('damage that is found while the other copy is down is mended when that is back', () =>
  inGroup(2, UNSCRUBBED, async (group, active, replica) => {
    await group.docs.upsert('doc', contentOf('doc', 60));
    await checkpointAll(group);
    await replica.stop();
    rot(active.dir, ...PARTS.value(layoutOf(active.dir).lastOf('doc')));
    await rejects(group.docs.get('doc'), CorruptionError, 'CORRUPTION', 'bad value checksum');
    assert.is(group.bucket.stats().health.state, 'degraded');
    replica.serve();
    await group.settle();
    await assertClean(group);
  }));

test('segments that are cut short or missing are filled again', () =>
  inGroup(2, { ...QUIET, ...QUICK_SCRUB }, async (group, active) => {
    const keys = range(40).map((number) => `doc-${number}`);
    for (const key of keys) await group.docs.upsert(key, contentOf(key, 60));
    await checkpointAll(group);
    const [cut, missing] = new Set(layoutOf(active.dir).records.map(({ name }) => name));
    truncateSync(join(active.dir, cut), 100);
    rmSync(join(active.dir, missing));
    for (const key of keys) assert.equal((await group.docs.get(key)).content, contentOf(key, 60));
    await assertClean(group);
  }));

test('with bytes flipped on each of three copies under load, every read is right and all three verify clean', () =>
  inGroup(3, { ...QUIET, maxLogBytes: 256 * 1024, ...QUICK_SCRUB }, async (group) => {
    const random = seeded(1);
    const keys = range(90).map((number) => `doc-${number}`);
    const sizeOf = (key) => (key.at(-1) % 2 === 0 ? 60 : 3000);
    const casOf = new Map();
    const write = async (key) =>
      casOf.set(key, (await group.docs.upsert(key, contentOf(key, sizeOf(key)), DURABLY)).cas);
    for (const key of keys.slice(0, 80)) await write(key);
    await checkpointAll(group);
    for (const key of keys.slice(80)) await write(key);
    await group.settle();
    await compactionsEnded(group);

    const victims = group.copies.map(({ dir }) => ({ dir, ...layoutOf(dir) }));
    for (const [index, key] of keys.entries()) {
      const { dir, lastOf } = victims[index % 3];
      rot(dir, ...random.pick(Object.values(PARTS))(lastOf(key)));
    }
    const roundsOf = (copy) => storeIn(copy).stats({}).scrub.rounds;
    const roundsBefore = group.copies.map(roundsOf);
    const isScrubbed = () =>
      group.copies.every((copy, at) => roundsOf(copy) > roundsBefore[at] + 1);
    // Half of the keys are never read, so only the scrubbers can find their damage.
    const readKeys = keys.filter((_, index) => index % 4 < 2);
    const work = async (worker) => {
      for (let turn = 0; turn < 150 || !isScrubbed(); turn++) {
        const key = random.pick(readKeys);
        const { content, cas } = await group.docs.get(key);
        assert.equal([content, cas], [contentOf(key, sizeOf(key)), casOf.get(key)]);
        await group.docs.upsert(`busy-${worker}-${turn % 8}`, noise(1000, turn), DURABLY);
      }
    };
    await Promise.all(range(4).map(work));
    for (const copy of group.copies) {
      assert.ok(storeIn(copy).stats({}).log.checkpoints > 1);
      await eventually(() => storeIn(copy).stats({}).scrub.mended >= 30, 'it has mended its share');
    }
    await assertClean(group);
  }));

test.run();
