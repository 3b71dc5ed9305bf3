// Nodes that cannot write. soak.test.js has one under traffic, and `npm run soak` has every fault.
import { execFileSync } from 'node:child_process';
import { readdirSync } from 'node:fs';
import { setTimeout as sleep } from 'node:timers/promises';
import * as assert from 'uvu/assert';
import { clusterSuite, SHARDS } from '../support/cluster.js';
import { eventually } from '../support/etcd.js';
import { faultyDiskFor, setDiskFault } from '../support/faulty-disk.js';
import { range, storePath } from '../support/store.js';
import { assertAll, DURABLY, writeAll } from './keys.js';

const { test, onCluster } = await clusterSuite('cluster disks');

const copiesOn = ({ dir }) => readdirSync(dir).filter((name) => /^shard-\d+$/.test(name)).length;
const limitFiles = ({ child }, size) =>
  execFileSync('prlimit', [`--pid=${child.pid}`, `--fsize=${size}:`]);

async function healthOf(cluster, node) {
  const reply = await cluster.http(node, '/health');
  return `${reply.status} ${(await reply.json()).status}`;
}

async function growFaulty(cluster, count) {
  const start = (dir) => cluster.start({ dir, own: { flags: [], imports: [faultyDiskFor(dir)] } });
  const nodes = await Promise.all(range(count).map(() => start(storePath())));
  await cluster.settled();
  return nodes;
}

/** Gives the node's part of the status. */
async function handedOver(cluster, { id }, isDone = () => true) {
  const { nodes } = await cluster.reaches('others have its shards', ({ shards }) =>
    shards.every(
      (shard) => shard.active !== id && /ok|degraded/.test(shard.state) && isDone(shard),
    ),
  );
  return nodes.find((node) => node.id === id);
}

for (const [replicas, count] of [
  [2, 3],
  [0, 2],
]) {
  onCluster(
    `with --replicas ${replicas}, a node whose writes fail hands over, and returns with its disk`,
    { replicas },
    async (cluster) => {
      const [sick, well] = await cluster.grow(count);
      const { docs } = await cluster.connect(well);
      await writeAll(docs, 'before');
      const copies = copiesOn(sick);
      limitFiles(sick, 1);
      const isRidOfIt = (shard) => ![...shard.replicas, ...shard.filling].includes(sick.id);
      assert.is((await handedOver(cluster, sick, isRidOfIt)).state, 'disk-failing');
      assert.is(await healthOf(cluster, sick), '503 failed');
      assert.match(await healthOf(cluster, well), '200');
      await assertAll(docs, 'before');
      await writeAll(docs, 'during', DURABLY);
      assert.is(copiesOn(sick), copies);

      limitFiles(sick, 'unlimited');
      await cluster.settled();
      assert.is(await healthOf(cluster, sick), '200 ok');
      await assertAll(docs, 'during');
      assert.is(cluster.log.join().match(/the disk works again/g).length, 1);
    },
  );
}

onCluster(
  "a node on which one shard's syncs hang keeps its other replicas",
  { replicas: 2 },
  async (cluster) => {
    const [sick, well] = await growFaulty(cluster, 3);
    const { docs } = await cluster.connect(well);
    const hung = (await cluster.status()).shards.findIndex(({ active }) => active === sick.id);
    setDiskFault(sick, 'hangs', hung);
    await eventually('the node is out', async () => {
      await writeAll(docs, 'kept');
      return (await healthOf(cluster, sick)) === '503 failed';
    });
    const hasRightReplicas = ({ shard, replicas }) =>
      replicas.includes(sick.id) === (shard !== hung);
    assert.is((await handedOver(cluster, sick, hasRightReplicas)).state, 'disk-hanging');
    await assertAll(docs, 'kept');
    await writeAll(docs, 'during', DURABLY);
  },
);

onCluster(
  'when every disk is full, reads go on and no copy is dropped',
  { replicas: 2 },
  async (cluster) => {
    const nodes = await growFaulty(cluster, 3);
    const { docs } = await cluster.connect();
    await writeAll(docs, 'kept', DURABLY);
    const placesOf = ({ shards }) =>
      shards.map(({ active, replicas }) => [active, ...replicas.sort()]);
    const before = placesOf(await cluster.status());
    for (const [fault, state] of [
      ['no-space', 'disk-full'],
      ['sync-errors', 'disk-failing'],
    ]) {
      for (const node of nodes) setDiskFault(node, fault);
      await cluster.reaches('all are out', (status) =>
        status.nodes.every((node) => node.state === state),
      );
      // The second fault stops the stores that are written to, and the first leaves them as they are.
      await writeAll(docs, 'kept', { timeout: 1500 }).catch(() => undefined);
      // For longer than a handover waits.
      for (let count = 0; count < 12; count++, await sleep(200)) await assertAll(docs, 'kept');
      assert.equal(placesOf(await cluster.status()), before);
      assert.equal(
        nodes.map(copiesOn),
        nodes.map(() => SHARDS.length),
      );
      assert.is(
        await healthOf(cluster, nodes[0]),
        fault === 'no-space' ? '503 disk-full' : '503 failed',
      );
    }
    for (const node of nodes) setDiskFault(node, 'none');
    await cluster.settled();
    await eventually('writes are taken', () => writeAll(docs, 'after', DURABLY).catch(() => false));
    await assertAll(docs, 'after');
  },
);

test.run();
