// What each cluster format stored still serves. support/make-cluster-fixture.js says what is in a fixture.
import { cpSync, readFileSync } from 'node:fs';
import { join } from 'node:path';
import { fileURLToPath } from 'node:url';
import couchbase from 'couchbase';
import * as assert from 'uvu/assert';
import { CLUSTER_FORMAT } from '../../dist/engine/cluster/view.js';
import { clusterSuite, keyIn, settledb, SHARDS } from '../support/cluster.js';
import { folderContents, range, storePath } from '../support/store.js';

const { test, etcd, onCluster } = await clusterSuite('cluster fixtures');

async function assertWaitsForEarlierNode({ flags }, dir) {
  const before = folderContents(dir);
  for (const args of [
    ['serve', dir, '--port', '0', '--admin-port', '0', ...flags],
    ['cluster', 'status', '--etcd', etcd.url, '--cluster', 'fixture'],
  ]) {
    const { code, stderr } = await settledb(args);
    assert.match(stderr, /nodes of an earlier settledb are running \(127.*stop every node/, stderr);
    assert.is(code, 1);
  }
  assert.equal(folderContents(dir), before);
}

async function assertOrders(cluster, format) {
  const orders = (await cluster.connect()).bucket.scope('shop').collection('orders');
  for (const shard of SHARDS)
    assert.equal((await orders.get(keyIn(shard, 'order'))).content, { shard });
  if (format === 1) return;
  // What a transaction staged is still there, and no reader sees it.
  assert.is((await orders.exists('staged:inserted')).exists, false);
  assert.equal((await orders.get('staged:replaced')).content, { isNew: false });
  const staged = [couchbase.LookupInSpec.get('txn.op.stgd', { xattr: true })];
  for (const key of ['staged:inserted', 'staged:replaced']) {
    const { content } = await orders.lookupIn(key, staged, { accessDeleted: true });
    assert.equal(content[0].value, { isNew: true }, key);
  }
}

for (const format of range(CLUSTER_FORMAT).map((place) => place + 1)) {
  onCluster(
    `a node and a cluster of format ${format} go on, and take a new node`,
    { name: 'fixture' },
    async (cluster) => {
      const folder = new URL(`../fixtures/format-${format}/cluster/`, import.meta.url);
      const keys = Object.entries(JSON.parse(readFileSync(new URL('etcd.json', folder), 'utf8')));
      await etcd.call('kv/deleterange', { key: '/settledb/', range_end: '/settledb0' });
      for (const [key, value] of keys) await etcd.call('kv/put', { key, value });
      const recordedId = keys
        .find(([key]) => key.includes('/nodes/'))[0]
        .split('/')
        .at(-1);
      const dir = storePath();
      cpSync(new URL('node', folder), dir, { recursive: true });
      if (format === CLUSTER_FORMAT) assert.is((await cluster.status()).nodes[0].state, 'up');
      else await assertWaitsForEarlierNode(cluster, dir);
      // As the end of its lease would.
      await etcd.call('kv/deleterange', { key: `/settledb/fixture/nodes/${recordedId}` });

      assert.is((await cluster.start({ dir })).id, recordedId);
      // These are what an earlier release refuses.
      const { kvs } = await etcd.call('kv/range', { key: '/settledb/fixture/settings' });
      for (const text of [atob(kvs[0].value), readFileSync(join(dir, 'node.json'), 'utf8')])
        assert.is(JSON.parse(text).format, CLUSTER_FORMAT);
      await cluster.grow(1);
      await assertOrders(cluster, format);
    },
  );

  // Format 1 had no backups of a cluster.
  if (format === 1) continue;
  onCluster(`a backup of format ${format} restores into a new cluster`, {}, async (cluster) => {
    const backup = new URL(`../fixtures/format-${format}/cluster/backup`, import.meta.url);
    const [copy, dir] = [storePath(), storePath()];
    cpSync(fileURLToPath(backup), copy, { recursive: true });
    const { code, stderr } = await cluster.command('restore', copy, dir, '--replicas', '1');
    assert.is(code, 0, stderr);
    await cluster.start({ dir });
    await cluster.settled('degraded');
    await assertOrders(cluster, format);
  });
}

test.run();
