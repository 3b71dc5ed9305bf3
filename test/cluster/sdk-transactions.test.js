// The official SDK's transactions on three nodes, one of which dies.
import { join } from 'node:path';
import couchbase from 'couchbase';
import * as assert from 'uvu/assert';
import { isProvisional, Mark } from '../../dist/format/record.js';
import { clusterSuite, keyIn, plant, SHARDS } from '../support/cluster.js';
import { layoutOf } from '../support/damage.js';
import { eventually } from '../support/etcd.js';
import { range } from '../support/store.js';
import { Bank, plainReader, quickCleanUp } from '../support/transfers.js';

const { DurabilityLevel, MutateInSpec } = couchbase;
const { test, onCluster } = await clusterSuite("the SDK's transactions on a cluster");

onCluster(
  'concurrent transfers keep their total through a failover, and what was staged before it commits',
  { replicas: 2, imports: [`${plant('slow-links')}?5`] },
  async (cluster) => {
    const [first, victim] = await cluster.grow(3);
    const options = {
      ...quickCleanUp(4000),
      timeouts: { kvTimeout: 2500, kvDurableTimeout: 2500 },
    };
    const clients = await Promise.all(range(3).map(() => cluster.connect(first, options)));
    const patient = await cluster.connect(first, { transactions: { timeout: 120_000 } });
    const bank = new Bank(12);
    await bank.fund(patient.docs);
    const tellers = range(6).map((seed) => bank.teller(clients[seed % clients.length], seed));
    const commitMore = async (what) => {
      const target = bank.acknowledged.length + 20;
      await eventually(what, () => bank.acknowledged.length >= target);
    };

    const spread = SHARDS.map((shard) => keyIn(shard, 'staged'));
    let attempts = 0;
    const acrossFailover = async (attempt) => {
      assert.is(++attempts, 1);
      for (const key of spread) await attempt.insert(patient.docs, key, Buffer.from(key));
      await commitMore('transfers commit');
      await cluster.kill([victim]);
      await commitMore('transfers commit after the failover');
      await cluster.settled('degraded');
    };
    const { unstagingComplete } = await patient.client
      .transactions()
      .run(acrossFailover)
      .finally(() => (bank.isOpen = false));
    await Promise.all(tellers);

    const read = plainReader(patient.docs);
    assert.ok(unstagingComplete);
    for (const key of spread) assert.equal(await read(key), Buffer.from(key));
    await eventually('unfinished transfers are cleaned up', () => bank.isSettled(clients[0]));
    await bank.audit(read);
  },
);

onCluster(
  'each step that names no durability is made durable, and other writes are not',
  { replicas: 1 },
  async (cluster) => {
    const [node] = await cluster.grow(2);
    const { client, docs } = await cluster.connect(node);
    const keys = {};
    for (const name of ['inserted', 'replaced', 'removed', 'rolled-back', 'cleaned-up', 'plain'])
      keys[name] = keyIn(0, name);
    for (const key of [keys.replaced, keys.removed])
      await docs.insert(key, { old: true }, { durabilityLevel: DurabilityLevel.Majority });

    await client.transactions().run(async (attempt) => {
      await attempt.insert(docs, keys.inserted, {});
      await attempt.replace(await attempt.get(docs, keys.replaced), {});
      await attempt.remove(await attempt.get(docs, keys.removed));
    });
    const calledOff = client.transactions().run(async (attempt) => {
      await attempt.insert(docs, keys['rolled-back'], {});
      await attempt.insert(docs, keys['cleaned-up'], {});
      // This is how a clean-up commits a staged insert.
      await docs.insert(keys['cleaned-up'], {});
      throw new Error('called off');
    });
    assert.instance(await calledOff.catch((error) => error), Error);
    await docs.insert(keys.plain, {});
    await docs.mutateIn(keys.plain, [MutateInSpec.upsert('own', 1, { xattr: true })]);
    await docs.remove(keys.plain);

    const [{ active }] = (await cluster.status()).shards;
    const { dir } = cluster.nodes.find(({ id }) => id === active);
    const revisions = layoutOf(join(dir, 'shard-00')).records.filter(
      ({ kind, key }) => !isProvisional(kind) && key !== '_txn:client-record',
    );
    const keysOf = (isDurable) =>
      revisions
        .filter(({ marks }) => ((marks & Mark.Commits) !== 0) === isDurable)
        .map(({ key }) => key);
    assert.equal(keysOf(false), [keys.plain, keys.plain, keys.plain]);
    assert.ok(keysOf(true).some((key) => key.startsWith('_txn:atr-')));
    for (const [name, key] of Object.entries(keys))
      assert.is(keysOf(true).includes(key), name !== 'plain', name);
  },
);

test.run();
