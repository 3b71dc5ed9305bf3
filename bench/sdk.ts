/** Gets and upserts through the official SDK against `settledb serve`, and what each costs the server. */
import { spawn } from 'node:child_process';
import { randomUUID } from 'node:crypto';
import { once } from 'node:events';
import { createInterface } from 'node:readline';
import { parseArgs } from 'node:util';
import couchbase, { type Collection } from 'couchbase';
import { concurrently } from './concurrently.js';
import { type Customer, customer, keyOf, scramble } from './documents.js';
import { forEachId, inTemporaryFolder } from './filled-store.js';
import { BIN } from './replica-process.js';

const LOGIN = { username: 'bench', password: randomUUID() } as const;
const WARM_UP_SECONDS: number = 0.5;
const COLUMNS: readonly string[] = ['In flight', 'Calls/s', 'Server CPU µs', 'Client CPU µs'];

const { values } = parseArgs({
  options: {
    documents: { type: 'string', default: '100000' },
    seconds: { type: 'string', default: '4' },
  },
});
const [documents, seconds] = [Number(values.documents), Number(values.seconds)];

type Step = (id: number) => Promise<unknown>;

function stepsOn(docs: Collection): Record<string, Step> {
  const durably = { durabilityLevel: couchbase.DurabilityLevel.PersistToMajority };
  return {
    async get(id) {
      const { content } = await docs.get(keyOf(id));
      if ((content as Customer).id !== id) throw new Error(`${keyOf(id)} has another's content`);
    },
    upsert: (id) => docs.upsert(keyOf(id), customer(id, 1)),
    'durable upsert': (id) => docs.upsert(keyOf(id), customer(id, 2), durably),
  };
}

/** Microseconds so far, in all threads. */
async function cpuTimes(adminUrl: string): Promise<[server: number, client: number]> {
  const headers = { authorization: `Basic ${btoa(`${LOGIN.username}:${LOGIN.password}`)}` };
  const metrics = await (await fetch(`${adminUrl}/metrics`, { headers })).text();
  const { user, system } = process.cpuUsage();
  return [1e6 * Number(/^process_cpu_seconds_total (.+)$/m.exec(metrics)![1]), user + system];
}

let calls: number = 0;

function runFor(runSeconds: number, width: number, step: Step): Promise<number> {
  const endMs = performance.now() + 1000 * runSeconds;
  const goesOn = (): boolean => performance.now() < endMs;
  return concurrently(width, goesOn, () => step(scramble(calls++) % documents));
}

function printRow(title: string, cells: readonly string[]): void {
  console.log(title.padEnd(16) + cells.map((cell) => cell.padStart(15)).join(''));
}

async function measure(docs: Collection, adminUrl: string): Promise<void> {
  await forEachId(documents, (id) => docs.upsert(keyOf(id), customer(id, 0)));
  printRow('', COLUMNS);
  for (const [name, step] of Object.entries(stepsOn(docs))) {
    for (const width of [1, 64]) {
      await runFor(WARM_UP_SECONDS, width, step);
      const before = await cpuTimes(adminUrl);
      const startMs = performance.now();
      const count = await runFor(seconds, width, step);
      const rate = Math.round((1000 * count) / (performance.now() - startMs));
      const costs = (await cpuTimes(adminUrl)).map(
        (after, side) => (after - before[side]!) / count,
      );
      printRow(name, [
        `${width}`,
        rate.toLocaleString('en-US'),
        ...costs.map((us) => us.toFixed(1)),
      ]);
    }
  }
}

await inTemporaryFolder(async (folder) => {
  const server = spawn(process.execPath, [BIN, 'serve', folder, '--port=0', '--admin-port=0'], {
    env: { SETTLEDB_USERNAME: LOGIN.username, SETTLEDB_PASSWORD: LOGIN.password },
    stdio: ['ignore', 'pipe', 'inherit'],
  });
  const ended = once(server, 'close');
  try {
    const [line] = await Promise.race([once(createInterface(server.stdout), 'line'), ended]);
    const [, connectionString, adminUrl] = / on (\S+) and (\S+)$/.exec(line) ?? [];
    if (adminUrl === undefined) throw new Error('the server did not start');
    const cluster = await couchbase.connect(connectionString!, LOGIN);
    await measure(cluster.bucket('default').defaultCollection(), adminUrl).finally(() =>
      cluster.close(),
    );
  } finally {
    server.kill('SIGTERM');
    await ended;
  }
});
