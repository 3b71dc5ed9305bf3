// The official SDK's transactions on three nodes, one of which dies.
import * as assert from 'uvu/assert';
import { clusterSuite, keyIn, plant, SHARDS } from '../support/cluster.js';
import { eventually } from '../support/etcd.js';
import { range } from '../support/store.js';
import { Bank, plainReader, quickCleanUp } from '../support/transfers.js';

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
  'a transaction is finished although its clean-up could not reach a document',
  { replicas: 2 },
  async (cluster) => {
    const [first] = await cluster.grow(2, 'degraded');
    const victim = await cluster.start({
      own: { flags: [], imports: [plant('dies-at-unstaging')] },
    });
    const { shards } = await cluster.settled();
    const keyOn = ({ id }) => keyIn(shards.find(({ active }) => active === id).shard, id);
    const keys = [first, victim].map(keyOn);
    // The unstaging and the lookup of the clean-up both time out before the victim's lease ends.
    const options = { ...quickCleanUp(5000), timeouts: { kvTimeout: 1000 } };
    const { client, docs } = await cluster.connect(first, options);
    const patient = await cluster.connect(first);
    for (const key of keys) await patient.docs.insert(key, { step: 1 });

    const { unstagingComplete } = await client.transactions().run(async (attempt) => {
      for (const key of keys) await attempt.replace(await attempt.get(docs, key), { step: 2 });
    });
    assert.not(unstagingComplete);
    await cluster.settled('degraded');
    const read = plainReader((await cluster.connect(first)).docs);
    for (const key of keys)
      await eventually(`${key} is written`, async () => (await read(key)).step === 2);
  },
);

test.run();
