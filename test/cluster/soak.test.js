// Short runs of the soak. `npm run soak` has the long ones, with every mishap.
import * as assert from 'uvu/assert';
import { clusterSuite } from '../support/cluster.js';
import { soak } from './soak-run.js';

const { test, etcd } = await clusterSuite('cluster soak');

for (const [replicas, mishaps] of [
  ['default', ['pause', 'deaf-to-etcd', 'mute', 'sync-errors', 'blackout']],
  [1, ['power-cut', 'replace']],
]) {
  test(`with ${replicas} replicas, the history has no violation after ${mishaps.join(', ')}`, async () => {
    const { violations, counts } = await soak(etcd, { seed: 1, replicas, mishaps });
    assert.equal(violations.slice(0, 10), []);
    for (const [label, count] of Object.entries(counts)) assert.ok(count > 0, `no ${label}`);
  });
}

test.run();
