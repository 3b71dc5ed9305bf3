import {
  Datatype,
  DecodingFailureError,
  DefaultTranscoder,
  EncodingFailureError,
  RawBinaryTranscoder,
  RawJsonTranscoder,
  RawStringTranscoder,
} from 'settledb';
import { suite } from 'uvu';
import * as assert from 'uvu/assert';
import {
  checkpoint,
  inNewStore,
  inStore,
  noise,
  range,
  rejects,
  storePath,
} from '../support/store.js';

const test = suite('values');

const JSON_FLAGS = 0x0200_0000;
const BYTES_FLAGS = 0x0300_0002;
const STRING_FLAGS = 0x0400_0004;
const SMALL = { vbuckets: 1 };
const { Json, Raw, Snappy } = Datatype;

const withFlags = (flags) => ({ encode: (text) => [Buffer.from(text), flags] });
const encodingFails = (call, message) =>
  rejects(call, EncodingFailureError, 'ENCODING_FAILURE', message);
const decodingFails = (call, message) =>
  rejects(call, DecodingFailureError, 'DECODING_FAILURE', message);

// The value, its flags and its datatype (compression aside), which goes by the bytes alone.
const values = [
  [{ a: [1, { b: null }], 'é😀': '\ud800' }, JSON_FLAGS, Json],
  [[], JSON_FLAGS, Json],
  [null, JSON_FLAGS, Json],
  [false, JSON_FLAGS, Json],
  [0, JSON_FLAGS, Json],
  [-1.5e300, JSON_FLAGS, Json],
  ['', STRING_FLAGS, Raw],
  ['plain \0 é€😀', STRING_FLAGS, Raw],
  ['\ufeffwith a byte order mark', STRING_FLAGS, Raw],
  ['€'.repeat(16_383), STRING_FLAGS, Raw],
  ['€'.repeat(30_000), STRING_FLAGS, Raw],
  ['{"a": 1}', STRING_FLAGS, Json],
  ['42', STRING_FLAGS, Json],
  ['007', STRING_FLAGS, Raw],
  ['{"a": ', STRING_FLAGS, Raw],
  [Buffer.alloc(0), BYTES_FLAGS, Raw],
  [Buffer.from(range(256)), BYTES_FLAGS, Raw],
  [Buffer.from('[1, 2]'), BYTES_FLAGS, Json],
  [Buffer.from([0x22, 0xff, 0x22]), BYTES_FLAGS, Raw],
];

for (const [name, transcoder] of [
  ['by default', undefined],
  ['through a DefaultTranscoder', new DefaultTranscoder()],
]) {
  test(`JSON, strings and Buffers come back as they went in, ${name}`, async () => {
    const dir = storePath();
    const check = async (_, docs) => {
      for (const [index, expected] of values.entries()) {
        const { content, flags, datatype } = await docs.get(`${index}`, { transcoder });
        assert.equal([content, flags, datatype & ~Snappy], expected);
      }
    };
    const write = async (bucket, docs) => {
      await Promise.all(values.map(([value], n) => docs.insert(`${n}`, value, { transcoder })));
      await check(bucket, docs);
      await checkpoint(bucket);
    };
    await inStore(dir, write, SMALL);
    await inStore(dir, check);
  });
}

test('bytes that are JSON have that datatype, however far they are indented', () =>
  inNewStore(async (_, docs) => {
    for (const text of ['true', 'false', 'null', '-1', '"a"', '{}']) {
      for (const indent of range(10)) {
        await docs.upsert('a', Buffer.from(' '.repeat(indent) + text));
        assert.is((await docs.get('a')).datatype, Json, `${text} after ${indent} spaces`);
      }
    }
  }, SMALL));

test('a view into a larger array stores only its own bytes', () =>
  inNewStore(async (_, docs) => {
    await docs.upsert('a', new Uint8Array([1, 2, 3, 4, 5]).subarray(1, 4));
    assert.equal((await docs.get('a')).content, Buffer.from([2, 3, 4]));
  }, SMALL));

test('a buffer may be reused as soon as the call returns, whatever the write waits for', async () => {
  const dir = storePath();
  const reuseOneBuffer = async (_, docs) => {
    // Compression makes a copy, so only every other value allows it.
    const valueOf = (n) => (n % 2 ? noise(3000, n) : Buffer.alloc(3000, n));
    const buffer = Buffer.alloc(3000);
    const writes = range(40).map((n) => docs.upsert(`${n % 20}`, buffer.fill(valueOf(n))));
    buffer.fill(255);
    await Promise.all(writes);
    for (const n of range(20)) {
      assert.ok((await docs.get(`${n}`)).content.equals(valueOf(n + 20)), `key ${n}`);
    }
  };
  // They wait for the first sync and for room in the log; then for key tables and for each other.
  await inStore(dir, reuseOneBuffer, { vbuckets: 4, maxLogBytes: 32 * 1024 });
  await inStore(dir, async (bucket, docs) => {
    await docs.upsert('first', 1);
    await reuseOneBuffer(bucket, docs);
  });
});

test('an object is stored as it was at the call', () =>
  inNewStore(async (_, docs) => {
    const value = { n: 1 };
    const write = docs.upsert('a', value);
    value.n = 2;
    await write;
    assert.equal((await docs.get('a')).content, { n: 1 });
  }, SMALL));

test("a returned buffer is the caller's: it neither changes the cache nor changes with it", () =>
  inNewStore(
    async (_, docs) => {
      await Promise.all(range(100).map((n) => docs.upsert(`${n}`, Buffer.alloc(100, n))));
      for (const transcoder of [undefined, new RawBinaryTranscoder()]) {
        (await docs.get('7', { transcoder })).content.fill(0);
        const kept = (await docs.get('7', { transcoder })).content;
        for (const n of range(100)) await docs.get(`${n}`);
        assert.equal(kept, Buffer.alloc(100, 7));
      }
    },
    { vbuckets: 1, cacheBytes: 4096 },
  ));

test('the default decoding goes by the top byte of the flags, else the low byte', () =>
  inNewStore(async (_, docs) => {
    const bytes = Buffer.from('[1]');
    const rows = [
      [0, '[1]', [1]],
      [2, '[1]', bytes],
      [4, '[1]', '[1]'],
      [1, '[1]', bytes],
      [0x0200_0004, '[1]', [1]],
      [0x0400_0000, '[1]', '[1]'],
      [0xffff_ffff, '[1]', bytes],
      [JSON_FLAGS, '[1', Buffer.from('[1')],
    ];
    for (const [flags, text, content] of rows) {
      await docs.upsert('a', text, { transcoder: withFlags(flags) });
      const found = await docs.get('a');
      assert.equal([found.flags, found.content], [flags, content]);
    }
  }, SMALL));

test('a custom transcoder gets back its own bytes and all 32 flags', () =>
  inNewStore(async (_, docs) => {
    const transcoder = {
      encode: (value) => [Buffer.from(value.toString(16)), (1 << 31) | 5],
      decode: (bytes, flags) => [BigInt(`0x${bytes}`), flags],
    };
    await docs.upsert('a', 2n ** 70n, { transcoder });
    assert.equal((await docs.get('a', { transcoder })).content, [2n ** 70n, 0x8000_0005]);
  }, SMALL));

test('a transcoder may read another document while it decodes', () =>
  inNewStore(async (_, docs) => {
    const { cas } = await docs.upsert('a', 'first');
    await docs.upsert('b', { second: true });
    const transcoder = { decode: (bytes) => [docs.get('b'), `${bytes}`] };
    const found = await docs.get('a', { transcoder });
    assert.equal([found.cas, found.flags, found.content[1]], [cas, STRING_FLAGS, 'first']);
    assert.equal((await found.content[0]).content, { second: true });
  }, SMALL));

test('each raw transcoder takes and returns its own format only', () =>
  inNewStore(async (_, docs) => {
    const json = '{"id": 12345678901234567890}';
    const rows = [
      [new RawBinaryTranscoder(), Buffer.from([1]), Buffer.from([1]), BYTES_FLAGS],
      [new RawStringTranscoder(), 'é', 'é', STRING_FLAGS],
      [new RawJsonTranscoder(), json, Buffer.from(json), JSON_FLAGS],
    ];
    for (const [transcoder, value, content, flags] of rows) {
      await docs.upsert('a', value, { transcoder });
      await encodingFails(docs.upsert('a', {}, { transcoder }), transcoder.constructor.name);
      const found = await docs.get('a', { transcoder });
      assert.equal([found.content, found.flags], [content, flags]);
      for (const [other] of rows.filter((row) => row[0] !== transcoder)) {
        await decodingFails(docs.get('a', { transcoder: other }), other.constructor.name);
      }
    }
  }, SMALL));

test("a transcoder's own failure is the cause of a typed error", () =>
  inNewStore(async (_, docs) => {
    const cause = new RangeError('out of tape');
    const fail = () => {
      throw cause;
    };
    const transcoder = { encode: fail, decode: fail };
    await docs.upsert('a', 1);
    assert.is((await encodingFails(docs.upsert('a', 2, { transcoder }), 'of tape')).cause, cause);
    assert.is((await decodingFails(docs.get('a', { transcoder }), 'of tape')).cause, cause);
    assert.is((await docs.get('a')).content, 1);
  }, SMALL));

test('a large value is compressed wherever its compressible part lies', () =>
  inNewStore(async (_, docs) => {
    const datatypeWithZerosAt = async (start, end) => {
      await docs.upsert('a', Buffer.from(noise(100_000)).fill(0, start, end));
      return (await docs.get('a')).datatype;
    };
    assert.is(await datatypeWithZerosAt(0, 0), Raw);
    for (let start = 0; start <= 70_000; start += 7000) {
      assert.is(await datatypeWithZerosAt(start, start + 30_000), Snappy, `from ${start}`);
    }
    await docs.upsert('far repeats', Array(8).fill(noise(9000).toString('base64')));
    assert.is((await docs.get('far repeats')).datatype, Json | Snappy);
  }, SMALL));

test.run();
