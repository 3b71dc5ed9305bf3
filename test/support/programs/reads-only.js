// Opens a store read-only and prints the keys of its documents. With `stay`, it then waits to be killed.
import { text } from 'node:stream/consumers';
import { open, RangeScan } from 'settledb';

const [dir, stay] = process.argv.slice(2);
const bucket = await open(dir, { readOnly: true });
const results = await bucket.defaultCollection().scan(new RangeScan(), { idsOnly: true });
console.log(JSON.stringify(results.map(({ id }) => id)));
if (stay !== undefined) await text(process.stdin);
await bucket.close();
