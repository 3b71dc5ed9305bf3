// Nodes that join, leave and return, and outages that take more than one node.
import { readdirSync } from 'node:fs';
import { setTimeout as sleep } from 'node:timers/promises';
import couchbase from 'couchbase';
import * as assert from 'uvu/assert';
import { clusterSuite, keyIn, plant, SHARDS, vbucketOf } from '../support/cluster.js';
import { eventually } from '../support/etcd.js';
import { range } from '../support/store.js';
import { frame, upsert, WireClient } from '../support/wire-client.js';

const { test, etcd, onCluster } = await clusterSuite('cluster moves');
const KEYS = SHARDS.map((shard) => keyIn(shard, 'key'));
const DURABLY = { durabilityLevel: couchbase.DurabilityLevel.Majority };

const writeAll = (docs, value, options) =>
  Promise.all(KEYS.map((key) => docs.upsert(key, value, options)));

async function assertAll(docs, value) {
  const found = await Promise.all(KEYS.map(async (key) => (await docs.get(key)).content));
  assert.equal(
    found,
    KEYS.map(() => value),
  );
}

for (const replicas of [0, 1]) {
  onCluster(
    `with --replicas ${replicas}, joining, leaving and returning lose no plain write and fail no call`,
    { replicas, imports: [plant('slow-links')] },
    async (cluster) => {
      const [first] = await cluster.grow(1, replicas === 0 ? 'ok' : 'degraded');
      const { bucket } = await cluster.connect();
      await bucket.collections().createCollection('counts', '_default');
      const binary = bucket.collection('counts').binary();
      let isRunning = true;
      const counting = Promise.all(
        KEYS.map(async (key) => {
          for (let count = 0; isRunning; count++, await sleep(20)) {
            assert.is((await binary.increment(key, 1, { initial: 0 })).value, count);
          }
        }),
      );
      const moves = async () => {
        await cluster.grow(2);
        assert.is(await first.stop(), 0);
        const { shards } = await cluster.status();
        assert.not(
          shards.some(({ active, replicas: others }) => [active, ...others].includes(first.id)),
        );
        await cluster.start(first);
        const { nodes } = await cluster.settled();
        for (const { id, dir } of cluster.nodes) {
          const { activeVBuckets, replicaVBuckets } = nodes.find((node) => node.id === id);
          const copies = () => readdirSync(dir).filter((name) => name.startsWith('shard-')).length;
          await eventually(
            'spare copies are gone',
            () => copies() === (activeVBuckets + replicaVBuckets) / 64,
          );
        }
      };
      await Promise.all([counting, moves().finally(() => (isRunning = false))]);
    },
  );
}

onCluster(
  'a shard waits for a copy that has its writes, rather than start stale or empty',
  {},
  async (cluster) => {
    const [stale, current] = await cluster.grow(2);
    const { docs } = await cluster.connect(current);
    await writeAll(docs, 'old', DURABLY);
    await stale.stop();
    await cluster.settled('degraded');
    const refusal = await writeAll(docs, 'never', DURABLY).catch((error) => error);
    assert.instance(refusal, couchbase.DurabilityImpossibleError);
    await writeAll(docs, 'new');
    await current.stop('SIGKILL');

    await Promise.all([cluster.start(stale), cluster.start()]);
    await cluster.reaches('no shard is open', ({ shards }) =>
      shards.every(({ state }) => state === 'unavailable'),
    );
    const { docs: later, client } = await cluster.connect();
    // Longer than a node waits for the others before it plans without them.
    const outcome = await later.get(KEYS[0], { timeout: 3500 }).catch((error) => error);
    assert.instance(outcome, couchbase.UnambiguousTimeoutError);
    const { shards, nodes } = await cluster.status();
    assert.equal(
      shards.map(({ waitsFor }) => waitsFor),
      SHARDS.map(() => `1 of ${current.id}`),
    );
    assert.equal(
      nodes.filter(({ state }) => state === 'down').map(({ address }) => address),
      [`127.0.0.1:${current.ports[0]}`],
    );
    assert.is((await client.buckets().getBucket('default')).numReplicas, 1);

    await cluster.start(current);
    await assertAll(later, 'new');
  },
);

onCluster(
  'a cluster whose nodes all stop at once comes back with every write',
  {},
  async (cluster) => {
    await cluster.grow(3);
    for (const [signal, options] of [['SIGTERM'], ['SIGKILL', DURABLY]]) {
      await writeAll((await cluster.connect()).docs, signal, options);
      const { nodes } = cluster;
      const ends = await Promise.all(nodes.map((node) => node.stop(signal)));
      assert.equal(
        ends,
        nodes.map(() => (signal === 'SIGTERM' ? 0 : signal)),
      );
      await Promise.all(nodes.map((node) => cluster.start(node)));
      await cluster.settled();
      await assertAll((await cluster.connect()).docs, signal);
    }
  },
);

onCluster(
  'a node that was paused and replaced answers nothing from its old copy',
  {},
  async (cluster) => {
    const [paused, other] = await cluster.grow(2);
    const { docs } = await cluster.connect(other);
    const key =
      KEYS[(await cluster.status()).shards.findIndex(({ active }) => active === paused.id)];
    const fields = { key, vbucket: vbucketOf(key) };
    await docs.upsert(key, 'old', DURABLY);
    const [reader, writer] = await Promise.all(
      range(2).map(() => new WireClient(paused.ports[0]).ready()),
    );
    paused.child.kill('SIGSTOP');
    await cluster.reaches('it is replaced', ({ nodes }) => nodes.length === 1);
    await docs.upsert(key, 'new');
    reader.send(frame(0x00, fields));
    writer.send(upsert(key, '"lost"', fields));
    paused.child.kill('SIGCONT');
    assert.equal([(await reader.next()).status, (await writer.next()).status], [0x86, 0x86]);
    for (const { socket } of [reader, writer]) socket.destroy();
    await cluster.settled();
    assert.is((await docs.get(key)).content, 'new');
  },
);

onCluster(
  'a write that is carried out as the lease lapses is not acknowledged',
  { replicas: 0, imports: [plant('stalls-in-a-write')] },
  async (cluster) => {
    const [node] = await cluster.grow(1);
    const wire = await new WireClient(node.ports[0]).ready();
    const write = (key) => wire.ask(upsert(key, '1', { vbucket: vbucketOf(key) }));
    assert.is((await write('plain')).status, 0);
    assert.is(await write('stall'), 'closed');
  },
);

onCluster('without etcd the nodes stop serving, and with it they go on', {}, async (cluster) => {
  const nodes = await cluster.grow(2);
  const { docs } = await cluster.connect();
  await writeAll(docs, 'before', DURABLY);
  await etcd.stop();
  try {
    for (const node of nodes) {
      await eventually(
        'it has stopped',
        async () => (await cluster.http(node, '/health')).status === 503,
      );
      assert.equal(await (await cluster.http(node, '/health')).json(), { status: 'no-lease' });
    }
    const outcome = await docs.get(KEYS[0], { timeout: 200 }).catch((error) => error);
    assert.instance(outcome, couchbase.UnambiguousTimeoutError);
    const change = await cluster.http(nodes[0], '/pools/default/buckets/default/scopes', {
      method: 'POST',
      body: 'name=a',
    });
    assert.is(change.status, 503);
  } finally {
    await etcd.start();
  }
  await assertAll(docs, 'before');
  await cluster.settled();
  await writeAll(docs, 'after', DURABLY);
});

test.run();
