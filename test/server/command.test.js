// `settledb serve` as an operator starts it: what it refuses, the store's options, and npm's shell.
import { execFile, spawn } from 'node:child_process';
import { once } from 'node:events';
import { existsSync, mkdirSync, readFileSync, statSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { createInterface } from 'node:readline';
import { setTimeout as sleep } from 'node:timers/promises';
import { suite } from 'uvu';
import * as assert from 'uvu/assert';
import { decodeManifest } from '../../dist/format/manifest.js';
import { checkServeOptions } from '../../dist/engine/server/options.js';
import { assertFailure, BIN } from '../support/cli.js';
import { LOGIN, LOGIN_ENV, startServer, withSdk } from '../support/served.js';
import { eventually } from '../support/stall.js';
import { storePath, tempFolder } from '../support/store.js';

const test = suite('the serve command');

/** It is for documentation and no machine has it, so even a broken check could not listen on it. */
const NOT_LOOPBACK = '192.0.2.1';
const ANY_PORTS = ['--port', '0', '--admin-port', '0'];

const manifestOf = (dir) => decodeManifest(readFileSync(join(dir, 'manifest-a')), dir);

function settledb(args, env) {
  return new Promise((resolve) => {
    const options = { env: { ...LOGIN_ENV, ...env }, timeout: 60_000 };
    const child = execFile(process.execPath, [BIN, ...args], options, (_, stdout, stderr) =>
      resolve({ code: child.exitCode, stdout, stderr }),
    );
  });
}

test('plain text is for loopback addresses, and a password is long, unless that is waived', () => {
  const check = (options) => checkServeOptions({ ...LOGIN, ...options });
  for (const host of ['127.0.0.1', '127.8.9.1', '::1', '::ffff:127.0.0.1', 'LocalHost'])
    assert.is(check({ host }).host, host);
  for (const host of ['0.0.0.0', '::', '0', NOT_LOOPBACK, '127.0.0.1.example', '::ffff:c000:201']) {
    assert.throws(() => check({ host }), /not a loopback address.*allowPlainText/);
    assert.is(check({ host, allowPlainText: true }).host, host);
    assert.is(check({ host, tls: { cert: 'a', key: 'b' } }).host, host);
  }
  const password = 'é'.repeat(11);
  assert.throws(() => check({ password }), /fewer than 12 characters.*allowWeakPassword/);
  assert.ok(check({ password, allowWeakPassword: true }).credentials.accepts('ada,=', password));
});

test('a refusal names the flag that waives it, and creates nothing', async () => {
  const dir = storePath();
  const serve = ['serve', dir, ...ANY_PORTS];
  const replica = ['replica', dir, '--port', '0'];
  const secret = { SETTLEDB_REPLICA_SECRET: 'long enough to pass' };
  for (const [args, env, message] of [
    [[...serve, '--host', NOT_LOOPBACK], {}, '--allow-plain-text'],
    [serve, { SETTLEDB_PASSWORD: 'hunter2' }, '--allow-weak-password'],
    [[...replica, '--host', NOT_LOOPBACK], secret, '--allow-plain-text'],
    [replica, { SETTLEDB_REPLICA_SECRET: 'hunter2' }, '--allow-weak-password'],
    [[...serve, '--memory-budget', '64MiB'], {}, 'need 384 MiB'],
    [[...serve, '--cache-bytes', '1TB'], {}, 'such as 64KiB'],
    [[...serve, '--scrub-bytes-per-second', '1'], {}, '--scrub-bytes-per-second must be'],
    [[...serve, '--compaction-threshold', '2'], {}, '--compaction-threshold must be'],
  ]) {
    const outcome = await settledb(args, env);
    assertFailure(outcome, 2, message);
    assert.not.match(outcome.stderr, 'hunter2');
  }
  assert.not(existsSync(dir));
});

test("it takes the store's options", async () => {
  const dir = storePath();
  const flags = `--cache-bytes 3MiB --max-log-bytes 1M --compaction-threshold 0.5 --mode 640
    --compaction-bytes-per-second 10MiB --max-expiry 3600 --purge-interval 60 --vbuckets 64
    --durability-level PersistToMajority --scrub-bytes-per-second 1MiB`;
  const server = await startServer(dir, ...flags.split(/\s+/));
  try {
    await withSdk(server, async (_, docs, cluster) => {
      await docs.upsert('a', 1);
      const { expiryTime } = await docs.get('a', { withExpiry: true });
      assert.ok(expiryTime > 0 && expiryTime <= Date.now() / 1000 + 3601);
      assert.is((await cluster.buckets().getBucket('default')).ramQuotaMB, 3);
    });
  } finally {
    assert.is(await server.stop(), 0);
  }
  const settings = { vbuckets: 64, maxExpiry: 3600, purgeInterval: 60, durabilityLevel: 3 };
  assert.equal({ ...manifestOf(dir).settings }, settings);
  assert.is(statSync(join(dir, 'manifest-a')).mode & 0o777, 0o640);
});

/** Runs npm in a project whose `settledb` is this one, and gives `work` the server that comes up. */
async function underNpm(args, scripts, work) {
  const cwd = tempFolder();
  mkdirSync(join(cwd, 'node_modules/.bin'), { recursive: true });
  const shim = `#!/bin/sh\necho $$ > pid\nexec "${process.execPath}" "${BIN}" "$@"\n`;
  writeFileSync(join(cwd, 'node_modules/.bin/settledb'), shim, { mode: 0o755 });
  writeFileSync(join(cwd, 'package.json'), JSON.stringify({ scripts }));
  const { PATH } = process.env;
  const env = { ...LOGIN_ENV, PATH, HOME: cwd, npm_config_update_notifier: 'false' };
  const npm = spawn('npm', ['--silent', '--offline', ...args], { cwd, env });
  const exited = once(npm, 'exit');
  // The server is the last to hold npm's output open.
  let hasEnded = false;
  npm.stdout.on('close', () => (hasEnded = true));
  const [banner] = await once(createInterface({ input: npm.stdout }), 'line');
  const [, connectionString, adminUrl] = / on (\S+) and (\S+)$/.exec(banner);
  const ended = () => eventually(() => hasEnded, 'the server has ended');
  try {
    await work({ npm, exited, ended, cwd, connectionString, adminUrl });
  } finally {
    if (!hasEnded) process.kill(Number(readFileSync(join(cwd, 'pid'), 'utf8')), 'SIGKILL');
  }
}

const SERVE = `settledb serve data --vbuckets 8 ${ANY_PORTS.join(' ')}`;

for (const [name, args, scripts] of [
  ['npx', ['exec', '--', ...SERVE.split(' ')], {}],
  ['a script that runs another', ['start'], { start: 'npm run db', db: `true && ${SERVE} 2>&1` }],
]) {
  test(`SIGTERM to ${name} stops the server in order`, () =>
    underNpm(args, scripts, async (server) => {
      await withSdk(server, (_, docs) => docs.upsert('a', 1));
      const dir = join(server.cwd, 'data');
      assert.is(manifestOf(dir).closed, false);
      server.npm.kill('SIGTERM');
      await server.ended();
      assert.is(manifestOf(dir).closed, true);
    }));
}

test('a server that a script leaves in the background outlives the script', () =>
  underNpm(['start'], { start: `nohup ${SERVE} & read line` }, async (server) => {
    server.npm.stdin.end('\n');
    await server.exited;
    // Several times as long as the server would take to notice.
    await sleep(1000);
    assert.is((await fetch(`${server.adminUrl}/health`)).status, 200);
  }));

test.run();
