// A handle's own schema and transcoder, and the structured transcoder.
import fc from 'fast-check';
import { deepStrictEqual } from 'node:assert';
import {
  EncodingFailureError,
  InvalidArgumentError,
  MutateInSpec,
  StructuredTranscoder,
  UniqueIndexError,
  UnsupportedOperationError,
  ValidationError,
} from 'settledb';
import { test } from 'uvu';
import * as assert from 'uvu/assert';
import { z } from 'zod';
import { inNewStore, rejects } from '../support/store.js';

const SMALL = { vbuckets: 2, collections: ['shop.users'] };
const User = z.object({
  email: z.email(),
  role: z.string().default('guest'),
  tags: z.array(z.string()).optional(),
});
const SlowUser = User.refine(async () => true);
const transcoder = new StructuredTranscoder();
const isInvalid = (call, message = '"email"') =>
  rejects(call, ValidationError, 'VALIDATION', message);

for (const [kind, schema] of [
  ['', User],
  [' that has to wait', SlowUser],
]) {
  test(`a schema${kind} checks every whole write, and what it gives back is stored`, () =>
    inNewStore(async (bucket) => {
      const users = bucket.collection('shop.users', { schema });
      const [good, bad] = [{ email: 'a@example.com', extra: 1 }, { email: 'no' }];
      await users.insert('a', good);
      await bucket.batch().upsert(users, 'b', good).commit();
      await bucket.transaction((tx) => tx.collection(users).upsert('c', good));
      const { content } = await users.update('d', () => good, { initial: {} });
      const stored = { email: 'a@example.com', role: 'guest' };
      assert.equal(
        [content, ...(await users.scan()).map((row) => row.content)],
        Array(5).fill(stored),
      );

      const error = await isInvalid(
        users.upsert('a', { ...good, tags: ['x', 1] }),
        'at path "tags[1]"',
      );
      assert.equal(
        [error.key, error.collection, error.issues[0].path],
        ['a', 'shop.users', ['tags', 1]],
      );
      await isInvalid(users.insert('new', bad));
      await isInvalid(users.replace('a', bad));
      await isInvalid(users.update('a', () => bad));
      await isInvalid(bucket.transaction((tx) => tx.collection(users).upsert('a', bad)));
      const batch = bucket.batch().remove(users, 'b').upsert(users, 'a', bad);
      assert.is((await isInvalid(batch.commit())).key, 'a');
      assert.equal(
        (await users.scan()).map((row) => row.content),
        Array(4).fill(stored),
      );
    }, SMALL));
}

test('a write of part of a document cannot get past a schema, and another handle has none', () =>
  inNewStore(async (bucket, docs) => {
    const users = bucket.defaultCollection({ schema: User });
    await docs.upsert('a', { email: 'old' });
    const writes = [
      users.mutateIn('a', [MutateInSpec.remove('email')]),
      users.map('a').remove('email'),
      users.binary().append('a', 'x'),
      users.binary().increment('n', 1, { initial: 0 }),
    ];
    await Promise.all(
      writes.map((write) =>
        rejects(write, UnsupportedOperationError, 'UNSUPPORTED_OPERATION', 'schema'),
      ),
    );
    assert.equal((await users.get('a')).content, { email: 'old' });
    assert.throws(
      () => bucket.collection('x', { schema: {} }),
      (error) => error instanceof InvalidArgumentError,
    );
  }, SMALL));

test("a handle's transcoder serves every call that is given none", () =>
  inNewStore(async (bucket) => {
    const docs = bucket.collection('shop.users', { transcoder });
    const value = { email: 'a', at: new Date(86_400_000) };
    await docs.createIndex('at', { on: 'at', unique: true });
    await bucket.batch().insert(docs, 'a', value).commit();
    await docs.update('a', ({ at, ...rest }) => ({ ...rest, at: new Date(at.getTime()) }));
    await docs.replace('a', value);
    const snapshot = await bucket.snapshot();
    const reads = await Promise.all([
      docs.get('a'),
      docs.getMany(['a']).then(([row]) => row),
      docs.getAnyReplica('a'),
      docs.scan().then(([row]) => row),
      docs.index('at').findOne(value.at),
      snapshot.collection(docs).get('a'),
      bucket.transaction((tx) => tx.collection(docs).get('a')),
      bucket
        .changes({ collection: docs })
        .next()
        .then((step) => step.value),
    ]);
    await snapshot.close();
    reads.push(await docs.getAndTouch('a', 100), await docs.getAndLock('a', 1));
    for (const { content } of reads) deepStrictEqual(content, value);
  }, SMALL));

test('the structured transcoder gives back what it was given', () => {
  const name = fc.oneof(
    fc.string(),
    fc.constantFrom('$types', '$$types', '$value', '__proto__', '0'),
  );
  const { value } = fc.letrec((tie) => ({
    value: fc.oneof(
      { depthSize: 'small' },
      fc.oneof(
        fc.constant(null),
        fc.string(),
        fc.double().filter((number) => !Object.is(number, -0)),
        fc.bigInt(),
        fc.date({ noInvalidDate: true }),
        fc.uint8Array(),
        fc.uint8Array().map((bytes) => Buffer.from(bytes)),
        fc.uint8Array().map(({ buffer }) => buffer),
      ),
      fc.array(tie('value'), { maxLength: 3 }),
      fc.array(tie('value'), { maxLength: 3 }).map((items) => new Set(items)),
      fc
        .array(fc.tuple(tie('value'), tie('value')), { maxLength: 3 })
        .map((pairs) => new Map(pairs)),
      fc.array(fc.tuple(name, tie('value')), { maxLength: 3 }).map(Object.fromEntries),
    ),
  }));
  fc.assert(
    fc.property(value, (given) =>
      deepStrictEqual(transcoder.decode(...transcoder.encode(given)), given),
    ),
    { seed: 1, numRuns: 500 },
  );
});

test('it refuses what it would change, and other readers see plain JSON', () =>
  inNewStore(async (_, docs) => {
    const cyclic = new Map();
    for (const [value, message] of [
      [cyclic.set('self', cyclic), 'itself'],
      [{ at: new Date(), rule: /x/ }, 'RegExp'],
    ])
      await rejects(
        docs.upsert('a', value, { transcoder }),
        EncodingFailureError,
        'ENCODING_FAILURE',
        message,
      );
    await docs.upsert('a', { total: 5n, tags: new Set(['x']) }, { transcoder });
    assert.equal((await docs.get('a')).content, {
      total: 5,
      tags: ['x'],
      $types: { total: 'BigInt', tags: ['Set'] },
    });
  }, SMALL));

test('an update with no transcoder keeps the types of a structured document', () =>
  inNewStore(async (bucket, docs) => {
    const at = new Date(0);
    await docs.upsert('a', { at, count: 1n }, { transcoder });
    const addOne = (doc) => ({ ...doc, count: doc.count + 1 });
    await docs.update('a', addOne);
    await bucket.transaction((tx) => tx.collection('_default').update('a', addOne));
    deepStrictEqual((await docs.get('a', { transcoder })).content, { at, count: 3n });
  }, SMALL));

test('a structured document with a member named $types or $value stays in its indexes', () =>
  inNewStore(async (bucket) => {
    const docs = bucket.defaultCollection({ transcoder });
    await docs.createIndex('email', { on: 'email', unique: true });
    const ada = { email: 'a@x', at: new Date(0), $types: 1, $value: new Date(1) };
    await docs.insert('ada', ada);
    deepStrictEqual((await docs.index('email').findOne('a@x')).content, ada);
    await rejects(docs.insert('eve', ada), UniqueIndexError, 'UNIQUE_INDEX', 'email');
  }, SMALL));

test('an index finds and sorts BigInts as numbers, and finds those above 2^53 exactly', () =>
  inNewStore(async (bucket) => {
    const docs = bucket.defaultCollection({ transcoder });
    await docs.createIndex('cents', { on: 'cents', unique: true });
    const amounts = [-5n, 9n, 500n, 1000n, 2n ** 60n, 2n ** 60n + 1n];
    for (const cents of amounts) await docs.insert(`${cents}`, { cents });
    const find = async (...query) =>
      (await docs.index('cents').find(...query)).map(({ content }) => content.cents);
    deepStrictEqual(await find(), amounts);
    deepStrictEqual(await find(undefined, { gte: 600n, lt: 2000 }), [1000n]);
    for (const cents of amounts) deepStrictEqual(await find(cents), [cents]);
  }, SMALL));

test("a transaction and a snapshot apply the options that come with a collection's name", () =>
  inNewStore(async (bucket, docs) => {
    for (const handleIn of [
      (tx) => tx.collection('shop.users', { schema: User }),
      (tx) => tx.defaultCollection({ schema: User }),
    ]) {
      const write = bucket.transaction((tx) => handleIn(tx).upsert('a', { email: 'none' }));
      await rejects(write, ValidationError, 'VALIDATION', 'email');
    }
    const withHandle = bucket.transaction((tx) => tx.collection(docs, { schema: User }));
    await rejects(withHandle, InvalidArgumentError, 'INVALID_ARGUMENT', 'has its own');
    await docs.upsert('at', new Date(0), { transcoder });
    const snapshot = await bucket.snapshot();
    assert.equal((await snapshot.defaultCollection({ transcoder }).get('at')).content, new Date(0));
    await snapshot.close();
  }, SMALL));

test.run();
