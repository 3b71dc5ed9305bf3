import { deepStrictEqual } from 'node:assert';
import { LookupInSpec, PathMismatchError } from 'settledb';
import * as assert from 'uvu/assert';
import { range } from '../support/store.js';
import { lookUp, nested, RAW, refuses, storeSuite } from '../support/subdoc.js';

const test = storeSuite('lookupIn and project');
const { get, exists, count } = LookupInSpec;

const TEXT = String.raw` { "a" : { "b" : [ 10 , [ 20 , 21 ] , { "c" : null } ] }, "a.b": 1, "x[0]": 2,
  "t${'`'}t": 3, "q\"": 4, "b\\": 5, "\u00e9": 6, "n\n": 7, "s/": 8, " ": 9, "0": 10, "€😀": 11,
  "__proto__": { "p": 12 }, "none": [ ], "twice": 13, "twice": 14 } `;

const paths = [
  ['a.b[0]', 10],
  ['a.b[1][1]', 21],
  ['a.b[-1].c', null],
  ['a.b[1][-1]', 21],
  ['`a.b`', 1],
  ['`x[0]`', 2],
  ['t``t', 3],
  ['`t``t`', 3],
  ['q\\"', 4],
  ['b\\\\', 5],
  ['é', 6],
  ['n\\n', 7],
  ['s/', 8],
  ['s\\/', 8],
  [' ', 9],
  ['0', 10],
  ['€😀', 11],
  ['__proto__.p', 12],
  ['twice', 13],
  ...[
    'b',
    'a.z.y',
    'a.b[3]',
    'none[-1]',
    'constructor',
    'a.__proto__',
    `none[${'9'.repeat(400)}]`,
  ].map((path) => [path, 'PathNotFoundError']),
  ...['[0]', 'a[0]', 'a.b.c', 'a.b.length', 'a.b[0].c', 'a.b[-1].c.d'].map((path) => [
    path,
    'PathMismatchError',
  ]),
  ...String.raw`. .a a. a..b a..[0] .[0] a.[ a[ a[] a[-2] a[-0] a[x] a[1.5] a[+1] a] a[0]b q" \u00e9 b\ \x`
    .split(' ')
    .concat('`a', 'n\n', '\ud800')
    .map((path) => [path, 'PathInvalidError']),
  [`z${'.z'.repeat(30)}`, 'PathNotFoundError'],
  [`z${'.z'.repeat(31)}`, 'PathTooBigError'],
  ['z'.repeat(1024), 'PathNotFoundError'],
];

test('a dot may come before an index', async ({ docs, key }) => {
  await docs.upsert(key, [{ a: [5, 6] }, [7, 8]]);
  assert.equal(await lookUp(docs, key, [get('[0].a.[0]'), get('[-1].[-1]')]), [5, 8]);
});

for (const [path, expected] of paths) {
  test(`path ${JSON.stringify(path.slice(0, 70))} gives ${expected}`, async ({ docs, key }) => {
    await docs.upsert(key, TEXT, RAW);
    assert.equal(await lookUp(docs, key, [get(path)]), [expected]);
  });
}

test('each entry has its own value or error, and the call has the CAS', async ({ docs, key }) => {
  const { cas } = await docs.upsert(key, { a: [1, 2], n: 1 });
  const specs = [
    get('a'),
    exists('a'),
    exists('z'),
    count('a'),
    count(''),
    count('n'),
    exists('n.x'),
  ];
  const result = await docs.lookupIn(key, specs);
  assert.is(result.cas, cas);
  assert.equal(
    result.content.map(({ value }) => value),
    [[1, 2], true, false, 2, 2, undefined, false],
  );
  assert.equal(
    result.content.slice(0, 5).map(({ error }) => error),
    Array(5).fill(null),
  );
  assert.instance(result.content[5].error, PathMismatchError);
  assert.match(
    result.content[6].error.message,
    '"n.x" needs an object where the document has a number',
  );
});

test('only the empty path reads a body that is not JSON, and it gives a copy', async ({
  docs,
  key,
}) => {
  await docs.upsert(key, Buffer.from('{"a":'));
  const [body, ...errors] = await lookUp(docs, key, [get(''), get('a'), exists('a'), count('')]);
  assert.equal(errors, Array(3).fill('DocumentNotJsonError'));
  body.fill(0);
  assert.equal(await lookUp(docs, key, [get('')]), [Buffer.from('{"a":')]);
});

test('the bytes decide what is JSON, and not the flags', async ({ docs, key }) => {
  await docs.upsert(key, '[{"a":1}]');
  assert.equal(await lookUp(docs, key, [get('[0].a'), get('')]), [1, [{ a: 1 }]]);
  await docs.upsert(key, 5);
  assert.equal(await lookUp(docs, key, [get(''), get('a'), count('')]), [
    5,
    'PathMismatchError',
    'PathMismatchError',
  ]);
});

test('32 levels can be read, and a search that meets a 33rd fails', async ({ docs, key }) => {
  const deepest = `a${'.a'.repeat(30)}`;
  await docs.upsert(key, nested(32), RAW);
  assert.equal(await lookUp(docs, key, [get(deepest), exists('z')]), [1, false]);
  await docs.upsert(key, `{"early":1,"a":${nested(32)},"late":2}`, RAW);
  assert.equal(await lookUp(docs, key, [get('early'), get('a'), get('late'), count(deepest)]), [
    1,
    ...Array(3).fill('PathTooDeepError'),
  ]);
  await docs.upsert(key, `${'['.repeat(100_000)}${']'.repeat(100_000)}`, RAW);
  assert.equal(await lookUp(docs, key, [get('[0]')]), ['PathTooDeepError']);
});

test('a locked document can be read, and shows neither of its CAS values', async ({
  docs,
  key,
}) => {
  const written = await docs.upsert(key, { a: 1 });
  const lock = await docs.getAndLock(key, 10);
  const looked = await docs.lookupIn(key, [get('a')]);
  const projected = await docs.get(key, { project: ['a'] });
  assert.equal([looked.content[0].value, projected.content], [1, { a: 1 }]);
  assert.is(new Set([written.cas, lock.cas, looked.cas, projected.cas]).size, 4);
});

test('a bad call is refused whole', async ({ docs, key }) => {
  await refuses(docs.lookupIn(key, [get('a')]), 'DocumentNotFound', key);
  await docs.upsert(key, { a: 1 });
  assert.equal(await lookUp(docs, key, Array(16).fill(get('a'))), Array(16).fill(1));
  const calls = [
    [[], 'from 1 to 16 specs, not 0'],
    [Array(17).fill(get('a')), 'from 1 to 16 specs, not 17'],
    [[get('é'.repeat(513))], 'at most 1024 bytes'],
    [[exists('')], 'exists needs a path'],
    [get('a'), 'specs must be an array'],
    [['a'], 'made by LookupInSpec'],
    [Array(1), 'made by LookupInSpec'],
  ];
  for (const [specs, message] of calls) {
    await refuses(docs.lookupIn(key, specs), 'InvalidArgument', message);
  }
  await refuses(docs.lookupIn('', [get('a')]), 'InvalidArgument', 'key');
  assert.throws(() => get(5), /a path must be a string/);
});

const ORDER = {
  id: 7,
  to: { city: 'Quito', zip: '1701' },
  lines: [
    { n: 1, m: 2 },
    { n: 3, m: 4 },
  ],
};
const projections = [
  [['id', 'to.city'], { id: 7, to: { city: 'Quito' } }],
  ['to.zip', { to: { zip: '1701' } }],
  [['to.city', 'to', 'to.zip'], { to: ORDER.to }],
  [['lines[0].n', 'lines[-1].m'], { lines: [{ n: 1 }, { m: 4 }] }],
  [['lines[1].n'], { lines: Object.assign([], { 1: { n: 3 } }) }],
  [['id', 'absent', 'id.x', 'a..b', 'lines.length', 'to.constructor'], { id: 7 }],
  [['absent'], null],
  [['id', ''], ORDER],
];

for (const [project, expected] of projections) {
  test(`project ${JSON.stringify(project)}, alone and among many`, async ({ docs, key }) => {
    await docs.upsert(key, ORDER);
    deepStrictEqual((await docs.get(key, { project })).content, expected);
    const many = [project, range(20).map((index) => `z${index}`)].flat();
    deepStrictEqual((await docs.get(key, { project: many })).content, expected);
  });
}

test('a projection has the metadata of a get, and takes its options', async ({ docs, key }) => {
  assert.is(await docs.get(key, { project: ['a'], throwIfMissing: false }), undefined);
  await refuses(docs.get(key, { project: ['a'] }), 'DocumentNotFound', key);
  await docs.upsert(key, { a: 1 }, { expiry: 100 });
  for (const withExpiry of [true, false]) {
    assert.equal(
      await docs.get(key, { project: ['a'], withExpiry }),
      await docs.get(key, { withExpiry }),
    );
  }
  for (const project of [[], [1], null]) {
    await refuses(docs.get(key, { project }), 'InvalidArgument', 'project must be');
  }
  await docs.upsert(key, 'words');
  assert.is((await docs.get(key, { project: ['a'] })).content, null);
});

test('__proto__ is projected as a member', async ({ docs, key }) => {
  const text = '{"__proto__":{"polluted":1},"constructor":{"prototype":{"polluted":2}}}';
  await docs.upsert(key, text, RAW);
  const project = ['__proto__.polluted', 'constructor.prototype.polluted'];
  const { content } = await docs.get(key, { project });
  assert.is(JSON.stringify(content), text);
  assert.is(content.polluted, undefined);
});

test.run();
