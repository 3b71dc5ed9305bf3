// Prints the content of every document of a store, in the order of their keys.
import { open, RangeScan } from 'settledb';

const bucket = await open(process.argv[2], { create: false });
const results = await bucket.defaultCollection().scan(new RangeScan());
console.log(JSON.stringify(results.map(({ content }) => content)));
await bucket.close();
