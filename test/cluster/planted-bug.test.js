// The check behind failover.test.js must be able to fail.
import * as assert from 'uvu/assert';
import { clusterSuite, plant } from '../support/cluster.js';
import { underTraffic } from './traffic.js';

const { test, onCluster } = await clusterSuite('cluster with a planted bug');

onCluster(
  'nodes that do not wait for their replicas are caught',
  { imports: [`${plant('slow-links')}?500`, plant('acks-alone')] },
  async (cluster) => {
    const traffic = await underTraffic(cluster, async (running) => {
      await running.resumedAfter(performance.now());
      await cluster.nodes[0].stop('SIGKILL');
      await running.resumedAfter(performance.now());
    });
    const failure = await traffic.check().catch((error) => error);
    assert.match(failure?.message ?? 'nothing', /were lost|gave a value twice/);
  },
);

test.run();
