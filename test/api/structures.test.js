import { DurabilityLevel } from 'settledb';
import * as assert from 'uvu/assert';
import { inStore, range, storePath } from '../support/store.js';
import { nested, RAW, refuses, storeSuite, textOf } from '../support/subdoc.js';

const test = storeSuite('data structures');
const DURABLE = { durabilityLevel: DurabilityLevel.PersistToMajority };

async function collect(iterable) {
  const items = [];
  for await (const item of iterable) items.push(item);
  return items;
}

/** Every call that writes, on a document that holds ["a"], or {"a":1} for a map. */
const writes = [
  ['list', (list, options) => list.push('b', options), '["a","b"]'],
  ['list', (list, options) => list.unshift('b', options), '["b","a"]'],
  ['list', (list, options) => list.removeAt(0, options), '[]'],
  ['map', (map, options) => map.set('b', 2, options), '{"a":1,"b":2}'],
  ['map', (map, options) => map.remove('a', options), '{}'],
  ['set', (set, options) => set.add('b', options), '["a","b"]'],
  ['set', (set, options) => set.remove('a', options), '[]'],
  ['queue', (queue, options) => queue.push('b', options), '["b","a"]'],
  ['queue', (queue, options) => queue.pop(options), '[]'],
];
const startOf = (kind) => (kind === 'map' ? { a: 1 } : ['a']);

test('a list', async ({ docs, key }) => {
  const list = docs.list(key);
  await list.push('b');
  await list.push([{ n: 1 }]);
  await list.unshift(null);
  const items = [null, 'b', [{ n: 1 }]];
  assert.equal([await list.getAll(), await collect(list), await list.size()], [items, items, 3]);
  assert.equal([await list.getAt(0), await list.getAt(-1)], [null, [{ n: 1 }]]);
  assert.equal([await list.indexOf('b'), await list.indexOf([{ n: 1 }])], [1, -1]);
  const visits = [];
  await list.forEach(async (value, index, self) => {
    await self.push(index);
    visits.push(value);
  });
  assert.equal(visits, items);
  await list.removeAt(-1);
  await list.removeAt(2);
  assert.equal(await list.getAll(), [null, 'b', 0, 1]);
  await refuses(list.getAt(4), 'PathNotFound', '[4]');
  await refuses(list.removeAt(4), 'PathNotFound', '[4]');
  for (const index of [-2, 0.5, '0']) await refuses(list.getAt(index), 'InvalidArgument', 'index');
  await refuses(list.forEach(), 'InvalidArgument', 'a function');
});

test('a map, whose keys are literal', async ({ docs, key }) => {
  const map = docs.map(key);
  const names = ['a.b', '[0]', '`', '"', '\\', '', '__proto__', '\0', '\ud800', 'k'.repeat(2000)];
  const entries = names.map((name, index) => [name, index]);
  for (const name of names) await map.set(name, 'first');
  for (const [name, value] of entries) await map.set(name, value);
  assert.equal([await collect(map), Object.entries(await map.getAll())], [entries, entries]);
  assert.equal([await map.keys(), await map.values(), await map.size()], [names, range(10), 10]);
  const visits = [];
  await map.forEach((value, name, self) => visits.push([name, value, self === map]));
  assert.equal(
    visits,
    entries.map((entry) => [...entry, true]),
  );
  for (const [name, value] of entries) {
    assert.equal([await map.get(name), await map.exists(name)], [value, true]);
    await map.remove(name);
    assert.is(await map.exists(name), false);
  }
  await refuses(map.get('constructor'), 'PathNotFound', 'constructor');
  await refuses(map.remove('a'), 'PathNotFound');
  await refuses(map.set(1, 1), 'InvalidArgument', 'a string');
});

test('a set, which compares values and not their spelling', async ({ docs, key }) => {
  await docs.upsert(key, '[1.0, "\\u00e9"]', RAW);
  const { cas } = await docs.get(key);
  const set = docs.set(key);
  assert.equal([await set.add(1), await set.add('é', DURABLE)], [false, false]);
  assert.is((await docs.get(key)).cas, cas);
  assert.equal([await set.add('1'), await set.add(null)], [true, true]);
  assert.equal([await set.contains(null), await set.contains(2)], [true, false]);
  await set.remove('é');
  assert.is(await textOf(docs, key), '[1.0, "1",null]');
  assert.equal([await set.values(), await set.size()], [[1, '1', null], 3]);
  await refuses(set.remove('é'), 'PathNotFound', "does not contain 'é'");
  await refuses(set.add({}), 'ValueInvalid');
});

test('a queue', async ({ docs, key }) => {
  const queue = docs.queue(key);
  for (const job of [{ id: 1 }, null, 3]) await queue.push(job);
  assert.equal([await textOf(docs, key), await queue.size()], ['[3,null,{"id":1}]', 3]);
  assert.equal([await queue.pop(), await queue.pop(), await queue.pop()], [{ id: 1 }, null, 3]);
  await refuses(queue.pop(), 'PathNotFound', 'is empty');
  assert.is(await queue.pop({ throwIfMissing: false }), undefined);
});

test('an absent document reads as empty, and is not created by that', async ({ docs, key }) => {
  const [list, map, set, queue] = ['list', 'map', 'set', 'queue'].map((kind) => docs[kind](key));
  assert.equal(await Promise.all([list, map, set, queue].map((each) => each.size())), [0, 0, 0, 0]);
  assert.equal([await list.getAll(), await map.getAll(), await set.values()], [[], {}, []]);
  assert.equal(
    [await list.indexOf(1), await map.exists('a'), await set.contains(1)],
    [-1, false, false],
  );
  const calls = [
    list.getAt(0),
    list.removeAt(-1),
    map.get('a'),
    map.remove('a'),
    set.remove(1),
    queue.pop(),
  ];
  await Promise.all(calls.map((call) => refuses(call, 'PathNotFound')));
  await refuses(list.push(undefined), 'InvalidArgument');
  await refuses(list.push(1n), 'EncodingFailure');
  await refuses(list.push(JSON.parse(nested(32))), 'ValueTooDeep');
  assert.is((await docs.exists(key)).exists, false);
  await refuses(docs.list('').size(), 'InvalidArgument', 'key');
});

for (const [kind, write, result] of writes) {
  const name = `${write}`.split('=> ')[1];

  test(`${name} leaves a document of another kind alone`, async ({ docs, key }) => {
    const others = [
      [kind === 'map' ? [] : {}, 'PathMismatch'],
      ['words', 'DocumentNotJson'],
    ];
    for (const [content, error] of others) {
      const { cas } = await docs.upsert(key, content);
      await refuses(write(docs[kind](key), { throwIfMissing: false }), error, `${kind} "${key}"`);
      await refuses(docs[kind](key).size(), error);
      assert.is((await docs.get(key)).cas, cas);
    }
  });

  test(`${name} waits for a lock, and keeps the expiry`, async ({ docs, key }) => {
    await docs.upsert(key, startOf(kind), { expiry: new Date(4e12) });
    const lock = await docs.getAndLock(key, 10);
    const structure = docs[kind](key);
    await refuses(write(structure, { waitIfBusy: false }), 'DocumentLocked');
    await refuses(write(structure, { timeout: 50 }), 'AmbiguousTimeout');
    const waiting = write(structure);
    assert.is(await structure.size(), 1);
    await docs.unlock(key, lock.cas);
    await waiting;
    assert.is(await textOf(docs, key), result);
    assert.is((await docs.get(key, { withExpiry: true })).expiryTime, 4e9);
  });
}

test('every write can be durable, and survives a reopen', async () => {
  const dir = storePath();
  await inStore(dir, async (_bucket, docs) => {
    for (const [index, [kind, write]] of writes.entries()) {
      await docs.upsert(`${index}`, startOf(kind));
      const written = write(docs[kind](`${index}`), DURABLE);
      await refuses(docs.remove(`${index}`), 'DurableWriteInProgress');
      await written;
    }
  });
  await inStore(dir, async (_bucket, docs) => {
    for (const [index, [, , result]] of writes.entries()) {
      assert.is(await textOf(docs, `${index}`), result);
    }
  });
});

for (const [name, options] of [
  ['pops', {}],
  ['durable pops', DURABLE],
]) {
  test(`200 concurrent ${name} give 200 different items`, async ({ docs, key }) => {
    await Promise.all(range(200).map((item) => docs.queue(key).push(item)));
    const pops = range(205).map(() => docs.queue(key).pop({ ...options, throwIfMissing: false }));
    assert.equal(await Promise.all(pops), [...range(200), ...Array(5).fill(undefined)]);
    assert.is(await textOf(docs, key), '[]');
  });
}

test('of concurrent adds of one item to a set, one succeeds', async ({ docs, key }) => {
  const added = await Promise.all(range(200).map((index) => docs.set(key).add(index % 10)));
  assert.equal(
    added,
    range(200).map((index) => index < 10),
  );
  assert.equal(await docs.set(key).values(), range(10));
});

test.run();
