// Opens a store, writes a document, says so, and keeps the store until its input ends.
import { text } from 'node:stream/consumers';
import { open } from 'settledb';

const bucket = await open(process.argv[2], { vbuckets: 1 });
await bucket.defaultCollection().upsert('owner', process.pid);
// No sync is left to change the folder while a test looks at it.
await bucket.persisted();
console.log('ready');
await text(process.stdin);
await bucket.close();
