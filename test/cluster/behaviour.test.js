// The behaviour suite through the official SDK against three nodes, and what only a cluster has.
import couchbase from 'couchbase';
import * as settledb from 'settledb';
import { suite } from 'uvu';
import * as assert from 'uvu/assert';
import { compareAtRandom } from '../server/behaviour/random-calls.js';
import { runBehaviour } from '../server/behaviour/suite.js';
import { Cluster, collectMaps, keyIn, SHARDS, vbucketOf } from '../support/cluster.js';
import { eventually, startEtcd } from '../support/etcd.js';
import { withStack } from '../support/served.js';
import { inNewStore, range } from '../support/store.js';
import { frame, hex, WireClient } from '../support/wire-client.js';

const etcd = await startEtcd();
const cluster = new Cluster(etcd, { replicas: 2, flags: ['--enable-flush'] });
const nodes = await cluster.grow(3);
const { client, bucket, docs } = await cluster.connect();

runBehaviour('behaviour, in a cluster', {
  sdk: couchbase,
  bucket,
  differs: (_, { served }) => served,
  isCluster: true,
});

const each = suite('a cluster as one bucket');
const test = (name, body) => each(name, () => body().catch(withStack));
const json = async (node, path, init) => (await cluster.http(node, path, init)).json();
const BUCKET = '/pools/default/buckets/default';

test('random calls have the same outcomes as on an embedded store', () =>
  inNewStore((own) =>
    compareAtRandom(
      [
        { sdk: settledb, bucket: own },
        { sdk: couchbase, bucket },
      ],
      4,
      400,
    ),
  ));

test('each copy answers replica reads and the older durability options for itself', async () => {
  const copies = [
    [7, false],
    [7, true],
    [7, true],
  ];
  const activeFirst = (a, b) => a.isReplica - b.isReplica;
  await Promise.all(
    SHARDS.map(async (shard) => {
      const key = keyIn(shard, 'copies');
      await docs.upsert(key, { n: 7 }, { durabilityPersistTo: 3, durabilityReplicateTo: 2 });
      const got = await docs.getAllReplicas(key);
      assert.equal(
        got.sort(activeFirst).map(({ content, isReplica }) => [content.n, isReplica]),
        copies,
      );
      const looked = await docs.lookupInAllReplicas(key, [couchbase.LookupInSpec.get('n')]);
      assert.equal(
        looked.sort(activeFirst).map(({ content, isReplica }) => [content[0].value, isReplica]),
        copies,
      );
    }),
  );
});

test('one node has a key, and the others answer with the map that names it', async () => {
  const key = keyIn(5, 'routed');
  await docs.upsert(key, 1);
  const replies = [];
  for (const { ports } of nodes) {
    const wire = await new WireClient(ports[0]).ready();
    replies.push({
      port: ports[0],
      ...(await wire.ask(frame(0x00, { key, vbucket: vbucketOf(key) }))),
    });
    // The same place in another shard's store.
    assert.is(await wire.statusOf(frame(0x00, { key, vbucket: vbucketOf(key) + 64 })), 0x07);
    assert.is(await wire.statusOf(frame(0x00, { key, vbucket: 1024 })), 0x07);
    wire.socket.destroy();
  }
  const [owner, ...others] = replies.sort((a, b) => a.status - b.status);
  assert.equal(
    replies.map(({ status }) => status),
    [0, 7, 7],
  );
  for (const { value } of others) {
    const { nodesExt, vBucketServerMap } = JSON.parse(value);
    assert.is(nodesExt[vBucketServerMap.vBucketMap[vbucketOf(key)][0]].services.kv, owner.port);
  }
});

test('collections made through all nodes at once get ids of their own, the same everywhere', async () => {
  const create = (node, name) =>
    cluster.http(node, `${BUCKET}/scopes/_default/collections`, {
      method: 'POST',
      body: `name=${name}`,
    });
  const made = await Promise.all(range(9).map((n) => create(nodes[n % 3], `race-${n % 6}`)));
  assert.equal(made.map(({ status }) => status).sort(), [...Array(6).fill(200), 400, 400, 400]);
  const [manifest, ...rest] = await Promise.all(
    nodes.map((node) => json(node, `${BUCKET}/scopes`)),
  );
  assert.equal(rest, [manifest, manifest]);
  const ids = manifest.scopes[0].collections.map(({ uid }) => uid);
  assert.is(new Set(ids).size, ids.length);
  await Promise.all(
    SHARDS.map((shard) => bucket.collection('race-5').insert(keyIn(shard, 'raced'), shard)),
  );
});

test('a flush through one node empties every copy, which the bucket and the metrics count', async () => {
  const itemCount = async () => (await json(nodes[1], BUCKET)).basicStats.itemCount;
  const counted = async (copy) => {
    const pages = await Promise.all(
      nodes.map(async (node) => (await cluster.http(node, '/metrics')).text()),
    );
    const samples = pages
      .join('')
      .matchAll(new RegExp(`^settledb_documents\\{shard="\\d+",copy="${copy}".* (\\d+)$`, 'gm'));
    return [...samples].reduce((sum, [, count]) => sum + Number(count), 0);
  };
  assert.ok((await itemCount()) > 300);
  await client.buckets().flushBucket('default');
  assert.equal([await itemCount(), await counted('active'), await counted('replica')], [0, 0, 0]);
  await Promise.all(range(100).map((n) => docs.insert(`after-${n}`, n)));
  assert.equal([await itemCount(), await counted('active')], [100, 100]);
  await eventually('the replicas count them', async () => (await counted('replica')) === 200);
});

test('every node lists them all, and is healthy', async () => {
  const hosts = nodes.map(({ ports }) => `127.0.0.1:${ports[1]}`);
  for (const [place, node] of nodes.entries()) {
    const listed = (await json(node, '/pools/nodes')).nodes;
    assert.equal(
      listed.map(({ configuredHostname }) => configuredHostname).sort(),
      hosts.toSorted(),
    );
    assert.equal(
      listed.filter(({ thisNode }) => thisNode).map(({ hostname }) => hostname),
      [hosts[place]],
    );
    assert.equal(await json(node, '/health'), { status: 'ok' });
  }
  assert.is((await client.buckets().getBucket('default')).numReplicas, 2);
  const metrics = await (await cluster.http(nodes[0], '/metrics')).text();
  assert.match(metrics, '\nsettledb_cluster_shards{state="ok"} 16\n');
  const names = [...metrics.matchAll(/^# TYPE (\S+)/gm)].map(([, name]) => name);
  assert.is(new Set(names).size, names.length);
});

test('a client that has asked for it is sent the map without a node that has left', async () => {
  const wire = await new WireClient(nodes[0].ports[0]).ready(hex('000c 000d'));
  const pushed = collectMaps(wire);
  await nodes[2].stop();
  await eventually('the map has two nodes', () => pushed().at(-1)?.nodesExt.length === 2);
  wire.socket.destroy();
  assert.equal(await json(nodes[0], '/health'), { status: 'degraded' });
});

each.after(async () => {
  await cluster.close();
  await etcd.stop();
});

each.run();
