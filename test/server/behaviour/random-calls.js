// The same random calls on two stores, one through each API. Each call must have the same outcome.
import { deepStrictEqual } from 'node:assert';
import fc from 'fast-check';
import * as assert from 'uvu/assert';

const pick = fc.constantFrom;
const value = pick(0, 7, 'text', '12', { a: 1 }, { a: { b: [1, 2] }, n: 5 }, [1, 'x'], [], null);
const path = pick('a', 'a.b', 'a.b[0]', 'a.b[-1]', 'n', '[0]', '[2]', 'x.y', 'a..');
const specOptions = fc.record({ xattr: pick(false, false, false, true), createPath: fc.boolean() });
const mutation = fc.oneof(
  fc.tuple(
    pick('insert', 'upsert', 'arrayAppend', 'arrayPrepend', 'arrayAddUnique'),
    path,
    value,
    specOptions,
  ),
  fc.tuple(pick('replace', 'arrayInsert'), path, value),
  fc.tuple(pick('increment', 'decrement'), path, pick(1, 9), specOptions),
  fc.tuple(pick('remove'), path),
);
const lookup = fc.tuple(pick('get', 'exists', 'count'), path, specOptions);

const ARGUMENTS = {
  key: pick('a', 'b', 'c'),
  body: fc.oneof(value, pick(Buffer.of(0xff), Buffer.from('{"n":1}'))),
  expiry: pick(0, new Date('2100-01-01'), new Date('2101-01-01'), new Date('2001-01-01')),
  preserveExpiry: fc.boolean(),
  durabilityLevel: pick(0, 0, 0, 1),
  initial: pick(undefined, 3),
  storeSemantics: pick(0, 0, 1, 2),
  /** Which of the key's CAS values to pass, counted back from the newest. */
  casAge: pick(undefined, undefined, -1, -2),
  mutations: fc.array(mutation, { minLength: 1, maxLength: 3 }),
  lookups: fc.array(lookup, { minLength: 1, maxLength: 4 }),
};

const specsOf = (Spec, rows) => rows.map(([op, ...rest]) => Spec[op](...rest));

/** Every write is given all the options, which both APIs take without complaint. */
function optionsOf({ expiry, preserveExpiry, durabilityLevel, initial, storeSemantics, cas }) {
  return { expiry, preserveExpiry, durabilityLevel, initial, storeSemantics, cas };
}

const CALLS = {
  get: (docs, { key }) => docs.get(key),
  exists: (docs, { key }) => docs.exists(key),
  insert: (docs, given) => docs.insert(given.key, given.body, optionsOf(given)),
  upsert: (docs, given) =>
    docs.upsert(given.key, given.body, { ...optionsOf(given), cas: undefined }),
  replace: (docs, given) => docs.replace(given.key, given.body, optionsOf(given)),
  remove: (docs, given) => docs.remove(given.key, optionsOf(given)),
  touch: (docs, { key, expiry }) => docs.touch(key, expiry),
  getAndTouch: (docs, { key, expiry }) => docs.getAndTouch(key, expiry),
  increment: (docs, given) =>
    docs.binary().increment(given.key, 2, { ...optionsOf(given), cas: undefined }),
  decrement: (docs, given) =>
    docs.binary().decrement(given.key, 5, { ...optionsOf(given), cas: undefined }),
  append: (docs, given) => docs.binary().append(given.key, '1', optionsOf(given)),
  prepend: (docs, given) => docs.binary().prepend(given.key, '2', optionsOf(given)),
  lookupIn: (docs, { key, lookups }, sdk) => docs.lookupIn(key, specsOf(sdk.LookupInSpec, lookups)),
  mutateIn: (docs, given, sdk) =>
    docs.mutateIn(given.key, specsOf(sdk.MutateInSpec, given.mutations), {
      ...optionsOf(given),
      // The SDK refuses to send this option together with Insert.
      preserveExpiry: given.preserveExpiry && given.storeSemantics !== 2,
    }),
};

function summaryOf(name, result) {
  if (name.endsWith('In')) {
    return result.content.map((entry) => entry.error?.constructor.name ?? entry.value);
  }
  if (name.endsWith('crement')) return result.value;
  return name === 'exists' ? result.exists : result.content;
}

/** The call's outcome, and then all that can be read of the document. */
async function observe({ sdk, bucket, casHistory }, name, given) {
  const docs = bucket.defaultCollection();
  const history = (casHistory[given.key] ??= []);
  const cas = given.casAge && history.at(given.casAge);
  const nameOf = (error) => error.constructor.name;
  const outcome = await CALLS[name](docs, { ...given, cas }, sdk).then((result) => {
    const isNewCas = name !== 'exists' && `${result.cas}` !== history.at(-1);
    if (isNewCas) history.push(`${result.cas}`);
    return { result: summaryOf(name, result), isNewCas };
  }, nameOf);
  const xattrs = ['$document.exptime', '$document.flags', '$document.datatype', 'a', 'n', 'x'];
  const specs = xattrs.map((each) => sdk.LookupInSpec.get(each, { xattr: true }));
  const state = await Promise.all([
    docs.get(given.key).then(({ content }) => content, nameOf),
    docs.lookupIn(given.key, specs).then((result) => summaryOf('lookupIn', result), nameOf),
  ]);
  return { outcome, state };
}

export async function compareAtRandom(ways, seed, count) {
  const sides = ways.map((way) => ({ ...way, casHistory: {} }));
  const names = pick(...Object.keys(CALLS), 'upsert', 'mutateIn', 'mutateIn', 'mutateIn');
  const steps = fc.sample(fc.tuple(names, fc.record(ARGUMENTS)), { seed, numRuns: count });
  const succeeded = new Set();
  for (const [index, [name, drawn]] of steps.entries()) {
    const given = { ...drawn, key: `random-${seed}-${drawn.key}` };
    const [first, second] = await Promise.all(sides.map((side) => observe(side, name, given)));
    const step = `step ${index}, ${name} with ${JSON.stringify(given)}`;
    deepStrictEqual({ step, ...second }, { step, ...first });
    if (typeof first.outcome === 'object') succeeded.add(name);
  }
  assert.equal([...succeeded].sort(), Object.keys(CALLS).sort());
}
