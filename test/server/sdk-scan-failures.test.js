// The SDK passes a scan's failure on only if its caller is waiting for an item at that moment.
import couchbase from 'couchbase';
import { suite } from 'uvu';
import * as assert from 'uvu/assert';
import { startServerWith, withSdk } from '../support/served.js';
import { inStore, range, storePath } from '../support/store.js';

const test = suite("failures of the SDK's scans");
const SLOW_SCANS = new URL('../support/programs/slow-scans.js', import.meta.url).href;
const DOCUMENTS = 200;

const block = (ms) => Atomics.wait(new Int32Array(new SharedArrayBuffer(4)), 0, 0, ms);

/** The store has two vBuckets. The first carries the scan, and the SDK then asks the second. */
async function onFilledServer(imports, work) {
  const dir = storePath();
  const fill = (_, docs) => Promise.all(range(DOCUMENTS).map((n) => docs.insert(`${n}`, n)));
  await inStore(dir, fill, { vbuckets: 2 });
  const server = await startServerWith({ imports }, dir);
  await withSdk(server, (_, docs, client) => work(server, docs, client)).finally(() =>
    server.stop(),
  );
}

/** `atFirstItem` runs in the caller's listener, so the SDK queues items behind it. */
function outcomeOf(scanning, atFirstItem) {
  return new Promise((resolve) => {
    let items = 0;
    scanning.on('result', () => items++ === 0 && atFirstItem());
    scanning.on('error', (error) => resolve({ items, error }));
    scanning.on('end', () => resolve({ items }));
  });
}

const scanOf = (docs, options) => docs.scan(new couchbase.RangeScan(), options);

test("a refusal of a later vBucket reaches a caller who is behind with an earlier one's items", () =>
  onFilledServer([], async (_, docs) => {
    const { token } = await docs.upsert('a', 1);
    const foreign = { ...token.toJSON(), partition_id: 1, partition_uuid: '1' };
    const consistentWith = new couchbase.MutationState({ ...foreign, toJSON: () => foreign });
    const { error } = await outcomeOf(scanOf(docs, { consistentWith }), () => block(100));
    assert.match(error.message, 'mutation_token_outdated');
  }));

// If this one fails, the SDK has been mended, and the warning in docs/couchbase.md can go.
test('the SDK ends a scan early and with no error if its server dies while the caller is behind, which its diagnostics show', () =>
  onFilledServer([SLOW_SCANS], async ({ child }, docs, client) => {
    const connections = async () => {
      const { services } = await client.diagnostics();
      const open = (services.kv ?? []).filter(
        ({ state }) => state === couchbase.EndpointState.Connected,
      );
      return `${open.map(({ id }) => id).sort()}`;
    };
    await docs.get('0');
    const before = await connections();
    assert.is((await scanOf(docs, { idsOnly: true })).length, DOCUMENTS);
    assert.is(await connections(), before);
    const { items, error } = await outcomeOf(scanOf(docs), () => {
      // By then the SDK has asked for the next batch.
      block(50);
      child.kill('SIGKILL');
      block(1000);
    });
    assert.equal([error, items < DOCUMENTS], [undefined, true]);
    assert.is.not(await connections(), before);
  }));

test.run();
