// One suite, run twice: on an embedded store, and through the official SDK against a server process.
import { readFileSync } from 'node:fs';
import couchbase from 'couchbase';
import * as settledb from 'settledb';
import { suite } from 'uvu';
import * as assert from 'uvu/assert';
import { compareAtRandom } from './behaviour/random-calls.js';
import { runBehaviour } from './behaviour/suite.js';
import { connectSdk, startServer } from '../support/served.js';
import { storePath } from '../support/store.js';

/** The SDK asks each vBucket for its part of a scan. The server's own suite has all 1,024. */
const OPTIONS = { vbuckets: 16 };

const page = readFileSync(new URL('../../docs/server.md', import.meta.url), 'utf8');
const table = page.split('\n## Differences from the embedded API\n')[1].split('\n## ')[0];
const documented = [...table.matchAll(/^\| (.+?) +\|/gm)].slice(2).map(([, point]) => point);
const observed = new Set();

const served = storePath();
await (await settledb.open(served, OPTIONS)).close();
const server = await startServer(served);
const cluster = await connectSdk(server);
const WAYS = {
  embedded: { sdk: settledb, bucket: await settledb.open(storePath(), OPTIONS) },
  served: { sdk: couchbase, bucket: cluster.bucket('default') },
};

for (const [way, { sdk, bucket }] of Object.entries(WAYS)) {
  const differs = (point, outcomes) => {
    observed.add(point);
    return outcomes[way];
  };
  runBehaviour(`behaviour, ${way}`, { sdk, bucket, differs });
}

const test = suite('behaviour, side by side');

for (const seed of [1, 2, 3]) {
  test(`random calls have the same outcomes both ways, seed ${seed}`, () =>
    compareAtRandom(Object.values(WAYS), seed, 400));
}

test('the differences are those that docs/server.md lists', () => {
  assert.equal([...observed].sort(), documented.sort());
});

test.after(async () => {
  await Promise.all([cluster.close(), WAYS.embedded.bucket.close()]);
  await server.stop();
});

test.run();
