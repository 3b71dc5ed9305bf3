/** A thousand clients that never read, and what they cost the server and a healthy client. */
import { spawn } from 'node:child_process';
import { randomBytes, randomUUID } from 'node:crypto';
import { once } from 'node:events';
import { mkdirSync, mkdtempSync, rmSync } from 'node:fs';
import type { Socket } from 'node:net';
import { join } from 'node:path';
import { createInterface } from 'node:readline';
import { setTimeout } from 'node:timers/promises';
import type { Collection } from 'couchbase';
import { open } from '../../engine/index.js';
import { BIN } from '../replica-process.js';
import { frame, logIn, type Login } from './bare-client.js';

const MIB: number = 1024 * 1024;
const LOGIN: Login = { username: 'bench', password: randomUUID() };
const GETTERS: number = 750;
const HALF_SENDERS: number = 250;
const PIPELINED_GETS: number = 200;
const LARGE_BYTES: number = 19_000_000;
const SIZES: Record<string, number> = { '1 kB': 1000, '500 kB': 500_000, '19 MB': LARGE_BYTES };
const SAMPLE_MS: number = 100;
/** The system keeps the peak, which samples could miss. */
const TELLS_PEAK: string =
  'data:text/javascript,process.on("exit", () => console.log(1024 * process.resourceUsage().maxRSS))';

type Metrics = (name: string) => number;

export async function overloadReport(flags: { dir: string; seconds: number }): Promise<string> {
  mkdirSync(flags.dir, { recursive: true });
  const folder = mkdtempSync(join(flags.dir, 'overload-'));
  const bucket = await open(folder);
  for (const [key, bytes] of Object.entries(SIZES))
    await bucket.defaultCollection().upsert(key, randomBytes(bytes));
  await bucket.compact();
  await bucket.close();
  const args = ['--import', TELLS_PEAK, BIN, 'serve', folder, '--port', '0', '--admin-port', '0'];
  const server = spawn(process.execPath, args, {
    env: { SETTLEDB_USERNAME: LOGIN.username, SETTLEDB_PASSWORD: LOGIN.password },
    stdio: ['ignore', 'pipe', 'inherit'],
  });
  const ended = once(server, 'close');
  try {
    const lines = createInterface({ input: server.stdout })[Symbol.asyncIterator]();
    const [, address, adminUrl] = / on (\S+) and (\S+)$/.exec((await lines.next()).value)!;
    const idleBytes = (await metricsOf(adminUrl!))('process_resident_memory_bytes');
    const { memoryRows, callRows } = await overload(address!, adminUrl!, 5000 * flags.seconds);
    server.kill();
    return [
      `${GETTERS} clients each pipeline ${PIPELINED_GETS} gets of a 19 MB document, and ${HALF_SENDERS} send half of a 19 MB write. None reads, and each that is cut off connects again.\n`,
      '| The server | |\n| --- | --: |',
      ...memoryRows,
      `| Resident memory before | ${inMib(idleBytes)} |`,
      `| Peak resident memory | ${inMib(Number((await lines.next()).value))} |\n`,
      '| A healthy SDK client meanwhile | Answered | Median | Slowest |\n| --- | --: | --: | --: |',
      ...callRows,
    ].join('\n');
  } finally {
    if (!server.killed) server.kill();
    await ended;
    rmSync(folder, { recursive: true });
  }
}

async function overload(
  address: string,
  adminUrl: string,
  ms: number,
): Promise<{ memoryRows: string[]; callRows: string[] }> {
  const { default: couchbase } = await import('couchbase');
  const stopMisbehaving = await misbehave(Number(new URL(address).port));
  const options = { ...LOGIN, timeouts: { kvTimeout: 30_000 } };
  const cluster = await couchbase.connect(`${address}?enable_dns_srv=false`, options);
  try {
    let mostUsed = 0;
    const sample = async (): Promise<void> => {
      mostUsed = Math.max(mostUsed, (await metricsOf(adminUrl))('settledb_memory_used_bytes'));
      await setTimeout(SAMPLE_MS);
    };
    const callRows: string[] = [];
    const calls = Object.entries(callsOn(cluster.bucket('default').defaultCollection()));
    for (const [name, call] of calls) {
      const share = ms / calls.length;
      const [times] = await Promise.all([repeatFor(share, call), repeatFor(share, sample)]);
      const [median, slowest] = [times[times.length >> 1]!, times.at(-1)!];
      callRows.push(
        `| ${name} | ${times.length} | ${median.toFixed(1)} ms | ${slowest.toFixed(1)} ms |`,
      );
    }
    const metric = await metricsOf(adminUrl);
    const memoryRows = [
      `| Connections at the end | ${metric('settledb_connections')} |`,
      `| Stalled connections that it closed | ${metric('settledb_evicted_connections_total')} |`,
      `| Its budget | ${inMib(metric('settledb_memory_budget_bytes'))} |`,
      `| The most of it seen in use | ${inMib(mostUsed)} |`,
    ];
    return { memoryRows, callRows };
  } finally {
    stopMisbehaving();
    await cluster.close();
  }
}

function callsOn(docs: Collection): Record<string, () => Promise<unknown>> {
  const gets = Object.entries(SIZES).map(([key, bytes]) => {
    const get = async (): Promise<void> => {
      const content: Buffer = (await docs.get(key)).content;
      if (content.length !== bytes) throw new Error(`${key} came with ${content.length} bytes`);
    };
    return [`\`get\` of ${key}`, get];
  });
  const small = randomBytes(1000);
  return { '`upsert` of 1 kB': () => docs.upsert('written', small), ...Object.fromEntries(gets) };
}

/** Gives the function that ends it. */
async function misbehave(port: number): Promise<() => void> {
  const gets = Buffer.concat(Array(PIPELINED_GETS).fill(frame(0x00, '19 MB', '')));
  const halfWrite = frame(0x01, 'half', Buffer.alloc(LARGE_BYTES), 8).subarray(0, LARGE_BYTES / 2);
  const sockets = new Set<Socket>();
  const connect = async (bytes: Buffer): Promise<void> => {
    const socket = await logIn(port, LOGIN);
    if (isOver) return void socket.destroy();
    sockets.add(socket);
    socket.write(bytes);
    socket.once('close', () => {
      sockets.delete(socket);
      // The server may be stopping.
      if (!isOver) connect(bytes).catch(() => undefined);
    });
  };
  let isOver = false;
  // A socket that reads nothing learns that it has been cut off only when it writes.
  const trickle = setInterval(() => {
    for (const socket of sockets)
      if (socket.writableLength === 0) socket.write(gets.subarray(0, 29));
  }, 1000);
  const every = (GETTERS + HALF_SENDERS) / HALF_SENDERS;
  for (let count = 0; count < GETTERS + HALF_SENDERS; count++)
    await connect(count % every === 0 ? halfWrite : gets);
  return () => {
    isOver = true;
    clearInterval(trickle);
    for (const socket of sockets) socket.destroy();
  };
}

/** Gives each call's milliseconds, the shortest first. */
async function repeatFor(ms: number, call: () => Promise<unknown>): Promise<number[]> {
  const times: number[] = [];
  for (const endMs = performance.now() + ms; performance.now() < endMs;) {
    const startMs = performance.now();
    await call();
    times.push(performance.now() - startMs);
  }
  return times.sort((a, b) => a - b);
}

async function metricsOf(adminUrl: string): Promise<Metrics> {
  const headers = { authorization: `Basic ${btoa(`${LOGIN.username}:${LOGIN.password}`)}` };
  const text = await (await fetch(`${adminUrl}/metrics`, { headers })).text();
  return (name) => Number(new RegExp(`^${name} (.+)$`, 'm').exec(text)![1]);
}

function inMib(bytes: number): string {
  return `${Math.round(bytes / MIB)} MiB`;
}
