// The specs of one call share their walk over a long document, and give what they would one by one.
import { test } from 'uvu';
import * as assert from 'uvu/assert';
import { Items } from '../../dist/engine/subdoc/items.js';
import { lookUpAll, planLookups } from '../../dist/engine/subdoc/lookup.js';
import { mutate } from '../../dist/engine/subdoc/mutation.js';
import { planMutation } from '../../dist/engine/subdoc/mutation-plan.js';
import { noise, range } from '../support/store.js';

const viewOf = (body) => ({ body, isJson: true, xattrs: new Map(), flags: 0 });
const specOf = ([op, path, value = '']) => {
  const flags = { xattr: false, createPath: false, expandMacro: false };
  return { op, path, value: Buffer.from(value), ...flags };
};
const edited = (body, specs) =>
  mutate(viewOf(body), planMutation(specs.map(specOf), 'present'), { cas: '1', seqno: 1 }).value
    .body;
const found = (body, specs) => lookUpAll(viewOf(body), planLookups(specs.map(specOf)), 0);

const ROWS = 1500;
const rows = () =>
  range(ROWS).map((id) => ({ id, tags: ['a]', { b: '"}' }], text: 'x'.repeat(id % 40) }));
const DOCUMENT = {
  rows: rows(),
  byName: Object.fromEntries(range(4 * ROWS).map((id) => [`name${id}`, id])),
  nested: [rows(), 'y'.repeat(20_000), range(8 * ROWS), rows()],
  numbers: range(8 * ROWS),
  last: {},
};

/** Gives a spec whose path is often near one of the few places that `roll` has picked for the call. */
function specMaker(roll) {
  const pick = (choices) => choices[roll(choices.length)];
  const spots = [0, roll(ROWS), roll(ROWS), ROWS - 2];
  const index = () => pick(spots) + roll(3);
  const element = () => (roll(6) === 0 ? -1 : index());
  const value = () =>
    pick(['7', `${roll(20_000)}`, '"name"', '[[], {"id": 1}]', `"${'z'.repeat(70_000)}"`]);
  const array = () => pick(['rows', 'nested', 'nested[0]', 'nested[2]', 'nested[-1]', 'numbers']);
  const member = () =>
    pick([
      `byName.name${4 * index()}`,
      `rows[${element()}].id`,
      `nested[-1][${element()}].id`,
      `last.n${roll(3)}`,
      `top${roll(2)}`,
    ]);
  const item = () => pick([member(), member(), `${array()}[${element()}]`, `nested[${roll(4)}]`]);
  return {
    edit: () =>
      pick([
        () => ['upsert', member(), value()],
        () => ['counter', member(), '1000'],
        () => ['replace', item(), value()],
        () => ['remove', item()],
        () => [pick(['arrayAppend', 'arrayPrepend']), array(), `${value()},1`],
        () => ['arrayInsert', `${array()}[${index()}]`, `${value()},2`],
        () => ['arrayAddUnique', array(), `${roll(20_000)}`],
      ])(),
    lookup: () =>
      pick([
        ['get', item()],
        ['exists', item()],
        ['count', pick([array(), 'byName'])],
      ]),
  };
}

const outcomeOf = (work) => {
  try {
    return work();
  } catch (error) {
    return error;
  }
};

test('16 specs in one call give the bytes, or the error, that they give in 16 calls', () => {
  const texts = [
    JSON.stringify(DOCUMENT),
    JSON.stringify(DOCUMENT, null, 1).replaceAll('"name1', '"\\u006eame1'),
  ];
  for (const seed of range(Number(process.env.RUNS ?? 16))) {
    let throws = 0;
    const { edit, lookup } = specMaker(
      (limit) => noise(4, `${seed}/${throws++}`).readUInt32LE() % limit,
    );
    const original = Buffer.from(texts[seed % 2]);
    const specs = [];
    let expected = original;
    while (specs.length < 16) {
      const spec = edit();
      const next = outcomeOf(() => edited(expected, [spec]));
      if (next instanceof Error) {
        const { code, specIndex } = outcomeOf(() => edited(original, [...specs, spec]));
        assert.equal([code, specIndex], [next.code, specs.length], `seed ${seed}`);
      } else {
        specs.push(spec);
        expected = next;
      }
    }
    assert.ok(edited(original, specs).equals(expected), `seed ${seed}`);
    assert.is(`${original}`, texts[seed % 2]);
    const lookups = range(16).map(lookup);
    const oneByOne = lookups.map((spec) => `${found(expected, [spec])[0]}`);
    assert.equal(found(expected, lookups).map(String), oneByOne, `seed ${seed}`);
  }
});

/** The number of items that `work` steps onto, one by one. */
function stepsOf(work) {
  const { next } = Items.prototype;
  let steps = 0;
  Items.prototype.next = function (mayCross) {
    steps++;
    return next.call(this, mayCross);
  };
  try {
    work();
  } finally {
    Items.prototype.next = next;
  }
  return steps;
}

const ITEMS = 200_000;
const LONG = Buffer.from(
  JSON.stringify({
    list: range(ITEMS / 2).map((id) => `element number ${id}`),
    ...Object.fromEntries(range(ITEMS / 2).map((id) => [`name${id}`, { id }])),
  }),
);
const late = (index) => ITEMS / 2 - 1 - 1000 * index;

for (const [name, work, specAt, items] of [
  ['upserts of members', edited, (index) => ['upsert', `name${late(index)}.id`, '0'], ITEMS / 2],
  ['inserts of members', edited, (index) => ['insert', `new${index}`, '0'], ITEMS / 2],
  ['removals of elements', edited, (index) => ['remove', `list[${late(index)}]`], ITEMS / 2],
  ['removals of the last element', edited, () => ['remove', 'list[-1]'], ITEMS / 2],
  ['appends', edited, () => ['arrayAppend', 'list', '0'], ITEMS / 2],
  ['unique additions', edited, (index) => ['arrayAddUnique', 'list', `"n${index}"`], ITEMS / 2],
  [
    'lookups',
    found,
    (index) => (index % 2 ? ['count', 'list'] : ['get', `name${late(index)}`]),
    ITEMS,
  ],
]) {
  test(`16 ${name} walk the document about once`, () => {
    const walks = stepsOf(() => work(LONG, range(16).map(specAt))) / items;
    assert.ok(walks >= 1 && walks < 1.3, `${walks} walks`);
  });
}

test.run();
