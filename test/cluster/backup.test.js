// `settledb cluster backup` and `restore`, and the store's options in a cluster.
import { spawn } from 'node:child_process';
import { once } from 'node:events';
import {
  cpSync,
  existsSync,
  readdirSync,
  readFileSync,
  rmSync,
  statSync,
  writeFileSync,
} from 'node:fs';
import { join } from 'node:path';
import couchbase from 'couchbase';
import * as assert from 'uvu/assert';
import { BIN } from '../support/cli.js';
import { clusterSuite, inCluster, plant, settledb } from '../support/cluster.js';
import { endWithThis, eventually } from '../support/etcd.js';
import { LOGIN_ENV } from '../support/served.js';
import { noise, storePath } from '../support/store.js';
import { assertAll, DURABLY, KEYS, writeAll } from './keys.js';

const { test, etcd, onCluster } = await clusterSuite('cluster backups');
const { LookupInSpec, MutateInSpec } = couchbase;
const ANY_PORTS = ['--port', '0', '--admin-port', '0'];

async function succeeds(run) {
  const outcome = await run;
  assert.is(outcome.code, 0, outcome.stderr);
  return outcome;
}

async function fails(run, message) {
  const { code, stderr } = await run;
  assert.match(stderr, message, stderr);
  assert.not.equal(code, 0);
}

async function describe(docs, key) {
  const { content, cas, expiryTime } = await docs.get(key, { withExpiry: true });
  const xattr = await docs.lookupIn(key, [LookupInSpec.get('meta.by', { xattr: true })]);
  return { content, cas: `${cas}`, expiryTime, by: xattr.content[0].value };
}

onCluster(
  'a backup under writes and a failover restores into a new cluster, with all that came before it',
  { replicas: 2 },
  async (cluster) => {
    const [first] = await Promise.all([cluster.start(), cluster.start()]);
    cluster.imports = [plant('dies-in-a-backup')];
    const [doomed] = await cluster.grow(1);
    const { bucket, docs } = await cluster.connect(first);
    await bucket.collections().createScope('shop');
    await bucket.collections().createCollection('orders', 'shop', { maxExpiry: 86_400 });
    const orders = bucket.scope('shop').collection('orders');
    await writeAll(orders, { qty: 1 }, { expiry: 3600, ...DURABLY });
    for (const key of KEYS) {
      const spec = MutateInSpec.upsert('meta.by', key, { xattr: true, createPath: true });
      await orders.mutateIn(key, [spec], { preserveExpiry: true, ...DURABLY });
    }
    const large = noise(3_000_000);
    await docs.upsert('large', large, DURABLY);
    await docs.upsert('removed', 1, DURABLY);
    await docs.remove('removed', DURABLY);
    const expected = await Promise.all(KEYS.map((key) => describe(orders, key)));

    let [round, isOver] = [0, false];
    await writeAll(docs, round, DURABLY);
    const writing = (async () => {
      // Writes that meet the failover may fail.
      while (!isOver)
        await writeAll(docs, round + 1, DURABLY).then(
          () => round++,
          () => {},
        );
    })();
    await eventually('writes are under way', () => round >= 3);
    const [before, backup] = [round, storePath()];
    const { stderr } = await succeeds(cluster.command('backup', backup)).finally(
      () => (isOver = true),
    );
    await writing;
    assert.is(await doomed.ended, 'SIGKILL');
    assert.match(stderr, `on node ${doomed.id}`);
    assert.ok(round > before);
    await cluster.close();

    await inCluster(etcd, { replicas: 1 }, async (restored) => {
      const dir = storePath();
      const outcome = restored.command('restore', backup, dir, '--replicas', '1', '--json');
      assert.is(JSON.parse((await succeeds(outcome)).stdout).documents, 33);
      await fails(settledb(['serve', first.dir, ...ANY_PORTS, ...restored.flags]), 'belongs to');
      // A node that starts first must wait, and not open the shards empty.
      const newcomer = await restored.start();
      const seed = await restored.start({ dir });
      await restored.settled();
      assert.is(await seed.stop(), 0);
      const copy = await restored.connect(newcomer);
      const copiedOrders = copy.bucket.scope('shop').collection('orders');
      assert.equal(await Promise.all(KEYS.map((key) => describe(copiedOrders, key))), expected);
      for (const key of KEYS) assert.ok((await copy.docs.get(key)).content >= before, key);
      assert.ok(large.equals((await copy.docs.get('large')).content));
      assert.is((await copy.docs.exists('removed')).exists, false);
      const { cas } = await copiedOrders.replace(KEYS[0], 2, { cas: expected[0].cas });
      assert.ok(BigInt(`${cas}`) > BigInt(expected[0].cas));
      const scopes = await copy.bucket.collections().getAllScopes();
      assert.is(scopes.find(({ name }) => name === 'shop').collections[0].maxExpiry, 86_400);
    });
  },
);

onCluster(
  'a backup that is interrupted, partial or damaged is refused',
  { replicas: 0 },
  async (cluster) => {
    await cluster.grow(1);
    await writeAll((await cluster.connect()).docs, 'a value to find');
    const [backup, other, dir] = [storePath(), storePath(), storePath()];
    const restore = (from, to = dir) =>
      cluster.command('restore', from, to, '--cluster', `${cluster.name}.2`);

    const args = [BIN, 'cluster', 'backup', backup, '--etcd', etcd.url, '--cluster', cluster.name];
    const child = spawn(process.execPath, args, { env: LOGIN_ENV });
    endWithThis(child);
    await eventually('it has begun', () => existsSync(join(backup, 'shard-00')));
    child.kill('SIGKILL');
    await once(child, 'close');
    await fails(restore(backup), 'was not finished');
    await succeeds(cluster.command('backup', backup));
    await fails(cluster.command('backup', backup), 'already holds a backup');
    await succeeds(cluster.command('backup', other));
    await fails(cluster.command('restore', backup, dir), 'already has a cluster');
    await fails(restore(backup, cluster.nodes[0].dir), 'is not empty');

    const alter = (file, from, to) => {
      const text = readFileSync(file, 'latin1');
      writeFileSync(file, text.replace(from, to), 'latin1');
    };
    const replaceShard = (shard) => {
      rmSync(shard, { recursive: true });
      cpSync(join(other, 'shard-02'), shard, { recursive: true });
    };
    const logIn = (shard) =>
      join(
        shard,
        readdirSync(shard).find((name) => name.endsWith('.log')),
      );
    for (const [harm, message] of [
      [(shard) => rmSync(shard, { recursive: true }), 'shard-02 is missing'],
      [replaceShard, 'comes from another backup'],
      [
        (shard) => alter(join(shard, '../cluster-backup.json'), '"uid":', '"uid":1'),
        'bad checksum',
      ],
      [(shard) => alter(logIn(shard), 'to find', 'to fine'), /shard-02.*nothing was restored/],
    ]) {
      const copy = storePath();
      cpSync(backup, copy, { recursive: true });
      harm(join(copy, 'shard-02'));
      await fails(restore(copy), message);
    }
    await succeeds(restore(backup));
  },
);

onCluster(
  "a cluster takes the store's options, and a restore keeps its settings",
  { replicas: 0 },
  async (cluster) => {
    const plain = [...cluster.flags];
    const flags = `--max-expiry 3600 --durability-level MajorityAndPersistOnMaster --mode 640
      --cache-bytes 32MiB --max-log-bytes 16MiB --enable-flush`;
    cluster.flags.push(...flags.split(/\s+/));
    const [node] = await cluster.grow(1);
    const { client, docs } = await cluster.connect();
    await writeAll(docs, 0);
    await client.buckets().flushBucket('default');
    await writeAll(docs, 1);
    assert.is((await client.buckets().getBucket('default')).ramQuotaMB, 32);
    for (const file of ['node.json', 'shard-05/manifest-a'])
      assert.is(statSync(join(node.dir, file)).mode & 0o777, 0o640);
    const serve = (...more) => settledb(['serve', storePath(), ...ANY_PORTS, ...plain, ...more]);
    await fails(
      serve('--max-expiry', '60'),
      '--max-expiry 3600, and this node has --max-expiry 60',
    );
    await fails(serve('--vbuckets', '8'), '--vbuckets is for one server');
    const [backup, dir] = [storePath(), storePath()];
    await succeeds(cluster.command('backup', backup));

    await inCluster(etcd, { replicas: 0 }, async (restored) => {
      await succeeds(restored.command('restore', backup, dir, '--max-expiry', '60'));
      await restored.start({ dir });
      const copy = await restored.connect();
      await assertAll(copy.docs, 1);
      await copy.docs.upsert('new', 1);
      const lifeOf = async (key) =>
        (await copy.docs.get(key, { withExpiry: true })).expiryTime - Date.now() / 1000;
      const [old, fresh] = [await lifeOf(KEYS[0]), await lifeOf('new')];
      assert.ok(old > 3000 && old <= 3601 && fresh > 0 && fresh <= 61, `${old} and ${fresh}`);
      const described = await restored.http(restored.nodes[0], '/pools/default/buckets/default');
      assert.is((await described.json()).durabilityMinLevel, 'persistToMajority');
    });
  },
);

test.run();
