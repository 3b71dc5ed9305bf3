// The check behind failover.test.js must be able to fail.
import * as assert from 'uvu/assert';
import { clusterSuite, plant, vbucketOf } from '../support/cluster.js';
import { eventually } from '../support/etcd.js';
import { underTraffic } from './traffic.js';

const { test, onCluster } = await clusterSuite('cluster with a planted bug');

onCluster(
  'nodes that do not wait for their replicas are caught',
  { imports: [`${plant('slow-links')}?500`, plant('acks-alone')] },
  async (cluster) => {
    const traffic = await underTraffic(cluster, async (running) => {
      await running.resumedAfter(performance.now());
      const { shards } = await cluster.status();
      const countersOn = ({ id }) =>
        [...running.given.keys()].filter((key) => shards[vbucketOf(key) >> 6].active === id).length;
      await cluster.nodes.toSorted((a, b) => countersOn(b) - countersOn(a))[0].stop('SIGKILL');
      await running.resumedAfter(performance.now());
      for (const values of running.given.values()) {
        const { length } = values;
        await eventually('the counter advances', () => values.length > length);
      }
    });
    const failureOf = (check) =>
      check.then(
        () => 'nothing',
        ({ message }) => message,
      );
    assert.match(await failureOf(traffic.checkWrites()), 'were lost');
    assert.match(await failureOf(traffic.checkCounters()), 'gave a value twice');
  },
);

test.run();
