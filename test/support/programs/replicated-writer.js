// Makes durable writes and prints the key of each that is acknowledged. It never closes the store.
import { writeSync } from 'node:fs';
import { open } from 'settledb';

const [dir, replicaSecret, writers, steps, ...replicas] = process.argv.slice(2);
const docs = (await open(dir, { replicas, replicaSecret, vbuckets: 8 })).defaultCollection();

async function run(writer) {
  for (let step = 0; step < Number(steps); step++) {
    const key = `${writer}:${step}`;
    await docs.upsert(key, { key }, { durabilityLevel: 1 + (writer % 3), timeout: 60_000 });
    writeSync(1, `${key}\n`);
  }
}

for (let writer = 0; writer < Number(writers); writer++) void run(writer);
