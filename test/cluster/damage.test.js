// Copies that are damaged: how they are mended, what takes their place, and what is never made from them.
import { existsSync, readdirSync, readFileSync, rmSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import * as assert from 'uvu/assert';
import { settledb } from '../support/cli.js';
import { clusterSuite, keyIn, plant, SHARDS, vbucketOf } from '../support/cluster.js';
import { filesIn, layoutOf, PARTS, rot as rotByte, verify } from '../support/damage.js';
import { eventually } from '../support/etcd.js';
import { noise, range, storePath } from '../support/store.js';
import { assertAll, DURABLY, KEYS, writeAll } from './keys.js';

const { test, onCluster } = await clusterSuite('cluster damage');
const VALUE = 'intact';
/** Each copy is scrubbed every two seconds, and has no cache to hide damage. */
const SCRUBBED = ['--cache-bytes', '0', '--scrub-bytes-per-second', '32GiB'];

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
    // Two bytes, since a store corrects one in a head.
    for (let at; (at = bytes.indexOf(text)) !== -1;)
      bytes.writeUInt16LE(bytes.readUInt16LE(at) ^ 0xffff, at);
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
      for (const [shard, copy] of await activeCopies(cluster))
        rot(copy, part === 'value' ? VALUE : KEYS[shard]);

      const [newcomer] = await cluster.grow(1);
      assert.ok(linesWith('is damaged at').length > 0);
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

const metricOf = async (cluster, node, name) => {
  const text = await (await cluster.http(node, '/metrics')).text();
  const samples = text.matchAll(new RegExp(`^settledb_${name}\\S* (\\d+)$`, 'gm'));
  return [...samples].reduce((sum, [, value]) => sum + Number(value), 0);
};
const healthOf = async (cluster, node) =>
  (await (await cluster.http(node, '/health')).json()).status;

onCluster(
  'with bytes flipped on each of three copies under load, every read is right and all three verify clean',
  { replicas: 2, flags: SCRUBBED, imports: [plant('checkpoints')] },
  async (cluster) => {
    const nodes = await cluster.grow(3);
    const { docs } = await cluster.connect();
    const keys = range(108).map((number) => `doc-${number}`);
    const textOf = (key) => noise(key.at(-1) % 2 === 0 ? 60 : 3000, key).toString('base64');
    const casOf = new Map();
    const write = async (key) =>
      casOf.set(key, `${(await docs.upsert(key, textOf(key), DURABLY)).cas}`);
    await Promise.all(keys.slice(0, 54).map(write));
    for (const { child } of nodes) child.kill('SIGUSR2');
    const checkpointed = () => cluster.log.filter((line) => line.includes('checkpointed')).length;
    await eventually('the active copies have segments', () => checkpointed() === 3);
    await Promise.all(keys.slice(54).map(write));
    for (const node of nodes)
      await eventually(
        'its replicas have it all',
        async () => (await metricOf(cluster, node, 'replica_lag_records')) === 0,
      );

    const layouts = nodes.map((node) => SHARDS.map((shard) => layoutOf(copyAt(node, shard))));
    for (const [index, key] of keys.entries()) {
      const shard = vbucketOf(key) >> 6;
      const partOf = Object.values(PARTS)[Math.floor(index / 3) % 3];
      rotByte(copyAt(nodes[index % 3], shard), ...partOf(layouts[index % 3][shard].lastOf(key)));
    }
    let isMended = false;
    // Half of the keys are read only at the end, so the scrubbers must find their damage.
    const readKeys = keys.filter((_, index) => index % 4 < 2);
    const assertRead = async (key) => {
      const { content, cas } = await docs.get(key);
      assert.equal([content, `${cas}`], [textOf(key), casOf.get(key)]);
    };
    const work = async (worker) => {
      for (let turn = 0; turn < readKeys.length || !isMended; turn++) {
        await assertRead(readKeys[(turn + 13 * worker) % readKeys.length]);
        await docs.upsert(`busy-${worker}-${turn % 50}`, turn, DURABLY);
      }
    };
    const watch = async () => {
      for (const node of nodes) {
        const hasMendedAll = async () =>
          (await metricOf(cluster, node, 'mended_places_total')) >= keys.length / 3;
        await eventually('the node has mended its share', hasMendedAll);
        await eventually('the node is well', async () => (await healthOf(cluster, node)) === 'ok');
      }
    };
    await Promise.all([...range(2).map(work), watch().finally(() => (isMended = true))]);
    await Promise.all(keys.map(assertRead));
    await cluster.kill();
    for (const node of nodes) {
      for (const shard of SHARDS) assert.equal((await verify(copyAt(node, shard))).damage, []);
    }
  },
);

onCluster(
  'a copy that was away while others were filled with damage is kept, and mends them',
  { flags: SCRUBBED },
  async (cluster) => {
    const [stays, leaves] = await cluster.grow(2);
    await writeAll((await cluster.connect(stays)).docs, VALUE, DURABLY);
    await cluster.kill([leaves]);
    await cluster.settled('degraded');
    for (const shard of SHARDS) rot(copyAt(stays, shard), VALUE);
    const [newcomer] = await cluster.grow(1);
    assert.ok((await metricOf(cluster, newcomer, 'damaged_places')) >= SHARDS.length);

    await cluster.start(leaves);
    await cluster.settled();
    for (const node of cluster.nodes)
      await eventually('the node is well', async () => (await healthOf(cluster, node)) === 'ok');
    await assertAll((await cluster.connect(newcomer)).docs, VALUE);
    const copies = () =>
      cluster.nodes.flatMap((node) => SHARDS.filter((shard) => existsSync(copyAt(node, shard))));
    await eventually('the spare copies are gone', () => copies().length === 2 * SHARDS.length);
  },
);

onCluster(
  'the only copy moves with its damaged value, and both nodes say so',
  { replicas: 0 },
  async (cluster) => {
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
    await eventually(
      'the damage is known',
      async () => (await metricOf(cluster, second, 'damaged_places')) === 1,
    );
    assert.is(await healthOf(cluster, second), 'degraded');
    for (const { dir } of [first, second])
      assert.match(cluster.log.join('\n'), new RegExp(`${dir}.* is damaged at`));
    assert.instance(await moved.get('rotten').catch((error) => error), Error);
  },
);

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
