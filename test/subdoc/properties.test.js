// Generated JSON, paths and edits, through the public API and through a plain model. SEED and RUNS
// in the environment choose another or a longer run.
import { deepStrictEqual } from 'node:assert';
import fc from 'fast-check';
import { LookupInSpec, MutateInSpec } from 'settledb';
import * as assert from 'uvu/assert';
import { jsonText, NAMES, SEED, string } from '../support/json-text.js';
import { range } from '../support/store.js';
import { lookUp, RAW, storeSuite, textOf, XATTR } from '../support/subdoc.js';
import { apply, find, outcomeOf, parse, pathText, print, read } from '../support/subdoc-model.js';

const test = storeSuite('sub-documents against a model');
const SETTINGS = { seed: SEED, numRuns: Number(process.env.RUNS ?? 120) };
const ARRAY_OPS = ['arrayAppend', 'arrayPrepend', 'arrayInsert', 'arrayAddUnique'];
const OPS = ['insert', 'upsert', 'replace', 'remove', 'increment', 'decrement', ...ARRAY_OPS];

/** Up to the 32 levels that are allowed. */
const deepText = fc
  .tuple(jsonText({ depth: 2 }), fc.array(fc.boolean(), { minLength: 26, maxLength: 29 }))
  .map(([text, layers]) =>
    layers.reduce((inner, isArray) => (isArray ? `[ ${inner}]` : `{"a" :${inner}}`), text),
  );
const documentText = fc.oneof(jsonText(), jsonText({ duplicates: true }), deepText);

const step = fc.oneof(fc.constantFrom(...NAMES), fc.integer({ min: -1, max: 4 }));
/** A path is one that the document has, chosen by `pick`, and then perhaps some steps more. */
const route = fc.record({
  pick: fc.noBias(fc.nat(9999)),
  fromEnd: fc.boolean(),
  extra: fc.oneof(fc.constant([]), fc.array(step, { minLength: 1, maxLength: 3 })),
});
const value = fc.oneof(
  string,
  fc.constantFrom(0, 1, 7, true, null),
  jsonText({ depth: 3 }).map((text) => JSON.parse(text)),
);
const editIdea = fc.record({
  op: fc.constantFrom(...OPS),
  route,
  values: fc.array(value, { minLength: 1, maxLength: 2 }),
  delta: fc.constantFrom(1n, -1n, 40n, 2n ** 63n - 1n, 0n),
  createPath: fc.boolean(),
});

function placesIn(node, fromEnd, steps = []) {
  const below = (node.items ?? []).flatMap(({ label, node: child }, index) => {
    const position = fromEnd && index === node.items.length - 1 ? -1 : index;
    return placesIn(child, fromEnd, [...steps, label ? JSON.parse(label) : position]);
  });
  return [{ steps, node }, ...below];
}

/** Mostly starts from a value that `suits`, or few edits would succeed. */
function stepsOf(root, { pick, fromEnd, extra }, suits = () => true) {
  const all = placesIn(root, fromEnd);
  const suitable = all.filter(({ node }) => suits(node));
  const places = suitable.length > 0 && pick % 5 > 0 ? suitable : all;
  return [...places[pick % places.length].steps, ...extra];
}

function editOf(root, { op, route: way, values, delta, createPath }) {
  const suits = ({ kind, text }) => {
    if (op.endsWith('crement')) return way.extra.length > 0 ? kind === '{' : /^[-\d]/.test(text);
    if (op === 'replace' || op === 'remove') return true;
    return kind === (op.startsWith('array') ? '[' : '{');
  };
  const steps = stepsOf(root, way, suits);
  if (op === 'arrayInsert' && way.extra.length === 0) steps.push(way.pick % 3);
  if (steps.length === 0 && !op.startsWith('array')) steps.push('a');
  const multi = op.startsWith('array') && op !== 'arrayAddUnique' && values.length > 1;
  return {
    op,
    steps,
    values: multi ? values : values.slice(0, 1),
    delta,
    multi,
    createPath: createPath && op !== 'arrayInsert',
  };
}

function specOf({ op, steps, values, delta, multi, createPath }, options) {
  if (op === 'remove') return MutateInSpec.remove(pathText(steps), options);
  const argument = op.endsWith('crement') ? delta : multi ? values : values[0];
  return MutateInSpec[op](pathText(steps), argument, { multi, createPath, ...options });
}

/** The counters' values, or the name of the error. */
function mutate(docs, key, specs) {
  return docs.mutateIn(key, specs).then(
    ({ content }) => content.map(({ exactValue }) => exactValue),
    (error) => error.name,
  );
}

/** How much of the shorter text the two share, at their starts and their ends together. */
function sharedLength(before, after) {
  const most = Math.min(before.length, after.length);
  let head = 0;
  let tail = 0;
  while (head < most && before[head] === after[head]) head++;
  while (head + tail < most && before.at(-1 - tail) === after.at(-1 - tail)) tail++;
  return head + tail;
}

test('lookups give what the model gives', ({ docs, key }) => {
  const lookup = fc.tuple(fc.constantFrom('get', 'exists', 'count'), route);
  const lookups = fc.array(lookup, { minLength: 8, maxLength: 16 });
  const property = fc.asyncProperty(documentText, lookups, async (text, ideas) => {
    await docs.upsert(key, text, RAW);
    const root = parse(text);
    const reads = ideas
      .map(([op, way]) => ({ op, steps: stepsOf(root, way) }))
      .map(({ op, steps }) => ({ op: steps.length === 0 && op === 'exists' ? 'get' : op, steps }));
    const specs = reads.map(({ op, steps }) => LookupInSpec[op](pathText(steps)));
    const expected = reads.map(({ op, steps }) => outcomeOf(() => read(root, op, steps)));
    deepStrictEqual(await lookUp(docs, key, specs), expected);
  });
  return fc.assert(property, SETTINGS);
});

test('each edit does what the model does, and changes one range of bytes', async (context) => {
  const { docs, key } = context;
  const seen = new Set();
  const edits = fc.array(editIdea, { minLength: 6, maxLength: 12 });
  const property = fc.asyncProperty(documentText, edits, async (first, ideas) => {
    await docs.upsert(key, first, RAW);
    let before = first;
    for (const idea of ideas) {
      const root = parse(before);
      const edit = editOf(root, idea);
      const target = outcomeOf(() => find(root, edit.steps));
      const expected = outcomeOf(() => [apply(root, edit)]);
      deepStrictEqual(await mutate(docs, key, [specOf(edit)]), expected);
      const after = await textOf(docs, key);
      const isRefused = typeof expected === 'string';
      seen.add(isRefused ? expected : edit.op);
      if (isRefused) {
        assert.is(after, before);
        continue;
      }
      JSON.parse(after);
      assert.is(print(parse(after)), print(root));
      const overwritten = edit.op.startsWith('array') ? '' : (target?.text ?? '');
      const kept = edit.op === 'remove' ? after.length : before.length - overwritten.length;
      assert.ok(sharedLength(before, after) >= kept, `${before} became ${after}`);
      before = after;
    }
  });
  await fc.assert(property, SETTINGS);
  const errors = ['NotFound', 'Exists', 'Mismatch', 'Invalid', 'TooBig']
    .map((name) => `Path${name}`)
    .concat('ValueInvalid', 'ValueTooDeep', 'DeltaInvalid', 'NumberTooBig')
    .map((name) => `${name}Error`);
  assert.equal([...seen].sort(), [...OPS, ...errors].sort(), 'the run must meet every outcome');
});

/** Plans a call in which each edit sees the last one's result, and only the last may be refused. */
function callOn(text, ideas, prefix = []) {
  let current = text;
  const edits = [];
  const counts = [];
  for (const [index, idea] of ideas.entries()) {
    const root = parse(current);
    const inner = editOf(find(root, prefix) ?? parse('{}'), idea);
    const edit = { ...inner, steps: [...prefix, ...inner.steps] };
    const outcome = outcomeOf(() => apply(root, edit));
    if (typeof outcome !== 'string') {
      edits.push(edit);
      counts.push(outcome);
      current = print(root);
    } else if (index === ideas.length - 1 && (edits.length === 0 || idea.route.fromEnd)) {
      return { edits: [...edits, edit], expected: outcome, result: print(parse(text)) };
    }
  }
  return { edits, expected: counts, result: current };
}

const callIdeas = fc.array(editIdea, { minLength: 4, maxLength: 16 });

test('the specs of a call apply in order, all or none', ({ docs, key }) => {
  const property = fc.asyncProperty(documentText, callIdeas, async (text, ideas) => {
    await docs.upsert(key, text, RAW);
    const { edits, expected, result } = callOn(text, ideas);
    deepStrictEqual(
      await mutate(
        docs,
        key,
        edits.map((edit) => specOf(edit)),
      ),
      expected,
    );
    assert.is(print(parse(await textOf(docs, key))), result);
  });
  return fc.assert(property, { ...SETTINGS, numRuns: SETTINGS.numRuns / 2 });
});

test('an xattr is edited as the same member of a body would be', ({ docs, key }) => {
  const property = fc.asyncProperty(jsonText(), callIdeas, async (text, ideas) => {
    const meta = JSON.parse(text);
    await docs.upsert(key, Buffer.from([0xff]));
    await docs.mutateIn(key, [MutateInSpec.upsert('meta', meta, XATTR)]);
    const { edits, expected, result } = callOn(JSON.stringify({ meta }), ideas, ['meta']);
    deepStrictEqual(
      await mutate(
        docs,
        key,
        edits.map((edit) => specOf(edit, XATTR)),
      ),
      expected,
    );
    deepStrictEqual(
      await lookUp(docs, key, [LookupInSpec.get('meta', XATTR), LookupInSpec.get('')]),
      [JSON.parse(result).meta, Buffer.from([0xff])],
    );
  });
  return fc.assert(property, { ...SETTINGS, numRuns: SETTINGS.numRuns / 2 });
});

test('a projection has its paths, whether it searches the text or parses it', ({ docs, key }) => {
  const routes = fc.array(route, { minLength: 1, maxLength: 5 });
  const property = fc.asyncProperty(jsonText(), routes, async (text, ways) => {
    await docs.upsert(key, text, RAW);
    const root = parse(text);
    const paths = ways.map((way) => stepsOf(root, way));
    const project = paths.map(pathText);
    const { content } = await docs.get(key, { project });
    const found = paths.filter((steps) => outcomeOf(() => read(root, 'exists', steps)) === true);
    if (found.length === 0) assert.is(content, null);
    for (const steps of found) {
      const projected = steps.reduce(
        (parent, name) => (name === -1 ? parent.at(-1) : parent[name]),
        content,
      );
      deepStrictEqual(projected, read(root, 'get', steps));
    }
    const many = [...project, ...range(16).map((index) => `absent${index}`)];
    deepStrictEqual((await docs.get(key, { project: many })).content, content);
  });
  return fc.assert(property, SETTINGS);
});

test.run();
