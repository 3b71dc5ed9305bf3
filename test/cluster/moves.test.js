// Nodes that join, leave and return, and outages that take more than one node.
import { readdirSync, rmSync, statSync } from 'node:fs';
import { join } from 'node:path';
import { setTimeout as sleep } from 'node:timers/promises';
import couchbase from 'couchbase';
import * as assert from 'uvu/assert';
import { clusterSuite, keyIn, plant, SHARDS } from '../support/cluster.js';
import { eventually, freePort } from '../support/etcd.js';
import { noise, range } from '../support/store.js';
import { assertAll, DURABLY, KEYS, writeAll } from './keys.js';

const { test, etcd, onCluster } = await clusterSuite('cluster moves');

for (const replicas of [0, 1]) {
  onCluster(
    `with --replicas ${replicas}, joining, leaving and returning lose no write and fail no call`,
    { replicas, imports: [plant('slow-links')] },
    async (cluster) => {
      const [first] = await cluster.grow(1, replicas === 0 ? 'ok' : 'degraded');
      const { bucket } = await cluster.connect();
      await bucket.collections().createCollection('counts', '_default');
      const binary = bucket.collection('counts').binary();
      let isRunning = true;
      let durably;
      const counting = Promise.all(
        KEYS.map(async (key, shard) => {
          for (let count = 0; isRunning; count++, await sleep(20)) {
            assert.is(
              (await binary.increment(key, 1, { initial: 0, ...(shard % 2 === 0 && durably) }))
                .value,
              count,
            );
          }
        }),
      );
      const moves = async () => {
        await cluster.grow(2);
        durably = DURABLY;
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
      SHARDS.map(() => ({ count: 1, nodes: [current.id] })),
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
  { imports: [`${plant('slow-links')}?200`] },
  async (cluster) => {
    await cluster.grow(3);
    for (const signal of ['SIGTERM', 'SIGKILL']) {
      await writeAll((await cluster.connect()).docs, signal);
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
  'an emptied folder on the same ports is a new node, which is filled',
  {},
  async (cluster) => {
    cluster.flags.push('--peer-port', `${await freePort()}`);
    const [emptied] = await cluster.grow(1, 'degraded');
    const fixed = cluster.flags.splice(-2);
    const [other] = await cluster.grow(1);
    const { docs } = await cluster.connect(other);
    await writeAll(docs, 'kept', DURABLY);
    await emptied.stop('SIGKILL');
    rmSync(emptied.dir, { recursive: true });
    cluster.flags.push(...fixed);
    assert.is.not((await cluster.start(emptied)).id, emptied.id);
    await cluster.settled();
    await other.stop();
    await assertAll(docs, 'kept');

    const addressKey = { key: `/settledb/${cluster.name}/addresses/${other.id}` };
    assert.is((await etcd.call('kv/range', addressKey)).kvs.length, 1);
    cluster.flags.splice(-2);
    await cluster.start();
    assert.is((await etcd.call('kv/range', addressKey)).kvs, undefined);
  },
);

onCluster(
  'a node that stops hands over what it has open, and says if the cluster still needs its folder',
  { replicas: 2, imports: [`${plant('slow-links')}?200`] },
  async (cluster) => {
    const [member, ...killed] = await cluster.grow(3);
    const { shards: before } = await cluster.status();
    await Promise.all(killed.map((node) => node.stop('SIGKILL')));
    const last = await cluster.start();
    await cluster.reaches(
      'both are seen to have gone',
      ({ nodes }) => nodes.filter(({ state }) => state === 'up').length === 2,
    );
    assert.is(await member.stop(), 1);
    const waiting = before.filter(({ active }) => active !== member.id);
    const names = waiting.map(({ shard }) => `shard ${shard}`).join(', ');
    assert.match(cluster.log.join('\n'), `could take over ${names}: keep ${member.dir}`);
    assert.is(await last.stop(), 0);
    assert.match(cluster.log.join('\n'), 'keep this folder for the next start');
  },
);

onCluster(
  'a shard whose other members die during its handover is unavailable until one returns',
  { replicas: 2, imports: [`${plant('stalls-in-handovers')}?6000`] },
  async (cluster) => {
    const [leaving, ...killed] = await cluster.grow(3);
    await writeAll((await cluster.connect()).docs, 'kept', DURABLY);
    const stopped = leaving.stop();
    await eventually('a handover stalls', () => cluster.log.join().includes('handover stalls'));
    await Promise.all(killed.map((node) => node.stop('SIGKILL')));
    await cluster.start();
    assert.is(await stopped, 1);
    await Promise.all([leaving, killed[0]].map((node) => cluster.start(node)));
    await cluster.settled();
    await assertAll((await cluster.connect()).docs, 'kept');
  },
);

onCluster(
  'a node exits with 0 after a handover that ends when it has stopped waiting for replicas',
  { imports: [`${plant('stalls-in-handovers')}?20500`] },
  async (cluster) => {
    const [leaving] = await cluster.grow(2);
    assert.is(await leaving.stop(), 0);
    await cluster.settled('degraded');
  },
);

onCluster(
  'a scan gives every key while its shards move',
  { replicas: 0, imports: [plant('slow-scans')] },
  async (cluster) => {
    const [first] = await cluster.grow(1);
    const { docs } = await cluster.connect();
    const keys = range(3000)
      .map((count) => `key-${count}`)
      .sort();
    await Promise.all(keys.map((key) => docs.insert(key, 1)));
    let isMoving = true;
    const scanning = async () => {
      // Batches of documents have to wait for room in the memory budget.
      for (let idsOnly = false; isMoving; idsOnly = !idsOnly) {
        const found = await docs.scan(new couchbase.RangeScan(), {
          idsOnly,
          concurrency: 256,
        });
        assert.equal(found.map(({ id }) => id).sort(), keys);
      }
    };
    const moves = async () => {
      await cluster.grow(1);
      await first.stop();
    };
    await Promise.all([scanning(), moves().finally(() => (isMoving = false))]);
  },
);

onCluster('a promotion does not wait for a checkpoint', { replicas: 2 }, async (cluster) => {
  const [killed, ...others] = await cluster.grow(3);
  const { docs } = await cluster.connect(others[0]);
  const shard = (await cluster.status()).shards.findIndex(({ active }) => active === killed.id);
  // More than a store closes with, and less than a generation of the log.
  const keys = range(300).map((count) => keyIn(shard, `key-${count}`));
  await Promise.all(keys.map((key, count) => docs.upsert(key, noise(10_000, count), DURABLY)));
  await cluster.kill([killed]);
  const { shards } = await cluster.settled('degraded');
  const { dir } = others.find(({ id }) => id === shards[shard].active);
  const copy = join(dir, `shard-${`${shard}`.padStart(2, '0')}`);
  const logs = readdirSync(copy, { recursive: true }).filter((name) => name.endsWith('.log'));
  assert.ok(logs.reduce((sum, name) => sum + statSync(join(copy, name)).size, 0) > 3_000_000);
  assert.equal((await docs.get(keys[299])).content, noise(10_000, 299));
});

test.run();
