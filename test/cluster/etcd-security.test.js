// An etcd with TLS, client certificates and logins, and the warning of its lease fault.
import { writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { setTimeout as sleep } from 'node:timers/promises';
import { suite } from 'uvu';
import * as assert from 'uvu/assert';
import { etcdSecurityIn } from '../../dist/engine/cli/etcd-flags.js';
import { EtcdGateway } from '../../dist/engine/cluster/etcd-gateway.js';
import { hasLeaseFault } from '../../dist/engine/cluster/etcd-version.js';
import { etcdOf } from '../../dist/engine/cluster/registry.js';
import { authority } from '../support/certificate.js';
import { settledb } from '../support/cluster.js';
import { endWithThis, eventually, startSecureEtcd } from '../support/etcd.js';
import { LOGIN_ENV, startServerWith, withSdk } from '../support/served.js';
import { storePath, tempFolder } from '../support/store.js';
import { assertAll, writeAll } from './keys.js';

const test = suite('etcd security');

const TOKEN_SECONDS = 1;
const USER = { name: 'settledb', password: 'a secret of etcd' };
const ROOT = { name: 'root', password: 'a secret of root' };
const ENV = { SETTLEDB_ETCD_USERNAME: USER.name, SETTLEDB_ETCD_PASSWORD: USER.password };

const ca = authority();
const etcd = await startSecureEtcd(ca, { 'auth-token-ttl': TOKEN_SECONDS, 'bcrypt-cost': 4 });
test.after(etcd.stop);
for (const user of [USER, ROOT]) {
  await etcd.ask('auth/user/add', user);
  await etcd.ask('auth/role/add', { name: user.name });
  await etcd.ask('auth/user/grant', { user: user.name, role: user.name });
}
const perm = { permType: 'READWRITE', key: btoa('/settledb/'), range_end: btoa('/settledb0') };
await etcd.ask('auth/role/grant', { name: USER.name, perm });

const clientFlags = ([cert, key]) => ['--etcd-cert', cert, '--etcd-key', key];
const CLIENT = ca.issue();
const TRUSTING = ['--etcd', etcd.url, '--etcd-ca', ca.file];
const FLAGS = [...TRUSTING, ...clientFlags(CLIENT)];
/** etcd drops expired tokens once a second. */
const outliveTokens = () => sleep(1000 * (TOKEN_SECONDS + 1.5));

test('every command works, while logins are switched on and tokens expire', async () => {
  const log = [];
  const [dir, backup, file] = [storePath(), storePath(), join(tempFolder(), 'password')];
  const options = { env: ENV, onLog: (line) => log.push(line) };
  const node = await startServerWith(options, dir, ...FLAGS, '--replicas', '0');
  endWithThis(node.child);
  writeFileSync(file, `${USER.password}\n`);
  const succeeds = async (...args) => {
    const env = { ...LOGIN_ENV, SETTLEDB_ETCD_USERNAME: USER.name };
    const outcome = await settledb(
      ['cluster', ...args, ...FLAGS, '--etcd-password-file', file],
      env,
    );
    assert.is(outcome.code, 0, outcome.stderr);
    return outcome.stdout;
  };
  try {
    await withSdk(node, async (bucket, docs) => {
      await writeAll(docs, 1);
      await etcd.ask('auth/enable', {});
      await bucket.collections().createScope('before');
      await outliveTokens();
      await bucket.collections().createScope('after');
      await assertAll(docs, 1);
    });
    assert.match(await succeeds('status'), /^state +ok$/m);
    assert.match(await succeeds('force-open'), 'No shard is unavailable');
    await succeeds('backup', backup);
    assert.match(await succeeds('restore', backup, storePath(), '--cluster', 'b'), '16 documents');
  } finally {
    assert.is(await node.stop(), 0);
  }
  assert.match(await succeeds('repair', dir), 'etcd is up to date');
  const { version } = await etcd.ask('maintenance/status', {});
  const warning = `etcd at ${etcd.url} is version ${version}, in which a leader that stalls`;
  assert.is(log.join().includes(warning), hasLeaseFault(version));
  assert.not.match(log.join(), /secret|lease had ended|login/);
});

test('a watch that begins with an expired token hears of changes', async () => {
  const { tls } = etcdSecurityIn({ etcdCa: ca.file, etcdCert: CLIENT[0], etcdKey: CLIENT[1] });
  const address = { etcd: etcd.url, etcdSecurity: { tls, login: USER }, cluster: 'watched' };
  const [watcher, writer] = [etcdOf(address), etcdOf(address)];
  await watcher.list();
  await outliveTokens();
  const heard = [];
  void watcher.watch((revision) => heard.push(revision));
  try {
    await eventually('the watch has begun', () => heard.length >= 2, 10_000);
    const { revision } = await writer.transact([], [{ key: 'a', value: 'b' }]);
    await eventually('the change is heard of', () => heard.includes(revision), 10_000);
  } finally {
    watcher.close();
  }
});

test('each refusal says what is missing, and shows no secret', async () => {
  const wrong = { ...ENV, SETTLEDB_ETCD_PASSWORD: 'another secret' };
  for (const [flags, env, code, message] of [
    [FLAGS, {}, 1, 'it needs a login'],
    [FLAGS, wrong, 1, 'refuses the name or the password'],
    [FLAGS, { SETTLEDB_ETCD_PASSWORD: 'secret' }, 2, 'needs SETTLEDB_ETCD_USERNAME'],
    [TRUSTING, ENV, 1, 'needs a client certificate'],
    [['--etcd', etcd.url, ...clientFlags(CLIENT)], ENV, 1, '--etcd-ca'],
    [[...TRUSTING, ...clientFlags(ca.issue('named'))], ENV, 1, 'common name'],
    [[...TRUSTING, ...clientFlags([CLIENT[0], ca.issue()[1]])], ENV, 2, 'cannot be used'],
    [['--etcd', etcd.url.replace('//', '//me:secret@')], {}, 2, 'takes no credentials'],
  ]) {
    const outcome = await settledb(['cluster', 'status', ...flags], env);
    assert.match(outcome.stderr, message, outcome.stderr);
    assert.not.match(outcome.stderr, 'secret');
    assert.is(outcome.code, code);
  }
});

test('a password goes over plain HTTP only to loopback, unless that is waived', () => {
  // A gateway connects to nothing until it is called.
  const gateway = (url, more) => new EtcdGateway(url, { login: USER, ...more });
  assert.throws(() => gateway('http://192.0.2.1:2379'), /--allow-plain-text/);
  assert.is(gateway('http://192.0.2.1:2379', { allowPlainText: true }).members, 1);
  assert.is(gateway('http://[::1]:2379,https://192.0.2.1:2379').members, 2);
  assert.throws(() => gateway('http://127.0.0.1:2379', { tls: {} }), /is not https/);
});

test('a password in an address is not shown, even if it has a comma', () => {
  assert.throws(() => new EtcdGateway('http://me:secret,more@127.0.0.1', {}), /no credentials/);
});

test('the lease fault is known by the version', () => {
  const versions = ['3.3.27', '3.4.30', '3.4.31', '3.5.9', '3.5.12', '3.5.13', '3.6.0', 'other'];
  assert.equal(versions.filter(hasLeaseFault), ['3.3.27', '3.4.30', '3.5.9', '3.5.12']);
});

test.run();
