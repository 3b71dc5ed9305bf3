/** A store in another process, and one client of it on a Unix socket. */
import { type ChildProcess, fork, spawn } from 'node:child_process';
import { once } from 'node:events';
import { existsSync } from 'node:fs';
import { join } from 'node:path';
import { setTimeout as sleep } from 'node:timers/promises';
import { DurabilityLevel, open } from '../../engine/index.js';
import type { Customer } from '../documents.js';
import { requireFrom } from '../optional-packages.js';

export interface Service {
  get(key: string): Promise<Customer>;
  set(key: string, value: Customer): Promise<unknown>;
  /** From now on, a write is answered only once it is synced. */
  makeDurable(): Promise<void>;
  close(): Promise<void>;
}

interface Redis {
  get(key: string): Promise<string>;
  set(key: string, value: string): Promise<unknown>;
  config(action: 'SET', name: string, value: string): Promise<unknown>;
  disconnect(): void;
}

const SOCKET_NAME: string = 'redis.sock';

export const services = {
  async settledb(folder: string): Promise<Service> {
    const owner = fork(new URL('./owner.js', import.meta.url), [folder]);
    await once(owner, 'message');
    const bucket = await open(folder, { shared: true });
    const docs = bucket.defaultCollection<Customer>();
    let options: { durabilityLevel: DurabilityLevel } | undefined;
    return {
      get: async (key) => (await docs.get(key)).content,
      set: (key, value) => docs.upsert(key, value, options),
      async makeDurable() {
        options = { durabilityLevel: DurabilityLevel.PersistToMajority };
      },
      async close() {
        await bucket.close();
        await ended(owner, () => owner.disconnect());
      },
    };
  },

  /** Like a plain write of settledb's, one of its writes reaches the operating system before it is answered. */
  async redis(folder: string): Promise<Service> {
    const settings = {
      port: '0',
      unixsocket: SOCKET_NAME,
      save: '',
      appendonly: 'yes',
      appendfsync: 'everysec',
    };
    const flags = Object.entries(settings).flatMap(([name, value]) => [`--${name}`, value]);
    const server = spawn('redis-server', flags, { cwd: folder, stdio: 'ignore' });
    await once(server, 'spawn');
    const path = join(folder, SOCKET_NAME);
    while (!existsSync(path) && server.exitCode === null) await sleep(10);
    const Client = requireFrom<new (options: { path: string }) => Redis>('peers', 'ioredis');
    const client = new Client({ path });
    return {
      get: async (key) => JSON.parse(await client.get(key)) as Customer,
      set: (key, value) => client.set(key, JSON.stringify(value)),
      makeDurable: async () => void (await client.config('SET', 'appendfsync', 'always')),
      async close() {
        client.disconnect();
        await ended(server, () => server.kill());
      },
    };
  },
};

async function ended(child: ChildProcess, end: () => void): Promise<void> {
  const exit = once(child, 'exit');
  end();
  await exit;
}
