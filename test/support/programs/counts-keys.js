// Scans a store twice, with time for its index to be committed between, and prints what it saw.
import { open } from 'settledb';
import { idsOf } from '../scan-model.js';
import { eventually } from '../stall.js';

const errors = [];
const onError = (error) => errors.push(error.code);
const bucket = await open(process.argv[2], { maxLogBytes: 8 << 20, cacheBytes: 0, onError });
const count = async () => (await idsOf(bucket.defaultCollection())).length;
const first = await count();
await eventually(() => errors.length > 0, 'the commit fails');
console.log(first, await count(), errors[0]);
await bucket.close();
