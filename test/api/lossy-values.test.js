// A value is stored whole or refused, by every route that a value can take.
import { deepStrictEqual } from 'node:assert';
import { runInNewContext } from 'node:vm';
import {
  DefaultTranscoder,
  EncodingFailureError,
  LookupInSpec,
  MutateInSpec,
  PrefixScan,
  RawBinaryTranscoder,
} from 'settledb';
import { suite } from 'uvu';
import * as assert from 'uvu/assert';
import { inNewStore } from '../support/store.js';
import { contentOf, expiryOf, refused } from '../support/timed-store.js';

const test = suite('values that JSON would lose');

const onStore = (work) => () => inNewStore((bucket, docs) => work(docs, bucket), { vbuckets: 1 });
const unencodable = (call, message) =>
  refused((async () => call())(), EncodingFailureError, message);

/** The source of each, to be run in this realm and in another, and what the message calls it. */
const BUILT_INS = [
  ['new Map([[1, 2]])', 'Map'],
  ['new (class Index extends Map { label = "a" })', 'Map'],
  ['new Proxy(new Map(), {})', 'Map'],
  ['new Set([1])', 'Set'],
  ['new WeakMap()', 'WeakMap'],
  ['new WeakSet()', 'WeakSet'],
  ['new WeakRef({})', 'WeakRef'],
  ['/a/', 'RegExp'],
  ['Promise.resolve(1)', 'Promise'],
  ['new TypeError("lost")', 'Error'],
  ['Object.assign(new Error("lost"), { code: "E" })', 'Error'],
  ['new Float32Array(2)', 'Float32Array'],
  ['new Uint8ClampedArray(2)', 'Uint8ClampedArray'],
  ['new DataView(new ArrayBuffer(2))', 'DataView'],
  ['[1].values()', 'Array Iterator'],
  ['(function* () {})()', 'Generator'],
  ['new (class Money { #cents = 5; get cents() { return this.#cents } })', 'Money'],
  ['new (class Id { #text = "a"; toString() { return this.#text } })', 'Id'],
  ['new (class Heir extends class { #n = 1; n() { return this.#n } } {})', 'Heir'],
  ['new (class Bag { #items = [1]; *[Symbol.iterator]() { yield* this.#items } })', 'Bag'],
];
const inBothRealms = (source) => [new Function(`return ${source}`)(), runInNewContext(source)];
const LOSSY = [
  ...BUILT_INS.flatMap(([source, type]) =>
    inBothRealms(source).map((value) => [value, `of type ${type}`]),
  ),
  [new Blob(['a']), 'of type Blob'],
  [Object.assign(new File(['a'], 'a.txt'), { path: 'a.txt' }), 'of type File'],
  [new URLSearchParams('a=1'), 'of type URLSearchParams'],
  ...inBothRealms('new Date(NaN)').map((date) => [date, 'an invalid Date']),
  [NaN, 'NaN'],
  [-Infinity, '-Infinity'],
  [Object(NaN), 'NaN'],
  [{ toJSON: () => new Set([1]) }, 'of type Set'],
];
const LOSSY_WHEN_NESTED = [
  ...['Uint8Array', 'ArrayBuffer', 'SharedArrayBuffer'].flatMap((type) =>
    inBothRealms(`new ${type}(2)`).map((value) => [value, `of type ${type}`]),
  ),
  [Symbol('open'), 'a symbol'],
];

test(
  'the error names the type and the path, at any depth and from any realm',
  onStore(async (docs) => {
    for (const [value, what] of LOSSY) {
      await unencodable(() => docs.upsert('a', value), `the value is ${what},`);
    }
    class Holder {
      constructor(held) {
        this.held = held;
      }
    }
    for (const [value, what] of [...LOSSY, ...LOSSY_WHEN_NESTED]) {
      const nested = { id: 1, lines: ['first', new Holder({ 'a.b': value })] };
      await unencodable(() => docs.upsert('a', nested), `"lines[1].held.\`a.b\`" is ${what},`);
    }
    await unencodable(() => docs.upsert('a', runInNewContext('({ a: [new Set()] })')), '"a[0]"');
    assert.is(await contentOf(docs, 'a'), undefined);
  }),
);

test(
  'every route refuses it, and writes nothing',
  onStore(async (docs, bucket) => {
    await docs.upsert('a', { list: [] });
    const before = await docs.scan(new PrefixScan(''));
    const value = { tags: new Set(['vip']) };
    const spec = (op, ...rest) => docs.mutateIn('a', [MutateInSpec[op](...rest)]);
    const routes = [
      () => docs.insert('new', value),
      () => docs.replace('a', value),
      () => docs.upsert('a', value, { transcoder: new DefaultTranscoder() }),
      () => docs.update('a', () => value),
      () => docs.update('new', () => 1, { initial: value }),
      () => bucket.batch().insert(docs, 'new', 1).upsert(docs, 'a', value).commit(),
      () => spec('upsert', 'b', value),
      () => spec('replace', '', value),
      () => spec('insert', 'meta', value, { xattr: true }),
      () => spec('arrayAppend', 'list', [1, value], { multi: true }),
      () => docs.list('new').push(value),
      () => docs.list('new').unshift(value),
      () => docs.map('a').set('b', value),
      () => docs.set('new').add(value),
      () => docs.queue('new').push(value),
    ];
    for (const route of routes) await unencodable(route, 'tags" is of type Set');
    assert.equal(await docs.scan(new PrefixScan('')), before);
  }),
);

test(
  'an ArrayBuffer or a Uint8Array of any realm is stored as its bytes',
  onStore(async (docs) => {
    const sources = [
      'Uint8Array.of(1, 2).buffer',
      'Uint8Array.of(0, 1, 2, 3).subarray(1, 3)',
      'Object.assign(new Uint8Array(new SharedArrayBuffer(2)), [1, 2]).buffer',
    ];
    for (const bytes of sources.flatMap(inBothRealms)) {
      for (const transcoder of [undefined, new RawBinaryTranscoder()]) {
        await docs.upsert('a', bytes, { transcoder });
        await docs.binary().append('a', bytes);
        assert.equal(await contentOf(docs, 'a'), Buffer.of(1, 2, 1, 2));
      }
    }
    const { buffer } = Uint8Array.of(1);
    structuredClone(buffer, { transfer: [buffer] });
    await unencodable(() => docs.upsert('a', buffer), 'transferred');
  }),
);

test(
  'dates, objects with toJSON and ordinary instances are stored as JSON.stringify writes them',
  onStore(async (docs) => {
    const source = `({
      date: new Date(5),
      map: new (class extends Map { toJSON(name) { return [name, ...this] } })([[1, 2]]),
      point: new (class { x = 1; move = () => {}; get far() { return new Map() } })(),
      empty: [new (class { method() {} })(), Object.create(null), {}],
      tagged: new (class { x = 1; get [Symbol.toStringTag]() { return 'Point' } })(),
      heir: Object.create({ inherited: new Map() }),
      boxed: [Object(1), Object('a'), Object(false)],
      absent: undefined,
      byteLength: 3,
    })`;
    const ofNode = { url: new URL('https://example.com/'), bytes: Buffer.of(1) };
    for (const value of [...inBothRealms(source), ofNode]) {
      await docs.upsert('a', value);
      deepStrictEqual(await contentOf(docs, 'a'), JSON.parse(JSON.stringify(value)));
    }
    await docs.touch('a', runInNewContext('new Date(4e12)'));
    assert.is(await expiryOf(docs, 'a'), 4e9);
  }),
);

test(
  'a cycle and endless nesting are typed errors',
  onStore(async (docs) => {
    const cycle = { list: [] };
    cycle.list.push(cycle);
    await unencodable(() => docs.upsert('a', cycle), 'circular');
    const nested = (depth) => JSON.parse(`${'['.repeat(depth)}${']'.repeat(depth)}`);
    await unencodable(() => docs.upsert('a', nested(100_000)), 'nested too deeply');
    await docs.upsert('a', nested(1000));
    const { content } = await docs.lookupIn('a', [LookupInSpec.get('')]);
    assert.is(JSON.stringify(content[0].value).length, 2000);
  }),
);

test.run();
