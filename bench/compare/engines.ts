/** Each store behind one interface, used as its own documentation advises. */
import { grouped } from './grouped.js';
import { sqlite } from './sqlite.js';
import { CACHE_BYTES, type Encoding, type Engine } from './engine.js';

async function settledb(folder: string): Promise<Engine> {
  const { open, DurabilityLevel, RangeScan, ScanTerm } = await import('../../engine/index.js');
  const bucket = await open(folder);
  const documents = bucket.defaultCollection<unknown>();
  // The others let two writers of one key follow each other too.
  const plainly = { waitIfBusy: true };
  const durably = { ...plainly, durabilityLevel: DurabilityLevel.PersistToMajority };
  const contentOf = ({ content }: { content: unknown }): unknown => content;
  return {
    // Its upkeep starts after two still ticks of a 1 s timer.
    quietMs: 3200,
    put: (key, value) => documents.upsert(key, value, plainly),
    putDurably: (key, value) => documents.upsert(key, value, durably),
    get: (key) => documents.get(key).then(contentOf),
    scan: async (start, limit) =>
      (await documents.scan(new RangeScan(new ScanTerm(start)), { limit })).map(contentOf),
    persisted: () => bucket.persisted(),
    close: () => bucket.close(),
  };
}

async function lmdb(folder: string, encoding: Encoding): Promise<Engine> {
  const { open } = await import('lmdb');
  // For objects, its own MessagePack with shared structures is quicker than JSON.
  const coding =
    encoding === 'json' ? { sharedStructuresKey: Symbol.for('structures') } : { encoding };
  const db = open<unknown, string>({ path: folder, ...coding });
  return {
    put: (key, value) => db.put(key, value),
    async putDurably(key, value) {
      // A put resolves when it is committed and visible, which is before it is flushed.
      await db.put(key, value);
      await db.flushed;
    },
    get: (key) => db.get(key),
    scan: (start, limit) => Array.from(db.getRange({ start, limit }), ({ value }) => value),
    persisted: () => db.flushed,
    close: () => db.close(),
  };
}

async function level(folder: string, encoding: Encoding, groups: boolean): Promise<Engine> {
  const { Level } = await import('level');
  const valueEncoding = encoding === 'json' ? 'json' : 'buffer';
  const db = new Level<string, unknown>(folder, { valueEncoding, cacheSize: CACHE_BYTES });
  await db.open();
  const durably = { sync: true };
  const alone: Pick<Engine, 'put' | 'putDurably'> = {
    put: (key, value) => db.put(key, value),
    putDurably: (key, value) => db.put(key, value, durably),
  };
  // A chained batch is the quicker of level's two kinds.
  const together = grouped((writes, sync) => {
    const batch = db.batch();
    for (const { key, value } of writes) batch.put(key, value);
    return batch.write({ sync });
  });
  return {
    ...(groups ? together : alone),
    // Several times faster than get(), which goes through the thread pool.
    get: (key) => db.getSync(key),
    scan: (gte, limit) => db.values({ gte, limit }).all(),
    // LevelDB has no flush call, but a synced write syncs the log before it.
    persisted: () => db.del('flush', durably),
    close: () => db.close(),
  };
}

export const engines = {
  settledb,
  lmdb,
  level: (folder, encoding) => level(folder, encoding, false),
  'level-grouped': (folder, encoding) => level(folder, encoding, true),
  sqlite,
} satisfies Record<string, (folder: string, encoding: Encoding) => Promise<Engine>>;

export type EngineName = keyof typeof engines;
export const ENGINE_NAMES = Object.keys(engines) as EngineName[];
