// Folders and etcd that have gone back to an earlier state, by a restore or a power cut.
import { cpSync, existsSync, readdirSync, readFileSync, rmSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import couchbase from 'couchbase';
import * as assert from 'uvu/assert';
import { clusterSuite, plant, SHARDS } from '../support/cluster.js';
import { eventually, restoreFolder, whilePaused } from '../support/etcd.js';
import { storePath } from '../support/store.js';
import { assertAll, DURABLY, KEYS, writeAll } from './keys.js';

const { test, etcd, onCluster } = await clusterSuite('cluster restores');

/** Copies the node's folder, and gives a function that puts the copy back. */
function backUp(node) {
  const backup = storePath();
  whilePaused([node], () => cpSync(node.dir, backup, { recursive: true }));
  return () => restoreFolder(backup, node.dir);
}

const stopAll = ({ nodes }) => Promise.all(nodes.map((node) => node.stop()));
const logOf = ({ log }) => log.join('\n');

async function shardRecords({ name }) {
  const key = `/settledb/${name}/shards`;
  const { kvs } = await etcd.call('kv/range', { key: `${key}/`, range_end: `${key}0` });
  return kvs.map(({ value }) => JSON.parse(atob(value)));
}

/** Once the node that runs has planned without the others, and no shard is being opened. */
async function plannedAlone(cluster) {
  const [{ id }] = cluster.nodes;
  await eventually('it has planned alone', async () =>
    (await shardRecords(cluster)).every(({ wanted }) => `${wanted}` === id),
  );
  return cluster.reaches('no shard is opening', ({ shards }) =>
    shards.every(({ state }) => state !== 'opening'),
  );
}

for (const [end, endAll] of [
  ['stopped', stopAll],
  ['killed', (cluster) => cluster.kill()],
]) {
  onCluster(
    `a restored folder waits for the other node, after both were ${end}`,
    {},
    async (cluster) => {
      const [restored, other] = await cluster.grow(2);
      const restore = backUp(restored);
      await writeAll((await cluster.connect()).docs, 'kept', DURABLY);
      await endAll(cluster);
      restore();

      await cluster.start(restored);
      const { shards } = await plannedAlone(cluster);
      await cluster.start(other);
      await cluster.settled();
      await assertAll((await cluster.connect()).docs, 'kept');
      // A node that stops well ahead of the other is no longer a member of that one's shards.
      const awaitedBy = ({ active, replicas }) =>
        end === 'killed' || [active, ...replicas].includes(other.id) ? [other.id] : [];
      assert.equal(
        shards.map(({ waitsFor }) => waitsFor),
        shards.map((shard) => ({ count: 1, nodes: awaitedBy(shard) })),
      );
      assert.match(logOf(cluster), 'may lack acknowledged writes');

      await cluster.kill(cluster.nodes.filter(({ id }) => id === other.id));
      await cluster.settled('degraded');
      await assertAll((await cluster.connect()).docs, 'kept');
    },
  );
}

onCluster(
  'a node stops if its folder is restored while it runs',
  { replicas: 0 },
  async (cluster) => {
    const [node] = await cluster.grow(1);
    const { docs } = await cluster.connect();
    const restore = backUp(node);
    await writeAll(docs, 'lost', DURABLY);
    whilePaused([node], restore);
    const options = { durabilityLevel: couchbase.DurabilityLevel.PersistToMajority, timeout: 2000 };
    assert.instance(await docs.upsert(KEYS[0], 'never', options).catch((error) => error), Error);
    assert.is(await node.ended, 1);
    assert.match(cluster.log.at(-1), 'was moved, deleted or replaced');
  },
);

onCluster('one node of a cluster that was stopped in order opens alone', {}, async (cluster) => {
  const [first] = await cluster.grow(2);
  await writeAll((await cluster.connect()).docs, 'kept', DURABLY);
  await stopAll(cluster);
  await cluster.start(first);
  await assertAll((await cluster.connect()).docs, 'kept');
});

onCluster(
  'a former member opens the shards that were closed with no write since, and the rest by force',
  {},
  async (cluster) => {
    const [former, last] = await cluster.grow(2);
    const { docs } = await cluster.connect(last);
    await writeAll(docs, 'kept', { durabilityPersistTo: 2 });
    await former.stop();
    await cluster.settled('degraded');
    await docs.upsert(KEYS[5], 'given up');
    await last.stop();

    await cluster.start(former);
    const { shards } = await plannedAlone(cluster);
    assert.equal(
      shards.filter(({ state }) => state === 'unavailable').map(({ shard }) => shard),
      [5],
    );
    assert.match(
      (await cluster.command('force-open')).stdout,
      /^Shard 5 is open on node \w+\. It may have lost 1 of /m,
    );
    await assertAll((await cluster.connect()).docs, 'kept');
  },
);

onCluster('no shard is left to a copy that has been removed', { replicas: 0 }, async (cluster) => {
  const [first] = await cluster.grow(1);
  await writeAll((await cluster.connect()).docs, 'kept', DURABLY);
  await first.stop();
  await cluster.start(first);
  const [second] = await cluster.grow(1);
  const held = () => readdirSync(first.dir).filter((name) => name.startsWith('shard-'));
  await eventually('half of the copies are removed', () => held().length === 8);
  await cluster.kill([second]);

  const { code, stdout, stderr } = await cluster.command('force-open');
  assert.equal([code, stdout], [1, '']);
  assert.match(stderr, /a usable copy of (shard \d+(, |\n)){8}$/);
  await cluster.start(second);
  await cluster.settled();
  await assertAll((await cluster.connect()).docs, 'kept');
});

onCluster(
  'an only copy that is restored opens by force, and a missing one never',
  { replicas: 0 },
  async (cluster) => {
    const [node] = await cluster.grow(1);
    const { docs } = await cluster.connect();
    await writeAll(docs, 'old', DURABLY);
    const restore = backUp(node);
    await docs.upsert(KEYS[1], 'new', DURABLY);
    assert.is((await cluster.command('force-open')).stdout, 'No shard is unavailable.\n');
    await node.stop();
    restore();
    rmSync(join(node.dir, 'shard-03'), { recursive: true });

    await cluster.start(node);
    const unavailable = async () =>
      (
        await cluster.reaches('no shard is opening', ({ shards }) =>
          shards.every(({ state }) => state !== 'opening'),
        )
      ).shards
        .filter(({ state }) => state === 'unavailable')
        .map(({ shard, behind }) => [shard, behind]);
    assert.equal(await unavailable(), [
      [1, [node.id]],
      [3, [node.id]],
    ]);
    assert.match(logOf(cluster), /shard 1, shard 3: this node's copy .* restore from a backup/);
    const loss = '1 of the 2 records that it is known to have had, and any later writes';
    const risk = `Shard 1 can open from node ${node.id}. It may lose ${loss} that no running copy has.\n`;
    assert.is((await cluster.command('force-open', '--dry-run')).stdout, risk);
    assert.is((await unavailable()).length, 2);
    const { code, stdout, stderr } = await cluster.command('force-open');
    assert.is(code, 1);
    assert.match(stdout, `${risk}Shard 1 is open on node ${node.id}. It may have lost ${loss}`);
    assert.match(stderr, 'a usable copy of shard 3');
    assert.equal(await unavailable(), [[3, [node.id]]]);
    assert.is((await docs.get(KEYS[1])).content, 'old');
  },
);

onCluster(
  'force-open goes on without a node, and what only that one had stays set aside',
  {},
  async (cluster) => {
    const [survivor, lost] = await cluster.grow(2);
    const { docs } = await cluster.connect();
    await writeAll(docs, 'kept', DURABLY);
    const restore = backUp(survivor);
    await writeAll(docs, 'given up', DURABLY);
    await cluster.kill();
    restore();
    await cluster.start(survivor);
    assert.is((await cluster.status()).state, 'unavailable');
    const form = { method: 'POST', body: 'name=early' };
    const change = await cluster.http(survivor, '/pools/default/buckets/default/scopes', form);
    assert.is(change.status, 503);
    const { code, stdout } = await cluster.command('force-open');
    assert.is(code, 0);
    for (const stage of [
      `can open from node ${survivor.id}, without node ${lost.id}`,
      'is open on',
    ]) {
      const line = new RegExp(
        `^Shard \\d+ ${stage}.* writes that only node ${lost.id} had.$`,
        'gm',
      );
      assert.is(stdout.match(line)?.length, 16, stdout);
    }
    await assertAll((await cluster.connect()).docs, 'kept');

    const returned = await cluster.start(lost);
    await cluster.settled();
    await cluster.grow(1);
    await eventually('a copy is dropped', () => logOf(cluster).includes(`are now in ${lost.dir}`));
    await returned.stop('SIGKILL');
    const setAside = readdirSync(lost.dir, { recursive: true })
      .filter((name) => name.endsWith('.jsonl'))
      .map((name) => JSON.parse(readFileSync(join(lost.dir, name), 'utf8')));
    assert.equal(
      setAside.map(({ key, text }) => [key, text]).sort(),
      KEYS.map((key) => [key, 'given up']).sort(),
    );
  },
);

async function assertNoStart(cluster, node, message) {
  assert.instance(await cluster.start(node).catch((error) => error), Error, 'the node has started');
  assert.match(cluster.log.at(-1), message);
}

onCluster(
  'nodes refuse an etcd that has forgotten a collection, until it is repaired',
  {},
  async (cluster) => {
    const nodes = await cluster.grow(2);
    const { bucket } = await cluster.connect();
    const restoreEtcd = etcd.backUp();
    await bucket.collections().createCollection('secrets', '_default');
    await writeAll(bucket.collection('secrets'), 'secret', DURABLY);
    await cluster.kill();
    await restoreEtcd();
    await assertNoStart(cluster, nodes[0], /etcd is older than .* settledb cluster repair/);

    assert.match((await cluster.command('repair', nodes[0].dir)).stdout, `node ${nodes[1].id} at`);
    await assertNoStart(cluster, nodes[0], `on the folder of node ${nodes[1].id}`);
    assert.match((await cluster.command('repair', nodes[1].dir)).stdout, 'start the nodes');
    await Promise.all(nodes.map((node) => cluster.start(node)));
    await cluster.settled();
    await bucket.collections().createCollection('public', '_default');
    const outcome = await bucket
      .collection('public')
      .get(KEYS[0])
      .catch((error) => error);
    assert.instance(outcome, couchbase.DocumentNotFoundError);
    await assertAll(bucket.collection('secrets'), 'secret');
  },
);

onCluster(
  'a running node stops when etcd goes back, and a repair finds the shards that have moved',
  { replicas: 0 },
  async (cluster) => {
    const [first] = await cluster.grow(1);
    const restoreEtcd = etcd.backUp();
    const [second] = await cluster.grow(1);
    assert.is(await first.stop(), 0);
    const { docs } = await cluster.connect(second);
    await writeAll(docs, 'kept', DURABLY);
    await restoreEtcd();
    await eventually('the node has stopped', () => cluster.nodes.length === 0);
    assert.is(await second.ended, 1);
    assert.match(cluster.log.at(-1), 'etcd has gone back');
    await assertNoStart(cluster, second, 'etcd is older than');

    const damaged = storePath();
    cpSync(second.dir, damaged, { recursive: true });
    for (const name of ['manifest-a', 'manifest-b'])
      writeFileSync(join(damaged, 'shard-02', name), 'damaged');
    assert.match((await cluster.command('repair', damaged)).stderr, 'shard-02 cannot be opened');
    assert.match(
      (await cluster.command('repair', storePath())).stderr,
      'is not the folder of a node',
    );
    assert.match(
      (await cluster.command('repair', second.dir, '--without', 'abc')).stderr,
      `awaited are ${first.id}`,
    );
    assert.is((await cluster.command('repair', second.dir, '--without', first.id)).code, 0);
    await cluster.start(second);
    // The client must take maps from an etcd whose revisions are below those that it has seen.
    await cluster.grow(1);
    await assertAll(docs, 'kept');
  },
);

onCluster(
  'a running node stops when a shard goes back in an etcd whose revision has gone on',
  { replicas: 0 },
  async (cluster) => {
    const [first] = await cluster.grow(1);
    await first.stop();
    const node = await cluster.start(first);
    await cluster.settled();
    const restoreEtcd = etcd.backUp();
    await (await cluster.connect()).docs.upsert(KEYS[0], 'moves the mark');
    await eventually(
      'the mark has moved',
      async () => (await shardRecords(cluster))[0].mark.records,
    );
    // A change to collections, even one that fails, has the node read etcd.
    await cluster.http(node, '/pools/default/buckets/default/scopes/none', { method: 'DELETE' });
    node.child.kill('SIGSTOP');
    await restoreEtcd();
    for (const shard of SHARDS) await etcd.call('kv/put', { key: `/other/${shard}`, value: '' });
    node.child.kill('SIGCONT');
    await eventually('the node has stopped', () => cluster.nodes.length === 0);
    assert.match(cluster.log.at(-1), 'etcd has gone back');
  },
);

onCluster(
  'after a power cut on every node, the replicas alone have each MajorityAndPersistOnMaster write',
  { replicas: 2, imports: [plant('slow-syncs')] },
  async (cluster) => {
    const [late, ...early] = await cluster.grow(3);
    const { docs } = await cluster.connect();
    const { shards } = await cluster.status();
    const keys = KEYS.filter((_, shard) => shards[shard].active === late.id);
    const write = (value, durabilityLevel) =>
      Promise.all(keys.map((key) => docs.upsert(key, value, { durabilityLevel })));
    await write('old', couchbase.DurabilityLevel.PersistToMajority);
    for (const { child } of early) child.kill('SIGUSR2');
    await eventually(
      'both have heard',
      () => logOf(cluster).match(/syncs are slow/g)?.length === 2,
    );
    await write('kept', couchbase.DurabilityLevel.MajorityAndPersistOnMaster);
    await cluster.kill();
    for (const { dir } of early) {
      // A log that has been checkpointed is gone, and stays so.
      const filter = (_, to) => existsSync(to);
      cpSync(`${dir}.synced`, dir, { recursive: true, filter });
    }

    await Promise.all(early.map((node) => cluster.start(node)));
    const { docs: later } = await cluster.connect();
    for (const key of keys) assert.is((await later.get(key)).content, 'kept');
  },
);

test.run();
