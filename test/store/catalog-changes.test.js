// A change to scopes and collections is logged and sent by itself, without the rest of the catalog.
import { join } from 'node:path';
import { CorruptionError, DurabilityLevel, open } from 'settledb';
import { test } from 'uvu';
import * as assert from 'uvu/assert';
import { changeBetween, withChange } from '../../dist/engine/store/index.js';
import { RecordKind } from '../../dist/format/record.js';
import { encodePeerMessage } from '../../dist/format/replication.js';
import { Failpoint, onReaching } from '../../dist/wal/tasks/failpoints.js';
import { settledb } from '../support/cli-in-process.js';
import { copyOf, flipByte, smallStore } from '../support/damage.js';
import { inGroup } from '../support/replica-group.js';
import {
  checkpoint,
  inNewStore,
  inStore,
  noise,
  range,
  rejects,
  storePath,
} from '../support/store.js';

const scopesOf = (bucket) => bucket.collections().getAllScopes();

/** Gives whole numbers below a limit. */
function dice(seed) {
  let throws = 0;
  return (limit) => noise(4, `${seed}/${throws++}`).readUInt32LE() % limit;
}

test('what a change logs and sends does not grow with the catalog', () =>
  inGroup(2, { durabilityLevel: DurabilityLevel.Majority }, async (group, active, replica) => {
    const manager = group.bucket.collections();
    const costOf = async (change) => {
      const before = group.bucket.stats().log.writtenBytes;
      let sent = 0;
      const stop = onReaching(Failpoint.PeerSend, ({ message }) => {
        if (!message.ack) sent += encodePeerMessage(message).length;
      });
      await change().finally(stop);
      return Math.max(sent, group.bucket.stats().log.writtenBytes - before);
    };
    await group.settle();
    const costs = [];
    for (const index of range(100))
      costs.push(await costOf(() => manager.createCollection(`c${index}`, '_default')));
    costs.push(await costOf(() => manager.updateCollection('c70', '_default', { maxExpiry: 9 })));
    for (const index of range(50))
      costs.push(await costOf(() => manager.dropCollection(`c${index}`, '_default')));
    assert.ok(Math.min(...costs) > 0 && Math.max(...costs) < 200, `${costs}`);
    const scopes = await scopesOf(group.bucket);
    assert.is(scopes[0].collections.length, 51);
    await active.stop();
    assert.equal(
      await scopesOf(await group.promote(replica, { replicas: [], force: true })),
      scopes,
    );
  }));

test('after a crash at any point, the changes add up to the same catalog and the same drops', () =>
  inNewStore(async (bucket, docs, dir) => {
    const roll = dice('crashes');
    const manager = bucket.collections();
    await docs.upsert('first', 1);
    const since = bucket.changes({ since: 'now' }).cursor;
    const stateOf = async (store) => {
      const drops = [];
      for await (const { collections } of store.changes({ since, includeDrops: true }))
        drops.push(collections);
      return { scopes: await scopesOf(store), drops };
    };
    for (const step of range(200)) {
      const [scope, name] = [`s${roll(3)}`, `c${roll(4)}`];
      const changes = [
        () => manager.createScope(scope),
        () => manager.dropScope(scope),
        () => manager.dropCollection(name, scope),
        () => manager.updateCollection(name, scope, { maxExpiry: step }),
        () => manager.createScope(scope),
        ...range(4).map(() => () => manager.createCollection(name, scope)),
      ];
      await changes[roll(changes.length)]().catch(({ name: error }) =>
        assert.match(error, /(Exists|NotFound)Error/),
      );
      if (step === 110) await checkpoint(bucket);
      if (step % 25 === 24)
        assert.equal(await inStore(copyOf(dir), stateOf), await stateOf(bucket));
    }
    assert.ok((await stateOf(bucket)).drops.length > 5);
  }));

test('the change between any two catalogs, as after a failover, leads from one to the other', () => {
  const roll = dice('pairs');
  const catalogOf = (uid) => {
    const ids = range(12).filter(() => roll(4) > 0);
    const scopes = range(3)
      .filter(() => roll(4) > 0)
      .map((id) => ({ id: 20 + id, name: `s${id}-${roll(8) > 0}`, collections: [] }));
    for (const id of roll(4) > 0 ? ids : ids.toReversed()) {
      const collection = { id, name: `c${id}-${roll(8) > 0}`, maxExpiry: roll(8) > 0 ? 0 : 5 };
      scopes[(id + (roll(8) > 0 ? 0 : 1)) % 3]?.collections.push(collection);
    }
    return { uid, nextId: 30, scopes, drops: [], forgottenDropCommit: 0 };
  };
  for (const _ of range(300)) {
    const [before, after] = [catalogOf(7), catalogOf(4)];
    const untouched = structuredClone(before);
    assert.equal(withChange(before, changeBetween(before, after)), after);
    assert.equal(before, untouched);
    assert.is(changeBetween(before, untouched), undefined);
  }
});

test('a change with both copies damaged refuses the open, and a salvage keeps the documents that it would have named', async () => {
  const { dir, records } = await smallStore(async (bucket) => {
    const manager = bucket.collections();
    const fill = async (name, key) => {
      await manager.createCollection(name, '_default');
      await bucket.collection(name).upsert(key, 1);
    };
    await fill('twice', 'old');
    await fill('unnamed', 'orphan');
    await manager.dropCollection('twice', '_default');
    await fill('twice', 'new');
    await fill('gone', 'dropped');
    await manager.dropCollection('gone', '_default');
  }, 'crash');
  const changes = records.filter(({ kind }) => kind === RecordKind.StoreWide);
  for (const [index, holder] of [
    [1, 'lost-found.collection-9'],
    [2, '_default.unnamed'],
  ]) {
    const [hurt, salvaged] = [copyOf(dir), storePath()];
    const { name, valueAt, end } = changes[index];
    // The second copy ends before its length and its checksum.
    for (const at of [valueAt, end - 9]) flipByte(join(hurt, name), at);
    await rejects(open(hurt), CorruptionError, 'CORRUPTION', 'the list of collections');
    await settledb(['salvage', hurt, salvaged]);
    const found = await inStore(salvaged, async (bucket) => {
      const all = [];
      for await (const { scope, collection, key } of bucket.changes())
        all.push(`${scope}.${collection}/${key}`);
      return all;
    });
    assert.equal(found.sort(), ['_default.twice/new', `${holder}/orphan`].sort());
  }
});

test.run();
