// The cluster's decisions that are pure functions. test/cluster/ has the tests that need etcd.
import { suite } from 'uvu';
import * as assert from 'uvu/assert';
import { FaultSpell } from '../../dist/engine/cluster/fault-spell.js';
import { nextMembers } from '../../dist/engine/cluster/next-members.js';
import { plan } from '../../dist/engine/cluster/planner.js';
import { stateOf } from '../../dist/engine/cluster/view.js';
import { seeded } from '../support/seeded.js';

const test = suite('cluster plan');

function viewOf(replicas, ids, shards) {
  const nodes = new Map(
    [...ids].map((id) => [id, { id, run: id, session: 1, holds: [], isLeaving: false }]),
  );
  return { settings: { replicas }, nodes, shards };
}

/** The shards once the plan has been carried out. */
function carriedOut(view) {
  const changes = plan(view);
  return view.shards
    .map((shard) => changes.find(({ number }) => number === shard.number) ?? shard)
    .map((shard) => ({ ...shard, active: shard.wanted[0], members: shard.wanted }));
}

const spreadOf = (counts) => Math.max(...counts) - Math.min(...counts);

test('as nodes come and go, shares are even, little moves, and a finished plan stands', () => {
  for (let seed = 0; seed < 24; seed++) {
    const { below } = seeded(seed);
    const replicas = seed % 4;
    const ids = [];
    let shards = Array.from({ length: 16 }, (_, number) => ({
      number,
      active: '',
      session: 0,
      members: [],
      wanted: [],
    }));
    for (let step = 0; step < 14; step++) {
      const [gone] = ids.length > 1 && below(3) === 0 ? ids.splice(below(ids.length), 1) : [];
      if (gone === undefined) ids.push(`node-${step}`);
      const before = shards;
      shards = carriedOut(viewOf(replicas, ids, before));
      const where = `seed ${seed}, step ${step}`;
      const copiesOn = (id, list = shards) =>
        list.filter(({ members }) => members.includes(id)).length;
      const copies = Math.min(ids.length, 1 + replicas);
      assert.ok(
        shards.every(
          ({ members }) => members.length === copies && new Set(members).size === copies,
        ),
        where,
      );
      assert.ok(
        shards.every(({ members }) => members.every((id) => ids.includes(id))),
        where,
      );
      assert.ok(spreadOf(ids.map((id) => copiesOn(id))) <= 1, where);
      assert.ok(
        spreadOf(ids.map((id) => shards.filter(({ active }) => active === id).length)) <= 1,
        where,
      );
      assert.equal(plan(viewOf(replicas, ids, shards)), [], where);
      const sent = shards.flatMap(({ number, members }) =>
        members.filter((id) => !before[number].members.includes(id)),
      ).length;
      // A node that is short may have every shard that the one that left had, and so need others.
      assert.ok(
        sent <= (gone ? copiesOn(gone, before) + 2 : copiesOn(ids.at(-1))),
        `${where}: ${sent} sent`,
      );
    }
  }
});

// Nodes are letters. "a" was active and has gone.
for (const [replicas, members, alive, successors] of [
  [0, 'a', 'bc', 'a'],
  [1, 'ab', 'bc', 'b'],
  [1, 'a', 'bc', 'a'],
  [2, 'abc', 'bcd', 'bc'],
  [2, 'abc', 'cde', 'a'],
  [2, 'ab', 'bd', 'b'],
  [3, 'abcd', 'cde', 'cd'],
  [3, 'abcd', 'de', 'a'],
]) {
  test(`with ${replicas} replicas, the members ${members} and ${alive} alive, the active is one of ${successors}`, () => {
    const shard = {
      number: 0,
      active: 'a',
      session: 1,
      members: [...members],
      wanted: [alive.at(-1)],
      mark: { epoch: 1, records: 0, runs: [...members], isFinal: false },
    };
    const [next = shard] = plan(viewOf(replicas, alive, [shard]));
    assert.ok(successors.includes(next.active), next.active);
    assert.equal(next.members, shard.members);
  });
}

// "a" was active, and the mark is at 5 records of epoch 2. Each node that runs has restarted, with
// a copy that is at that epoch and those records, or unusable.
for (const [name, members, reached, isFinal, successors] of [
  ['a lone copy after a crash waits', 'ab', { b: [2, 9] }, false, ''],
  ['a lone copy at a final mark opens', 'abc', { b: [2, 5] }, true, 'b'],
  ['a copy that lacks records waits', 'ab', { b: [2, 4] }, true, ''],
  ['a copy of an earlier epoch waits', 'ab', { b: [1, 9] }, true, ''],
  ['an active copy that is behind gives way', 'ab', { a: [2, 4], b: [2, 5] }, false, 'b'],
  ['an unusable copy gives way', 'ab', { a: null, b: [2, 5] }, false, 'b'],
  ['two of three copies open after a crash', 'abc', { b: [2, 5], c: [2, 6] }, false, 'bc'],
  ['a copy that is behind makes no quorum', 'abc', { b: [2, 5], c: [2, 4] }, false, ''],
]) {
  test(`after a restart, ${name}`, () => {
    const mark = { epoch: 2, records: 5, runs: ['earlier'], isFinal };
    const shard = { number: 0, active: 'a', session: 0, members: [...members], wanted: [], mark };
    const view = viewOf(members.length - 1, Object.keys(reached), [shard]);
    for (const [id, at] of Object.entries(reached))
      view.nodes.get(id).reached = [at && { epoch: at[0], records: at[1] }];
    const [next] = plan(view);
    assert.is(stateOf(view, next), successors === '' ? 'unavailable' : 'opening');
    assert.ok((successors || 'a').includes(next.active), next.active);
  });
}

// "a" is active. A node that is neither ready nor awaited is absent.
for (const [name, members, wanted, ready, awaited, next, isLeaving] of [
  ['a copy that is being filled does not count', 'ab', 'ac', 'ab', 'c', undefined],
  ['it takes the place of the old one once it is ready', 'ab', 'ac', 'abc', '', 'ac'],
  ['a member that has gone stops counting at once', 'ab', 'ac', 'a', 'c', 'a'],
  ['nothing changes while a member is reconnecting', 'ab', 'ac', 'ac', 'b', undefined],
  ['the active copy goes only to one that is ready', 'ab', 'cb', 'ab', 'c', undefined],
  ['and then it does', 'ab', 'cb', 'abc', '', 'cb'],
  ['a leaving node takes any successor that is ready', 'ab', 'cb', 'ab', 'c', 'ba', true],
]) {
  test(name, () => {
    const record = { active: 'a', members: [...members], wanted: [...wanted] };
    const standingOf = (id) =>
      ready.includes(id) ? 'ready' : awaited.includes(id) ? 'awaited' : 'absent';
    assert.is(
      nextMembers(record, { replicas: 1, isLeaving, canReopen: true }, standingOf)?.join(''),
      next,
    );
  });
}

test('members that have gone are dropped before a handover that could not be undone', () => {
  const record = { active: 'a', members: [...'abc'], wanted: ['d'] };
  const standingOf = (id) => ('ad'.includes(id) ? 'ready' : 'absent');
  const next = (canReopen) =>
    nextMembers(record, { replicas: 2, isLeaving: true, canReopen }, standingOf).join('');
  assert.equal([next(false), next(true)], ['ad', 'da']);
});

/** The plan for a shard on "a", "b" and "c", of which "a" was active, when some disks are at fault. */
function planWithFaults(alive, unwritableByNode) {
  const mark = { epoch: 1, records: 0, runs: [...'abc'], isFinal: false };
  const members = [...'abc'];
  const shard = { number: 0, active: 'a', session: 1, members, wanted: members, mark };
  const view = viewOf(2, alive, [shard]);
  for (const [id, unwritable] of Object.entries(unwritableByNode))
    view.nodes.get(id).diskFault = { kind: 'full', unwritable };
  const [next = shard] = plan(view);
  assert.equal(next.members, members);
  assert.equal(plan({ ...view, shards: [next] }), []);
  return `${next.active} ${next.wanted.join('')} ${stateOf(view, next)}`;
}

for (const [name, alive, unwritableByNode, expected] of [
  [
    'its node is not wanted, and stays active until it hands over',
    'abcd',
    { a: [0] },
    'a bcd degraded',
  ],
  ['its copy counts for as long as it can be written', 'abc', { c: [] }, 'a ab ok'],
  ['its node is no successor', 'bc', { b: [] }, 'c c opening'],
  ['a copy that cannot be written makes no quorum', 'bc', { b: [0] }, 'a c unavailable'],
  [
    'nothing moves if every node has one',
    'abcd',
    { a: [0], b: [0], c: [0], d: [] },
    'a abc degraded',
  ],
  ['nodes that are only short of room still fail over', 'bc', { b: [], c: [] }, 'b bc opening'],
]) {
  test(`with a disk at fault, ${name}`, () => {
    assert.is(planWithFaults(alive, unwritableByNode), expected);
  });
}

test('a node stays out twice as long after each relapse, and not after a long calm', () => {
  const spell = new FaultSpell();
  let now = 0;
  const roundsOut = (calmMs) => {
    spell.add({ kind: 'failing', unwritable: [3] }, (now += calmMs));
    spell.add({ kind: 'full', unwritable: [1] }, now);
    assert.equal(spell.fault, { kind: 'failing', unwritable: [1, 3] });
    let rounds = 0;
    while (!spell.endIfCalm(now)) rounds++;
    assert.is(spell.fault, undefined);
    return rounds;
  };
  const calms = [0, 1000, 1000, 1000, 1000, 1000, 1000, 3_600_000];
  assert.equal(calms.map(roundsOut), [5, 10, 20, 40, 80, 160, 160, 5]);
});

test.run();
