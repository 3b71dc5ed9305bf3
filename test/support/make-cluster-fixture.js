// Writes what a cluster stores once one of its two nodes has died, for the present cluster format:
// the other node's folder, the keys in etcd and a backup. It refuses to replace a fixture. Run it
// once, when the format rises, after make-fixture.js.
import assert from 'node:assert/strict';
import { cpSync, mkdirSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { fileURLToPath } from 'node:url';
import couchbase from 'couchbase';
import { CLUSTER_FORMAT } from '../../dist/engine/cluster/view.js';
import { inCluster, keyIn, SHARDS } from './cluster.js';
import { startEtcd } from './etcd.js';

const FOLDER = fileURLToPath(
  new URL(`../fixtures/format-${CLUSTER_FORMAT}/cluster`, import.meta.url),
);
const DURABLY = { durabilityLevel: couchbase.DurabilityLevel.Majority };

mkdirSync(FOLDER);
const etcd = await startEtcd();
await inCluster(
  etcd,
  { name: 'fixture', flags: ['--purge-interval', `${2 ** 31 - 1}`] },
  async (cluster) => {
    // A transaction's writes are durable, which takes two nodes.
    const [node, other] = await cluster.grow(2);
    const cleanupConfig = { disableLostAttemptCleanup: true };
    const transactions = { timeout: 60_000, cleanupConfig };
    const { bucket, client } = await cluster.connect(node, { transactions });
    await bucket.collections().createScope('shop');
    await bucket.collections().createCollection('orders', 'shop');
    const orders = bucket.scope('shop').collection('orders');
    for (const shard of SHARDS) await orders.insert(keyIn(shard, 'order'), { shard }, DURABLY);
    await orders.insert('staged:replaced', { isNew: false });

    // Both copies are taken while this transaction is staged, and short of its commit point.
    await client.transactions().run(async (attempt) => {
      await attempt.insert(orders, 'staged:inserted', { isNew: true });
      await attempt.replace(await attempt.get(orders, 'staged:replaced'), { isNew: true });
      await cluster.kill([other]);
      await cluster.settled('degraded');
      const { code, stderr } = await cluster.command('backup', join(FOLDER, 'backup'));
      assert.equal(code, 0, stderr);
      const { kvs } = await etcd.call('kv/range', { key: '/settledb/', range_end: '/settledb0' });
      const keys = Object.fromEntries(kvs.map(({ key, value }) => [atob(key), atob(value)]));
      writeFileSync(join(FOLDER, 'etcd.json'), `${JSON.stringify(keys, undefined, 2)}\n`);
      await node.stop();
      cpSync(node.dir, join(FOLDER, 'node'), { recursive: true });
      await Promise.all([cluster.start(node), cluster.start(other)]);
      await cluster.settled();
    });
  },
).finally(etcd.stop);
