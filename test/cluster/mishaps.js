// Failures at random, which overlap and strike in the middle of moves. Shards may be unavailable
// meanwhile. Once every node is back the cluster must settle, with every acknowledged write.
import { setTimeout as sleep } from 'node:timers/promises';
import { parseArgs } from 'node:util';
import { inCluster, keyIn, plant, SHARDS } from '../support/cluster.js';
import { startEtcd } from '../support/etcd.js';
import { seeded } from '../support/seeded.js';
import { noise, range } from '../support/store.js';
import { Traffic } from './traffic.js';

const { values } = parseArgs({
  options: {
    seconds: { type: 'string', default: '60' },
    replicas: { type: 'string', multiple: true, default: ['1', '2', '3'] },
    seed: { type: 'string', default: `${Date.now() % 1e6}` },
  },
});
const { below, pick } = seeded(Number(values.seed));
const NODES = 4;
const MISHAPS = ['SIGKILL', 'SIGKILL', 'SIGTERM', 'SIGTERM', 'SIGSTOP', 'SIGSTOP', 'etcd'];

/** Enough to pass a checkpoint in some shards, whose new copies then need a snapshot. */
async function addBulk(docs) {
  for (const shard of SHARDS.slice(0, 4)) {
    await Promise.all(
      range(50).map((count) => docs.upsert(keyIn(shard, `bulk-${count}`), noise(100_000, count))),
    );
  }
}

async function shake(cluster, replicas) {
  await cluster.grow(NODES);
  const { docs } = await cluster.connect();
  await addBulk(docs);
  const traffic = await Traffic.start(docs);
  const calmFrom = Date.now() + 1000 * values.seconds;
  cluster.imports.push(`${plant('fails-at-steps')}?${calmFrom}`);
  let restarts = 0;
  const starting = new Set();
  const keepRunning = (node) =>
    node.ended.then(async () => {
      if (cluster.isClosed) return;
      starting.add(node);
      restarts++;
      let again;
      while (again === undefined)
        again = await sleep(below(3000)).then(() => cluster.start(node).catch(() => undefined));
      starting.delete(node);
      void keepRunning(again);
    });
  cluster.nodes.forEach(keepRunning);

  const pauses = [];
  try {
    for (; Date.now() < calmFrom; await sleep(1000 + below(6000))) {
      const [mishap, victim] = [pick(MISHAPS), pick(cluster.nodes)];
      if (mishap === 'etcd')
        await cluster.etcd
          .stop()
          .then(() => sleep(below(5000)))
          .then(cluster.etcd.start);
      else victim?.child.kill(mishap);
      if (mishap === 'SIGSTOP')
        pauses.push(sleep(below(7000)).then(() => victim?.child.kill('SIGCONT')));
    }
    await Promise.all(pauses);
    do await cluster.settled();
    while (starting.size > 0 || cluster.nodes.length < NODES);
    await traffic.resumedAfter(performance.now());
  } finally {
    await traffic.stop();
  }
  await traffic.check();
  console.log(
    `--replicas ${replicas}: ${traffic.acknowledged.size} writes kept through ${restarts} restarts and ${pauses.length} pauses`,
  );
}

console.log(`The mishaps follow from --seed ${values.seed}`);
const etcd = await startEtcd();
try {
  for (const replicas of values.replicas) {
    await inCluster(etcd, { replicas, imports: [plant('slow-links')] }, (cluster) =>
      shake(cluster, replicas),
    );
  }
} finally {
  await etcd.stop();
}
