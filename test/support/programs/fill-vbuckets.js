// Fills every vBucket, checkpoints twice, reopens, reads everything back, and prints what it saw.
import { execSync } from 'node:child_process';
import { readdirSync } from 'node:fs';
import { open } from 'settledb';
import { checkpoint } from '../../../dist/engine/api/bulk.js';

const [dir, count] = [process.argv[2], Number(process.argv[3])];
const keys = Array.from({ length: count }, (_, n) => `doc:${n}`);
const options = { cacheBytes: 0, onError: (error) => errors.push(error.message) };
const errors = [];
let mostDescriptors = 0;

async function countRight(bucket, version) {
  const docs = bucket.defaultCollection();
  const found = await Promise.all(keys.map((key) => docs.get(key)));
  mostDescriptors = Math.max(mostDescriptors, readdirSync('/dev/fd').length);
  return found.filter(({ content }, n) => content === `${keys[n]} ${version}`).length;
}

const right = [];
let bucket = await open(dir, options);
// The second checkpoint runs while the first one's segments are open for reading.
for (const version of [1, 2]) {
  const docs = bucket.defaultCollection();
  await Promise.all(keys.map((key) => docs.upsert(key, `${key} ${version}`)));
  await checkpoint(bucket);
  right.push(await countRight(bucket, version));
}
await bucket.close();

bucket = await open(dir, options);
right.push(await countRight(bucket, 2));
const { vbuckets, recovery } = bucket.stats({ vbuckets: true });
await bucket.close();

console.log(
  JSON.stringify({
    limit: Number(execSync('ulimit -n')),
    filled: vbuckets.filter(({ highSeqno }) => highSeqno > 0).length,
    leftInLog: recovery.replayedRecords,
    right,
    errors,
    mostDescriptors,
  }),
);
