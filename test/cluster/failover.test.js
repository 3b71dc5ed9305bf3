// Three nodes, real etcd and the official SDK, with durable writers and counters running throughout.
import { clusterSuite, plant } from '../support/cluster.js';
import { seeded } from '../support/seeded.js';
import { round } from './round.js';
import { underTraffic } from './traffic.js';

const { test, onCluster } = await clusterSuite('cluster failover');
const imports = [plant('slow-links')];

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

test.run();
