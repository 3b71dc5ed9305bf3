// However a record holds its body, every reader gets what JSON text would have given.
import { deepStrictEqual } from 'node:assert';
import {
  Datatype,
  EncodingFailureError,
  LookupInSpec,
  MutateInSpec,
  PrefixScan,
  RangeScan,
  RawJsonTranscoder,
  ValueTooLargeError,
} from 'settledb';
import { suite } from 'uvu';
import * as assert from 'uvu/assert';
import { outputOf, program } from '../support/child.js';
import { succeeds } from '../support/cli-in-process.js';
import { seeded } from '../support/seeded.js';
import { inNewStore, inStore, noise, range, rejects, storePath } from '../support/store.js';
import { QUICK_TRAINING, train } from '../support/stored-files.js';
import { frame, onServer } from '../support/wire-client.js';

const test = suite('encoding');

const RAW = { transcoder: new RawJsonTranscoder() };
const SHAPES = [
  ['customerName', 'shippingAddress', 'orderedItems'],
  ['2', '10', 'b', 'a'],
  ['constructor', 'toString', 'é"\n', ''],
  [],
];
const NAMES = [...SHAPES.flat(), '__proto__', '0', '-1', '4294967295', '\ud800', 'length'];
const NUMBERS = [0, -0, 1, 63, 64, -1, 0.1, 0.07, -1.005, 1e-6, 1e-7, 0.1 + 0.2, 5e-324, 1e21];
const EDGES = [31, 32, 47, 48, 49, 53].flatMap((bits) => [2 ** bits - 1, 2 ** bits, -(2 ** bits)]);
const TEXTS = ['', 'a', 'é', '😀', '\ud83d', '\ude00', '\0"\\', '\ufeff', '\ufffd', 'x'.repeat(64)];

const objectOf = (names, make) => Object.fromEntries(names.map((name) => [name, make()]));
const usual = (n) => ({
  customerName: `customer ${n}`,
  shippingAddress: objectOf(SHAPES[1], () => n),
  orderedItems: [objectOf(SHAPES[2], () => 'a text that recurs'), {}],
});

class Point {
  x = 1;
}

/** Each is made anew, since some have state. */
const ODDITIES = [
  () => undefined,
  () => () => 1,
  () => new Date(1e12),
  () => Object.assign(new Date(0), { toJSON: () => ({ custom: true }) }),
  () => ({ toJSON: (name) => `under ${name}` }),
  () => ({ toJSON: 5 }),
  () => Object.assign([1], { toJSON: () => 'an array no more' }),
  () => Object.assign([1], { extra: 2 }),
  () => Object.assign([], { 3: 'after holes' }),
  () => new Point(),
  () => Object.assign(Object.create(null), { a: 1 }),
  () => Object.assign(Object.create({ inherited: 1 }), { own: 2 }),
  () => Object.defineProperty({ [Symbol('s')]: 1 }, 'hidden', { value: 1 }),
  () => [new Number(1), new String('s'), new Boolean(false)],
  () => Buffer.from('bytes'),
  () => Object.defineProperty(usual(1), 'customerName', { get: () => 'from a getter' }),
  () => new Proxy(usual(2), {}),
  () => new Proxy([1, 2], {}),
  () => new Proxy({ b: 1, 2: 2 }, { ownKeys: () => ['b', '2'] }),
  () =>
    new Proxy(
      objectOf(SHAPES[1], () => 1),
      { ownKeys: () => ['10', '2', 'b', 'a'] },
    ),
];

function randomValue(random, depth = 0) {
  const child = () => randomValue(random, depth + 1);
  const kind = depth === 0 ? 5 + random.below(4) : random.below(depth > 3 ? 5 : 9);
  if (kind === 0) return random.pick([...NUMBERS, ...EDGES]);
  if (kind === 1) return (random.below(2e6) - 1e6) / random.pick([1, 100, 1000, 1e6, 7]);
  if (kind === 2) return random.pick(TEXTS) + random.pick(['', '', ...TEXTS.slice(0, 4)]);
  if (kind === 3) return random.pick([null, true, false, 'plain', 'a text that recurs']);
  if (kind === 4) return random.below(4) === 0 ? random.pick(ODDITIES)() : random.below(100);
  if (kind === 5) return range(random.pick([0, 1, 2, depth < 2 ? 16 : 3])).map(child);
  if (kind === 6)
    return objectOf(
      range(random.below(4)).map(() => random.pick(NAMES)),
      child,
    );
  return objectOf(random.pick(SHAPES), child);
}

const nested = (depth) => range(depth).reduce((inner, n) => (n % 2 ? [inner] : { a: inner }), 1);

function allValues() {
  const random = seeded(1);
  return [
    ...range(400).map(() => randomValue(random)),
    ...ODDITIES.map((make) => ({ ...usual(3), orderedItems: make() })),
    ...[63, 64, 65, 500].map(nested),
    // On each side of the lengths at which a value lies apart, and at which each coding gives up.
    ...[2000, 2100, 16_300, 16_400, 32_740, 32_760, 32_770, 70_000].flatMap((length) => [
      [noise(length).toString('base64').slice(0, length)],
      ['é'.repeat(length / 2)],
    ]),
    ...[3000, 40_000].map((count) => range(count).map((n) => n / 7)),
    objectOf(
      range(1000).map((n) => `user-${n}`),
      () => usual(4).shippingAddress,
    ),
    ['\ud83d', '\ude00'],
    new Date(0),
    null,
  ];
}

const keyOf = (index) => `value:${`${index}`.padStart(4, '0')}`;

/** It also compares prototypes, the sign of zero, and the order of names. */
function assertSame(content, text) {
  deepStrictEqual(content, JSON.parse(text));
  assert.is(JSON.stringify(content), JSON.stringify(JSON.parse(text)));
}

for (const hasCodebook of [false, true]) {
  const when = hasCodebook ? 'with a codebook' : 'before there is a codebook';

  const prepare = async (bucket, docs, dir) => hasCodebook && train(bucket, docs, dir, usual);

  test(`${when}, every reader gets what JSON makes of a value`, async () => {
    const dir = storePath();
    const values = allValues();
    const texts = values.map((value) => JSON.stringify(value));
    const check = async (bucket, docs) => {
      for (const [index, text] of texts.entries()) {
        const key = keyOf(index);
        const { content, datatype, flags } = await docs.get(key);
        assertSame(content, text);
        assert.is(flags, 0x0200_0000);
        assert.is(datatype & ~Datatype.Snappy, Datatype.Json);
        if (Buffer.byteLength(text) < 1024) assert.is(datatype, Datatype.Json);
        assert.is(`${(await docs.get(key, RAW)).content}`, text);
        const size = LookupInSpec.get('$document.value_bytes', { xattr: true });
        const paths = await docs.lookupIn(key, [size, LookupInSpec.get('')]);
        assert.is(paths.content[0].value, Buffer.byteLength(text));
        assertSame(paths.content[1].value, text);
      }
      const scanned = await docs.scan(new PrefixScan('value:'));
      texts.forEach((text, index) => assertSame(scanned[index].content, text));
      const fed = [];
      for await (const { key, content } of bucket.changes(RAW))
        if (key.startsWith('value:')) fed.push(`${content}`);
      assert.equal(fed, texts);
    };
    const write = async (bucket, docs) => {
      await prepare(bucket, docs, dir);
      // A batch is staged in one step, so no codebook can appear half way through it.
      const batch = bucket.batch();
      values.forEach((value, index) => batch.insert(docs, keyOf(index), value));
      await batch.commit();
      await check(bucket, docs);
      await bucket.compact();
    };
    await inStore(dir, write, QUICK_TRAINING);
    await inStore(dir, check);
    const exported = await succeeds(['export', dir]);
    for (const text of texts) assert.ok(exported.includes(`:${text}`), text.slice(0, 200));
  });

  test(`${when}, what JSON cannot hold is refused`, () =>
    inNewStore(async (bucket, docs, dir) => {
      await prepare(bucket, docs, dir);
      const cycle = usual(1);
      cycle.orderedItems.push(cycle);
      const fails = Object.defineProperty(usual(1), 'customerName', { get: assert.unreachable });
      const parts = [NaN, -Infinity, 1n, Symbol('s'), new Map(), new Date(NaN), cycle, fails];
      for (const orderedItems of [...parts, nested(100_000)]) {
        const write = docs.upsert('a', { ...usual(1), orderedItems });
        await rejects(write, EncodingFailureError, 'ENCODING_FAILURE', 'JSON');
      }
      assert.not((await docs.exists('a')).exists);
    }, QUICK_TRAINING));

  test(`${when}, datatype says that a long text is compressed`, () =>
    inNewStore(async (bucket, docs, dir) => {
      await prepare(bucket, docs, dir);
      const datatypes = [];
      for (const bytes of [1023, 1200, 20_000, 100_000]) {
        const value = { ...usual(1), customerName: '' };
        value.customerName = 'x'.repeat(bytes - Buffer.byteLength(JSON.stringify(value)));
        await docs.upsert('a', value);
        datatypes.push((await docs.get('a')).datatype);
      }
      const compressed = Datatype.Json | Datatype.Snappy;
      assert.equal(datatypes, [Datatype.Json, compressed, compressed, compressed]);
    }, QUICK_TRAINING));
}

function withCodebook(work, valueOf = usual) {
  return inNewStore(async (bucket, docs, dir) => {
    await train(bucket, docs, dir, valueOf);
    await work(bucket, docs, dir);
  }, QUICK_TRAINING);
}

test('a usual document takes a fraction of its text', () =>
  withCodebook(async (bucket, docs) => {
    const before = bucket.stats().liveBytes;
    await docs.insert('a', usual(7));
    assert.ok(bucket.stats().liveBytes - before - 31 < JSON.stringify(usual(7)).length / 4);
  }));

test('the limit on a value goes by its text, however little room its shape takes', () => {
  const item = { ['n'.repeat(2000)]: 1 };
  return withCodebook(
    async (_, docs) => {
      const write = docs.upsert('a', range(11_000).fill(item));
      await rejects(write, ValueTooLargeError, 'VALUE_TOO_LARGE', '20 MiB');
    },
    () => item,
  );
});

test('text that is given as text keeps its bytes', () =>
  withCodebook(async (_, docs) => {
    const text = ` { "customerName" : "\\u0041 a text that recurs", "n": 1.0, "n": 12345678901234567890 }`;
    await docs.upsert('raw', text, RAW);
    await docs.upsert('string', text);
    assert.is(`${(await docs.get('raw', RAW)).content}`, text);
    assert.is((await docs.get('string')).content, text);
  }));

test('calls that edit a document start from its text', () =>
  withCodebook(async (_, docs) => {
    const textOf = async () => `${(await docs.get('a', RAW)).content}`;
    await docs.upsert('a', usual(1));
    await docs.mutateIn('a', [MutateInSpec.upsert('mark', 1, { xattr: true })]);
    await docs.upsert('a', usual(2));
    assert.equal((await docs.getAndTouch('a', 1000)).content, usual(2));
    assert.is(await textOf(), JSON.stringify(usual(2)));
    await docs.upsert('a', usual(3));
    await docs.mutateIn('a', [MutateInSpec.upsert('added', 1)]);
    assert.is(await textOf(), JSON.stringify({ ...usual(3), added: 1 }));
    await docs.upsert('a', usual(4));
    await docs.update('a', (content) => ({ ...content, added: 2 }));
    assert.is(await textOf(), JSON.stringify({ ...usual(4), added: 2 }));
    const { content } = await docs.lookupIn('a', [LookupInSpec.get('mark', { xattr: true })]);
    assert.is(content[0].value, 1);
  }));

test('a getter may read and write the store while its value is encoded', () =>
  withCodebook(async (_, docs) => {
    const calls = [];
    const get = () => {
      calls.push(docs.upsert('inner', usual(8)), docs.get('sample:0'));
      return 'customer 9';
    };
    await docs.upsert('outer', Object.defineProperty(usual(9), 'customerName', { get }));
    assert.equal((await Promise.all(calls))[1].content, usual(0));
    assert.equal((await docs.get('outer')).content, usual(9));
    assert.equal((await docs.get('inner')).content, usual(8));
  }));

test('a value that is changed after the call, or after a read, changes no document', () =>
  withCodebook(async (_, docs) => {
    const value = usual(1);
    const writes = [docs.upsert('a', 0), docs.upsert('a', value)];
    value.orderedItems.length = 0;
    await Promise.all(writes);
    (await docs.get('a')).content.shippingAddress.a = 'changed';
    (await docs.get('a', RAW)).content.fill(0);
    assert.equal((await docs.get('a')).content, usual(1));
  }));

test('what Object.prototype has been given is neither stored nor run', () =>
  withCodebook(async (_, docs) => {
    const value = { ...usual(1), trap: 1 };
    const give = (name, how) =>
      // oxlint-disable-next-line no-extend-native
      Object.defineProperty(Object.prototype, name, { ...how, configurable: true });
    try {
      give('trap', { set: assert.unreachable });
      await docs.upsert('a', value);
      assert.is(JSON.stringify((await docs.get('a')).content), JSON.stringify(value));
      give('added', { value: 1, enumerable: true, writable: true });
      const write = docs.upsert('b', usual(1));
      delete Object.prototype.added;
      await write;
    } finally {
      delete Object.prototype.trap;
      delete Object.prototype.added;
    }
    assert.is(`${(await docs.get('b', RAW)).content}`, JSON.stringify(usual(1)));
  }));

test('a process that may not generate code reads the same documents', async () => {
  const dir = storePath();
  const write = async (bucket, docs) => {
    await train(bucket, docs, dir, usual);
    await Promise.all(range(20).map((n) => docs.upsert(keyOf(n), usual(n))));
    return (await docs.scan(new RangeScan())).map(({ content }) => content);
  };
  const contents = await inStore(dir, write, QUICK_TRAINING);
  const [node, ...args] = program('reads-all', dir);
  const output = await outputOf([node, '--disallow-code-generation-from-strings', ...args]);
  assert.is(output, `${JSON.stringify(contents)}\n`);
});

test(
  'the server sends the text',
  onServer(
    async ({ bucket, docs, dir, dial }) => {
      await train(bucket, docs, dir, usual);
      const client = await dial().ready();
      for (const value of [usual(1), range(50).map(usual)]) {
        await docs.upsert('a', value);
        const reply = await client.ask(frame(0x00, { key: 'a' }));
        assert.is(`${reply.value}`, JSON.stringify(value));
        assert.is(reply.datatype, Datatype.Json);
      }
    },
    undefined,
    { maxLogBytes: QUICK_TRAINING.maxLogBytes },
  ),
);

test.run();
