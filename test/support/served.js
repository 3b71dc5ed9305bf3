// The `settledb serve` command as a process of its own, and the official SDK as its client.
import { spawn } from 'node:child_process';
import { once } from 'node:events';
import { createInterface } from 'node:readline';
import { setTimeout as sleep } from 'node:timers/promises';
import couchbase from 'couchbase';
import * as assert from 'uvu/assert';
import { BIN } from './cli.js';

/** However a suite ends, it leaves no server behind. */
const ENDS_WITH_PARENT =
  'data:text/javascript,process.on("disconnect", process.exit); process.channel && process.channel.unref()';

/** With the characters that SCRAM has to escape, and one that HTTP splits at. */
export const LOGIN = { username: 'ada,=', password: 'correct: horsé' };
export const LOGIN_ENV = { SETTLEDB_USERNAME: LOGIN.username, SETTLEDB_PASSWORD: LOGIN.password };

/** Resolves once it listens. `stop` sends a signal, and gives the exit code or the fatal signal. */
export function startServer(dir, ...flags) {
  return startServerWith({}, dir, ...flags);
}

/** `imports` are loaded before the command. `onLog` takes its standard error, line by line. */
export async function startServerWith({ imports = [], onLog = console.error, env }, dir, ...flags) {
  const args = [
    ...[ENDS_WITH_PARENT, ...imports].flatMap((url) => ['--import', url]),
    BIN,
    'serve',
    dir,
    '--port',
    '0',
    '--admin-port',
    '0',
    ...flags,
  ];
  const child = spawn(process.execPath, args, {
    env: { ...LOGIN_ENV, ...env },
    stdio: ['ignore', 'pipe', 'pipe', 'ipc'],
  });
  createInterface({ input: child.stderr }).on('line', onLog);
  const ended = once(child, 'close').then(([code, signal]) => signal ?? code);
  const line = await Promise.race([once(createInterface({ input: child.stdout }), 'line'), ended]);
  const [, connectionString, adminUrl] = / on (\S+) and (\S+)$/.exec(line[0]) ?? [];
  if (adminUrl === undefined) throw new Error(`the server did not start: ${line}`);
  const stop = (signal = 'SIGTERM') => {
    child.kill(signal);
    return ended;
  };
  return { connectionString, adminUrl, stop, child, ended, banner: line[0] };
}

export async function connectSdk({ connectionString }, options) {
  // So that a slow machine fails no test.
  const timeouts = { kvTimeout: 30_000, kvDurableTimeout: 30_000 };
  const client = await couchbase.connect(`${connectionString}?enable_dns_srv=false`, {
    ...LOGIN,
    timeouts,
    ...options,
  });
  await awaitNodes(client);
  return client;
}

/**
 * SDK 4.7 may never send a call that is made just as its connection to a node becomes ready. The wait
 * has a limit because a test may have killed a node that is still listed.
 */
async function awaitNodes(client) {
  const { KeyValue } = couchbase.ServiceType;
  for (const end = performance.now() + 3000; performance.now() < end; await sleep(5)) {
    const { services } = await client.ping({ bucket: 'default', serviceTypes: [KeyValue] });
    if (services[KeyValue]?.every(({ state }) => state === couchbase.PingState.Ok)) return;
  }
}

export const errorOf = (call) =>
  call.then(
    () => assert.unreachable('it succeeded'),
    (error) => error,
  );

/** The SDK's errors have no stack, and at such an error uvu drops the rest of its suite in silence. */
export function withStack(error) {
  error.stack ??= `${error}\n${JSON.stringify(error.context)}`;
  throw error;
}

/** Runs `work(bucket, defaultCollection, cluster)` with a connection of its own. */
export async function withSdk(server, work, options) {
  const cluster = await connectSdk(server, options);
  try {
    const bucket = cluster.bucket('default');
    return await work(bucket, bucket.defaultCollection(), cluster).catch(withStack);
  } finally {
    await cluster.close();
  }
}
