// Seeded crowds of writers on a few keys. Each write adds its own mark to the documents that it
// names, so the store must end with exactly the marks of the writes that were acknowledged.
import { setImmediate as turn } from 'node:timers/promises';
import { suite } from 'uvu';
import * as assert from 'uvu/assert';
import { seeded } from '../support/seeded.js';
import { range } from '../support/store.js';
import { contentOf, onTimedStore } from '../support/timed-store.js';

const test = suite('contention');

const KEYS = [...'abcd'];
const SEEDS = Number(process.env.CONTENTION_SEEDS ?? 6);
const EXPECTED_CODES = [
  'CAS_MISMATCH',
  'DOCUMENT_LOCKED',
  'DURABLE_WRITE_IN_PROGRESS',
  'AMBIGUOUS_TIMEOUT',
  'UNAMBIGUOUS_TIMEOUT',
];

const WRITERS = {
  async append({ docs }, [key], mark, options) {
    await docs.binary().append(key, mark, options);
  },
  async update({ docs }, [key], mark, options) {
    await docs.update(key, (text) => turn(text + mark), options);
  },
  async locked({ docs }, [key], mark, options) {
    const { content, cas } = await docs.getAndLock(key, 1, options);
    await turn();
    await docs.replace(key, content + mark, { ...options, cas });
  },
  async abandonedLock({ docs }, [key], mark, options) {
    await docs.getAndLock(key, 1, options);
  },
  async touch({ docs }, [key], mark, options) {
    await docs.touch(key, 1e6, options);
  },
  async batch({ bucket, docs }, keys, mark, options) {
    const batch = bucket.batch();
    for (const key of keys) {
      const { content, cas } = await docs.get(key);
      batch.replace(docs, key, content + mark, { cas });
    }
    await batch.commit(options);
  },
};

function crowdFrom({ pick }) {
  return range(100).map(() => ({
    writer: pick(Object.keys(WRITERS)),
    keys: [...new Set(range(3).map(() => pick(KEYS)))],
    turnsBefore: pick([0, 0, 0, 1, 3]),
    options: {
      waitIfBusy: pick([true, true, false]),
      durabilityLevel: pick([0, 0, 1, 3]),
      timeout: pick([undefined, undefined, 20_000, 100]),
    },
  }));
}

async function runCrowd(store, crowd) {
  await Promise.all(KEYS.map((key) => store.docs.insert(key, '')));
  // The first calls then wait for the log to open and for their key tables too.
  await store.reopen();
  const marks = Object.fromEntries(KEYS.map((key) => [key, []]));
  const calls = [];
  const unexpected = [];
  const nextTurn = () => turn().then(() => store.clock.advance(20));
  for (const [index, { writer, keys, turnsBefore, options }] of crowd.entries()) {
    for (let count = 0; count < turnsBefore; count++) await nextTurn();
    const mark = `<${index}>`;
    const marked = { batch: keys, touch: [], abandonedLock: [] }[writer] ?? [keys[0]];
    const stored = () => marked.forEach((key) => marks[key].push(mark));
    const call = WRITERS[writer](store, keys, mark, options).then(stored, (error) => {
      // With no replicas, a late write is never undone.
      if (error.code === 'DURABILITY_AMBIGUOUS') stored();
      else if (!EXPECTED_CODES.includes(error.code)) unexpected.push(error.stack);
    });
    calls.push(call);
  }

  let isDone = false;
  void Promise.all(calls).then(() => (isDone = true));
  for (let turns = 0; !isDone; turns++) {
    assert.ok(turns < 500_000, 'some calls wait for ever');
    await nextTurn();
  }
  assert.equal(unexpected, []);
  await store.bucket.persisted();
  store.clock.advance(1000);
  for (const key of KEYS) {
    const stored = (await contentOf(store.docs, key)).match(/<\d+>/g) ?? [];
    assert.equal(stored.sort(), marks[key].sort());
    await store.docs.remove(key);
  }
}

for (const seed of range(SEEDS)) {
  test(
    `seed ${seed}: every call ends, and exactly the acknowledged writes are stored`,
    onTimedStore((store) => runCrowd(store, crowdFrom(seeded(seed)))),
  );
}

test.run();
