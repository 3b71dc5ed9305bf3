// Concurrent writers that turn each acknowledgement into a system call, for strace to see.
import { writeSync } from 'node:fs';
import { open } from 'settledb';

const { dir, writers, rounds, durabilityLevel, options, staggered } = JSON.parse(process.argv[2]);
const bucket = await open(dir, options);
const docs = bucket.defaultCollection();

async function run(writer) {
  for (let round = 0; round < rounds; round++) {
    for (let turn = 0; staggered && turn < writer; turn++) await new Promise(setImmediate);
    const key = `key-${writer}-${round}-end`;
    await docs.upsert(key, { round }, { durabilityLevel, timeout: 60_000 });
    writeSync(1, `ack ${key}\n`);
  }
}

await Promise.all(Array.from({ length: writers }, (_, writer) => run(writer)));
await bucket.close();
