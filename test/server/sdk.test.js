// The official SDK against a server, in what has no embedded counterpart to compare with.
import { once } from 'node:events';
import { existsSync, readFileSync, writeFileSync } from 'node:fs';
import { createServer } from 'node:net';
import { join } from 'node:path';
import couchbase from 'couchbase';
import { DiskFullError } from 'settledb';
import { serve } from 'settledb/server';
import { suite } from 'uvu';
import * as assert from 'uvu/assert';
import { storeOf } from '../../dist/engine/api/bucket.js';
import { certificateFiles } from '../support/certificate.js';
import { outputOf } from '../support/child.js';
import { BIN } from '../support/cli.js';
import {
  connectSdk,
  errorOf,
  LOGIN,
  startServer,
  startServerWith,
  withSdk,
} from '../support/served.js';
import { eventually } from '../support/stall.js';
import { inNewStore, inStore, range, storePath } from '../support/store.js';
import { ANY_PORT, frame, WireClient } from '../support/wire-client.js';

const test = suite('server with the SDK');
const { DurabilityLevel, LookupInSpec, PrefixScan } = couchbase;

/** Runs `work(server, bucket)` on a server in this process. */
const inProcess = (work, options, storeOptions) =>
  inNewStore(
    async (bucket) => work(await serve(bucket, { ...ANY_PORT, ...options }), bucket),
    storeOptions,
  );

test('the command needs a password, and creates nothing without one', async () => {
  const dir = storePath();
  const command = [process.execPath, BIN, 'serve', dir, '--port', '0', '--admin-port', '0'];
  const { code, stderr } = await errorOf(outputOf(command, { env: { SETTLEDB_USERNAME: 'a' } }));
  assert.match(stderr, /^settledb: .*SETTLEDB_PASSWORD.*\n$/);
  assert.equal([code, existsSync(dir)], [2, false]);
});

for (const signal of ['SIGTERM', 'SIGKILL']) {
  test(`${signal} under load loses no acknowledged write`, async () => {
    const dir = storePath();
    const server = await startServer(dir);
    const acknowledged = [];
    await withSdk(server, async (_, docs) => {
      const write = async (lane) => {
        for (let n = 0; ; n++) {
          await docs.insert(`${lane}:${n}`, n, { durabilityLevel: lane % 4 });
          acknowledged.push(`${lane}:${n}`);
        }
      };
      for (const lane of range(16)) write(lane).catch(() => {});
      await eventually(() => acknowledged.length >= 500, 'writes are under way');
      assert.is(await server.stop(signal), signal === 'SIGTERM' ? 0 : signal);
    });
    await inStore(dir, async (bucket, docs) => {
      assert.is(bucket.stats().recovery.closedCleanly, signal === 'SIGTERM');
      for (const key of acknowledged) assert.ok((await docs.exists(key)).exists, key);
    });
  });
}

test('under TLS: a scan of 1,024 vBuckets, the settings, a flush and a ping', async () => {
  const [cert, key] = certificateFiles();
  const dir = storePath();
  await inStore(dir, () => {}, { maxExpiry: 500, durabilityLevel: 1 });
  const server = await startServer(dir, '--tls-cert', cert, '--tls-key', key, '--enable-flush');
  assert.match(server.connectionString, /^couchbases:/);
  const options = { security: { trustStorePath: cert } };
  const wrong = await errorOf(connectSdk(server, { ...options, password: 'wrong' }));
  assert.instance(wrong, couchbase.AuthenticationFailureError);

  const work = async (bucket, docs, cluster) => {
    const keys = range(2000).map((n) => `k${n}`);
    await Promise.all(keys.map((each) => docs.insert(each, 1)));
    const found = await docs.scan(new PrefixScan('k'), { concurrency: 16 });
    assert.equal(
      found.map(({ id }) => id),
      keys.sort(),
    );
    const [settings] = await cluster.buckets().getAllBuckets();
    const { name, flushEnabled, maxExpiry, minimumDurabilityLevel, ramQuotaMB } = settings;
    assert.equal(
      [name, flushEnabled, maxExpiry, minimumDurabilityLevel, ramQuotaMB],
      ['default', true, 500, DurabilityLevel.Majority, 128],
    );
    await cluster.buckets().flushBucket('default');
    assert.is((await docs.exists('k1')).exists, false);
    const { services } = await bucket.ping({ serviceTypes: [couchbase.ServiceType.KeyValue] });
    assert.equal(services.kv[0].state, couchbase.PingState.Ok);
  };
  await withSdk(server, work, options);
  assert.is(await server.stop('SIGINT'), 0);
});

test('a wrong password, a missing bucket, flush and other services are refused', () =>
  inProcess(async (server) => {
    const wrong = await errorOf(connectSdk(server, { password: `${LOGIN.password}!` }));
    assert.instance(wrong, couchbase.AuthenticationFailureError);
    await withSdk(server, async (_bucket, _docs, cluster) => {
      const buckets = cluster.buckets();
      assert.instance(await errorOf(buckets.getBucket('other')), couchbase.BucketNotFoundError);
      assert.instance(
        await errorOf(buckets.flushBucket('default')),
        couchbase.BucketNotFlushableError,
      );
      assert.instance(await errorOf(buckets.dropBucket('default')), couchbase.CouchbaseError);
    });
  }));

test('a service and its clients share documents, locks and collections', () =>
  inProcess(
    (server, bucket) =>
      withSdk(server, async (remote) => {
        // After so many others, its id takes two bytes on the wire.
        await bucket.collections().createCollection('late', '_default');
        const [here, there] = [bucket, remote].map((each) => each.collection('late'));
        const { cas } = await here.insert('a', { n: 1 });
        const lock = await there.getAndLock('a', 30);
        assert.is(
          (await errorOf(here.replace('a', 0, { cas, waitIfBusy: false }))).code,
          'DOCUMENT_LOCKED',
        );
        // The bucket's default does not make the server wait: this write must never land.
        const late = await errorOf(there.upsert('a', { n: 9 }, { timeout: 50 }));
        assert.instance(late, couchbase.TimeoutError);
        assert.equal((await there.get('a')).content, { n: 1 });
        const retried = there.upsert('a', { n: 3 });
        await here.replace('a', { n: 2 }, { cas: `${lock.cas}` });
        const written = await retried;
        const read = await here.get('a');
        assert.equal([read.content, read.cas, read.rev], [{ n: 3 }, `${written.cas}`, 3]);
        const { cas: held } = await here.getAndLock('a', 30);
        const error = await errorOf(there.unlock('a', `${BigInt(held) + 1n}`));
        assert.match(JSON.stringify(error.context), 'is locked with another CAS');
      }),
    {},
    { collections: range(130).map((n) => `c${n}`), waitIfBusy: true },
  ));

test("a store's replicas answer replica reads, and count for durability", () =>
  inProcess(
    (server, bucket) =>
      withSdk(server, async (_, docs) => {
        await docs.upsert('a', { n: 1 }, { durabilityLevel: DurabilityLevel.PersistToMajority });
        await docs.upsert('a', { n: 2 }, { durabilityReplicateTo: 1, durabilityPersistTo: 1 });
        const [{ lagRecords, unpersistedRecords }] = bucket.stats().replicas;
        assert.equal([lagRecords, unpersistedRecords], [0, 0]);
        const copies = await docs.getAllReplicas('a');
        const lookups = await docs.lookupInAllReplicas('a', [LookupInSpec.get('n')]);
        const both = ['2 false', '2 true'];
        assert.equal(copies.map((each) => `${each.content.n} ${each.isReplica}`).sort(), both);
        assert.equal(
          lookups.map((each) => `${each.content[0].value} ${each.isReplica}`).sort(),
          both,
        );
        assert.instance(
          await errorOf(docs.getAnyReplica('b')),
          couchbase.DocumentUnretrievableError,
        );
      }),
    {},
    { replicas: [storePath()], vbuckets: 8 },
  ));

test('with its replica down, a store gives the active copy and refuses a durable write', async () => {
  const broken = createServer((socket) => socket.destroy()).listen(0, '127.0.0.1');
  await once(broken, 'listening');
  const replicas = [`settle://127.0.0.1:${broken.address().port}`];
  const work = async ({ port }, docs) => {
    const { token } = await docs.upsert('a', 1);
    const copies = await docs.getAllReplicas('a');
    assert.equal(
      copies.map(({ content, isReplica }) => [content, isReplica]),
      [[1, false]],
    );
    const error = await errorOf(docs.upsert('a', 2, { durabilityLevel: DurabilityLevel.Majority }));
    assert.instance(error, couchbase.DurabilityImpossibleError);
    // What the SDK would poll for five seconds, for durabilityReplicateTo.
    const { partition_id: vbucket, partition_uuid } = token.toJSON();
    const value = Buffer.alloc(8);
    value.writeBigUInt64BE(BigInt(partition_uuid));
    const client = await new WireClient(port).ready();
    const observed = await client.ask(frame(0x91, { vbucket, value }));
    assert.equal(observed.value.subarray(3), Buffer.concat([value, Buffer.alloc(16)]));
  };
  const options = { replicas, replicaSecret: 'secret', vbuckets: 8 };
  const connected = (server) => withSdk(server, (_, docs) => work(server, docs));
  await inProcess(connected, {}, options).finally(() => broken.close());
});

test('a full disk is raised at once with its reason, under the name given to the bucket', () =>
  inProcess(
    async (server, bucket) => {
      storeOf(bucket).health.fail(new DiskFullError('no space left'));
      const cluster = await connectSdk(server);
      const write = cluster.bucket('shop').defaultCollection().upsert('a', 1);
      const error = await errorOf(write).finally(() => cluster.close());
      assert.instance(error, couchbase.TemporaryFailureError);
      assert.is(error.context.context, 'no space left');
    },
    { bucketName: 'shop' },
  ));

test('a scan that meets damage fails, and does not pass for a complete one', async () => {
  const dir = storePath();
  const fill = async (bucket, docs) => {
    await Promise.all(
      range(1000).map((n) => docs.insert(`${1000 + n}`, Buffer.from(`value ${1000 + n}`))),
    );
    await bucket.compact();
  };
  await inStore(dir, fill, { vbuckets: 1 });
  const segment = join(dir, 'segments', '0000-1.seg');
  const bytes = readFileSync(segment);
  assert.ok(bytes.includes('value 1900'), 'the value is stored as it is');
  bytes[bytes.indexOf('value 1900')] ^= 1;
  writeFileSync(segment, bytes);
  const server = await startServerWith({ onLog() {} }, dir);
  const scan = (_, docs) => errorOf(docs.scan(new PrefixScan('1')));
  const error = await withSdk(server, scan).finally(() => server.stop());
  assert.instance(error, couchbase.InternalServerFailureError);
});

test.run();
