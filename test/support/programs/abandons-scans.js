// Leaves 1,000 scans unfinished while keys come and go, and prints what the process then holds.
import { readdirSync } from 'node:fs';
import { open, RangeScan } from 'settledb';
import { bytesIn } from '../rigged.js';
import { fill, idsOf, numbered } from '../scan-model.js';

const dir = process.argv[2];
const bucket = await open(dir, { maxLogBytes: 8 << 20, vbuckets: 4, cacheBytes: 0 });
const docs = bucket.defaultCollection();
const keys = numbered(2000);
await fill(docs, keys);
const parked = [];

async function abandon(count) {
  for (let index = 0; index < count; index++) {
    const iterator = docs
      .scan(new RangeScan(), { reverse: index % 2 === 0 })
      [Symbol.asyncIterator]();
    await iterator.next();
    parked.push(iterator);
    if (index % 50 !== 0) continue;
    const churned = keys.filter((_, each) => each % 8 === 0);
    await Promise.all(churned.map((key) => docs.remove(key)));
    await fill(docs, churned);
  }
}

async function held() {
  await bucket.compact();
  for (let pass = 0; pass < 2; pass++) await new Promise(setImmediate).then(() => globalThis.gc());
  const { heapUsed, arrayBuffers } = process.memoryUsage();
  const descriptors = readdirSync('/dev/fd').length;
  return { memory: heapUsed + arrayBuffers, descriptors, disk: bytesIn(dir) };
}

await abandon(100);
parked.length = 0;
const before = await held();
await abandon(1000);
const whileParked = await held();
const resumed = (await parked[1].next()).value.id;
parked.length = 0;
const after = await held();
const count = (await idsOf(docs)).length;
console.log(JSON.stringify({ before, whileParked, after, resumed, count }));
