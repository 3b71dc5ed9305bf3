// Replicas as real processes, on loopback ports that they open themselves.
import { once } from 'node:events';
import { readFileSync, rmSync } from 'node:fs';
import { connect, createServer } from 'node:net';
import { DurabilityImpossibleError, DurabilityLevel } from 'settledb';
import { test } from 'uvu';
import * as assert from 'uvu/assert';
import { startReplica } from '../../dist/bench/replica-process.js';
import { encodePeerMessage } from '../../dist/format/replication.js';
import { certificateFiles } from '../support/certificate.js';
import { outputOf, program, start } from '../support/child.js';
import { BIN } from '../support/cli.js';
import { eventually } from '../support/stall.js';
import { inStore, noise, range, rejects, storePath } from '../support/store.js';

const SECRET = 'a secret for these tests';
const DURABLE = { durabilityLevel: DurabilityLevel.PersistToMajority, timeout: 60_000 };
const env = { SETTLEDB_REPLICA_SECRET: SECRET };

const BAD_MESSAGES = [
  [Buffer.from('ffffffff00000000', 'hex'), 'too long'],
  [Buffer.from('0100000000000000ff', 'hex'), 'bad checksum'],
  [encodePeerMessage({ pulled: {} }), 'where a challenge was due'],
  [encodePeerMessage({ challenge: { version: 99, nonce: noise(24) } }), 'version 99'],
];

const portOf = (address) => Number(new URL(address).port);

async function withReplicas(count, args, work) {
  const replicas = await Promise.all(
    range(count).map(() => startReplica(storePath(), SECRET, args)),
  );
  try {
    await work(...replicas);
  } finally {
    await Promise.all(replicas.map(({ stop }) => stop()));
  }
}

/** Opens a store with one replica, and waits until that has answered or failed. */
function withActive(address, options, work, dir = storePath()) {
  const whenSettled = async (bucket, docs) => {
    const link = () => bucket.stats().replicas[0];
    await eventually(() => link().state === 'live' || link().error, 'the replica has answered');
    return work(link(), docs, bucket);
  };
  return inStore(dir, whenSettled, {
    replicas: [address],
    replicaSecret: SECRET,
    vbuckets: 4,
    ...options,
  });
}

test('every acknowledged write outlives a killed active copy and its folder', () =>
  withReplicas(2, [], async (heir, other) => {
    const dir = storePath();
    const writer = start(
      program('replicated-writer', dir, SECRET, 48, Infinity, heir.address, other.address),
    );
    const keys = [];
    writer.lines.on('line', (key) => keys.push(key) === 2000 && writer.child.kill('SIGKILL'));
    assert.is(await writer.ended, 'SIGKILL');
    rmSync(dir, { recursive: true });

    assert.is(await heir.stop(), 0);
    const command = [process.execPath, BIN, 'promote', heir.dir, '--replica', other.address];
    assert.match(await outputOf(command, { env }), 'is now the active copy');
    const check = async (_, docs) => {
      await docs.upsert('after', 1, DURABLE);
      const found = await Promise.all(
        keys.map((key) => docs.getAllReplicas(key, { timeout: 60_000 })),
      );
      assert.equal(
        found.map((copies) => copies.map(({ content }) => content.key)),
        keys.map((key) => [key, key]),
      );
    };
    await withActive(other.address, { vbuckets: 8 }, check, heir.dir);
  }));

test('a process ends by itself, once its durable write is acknowledged', () =>
  withReplicas(1, [], async ({ address }) => {
    const command = program('replicated-writer', storePath(), SECRET, 1, 1, address);
    assert.is(await outputOf(command, { timeout: 60_000 }), '0:0\n');
  }));

test('the port is on loopback, and a bad caller loses its own connection and no other', () =>
  withReplicas(1, [], async (replica) => {
    const { address } = replica;
    assert.match(address, /^settle:\/\/127\.0\.0\.1:\d+$/);
    const errors = [];
    await withActive(address, { onError: (error) => errors.push(error) }, async (_, docs) => {
      for (const [bytes] of BAD_MESSAGES) {
        const socket = connect(portOf(address), '127.0.0.1');
        socket.write(bytes);
        await once(socket.resume(), 'close');
      }
      for (const [options, reason] of [
        [{ replicaSecret: 'wrong' }, 'another secret'],
        [{}, 'holds another store'],
      ]) {
        await withActive(address, options, async ({ state, error }, theirs) => {
          assert.is(state, 'refused');
          assert.match(error.message, reason);
          const write = theirs.upsert('key', 0, DURABLE);
          await rejects(write, DurabilityImpossibleError, 'DURABILITY_IMPOSSIBLE', '0 can be');
        });
      }
      const large = noise(20 * 1024 * 1024);
      await docs.upsert('key', large, DURABLE);
      const [, copy] = await docs.getAllReplicas('key', { timeout: 60_000 });
      assert.ok(large.equals(copy.content));
    });
    assert.equal(errors, []);
    await replica.stop();
    for (const [, reason] of BAD_MESSAGES) assert.match(await replica.errors, reason);
  }));

test('the command does not listen without a secret', async () => {
  const error = await startReplica(storePath(), '').then(
    ({ stop }) => stop(),
    (reason) => reason,
  );
  assert.match(error.message, 'set SETTLEDB_REPLICA_SECRET');
});

/** Everything that crosses the wire, both ways, while a store opens and makes a durable write. */
async function trafficTo(address, options) {
  const chunks = [];
  const relay = createServer((near) => {
    const far = connect(portOf(address), '127.0.0.1');
    for (const [from, to] of [
      [near, far],
      [far, near],
    ]) {
      from.on('data', (chunk) => chunks.push(chunk)).on('error', () => to.destroy());
      from.pipe(to);
    }
  });
  await once(relay.listen(0, '127.0.0.1').unref(), 'listening');
  await withActive(address.replace(/\d+$/, relay.address().port), options, (_, docs) =>
    docs.upsert('key', 'the content', DURABLE),
  );
  relay.close();
  return Buffer.concat(chunks);
}

test('the secret does not cross the wire, though without TLS the documents do', () =>
  withReplicas(1, [], async ({ address }) => {
    await withActive(address.replace('settle', 'settles'), {}, ({ error }) =>
      assert.match(error.message, /^TLS failed: [a-z ]+$/),
    );
    const traffic = await trafficTo(address, {});
    assert.ok(traffic.includes('the content'));
    for (const form of ['utf8', 'hex', 'base64'])
      assert.not.ok(traffic.includes(Buffer.from(SECRET).toString(form)), form);
  }));

test('a host with several addresses says why each one failed', async () => {
  const server = createServer();
  await once(server.listen(0, '127.0.0.1'), 'listening');
  const { port } = server.address();
  server.close();
  const both = ['127.0.0.1', '::1'].map((address, index) => ({ address, family: 4 + 2 * index }));
  const replicaTls = { lookup: (_host, _options, done) => setImmediate(done, null, both) };
  await withActive(`settles://localhost:${port}`, { replicaTls }, ({ error }) =>
    assert.match(error.message, /127\.0\.0\.1.*; .*::1/),
  );
});

test('TLS hides the documents, and needs a certificate that is trusted', () => {
  const [cert, key] = certificateFiles();
  return withReplicas(1, ['--tls-cert', cert, '--tls-key', key], async (replica) => {
    const { address } = replica;
    assert.match(address, /^settles:/);
    await withActive(address, {}, ({ error }) => assert.match(error.message, /self.signed/));
    await withActive(address.replace('settles', 'settle'), {}, ({ state }) =>
      assert.is(state, 'down'),
    );
    const replicaTls = { ca: readFileSync(cert) };
    assert.not.ok((await trafficTo(address, { replicaTls })).includes('the content'));
    await withActive(address, { replicaTls }, ({ error }) =>
      assert.match(error.message, 'another store'),
    );
    await replica.stop();
    assert.match(await replica.errors, /TLS failed: [a-z ]+\n/);
  });
});

test.run();
