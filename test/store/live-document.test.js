// What each write does to the expiry, the flags and the xattrs of a live document.
import { LookupInMacro, LookupInSpec, MutateInSpec, StoreSemantics } from 'settledb';
import { suite } from 'uvu';
import * as assert from 'uvu/assert';
import { onTimedStore, START, timedStore } from '../support/timed-store.js';

const test = suite('a write to a live document');

const OLD_FLAGS = 0x0200_0abc;
const JSON_FLAGS = 0x0200_0000;
const XATTR = { xattr: true };
const OLD_XATTRS = { _system: 1, user: 2 };

const SET = { expiry: 50 };
const KEEP = { preserveExpiry: true };
const BOTH = { ...SET, ...KEEP };
const editBody = [MutateInSpec.upsert('', 7)];
const editXattrs = [MutateInSpec.remove('user', XATTR), MutateInSpec.insert('more', 3, XATTR)];

/** Document `key` holds 5, with 100 seconds to live, flags of its own and two xattrs. */
async function prepare(docs, key) {
  await docs.insert(key, 5, { transcoder: { encode: (n) => [Buffer.from(`${n}`), OLD_FLAGS] } });
  const specs = Object.entries(OLD_XATTRS).map(([name, value]) =>
    MutateInSpec.insert(name, value, XATTR),
  );
  return docs.mutateIn(key, specs, { expiry: 100 });
}

/** The `$document` of a document or a tombstone, and its xattrs. */
async function metadataOf(docs, key) {
  const lookUp = async (paths) => {
    const specs = paths.map((path) => LookupInSpec.get(path, XATTR));
    const { content } = await docs.lookupIn(key, specs, { accessDeleted: true });
    return content.map(({ value }) => value);
  };
  const [document, names] = await lookUp([LookupInMacro.Document, '$XTOC']);
  const values = names.length > 0 ? await lookUp(names) : [];
  return { ...document, xattrs: Object.fromEntries(names.map((name, at) => [name, values[at]])) };
}

const write =
  (name, ...rest) =>
  ({ docs }, key) =>
    docs[name](key, ...rest);
const binary =
  (name, ...rest) =>
  ({ docs }, key) =>
    docs.binary()[name](key, ...rest);
const batched =
  (name, ...rest) =>
  ({ bucket, docs }, key) =>
    bucket
      .batch()
      [name](docs, key, ...rest)
      .commit();

const KEPT = 100;
const CLEARED = undefined;

// prettier-ignore
const TABLE = [
  // name                       call                                  life     flags       xattrs
  ['upsert',                    write('upsert', 7),                   CLEARED, JSON_FLAGS, OLD_XATTRS],
  ['upsert, expiry',            write('upsert', 7, SET),              50,      JSON_FLAGS, OLD_XATTRS],
  ['upsert, preserveExpiry',    write('upsert', 7, KEEP),             KEPT,    JSON_FLAGS, OLD_XATTRS],
  ['upsert, both',              write('upsert', 7, BOTH),             KEPT,    JSON_FLAGS, OLD_XATTRS],
  ['replace',                   write('replace', 7),                  CLEARED, JSON_FLAGS, OLD_XATTRS],
  ['replace, expiry',           write('replace', 7, SET),             50,      JSON_FLAGS, OLD_XATTRS],
  ['replace, preserveExpiry',   write('replace', 7, KEEP),            KEPT,    JSON_FLAGS, OLD_XATTRS],
  ['replace, both',             write('replace', 7, BOTH),            KEPT,    JSON_FLAGS, OLD_XATTRS],
  ['mutateIn',                  write('mutateIn', editBody),          CLEARED, OLD_FLAGS,  OLD_XATTRS],
  ['mutateIn, expiry',          write('mutateIn', editBody, SET),     50,      OLD_FLAGS,  OLD_XATTRS],
  ['mutateIn, preserveExpiry',  write('mutateIn', editBody, KEEP),    KEPT,    OLD_FLAGS,  OLD_XATTRS],
  ['mutateIn, both',            write('mutateIn', editBody, BOTH),    KEPT,    OLD_FLAGS,  OLD_XATTRS],
  ['mutateIn of xattrs',        write('mutateIn', editXattrs),        CLEARED, OLD_FLAGS,  { _system: 1, more: 3 }],
  ['increment, expiry',         binary('increment', 1, SET),          KEPT,    OLD_FLAGS,  OLD_XATTRS],
  ['decrement, expiry',         binary('decrement', 1, SET),          KEPT,    OLD_FLAGS,  OLD_XATTRS],
  ['append, expiry',            binary('append', '1', SET),           KEPT,    OLD_FLAGS,  OLD_XATTRS],
  ['prepend, expiry',           binary('prepend', '1', SET),          KEPT,    OLD_FLAGS,  OLD_XATTRS],
  ['touch',                     write('touch', 50),                   50,      OLD_FLAGS,  OLD_XATTRS],
  ['touch with 0',              write('touch', 0),                    CLEARED, OLD_FLAGS,  OLD_XATTRS],
  ['getAndTouch',               write('getAndTouch', 50),             50,      OLD_FLAGS,  OLD_XATTRS],
  ['getAndTouch with 0',        write('getAndTouch', 0),              CLEARED, OLD_FLAGS,  OLD_XATTRS],
  ['update',                    write('update', () => 7),             KEPT,    JSON_FLAGS, OLD_XATTRS],
  ['upsert in a batch',         batched('upsert', 7),                 CLEARED, JSON_FLAGS, OLD_XATTRS],
  ['replace in a batch, both',  batched('replace', 7, BOTH),          KEPT,    JSON_FLAGS, OLD_XATTRS],
  // A tombstone's expiry is the time of the removal.
  ['remove',                    write('remove'),                      0,       0,          { _system: 1 }],
  ['remove in a batch',         batched('remove'),                    0,       0,          { _system: 1 }],
];

/** For each row, the revision before its call, and what was stored after it and after a reopen. */
const observed = new Map();

test.before(async () => {
  const store = await timedStore();
  for (const [name, call] of TABLE) {
    const before = await prepare(store.docs, name);
    await call(store, name);
    observed.set(name, { before, after: await metadataOf(store.docs, name) });
  }
  const { docs } = await store.reopen();
  for (const [name, seen] of observed) seen.reopened = await metadataOf(docs, name);
  await store.discard();
});

for (const [name, , life, flags, xattrs] of TABLE) {
  const exptime = life === CLEARED ? 0 : START + life;
  for (const [field, expected] of Object.entries({ exptime, flags, xattrs })) {
    test(`${name}: ${field}`, () => assert.equal(observed.get(name).after[field], expected));
  }
  test(`${name}: is one revision, which survives a reopen`, () => {
    const { before, after, reopened } = observed.get(name);
    assert.equal([after.revid, after.deleted], [`${before.rev + 1}`, name.startsWith('remove')]);
    assert.equal(reopened, after);
  });
}

test(
  'expiry leaves a tombstone with the time of the deletion and the system xattrs',
  onTimedStore(async ({ docs, clock, reopen }) => {
    const before = await prepare(docs, 'a');
    clock.advance(200_000);
    const unwritten = await metadataOf(docs, 'a');
    assert.equal([unwritten.deleted, unwritten.xattrs], [true, { _system: 1 }]);
    await docs.upsert('a write that follows the tombstone', 1);
    const { deleted, exptime, revid, xattrs } = await metadataOf((await reopen()).docs, 'a');
    assert.equal(
      [deleted, exptime, revid, xattrs],
      [true, START + 200, `${before.rev + 1}`, { _system: 1 }],
    );
  }),
);

for (const [name, create, flags] of [
  ['insert', write('insert', 7), JSON_FLAGS],
  ['upsert', write('upsert', 7, KEEP), JSON_FLAGS],
  ['mutateIn', write('mutateIn', editBody, { ...KEEP, storeSemantics: StoreSemantics.Upsert }), 0],
  ['increment', binary('increment', 1, { initial: 7 }), 0],
  ['update', write('update', () => 7, { initial: 0 }), JSON_FLAGS],
  ['a batch', batched('upsert', 7, KEEP), JSON_FLAGS],
]) {
  test(
    `${name} inherits nothing from a removed or an expired document`,
    onTimedStore(async (store) => {
      await Promise.all([prepare(store.docs, 'removed'), prepare(store.docs, 'expired')]);
      await store.docs.remove('removed');
      store.clock.advance(200_000);
      for (const key of ['removed', 'expired']) {
        await create(store, key);
        const after = await metadataOf(store.docs, key);
        assert.equal(
          [after.deleted, after.exptime, after.flags, after.xattrs],
          [false, 0, flags, {}],
        );
      }
    }),
  );
}

test.run();
