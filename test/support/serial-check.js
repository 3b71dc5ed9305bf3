// Runs a few random transactions at once, and looks for a serial order that explains what they saw.
import { isDeepStrictEqual } from 'node:util';
import { DurabilityLevel } from 'settledb';
import { seeded } from './seeded.js';
import { onMachine, pass } from './simulated.js';

const KEYS = ['a0', 'a1', 'a2', 'b0', 'b1'];
const GROUPS = [0, 1, 2];
const CALLERS = 5;
const sorted = (state) => [...state].sort(([a], [b]) => (a < b ? -1 : 1));
const inGroup = (state, { group }) => sorted(state).filter(([, doc]) => doc.group === group);
const withPrefix = (state, { key }) => sorted(state).filter(([id]) => id[0] === key[0]);
const pairs = (rows) => rows.map(({ id, content }) => [id, content]);

/** Each step on a collection, and on a Map. `seen` sums up what its caller has read so far. */
const STEPS = {
  get: [
    async (docs, { key }) => (await docs.get(key, { throwIfMissing: false }))?.content,
    (state, { key }) => state.get(key),
  ],
  put: [
    async (docs, { key, group, mark }, seen) =>
      void (await docs.upsert(key, { group, mark, seen })),
    (state, { key, group, mark }, seen) => void state.set(key, { group, mark, seen }),
  ],
  remove: [
    async (docs, { key }) => (await docs.remove(key, { throwIfMissing: false })) !== undefined,
    (state, { key }) => state.delete(key),
  ],
  scan: [async (docs, { key }) => pairs(await docs.scan({ prefix: key[0] })), withPrefix],
  last: [
    async (docs) => pairs(await docs.scan({ reverse: true, limit: 1 })),
    (state) => sorted(state).slice(-1),
  ],
  count: [
    (docs, { key }) => docs.count({ prefix: key[0] }),
    (state, step) => withPrefix(state, step).length,
  ],
  find: [async (docs, { group }) => pairs(await docs.index('group').find(group)), inGroup],
  findOne: [
    async (docs, { group }) => (await docs.index('group').findOne(group))?.id,
    (state, step) => inGroup(state, step)[0]?.[0],
  ],
  countGroup: [
    (docs, { group }) => docs.index('group').count(group),
    (state, step) => inGroup(state, step).length,
  ],
};

const step = (random, name, key = random.pick(KEYS)) => ({
  name,
  key,
  group: random.pick(GROUPS),
  mark: random.below(1e9),
});

/** Each makes the steps of one transaction. */
export const MIXES = {
  everything: (random) =>
    Array.from({ length: 1 + random.below(4) }, () =>
      step(random, random.pick([...Object.keys(STEPS), 'put', 'put', 'put'])),
    ),
  'updates of what was read': (random) => ['get', 'put'].map((name) => step(random, name, KEYS[0])),
  'writes beside what was read': (random) => {
    const at = random.below(2);
    return [step(random, 'get', KEYS[at]), step(random, 'put', KEYS[1 - at])];
  },
  'writes into what was counted': (random) => [
    step(random, random.pick(['count', 'countGroup'])),
    step(random, random.pick(['put', 'put', 'remove'])),
  ],
};

const digestOf = (results) => JSON.stringify(results).length;

/** Gives how often functions ran again. It throws at the first round that no serial order explains. */
export async function checkSerial(seed, mix, rounds) {
  const random = seeded(seed);
  let repeated;
  await onMachine(async (machine) => {
    const bucket = await machine.open({
      vbuckets: 2,
      maxLogBytes: 32 * 1024,
      waitIfBusy: true,
      cacheBytes: random.pick([0, 65536]),
    });
    const docs = bucket.defaultCollection();
    await docs.createIndex('group', { on: 'group' });
    const perform = async (collection, steps) => {
      const results = [];
      for (const each of steps) {
        if (random.below(2)) await pass(machine, random.below(4) / 2);
        results.push(await STEPS[each.name][0](collection, each, digestOf(results)));
      }
      return results;
    };
    const call = async (steps) => {
      // A single call on one key is a transaction too.
      if (steps.length === 1 && ['get', 'put', 'remove'].includes(steps[0].name))
        return perform(docs, steps);
      const durabilityLevel = random.pick([
        DurabilityLevel.None,
        DurabilityLevel.PersistToMajority,
      ]);
      return bucket.transaction((tx) => perform(tx.collection(docs), steps), { durabilityLevel });
    };
    for (let round = 0; round < rounds; round++) {
      machine.disk.isCold = random.below(4) === 0;
      const before = new Map(pairs(await docs.scan()));
      const programs = Array.from({ length: CALLERS }, () => mix(random));
      const calls = await Promise.all(
        programs.map(async (steps) => ({ steps, results: await call(steps) })),
      );
      const after = pairs(await docs.scan());
      if (!hasSerialOrder(before, calls, after))
        throw new Error(
          `no serial order in round ${round} of seed ${seed}: ${JSON.stringify({ before: [...before], calls, after })}`,
        );
    }
    repeated = bucket.stats().transactions.repeated;
    await bucket.close();
  });
  return repeated;
}

function hasSerialOrder(state, calls, end) {
  if (calls.length === 0) return isDeepStrictEqual(sorted(state), end);
  return calls.some((first) => {
    const next = new Map(state);
    const results = [];
    for (const each of first.steps)
      results.push(STEPS[each.name][1](next, each, digestOf(results)));
    return (
      isDeepStrictEqual(results, first.results) &&
      hasSerialOrder(
        next,
        calls.filter((each) => each !== first),
        end,
      )
    );
  });
}
