// A client that is killed in a transaction. It changes the keys that start with its second argument,
// and then commits, or with `stall` as its third says so and waits.
import { connectSdk } from '../served.js';

const [connectionString, prefix, ending] = process.argv.slice(2);
const transactions = { timeout: 3000, cleanupConfig: { disableLostAttemptCleanup: true } };
const client = await connectSdk({ connectionString }, { transactions });
const docs = client.bucket('default').defaultCollection();
await client.transactions().run(async (attempt) => {
  await attempt.insert(docs, `${prefix}:inserted`, { by: prefix });
  await attempt.insert(docs, `${prefix}:bytes`, Buffer.of(0, 255));
  await attempt.replace(await attempt.get(docs, `${prefix}:replaced`), Buffer.of(1, 254));
  await attempt.remove(await attempt.get(docs, `${prefix}:removed`));
  if (ending !== 'stall') return;
  console.log('staged');
  await new Promise((resolve) => setTimeout(resolve, 60_000));
});
