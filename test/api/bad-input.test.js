import {
  CouchbaseError,
  EncodingFailureError,
  InvalidArgumentError,
  InvalidDurabilityLevel,
  ValueTooLargeError,
} from 'settledb';
import { suite } from 'uvu';
import * as assert from 'uvu/assert';
import { folderContents, inNewStore, inStore, rejects, storePath } from '../support/store.js';

const test = suite('bad input');

const MIB = 1024 * 1024;
const INVALID = [InvalidArgumentError, 'INVALID_ARGUMENT'];
const ENCODING = [EncodingFailureError, 'ENCODING_FAILURE'];
const TOO_LARGE = [ValueTooLargeError, 'VALUE_TOO_LARGE'];
const BAD_LEVEL = [InvalidDurabilityLevel, 'INVALID_DURABILITY_LEVEL'];

/** Every one of `calls` must be refused so, and leave the files and the next write as they were. */
function refuses(name, calls, [ErrorClass, code], message) {
  test(name, () =>
    inNewStore(
      async (bucket, docs, dir) => {
        // Durable, since a later sync would write the witness file.
        const { cas } = await docs.insert('a', 'kept', { durable: true });
        const before = folderContents(dir);
        for (const call of calls) {
          assert.instance(await rejects(call(docs), ErrorClass, code, message), CouchbaseError);
        }
        assert.equal(folderContents(dir), before);
        assert.is(bucket.stats().persistence.pendingWrites, 0);
        const { rev, seqno } = await docs.replace('a', 'next', { cas });
        assert.equal({ rev, seqno }, { rev: 2, seqno: 2 });
      },
      { vbuckets: 1 },
    ),
  );
}

const storing = (key, value, options) =>
  ['insert', 'upsert', 'replace'].map((verb) => (docs) => docs[verb](key, value, options));
const writing = (options) => [...storing('a', 1, options), (docs) => docs.remove('a', options)];
const naming = (key) => [
  ...storing(key, 1),
  ...['get', 'exists', 'remove'].map((verb) => (docs) => docs[verb](key)),
];

refuses('an empty key', naming(''), INVALID, 'must not be empty');
refuses('a number for a key', naming(42), INVALID, 'must be a string, not number');
refuses('undefined for a key', naming(undefined), INVALID, 'must be a string, not undefined');
refuses('null for a key', naming(null), INVALID, 'must be a string, not null');
refuses('a Buffer for a key', naming(Buffer.from('a')), INVALID, 'must be a string, not object');
refuses('a key with a lone surrogate', naming('a\ud83d'), INVALID, 'lone surrogate');
refuses('a key of 251 characters', naming('k'.repeat(251)), INVALID, /at most 250 .* has 251/);
refuses('a key of 251 bytes', naming(`${'€'.repeat(83)}ab`), INVALID, /at most 250 .* has 251/);

const circular = {};
circular.self = circular;
const tooLarge = /at most 20971520 bytes .* has 2097152[12]$/;

refuses('undefined for a value', storing('a', undefined), INVALID, 'undefined cannot be stored');
refuses('a function for a value', storing('a', Math.max), INVALID, 'cannot be stored');
refuses('a circular value', storing('a', circular), ENCODING, 'circular');
refuses('a bigint in a value', storing('a', { n: 1n }), ENCODING, 'BigInt');
refuses('a string with a lone surrogate', storing('a', '\udc00'), ENCODING, 'lone surrogate');
refuses(
  'a value over 20 MiB, counted in bytes',
  [
    (docs) => docs.upsert('a', Buffer.alloc(20 * MIB + 1)),
    (docs) => docs.upsert('a', '€'.repeat((20 * MIB + 1) / 3)),
    (docs) => docs.upsert('a', ['x'.repeat(20 * MIB - 3)]),
    (docs) =>
      docs.upsert('a', 1, { transcoder: { encode: () => [Buffer.alloc(20 * MIB + 1), 0] } }),
  ],
  TOO_LARGE,
  tooLarge,
);

refuses(
  'an unknown durability level',
  [4, -1, 1.5, NaN, 'Majority', '1', true].flatMap((level) => writing({ durabilityLevel: level })),
  BAD_LEVEL,
  'is not a durability level',
);
refuses(
  'a CAS that no result could have held',
  ['', 'abc', '-1', '1.5', '18446744073709551616', 12, null, {}, Buffer.alloc(7)].flatMap((cas) =>
    writing({ cas }).slice(1),
  ),
  INVALID,
  'cas must be',
);
refuses(
  'an expiry that is no time',
  [-1, NaN, Infinity, 2 ** 32, '60', new Date(NaN), new Date(0), new Date('2107-01-01')].flatMap(
    (expiry) => storing('a', 1, { expiry }),
  ),
  INVALID,
  'expiry must be',
);
refuses(
  'a timeout that is no duration',
  [-1, NaN, '100'].flatMap((timeout) => writing({ timeout })),
  INVALID,
  'timeout must be',
);
refuses('a string for waitIfBusy', writing({ waitIfBusy: 'no' }), INVALID, 'waitIfBusy must be');
refuses(
  'options that are not an object',
  [...writing(3), (docs) => docs.get('a', 'x'), (docs) => docs.exists('a', () => {})],
  INVALID,
  'options must be an object',
);
refuses(
  'a transcoder without its methods',
  [...storing('a', 1, { transcoder: {} }), (docs) => docs.get('a', { transcoder: {} })],
  INVALID,
  'transcoder must be',
);
refuses(
  'a transcoder that returns the wrong shape',
  [undefined, Buffer.alloc(2), ['text', 0], [Buffer.alloc(1)], [Buffer.alloc(1), 2 ** 32]].flatMap(
    (encoded) => storing('a', 1, { transcoder: { encode: () => encoded } }),
  ),
  ENCODING,
  'must return [Buffer, 32-bit flags]',
);

test('a bad write among good ones takes none of them with it', async () => {
  const dir = storePath();
  const mixed = async (_, docs) => {
    const writes = [docs.upsert('a', 1), docs.upsert('', 2), docs.upsert('b', 3)];
    const outcomes = await Promise.allSettled(writes);
    return outcomes.map(({ value, reason }) => value?.seqno ?? reason.code);
  };
  assert.equal(await inStore(dir, mixed, { vbuckets: 1 }), [1, 'INVALID_ARGUMENT', 2]);
  assert.equal(await inStore(dir, mixed), [3, 'INVALID_ARGUMENT', 4]);
});

test.run();
