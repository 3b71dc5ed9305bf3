import * as assert from 'uvu/assert';
import { nested } from '../../support/subdoc.js';

const XATTR = { xattr: true };
const CREATE = { createPath: true };
const MULTI = { multi: true };
const LATER = new Date('2100-01-01');

export default function (test, { sdk, docs, differs, refuses, contentOf, expiryOf }) {
  const [get, exists, count] = ['get', 'exists', 'count'].map((op) =>
    sdk.LookupInSpec[op].bind(sdk.LookupInSpec),
  );
  const spec = sdk.MutateInSpec;
  const { StoreSemantics } = sdk;
  const asText = {
    transcoder: { encode: (text) => [Buffer.from(text), 0x0200_0000], decode: String },
  };
  const lookUp = async (key, specs, options) =>
    (await docs.lookupIn(key, specs, options)).content.map(({ error, value }) =>
      error ? error.constructor.name : value,
    );

  test('each path of a lookup has its own value or error', async (key) => {
    const body = { a: { b: [10, { c: null }] }, 'x.y': 'é' };
    await docs.upsert(key, body);
    const rows = [
      [get('a.b[0]'), 10],
      [get('a.b[-1].c'), null],
      [get('`x.y`'), 'é'],
      [get(''), body],
      [count('a.b'), 2],
      [exists('a.b'), true],
      [exists('z'), false],
      [get('z'), 'PathNotFoundError'],
      [get('a[0]'), 'PathMismatchError'],
      [count('a.b[0]'), 'PathMismatchError'],
      [get('a..b'), 'PathInvalidError'],
      [get(`z${'.z'.repeat(31)}`), 'PathTooBigError'],
    ];
    assert.equal(
      await lookUp(
        key,
        rows.map(([each]) => each),
      ),
      rows.map(([, value]) => value),
    );
    await refuses(docs.lookupIn(key, Array(17).fill(get('a'))), 'InvalidArgument');
    await refuses(docs.lookupIn(key, [get('z'.repeat(1025))]), 'InvalidArgument');
    await docs.upsert(key, 'not JSON');
    assert.equal(await lookUp(key, [get('a')]), ['DocumentNotJsonError']);
  });

  test('a projection rebuilds the nesting, from few paths or many', async (key) => {
    await docs.upsert(key, { a: { b: 1, c: 2 }, d: 3 });
    const projected = async (...others) =>
      (await docs.get(key, { project: ['a.b', 'd', 'missing', ...others] })).content;
    const found = { a: { b: 1 }, d: 3 };
    assert.equal(await projected(), found);
    assert.equal(
      await projected(...Array(14).fill('d')),
      differs('`project` with over 16 paths', {
        embedded: found,
        served: { ...found, missing: undefined },
      }),
    );
  });

  /** The text before, the specs, and the text after or the error. */
  const edits = [
    ['{"n":12345678901234567890 }', spec.insert('a', 1), '{"n":12345678901234567890,"a":1 }'],
    ['{"a":1}', spec.insert('a', 2), 'PathExists'],
    ['{}', spec.upsert('a.b', 1), 'PathNotFound'],
    ['{}', spec.upsert('a.b', 'é', CREATE), '{"a":{"b":"é"}}'],
    ['{"a":1}', spec.upsert('a.b', 1, CREATE), 'PathMismatch'],
    ['[1]', spec.upsert('[0]', 2), 'PathInvalid'],
    ['not json', spec.upsert('a', 1), 'DocumentNotJson'],
    ['not json', [spec.upsert('', { a: 1 }), spec.increment('a', 1)], '{"a":2}'],
    ['{"a":1}', spec.replace('', [1]), '[1]'],
    ['[1, 2]', spec.replace('[-1]', {}), '[1, {}]'],
    ['{"a":1, "b":2}', spec.remove('a'), '{"b":2}'],
    ['{}', [spec.remove(''), spec.upsert('a', 1)], 'InvalidArgument'],
    ['[1]', spec.arrayAppend('', [2, 3]), '[1,[2,3]]'],
    ['{}', spec.arrayAppend('a', [2, 3], { ...MULTI, ...CREATE }), '{"a":[2,3]}'],
    ['[3]', spec.arrayPrepend('', [1, 2], MULTI), '[1,2,3]'],
    ['[1,4]', spec.arrayInsert('[1]', [2, 3], MULTI), '[1,2,3,4]'],
    ['[1.0]', spec.arrayAddUnique('', 1), '[1.0,1]'],
    ['[1]', spec.arrayAddUnique('', 1), 'PathExists'],
    ['[]', spec.arrayAddUnique('', {}), 'ValueInvalid'],
    ['{}', spec.decrement('n', 5), '{"n":-5}'],
    ['{}', spec.increment('n', 0), 'DeltaInvalid'],
    ['[9223372036854775808]', spec.decrement('[0]', 1), 'NumberTooBig'],
    ['[9223372036854775807]', spec.increment('[0]', 1), 'ValueInvalid'],
    ['{}', spec.upsert('a', JSON.parse(nested(32))), 'ValueTooDeep'],
    [nested(33), spec.upsert('z', 1), 'PathTooDeep'],
    ['{}', spec.upsert(`a${'.a'.repeat(31)}`, 1, CREATE), 'PathTooBig'],
    ['{}', [spec.upsert('a', 1), spec.remove('b')], 'PathNotFound'],
    ['{}', Array(16).fill(spec.increment('n', 1)), '{"n":16}'],
    ['{}', Array(17).fill(spec.increment('n', 1)), 'InvalidArgument'],
  ];
  for (const [index, [before, specs, outcome]] of edits.entries()) {
    test(`edit ${index}: ${before.slice(0, 30)} gives ${outcome}`, async (key) => {
      await docs.upsert(key, before, asText);
      const call = docs.mutateIn(key, [specs].flat());
      const isRefused = /^[A-Z]/.test(outcome);
      await (isRefused ? refuses(call, outcome) : call);
      assert.is((await docs.get(key, asText)).content, isRefused ? before : outcome);
    });
  }

  test("results keep the caller's order, though xattrs go first", async (key) => {
    await docs.upsert(key, { n: 1 });
    const specs = [
      spec.increment('n', 1),
      spec.upsert('a', 1),
      spec.increment('x.n', 7, { ...XATTR, ...CREATE }),
    ];
    const { content } = await docs.mutateIn(key, specs);
    assert.equal(
      content.map(({ value }) => value),
      [2, undefined, 7],
    );
    assert.equal(await lookUp(key, [get('n'), get('x', XATTR)]), [2, { n: 7 }]);
    assert.equal(await contentOf(key), { n: 2, a: 1 });
    const error = await docs.mutateIn(key, [spec.remove('a'), spec.remove('a')]).catch((e) => e);
    assert.equal(
      [error.code, error.specIndex],
      differs('Errors', { embedded: ['PATH_NOT_FOUND', 1], served: [undefined, undefined] }),
    );
  });

  test('store semantics, the CAS and the expiry of a mutation', async (key) => {
    const mutate = (options) => docs.mutateIn(key, [spec.increment('a.n', 1)], options);
    await refuses(mutate(), 'DocumentNotFound');
    const { cas } = await mutate({ storeSemantics: StoreSemantics.Insert, expiry: LATER });
    await refuses(mutate({ storeSemantics: StoreSemantics.Insert }), 'DocumentExists');
    await refuses(mutate({ storeSemantics: StoreSemantics.Upsert, cas }), 'InvalidArgument');
    await mutate({ cas, preserveExpiry: true });
    await refuses(mutate({ cas }), 'CasMismatch');
    assert.is(await expiryOf(key), LATER.getTime() / 1000);
    await mutate({ storeSemantics: StoreSemantics.Upsert });
    assert.equal([await contentOf(key), await expiryOf(key)], [{ a: { n: 3 } }, 0]);
    await docs.mutateIn(key, [spec.remove('')]);
    assert.is((await docs.exists(key)).exists, false);
  });

  test('macros and virtual xattrs describe the revision', async (key) => {
    await docs.upsert(key, { n: 1 });
    const { cas, token } = await docs.mutateIn(key, [spec.upsert('seq', sdk.MutateInMacro.SeqNo)]);
    const [stored, document, names] = await lookUp(key, [
      get('seq', XATTR),
      get(sdk.LookupInMacro.Document),
      get('$XTOC', XATTR),
    ]);
    const { sequence_number, partition_uuid } = token.toJSON();
    assert.equal(
      [stored, document.CAS, document.vbucket_uuid].map((hex) => `${BigInt(hex)}`),
      [sequence_number, `${cas}`, partition_uuid],
    );
    assert.equal([names, document.value_bytes], [['seq'], 7]);
    await refuses(docs.lookupIn(key, [get('$nothing', XATTR)]), 'InvalidArgument');
    await refuses(docs.mutateIn(key, [spec.upsert('$document.a', 1, XATTR)]), 'InvalidArgument');
  });

  test('xattrs outlive a write, and system xattrs a removal', async (key) => {
    await docs.upsert(key, {});
    await docs.mutateIn(key, [spec.upsert('user', 1, XATTR), spec.upsert('_system', 2, XATTR)]);
    await docs.upsert(key, Buffer.of(0xff));
    const specs = [get('user', XATTR), get('_system', XATTR)];
    assert.equal(await lookUp(key, specs), [1, 2]);
    await docs.remove(key);
    await refuses(docs.lookupIn(key, specs), 'DocumentNotFound');
    const deleted = { accessDeleted: true };
    assert.equal(await lookUp(key, specs, deleted), ['PathNotFoundError', 2]);
    assert.equal(await lookUp(key, [get(sdk.LookupInMacro.IsDeleted)], deleted), [true]);
  });

  test('a list, a map, a set and a queue', async (key) => {
    const [list, map, set, queue] = ['list', 'map', 'set', 'queue'].map((kind) =>
      docs[kind](`${key}-${kind}`),
    );
    for (const item of ['a', 'b', 'c']) {
      await Promise.all([list.push(item), map.set(item, 1), set.add(item), queue.push(item)]);
    }
    await Promise.all([list.removeAt(0), map.remove('a'), set.remove('a')]);
    assert.equal([await queue.pop(), await set.add('b'), await list.getAt(-1)], ['a', false, 'c']);
    for (const rest of [list.getAll(), map.keys(), set.values()])
      assert.equal(await rest, ['b', 'c']);
    assert.is(await queue.size(), 2);
    await map.set('x.y', 1);
    assert.equal(await map.keys(), [
      'b',
      'c',
      differs('Data structures', { embedded: 'x.y', served: 'x' }),
    ]);
  });
}
