// What the suites of the SDK's transactions share.
import { on } from 'node:events';
import { fileURLToPath } from 'node:url';
import { RangeScan } from 'settledb';
import { startServerWith, withSdk } from './served.js';
import { inStore, storePath } from './store.js';

export const DYING_CLIENT = fileURLToPath(
  new URL('./programs/sdk-transaction.js', import.meta.url),
);
export const HOLDS_UNSTAGING = new URL('./programs/holds-unstaging.js', import.meta.url).href;

/**
 * Gives a function that adds a test to the suite. `own` is the collection `things` through a bucket that
 * is attached to the server's, and `docs` the same through the SDK. The server is a process, since the
 * SDK blocks its thread as it closes.
 */
export const clientTests = (test) => (name, work, sdkOptions) => {
  test(name, async () => {
    const dir = storePath();
    await inStore(dir, () => {}, { vbuckets: 8, collections: ['things'] });
    const server = await startServerWith({ imports: [HOLDS_UNSTAGING] }, dir);
    const withBoth = (bucket) => (remote, _, client) =>
      work({
        dir,
        bucket,
        server,
        client,
        own: bucket.collection('things'),
        docs: remote.collection('things'),
        run: (logic, options) => client.transactions().run(logic, options),
      });
    const attached = (bucket) => withSdk(server, withBoth(bucket), sdkOptions);
    await inStore(dir, attached, { shared: true }).finally(() => server.stop());
  });
};

/** Starts a transaction, and runs `meanwhile` when that is past its commit point and has written nothing. */
export async function pastCommitPoint({ child }, start, meanwhile) {
  const said = async (expected) => {
    for await (const [message] of on(child, 'message')) if (message === expected) return;
  };
  const tell = (message) => Promise.all([said('done'), child.send(message)]);
  await tell('hold');
  const started = start();
  await said('held');
  await meanwhile().finally(() => tell('release'));
  return started;
}

export const contentsOf = async (own) =>
  Object.fromEntries((await own.scan(new RangeScan())).map(({ id, content }) => [id, content]));
