// Copies that are damaged: what takes their place, and what is never made from them.
import { mkdirSync, readdirSync, readFileSync, rmSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import * as assert from 'uvu/assert';
import { settledb } from '../support/cli.js';
import { clusterSuite, keyIn, plant, SHARDS } from '../support/cluster.js';
import { filesIn } from '../support/damage.js';
import { eventually } from '../support/etcd.js';
import { storePath } from '../support/store.js';
import { assertAll, DURABLY, KEYS, writeAll } from './keys.js';

const { test, onCluster } = await clusterSuite('cluster damage');
const VALUE = 'intact';

const copyAt = ({ dir }, shard) => join(dir, `shard-${`${shard}`.padStart(2, '0')}`);
const namesIn = ({ dir }, pattern) => readdirSync(dir).filter((name) => pattern.test(name));

async function activeCopies(cluster) {
  const { shards } = await cluster.status();
  const nodeOf = (active) => cluster.nodes.find(({ id }) => id === active);
  return shards.map(({ shard, active }) => [shard, copyAt(nodeOf(active), shard)]);
}

/** In place, since the node has the files open. A durable write stores its value twice. */
function rot(copy, text) {
  const paths = filesIn(copy).map((name) => join(copy, name));
  const holders = paths.filter((path) => readFileSync(path).includes(text));
  assert.ok(holders.length > 0);
  for (const path of holders) {
    const bytes = readFileSync(path);
    while (bytes.includes(text)) bytes[bytes.indexOf(text)] ^= 0xff;
    writeFileSync(path, bytes, { flag: 'r+' });
  }
}

function breakManifests(copy) {
  for (const name of ['manifest-a', 'manifest-b']) writeFileSync(join(copy, name), 'damaged');
}

for (const [part, file] of [
  ['value', 'log'],
  ['value', 'segment'],
  ['key', 'segment'],
]) {
  onCluster(
    `a new copy is not filled from one with a damaged ${part} in its ${file}`,
    { imports: [plant('checkpoints')] },
    async (cluster) => {
      const nodes = await cluster.grow(2);
      await writeAll((await cluster.connect()).docs, VALUE, DURABLY);
      const linesWith = (text) => cluster.log.filter((line) => line.includes(text));
      if (file === 'segment') {
        for (const { child } of nodes) child.kill('SIGUSR2');
        await eventually('both have done it', () => linesWith('checkpointed').length === 2);
      }
      for (const [shard, copy] of await activeCopies(cluster)) {
        rot(copy, part === 'value' ? VALUE : KEYS[shard]);
        // One that was set aside long ago, and kept.
        mkdirSync(`${copy}.damaged-0`);
      }

      const [newcomer] = await cluster.grow(1);
      const setAside = nodes.flatMap((node) => namesIn(node, /^shard-\d\d\.damaged-[1-9]\d*$/));
      assert.ok(setAside.length > 0);
      for (const name of setAside) assert.match(linesWith(name).join(), /is damaged at/);

      const filled = namesIn(newcomer, /^shard-\d\d$/).map((name) => KEYS[Number(name.slice(6))]);
      assert.ok(filled.length >= 10);
      const { docs } = await cluster.connect(newcomer);
      for (const key of filled) {
        const copies = await docs.getAllReplicas(key);
        assert.ok(copies.length > 0 && copies.every(({ content }) => content === VALUE), key);
      }
      for (const name of namesIn(newcomer, /^shard-\d\d$/)) {
        const copy = join(newcomer.dir, name);
        assert.ok(filesIn(copy).some((each) => readFileSync(join(copy, each)).includes(VALUE)));
      }
    },
  );
}

/** Two nodes whose copies both have a damaged value in each shard, and then a third and a fourth. */
async function growWithDamageEverywhere(cluster, beforeGrowing) {
  const [first] = await cluster.grow(1, 'degraded');
  const { docs } = await cluster.connect();
  await writeAll(docs, VALUE);
  for (const shard of SHARDS) rot(copyAt(first, shard), VALUE);
  // Only the second copy is sure to be filled unchecked.
  await cluster.grow(1, 'degraded');
  await beforeGrowing(docs);
  await cluster.grow(1);
  await cluster.grow(1);
  return cluster.nodes.flatMap((node) =>
    namesIn(node, /\.damaged-/).map((name) => join(node.dir, name.split('.')[0])),
  );
}

onCluster('damage that has been overwritten costs no copy', { replicas: 2 }, async (cluster) => {
  assert.equal(await growWithDamageEverywhere(cluster, (docs) => writeAll(docs, 'second')), []);
  const { docs } = await cluster.connect();
  await assertAll(docs, 'second');

  await writeAll(docs, 'damaged later', DURABLY);
  for (const [, copy] of await activeCopies(cluster)) rot(copy, 'damaged later');
  await writeAll(docs, 'last');
  await cluster.grow(1);
  assert.equal(
    cluster.nodes.flatMap((node) => namesIn(node, /\.damaged-/)),
    [],
  );
  await assertAll(docs, 'last');
});

onCluster('a node sets one copy of a shard aside at most', { replicas: 2 }, async (cluster) => {
  const setAside = await growWithDamageEverywhere(cluster, () => {});
  assert.ok(setAside.length > 0);
  assert.equal(setAside, [...new Set(setAside)]);
});

onCluster('the only copy moves with its damaged value', { replicas: 0 }, async (cluster) => {
  const [first] = await cluster.grow(1);
  const { docs } = await cluster.connect();
  await writeAll(docs, 'kept');
  await docs.upsert('rotten', VALUE);
  const shard = SHARDS.find((each) =>
    filesIn(copyAt(first, each)).some((name) =>
      readFileSync(join(copyAt(first, each), name)).includes(VALUE),
    ),
  );
  rot(copyAt(first, shard), VALUE);
  const [second] = await cluster.grow(1);
  assert.is(await first.stop(), 0);
  const { docs: moved } = await cluster.connect(second);
  await assertAll(moved, 'kept');
  assert.instance(await moved.get('rotten').catch((error) => error), Error);
});

onCluster(
  'a node with shards that cannot move is degraded, and names them when it stops',
  { replicas: 0 },
  async (cluster) => {
    const [earlier] = await cluster.grow(1);
    const { docs } = await cluster.connect();
    const neighbour = keyIn(1, 'neighbour');
    await docs.upsert(neighbour, 'kept');
    await writeAll(docs, VALUE);
    assert.is(await earlier.stop(), 0);
    breakManifests(copyAt(earlier, 0));
    const node = await cluster.start(earlier);
    await cluster.reaches('the others are open', ({ shards }) =>
      shards.every(({ shard, state }) => state === (shard === 0 ? 'unavailable' : 'ok')),
    );
    assert.equal(await (await cluster.http(node, '/health')).json(), { status: 'degraded' });
    rot(copyAt(node, 1), KEYS[1]);
    await cluster.start();
    assert.is(await node.stop(), 1);
    const message = `no other node could take over shard 0, shard 1: keep ${node.dir}`;
    assert.match(cluster.log.join('\n'), message);
    assert.equal(namesIn(node, /^shard-0[01]/), ['shard-00', 'shard-01']);

    const salvaged = storePath();
    assert.is((await settledb(['salvage', copyAt(node, 1), salvaged])).code, 4);
    assert.is((await settledb(['get', salvaged, neighbour])).stdout, 'kept\n');
  },
);

onCluster(
  'a damaged copy gives way to its replica, and is filled again once it is removed',
  {},
  async (cluster) => {
    const nodes = await cluster.grow(2);
    await writeAll((await cluster.connect()).docs, 'kept', DURABLY);
    const [{ active }] = (await cluster.status()).shards;
    await Promise.all(nodes.map((node) => node.stop('SIGKILL')));
    const copy = copyAt(
      nodes.find(({ id }) => id === active),
      0,
    );
    breakManifests(copy);

    const damaged = (await Promise.all(nodes.map((node) => cluster.start(node)))).find(
      ({ id }) => id === active,
    );
    await cluster.reaches(
      'the copy no longer counts',
      ({ shards }) => shards[0].state === 'degraded',
    );
    assert.match(cluster.log.join('\n'), /shard 0: .*manifest-a is damaged/);
    await assertAll((await cluster.connect()).docs, 'kept');

    assert.is(await damaged.stop(), 0);
    rmSync(copy, { recursive: true });
    await cluster.start(damaged);
    await cluster.settled();
    await assertAll((await cluster.connect()).docs, 'kept');
  },
);

test.run();
