// Nodes that cannot renew their leases: paused ones, and those whose etcd is down.
import { setTimeout as sleep } from 'node:timers/promises';
import couchbase from 'couchbase';
import * as assert from 'uvu/assert';
import { LEASE_MS } from '../../dist/engine/cluster/lease.js';
import { clusterSuite, collectMaps, inCluster, plant, vbucketOf } from '../support/cluster.js';
import { eventually, startEtcdMembers } from '../support/etcd.js';
import { range } from '../support/store.js';
import { frame, hex, upsert, WireClient } from '../support/wire-client.js';
import { assertAll, DURABLY, KEYS, writeAll } from './keys.js';

const { test, etcd, onCluster } = await clusterSuite('cluster leases');

onCluster(
  'a node that was paused and replaced answers nothing from its old copy',
  {},
  async (cluster) => {
    const [paused, other] = await cluster.grow(2);
    const { docs } = await cluster.connect(other);
    const key =
      KEYS[(await cluster.status()).shards.findIndex(({ active }) => active === paused.id)];
    const fields = { key, vbucket: vbucketOf(key) };
    await docs.upsert(key, 'old', DURABLY);
    const listener = await new WireClient(other.ports[0]).ready(hex('000c 000d'));
    const pushed = collectMaps(listener);
    const [reader, writer] = await Promise.all(
      range(2).map(() => new WireClient(paused.ports[0]).ready()),
    );
    paused.child.kill('SIGSTOP');
    await cluster.reaches('it is replaced', ({ nodes }) => nodes.length === 1);
    await docs.upsert(key, 'new');
    // Straight from one active copy to the next, or a replica read could be left with nobody to ask.
    assert.ok(pushed().length > 0);
    assert.not(
      pushed().some(({ vBucketServerMap }) =>
        vBucketServerMap.vBucketMap.some(([active]) => active === -1),
      ),
    );
    reader.send(frame(0x00, fields));
    writer.send(upsert(key, '"lost"', fields));
    paused.child.kill('SIGCONT');
    assert.equal([(await reader.next()).status, (await writer.next()).status], [0x86, 0x86]);
    for (const { socket } of [listener, reader, writer]) socket.destroy();
    await cluster.settled();
    assert.is((await docs.get(key)).content, 'new');
  },
);

onCluster(
  'a write that is carried out as the lease lapses is not acknowledged',
  { replicas: 0, imports: [plant('stalls-in-a-write')] },
  async (cluster) => {
    const [node] = await cluster.grow(1);
    const wire = await new WireClient(node.ports[0]).ready();
    const write = (key) => wire.ask(upsert(key, '1', { vbucket: vbucketOf(key) }));
    assert.is((await write('plain')).status, 0);
    assert.is(await write('stall'), 'closed');
  },
);

onCluster('a node that is stopped without etcd exits with 1', {}, async (cluster) => {
  const [node] = await cluster.grow(2);
  await etcd.stop();
  const code = await node.stop().finally(etcd.start);
  assert.is(code, 1);
  assert.match(cluster.log.join('\n'), /no other node could take over (shard \d+[,:] ){16}keep /);
});

onCluster('without etcd the nodes stop serving, and with it they go on', {}, async (cluster) => {
  const nodes = await cluster.grow(2);
  const { docs } = await cluster.connect();
  await writeAll(docs, 'before', DURABLY);
  await etcd.stop();
  try {
    for (const node of nodes) {
      await eventually(
        'it has stopped',
        async () => (await cluster.http(node, '/health')).status === 503,
      );
      assert.equal(await (await cluster.http(node, '/health')).json(), { status: 'no-lease' });
    }
    const outcome = await docs.get(KEYS[0], { timeout: 200 }).catch((error) => error);
    assert.instance(outcome, couchbase.UnambiguousTimeoutError);
    const change = await cluster.http(nodes[0], '/pools/default/buckets/default/scopes', {
      method: 'POST',
      body: 'name=a',
    });
    assert.is(change.status, 503);
  } finally {
    await etcd.start();
  }
  await assertAll(docs, 'before');
  await cluster.settled();
  await writeAll(docs, 'after', DURABLY);
});

for (const paused of ['etcd', 'every node']) {
  onCluster(
    `a client goes on after ${paused} was paused until the leases ran out`,
    {},
    async (cluster) => {
      const nodes = await cluster.grow(2);
      const { docs } = await cluster.connect();
      await writeAll(docs, 'before', DURABLY);
      const listeners = await Promise.all(
        nodes.map(({ ports }) => new WireClient(ports[0]).ready(hex('000c 000d'))),
      );
      const pushed = listeners.map(collectMaps);
      const owners = paused === 'etcd' ? [etcd] : nodes;
      for (const { child } of owners) child.kill('SIGSTOP');
      await sleep(LEASE_MS + 1000);
      for (const { child } of owners) child.kill('SIGCONT');
      await eventually('each has pushed a map with both', () =>
        pushed.every((maps) => maps().at(-1)?.nodesExt.length === 2),
      );
      for (const { socket } of listeners) socket.destroy();
      for (const { nodesExt } of pushed.flatMap((maps) => maps()))
        assert.ok(
          nodesExt.some(({ thisNode }) => thisNode),
          JSON.stringify(nodesExt),
        );
      await cluster.settled();
      await assertAll(docs, 'before');
      await writeAll(docs, 'after', DURABLY);
    },
  );
}

test('a node goes on with another member of etcd when the leader dies', async () => {
  const members = await startEtcdMembers(3);
  const statuses = await Promise.all(members.map((member) => member.call('maintenance/status')));
  const leader = members[statuses.findIndex(({ leader: id, header }) => id === header.member_id)];
  const url = [...new Set([leader, ...members])].map((member) => member.url).join();
  await inCluster({ url }, {}, async (cluster) => {
    await cluster.grow(1, 'degraded');
    const { docs } = await cluster.connect();
    await writeAll(docs, 'before');
    await leader.stop();
    await cluster.grow(1);
    await assertAll(docs, 'before');
    await writeAll(docs, 'after', DURABLY);
  }).finally(() => Promise.all(members.map((member) => member.stop())));
});

onCluster(
  'one copy of three is not promoted, and still answers replica reads',
  { replicas: 2 },
  async (cluster) => {
    const [survivor, ...lost] = await cluster.grow(3);
    const { docs } = await cluster.connect(survivor);
    await writeAll(docs, 'kept', { durabilityReplicateTo: 2 });
    await Promise.all(lost.map((node) => node.stop('SIGKILL')));
    const { shards } = await cluster.reaches(
      'both leases have ended',
      ({ nodes }) => nodes.filter(({ state }) => state === 'up').length === 1,
    );
    assert.ok(shards.some(({ state }) => state === 'unavailable'));
    for (const key of KEYS) assert.is((await docs.getAnyReplica(key)).content, 'kept');
    await cluster.start(lost[0]);
    await cluster.settled('degraded');
    await assertAll(docs, 'kept');
  },
);

test.run();
