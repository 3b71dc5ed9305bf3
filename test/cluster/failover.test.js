// Three nodes, real etcd and the official SDK, with durable writers and counters running throughout.
import * as assert from 'uvu/assert';
import { clusterSuite, plant } from '../support/cluster.js';
import { seeded } from '../support/seeded.js';
import { outage, round } from './round.js';
import { Traffic } from './traffic.js';

const { test, onCluster } = await clusterSuite('cluster failover');
const imports = [plant('slow-links')];

async function underTraffic(cluster, work) {
  await cluster.grow(3);
  const traffic = await Traffic.start((await cluster.connect()).docs);
  await work(traffic).finally(() => traffic.stop());
  return traffic;
}

for (const replicas of [1, 2]) {
  onCluster(
    `with --replicas ${replicas}, a kill, a pause and a new node cost no durable write`,
    { replicas, imports },
    async (cluster) => {
      const traffic = await underTraffic(cluster, (running) =>
        round(cluster, running, seeded(replicas).pick),
      );
      await traffic.check();
    },
  );
}

onCluster(
  'the same check catches nodes that do not wait for their replicas',
  { imports: [...imports, plant('acks-alone')] },
  async (cluster) => {
    const traffic = await underTraffic(cluster, (running) =>
      outage(cluster, running, cluster.nodes[0], 'SIGKILL'),
    );
    const failure = await traffic.check().catch((error) => error);
    assert.match(failure?.message ?? 'nothing', /were lost|gave a value twice/);
  },
);

test.run();
