// What `settledb serve --etcd` refuses, `settledb cluster status`, and TLS.
import { cpSync, existsSync, readFileSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import couchbase from 'couchbase';
import * as assert from 'uvu/assert';
import { Credentials } from '../../dist/engine/server/credentials.js';
import { certificateFiles } from '../support/certificate.js';
import { clusterSuite, keyIn, plant, settledb } from '../support/cluster.js';
import { eventually, freePort } from '../support/etcd.js';
import { LOGIN, LOGIN_ENV } from '../support/served.js';
import { folderContents, inStore, storePath, tempFolder } from '../support/store.js';
import { DURABLY, writeAll } from './keys.js';

const { test, etcd, onCluster } = await clusterSuite('cluster commands');

async function assertRefused(dir, flags, code, message, env) {
  const outcome = await settledb(['serve', dir, '--port', '0', '--admin-port', '0', ...flags], env);
  assert.match(outcome.stderr, message, outcome.stderr);
  assert.equal([outcome.code, outcome.stdout, outcome.stderr.split('\n').length], [code, '', 2]);
}

const statusOf = ({ name }, flags = [], env) =>
  settledb(['cluster', 'status', '--etcd', etcd.url, '--cluster', name, ...flags], env);
const keysOf = ({ name }) => ({ key: `/settledb/${name}/`, range_end: `/settledb/${name}0` });

onCluster(
  'a node that does not fit the cluster is refused, and its folder left as it was',
  {},
  async (cluster) => {
    const [node] = await cluster.grow(1, 'degraded');
    const { flags } = cluster;
    const [unused, clone, plain, foreign] = [storePath(), storePath(), storePath(), tempFolder()];
    cpSync(node.dir, clone, { recursive: true });
    const nowhere = `http://127.0.0.1:${await freePort()}`;
    // These two take their time, since what they wait for could still come.
    const slow = Promise.all([
      assertRefused(clone, flags, 1, `node ${node.id} is running already`),
      assertRefused(unused, ['--etcd', nowhere], 1, /etcd at .*ECONNREFUSED/),
    ]);
    await assertRefused(unused, ['--replicas', '1'], 2, '--replicas needs --etcd');
    await assertRefused(unused, ['--etcd', '127.0.0.1:2379'], 2, "etcd's address");
    await assertRefused(unused, [...flags, '--cluster', 'a/b'], 2, "the cluster's name");
    await assertRefused(unused, [...flags, '--advertise-host', '0.0.0.0'], 2, '--advertise-host');
    await assertRefused(
      unused,
      [...flags, '--replicas', '2', '--bucket', 'other'],
      2,
      '--replicas 1, and this node has --replicas 2; and with --bucket default, and this node has --bucket other',
    );
    await assertRefused(storePath(), flags, 1, 'another SETTLEDB_USERNAME or SETTLEDB_PASSWORD', {
      ...LOGIN_ENV,
      SETTLEDB_PASSWORD: 'another password',
    });
    await assertRefused(node.dir, flags, 1, 'is in use');
    await slow;
    assert.not(existsSync(unused));
    assert.is(await node.stop(), 0);

    await inStore(plain, (_, docs) => docs.insert('a', 1));
    writeFileSync(join(foreign, 'notes.txt'), 'mine');
    const identity = JSON.parse(readFileSync(join(clone, 'node.json'), 'utf8'));
    writeFileSync(join(clone, 'node.json'), JSON.stringify({ ...identity, format: 3 }));
    for (const [dir, given, message] of [
      [plain, flags, 'holds a store of its own'],
      [foreign, flags, 'is not empty'],
      [clone, flags, 'has format 3'],
      [node.dir, [...flags, '--cluster', 'other'], `belongs to the cluster "${cluster.name}"`],
      [node.dir, [], 'is not a settledb store'],
    ]) {
      const before = folderContents(dir);
      await assertRefused(dir, given, 1, message);
      assert.equal(folderContents(dir), before);
    }
    assert.match((await statusOf({ name: 'other' })).stderr, 'etcd has no cluster "other"');
    await etcd.call('kv/put', { key: `/settledb/${cluster.name}/settings`, value: '{"format":3}' });
    await assertRefused(unused, flags, 1, 'the cluster in etcd has format 3');
  },
);

onCluster(
  'a node stops if etcd loses the cluster, and its shards can be read out',
  {},
  async (cluster) => {
    const [node] = await cluster.grow(1, 'degraded');
    const key = keyIn(3, 'kept');
    await (await cluster.connect()).docs.upsert(key, { n: 1 });
    await etcd.call('kv/deleterange', keysOf(cluster));
    assert.is(await node.ended, 1);
    assert.match(cluster.log.at(-1), 'etcd no longer has this cluster');
    await assertRefused(node.dir, cluster.flags, 1, 'that this etcd does not have');
    const [shard, rescued] = [join(node.dir, 'shard-03'), storePath()];
    const lines = join(tempFolder(), 'shard.jsonl');
    for (const args of [
      ['promote', shard],
      ['export', shard, lines],
      ['import', rescued, lines],
    ]) {
      assert.is((await settledb(args)).code, 0);
    }
    assert.equal(JSON.parse((await settledb(['get', rescued, key])).stdout), { n: 1 });
  },
);

onCluster('status gives the shares and the lag, and etcd has no secret', {}, async (cluster) => {
  const [first, second] = await cluster.grow(2);
  const { docs } = await cluster.connect();
  await writeAll(docs, 1, DURABLY);
  const { stdout } = await statusOf(cluster);
  assert.match(stdout, /^state +ok$/m);
  for (const { id, ports } of [first, second]) {
    assert.match(stdout, new RegExp(`^  ${id} +127.0.0.1:${ports[0]} +up +512 +512 +8 +0$`, 'm'));
  }
  assert.match(stdout, /^ +1 +64-127 +ok /m);
  const anonymous = await statusOf(cluster, ['--json'], {});
  assert.match(anonymous.stderr, 'set SETTLEDB_USERNAME');
  const { nodes, shards } = JSON.parse(anonymous.stdout);
  assert.equal(shards[1].vbuckets, { first: 64, last: 127 });
  assert.equal(
    nodes.map(({ lagRecords }) => lagRecords),
    [undefined, undefined],
  );

  const key = keyIn(
    shards.findIndex(({ active }) => active === first.id),
    'lagging',
  );
  second.child.kill('SIGSTOP');
  for (const count of [1, 2, 3]) await docs.upsert(key, count);
  // Not by the command, which on a busy machine takes longer to start than the paused node's lease lasts.
  const credentials = new Credentials(LOGIN.username, LOGIN.password);
  const lagging = await cluster.status({ credentials, report() {} });
  second.child.kill('SIGCONT');
  assert.is(lagging.nodes.find(({ id }) => id === second.id).lagRecords, 3);

  const stored = (await etcd.call('kv/range', keysOf(cluster))).kvs
    .map(({ value }) => Buffer.from(value, 'base64'))
    .join();
  assert.match(stored, first.id);
  for (const secret of [LOGIN.password, LOGIN.username, /[\da-f]{32}/])
    assert.not.match(stored, secret);
});

onCluster(
  'of nodes that start together with different logins, one stays',
  { imports: [plant('own-password')] },
  async (cluster) => {
    await Promise.allSettled([cluster.start(), cluster.start()]);
    assert.is(cluster.nodes.length, 1);
    assert.match(cluster.log.join('\n'), 'another SETTLEDB_USERNAME or SETTLEDB_PASSWORD');
    await cluster.settled('degraded');
  },
);

const [cert, key] = certificateFiles();
onCluster(
  'under TLS, clients and nodes check the certificate',
  { flags: ['--tls-cert', cert, '--tls-key', key] },
  async (cluster) => {
    const [node] = await cluster.grow(2);
    const { docs } = await cluster.connect(node, { security: { trustStorePath: cert } });
    await docs.upsert('a', 1, { durabilityLevel: couchbase.DurabilityLevel.PersistToMajority });
    await eventually(
      'both copies answer',
      async () => (await docs.getAllReplicas('a')).length === 2,
    );
    assert.is((await statusOf(cluster, ['--tls-ca', cert])).stderr, '');
    assert.match((await statusOf(cluster)).stderr, /did not report: self.signed certificate/);
    await assertRefused(
      storePath(),
      cluster.flags.slice(0, -4),
      2,
      'with TLS, and this node has no TLS',
    );
    const [otherCert] = certificateFiles();
    await assertRefused(
      storePath(),
      [...cluster.flags, '--tls-ca', otherCert],
      1,
      "would not accept this one's certificate",
    );
  },
);

test.run();
