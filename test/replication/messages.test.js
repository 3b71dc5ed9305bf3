// Peers that know the secret and then send nonsense, as one with a bug might.
import { DurabilityLevel } from 'settledb';
import { test } from 'uvu';
import * as assert from 'uvu/assert';
import { Channel } from '../../dist/engine/replication/channel.js';
import { introduce, proveToCaller } from '../../dist/engine/replication/handshake.js';
import { positionOf } from '../../dist/engine/replication/position.js';
import { wirePair } from '../../dist/engine/replication/wire.js';
import { initialCatalog } from '../../dist/engine/store/index.js';
import { MESSAGE_BYTES_MAX } from '../../dist/format/replication.js';
import { systemClock } from '../../dist/wal/io/clock.js';
import { verify } from '../support/damage.js';
import { inGroup } from '../support/replica-group.js';
import { eventually } from '../support/stall.js';
import { noise } from '../support/store.js';

const SECRET = 'for tests';
const DURABLE = { durabilityLevel: DurabilityLevel.PersistToMajority };
const OVERSIZED = Buffer.alloc(8);
OVERSIZED.writeUInt32LE(MESSAGE_BYTES_MAX);

function sendAll(wire, channel, messages) {
  for (const each of messages) {
    if (Buffer.isBuffer(each)) wire.write(each);
    else channel.send(each);
  }
}

async function refusalFrom(channel) {
  for (;;) {
    const { refusal } = await channel.receive().catch((error) => ({ refusal: error }));
    if (refusal) return refusal.message;
  }
}

function nonsenseForReplica({ logs, catalog }, { segments }) {
  const start = { start: { logs, catalog } };
  const snapshot = { keptSeqnos: logs.map(() => 0), segments, cas: {} };
  const resync = { start: { logs, catalog, snapshot } };
  const piece = (vbucket) => ({ segmentData: { pieces: [{ vbucket, records: noise(100) }] } });
  const endingWith = (numbers) => {
    const huge = segments.map((each) => ({ ...each, summary: { ...each.summary, ...numbers } }));
    const outline = { ...snapshot, segments: huge };
    return [{ start: { logs, catalog, snapshot: outline } }, { snapshotEnd: {} }];
  };
  return [
    [[OVERSIZED], 'closed the connection'],
    [[{}], 'no position'],
    [[{ pull: { logs } }], 'no position'],
    [[{ start: { logs } }], 'incomplete start'],
    [[{ start: { logs: logs.slice(1), catalog } }], 'incomplete start'],
    [[{ start: { logs, catalog: {} } }], 'without the default scope'],
    [[{ start: { logs, catalog: initialCatalog() } }], 'goes back'],
    [[start, { catalogChange: { uid: catalog.uid + 1 } }], 'without the default scope'],
    [[start, { catalogChange: {} }, { ack: {} }], 'no use for'],
    [[start, { fetch: { vbucket: 9, seqno: 1, log: logs[0] } }], 'closed the connection'],
    [[start, { damaged: { records: [{ vbucket: 9 }] } }], 'no vBucket'],
    [[start, { ack: {} }], 'no use for'],
    [[start, { records: { records: noise(100) } }], 'not the next'],
    [[{ start: { logs, catalog, snapshot: {} } }], 'does not fit'],
    [endingWith({ highSeqno: 2 ** 48 }), 'does not fit'],
    [endingWith({ maxDeletedRev: 2 ** 48 }), 'does not fit'],
    [[resync, start], 'middle of a snapshot'],
    [[resync, piece(9)], 'does not change'],
    [[resync, piece(segments.findIndex(({ id }) => id !== 0))], 'does not belong'],
  ];
}

test('a replica refuses nonsense, and keeps what it has', () =>
  inGroup(2, {}, async (group, active, replica) => {
    for (const name of ['first', 'second'])
      await group.bucket.collections().createCollection(name, '_default');
    await group.docs.upsert('key', 1, DURABLE);
    await active.stop();
    const { store } = replica.node;
    await store.checkpoint();
    const { storeId, settings } = store.follower.version;
    const hello = { storeId, settings, epoch: 1, copies: 2 };
    for (const [messages, reason] of nonsenseForReplica(
      positionOf(store),
      store.follower.version,
    )) {
      const wire = group.network.dial({ port: 2 });
      const channel = new Channel(wire, systemClock);
      await introduce(active.runtime, channel, SECRET, hello);
      sendAll(wire, channel, messages);
      assert.match(await refusalFrom(channel), reason);
      channel.close(new Error('done'));
    }
    await replica.stop();
    assert.equal((await verify(replica.dir)).damage, []);
    await group.promote(replica, { replicas: [] });
    assert.is((await group.docs.get('key')).content, 1);
    assert.is(group.bucket.stats().collections.length, 3);
  }));

test('an active copy drops a replica that sends nonsense, and goes on with the other', () =>
  inGroup(3, {}, async (group, active, faulty) => {
    const position = { position: positionOf(faulty.node.store) };
    await faulty.stop();
    const { dial } = group.network;
    for (const [messages, reason] of [
      [[OVERSIZED], 'too long'],
      [[{ position: {} }], 'no position'],
      [[position, { ack: { messages: 1000 } }], 'not sent'],
      [[position, position], 'no use for'],
    ]) {
      await active.stop();
      group.network.dial = (endpoint) => {
        if (endpoint.port !== 2) return dial(endpoint);
        const [near, far] = wirePair(systemClock);
        const channel = new Channel(far, systemClock);
        proveToCaller(active.runtime, channel, SECRET)
          .then(() => channel.expect('hello'))
          .then(
            () => sendAll(far, channel, messages),
            () => undefined,
          );
        return near;
      };
      const bucket = await group.open(active);
      const errorOf = () => bucket.stats().replicas[0].error;
      await eventually(errorOf, 'the replica is dropped');
      assert.match(errorOf().message, reason);
      await group.docs.upsert('key', reason, DURABLE);
    }
  }));

test.run();
