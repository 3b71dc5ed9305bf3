// Numbers that JavaScript would round or respell keep their digits, or the call is refused.
import fc from 'fast-check';
import {
  DecodingFailureError,
  DefaultTranscoder,
  EncodingFailureError,
  PathNotFoundError,
  RawJsonTranscoder,
} from 'settledb';
import { suite } from 'uvu';
import * as assert from 'uvu/assert';
import { inNewStore } from '../support/store.js';
import { refused } from '../support/timed-store.js';

const test = suite('stored numbers');

const RAW = { transcoder: new RawJsonTranscoder() };
const ODD = '9007199254740993';
const EVEN = '9007199254740992';

/** `work` is given the collection, and functions that write and read the text of "a". */
const onText = (work) => () =>
  inNewStore(
    (_, docs) =>
      work(docs, {
        write: (text) => docs.upsert('a', text, RAW),
        read: async () => `${(await docs.get('a', RAW)).content}`,
      }),
    { vbuckets: 1 },
  );
const addOne = (content) => ({ ...content, n: content.n + 1 });

test(
  'update keeps the digits of every number that stays where it was',
  onText(async (docs, { write, read }) => {
    const numbers = [ODD, `-${ODD}`, '1.50', '1.0', '-0', '1E3', '1e-400', '0.10000000000000001'];
    for (const options of [{}, { transcoder: new DefaultTranscoder() }]) {
      for (const number of numbers) {
        const text = (n) => `{"id":${number},"n":${n},"__proto__":[{"x":${number}},"\\" 1.0\\\\"]}`;
        await write(text(1));
        await docs.update('a', addOne, options);
        assert.is(await read(), text(2));
      }
    }
  }),
);

test(
  'update keeps any number that JSON can hold, beside any string',
  onText(async (docs, { write, read }) => {
    const number = fc.stringMatching(/^-?[1-9]\d{0,25}(\.\d{1,25})?([eE][+-]?\d{1,2})?$/);
    const rows = fc.sample(fc.tuple(number, fc.string()), { seed: 7, numRuns: 200 });
    for (const [digits, string] of rows) {
      const text = (n) => `{"s":${JSON.stringify(string)},"list":[${digits}],"n":${n}}`;
      await write(text(0.25));
      await docs.update('a', addOne);
      assert.is(await read(), text(1.25));
    }
  }),
);

test(
  'update may overwrite or drop such a number, and move one that is not rounded',
  onText(async (docs, { write, read }) => {
    const rows = [
      [`{"id":${ODD},"n":1}`, ({ n }) => ({ id: 5, n }), '{"id":5,"n":1}'],
      [`{"id":${ODD},"n":1}`, ({ n }) => ({ n }), '{"n":1}'],
      ['[1.50, 2]', (list) => list.toReversed(), '[2,1.5]'],
      ['[1.50]', () => ({ length: 1 }), '{"length":1}'],
    ];
    for (const [before, change, after] of rows) {
      await write(before);
      await docs.update('a', change);
      assert.is(await read(), after);
    }
  }),
);

test(
  'update is refused if it would store a rounded number',
  onText(async (docs, { write, read }) => {
    const rows = [
      [`{"id":${ODD}}`, ({ id }) => ({ old: { id } }), `"old.id" may be the stored ${ODD}`],
      [`[1,${ODD}]`, (list) => list.slice(1), '"[0]"'],
      [`[${ODD},${EVEN}]`, (list) => list.slice(1), '"[0]"'],
      ['{"far":1e400,"n":1}', addOne, '"far" is Infinity'],
    ];
    for (const [text, change, message] of rows) {
      await write(text);
      await refused(docs.update('a', change), EncodingFailureError, message);
      assert.is(await read(), text);
    }
  }),
);

test(
  "update leaves the numbers to a transcoder of the caller's own",
  onText(async (docs, { write, read }) => {
    await write(ODD);
    await docs.update('a', (bytes) => `${BigInt(`${bytes}`) - 1n}`, RAW);
    assert.is(await read(), EVEN);
  }),
);

test(
  'a set and a list do not take a number for the one that it rounds to',
  onText(async (docs, { write, read }) => {
    const set = docs.set('a');
    await write(`[${ODD},1.0]`);
    assert.equal([await set.contains(Number(EVEN)), await set.contains(1)], [false, true]);
    await refused(set.remove(Number(EVEN)), PathNotFoundError);
    assert.is(await set.add(Number(EVEN)), true);
    assert.is(await docs.list('a').indexOf(Number(EVEN)), 2);
    await set.remove(Number(EVEN));
    assert.is(await read(), `[${ODD},1.0]`);
  }),
);

test(
  'pop leaves an item in its queue rather than round it',
  onText(async (docs, { write, read }) => {
    await write(`[{"id":${ODD}},{"price":1.50,"note":" ${ODD}"}]`);
    assert.equal(await docs.queue('a').pop(), { price: 1.5, note: ` ${ODD}` });
    await refused(docs.queue('a').pop({ throwIfMissing: false }), DecodingFailureError, ODD);
    assert.is(await read(), `[{"id":${ODD}}]`);
  }),
);

test.run();
