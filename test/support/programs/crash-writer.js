// Writes until it is killed, and reports each acknowledgement before that writer's next write.
import { writeSync } from 'node:fs';
import { text } from 'node:stream/consumers';
import { open } from 'settledb';
import { STORE_OPTIONS, writeOf, WRITERS } from '../crash-workload.js';

const [dir, life] = process.argv.slice(2);
const report = (event) => writeSync(1, `${JSON.stringify(event)}\n`);

// It is started ahead of its turn, which comes with a line of input.
if ((await text(process.stdin)) === '') process.exit();
report({ opening: true });
const bucket = await open(dir, STORE_OPTIONS);
const docs = bucket.defaultCollection();

async function run(writer) {
  for (let step = 0; ; step++) {
    const { key, value, durabilityLevel } = writeOf(life, writer, step);
    const options = { durabilityLevel, timeout: 60_000 };
    const { cas, rev, seqno } = await (value === undefined
      ? docs.remove(key, options)
      : docs.upsert(key, value, options));
    report({ writer, step, cas, rev, seqno, checkpoints: bucket.stats().log.checkpoints });
    // Writers that wait for no sync would otherwise leave the durable ones few turns.
    if (step % 4 === 0) await new Promise(setImmediate);
  }
}

await Promise.all(Array.from({ length: WRITERS }, (_, writer) => run(writer)));
