// What each cluster format stored still serves. support/make-cluster-fixture.js says what is in a fixture.
import { cpSync, readFileSync } from 'node:fs';
import * as assert from 'uvu/assert';
import { CLUSTER_FORMAT } from '../../dist/engine/cluster/view.js';
import { clusterSuite, keyIn, SHARDS } from '../support/cluster.js';
import { range, storePath } from '../support/store.js';

const { test, etcd, onCluster } = await clusterSuite('cluster fixtures');

for (const format of range(CLUSTER_FORMAT).map((place) => place + 1)) {
  onCluster(
    `a node and a cluster of format ${format} go on, and take a new node`,
    { name: 'fixture' },
    async (cluster) => {
      const folder = new URL(`../fixtures/format-${format}/cluster/`, import.meta.url);
      const keys = Object.entries(JSON.parse(readFileSync(new URL('etcd.json', folder), 'utf8')));
      await etcd.call('kv/deleterange', { key: '/settledb/', range_end: '/settledb0' });
      for (const [key, value] of keys) await etcd.call('kv/put', { key, value });
      const [recorded] = (await cluster.status()).nodes;
      assert.is(recorded.state, 'up');
      // As the end of its lease would.
      await etcd.call('kv/deleterange', { key: `/settledb/fixture/nodes/${recorded.id}` });

      const dir = storePath();
      cpSync(new URL('node', folder), dir, { recursive: true });
      assert.is((await cluster.start({ dir })).id, recorded.id);
      await cluster.grow(1);
      const orders = (await cluster.connect()).bucket.scope('shop').collection('orders');
      for (const shard of SHARDS)
        assert.equal((await orders.get(keyIn(shard, 'order'))).content, { shard });
    },
  );
}

test.run();
