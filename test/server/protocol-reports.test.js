// What the data port tells of itself and of documents: statistics, the error map, durations and a scan's xattrs.
import { setTimeout as sleep } from 'node:timers/promises';
import { MutateInSpec } from 'settledb';
import { suite } from 'uvu';
import * as assert from 'uvu/assert';
import { Status } from '../../dist/engine/server/protocol/status.js';
import { eventually } from '../support/stall.js';
import { DURABLY, frame, hex, onServer, upsert } from '../support/wire-client.js';

const test = suite('server reports');
const onWire = (name, work) => test(name, onServer(work));

async function statsOf(client, key) {
  const stats = {};
  client.send(frame(0x10, { key, opaque: 7 }));
  for (;;) {
    const { status, opaque, extras, key: name, value } = await client.next();
    assert.equal([status, opaque, extras.length], [0, 7, 0]);
    if (name === '' && value.length === 0) return stats;
    stats[name] = `${value}`;
  }
}

onWire('STAT gives a reply for each statistic, and then an empty one', async ({ dial }) => {
  const client = await dial().ready();
  for (const key of ['a', 'b', 'a']) await client.ask(upsert(key, '1'));
  for (const key of ['a', 'c', 'd']) await client.ask(frame(0x00, { key }));
  const stats = await statsOf(client);
  const expected = {
    pid: process.pid,
    curr_connections: 1,
    curr_items: 2,
    cmd_set: 3,
    cmd_get: 3,
    get_hits: 1,
    get_misses: 2,
    vb_active_num: 8,
  };
  for (const [name, value] of Object.entries(expected)) assert.is(stats[name], `${value}`, name);
  const states = await statsOf(client, 'vbucket');
  assert.equal([Object.keys(states).length, states.vb_7], [8, 'active']);
});

onWire(
  'the error map explains every status, and never asks to repeat an ambiguous write',
  async ({ dial }) => {
    const mapOf = async (asked) =>
      JSON.parse((await dial().ask(frame(0xfe, { value: hex(asked) }))).value);
    const { version, revision, errors } = await mapOf('0009');
    assert.equal([version, (await mapOf('0001')).version, typeof revision], [2, 1, 'number']);
    for (const status of Object.values(Status).filter(Number.isInteger)) {
      const { name, desc, attrs } = errors[status.toString(16)];
      assert.ok(/^[A-Z_]+$/.test(name) && desc.length > 0 && attrs.length > 0, name);
    }
    assert.equal([errors['83'].attrs, errors.a3.attrs], [['support'], ['item-only']]);
  },
);

onWire("a client that asks gets the server's duration with each reply", async (given) => {
  const [timed, plain] = [await given.dial().ready(hex('000f')), await given.dial().ready()];
  assert.is((await plain.ask(upsert('a', '1'))).frameExtras.length, 0);
  const startMs = performance.now();
  const { reply, heldMs } = await given.whileSyncsStall(async () => {
    const reply = timed.ask(upsert('a', '2', { frameExtras: DURABLY }));
    await eventually(() => given.bucket.stats().persistence.pendingWrites > 0, 'the write waits');
    const heldAt = performance.now();
    await sleep(20);
    return { reply, heldMs: performance.now() - heldAt };
  });
  const { frameExtras } = await reply;
  const ms = frameExtras.readUInt16BE(1) ** 1.74 / 2000;
  assert.equal([frameExtras.length, frameExtras[0]], [3, 0x02]);
  // The encoding rounds by less than 1% at this length.
  assert.ok(ms >= 0.99 * heldMs && ms <= 1.01 * (performance.now() - startMs), `${ms} ms`);
  const read = await timed.ask(frame(0x00, { key: 'a' }));
  assert.equal([read.frameExtras.length, read.extras.length, `${read.value}`], [3, 4, '2']);
});

onWire('a scan with include_xattrs puts them before the body', async ({ dial, docs }) => {
  const client = await dial().ready();
  await docs.insert('a', [1]);
  await docs.insert('b', [2]);
  await docs.mutateIn('a', [MutateInSpec.upsert('x', 7, { xattr: true })]);
  const items = async (terms) => {
    const value = JSON.stringify({ range: { start: '', end: '/w==' }, ...terms });
    const { value: id } = await client.ask(frame(0xda, { value }));
    const reply = await client.ask(frame(0xdb, { extras: Buffer.concat([id, Buffer.alloc(12)]) }));
    // The datatype, the key and the value of each. The last item has a key of 1 byte and a body of 3.
    return [reply.value.subarray(24, -31), reply.value.subarray(-7)];
  };
  const second = hex('01 0162 035b325d');
  assert.equal(await items({}), [hex('01 0161 035b315d'), second]);
  assert.equal(await items({ include_xattrs: true }), [
    hex('05 0161 0f 00000008 00000004 78003700 5b315d'),
    second,
  ]);
});

test.run();
