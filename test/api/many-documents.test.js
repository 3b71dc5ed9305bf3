import { CollectionNotFoundError, InvalidArgumentError, RawStringTranscoder } from 'settledb';
import { test } from 'uvu';
import * as assert from 'uvu/assert';
import { onMachine, pass } from '../support/simulated.js';
import { inNewStore, range, rejects } from '../support/store.js';

const withKeys = (keys, work) =>
  inNewStore(async (bucket, docs) => {
    await Promise.all(keys.map((key) => docs.upsert(key, key)));
    await work(docs, bucket);
  });
const ids = async (rows) => (await rows).map(({ id }) => id).join(' ');

test('getMany keeps the order and the repeats of its keys, with undefined for a missing one', () =>
  withKeys(['a', 'b'], async (docs) => {
    const results = await docs.getMany(['b', 'none', 'a', 'b'], {
      withExpiry: true,
      transcoder: new RawStringTranscoder(),
    });
    assert.equal(
      results.map((each) => each?.content),
      ['b', undefined, 'a', 'b'],
    );
    assert.equal(results[0], await docs.get('b', { withExpiry: true }));
    assert.equal(await docs.getMany([]), []);
  }));

test('getMany and count never see half of a batch, even on a cold disk', () =>
  onMachine(async (machine) => {
    const bucket = await machine.open({ vbuckets: 4, cacheBytes: 0 });
    const docs = bucket.defaultCollection();
    const keys = range(150).map((id) => `k${id}`);
    const write = (round) => {
      const batch = bucket.batch().insert(docs, `${round % 2 ? 'turn:a' : 'turn:z'}`, 1);
      if (round > 0) batch.remove(docs, round % 2 ? 'turn:z' : 'turn:a');
      return keys.reduce((all, key) => all.upsert(docs, key, round), batch).commit();
    };
    await write(0);
    machine.disk.isCold = true;
    let isWriting = true;
    const writing = (async () => {
      for (let round = 1; round < 20; round++) await write(round).then(() => pass(machine, 1));
      isWriting = false;
    })();
    while (isWriting) {
      assert.is(new Set((await docs.getMany(keys)).map(({ content }) => content)).size, 1);
      assert.is(await docs.count({ prefix: 'turn:' }), 1);
      await pass(machine, 0.3);
    }
    await writing;
    await bucket.close();
  }));

test('scan takes nothing, or a plain object with a prefix and a key to go on after', () =>
  withKeys(['a', 'b1', 'b2', 'b3', 'c'], async (docs) => {
    for (const [options, expected] of [
      [undefined, 'a b1 b2 b3 c'],
      [{ prefix: 'b', limit: 2 }, 'b1 b2'],
      [{ prefix: 'b', after: 'b1' }, 'b2 b3'],
      [{ prefix: 'b', after: 'a' }, 'b1 b2 b3'],
      [{ prefix: 'b', after: 'c' }, ''],
      [{ prefix: 'b', after: 'b3', reverse: true }, 'b2 b1'],
      [{ prefix: 'b', after: 'z', reverse: true, idsOnly: true }, 'b3 b2 b1'],
      [{ after: 'b3' }, 'c'],
    ])
      assert.is(await ids(docs.scan(options)), expected, JSON.stringify(options));
  }));

test('count and removeAll take all documents, or those with a prefix', () =>
  withKeys([...range(2500).map((id) => `s:${id}`), 'r', 't'], async (docs) => {
    assert.equal([await docs.count(), await docs.count({ prefix: 's:1' })], [2502, 1111]);
    assert.equal(
      [await docs.removeAll({ prefix: 's:' }), await docs.removeAll({ prefix: 's:' })],
      [2500, 0],
    );
    assert.is(await ids(docs.scan()), 'r t');
    assert.equal([await docs.removeAll(), await docs.count()], [2, 0]);
  }));

test('bad input is refused and removes nothing', () =>
  withKeys(['a'], async (docs, bucket) => {
    for (const [call, message] of [
      [() => docs.getMany('a'), 'a list'],
      [() => docs.getMany(['a', 7]), 'must be a string'],
      [() => docs.count({ prefix: 7 }), 'the prefix'],
      [() => docs.count('a'), 'options'],
      [() => docs.removeAll({ prefix: undefined }), 'would remove every document'],
      [() => docs.removeAll({ prefix: null }), 'the prefix'],
      [() => docs.removeAll({ prefx: 'b' }), 'did you mean prefix'],
      [() => docs.removeAll(null), 'options'],
      [() => docs.removeAll('b'), 'options'],
      [() => docs.removeAll(['b']), 'options'],
      [() => docs.scan({ prefx: 'b' }).then(), 'did you mean prefix'],
      [() => docs.scan({ prefix: 'b' }, { limit: 1 }).then(), 'same object'],
    ])
      await rejects(call(), InvalidArgumentError, 'INVALID_ARGUMENT', message);
    for (const call of ['count', 'removeAll'])
      await rejects(
        bucket.collection('none')[call](),
        CollectionNotFoundError,
        'COLLECTION_NOT_FOUND',
        'none',
      );
    assert.is(await docs.count(), 1);
  }));

test.run();
