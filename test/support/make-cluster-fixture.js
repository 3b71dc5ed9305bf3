// Writes what a cluster of one node stores, for the present cluster format: the node's folder, and
// the keys in etcd. It refuses to replace a fixture. Run it once, when the format rises.
import { cpSync, mkdirSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { fileURLToPath } from 'node:url';
import { CLUSTER_FORMAT } from '../../dist/engine/cluster/view.js';
import { inCluster, keyIn, SHARDS } from './cluster.js';
import { startEtcd } from './etcd.js';

const FOLDER = fileURLToPath(
  new URL(`../fixtures/format-${CLUSTER_FORMAT}/cluster`, import.meta.url),
);

mkdirSync(FOLDER);
const etcd = await startEtcd();
await inCluster(etcd, { name: 'fixture' }, async (cluster) => {
  const [node] = await cluster.grow(1, 'degraded');
  const { bucket } = await cluster.connect();
  await bucket.collections().createScope('shop');
  await bucket.collections().createCollection('orders', 'shop');
  const orders = bucket.scope('shop').collection('orders');
  for (const shard of SHARDS) await orders.insert(keyIn(shard, 'order'), { shard });
  const { kvs } = await etcd.call('kv/range', { key: '/settledb/', range_end: '/settledb0' });
  const keys = Object.fromEntries(kvs.map(({ key, value }) => [atob(key), atob(value)]));
  writeFileSync(join(FOLDER, 'etcd.json'), `${JSON.stringify(keys, undefined, 2)}\n`);
  await node.stop();
  cpSync(node.dir, join(FOLDER, 'node'), { recursive: true });
}).finally(etcd.stop);
