// Who may attach, and what a client that misbehaves can cost the owner.
import { once } from 'node:events';
import { chmodSync, chownSync, readdirSync, rmSync } from 'node:fs';
import net from 'node:net';
import { dirname, join as joinPath } from 'node:path';
import { setTimeout as sleep } from 'node:timers/promises';
import { FolderInUseError, open } from 'settledb';
import { test } from 'uvu';
import * as assert from 'uvu/assert';
import { ownersAddress } from '../../dist/engine/sharing/addresses.js';
import { Channel } from '../../dist/engine/sharing/channel.js';
import { frameOf } from '../../dist/engine/sharing/wire.js';
import { dial } from '../../dist/engine/sharing/handshake.js';
import { FromOwner, PROTOCOL_VERSION, ToOwner } from '../../dist/engine/sharing/protocol.js';
import { nodeRuntime } from '../../dist/engine/runtime/node-runtime.js';
import { openOn } from '../../dist/engine/api/open.js';
import { seeded } from '../support/seeded.js';
import { inSharedFolder, SHARED } from '../support/sharing.js';
import { eventually } from '../support/stall.js';
import { noise, range, rejects, storePath } from '../support/store.js';
import { ON_BUCKET, ON_COLLECTION } from '../../dist/engine/api/calls/table.js';

const NOBODY = 65534;
/** A frame's length and its kind, which a changed byte could turn into a message that gets no answer. */
const FIRST_FIELDS_BYTES = 9;
const MIB = 1024 * 1024;
const DEFAULT = ['_default', '_default', undefined];
const asRoot = process.getuid?.() === 0 ? test : test.skip;

async function rawChannel(dir) {
  const { channel } = await dial(dir, { waitIfBusy: true, isBucket: true });
  channel.keepProcessAlive(true);
  return channel;
}

/** Waits until the owner has stopped taking what the channel has for it. */
async function untilStuck(channel) {
  channel.flush();
  for (let before; before !== channel.unsentBytes; await sleep(200)) before = channel.unsentBytes;
}

/** A connection that is being made keeps no process alive. */
const keptAlive = async (work) => {
  const timer = setInterval(() => {}, 1000);
  return work().finally(() => clearInterval(timer));
};

for (const [who, folderMode, fileMode, mayAttach] of [
  ['has no rights', 0o700, 0o600, false],
  ['may only read', 0o750, 0o640, false],
  ['may write the folder and not read its files', 0o777, 0o600, false],
  ['is in a group that may write', 0o770, 0o660, true],
]) {
  asRoot(`another user who ${who} ${mayAttach ? 'attaches' : 'cannot attach'}`, () =>
    inSharedFolder(async ({ dir, join, spawn }) => {
      const owner = await join();
      await owner.docs.upsert('secret', 1);
      for (const parent of [dirname(dir), dirname(dirname(dir))]) chmodSync(parent, 0o711);
      for (const path of [dir, ...readdirSync(dir).map((name) => joinPath(dir, name))]) {
        chownSync(path, 0, NOBODY);
        if (!path.endsWith('.sock')) chmodSync(path, path === dir ? folderMode : fileMode);
      }
      const other = await spawn({ readOnly: true }, NOBODY);
      if (mayAttach) return assert.is((await other.run("return docs.get('secret')")).content, 1);
      assert.match(other.opened.message, /EACCES|only a user who may read its files and write/);
      assert.is(owner.stats().sharing.attached, 0);
    }),
  );
}

test('a client that skips the file in the folder gets nothing, and strangers cannot crowd a bucket out', () =>
  inSharedFolder(({ dir, join }) =>
    keptAlive(async () => {
      const owner = await join();
      await owner.docs.upsert('secret', 1);
      const connect = () => new Channel(net.connect(ownersAddress(dir).path));
      const channel = connect();
      assert.is((await channel.receive()).next(), FromOwner.Hello);
      channel.send(frameOf(ToOwner.Proof, {}));
      channel.send(frameOf(ToOwner.Call, 1, 'get', 0, ...DEFAULT, 'secret', false));
      assert.is(await channel.receive(), undefined);

      const silent = range(200).map(connect);
      await eventually(
        () => silent.filter(({ isClosed }) => isClosed).length >= 72,
        'the oldest are dropped',
      );
      assert.is((await (await join()).docs.get('secret')).content, 1);
    }),
  ));

/** Has a mock listen where the owner of a store would, which does not listen itself. */
async function besideMock(onSocket, work) {
  const dir = storePath();
  const owner = await openOn(nodeRuntime(), dir, { vbuckets: 1, cacheBytes: 0 });
  const server = net.createServer((socket) => onSocket(new Channel(socket)));
  await once(server.listen(ownersAddress(dir).path), 'listening');
  try {
    await work(dir);
  } finally {
    server.close();
    await owner.close();
  }
}

test('a listener that cannot remove the file is not taken for the owner', () => {
  const heard = new Set();
  return besideMock(
    async (channel) => {
      channel.send(frameOf(FromOwner.Hello, PROTOCOL_VERSION, 1, 'challenge'));
      for (let frame; (frame = await channel.receive());) {
        heard.add(frame.next());
        channel.send(frameOf(FromOwner.Welcome, 'id'));
      }
    },
    async (dir) => {
      await rejects(
        open(dir, { shared: true, lockTimeout: 0 }),
        FolderInUseError,
        'FOLDER_IN_USE',
        'attach',
      );
      assert.equal([...heard], [ToOwner.Proof]);
      assert.not.ok(readdirSync(dir).some((name) => name.includes('attach')));
    },
  );
});

test('an owner with another protocol is named as such', () =>
  besideMock(
    (channel) => channel.send(frameOf(FromOwner.Hello, PROTOCOL_VERSION + 1, 4321, 'challenge')),
    (dir) =>
      rejects(
        open(dir, SHARED),
        FolderInUseError,
        'FOLDER_IN_USE',
        /process 4321, whose settledb is too new/,
      ),
  ));

test('where no socket can be made, a store opens and works', async () => {
  const { listen } = net.Server.prototype;
  net.Server.prototype.listen = function () {
    process.nextTick(() =>
      this.emit('error', Object.assign(new Error('no sockets'), { code: 'EPERM' })),
    );
  };
  await inSharedFolder(async ({ join }) => {
    const { docs } = await join();
    await docs.upsert('a', 1);
    assert.is((await docs.get('a')).content, 1);
  }).finally(() => (net.Server.prototype.listen = listen));
});

(process.platform === 'linux' ? test : test.skip)(
  'the socket in the folder serves those who cannot find the other',
  () =>
    inSharedFolder(async ({ dir, join }) => {
      const owner = await join();
      await owner.docs.upsert('a', 1);
      await owner.persisted();
      rmSync(joinPath(dir, 'settledb.lock'));
      assert.is((await (await join()).docs.get('a')).content, 1);
    }),
);

test('an owner whose lock file was deleted can be reached again after its next write', () =>
  inSharedFolder(async ({ dir, join }) => {
    const { docs } = await join({ vbuckets: 4 });
    rmSync(joinPath(dir, 'settledb.lock'));
    await docs.upsert('a', 1, { durable: true });
    assert.is((await (await join()).docs.get('a')).content, 1);
  }));

test('rubbish ends its own connection at most, and the store stays well', () =>
  inSharedFolder(({ dir, join }) =>
    keptAlive(async () => {
      const owner = await join();
      await owner.docs.upsert('k', { n: 1 });
      const random = seeded(Number(process.env.SEED ?? 1));
      const pick = (list) => list[random.below(list.length)];
      const atoms = [
        'k',
        'either',
        '',
        0,
        -1,
        1.5,
        2 ** 40,
        NaN,
        5n,
        null,
        undefined,
        true,
        {},
        [],
        Buffer.from('1234'),
      ];
      const names = [
        'body',
        'flags',
        'isJson',
        'isShapeable',
        'op',
        'scope',
        'name',
        'key',
        'range',
        'paths',
        'maxExpiry',
        'expiry',
      ];
      const value = (depth) => {
        const kind = depth === 0 ? 0 : random.below(4);
        if (kind < 2) return pick(atoms);
        if (kind === 2) return [value(depth - 1), value(depth - 1)];
        return Object.fromEntries(
          range(random.below(4)).map(() => [pick(names), value(depth - 1)]),
        );
      };
      let channel = await rawChannel(dir);
      channel.send(Buffer.from([255, 255, 255, 127]));
      assert.is(await channel.receive(), undefined);
      let answers = 0;
      for (let id = 1; id <= Number(process.env.RUNS ?? 600); id++) {
        if (channel.isClosed) channel = await rawChannel(dir);
        const [table, target] = pick([
          [ON_BUCKET, [undefined, undefined, undefined]],
          [ON_COLLECTION, DEFAULT],
        ]);
        const call = [
          ToOwner.Call,
          id,
          pick(Object.keys(table)),
          0,
          ...target,
          ...range(random.below(6)).map(() => value(2)),
        ];
        const bytes = frameOf(...call);
        if (id % 5 === 0)
          bytes[FIRST_FIELDS_BYTES + random.below(bytes.length - FIRST_FIELDS_BYTES)] =
            random.below(48);
        channel.send(bytes);
        const frame = await channel.receive();
        if (frame?.next() === FromOwner.Failure) answers++;
        else channel.close();
      }
      channel.close();
      assert.ok(answers > 200);
      await owner.docs.upsert('after', 1);
      assert.is(owner.stats().health.state, 'ok');
    }),
  ));

test('a client that asks for large documents and never reads has few of them read', () =>
  inSharedFolder(async ({ dir, join }) => {
    const owner = await join();
    await owner.docs.upsert('large', noise(2 * MIB));
    const channel = await keptAlive(() => rawChannel(dir));
    channel.setPaused(true);
    const readsOf = ({ cache }) => cache.hits + cache.misses;
    const before = readsOf(owner.stats());
    for (const id of range(30_000))
      channel.send(frameOf(ToOwner.Call, id, 'get', 0, ...DEFAULT, 'large', false));
    await untilStuck(channel);
    const reads = readsOf(owner.stats()) - before;
    assert.ok(reads >= 1 && reads <= 8, `${reads} reads`);
    assert.ok(channel.unsentBytes > 0);
    assert.is((await (await join()).docs.get('large')).content.length, 2 * MIB);
    channel.close();
  }));

test('a client that floods with writes which have to wait is not read past its budget', () =>
  inSharedFolder(async ({ dir, join }) => {
    const owner = await join();
    await owner.docs.upsert('k', 0);
    const { cas } = await owner.docs.getAndLock('k', 30);
    const channel = await keptAlive(() => rawChannel(dir));
    const value = { body: Buffer.alloc(MIB), flags: 0, isJson: false };
    for (const id of range(80))
      channel.send(
        frameOf(ToOwner.Call, id, 'write', 0, ...DEFAULT, 'k', 'either', value, {
          timeout: 30_000,
        }),
      );
    await eventually(() => owner.stats().persistence.pendingWrites >= 64, 'the budget is used');
    await untilStuck(channel);
    assert.is(owner.stats().persistence.pendingWrites, 64);
    channel.close();
    await owner.docs.unlock('k', cas);
  }));

test.run();
