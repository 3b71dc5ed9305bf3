// What each call does to a key in each state. Every cell of the two tables is a test.
import {
  CasMismatchError,
  DocumentExistsError,
  DocumentLockedError,
  DocumentNotFoundError,
  DocumentNotLockedError,
  DurableWriteInProgressError,
  LookupInSpec,
  MutateInSpec,
  StoreSemantics,
} from 'settledb';
import { suite } from 'uvu';
import * as assert from 'uvu/assert';
import { isPending } from '../support/stall.js';
import { contentOf, DURABLE, refused, stateOf, timedStore } from '../support/timed-store.js';

const test = suite('outcome by state');

const NF = DocumentNotFoundError;
const EX = DocumentExistsError;
const L = DocumentLockedError;
const NL = DocumentNotLockedError;
const CAS = CasMismatchError;
const P = DurableWriteInProgressError;
const OK = 'succeeds';
const NEW = 'creates';

let store;
let keys = 0;
test.before(async () => void (store = await timedStore()));
test.after(() => store.discard());

/** Each puts a key into its state, and calls `run(the CAS to pass, the last committed write)`. */
const STATES = {
  missing: (key, old, run) => run(),
  async removed(key, old, run) {
    await store.docs.insert(key, old);
    await store.docs.remove(key);
    await run();
  },
  async expired(key, old, run) {
    await store.docs.insert(key, old, { expiry: 1 });
    store.clock.advance(2000);
    await run();
  },
  async 'removed, given its last CAS'(key, old, run) {
    await store.docs.insert(key, old);
    await run((await store.docs.remove(key)).cas);
  },
  live: (key, old, run) => store.docs.insert(key, old).then((made) => run(undefined, made)),
  'live, given its CAS': (key, old, run) => store.docs.insert(key, old).then(({ cas }) => run(cas)),
  async 'live, given a wrong CAS'(key, old, run) {
    const { cas } = await store.docs.insert(key, old);
    await store.docs.replace(key, old);
    await run(cas);
  },
  locked: (key, old, run) => lock(key, old).then(() => run()),
  'locked, given its former CAS': (key, old, run) =>
    lock(key, old).then(({ before }) => run(before)),
  "locked, given the lock's CAS": (key, old, run) => lock(key, old).then(({ cas }) => run(cas)),
  async 'being durably replaced'(key, old, run) {
    const made = await store.docs.insert(key, old);
    await whilePending(
      () => store.docs.replace(key, 'pending', DURABLE),
      () => run(undefined, made),
    );
  },
  async 'being durably removed'(key, old, run) {
    const made = await store.docs.insert(key, old);
    await whilePending(
      () => store.docs.remove(key, DURABLE),
      () => run(undefined, made),
    );
  },
  async 'being durably created'(key, old, run) {
    await store.docs.upsert('another key', old);
    await whilePending(() => store.docs.insert(key, old, DURABLE), run);
  },
};

async function lock(key, old) {
  const { cas: before } = await store.docs.insert(key, old);
  return { before, cas: (await store.docs.getAndLock(key, 30)).cas };
}

async function whilePending(write, run) {
  const { pending } = await store.whileSyncsStall(async () => {
    const pending = write();
    assert.ok(await isPending(pending));
    await run();
    return { pending };
  });
  await pending;
}

const ABSENT = ['missing', 'removed', 'expired'];
const PENDING = ['being durably replaced', 'being durably removed'];
const COLUMNS = [
  ABSENT,
  ['removed, given its last CAS'],
  ['live', 'live, given its CAS'],
  ['live, given a wrong CAS'],
  ['locked', 'locked, given its former CAS'],
  ["locked, given the lock's CAS"],
  PENDING,
  ['being durably created'],
];

// prettier-ignore
const WRITES = {
  //                       absent  + CAS  live  wrong CAS  locked  + its CAS  pending  creating
  insert:                  [NEW,   NEW,   EX,   EX,        EX,     EX,        P,       P],
  upsert:                  [NEW,   NF,    OK,   CAS,       L,      OK,        P,       P],
  replace:                 [NF,    NF,    OK,   CAS,       L,      OK,        P,       NF],
  remove:                  [NF,    NF,    OK,   CAS,       L,      OK,        P,       NF],
  append:                  [NF,    NF,    OK,   CAS,       L,      OK,        P,       NF],
  prepend:                 [NF,    NF,    OK,   CAS,       L,      OK,        P,       NF],
  mutateIn:                [NF,    NF,    OK,   CAS,       L,      OK,        P,       NF],
  'mutateIn, Upsert':      [NEW,   NEW,   OK,   OK,        L,      L,         P,       P],
  'mutateIn, Insert':      [NEW,   NEW,   EX,   EX,        EX,     EX,        P,       P],
  touch:                   [NF,    NF,    OK,   CAS,       L,      OK,        P,       P],
  getAndTouch:             [NF,    NF,    OK,   CAS,       L,      OK,        P,       P],
  getAndLock:              [NF,    NF,    OK,   OK,        L,      L,         P,       P],
  increment:               [NF,    NF,    OK,   CAS,       L,      OK,        P,       P],
  'increment, initial':    [NEW,   NF,    OK,   CAS,       L,      OK,        P,       P],
  decrement:               [NF,    NF,    OK,   CAS,       L,      OK,        P,       P],
  'decrement, initial':    [NEW,   NF,    OK,   CAS,       L,      OK,        P,       P],
  unlock:                  [NF,    NF,    NL,   NL,        CAS,    OK,        P,       P],
  update:                  [NF,    NF,    OK,   CAS,       L,      OK,        P,       NF],
  'update, initial':       [NEW,   NF,    OK,   CAS,       L,      OK,        P,       P],
  'insert in a batch':     [NEW,   NEW,   EX,   EX,        EX,     EX,        P,       P],
  'upsert in a batch':     [NEW,   NF,    OK,   CAS,       L,      OK,        P,       P],
  'replace in a batch':    [NF,    NF,    OK,   CAS,       L,      OK,        P,       NF],
  'remove in a batch':     [NF,    NF,    OK,   CAS,       L,      OK,        P,       NF],
};

const binary = (name, argument, more) => (docs, key, options) =>
  docs.binary()[name](key, argument, { ...options, ...more });
const batched =
  (name, ...value) =>
  async (docs, key, { cas, ...options }) =>
    (
      await store.bucket
        .batch()
        [name](docs, key, ...value, { cas })
        .commit(options)
    )[0];
const mutateIn = (more) => (docs, key, options) =>
  docs.mutateIn(key, [MutateInSpec.upsert('b', 2)], { ...options, ...more });
const update = (more) => (docs, key, options) =>
  docs.update(key, (n) => 2 * n, { waitIfBusy: false, ...options, ...more });
const OBJECTS = { old: { a: 1 }, changed: { a: 1, b: 2 }, created: { b: 2 } };

/** A live document holds `old`, or else 5. The call leaves it `changed`, or makes it as `created`. */
const CALLS = {
  insert: { call: (docs, key, options) => docs.insert(key, 7, options), created: 7 },
  upsert: { call: (docs, key, options) => docs.upsert(key, 7, options), changed: 7, created: 7 },
  replace: { call: (docs, key, options) => docs.replace(key, 7, options), changed: 7 },
  remove: { call: (docs, key, options) => docs.remove(key, options), changed: undefined },
  append: { call: binary('append', '1'), changed: 51 },
  prepend: { call: binary('prepend', '1'), changed: 15 },
  mutateIn: { call: mutateIn(), ...OBJECTS },
  // These two refuse any CAS as an invalid argument, so they are given none.
  'mutateIn, Upsert': {
    call: mutateIn({ storeSemantics: StoreSemantics.Upsert, cas: undefined }),
    ...OBJECTS,
  },
  'mutateIn, Insert': {
    call: mutateIn({ storeSemantics: StoreSemantics.Insert, cas: undefined }),
    ...OBJECTS,
  },
  touch: { call: (docs, key, options) => docs.touch(key, 60, options), changed: 5 },
  getAndTouch: { call: (docs, key, options) => docs.getAndTouch(key, 60, options), changed: 5 },
  getAndLock: { call: (docs, key, options) => docs.getAndLock(key, 5, options), changed: 5 },
  increment: { call: binary('increment', 2), changed: 7 },
  'increment, initial': { call: binary('increment', 2, { initial: 9 }), changed: 7, created: 9 },
  decrement: { call: binary('decrement', 2), changed: 3 },
  'decrement, initial': { call: binary('decrement', 2, { initial: 9 }), changed: 3, created: 9 },
  unlock: { call: (docs, key, { cas = '1' }) => docs.unlock(key, cas), changed: 5 },
  update: { call: update(), changed: 10 },
  'update, initial': { call: update({ initial: 1 }), changed: 10, created: 2 },
  'insert in a batch': { call: batched('insert', 7), created: 7 },
  'upsert in a batch': { call: batched('upsert', 7), changed: 7, created: 7 },
  'replace in a batch': { call: batched('replace', 7), changed: 7 },
  'remove in a batch': { call: batched('remove'), changed: undefined },
};

/** Readers of a locked document get a new CAS every time. */
async function revisionOf(key) {
  const state = await stateOf(store.docs, key);
  return state && { ...state, cas: undefined };
}

async function isLocked(key) {
  return (await store.docs.exists(key)).cas !== (await store.docs.exists(key)).cas;
}

for (const [name, outcomes] of Object.entries(WRITES)) {
  const { call, old = 5, changed, created } = CALLS[name];
  const isMutation = !['getAndLock', 'unlock'].includes(name);

  const assertDone = async (key, outcome, result) => {
    assert.equal(await contentOf(store.docs, key), outcome === NEW ? created : changed);
    assert.is(await isLocked(key), name === 'getAndLock');
    if (isMutation && name !== 'getAndTouch') assert.is(result.created, outcome === NEW);
    if (name !== 'unlock' && !name.startsWith('remove')) {
      assert.is(result.rev, (await revisionOf(key)).rev);
    }
  };

  for (const [column, outcome] of outcomes.entries()) {
    const isRefusal = typeof outcome === 'function';
    for (const state of COLUMNS[column]) {
      test(`${name}, on a key that is ${state}: ${isRefusal ? outcome.name : outcome}`, () => {
        const key = `k${keys++}`;
        return STATES[state](key, old, async (cas) => {
          if (!isRefusal) return assertDone(key, outcome, await call(store.docs, key, { cas }));
          // To look first would turn an expired document into a tombstone.
          const before = state === 'expired' ? undefined : await revisionOf(key);
          await refused(call(store.docs, key, { cas }), outcome, `"${key}"`);
          assert.equal(await revisionOf(key), before);
          assert.is(await isLocked(key), state.startsWith('locked'));
        });
      });
    }
  }

  if (outcomes.includes(L)) {
    test(`${name} with waitIfBusy waits out a lock and the durable write that ends it`, async () => {
      const key = `k${keys++}`;
      const { cas } = await lock(key, old);
      const waiting = call(store.docs, key, { waitIfBusy: true });
      const stillWaits = async () => assert.ok(await isPending(waiting));
      await stillWaits();
      await whilePending(() => store.docs.replace(key, old, { cas, ...DURABLE }), stillWaits);
      await assertDone(key, OK, await waiting);
    });
  }

  if (isMutation) {
    test(`${name} at a persist level is hidden until its sync, and survives a reopen`, async () => {
      const key = `k${keys++}`;
      const outcome = outcomes.includes(OK) ? OK : NEW;
      await store.docs.upsert(outcome === OK ? key : 'another key', old);
      const before = await revisionOf(key);
      let write;
      await whilePending(
        () => (write = call(store.docs, key, DURABLE)),
        async () => assert.equal(await revisionOf(key), before),
      );
      const after = await stateOf(store.docs, key);
      await store.reopen();
      assert.equal(await stateOf(store.docs, key), after);
      await assertDone(key, outcome, await write);
    });
  }
}

/** Each read gives [what it saw of `{ n: 5 }`, a CAS]. Beside it is what it gives for no document. */
const got = (options) => async (docs, key) => {
  const result = await docs.get(key, options);
  return result && [result.content.n, result.cas];
};
const READS = {
  get: [got(), NF],
  'get with withExpiry': [got({ withExpiry: true }), NF],
  'get with project': [got({ project: ['n'] }), NF],
  'get without throwIfMissing': [got({ throwIfMissing: false }), undefined],
  'get with project, without throwIfMissing': [
    got({ project: 'n', throwIfMissing: false }),
    undefined,
  ],
  lookupIn: [
    (docs, key) =>
      docs
        .lookupIn(key, [LookupInSpec.get('n')])
        .then(({ content, cas }) => [content[0].value, cas]),
    NF,
  ],
  exists: [
    (docs, key) => docs.exists(key).then(({ exists, cas }) => [exists && 5, cas]),
    [false, undefined],
  ],
};

for (const [name, [read, absent]] of Object.entries(READS)) {
  for (const state of [...ABSENT, 'being durably created']) {
    test(`${name}, on a key that is ${state}: no document`, () => {
      const key = `k${keys++}`;
      return STATES[state](key, { n: 5 }, async () => {
        if (absent === NF) await refused(read(store.docs, key), NF, `"${key}"`);
        else assert.equal(await read(store.docs, key), absent);
      });
    });
  }

  for (const state of ['live', ...PENDING]) {
    test(`${name}, on a key that is ${state}: the last committed revision`, () => {
      const key = `k${keys++}`;
      return STATES[state](key, { n: 5 }, async (_, committed) => {
        assert.equal(await read(store.docs, key), [5, committed.cas]);
      });
    });
  }

  test(`${name}, on a key that is locked: the value, with a random CAS`, async () => {
    const key = `k${keys++}`;
    const { before, cas } = await lock(key, { n: 5 });
    const [first, second] = [await read(store.docs, key), await read(store.docs, key)];
    assert.equal([first[0], second[0]], [5, 5]);
    assert.is(new Set([before, cas, first[1], second[1]]).size, 4);
  });
}

test.run();
