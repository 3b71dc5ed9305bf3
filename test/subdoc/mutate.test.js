import { DurabilityLevel, LookupInSpec, MutateInSpec, StoreSemantics } from 'settledb';
import * as assert from 'uvu/assert';
import { checkpoint, inStore, range, storePath } from '../support/store.js';
import { lookUp, nested, RAW, refuses, storeSuite, textOf } from '../support/subdoc.js';

const test = storeSuite('mutateIn');
const { insert, upsert, replace, remove, increment, decrement } = MutateInSpec;
const { arrayAppend, arrayPrepend, arrayInsert, arrayAddUnique } = MutateInSpec;
const CREATE = { createPath: true };
const MULTI = { multi: true };
const UPSERT = { storeSemantics: StoreSemantics.Upsert };
const INSERT = { storeSemantics: StoreSemantics.Insert };
const deep = (levels) => JSON.parse(nested(levels));

/** The text before, the specs, and the text after or the error. */
const cases = [
  [
    '{"z":1.50,"n":12345678901234567890 }',
    insert('a', 1),
    '{"z":1.50,"n":12345678901234567890,"a":1 }',
  ],
  ['{ }', insert('a', null), '{"a":null }'],
  ['{"a":1}', insert('a', 2), 'PathExists'],
  ['{"\\u0061":1}', insert('a', 2), 'PathExists'],
  ['{}', insert('a.b', 1), 'PathNotFound'],
  ['{}', insert('a.`b.c`.q\\"', 1, CREATE), '{"a":{"b.c":{"q\\"":1}}}'],
  ['{}', insert('a[0].b', 1, CREATE), 'PathNotFound'],
  ['{"a":[]}', insert('a[0]', 1), 'PathInvalid'],
  ['{}', insert('', 1), 'InvalidArgument'],
  ['{ "a" : 1 , "b" : 2 }', upsert('a', 'é'), '{ "a" : "é" , "b" : 2 }'],
  ['{}', upsert('__proto__.x', 1, CREATE), '{"__proto__":{"x":1}}'],
  ['{"a":1}', upsert('a.b', 1, CREATE), 'PathMismatch'],
  ['[1]', upsert('[0]', 2), 'PathInvalid'],
  ['{}', upsert('a', undefined), 'InvalidArgument'],
  ['{}', upsert('a', '${Mutation.CAS}'), '{"a":"${Mutation.CAS}"}'],
  ['{}', upsert('a', '\ud800'), '{"a":"\\ud800"}'],
  ['not json', upsert('a', 1), 'DocumentNotJson'],
  ['not json', [upsert('', { a: 1 }), increment('a', 1)], '{"a":2}'],
  ['{"a":1}', replace('', [1]), '[1]'],
  ['[1, 2]', replace('[-1]', {}), '[1, {}]'],
  ['{}', replace('a', 1), 'PathNotFound'],
  ['{"a":1, "b":2, "c":3}', remove('a'), '{"b":2, "c":3}'],
  ['{"a":1, "b":2, "c":3}', remove('b'), '{"a":1, "c":3}'],
  ['{"a":1, "b":2, "c":3}', remove('c'), '{"a":1, "b":2}'],
  ['[ 1 ]', remove('[-1]'), '[  ]'],
  ['[]', remove('[-1]'), 'PathNotFound'],
  ['{}', [remove(''), upsert('a', 1)], 'InvalidArgument'],
  [' [1.0 ] ', arrayAppend('', [2, 3]), ' [1.0,[2,3] ] '],
  ['[[]]', arrayAppend('', [2, 3], MULTI), '[[],2,3]'],
  ['[]', arrayAppend('', [], MULTI), 'InvalidArgument'],
  ['{}', arrayAppend('a', 1), 'PathNotFound'],
  ['{}', arrayAppend('a.b', 1, CREATE), '{"a":{"b":[1]}}'],
  ['{}', arrayAppend('', 1), 'PathMismatch'],
  ['{"a":[ 3]}', arrayPrepend('a', [1, 2], MULTI), '{"a":[ 1,2,3]}'],
  ['[]', arrayPrepend('', 1), '[1]'],
  ['[1,4]', arrayInsert('[1]', [2, 3], MULTI), '[1,2,3,4]'],
  ['[1]', arrayInsert('[1]', 2), '[1,2]'],
  ['[1]', arrayInsert('[2]', 2), 'PathNotFound'],
  ['[1]', arrayInsert('[-1]', 2), 'PathInvalid'],
  ['{"a":[]}', arrayInsert('a', 2), 'PathInvalid'],
  ['[1]', arrayInsert('[0]', 2, CREATE), 'InvalidArgument'],
  ['[1.0,"1"]', arrayAddUnique('', 1), '[1.0,"1",1]'],
  ['[ 1 ,{}]', arrayAddUnique('', 1), 'PathExists'],
  ['[{},1]', arrayAddUnique('', 1), 'PathMismatch'],
  ['[]', arrayAddUnique('', {}), 'ValueInvalid'],
  ['[]', arrayAddUnique('', [1, 2], MULTI), 'ValueInvalid'],
  ['{}', decrement('n', 5), '{"n":-5}'],
  ['[9007199254740992]', increment('[0]', '1'), '[9007199254740993]'],
  ['{}', decrement('n', 2n ** 63n), '{"n":-9223372036854775808}'],
  ['[]', increment('[0]', 1), 'PathNotFound'],
  ['{}', increment('a.n', 1), 'PathNotFound'],
  ...[0, 1.5, NaN, 2n ** 63n, 1e30, 'x', undefined].map((delta) => [
    '{}',
    increment('n', delta),
    'DeltaInvalid',
  ]),
  ...['1.0', '1e3', '"1"', 'null'].map((text) => [
    `[${text}]`,
    increment('[0]', 1),
    'PathMismatch',
  ]),
  ['[9223372036854775808]', decrement('[0]', 1), 'NumberTooBig'],
  ['[9223372036854775807]', increment('[0]', 1), 'ValueInvalid'],
  ['[-9223372036854775808]', decrement('[0]', 1), 'ValueInvalid'],
  ['{}', upsert('a', deep(31)), nested(32)],
  ['{}', upsert('a', deep(32)), 'ValueTooDeep'],
  ['{"a":[]}', arrayAppend('a', deep(31)), 'ValueTooDeep'],
  [nested(33), upsert('z', 1), 'PathTooDeep'],
  ['{}', upsert(`a${'.a'.repeat(31)}`, 1, CREATE), 'PathTooBig'],
  ['{}', [insert('a', []), arrayAppend('a', 1), increment('a[0]', 1)], '{"a":[2]}'],
  ['{}', [upsert('a', 1), remove('b'), upsert('..', 1)], 'PathNotFound'],
  ['{}', [], 'InvalidArgument'],
  ['{}', Array(16).fill(increment('n', 1)), '{"n":16}'],
  ['{}', Array(17).fill(increment('n', 1)), 'InvalidArgument'],
  ['{}', LookupInSpec.get('a'), 'InvalidArgument'],
];

for (const [index, [before, specs, outcome]] of cases.entries()) {
  test(`case ${index}: ${before} gives ${outcome}`, async ({ docs, key }) => {
    const first = await docs.upsert(key, before, RAW);
    const call = docs.mutateIn(key, [specs].flat());
    const isRefused = /^[A-Z]/.test(outcome);
    await (isRefused ? refuses(call, outcome) : call);
    assert.is(await textOf(docs, key), isRefused ? before : outcome);
    assert.is((await docs.get(key)).rev, first.rev + (isRefused ? 0 : 1));
  });
}

test('the result has an entry for each spec, and an error names its spec', async ({
  docs,
  key,
}) => {
  await docs.upsert(key, '{"n":9007199254740992}', RAW);
  const { content, cas, token } = await docs.mutateIn(key, [upsert('a', 1), increment('n', 1)]);
  assert.equal(content, [{ value: undefined }, { value: 2 ** 53 }]);
  assert.is(content[1].exactValue, 2n ** 53n + 1n);
  assert.is(JSON.stringify(content), '[{},{"value":9007199254740992}]');
  const read = await docs.get(key);
  assert.equal([cas, token.toJSON().sequence_number], [read.cas, `${read.seqno}`]);
  const error = await refuses(
    docs.mutateIn(key, [remove('a'), remove('a')]),
    'PathNotFound',
    '"a"',
  );
  assert.is(error.specIndex, 1);
});

test('a spec keeps the value that it was built with, or refuses it then', async ({ docs, key }) => {
  const value = { n: 1 };
  const spec = upsert('a', value);
  value.n = value;
  await docs.mutateIn(key, [spec], UPSERT);
  assert.is(await textOf(docs, key), '{"a":{"n":1}}');
  assert.throws(
    () => upsert('a', value),
    (error) => error.code === 'ENCODING_FAILURE',
  );
  assert.throws(() => arrayAppend('a', 1, MULTI), /multi must be an array/);
});

const creations = [
  [[upsert('a.b', 1)], '{"a":{"b":1}}'],
  [[increment('a.n', 2)], '{"a":{"n":2}}'],
  [[arrayAppend('a', 1)], '{"a":[1]}'],
  [[arrayPrepend('', 1)], '[1]'],
  [[upsert('x', 1, { xattr: true }), arrayAddUnique('', 1)], '[1]'],
  [[upsert('x', 1, { xattr: true })], '{}'],
  [[replace('', 'text')], '"text"'],
];

for (const [index, [specs, text]] of creations.entries()) {
  test(`creation ${index} starts a document as ${text}`, async ({ docs, key }) => {
    await refuses(docs.mutateIn(key, specs), 'DocumentNotFound', key);
    for (const options of [UPSERT, INSERT, { upsertDocument: true }]) {
      assert.is((await docs.mutateIn(key, specs, options)).created, true);
      assert.equal([await textOf(docs, key), (await docs.get(key)).flags], [text, 0]);
      await refuses(docs.mutateIn(key, specs, INSERT), 'DocumentExists', key);
      await docs.mutateIn(key, [remove('')]);
    }
  });
}

test('store semantics refuse what contradicts them, and create nothing', async ({ docs, key }) => {
  const calls = [
    [replace('a', 1), UPSERT, 'StoreSemantics.Upsert'],
    [remove('a'), UPSERT, 'StoreSemantics.Upsert'],
    [arrayInsert('[0]', 1), UPSERT, 'StoreSemantics.Upsert'],
    [remove(''), INSERT, 'StoreSemantics.Insert'],
    [upsert('a', 1), { ...UPSERT, cas: '1' }, 'cas'],
    [upsert('a', 1), { ...INSERT, cas: '1' }, 'cas'],
    [upsert('a', 1), { storeSemantics: 'Upsert' }, 'storeSemantics must be'],
  ];
  for (const [spec, options, message] of calls) {
    await refuses(docs.mutateIn(key, [spec], options), 'InvalidArgument', message);
  }
  await refuses(docs.mutateIn(key, [remove('')], UPSERT), 'DocumentNotFound', key);
  await refuses(docs.mutateIn(key, [insert('a', 1), insert('a', 1)], UPSERT), 'PathExists');
  assert.is((await docs.exists(key)).exists, false);
  await docs.mutateIn(key, [arrayInsert('[0]', 1)], INSERT);
  assert.is(await textOf(docs, key), '[1]');
});

test('it checks the CAS, and the CAS of a lock ends the lock only on success', async ({
  docs,
  key,
}) => {
  const stale = await docs.upsert(key, {});
  const { cas } = await docs.mutateIn(key, [upsert('a', 1)], { cas: stale.cas });
  await refuses(docs.mutateIn(key, [upsert('a', 2)], { cas: stale.cas }), 'CasMismatch');
  const lock = await docs.getAndLock(key, 10);
  await refuses(docs.mutateIn(key, [remove('z')], { cas: lock.cas }), 'PathNotFound');
  await refuses(docs.mutateIn(key, [upsert('a', 2)], { cas }), 'DocumentLocked');
  await docs.mutateIn(key, [increment('a', 1)], { cas: lock.cas });
  await docs.mutateIn(key, [increment('a', 1)]);
  assert.is(await textOf(docs, key), '{"a":3}');
});

test('it sets or clears the expiry unless told to preserve it', async ({ docs, key }) => {
  const expiryAfter = async (options) => {
    await docs.mutateIn(key, [increment('n', 1)], { ...UPSERT, ...options });
    return (await docs.get(key, { withExpiry: true })).expiryTime;
  };
  const at = (seconds) => new Date(seconds * 1000);
  assert.is(await expiryAfter({ expiry: at(4e9), preserveExpiry: true }), 4e9);
  assert.is(await expiryAfter({ expiry: at(4.1e9), preserveExpiry: true }), 4e9);
  assert.is(await expiryAfter({ expiry: at(4.1e9) }), 4.1e9);
  assert.is(await expiryAfter({}), 0);
});

test('a body may grow to 20 MiB and no further', async ({ docs, key }) => {
  await docs.upsert(key, ['x'.repeat(20 * 2 ** 20 - 6)]);
  const { cas } = await docs.mutateIn(key, [arrayAppend('', 1)]);
  await refuses(docs.mutateIn(key, [arrayAppend('', 1)]), 'ValueTooLarge', '20 MiB');
  const result = await docs.lookupIn(key, [LookupInSpec.get('[-1]')]);
  assert.equal([result.cas, result.content[0].value], [cas, 1]);
});

test('concurrent edits of one document lose nothing', async ({ docs, key }) => {
  const edit = (index) =>
    docs.mutateIn(key, [increment('n', 1), arrayAppend('seen', index)], UPSERT);
  const results = await Promise.all(range(300).map(edit));
  assert.equal(
    results.map(({ content }) => content[0].value - 1),
    range(300),
  );
  assert.equal((await docs.get(key)).content, { n: 300, seen: range(300) });
});

test('edits at every durability level survive a reopen and a checkpoint', async () => {
  const dir = storePath();
  const levels = Object.values(DurabilityLevel).filter(Number.isInteger);
  const padding = 'compressible '.repeat(500);
  await inStore(dir, async (_bucket, docs) => {
    await docs.upsert('doc', { padding });
    for (const durabilityLevel of levels) {
      const specs = [
        arrayAppend('levels', durabilityLevel, CREATE),
        increment('n', 1, { xattr: true }),
      ];
      await docs.mutateIn('doc', specs, { durabilityLevel });
    }
    await refuses(docs.mutateIn('doc', [remove('padding'), remove('z')]), 'PathNotFound');
  });
  const check = async (bucket, docs) => {
    const specs = [LookupInSpec.get(''), LookupInSpec.get('n', { xattr: true })];
    assert.equal(await lookUp(docs, 'doc', specs), [{ padding, levels: [0, 1, 2, 3] }, 4]);
    await checkpoint(bucket);
  };
  await inStore(dir, check);
  await inStore(dir, check);
});

test.run();
