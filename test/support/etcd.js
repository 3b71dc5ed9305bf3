// A real etcd, on loopback ports, with its data in a temporary folder.
import { spawn } from 'node:child_process';
import { randomInt } from 'node:crypto';
import { once } from 'node:events';
import { cpSync, readFileSync, rmSync } from 'node:fs';
import https from 'node:https';
import net from 'node:net';
import { json } from 'node:stream/consumers';
import { setTimeout as sleep } from 'node:timers/promises';
import { range, tempFolder } from './store.js';

const running = new Set();
process.prependListener('exit', () => running.forEach((child) => child.kill('SIGKILL')));
for (const signal of ['SIGINT', 'SIGTERM']) process.once(signal, () => process.exit(1));

/** The process does not outlive this one, even if it is paused. */
export function endWithThis(child) {
  running.add(child.once('close', () => running.delete(child)));
}

/** Below the ports that the system hands out, so that one is still free when its owner restarts. */
const PORTS = { first: 20_000, blocks: 120, inBlock: 100 };
const ownPorts = [];

/** Undefined if the port is taken. */
function listenOn(port) {
  const server = net.createServer().listen(port, '127.0.0.1').unref();
  return once(server, 'listening').then(
    () => server,
    () => undefined,
  );
}

/** No port is given twice, here or in another suite: a process owns a block while it listens on its first. */
export async function freePort() {
  while (ownPorts.length === 0) {
    const first = PORTS.first + PORTS.inBlock * randomInt(PORTS.blocks);
    if (await listenOn(first)) ownPorts.push(...range(PORTS.inBlock - 1).map((n) => first + 1 + n));
  }
  const port = ownPorts.pop();
  const probe = await listenOn(port);
  if (probe === undefined) return freePort();
  await once(probe.ref().close(), 'close');
  return port;
}

/** Polls until `check` gives something. The limit is only so that a hang ends as a failure. */
export async function eventually(what, check, ms = 60_000) {
  for (const deadline = performance.now() + ms; performance.now() < deadline; await sleep(50)) {
    const outcome = await check();
    if (outcome) return outcome;
  }
  throw new Error(`gave up waiting until ${what}`);
}

/** Runs `work` while each owner's `child` is stopped by a signal. */
export function whilePaused(owners, work) {
  for (const { child } of owners) child.kill('SIGSTOP');
  try {
    return work();
  } finally {
    for (const { child } of owners) child.kill('SIGCONT');
  }
}

export function restoreFolder(backup, folder) {
  rmSync(folder, { recursive: true });
  cpSync(backup, folder, { recursive: true });
}

const freeUrl = async () => `http://127.0.0.1:${await freePort()}`;

/** `member` and each of `all` has a `name`, a `url` and a `peerUrl`. */
async function startMember({ name, url, peerUrl, healthUrl = url, more }, all) {
  const flags = {
    name,
    'data-dir': tempFolder(),
    'listen-client-urls': url,
    'advertise-client-urls': url,
    'listen-peer-urls': peerUrl,
    'initial-advertise-peer-urls': peerUrl,
    'initial-cluster': all.map((each) => `${each.name}=${each.peerUrl}`).join(),
    ...more,
  };
  const etcd = {
    url,
    async start() {
      const args = Object.entries(flags).map(([flag, value]) => `--${flag}=${value}`);
      etcd.child = spawn('etcd', args, { stdio: ['ignore', 'ignore', 'pipe'] });
      let log = '';
      etcd.child.stderr.on('data', (chunk) => (log = (log + chunk).slice(-2000)));
      await once(etcd.child, 'spawn').catch((cause) => {
        throw new Error('these tests need etcd on the PATH: on Debian, install etcd-server', {
          cause,
        });
      });
      endWithThis(etcd.child);
      const isHealthy = () =>
        fetch(`${healthUrl}/health`).then(
          ({ ok }) => ok,
          () => false,
        );
      await eventually('etcd is healthy', isHealthy).catch((error) => {
        throw new Error(`${error.message}. It printed:\n${log}`);
      });
    },
    async stop() {
      if (etcd.child.kill('SIGKILL')) await once(etcd.child, 'close');
    },
    /** Copies its data, and gives a function that restarts it on that copy. */
    backUp() {
      const backup = tempFolder();
      whilePaused([etcd], () => cpSync(flags['data-dir'], backup, { recursive: true }));
      return async () => {
        await etcd.stop();
        restoreFolder(backup, flags['data-dir']);
        await etcd.start();
      };
    },
    /** Calls the gateway, with `key`, `range_end` and `value` as text. */
    async call(path, fields = {}) {
      const encoded = Object.entries(fields).map(([field, text]) => [field, btoa(text)]);
      const body = JSON.stringify(Object.fromEntries(encoded));
      return (await fetch(`${url}/v3/${path}`, { method: 'POST', body })).json();
    },
  };
  await etcd.start();
  return etcd;
}

export async function startEtcdMembers(count) {
  const describe = async (place) => ({
    name: `member-${place}`,
    url: await freeUrl(),
    peerUrl: await freeUrl(),
  });
  const all = await Promise.all(range(count).map(describe));
  return Promise.all(all.map((member) => startMember(member, all)));
}

/**
 * It speaks TLS, and wants a client certificate from `authority`. `ask(path, body, token)` calls its
 * gateway. `flags` are etcd's own.
 */
export async function startSecureEtcd(authority, flags) {
  const [cert, key] = authority.issue('etcd');
  const healthUrl = await freeUrl();
  const member = {
    name: 'secure',
    url: `https://127.0.0.1:${await freePort()}`,
    peerUrl: await freeUrl(),
    healthUrl,
    more: {
      'cert-file': cert,
      'key-file': key,
      'trusted-ca-file': authority.file,
      'client-cert-auth': true,
      'listen-metrics-urls': healthUrl,
      ...flags,
    },
  };
  const etcd = await startMember(member, [member]);
  const pems = [authority.file, ...authority.issue()].map((file) => readFileSync(file));
  const tls = { ca: pems[0], cert: pems[1], key: pems[2] };
  etcd.ask = async (path, body, token) => {
    const options = { ...tls, method: 'POST', headers: token && { authorization: token } };
    const request = https.request(`${etcd.url}/v3/${path}`, options).end(JSON.stringify(body));
    const reply = await json((await once(request, 'response'))[0]);
    if (reply.error) throw new Error(`${path}: ${reply.error}`);
    return reply;
  };
  return etcd;
}

export async function startEtcd() {
  return (await startEtcdMembers(1))[0];
}
