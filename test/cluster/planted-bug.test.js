// The soak must be able to fail. A node that is cut off shows each bug, whatever the timing.
import * as assert from 'uvu/assert';
import { clusterSuite, plant } from '../support/cluster.js';
import { soak } from './soak-run.js';

const { test, etcd } = await clusterSuite('cluster with a planted bug');

for (const [name, program, expected] of [
  ['does not wait for its replicas', 'acks-alone', ['lost write', 'repeated counter value']],
  ['serves without its lease', 'ignores-lease', ['stale read']],
]) {
  test(`a node that ${name} is caught`, async () => {
    const options = { seed: 1, replicas: 2, mishaps: ['isolate'], imports: [plant(program)] };
    const found = new Set((await soak(etcd, options)).violations.map(({ kind }) => kind));
    for (const kind of expected) assert.ok(found.has(kind), `no ${kind} among: ${[...found]}`);
  });
}

test.run();
