// Rounds of failures in real clusters, half of them with one replica and half with two.
import { parseArgs } from 'node:util';
import * as assert from 'uvu/assert';
import { inCluster, plant } from '../support/cluster.js';
import { startEtcd } from '../support/etcd.js';
import { seeded } from '../support/seeded.js';
import { noise, range } from '../support/store.js';
import { round } from './round.js';
import { Traffic } from './traffic.js';

const { values } = parseArgs({
  options: {
    rounds: { type: 'string', default: '20' },
    replicas: { type: 'string', multiple: true, default: ['1', '2'] },
    documents: { type: 'string', default: '0' },
    seed: { type: 'string', default: `${Date.now() % 1e6}` },
  },
});
const { pick } = seeded(Number(values.seed));
const FIGURES = {
  killMs: 'after SIGKILL',
  pauseMs: 'after SIGSTOP',
  joinMs: 'until a fourth node had its share',
};
const seconds = (ms) => (ms / 1000).toFixed(1);

function spread(times) {
  const sorted = times.toSorted((a, b) => a - b);
  return `median ${seconds(sorted[sorted.length >> 1])} s, from ${seconds(sorted[0])} to ${seconds(sorted.at(-1))}`;
}

async function load(docs, count) {
  let next = 0;
  const loadSome = async () => {
    while (next < count)
      await docs.upsert(`document:${next}`, { text: noise(105, next++).toString('hex') });
  };
  await Promise.all(range(128).map(loadSome));
}

async function soak(cluster, replicas) {
  await cluster.grow(3);
  const { docs } = await cluster.connect();
  await load(docs, Number(values.documents));
  const traffic = await Traffic.start(docs);
  const results = [];
  try {
    while (results.length < values.rounds / values.replicas.length) {
      const count = results.push(await round(cluster, traffic, pick));
      const { killMs, pauseMs } = results.at(-1);
      console.log(
        `--replicas ${replicas}, round ${count}: writes resumed ${seconds(killMs)} s after SIGKILL and ${seconds(pauseMs)} s after SIGSTOP`,
      );
    }
  } finally {
    await traffic.stop();
  }
  await traffic.check();
  const { itemCount } = (
    await (await cluster.http(cluster.nodes[0], '/pools/default/buckets/default')).json()
  ).basicStats;
  assert.ok(
    itemCount >= Number(values.documents) + traffic.acknowledged.size,
    `only ${itemCount} documents are left`,
  );
  for (const [name, label] of Object.entries(FIGURES)) {
    console.log(`  ${label}: ${spread(results.map((result) => result[name]))}`);
  }
  const given = [...traffic.given.values()].flat().length;
  console.log(
    `  ${traffic.acknowledged.size} writes kept, ${given} counter values each given once, ${traffic.reads} replica reads answered`,
  );
}

console.log(`The victims follow from --seed ${values.seed}`);
const etcd = await startEtcd();
try {
  for (const replicas of values.replicas) {
    await inCluster(etcd, { replicas, imports: [plant('slow-links')] }, (cluster) =>
      soak(cluster, replicas),
    );
  }
} finally {
  await etcd.stop();
}
