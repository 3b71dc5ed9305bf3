/** Each store behind one interface, used as its own documentation advises, with JSON in and out. */
import type { Customer } from '../documents.js';

export interface Engine {
  /** Resolves when the store acknowledges the write. */
  put(key: string, value: Customer): Promise<unknown>;
  /** Resolves when the write would survive a power cut. */
  putDurably(key: string, value: Customer): Promise<unknown>;
  get(key: string): Customer | undefined | Promise<Customer | undefined>;
  /** Resolves when every acknowledged write would survive a power cut. */
  persisted(): Promise<unknown>;
  close(): Promise<unknown>;
}

async function settledb(folder: string): Promise<Engine> {
  const { open, DurabilityLevel } = await import('../../engine/index.js');
  const bucket = await open(folder);
  const customers = bucket.defaultCollection<Customer>();
  // The others let two writers of one key follow each other too.
  const durably = { durabilityLevel: DurabilityLevel.PersistToMajority, waitIfBusy: true };
  return {
    put: (key, value) => customers.upsert(key, value),
    putDurably: (key, value) => customers.upsert(key, value, durably),
    get: async (key) => (await customers.get(key)).content,
    persisted: () => bucket.persisted(),
    close: () => bucket.close(),
  };
}

async function lmdb(folder: string): Promise<Engine> {
  const { open } = await import('lmdb');
  const db = open<Customer, string>({ path: folder, encoding: 'json' });
  return {
    put: (key, value) => db.put(key, value),
    async putDurably(key, value) {
      // A put resolves when it is committed and visible, which is before it is flushed.
      await db.put(key, value);
      await db.flushed;
    },
    get: (key) => db.get(key),
    persisted: () => db.flushed,
    close: () => db.close(),
  };
}

async function level(folder: string): Promise<Engine> {
  const { Level } = await import('level');
  const db = new Level<string, Customer>(folder, { valueEncoding: 'json' });
  await db.open();
  const durably = { sync: true };
  return {
    put: (key, value) => db.put(key, value),
    putDurably: (key, value) => db.put(key, value, durably),
    // Several times faster than get(), which goes through the thread pool.
    get: (key) => db.getSync(key),
    // LevelDB has no flush call, but a synced write syncs the log before it.
    persisted: () => db.del('flush', durably),
    close: () => db.close(),
  };
}

export const engines = { settledb, lmdb, level } as const;
export type EngineName = keyof typeof engines;
