// `serve` and its options, and the admin port.
import { once } from 'node:events';
import net from 'node:net';
import { BucketClosedError, InvalidArgumentError, SyncFailedError } from 'settledb';
import { ListenError, serve } from 'settledb/server';
import { suite } from 'uvu';
import * as assert from 'uvu/assert';
import { storeOf } from '../../dist/engine/api/bucket.js';
import { outputOf } from '../support/child.js';
import { ROOT } from '../support/consumer.js';
import { LOGIN } from '../support/served.js';
import { range } from '../support/store.js';
import { contentOf, refused } from '../support/timed-store.js';
import { ANY_PORT, frame, onServer, upsert, withoutCutOff } from '../support/wire-client.js';

const test = suite('server administration');
const onAdmin = (name, ...rest) => test(name, onServer(...rest));

const BUCKET = '/pools/default/buckets/default';
const FLUSH = `${BUCKET}/controller/doFlush`;
const POST = { method: 'POST' };

test('importing settledb loads nothing of the server or the cluster', async () => {
  const source = `
    import { Session } from 'node:inspector';
    const session = new Session();
    session.connect();
    session.on('Debugger.scriptParsed', ({ params }) => console.log(params.url));
    await import('settledb');
    session.post('Debugger.enable');`;
  const command = [process.execPath, '--input-type=module', '--eval', source];
  const loaded = await outputOf(command, { cwd: ROOT });
  assert.match(loaded, '/dist/engine/api/bucket.js');
  assert.not.match(loaded, /\/dist\/engine\/(?:server|cluster)\//);
});

onAdmin('bad options are refused, and no message shows a password', async ({ bucket }) => {
  const refusals = [
    [{ password: '' }, 'SETTLEDB_PASSWORD'],
    [{ username: null }, 'SETTLEDB_USERNAME'],
    [{ password: 'hunter2\n' }, 'control character'],
    [{ username: 'a:b' }, 'colon'],
    [{ username: 'é' }, 'ASCII'],
    [{ host: '' }, 'host'],
    [{ port: 65_536 }, 'port'],
    [{ bucketName: 'a/b' }, 'name'],
    [{ idleTimeout: 0 }, 'idleTimeout'],
    [{ maxConnections: 0 }, 'maxConnections'],
    [{ enableFlush: 'no' }, 'enableFlush'],
    [{ ssl: {} }, 'no option "ssl"'],
    [{ tls: true }, 'cert and key'],
    [{ tls: { cert: 'a', key: 'b' } }, 'cannot be used'],
  ];
  for (const [options, message] of refusals) {
    const call = serve(bucket, { ...ANY_PORT, ...options });
    assert.not.match((await refused(call, InvalidArgumentError, message)).message, 'hunter2');
  }
  await refused(serve('./data', ANY_PORT), InvalidArgumentError, 'the bucket');
});

onAdmin('a failed start leaves no port taken', async ({ bucket, server }) => {
  const spare = await serve(bucket, ANY_PORT);
  await spare.close();
  const options = { ...ANY_PORT, port: spare.port };
  const taken = serve(bucket, { ...options, adminPort: server.port });
  assert.is((await refused(taken, ListenError, `port ${server.port}`)).cause.code, 'EADDRINUSE');
  await bucket.close();
  await refused(serve(bucket, options), BucketClosedError);
  await refused(serve(bucket, options), BucketClosedError);
});

onAdmin('only /health works without the login', async ({ http }) => {
  const logins = [null, { ...LOGIN, password: 'wrong' }, { ...LOGIN, username: '' }];
  for (const login of logins) {
    for (const path of ['/metrics', '/pools/default', BUCKET, '/nothing', '/health/x']) {
      assert.is((await http(path, { login })).status, 401, path);
    }
    assert.is((await http(`${BUCKET}/scopes`, { ...POST, body: 'name=a', login })).status, 401);
    assert.equal(await (await http('/health', { login })).json(), { status: 'ok' });
  }
});

onAdmin('a store that has failed is unhealthy, and says why only after login', async (given) => {
  const { bucket, dial, http, metric } = given;
  storeOf(bucket).health.fail(new SyncFailedError('the sync of /some/file failed'));
  const response = await http('/health', { login: null });
  assert.equal([response.status, await response.json()], [503, { status: 'failed' }]);
  assert.equal(
    [await metric('health{state="ok"}'), await metric('health{state="failed"}')],
    [0, 1],
  );
  const { status, value } = await (await dial().ready()).ask(upsert('a', '1'));
  assert.equal([status, JSON.parse(value).error.context], [0x84, 'the sync of /some/file failed']);
});

onAdmin('both pools routes list the node', async ({ http, server }) => {
  for (const path of ['/pools/default', '/pools/nodes?any=query']) {
    const { nodes } = await (await http(path)).json();
    assert.equal(
      nodes.map(({ configuredHostname, services }) => [configuredHostname, services]),
      [[`127.0.0.1:${server.adminPort}`, ['kv']]],
    );
  }
});

onAdmin('a bad request gets its status and changes nothing', async ({ http, bucket, docs }) => {
  await docs.insert('a', 1);
  const before = await bucket.collections().getAllScopes();
  const collections = `${BUCKET}/scopes/_default/collections`;
  const refusals = [
    ['/query/service', POST, 404, 'not supported'],
    ['/pools/default/buckets/other', {}, 404, 'only bucket'],
    ['/pools/default/buckets', POST, 405, 'not supported'],
    [BUCKET, { method: 'DELETE' }, 405, 'not supported'],
    [`${BUCKET}/scopes/%zz`, { method: 'DELETE' }, 400, 'escape'],
    [`${BUCKET}/scopes`, POST, 400, 'not a scope name'],
    [collections, { ...POST, body: 'name=a&maxTTL=' }, 400, 'maxTTL'],
    [collections, { ...POST, body: 'name=a&history=true' }, 400, 'history'],
    [collections, { ...POST, body: `name=a&x=${'x'.repeat(17_000)}` }, 413, 'at most'],
    [collections, { ...POST, body: 'name=a', headers: { origin: 'null' } }, 403, 'web pages'],
    [FLUSH, POST, 400, 'Flush is disabled'],
  ];
  for (const [path, init, status, message] of refusals) {
    const response = await http(path, init);
    assert.match((await response.json()).errors._, message);
    assert.is(response.status, status, message);
  }
  assert.equal(
    [await bucket.collections().getAllScopes(), await contentOf(docs, 'a')],
    [before, 1],
  );
});

onAdmin(
  'a flush empties every collection, locked documents too, and keeps the collections',
  async ({ http, bucket, docs }) => {
    const orders = bucket.scope('shop').collection('orders');
    await Promise.all(range(3000).map((n) => (n % 2 ? docs : orders).insert(`${n}`, n)));
    await docs.getAndLock('1', 30);
    assert.is((await http(FLUSH, POST)).status, 200);
    const { documents, persistence } = bucket.stats();
    assert.equal([documents, persistence.unsyncedRecords], [0, 0]);
    await Promise.all([docs.insert('1', 1), orders.insert('0', 0)]);
  },
  { enableFlush: true },
  { collections: ['shop.orders'] },
);

onAdmin('the metrics count what was done, in the text format', async ({ http, dial, metric }) => {
  const client = await dial().ready();
  await client.ask(upsert('a', '1'));
  for (const key of 'aab') await client.ask(frame(0x00, { key }));
  const expected = {
    'requests_total{op="get",status="success"}': 2,
    'requests_total{op="get",status="not_found"}': 1,
    'request_duration_seconds_bucket{op="get",le="+Inf"}': 3,
    'request_duration_seconds_count{op="upsert"}': 1,
    'documents{scope="_default",collection="_default"}': 1,
    connections: 1,
    requests_in_flight: 0,
    received_bytes_total: client.socket.bytesWritten,
    sent_bytes_total: client.socket.bytesRead,
  };
  for (const [name, value] of Object.entries(expected)) assert.is(await metric(name), value, name);
  const line = /^(?:# HELP \w+ .+|# TYPE \w+ (?:counter|gauge|histogram)|\w+(?:\{.+\})? [\d.e-]+)$/;
  for (const each of (await (await http('/metrics')).text()).trimEnd().split('\n')) {
    assert.match(each, line);
  }
});

onAdmin('requests that were queued on a lost connection are not waited for', async ({ server }) => {
  const socket = net.connect(server.adminPort, '127.0.0.1');
  const login = Buffer.from(`${LOGIN.username}:${LOGIN.password}`).toString('base64');
  const request = `GET /metrics HTTP/1.1\r\nHost: a\r\nAuthorization: Basic ${login}\r\n\r\n`;
  socket.end(request.repeat(500), () => socket.destroy());
  await once(socket, 'close');
  await withoutCutOff(() => server.close());
});

test.run();
