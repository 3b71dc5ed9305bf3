// Sub-document calls on tombstones, frame by frame, as Couchbase's kv_engine defines them.
import { serve } from 'settledb/server';
import { suite } from 'uvu';
import * as assert from 'uvu/assert';
import { salvage, verify } from '../support/damage.js';
import { inGroup } from '../support/replica-group.js';
import { checkpoint, inStore, noise, storePath } from '../support/store.js';
import { contentOf } from '../support/timed-store.js';
import { ANY_PORT, DURABLY, frame, hex, onServer, WireClient } from '../support/wire-client.js';

const test = suite('tombstones on the wire');
const onWire = (name, work) =>
  test(
    name,
    onServer(async (given) => work(await given.dial().ready(), given)),
  );

const Op = { Get: 0xc5, Upsert: 0xc8, Remove: 0xc9, BodyFromXattr: 0xd3, SetBody: 0x01 };
const [XATTR, BINARY_XATTR] = [0x04, 0x24];
const [UPSERT, INSERT, ACCESS_DELETED, AS_DELETED, REVIVE] = [0x01, 0x02, 0x04, 0x08, 0x10];
const NEW_TOMBSTONE = INSERT | ACCESS_DELETED | AS_DELETED;
const ON_TOMBSTONE = 0xcd;

function spec(op, flags, path, value = '') {
  const head = Buffer.of(op, flags, 0, path.length, 0, 0, 0, 0);
  head.writeUInt32BE(Buffer.byteLength(value), 4);
  return Buffer.concat([head, Buffer.from(path), Buffer.from(value)]);
}

const mutateIn = (key, flags, specs, fields) =>
  frame(0xd1, { key, extras: Buffer.of(flags), value: Buffer.concat(specs), ...fields });
const note = (text) => [spec(Op.Upsert, XATTR, 'note', text)];

/** The reply, with the one value as its `value`. */
async function lookUp(client, key, path, flags = XATTR, vbuckets) {
  const value = Buffer.concat([Buffer.of(Op.Get, flags, 0, path.length), Buffer.from(path)]);
  const reply = await client.ask(
    frame(0xd0, { key, extras: Buffer.of(ACCESS_DELETED), value, vbuckets }),
  );
  return { ...reply, value: reply.value.subarray(6) };
}

async function changesOf(bucket) {
  const changes = [];
  for await (const { type, key } of bucket.changes()) changes.push(`${type} of ${key}`);
  return changes;
}

onWire(
  'a tombstone is made with xattrs, edited under its CAS, and revived',
  async (client, { docs }) => {
    const made = await client.ask(mutateIn('a', NEW_TOMBSTONE, note('1')));
    const stale = { cas: made.cas };
    const edited = await client.ask(mutateIn('a', ACCESS_DELETED, note('{"n":2}'), stale));
    assert.equal(
      [made.status, edited.status, await contentOf(docs, 'a')],
      [ON_TOMBSTONE, ON_TOMBSTONE, undefined],
    );
    const refusals = [
      [mutateIn('a', NEW_TOMBSTONE, note('3')), 0x02],
      [mutateIn('a', ACCESS_DELETED, note('3'), stale), 0x02],
      [mutateIn('a', 0, note('3')), 0x01],
      [mutateIn('b', ACCESS_DELETED, note('3')), 0x01],
      [mutateIn('a', ACCESS_DELETED, [spec(Op.SetBody, 0, '', '{}')]), 0xd7],
      [mutateIn('b', NEW_TOMBSTONE, [spec(Op.Upsert, 0, 'n', '1')]), 0xd7],
      [mutateIn('b', UPSERT | ACCESS_DELETED | REVIVE, note('3')), 0xd6],
      [mutateIn('a', ACCESS_DELETED | REVIVE, [spec(Op.BodyFromXattr, XATTR, 'none')]), 0xcc],
      [
        mutateIn('a', ACCESS_DELETED | REVIVE, [spec(Op.BodyFromXattr, BINARY_XATTR, 'note')]),
        0xcc,
      ],
    ];
    for (const [place, [request, status]] of refusals.entries())
      assert.is(await client.statusOf(request), status, `refusal ${place}`);

    const revival = [spec(Op.BodyFromXattr, XATTR, 'note'), spec(Op.Remove, XATTR, 'note')];
    const extras = hex('00000000 02000000 14');
    assert.is(await client.statusOf(mutateIn('a', 0, revival, { extras, cas: edited.cas })), 0);
    const { content, flags, datatype, rev } = await docs.get('a');
    assert.equal([content, flags, datatype, rev], [{ n: 2 }, 0x0200_0000, 1, 3]);
    assert.is(await client.statusOf(mutateIn('a', ACCESS_DELETED | REVIVE, note('4'))), 0xd6);
  },
);

onWire('an xattr holds bytes, which read as a marked string without the flag', async (client) => {
  const bytes = Buffer.of(0, 34, 255);
  await client.ask(mutateIn('a', UPSERT, [spec(Op.Upsert, BINARY_XATTR, 'x.bin', bytes)]));
  assert.equal((await lookUp(client, 'a', 'x.bin', BINARY_XATTR)).value, bytes);
  assert.is(`${(await lookUp(client, 'a', 'x.bin')).value}`, '"cb-content-base64-encoded:ACL/"');
});

onWire(
  'a removal or an expiry counts as a tombstone, before and after a checkpoint',
  async (client, { bucket, docs, clock }) => {
    const keys = ['checkpointed', 'expired', 'logged'];
    await docs.insert('checkpointed', 1);
    await docs.remove('checkpointed');
    await checkpoint(bucket);
    await docs.insert('logged', 1);
    await docs.remove('logged');
    await docs.insert('expired', 1, { expiry: 1 });
    clock.jump(5000);
    for (const key of keys) {
      assert.is(await client.statusOf(mutateIn(key, NEW_TOMBSTONE, note('1'))), 0x02, key);
      assert.is(
        await client.statusOf(mutateIn(key, ACCESS_DELETED, note('1'), { cas: 1n })),
        0x02,
        key,
      );
      // The tombstone of the expired one may be written meanwhile, under another CAS.
      const cas = key === 'expired' ? 0n : (await lookUp(client, key, '$document.CAS')).cas;
      assert.is(
        await client.statusOf(mutateIn(key, ACCESS_DELETED, note('1'), { cas })),
        ON_TOMBSTONE,
        key,
      );
    }
    await client.ask(mutateIn('never', NEW_TOMBSTONE, note('1')));
    await client.ask(mutateIn('never', ACCESS_DELETED, [spec(Op.Remove, XATTR, 'note')]));
    await checkpoint(bucket);
    assert.is(await client.statusOf(mutateIn('never', ACCESS_DELETED, note('2'))), ON_TOMBSTONE);
    // Compaction leaves only the last tombstones, which must still tell of the removals.
    await bucket.compact();
    assert.equal(
      await changesOf(bucket),
      keys.map((key) => `deletion of ${key}`),
    );
    assert.is(bucket.stats().documents, 0);
  },
);

const STAGED = { small: '{"n":1}', large: JSON.stringify(noise(5000).toString('hex')) };

async function withWire(bucket, work) {
  const server = await serve(bucket, ANY_PORT);
  const client = new WireClient(server.port);
  try {
    await work(await client.ready(), bucket.stats().keyTables.total);
  } finally {
    client.socket.destroy();
    await server.close();
  }
}

const stageIn = (bucket) =>
  withWire(bucket, async (client, vbuckets) => {
    for (const [key, text] of Object.entries(STAGED)) {
      const request = mutateIn(key, NEW_TOMBSTONE, note(text), { frameExtras: DURABLY, vbuckets });
      assert.is(await client.statusOf(request), ON_TOMBSTONE);
    }
  });

const assertStagedIn = (bucket) =>
  withWire(bucket, async (client, vbuckets) => {
    for (const [key, text] of Object.entries(STAGED)) {
      const { status, value } = await lookUp(client, key, 'note', XATTR, vbuckets);
      assert.equal([status, `${value}`], [ON_TOMBSTONE, text]);
    }
    assert.is(bucket.stats().documents, 0);
  });

test('a tombstone keeps its xattrs through a checkpoint, a compaction, a reopen, a backup and a salvage', async () => {
  const [dir, backup] = [storePath(), storePath()];
  const work = async (bucket) => {
    await bucket.backup(backup);
    await stageIn(bucket);
    for (const step of [
      () => checkpoint(bucket),
      () => bucket.compact(),
      () => bucket.backup(backup, { incremental: true }),
    ]) {
      await step();
      await assertStagedIn(bucket);
    }
  };
  await inStore(dir, work, { vbuckets: 8 });
  assert.equal((await verify(dir)).damage, []);
  const { target: salvaged } = await salvage(dir);
  for (const folder of [dir, backup, salvaged]) await inStore(folder, assertStagedIn);
});

test('a replica that is promoted has the tombstone, and its feed says nothing of it', () =>
  inGroup(3, {}, async (group, active, replica) => {
    await stageIn(group.bucket);
    await group.settle();
    await active.stop();
    await group.promote(replica);
    await assertStagedIn(group.bucket);
    assert.equal(await changesOf(group.bucket), []);
  }));

test.run();
