// Runs the documentation's examples for the Couchbase SDK against `settledb serve`.
import { suite } from 'uvu';
import * as assert from 'uvu/assert';
import { programIn, runProgram, textOf } from '../support/doc-pages.js';
import { LOGIN, LOGIN_ENV, startServer } from '../support/served.js';
import { inStore, storePath } from '../support/store.js';

const test = suite("the documentation's examples for the SDK");
const ADDRESS = /couchbases?:\/\/[^'"`]*/g;

/** Serves a store with two accounts to `program`, and gives their balances afterwards. */
async function balancesAfter(program) {
  assert.ok(program.match(ADDRESS), 'the example has no address to replace');
  const dir = storePath();
  const withAccounts = (work) =>
    inStore(dir, (bucket) => Promise.all(['ada', 'bob'].map(work(bucket.collection('accounts')))), {
      vbuckets: 8,
      collections: ['accounts', 'txn'],
    });
  await withAccounts((accounts) => (key) => accounts.insert(key, { balance: 100 }));
  const server = await startServer(dir);
  try {
    const source = program.replaceAll(ADDRESS, `${server.connectionString}?enable_dns_srv=false`);
    await runProgram(source, 'js', { env: LOGIN_ENV, timeout: 60_000 });
  } finally {
    await server.stop();
  }
  return withAccounts((accounts) => async (key) => (await accounts.get(key)).content.balance);
}

test('the transaction of docs/sdk-transactions.md moves the money', async () => {
  const program = programIn(textOf('docs/sdk-transactions.md'), 'js');
  assert.equal(await balancesAfter(program), [90, 110]);
});

// sdk-scan-failures.test.js shows that such a check notices a server's death.
test('the check of docs/couchbase.md lets a whole scan pass', () =>
  balancesAfter(`
    import couchbase from 'couchbase';
    const cluster = await couchbase.connect('couchbase://', ${JSON.stringify(LOGIN)});
    const collection = cluster.bucket('default').collection('accounts');
    await collection.get('ada');
    ${programIn(textOf('docs/couchbase.md'), 'javascript')}
    assertShown(found.length, 2);
    await cluster.close();`));

test.run();
