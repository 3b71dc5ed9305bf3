import fc from 'fast-check';
import {
  IndexNotFoundError,
  InvalidArgumentError,
  RawJsonTranscoder,
  ValueTooLargeError,
} from 'settledb';
import { test } from 'uvu';
import * as assert from 'uvu/assert';
import { compareTuples } from '../../dist/test/harness/model/indexes.js';
import { checkpoint, inNewStore, range, rejects } from '../support/store.js';

const ids = async (rows) => (await rows).map(({ id }) => id).join(' ');

const withIndex = (on, documents, work) =>
  inNewStore(
    async (bucket, docs) => {
      const entries = Object.entries(documents);
      // Half are there before the index, and half come after it.
      for (const [at, [key, value]] of entries.entries()) if (at % 2) await docs.upsert(key, value);
      await docs.createIndex('i', { on });
      for (const [at, [key, value]] of entries.entries())
        if (!(at % 2)) await docs.upsert(key, value);
      await work(docs.index('i'), docs, bucket);
    },
    { vbuckets: 4 },
  );

test('values sort as null, false, true, numbers and strings, and then by key', () => {
  const values = [
    null,
    false,
    true,
    -1e300,
    -2,
    -0.5,
    0,
    1e-9,
    2,
    10,
    '',
    '\0',
    '\0\0',
    '\x01',
    '\x02',
    '10',
    '2',
    'a',
    'a\0',
    'ab',
    'é',
    '\ud800',
    '\ufffd',
    '😀',
  ];
  const documents = Object.fromEntries(values.map((v, at) => [`k${99 - at}`, { v }]));
  return withIndex('v', documents, async (index) => {
    assert.equal(
      (await index.find()).map(({ content }) => content.v),
      values,
    );
    for (const [at, value] of values.entries())
      assert.is(await ids(index.find(value)), `k${99 - at}`);
    assert.is(await ids(index.find(-0)), 'k93');
  });
});

test('a document has no entry if it lacks the first path, has an object there, or is not JSON', () =>
  withIndex(
    ['a.b', 'c'],
    {
      both: { a: { b: 1 }, c: 1 },
      laterMissing: { a: { b: 1 } },
      laterObject: { a: { b: 1 }, c: {} },
      firstMissing: { c: 1 },
      firstObject: { a: { b: {} } },
      firstList: { a: { b: [1] } },
      through: { a: [{ b: 1 }] },
      text: 'a',
      bytes: Buffer.from([0, 1]),
      nothing: null,
    },
    async (index) => {
      assert.is(await ids(index.find()), 'laterMissing laterObject both');
      assert.is(await ids(index.find([1, null])), 'laterMissing laterObject');
    },
  ));

test('paths have elements and quoted names, and never reach what a document only inherits', async () => {
  const document = { 'a.b': { '`': 1 }, list: [[5, 6], [7]], text: 'abc' };
  for (const [on, count] of [
    ['`a.b`.````', 1],
    ['list[0][1]', 1],
    ['list[][]', 3],
    ['list[2]', 0],
    ['list.length', 0],
    ['text.length', 0],
    ['constructor.name', 0],
  ])
    await withIndex(on, { document }, async (index) => assert.is(await index.count(), count, on));
});

test('an array gives one entry for each different element', () =>
  withIndex(
    ['kind', 'lines[].sku'],
    {
      a: { kind: 1, lines: [{ sku: 'x' }, { sku: 'y' }, { sku: 'x' }, {}] },
      b: { kind: 1, lines: [{ sku: 'y' }] },
      c: { kind: 1, lines: [] },
    },
    async (index, docs) => {
      assert.equal([await ids(index.find(1)), await ids(index.find([1, 'y']))], ['c a a b', 'a b']);
      await docs.upsert('a', { kind: 1, lines: [{ sku: 'y' }, { sku: 'z' }] });
      assert.equal(
        [await ids(index.find([1, 'x'])), await ids(index.find([1], { gt: 'x' }))],
        ['', 'a b a'],
      );
    },
  ));

test('a Date means its JSON text, and JSON that came as text is indexed too', () =>
  withIndex('at', { a: { at: new Date(1000) }, b: { at: new Date(3000) } }, async (index, docs) => {
    await docs.upsert('raw', '{ "at" : "1970-01-01T00:00:02.000Z" }', {
      transcoder: new RawJsonTranscoder(),
    });
    assert.is(await ids(index.find(undefined, { gt: new Date(1000) })), 'raw b');
    const row = await index.findOne(new Date(1000));
    assert.equal(row, {
      id: 'a',
      content: { at: '1970-01-01T00:00:01.000Z' },
      cas: (await docs.get('a')).cas,
      expiryTime: 0,
      cursor: row.cursor,
    });
    assert.is(await index.findOne('none'), undefined);
  }));

test('ranges, reverse order, pages and counts agree with a sorted list, in the log and in runs', async () => {
  const value = fc.constantFrom(null, true, -1, 0, 1.5, '', 'a', 'a\0', 'b');
  const rows = fc
    .sample(fc.tuple(value, value), { seed: 1, numRuns: 150 })
    .map((values, at) => [...values, `k${at}`]);
  const bound = fc.option(value, { nil: undefined, freq: 2 });
  const query = fc.record({
    key: fc.array(value, { maxLength: 1 }),
    low: bound,
    high: bound,
    lowName: fc.constantFrom('gt', 'gte'),
    highName: fc.constantFrom('lt', 'lte'),
    reverse: fc.boolean(),
    limit: fc.integer({ min: 3, max: 30 }),
  });
  await withIndex(
    ['x', 'y'],
    Object.fromEntries(rows.map(([x, y, key]) => [key, { x, y }])),
    async (index, _, bucket) => {
      rows.sort(compareTuples);
      const agrees = async ({ key, low, high, lowName, highName, reverse, limit }) => {
        const side = (row, limitValue) => compareTuples([row[key.length]], [limitValue]);
        const expected = rows
          .filter((row) => compareTuples(key, row) === 0)
          .filter(
            (row) =>
              low === undefined ||
              side(row, low) > 0 ||
              (lowName === 'gte' && side(row, low) === 0),
          )
          .filter(
            (row) =>
              high === undefined ||
              side(row, high) < 0 ||
              (highName === 'lte' && side(row, high) === 0),
          )
          .map((row) => row[2]);
        const [values, bounds] = [
          key.length ? key : undefined,
          { [lowName]: low, [highName]: high },
        ];
        const found = [];
        for (
          let page;
          (page = await index.find(values, {
            ...bounds,
            reverse,
            limit,
            after: found.at(-1)?.cursor,
          })).length > 0;
        )
          found.push(...page);
        assert.equal(
          found.map(({ id }) => id),
          reverse ? expected.toReversed() : expected,
        );
        assert.is(await index.count(values, bounds), expected.length);
      };
      await fc.assert(fc.asyncProperty(query, agrees), { seed: 2, numRuns: 100 });
      await checkpoint(bucket);
      await fc.assert(fc.asyncProperty(query, agrees), { seed: 3, numRuns: 100 });
    },
  );
});

test("a cursor from another read never leads outside this one's range", () =>
  withIndex('owner', { a: { owner: 1 }, b: { owner: 2 }, c: { owner: 3 } }, async (index) => {
    const [first, , last] = await index.find();
    assert.is(await ids(index.find(2, { after: first.cursor })), 'b');
    assert.is(await ids(index.find(1, { after: last.cursor, reverse: true })), 'a');
    assert.is(await ids(index.find(2, { after: last.cursor })), '');
  }));

test('a long value is indexed whole or refused, and never matches by its start', () =>
  withIndex('v[]', { long: { v: ['x'.repeat(1534)] } }, async (index, docs) => {
    await rejects(
      docs.upsert('longer', { v: ['x'.repeat(1535)] }),
      ValueTooLargeError,
      'VALUE_TOO_LARGE',
      '"longer" would have values of more than 1536 bytes in index "i"',
    );
    await rejects(
      docs.upsert('many', { v: range(1001) }),
      ValueTooLargeError,
      'VALUE_TOO_LARGE',
      'more than 1000 entries',
    );
    for (const [length, expected] of [
      [1533, ''],
      [1534, 'long'],
      [1535, ''],
      [100_000, ''],
    ])
      assert.is(await ids(index.find('x'.repeat(length))), expected);
    assert.is(await ids(index.find(undefined, { lt: 'x'.repeat(100_000) })), 'long');
    assert.is(await docs.count(), 1);
  }));

test("values are data, so a request's body finds nothing that it should not", () =>
  withIndex('email', { a: { email: 'a' } }, async (index, docs) => {
    for (const [call, message] of [
      [() => index.findOne({ $ne: null }), 'a value to find'],
      [() => index.findOne(undefined), 'needs a value'],
      [() => index.findOne([]), 'is empty'],
      [() => index.find([undefined]), 'a value to find'],
      [() => index.find(NaN), 'a value to find'],
      [() => index.find(new Date(NaN)), 'a value to find'],
      [() => index.find(['a', 'b']), 'has only email'],
      [() => index.find('a', { gt: 1 }), 'has only email'],
      [() => index.find(undefined, { gt: 1, gte: 1 }), 'at most one'],
      [() => index.find(undefined, { lt: {} }), 'lt or lte'],
      [() => index.find('a', { after: 'not a cursor' }), 'cursor'],
      [() => index.find('a', { limit: 0 }), 'limit'],
      [() => index.find('a', { offset: 1 }), 'no option "offset"'],
      [() => index.count('a', { limit: 1 }), 'no option "limit"'],
    ])
      await rejects(call().then(), InvalidArgumentError, 'INVALID_ARGUMENT', message);
    await rejects(
      docs.index('none').findOne('a'),
      IndexNotFoundError,
      'INDEX_NOT_FOUND',
      'no index "none"',
    );
  }));

test('an iteration fails if its index is dropped under it', () =>
  withIndex('n', { a: { n: 1 }, b: { n: 2 } }, async (index, docs) => {
    const rows = index.find()[Symbol.asyncIterator]();
    assert.is((await rows.next()).value.id, 'a');
    await docs.dropIndex('i');
    await rejects(rows.next(), IndexNotFoundError, 'INDEX_NOT_FOUND', '"i"');
  }));

test.run();
