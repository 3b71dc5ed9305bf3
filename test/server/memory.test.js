// The server's memory budget, by its own accounts.
import { MutateInSpec } from 'settledb';
import { suite } from 'uvu';
import * as assert from 'uvu/assert';
import { eventually } from '../support/stall.js';
import { noise, range } from '../support/store.js';
import { DURABLY, frame, hex, onServer, upsert } from '../support/wire-client.js';

const test = suite('server memory');

const KIB = 1024;
const MIB = 1024 * KIB;
const LIMITS = { maxConnections: 64, memoryBudget: 64 * 256 * KIB + 128 * MIB };
const IDLE_BYTES = 160 * KIB;
const LARGE = noise(19_000_000);
const onBudget = (name, work) => test(name, onServer(work, LIMITS));
const get = (key) => frame(0x00, { key });
/** The same xattr of a removed document, 16 times over. */
const LOOK_UP_REMOVED = frame(0xd0, {
  key: 'removed',
  extras: hex('04'),
  value: Buffer.concat(
    range(16).map(() => Buffer.concat([hex('c5 04 0004'), Buffer.from('_big')])),
  ),
});

/** Also asserts, each time it looks, that the budget is kept. */
function reaches(metric, name, least) {
  return eventually(async () => {
    const used = await metric('memory_used_bytes');
    assert.ok(used <= LIMITS.memoryBudget, `${used} bytes`);
    return (await metric(name)) >= least;
  }, `${name} is ${least}`);
}

const crowd = (dial, count) => Promise.all(range(count).map(() => dial().ready()));

/** It counts the bytes, since the wire client is slow to join those of a large reply. */
async function takeLarge({ socket }) {
  let bytes = 0;
  socket.removeAllListeners('data').on('data', (chunk) => (bytes += chunk.length));
  socket.write(get('large'));
  await eventually(() => bytes === 28 + LARGE.length, 'the large document has arrived');
}

for (const [kind, requests] of [
  ['never read', Buffer.concat(range(200).map(() => get('large')))],
  ['never read what inflates', Buffer.concat(range(200).map(() => get('packed')))],
  ['never read a tombstone', Buffer.concat(range(200).map(() => LOOK_UP_REMOVED))],
  ['stop in a large frame', upsert('half', LARGE).subarray(0, 100_000)],
]) {
  onBudget(`clients that ${kind} stay within the budget and starve nobody`, async (given) => {
    const { dial, docs, metric } = given;
    await docs.insert('large', LARGE);
    await docs.insert('packed', Buffer.alloc(LARGE.length));
    await docs.insert('moderate', noise(500_000));
    const text = noise(750_000).toString('base64');
    await docs.insert('removed', {});
    await docs.mutateIn('removed', [MutateInSpec.upsert('_big', text, { xattr: true })]);
    await docs.remove('removed');
    const stalled = await crowd(dial, 40);
    for (const { socket } of stalled) socket.pause().write(requests);
    await reaches(metric, 'memory_waiting_connections', 20);
    assert.is(await metric('memory_budget_bytes'), LIMITS.memoryBudget);
    assert.ok((await metric('memory_used_bytes')) > 15 * MIB);

    const healthy = await dial().ready();
    assert.is(await healthy.statusOf(upsert('small', '1')), 0);
    assert.is(`${(await healthy.ask(get('small'))).value}`, '1');
    assert.is((await healthy.ask(get('moderate'))).value.length, 500_000);
    await takeLarge(healthy);
    await reaches(metric, 'evicted_connections_total', 1);
    assert.ok((await metric('memory_waiting_connections')) > 0, 'it went before the crowd');

    for (const { socket } of stalled) socket.destroy();
    const isAllBack = async () => (await metric('memory_used_bytes')) === IDLE_BYTES;
    await eventually(isAllBack, 'only the healthy connection holds memory');
  });
}

onBudget(
  'writes that wait for the disk count, and their clients are not cut off',
  async (given) => {
    const { dial, docs, metric, whileSyncsStall } = given;
    await docs.insert('first', 1);
    const clients = await crowd(dial, 24);
    await whileSyncsStall(async () => {
      clients.forEach((client, place) =>
        client.send(upsert(`${place}`, LARGE.subarray(0, 1_900_000), { frameExtras: DURABLY })),
      );
      await reaches(metric, 'requests_in_flight', 17);
      await reaches(metric, 'memory_waiting_connections', 7);
      // Other clients are cut off meanwhile, so the server has had time to judge these.
      for (const { socket } of await crowd(dial, 9))
        socket.write(upsert('half', LARGE).subarray(0, 100));
      await reaches(metric, 'evicted_connections_total', 4);
    });
    for (const client of clients) assert.is((await client.next()).status, 0);
  },
);

onBudget('a failure of a scan that is held back holds no memory for a read', async (given) => {
  const { dial, metric } = given;
  const client = await dial().ready();
  await eventually(async () => {
    client.send(frame(0xdb, { extras: Buffer.alloc(28) }));
    return (await metric('requests_in_flight')) >= 3;
  }, 'more failures are held back than the budget has room for reads');
  assert.ok((await metric('memory_used_bytes')) < MIB);
});

test.run();
