// The soak's checker, and its power cuts. These need no cluster.
import { execFileSync } from 'node:child_process';
import { mkdirSync, readFileSync } from 'node:fs';
import { join } from 'node:path';
import { suite } from 'uvu';
import * as assert from 'uvu/assert';
import { cutPower, faultyDiskFor } from '../support/faulty-disk.js';
import { seeded } from '../support/seeded.js';
import { range, storePath } from '../support/store.js';
import { violationsIn } from './history.js';

const test = suite('cluster history');

const KINDS = { w: 'write', r: 'read', f: 'read', c: 'count' };
const OUTCOMES = { '': 'ok', '?': 'unknown', '!': 'refused' };

/** `w1 0-5?` wrote 1 from 0 to 5 with no answer. `!` was refused, `f` is a final read, and `_` is null. */
function historyOf(text) {
  return [...text.matchAll(/(\w)(\w) (\d+)-(\d+)([?!]?)/g)].map(
    ([, kind, value, start, end, mark]) => ({
      key: 'key',
      kind: KINDS[kind],
      isFinal: kind === 'f',
      value: value === '_' ? null : Number(value),
      start: Number(start),
      end: Number(end),
      outcome: OUTCOMES[mark],
    }),
  );
}

for (const [name, history, ...expected] of [
  ['a read during a write may see either value', 'w1 0-1, w2 2-9, r1 3-4, r2 5-6'],
  ['writes that overlap may end in either order', 'w1 0-5, w2 1-4, f1 6-7'],
  ['a write without an answer may never happen', 'w1 0-1, w2 2-3?, f1 8-9'],
  ['or it may happen long after', 'w1 0-1?, w2 2-3, r2 4-5, f1 8-9'],
  ['a read that failed says nothing', 'w1 0-1, r_ 2-3?, f1 4-5'],
  ['a document that is gone is a lost write', 'w1 0-1, f_ 2-3', 'lost write'],
  ['so is an older value', 'w1 0-1, w2 2-3, f1 4-5', 'lost write'],
  ['so is the end of a value that was read', 'w1 0-1?, r1 2-3, f_ 4-5', 'lost write'],
  ['a read of an overwritten value is stale', 'w1 0-1, w2 2-3, r1 4-5, f2 6-7', 'stale read'],
  ['reads may not go back during a write', 'w1 0-1, w2 2-9, r2 3-4, r1 5-6', 'stale read'],
  ['a refused write must not be seen', 'w1 0-1!, r1 2-3', 'unwritten value'],
  ['nor one that has yet to begin', 'r1 0-1, w1 2-3', 'unwritten value'],
  ['counts that overlap may come in either order', 'c2 0-5, c1 1-4, r2 6-7'],
  ['a count without an answer may leave a gap', 'c1 0-1, c_ 2-3?, c3 4-5, f3 6-7'],
  ['a refused one may not', 'c1 0-1, c_ 2-3!, c3 4-5', 'unwritten value'],
  ['a value may not be given twice', 'c1 0-3, c1 1-2', 'repeated counter value'],
  ['a counter may not go back', 'c_ 0-1?, c2 2-3, c1 4-5', 'out of order'],
  ['a read of a counter may not lag', 'c1 0-1, r0 2-3, f1 4-5', 'stale read'],
  ['a counter may not end too low', 'c1 0-1, c2 2-3, f1 4-5', 'lost write'],
]) {
  test(name, () => {
    assert.equal(
      violationsIn(historyOf(history)).map(({ kind }) => kind),
      expected,
    );
  });
}

/** By trying every order. */
function hasOrder(calls, value = null) {
  if (calls.every(({ outcome }) => outcome !== 'ok')) return true;
  return calls.some(
    (call) =>
      calls.every((other) => other.outcome !== 'ok' || other.end >= call.start) &&
      (call.kind === 'write' || call.value === value) &&
      hasOrder(
        calls.filter((other) => other !== call),
        call.value,
      ),
  );
}

test('it finds a violation in just those random histories that have no order', () => {
  const { below, pick } = seeded(1);
  const verdicts = range(5000).map(() => {
    const calls = range(7).map((place) => {
      const start = below(20);
      const times = { key: 'key', start, end: start + below(12) };
      return place < 3
        ? { ...times, kind: 'write', value: place, outcome: pick(['ok', 'ok', 'unknown']) }
        : { ...times, kind: 'read', value: pick([null, 0, 1, 2]), outcome: 'ok' };
    });
    assert.is(violationsIn(calls).length === 0, hasOrder(calls), JSON.stringify(calls));
    return hasOrder(calls);
  });
  assert.ok(verdicts.filter(Boolean).length > 200 && verdicts.includes(false));
});

test('a power cut takes what no sync has covered, from the worker thread too', () => {
  const folder = storePath();
  mkdirSync(folder);
  const writes = (name) => `
    const fs = require('node:fs');
    const fd = fs.openSync(${JSON.stringify(join(folder, name))}, fs.constants.O_RDWR | fs.constants.O_CREAT);
    fs.writeSync(fd, Buffer.from('synced'), 0, 6, 0);
    fs.fdatasyncSync(fd);
    fs.writeSync(fd, Buffer.from('overwritten'), 0, 11, 2);
    fs.ftruncateSync(fd, 1);`;
  const worker = JSON.stringify(
    `data:text/javascript,${encodeURIComponent(`import { createRequire } from 'node:module'; const require = createRequire('/');${writes('worker')}`)}`,
  );
  const script = `${writes('main')} new (require('node:worker_threads').Worker)(new URL(${worker}));`;
  execFileSync(process.execPath, ['--import', faultyDiskFor(folder), '--eval', script]);
  const contents = () => ['main', 'worker'].map((name) => readFileSync(join(folder, name), 'utf8'));
  assert.equal(contents(), ['s', 's']);
  const kept = [0, 1];
  assert.is(
    cutPower(folder, () => kept.shift()),
    3,
  );
  assert.equal(contents(), ['synced', 'syoverwritten']);
});

test.run();
