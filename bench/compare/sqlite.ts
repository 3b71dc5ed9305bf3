/** SQLite through better-sqlite3, in WAL mode, with the caller grouping writes into transactions. */
import { join } from 'node:path';
import { requireFrom } from '../optional-packages.js';
import { CACHE_BYTES, type Encoding, type Engine } from './engine.js';
import { grouped, type Write } from './grouped.js';

/** As much of better-sqlite3 as is used here. Its own types are not installed with the project. */
interface Statement {
  run(...values: unknown[]): unknown;
  get(...values: unknown[]): unknown;
  all(...values: unknown[]): unknown[];
  pluck(): Statement;
}

interface Database {
  exec(sql: string): unknown;
  prepare(sql: string): Statement;
  transaction(work: (writes: Write[]) => void): (writes: Write[]) => void;
  close(): unknown;
}

export function openSqlite(path: string): Database {
  const Sqlite = requireFrom<new (path: string) => Database>('peers', 'better-sqlite3');
  const db = new Sqlite(path);
  db.exec(`
    PRAGMA journal_mode = WAL;
    PRAGMA synchronous = FULL;
    PRAGMA cache_size = -${CACHE_BYTES / 1024}`);
  return db;
}

export async function sqlite(folder: string, encoding: Encoding): Promise<Engine> {
  const db = openSqlite(join(folder, 'documents.db'));
  db.exec('CREATE TABLE IF NOT EXISTS documents (key TEXT PRIMARY KEY, value BLOB NOT NULL)');
  const upsert = db.prepare(
    'INSERT INTO documents VALUES (?, ?) ON CONFLICT (key) DO UPDATE SET value = excluded.value',
  );
  const select = db.prepare('SELECT value FROM documents WHERE key = ?').pluck();
  const range = db
    .prepare('SELECT value FROM documents WHERE key >= ? ORDER BY key LIMIT ?')
    .pluck();
  const encode = (value: unknown): unknown => (encoding === 'json' ? JSON.stringify(value) : value);
  const decode = (stored: unknown): unknown =>
    encoding === 'json' ? JSON.parse(stored as string) : stored;

  const writeAll = db.transaction((writes) => {
    for (const { key, value } of writes) upsert.run(key, encode(value));
  });
  let isFull = true;
  const writing = grouped((writes, isDurable) => {
    // NORMAL survives the end of the process, which is all that a plain write promises elsewhere.
    if (isFull !== isDurable) db.exec(`PRAGMA synchronous = ${isDurable ? 'FULL' : 'NORMAL'}`);
    isFull = isDurable;
    writeAll(writes);
  });
  return {
    ...writing,
    get: (key) => decode(select.get(key)),
    scan: (start, limit) => range.all(start, limit).map(decode),
    // A checkpoint syncs the log first.
    persisted: async () => db.exec('PRAGMA wal_checkpoint(FULL)'),
    close: async () => db.close(),
  };
}
