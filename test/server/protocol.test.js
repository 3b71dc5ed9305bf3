// The data port, frame by frame: the login, bad input, the limits and the drain.
import { setImmediate as turn } from 'node:timers/promises';
import fc from 'fast-check';
import { suite } from 'uvu';
import * as assert from 'uvu/assert';
import { LOGIN } from '../support/served.js';
import { eventually, isPending } from '../support/stall.js';
import { noise, range } from '../support/store.js';
import { contentOf } from '../support/timed-store.js';
import {
  DURABLY,
  FEATURES,
  frame,
  hex,
  onServer,
  upsert,
  withCutOffAfter,
} from '../support/wire-client.js';

const test = suite('server protocol');
const onWire = (name, ...rest) => test(name, onServer(...rest));

const MIB = 1024 * 1024;
const NOOP = frame(0x0a);
const HANDSHAKE = [0x1f, 0x20, 0x21, 0x22, 0xfe];
const get = (key, fields) => frame(0x00, { key, ...fields });
const scan = (request, fields) => frame(0xda, { value: JSON.stringify(request), ...fields });
const EVERY_KEY = { range: { start: '', end: '/w==' }, key_only: true };

onWire('before login every opcode but the handshake is refused', async ({ dial, docs }) => {
  await docs.insert('a', 'secret');
  const client = dial();
  for (const opcode of range(256).filter((each) => !HANDSHAKE.includes(each))) {
    assert.is(await client.statusOf(frame(opcode, { key: 'a' })), 0x24, `opcode ${opcode}`);
  }
  assert.is(await client.scram(), 0);
  assert.is(await client.statusOf(get('a')), 0x08);
  assert.is(await client.statusOf(frame(0x89, { key: 'another' })), 0x24);
  assert.is(await client.statusOf(frame(0x89, { key: 'default' })), 0);
  assert.is(`${(await client.ask(get('a'))).value}`, 'secret');
});

onWire('SCRAM works with each hash, and a failed login ends its connection', async (given) => {
  const { dial, metric } = given;
  for (const bits of [512, 256, 1]) assert.is(await dial().scram(LOGIN, bits), 0);
  const plain = `\0${LOGIN.username}\0${LOGIN.password}`;
  const attempts = [
    (client) => client.scram({ ...LOGIN, password: 'wrong' }),
    (client) => client.scram({ ...LOGIN, username: 'wrong' }),
    (client) => client.scram(LOGIN, 512, (final) => `${final}0`),
    (client) => client.scram(LOGIN, 512, (final) => final.replace('biws', 'eSws')),
    (client) => client.statusOf(frame(0x21, { key: 'PLAIN', value: plain })),
    (client) => client.statusOf(frame(0x21, { key: 'CRAM-MD5' })),
    (client) => client.statusOf(frame(0x21, { key: 'SCRAM-SHA512', value: 'n,,r=1' })),
    (client) => client.statusOf(frame(0x22, { key: 'SCRAM-SHA512', value: 'c=biws,r=,p=' })),
  ];
  for (const attempt of attempts) {
    const client = dial();
    assert.equal([await attempt(client), await client.ask(NOOP)], [0x20, 'closed'], `${attempt}`);
  }
  assert.is(await metric('failed_logins_total'), attempts.length);
});

onWire('a client gets only the features that it asked for', async ({ dial }) => {
  const [bare, full] = [await dial().ready(hex('')), await dial().ready()];
  const granted = await full.ask(frame(0x1f, { value: hex('000a 0004 7777 000b 0004 000e') }));
  assert.equal(granted.value, FEATURES);
  const seen = async (client) => [
    (await client.ask(upsert('a', '{}'))).extras.length,
    (await client.ask(get('a'))).datatype,
  ];
  assert.equal(
    [await seen(bare), await seen(full)],
    [
      [0, 0],
      [16, 1],
    ],
  );
});

onWire('the wrong vBucket is answered with the map', async ({ dial, server }) => {
  const client = await dial().ready();
  const config = (await client.ask(frame(0xb5))).value;
  const { vBucketServerMap, nodesExt } = JSON.parse(config);
  assert.equal(
    vBucketServerMap.vBucketMap,
    range(8).map(() => [0]),
  );
  assert.equal(nodesExt[0].services, { kv: server.port, mgmt: server.adminPort });
  const misdirected = [
    upsert('a', '1', { vbucket: 0 }),
    get('a', { vbucket: 8 }),
    frame(0x83, { key: 'a' }),
    scan(EVERY_KEY, { vbucket: 0xffff }),
  ];
  for (const request of misdirected) {
    const { status, value } = await client.ask(request);
    assert.equal([status, value], [0x07, config]);
  }
});

onWire('a bad request is refused with its reason, and its connection goes on', async (given) => {
  const client = await given.dial().ready();
  const lookup = (value, extras) => frame(0xd0, { key: 'a', value: hex(value), extras });
  const mutation = (value, extras) => frame(0xd1, { key: 'a', value: hex(value), extras });
  const refusals = [
    [frame(0x50, { extras: hex('00000000') }), 0x83, 'opcode 0x50'],
    [frame(0x01, { key: 'a' }), 0x04, '8 bytes of extras'],
    [upsert('a', '1', { datatype: 2 }), 0x04, 'uncompressed'],
    [upsert(hex('ff'), '1'), 0x04, 'UTF-8'],
    [upsert('', '1'), 0x04, 'empty'],
    [upsert('a', '1', { frameExtras: hex('11 04') }), 0xa0, 'durability level'],
    [upsert('a', '1', { frameExtras: hex('13 01') }), 0x04, 'cut short'],
    [upsert('a', '1', { frameExtras: hex('41 00') }), 0x83, 'frame extra 0x41'],
    [upsert('a', Buffer.alloc(22 * MIB)), 0x03, 'a request may have'],
    [frame(0x95, { key: 'a' }), 0x04, 'cas'],
    [lookup(''), 0x04, 'from 1 to 16'],
    [lookup('c5 00 0002 61'), 0x04, 'cut short'],
    [lookup('c8 00 0001 61'), 0x83, 'op 0xc8'],
    [lookup('c5 00 0001 61', hex('08')), 0x83, 'flags 0x8'],
    [mutation('01 00 0001 00000001 61 31'), 0x04, 'no path'],
    [mutation('c8 40 0001 00000001 61 31'), 0x83, 'flags 0x40'],
    [mutation('c8 20 0001 00000001 61 31'), 0x04, 'only a value in an xattr can be binary'],
    [mutation('d3 00 0001 00000000 61'), 0x04, 'the path of an xattr'],
    [mutation('d3 04 0001 00000000 61 c9 00 0001 00000000 61'), 0x04, 'neither edit the body'],
    [mutation('c8 04 0001 00000001 61 31', hex('10')), 0x04, 'needs AccessDeleted'],
    [mutation('c8 04 0001 00000001 61 31', hex('1c')), 0x04, 'no CreateAsDeleted'],
    [frame(0x10, { key: 'tap' }), 0x01, 'group of statistics'],
    [scan({ ...EVERY_KEY, include_xattrs: true }), 0x04, 'cannot include xattrs'],
    [mutation('c8 00 0001 00000001 61 31', hex('03')), 0x83, 'flags 0x3'],
    [frame(0xbb, { value: 'a.b' }), 0x8c, 'no scope'],
    [frame(0xbb, { value: '.b' }), 0x88, 'no collection'],
    [frame(0xda, { value: '{' }), 0x04, 'JSON'],
    [scan(null), 0x04, 'a range or a sampling'],
    [scan({ range: { start: 1 } }), 0x04, 'base64'],
    [scan({ sampling: { samples: 0 } }), 0x04, 'limit'],
    [scan({ ...EVERY_KEY, collection: '9' }), 0x88, 'id 9'],
    [scan({ ...EVERY_KEY, snapshot_requirements: { vb_uuid: '1', seqno: 1 } }), 0xa8, 'token'],
    [frame(0xdb, { extras: Buffer.alloc(28) }), 0x01, 'no such scan'],
    // The SDK would take 0x01 for the end of a sample.
    [frame(0xdb, { extras: Buffer.alloc(28, 1) }), 0x04, 'no such scan'],
  ];
  // Side by side, since each refusal of a scan is held back for a while.
  for (const [opaque, [request]] of refusals.entries()) request.writeUInt32BE(opaque, 12);
  client.send(...refusals.map(([request]) => request));
  for (let left = refusals.length; left > 0; left--) {
    const reply = await client.next();
    const [, status, reason] = refusals[reply.opaque];
    assert.match(JSON.parse(reply.value).error.context, reason);
    assert.is(reply.status, status, reason);
  }
  assert.is(given.bucket.stats().documents, 0);
});

onWire(
  'a malformed frame closes its own connection, after the replies before it',
  async (given) => {
    const { dial, docs, metric } = given;
    const bystander = await dial().ready();
    const overrun = get('a').fill(0xff, 2, 4);
    for (const bad of [Buffer.from('GET / HTTP/1.1\r\nHost: a\r\n\r\n'), overrun]) {
      const client = await dial().ready();
      client.send(upsert('before', '1'), bad, upsert('after', '1'));
      assert.equal([(await client.next()).status, await client.next()], [0, 'closed']);
    }
    assert.is(
      await dial().ask(frame(0x1f, { value: Buffer.alloc(5000) }).subarray(0, 24)),
      'closed',
    );
    assert.equal([await contentOf(docs, 'before'), await contentOf(docs, 'after')], [1, undefined]);
    assert.is(await bystander.statusOf(NOOP), 0);
    assert.is(await metric('malformed_frames_total'), 3);
  },
);

onWire(
  'requests with random parts each get one reply, and none is a failure of the server',
  async ({ dial }) => {
    const client = await dial().ready(Buffer.concat([FEATURES, hex('0012')]));
    const opcodes = hex(
      '00 01 02 03 04 05 06 0e 0f 1c 1d 83 91 94 95 a0 b5 ba bb d0 d1 da db dc fe',
    );
    const byte = fc.constantFrom(
      0,
      0,
      0,
      0,
      1,
      1,
      4,
      0x11,
      0x13,
      0x31,
      0x50,
      0xc5,
      0xc8,
      0xcf,
      0xff,
    );
    const bytes = (...lengths) =>
      fc
        .constantFrom(...lengths)
        .chain((length) => fc.array(byte, { minLength: length, maxLength: length }))
        .map((each) => Buffer.from(each));
    const fields = fc.record({
      frameExtras: bytes(0, 0, 0, 0, 1, 2, 4),
      extras: bytes(0, 0, 0, 1, 4, 5, 8, 16, 20, 28),
      key: fc.oneof({ arbitrary: fc.constant('\0a'), weight: 4 }, bytes(0, 1, 6)),
      value: bytes(0, 1, 4, 5, 8, 10),
      vbucket: fc.constant(7),
    });
    const request = fc.tuple(fc.constantFrom(...opcodes), fields);
    const requests = fc.sample(request, { seed: 1, numRuns: 4000 });
    client.send(...requests.map(([opcode, each], opaque) => frame(opcode, { ...each, opaque })));
    const statuses = new Map();
    while (statuses.size < requests.length) {
      const { opaque, status, value } = await client.next();
      assert.not(statuses.has(opaque));
      assert.is.not(status, 0x84, `${JSON.stringify(requests[opaque])}: ${value}`);
      statuses.set(opaque, status);
    }
    assert.ok(new Set(statuses.values()).size >= 8);
  },
);

onWire('frames may arrive in any pieces', async ({ dial }) => {
  const client = await dial().ready(hex(''));
  const values = [0, 1, 300, 70_000, 5].map((length) => noise(length));
  const stream = Buffer.concat(values.flatMap((value) => [upsert('a', value), get('a')]));
  for (let at = 0, piece = 0; at < stream.length; piece++) {
    const length = at > 600 && at < 60_000 ? 9001 : 1 + (piece % 37);
    client.send(stream.subarray(at, (at += length)));
    await turn();
  }
  for (const value of values) {
    assert.is((await client.next()).status, 0);
    assert.ok(value.equals((await client.next()).value));
  }
});

onWire(
  'a durable write is answered after its sync, and holds up only an ordered client',
  async ({ dial, docs, whileSyncsStall }) => {
    await docs.insert('first', 1);
    const [ordered, unordered] = [await dial().ready(hex('')), await dial().ready()];
    const { replies } = await whileSyncsStall(async () => {
      ordered.send(upsert('a', '1', { frameExtras: DURABLY }), get('a'));
      unordered.send(upsert('b', '1', { frameExtras: DURABLY }), get('b'), upsert('b', '2'));
      const early = [await unordered.next(), await unordered.next()];
      assert.equal(early.map(({ status }) => status).sort(), [0x01, 0xa2]);
      const replies = [ordered.next(), unordered.next()];
      assert.ok(await isPending(Promise.race(replies)));
      return { replies };
    });
    assert.equal(
      (await Promise.all(replies)).map(({ status }) => status),
      [0, 0],
    );
    assert.is(`${(await ordered.next()).value}`, '1');
  },
);

onWire('a durable write is ambiguous at the time that its request gives', async (given) => {
  const { dial, docs, clock, metric, whileSyncsStall } = given;
  await docs.insert('first', 1);
  const client = await dial().ready();
  await whileSyncsStall(async () => {
    const reply = client.ask(upsert('a', '1', { frameExtras: hex('13 03 07d0') }));
    await eventually(async () => (await metric('requests_in_flight')) === 1, 'it has started');
    clock.advance(1990);
    assert.ok(await isPending(reply));
    clock.advance(20);
    assert.is((await reply).status, 0xa3);
  });
});

onWire('a connection has at most 1,024 requests in flight', async (given) => {
  const { dial, docs, bucket, metric, whileSyncsStall } = given;
  await docs.insert('first', 1);
  const client = await dial().ready();
  await whileSyncsStall(async () => {
    client.send(...range(1500).map((n) => upsert(`${n}`, '1', { frameExtras: DURABLY })));
    await eventually(async () => (await metric('requests_in_flight')) >= 1024, 'it is full');
    assert.is(await metric('requests_in_flight'), 1024);
  });
  for (const _ of range(1500)) assert.is((await client.next()).status, 0);
  assert.is(bucket.stats().documents, 1501);
});

onWire('a client that takes no replies is given no more, and loses none', async (given) => {
  const { dial, docs, metric } = given;
  await docs.insert('a', noise(100_000));
  const client = await dial().ready();
  client.socket.pause();
  client.send(...range(1000).map(() => get('a')));
  let sent;
  const hasStopped = async () =>
    sent === (sent = await metric('sent_bytes_total')) && sent > MIB / 8;
  await eventually(hasStopped, 'the server has stopped sending');
  assert.ok(sent < 50 * MIB, `${sent} bytes`);
  client.socket.resume();
  for (const _ of range(1000)) assert.is((await client.next()).value.length, 100_000);
});

onWire('a scan keeps to its batch, and a connection to 256 open scans', async ({ dial, docs }) => {
  for (const key of 'abc') await docs.insert(key, 1);
  const client = await dial().ready();
  const create = () => client.ask(scan(EVERY_KEY));
  const [first, second] = [(await create()).value, (await create()).value];
  const read = async (id, limits) => {
    const { status, value } = await client.ask(
      frame(0xdb, { extras: Buffer.concat([id, hex(limits)]) }),
    );
    return [status, status === 1 ? 'gone' : `${value}`];
  };
  for (const _ of range(254)) await create();
  assert.is((await create()).status, 0x85);
  assert.equal(await read(first, '00000002 00000000 00000000'), [0xa6, '\x01a\x01b']);
  assert.equal(await read(second, '00000000 00000000 00000001'), [0xa6, '\x01a']);
  assert.equal(await read(first, '00000000 00000000 00000000'), [0xa7, '\x01c']);
  assert.is(await client.statusOf(frame(0xdc, { extras: second })), 0);
  for (const id of [first, second]) {
    assert.equal(await read(id, '00000000 00000000 00000000'), [0x01, 'gone']);
    assert.is((await create()).status, 0);
  }
});

onWire(
  'a connection over the limit is turned away until there is room',
  async ({ dial, metric }) => {
    const [first] = await Promise.all(range(5).map(() => dial().ready()));
    assert.is(await dial().ask(NOOP), 'closed');
    first.socket.destroy();
    await eventually(async () => (await metric('connections')) === 4, 'it has gone');
    await dial().ready();
    assert.is(await metric('refused_connections_total'), 1);
  },
  { maxConnections: 5 },
);

onWire(
  'a silent connection is closed, even in the middle of a frame',
  async ({ dial }) => assert.is(await dial().ask(NOOP.subarray(0, 10)), 'closed'),
  { idleTimeout: 30 },
);

onWire('closing answers what is in flight, and tells what follows to try again', async (given) => {
  const { dial, docs, server, metric, whileSyncsStall } = given;
  await docs.insert('first', 1);
  const [busy, idle] = [await dial().ready(), await dial().ready()];
  const { closed } = await whileSyncsStall(async () => {
    busy.send(upsert('a', '1', { frameExtras: DURABLY }));
    await eventually(async () => (await metric('requests_in_flight')) === 1, 'it has started');
    const closed = server.close();
    assert.equal([await idle.next(), await dial().next()], ['closed', 'closed']);
    assert.is(await busy.statusOf(upsert('b', '1')), 0x86);
    assert.ok(await isPending(closed));
    return { closed };
  });
  assert.equal([(await busy.next()).status, await busy.next()], [0, 'closed']);
  await closed;
  assert.equal([await contentOf(docs, 'a'), await contentOf(docs, 'b')], [1, undefined]);
});

const nextKey = (id) =>
  frame(0xdb, { extras: Buffer.concat([id, hex('00000001 00000000 00000000')]) });

onWire('a stopping server lets a scan end, and starts no other', async (given) => {
  const { dial, docs, server, whileSyncsStall } = given;
  for (const key of 'ab') await docs.insert(key, 1);
  const client = await dial().ready();
  await whileSyncsStall(async () => {
    // It keeps the connection open, however slow the machine is.
    client.send(upsert('c', '1', { frameExtras: DURABLY }));
    const { value: id } = await client.ask(scan(EVERY_KEY));
    void server.close();
    assert.is(await client.statusOf(scan(EVERY_KEY)), 0x86);
    assert.is(await client.statusOf(scan(EVERY_KEY, { vbucket: 1 })), 0x01);
    for (const key of 'ab') assert.is(`${(await client.ask(nextKey(id))).value}`, `\x01${key}`);
  });
  assert.equal([(await client.next()).status, await client.next()], [0, 'closed']);
});

onWire('a connection that cannot finish is cut in the end', async (given) => {
  const { dial, docs, server, metric, whileSyncsStall } = given;
  await docs.insert('first', 1);
  const client = await dial().ready();
  await whileSyncsStall(async () => {
    client.send(upsert('a', '1', { frameExtras: DURABLY }));
    await eventually(async () => (await metric('requests_in_flight')) === 1, 'it is in flight');
    await withCutOffAfter(1, () => server.close());
    assert.is(await client.next(), 'closed');
  });
});

onWire('a scan that is left for a minute is dropped', async ({ dial, docs, clock }) => {
  for (const key of 'abc') await docs.insert(key, 1);
  const client = await dial().ready();
  const { value: id } = await client.ask(scan(EVERY_KEY));
  for (const [ms, status] of [
    [59_000, 0xa6],
    [59_000, 0xa6],
    [60_000, 0x01],
  ]) {
    clock.advance(ms);
    assert.is(await client.statusOf(nextKey(id)), status);
  }
});

onWire("a connection's samples hold a million keys at most", async ({ dial, docs }) => {
  await Promise.all(range(5000).map((n) => docs.insert(`${n}`, 1)));
  const client = await dial().ready();
  const sample = scan({ sampling: { samples: 1e9 } });
  for (const _ of range(200)) assert.is(await client.statusOf(sample), 0);
  assert.equal([await client.statusOf(sample), await client.statusOf(scan(EVERY_KEY))], [0x85, 0]);
});

onWire('closing the bucket closes its server', async ({ dial, bucket }) => {
  const client = await dial().ready();
  await bucket.close();
  assert.equal([await client.next(), await dial().next()], ['closed', 'closed']);
});

test.run();
