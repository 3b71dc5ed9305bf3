// The cluster soak, as a command. docs/cluster.md has its options.
import { parseArgs } from 'node:util';
import { startEtcd } from '../support/etcd.js';
import { range } from '../support/store.js';
import { MISHAPS } from './mishaps.js';
import { seconds, soak } from './soak-run.js';

const { values } = parseArgs({
  options: {
    seed: { type: 'string', default: `${Date.now() % 1e6}` },
    mishaps: { type: 'string' },
    rounds: { type: 'string', default: '1' },
    overlap: { type: 'boolean', default: false },
    replicas: { type: 'string', default: 'default' },
    nodes: { type: 'string', default: '3' },
    documents: { type: 'string', default: '0' },
    'resume-within': { type: 'string' },
  },
});

const isBare = values['resume-within'] !== undefined;
const possible = isBare
  ? ['kill', 'pause', 'stop', 'replace']
  : Object.keys(MISHAPS).filter((name) => !(values.overlap && MISHAPS[name].isAlone));
const names = values.mishaps?.split(',') ?? possible;
if (!names.every((name) => possible.includes(name)))
  throw new Error(`with these options, --mishaps takes only ${possible.join(', ')}`);

function printOutages(outages) {
  for (const name of new Set(outages.map((outage) => outage.name))) {
    const times = outages
      .filter((outage) => outage.name === name)
      .map(({ start, end }) => end - start)
      .sort((a, b) => a - b)
      .map(seconds);
    console.log(
      `${name}: durable writes resumed after a median of ${times[times.length >> 1]} s, from ${times[0]} to ${times.at(-1)}`,
    );
  }
}

function brokenPromises({ name, start, end, failedReplicaReads }) {
  const isSlow = end - start > 1000 * values['resume-within'];
  return [
    ...(isSlow ? [{ kind: 'slow failover', key: name, text: `${seconds(end - start)} s` }] : []),
    ...(failedReplicaReads > 0
      ? [{ kind: 'failed replica reads', key: name, text: failedReplicaReads }]
      : []),
  ];
}

console.log(`The mishaps follow from --seed ${values.seed}`);
const etcd = await startEtcd();
const { violations, counts, outages } = await soak(etcd, {
  seed: Number(values.seed),
  mishaps: range(Number(values.rounds)).flatMap(() => names),
  overlaps: values.overlap,
  replicas: values.replicas,
  nodes: Number(values.nodes),
  documents: Number(values.documents),
  isBare,
  print: console.log,
}).finally(etcd.stop);

if (isBare) violations.push(...outages.flatMap(brokenPromises));
console.log();
printOutages(outages);
for (const [label, count] of Object.entries(counts)) console.log(`${label}: ${count}`);
console.log(`violations: ${violations.length}`);
for (const { kind, key, text } of violations.slice(0, 20))
  console.log(`  ${kind}, ${key}: ${text}`);
if (violations.length > 0) process.exitCode = 1;
