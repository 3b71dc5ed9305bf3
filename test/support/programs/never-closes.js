// Leaves a store open with nothing to do but one write that is not awaited.
import { open } from 'settledb';
import { checkpoint } from '../../../dist/engine/api/bulk.js';

const bucket = await open(process.argv[2], { vbuckets: 4, waitIfBusy: true });
const docs = bucket.defaultCollection();
await docs.upsert('a', 1);
await checkpoint(bucket);
const options = { durabilityLevel: 3, timeout: 600_000 };
await Promise.all([docs.upsert('a', 2, options), docs.upsert('a', 3, options)]);

docs.upsert('a', 'last', options).then(() => {
  console.log('acknowledged');
  // This fires only if something else holds the event loop open, such as the idle worker.
  setTimeout(() => {
    console.log(`kept alive by ${process.getActiveResourcesInfo()}`);
    process.exit();
  }, 5000).unref();
});
