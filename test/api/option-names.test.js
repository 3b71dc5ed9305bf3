// No option is ignored for being misspelt, or for being given to a call that cannot honour it.
import { readFileSync } from 'node:fs';
import { join } from 'node:path';
import {
  CasMismatchError,
  DocumentNotFoundError,
  InvalidArgumentError,
  LookupInSpec,
  MutateInSpec,
  PrefixScan,
  RangeScan,
} from 'settledb';
import { crashTest } from 'settledb/harness';
import { serve } from 'settledb/server';
import { suite } from 'uvu';
import * as assert from 'uvu/assert';
import { isPending } from '../support/stall.js';
import { inNewStore, open, storePath, tempFolder } from '../support/store.js';
import { contentOf, DURABLE, onTimedStore, refused, stateOf } from '../support/timed-store.js';

const test = suite('option names');

const SMALL = { vbuckets: 1 };
const READ = [LookupInSpec.get('n')];
const WRITE = [MutateInSpec.upsert('n', 2)];

const invalid = (call, message) => refused((async () => call())(), InvalidArgumentError, message);

/** Each takes the options, the default collection and the bucket. */
const CALLS = {
  get: (o, docs) => docs.get('a', o),
  exists: (o, docs) => docs.exists('a', o),
  insert: (o, docs) => docs.insert('new', 1, o),
  upsert: (o, docs) => docs.upsert('a', 1, o),
  replace: (o, docs) => docs.replace('a', 1, o),
  remove: (o, docs) => docs.remove('a', o),
  update: (o, docs) => docs.update('a', () => 1, o),
  touch: (o, docs) => docs.touch('a', 9, o),
  getAndTouch: (o, docs) => docs.getAndTouch('a', 9, o),
  getAndLock: (o, docs) => docs.getAndLock('a', 9, o),
  unlock: (o, docs) => docs.unlock('a', '1', o),
  lookupIn: (o, docs) => docs.lookupIn('a', READ, o),
  mutateIn: (o, docs) => docs.mutateIn('a', WRITE, o),
  scan: (o, docs) => docs.scan(new PrefixScan(''), o),
  'a scan term': (o, docs) => docs.scan(new RangeScan({ term: 'a', ...o })),
  getAnyReplica: (o, docs) => docs.getAnyReplica('a', o),
  getAllReplicas: (o, docs) => docs.getAllReplicas('a', o),
  lookupInAnyReplica: (o, docs) => docs.lookupInAnyReplica('a', READ, o),
  lookupInAllReplicas: (o, docs) => docs.lookupInAllReplicas('a', READ, o),
  increment: (o, docs) => docs.binary().increment('count', 1, o),
  decrement: (o, docs) => docs.binary().decrement('count', 1, o),
  append: (o, docs) => docs.binary().append('count', '1', o),
  prepend: (o, docs) => docs.binary().prepend('count', '1', o),
  'list.push': (o, docs) => docs.list('new').push(1, o),
  'map.set': (o, docs) => docs.map('a').set('n', 2, o),
  'set.add': (o, docs) => docs.set('new').add(1, o),
  'queue.pop': (o, docs) => docs.queue('new').pop(o),
  'a lookup spec': (o) => LookupInSpec.get('n', o),
  'a mutation spec': (o) => MutateInSpec.upsert('n', 1, o),
  'batch.upsert': (o, docs, bucket) => bucket.batch().upsert(docs, 'a', 1, o).commit(),
  commit: (o, docs, bucket) => bucket.batch().upsert(docs, 'a', 1).commit(o),
  changes: (o, _, bucket) => bucket.changes(o).next(),
  stats: (o, _, bucket) => bucket.stats(o),
  compact: (o, _, bucket) => bucket.compact(o),
  backup: (o, _, bucket) => bucket.backup(tempFolder(), o),
  getAllScopes: (o, _, bucket) => bucket.collections().getAllScopes(o),
  createScope: (o, _, bucket) => bucket.collections().createScope('s', o),
  dropScope: (o, _, bucket) => bucket.collections().dropScope('s', o),
  createCollection: (o, _, bucket) => bucket.collections().createCollection('c', '_default', o),
  'createCollection, after the settings': (o, _, bucket) =>
    bucket.collections().createCollection('c', '_default', {}, o),
  'a collection spec': (o, _, bucket) =>
    bucket.collections().createCollection({ name: 'c', scopeName: '_default', ...o }),
  'createCollection, after the spec': (o, _, bucket) =>
    bucket.collections().createCollection({ name: 'c', scopeName: '_default' }, o),
  updateCollection: (o, _, bucket) =>
    bucket.collections().updateCollection('_default', '_default', o),
  dropCollection: (o, _, bucket) => bucket.collections().dropCollection('_default', '_default', o),
  open: (o) => open(storePath(), o),
  serve: (o, _, bucket) => serve(bucket, o),
  crashTest: (o) => crashTest(o),
};

/** Each row is a name in CALLS, its options, and the message. None may write anything. */
const allRefused = (rows) => () =>
  inNewStore(async (bucket, docs) => {
    await docs.upsert('a', { n: 1 });
    await docs.upsert('count', 5);
    const contents = async () => [
      await docs.scan(new PrefixScan('')),
      await bucket.collections().getAllScopes(),
    ];
    const before = await contents();
    for (const [name, options, message] of rows) {
      await invalid(() => CALLS[name](options, docs, bucket), message).catch((error) => {
        throw new Error(`${name}: ${error.message}`);
      });
    }
    assert.equal(await contents(), before);
  }, SMALL);

test(
  'every call refuses a name that it does not know',
  allRefused(Object.keys(CALLS).map((name) => [name, { colour: 1 }, 'has no option "colour"'])),
);

test(
  'the message has the name that was probably meant',
  allRefused(
    [
      ['upsert', 'ttl', 'expiry'],
      ['upsert', 'expiresIn', 'expiry'],
      ['upsert', 'maxExpiry', 'expiry'],
      ['upsert', 'keepTTL', 'preserveExpiry'],
      ['upsert', 'durability', 'durabilityLevel'],
      ['upsert', 'durability_level', 'durabilityLevel'],
      ['upsert', 'persistTo', 'durabilityPersistTo'],
      ['replace', 'CAS', 'cas'],
      ['replace', 'csa', 'cas'],
      ['get', 'withExpirey', 'withExpiry'],
      ['get', 'timeoutMs', 'timeout'],
      ['increment', 'intial', 'initial'],
      ['scan', 'keysOnly', 'idsOnly'],
      ['changes', 'cursor', 'since'],
      ['stats', 'vbucket', 'vbuckets'],
      ['a mutation spec', 'createParents', 'createPath'],
      ['createCollection', 'maxTTL', 'maxExpiry'],
      ['createCollection', 'expiry', 'maxExpiry'],
      ['open', 'durability', 'durabilityLevel'],
      ['serve', 'pasword', 'password'],
      ['crashTest', 'run', 'runs'],
    ].map(([call, typed, meant]) => [call, { [typed]: 1 }, `"${typed}"; did you mean ${meant}?`]),
  ),
);

test(
  'a known name is refused where ignoring it would mislead',
  allRefused([
    ...['list.push', 'map.set', 'set.add', 'queue.pop'].map((call) => [
      call,
      { expiry: 60 },
      'use touch',
    ]),
    ['commit', { cas: '1' }, 'cas is for one write'],
    ['commit', { expiry: 60 }, 'expiry is for one write'],
    ['mutateIn', { xattr: true }, 'xattr is for one spec'],
    ['lookupIn', { xattr: true }, 'xattr is for one spec'],
    ['a mutation spec', { cas: '1' }, 'a spec has no option "cas"'],
    ['changes', { limit: 1 }, 'changes has no option "limit"'],
    ['createCollection, after the spec', { maxExpiry: 60 }, 'come before the options'],
    ['stats', { vbuckets: 1 }, 'true or false'],
  ]),
);

test(
  'an inherited name is checked too, and a Date, a Map or a promise is no options object',
  allRefused([
    ['upsert', Object.create({ ttl: 1 }), '"ttl"'],
    ...[new Date(), new Map([['expiry', 1]]), Promise.resolve({})].map((options) => [
      'upsert',
      options,
      'options must be an object',
    ]),
  ]),
);

test("one object with every name that the SDK's document calls have serves all of ours", () =>
  inNewStore(async (bucket, docs) => {
    const declarations = ['collection', 'binarycollection']
      .map((name) => join(import.meta.dirname, `../../node_modules/couchbase/dist/${name}.d.ts`))
      .map((path) => readFileSync(path, 'utf8'));
    const names = [...declarations.join().matchAll(/^ {4}(\w+)\?: /gm)].map(([, name]) => name);
    assert.ok(names.includes('readPreference') && names.includes('initial'));
    const options = Object.fromEntries(names.map((name) => [name, undefined]));
    await docs.upsert('a', { n: 1 });
    await docs.upsert('count', 5);
    for (const call of ['get', 'mutateIn', 'scan', 'append', 'map.set', 'batch.upsert', 'commit']) {
      await CALLS[call](options, docs, bucket);
    }
    assert.is(await contentOf(docs, 'count'), 51);

    const shared = { expiry: 60, withExpiry: true, timeout: 1000, parentSpan: {} };
    await docs.upsert('b', 1, shared);
    await docs.binary().append('b', '2', shared);
    assert.ok((await docs.get('b', shared)).expiryTime > 0);
    await bucket.collections().createCollection('c', '_default', { history: false, timeout: 9 });
  }, SMALL));

test(
  'remove honours throwIfMissing',
  onTimedStore(async ({ bucket, docs }) => {
    const quietly = { throwIfMissing: false };
    assert.is(await docs.remove('a', quietly), undefined);
    await refused(docs.remove('a', { throwIfMissing: true }), DocumentNotFoundError);
    await invalid(() => docs.remove('a', { throwIfMissing: 'no' }), 'true or false');

    const { rev } = await docs.insert('a', 1);
    await refused(docs.remove('a', { ...quietly, cas: '1' }), CasMismatchError);
    await invalid(() => bucket.batch().remove(docs, 'a', quietly).commit(), 'in a batch');
    assert.is((await docs.remove('a', quietly)).rev, rev + 1);
    assert.is(await stateOf(docs, 'a'), undefined);
  }),
);

test(
  'a durable remove that finds nothing waits until the earlier removal is on disk',
  onTimedStore(async ({ docs, whileSyncsStall }) => {
    await docs.insert('a', 1, DURABLE);
    const { removal } = await whileSyncsStall(async () => {
      await docs.remove('a');
      const second = docs.remove('a', { ...DURABLE, throwIfMissing: false });
      assert.ok(await isPending(second));
      return { removal: second };
    });
    assert.is(await removal, undefined);
  }),
);

test.run();
