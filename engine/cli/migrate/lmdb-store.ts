/**
 * Reads an LMDB file through a link in the scratch folder. Even a reader writes to the lock file
 * beside the path that it opens, and this way that file is not the source's.
 */
import { existsSync, statSync, symlinkSync } from 'node:fs';
import { basename, dirname, join } from 'node:path';
import type * as lmdb from 'lmdb';
import { BadInputError, messageOf } from '../errors.js';
import { formatNumber, quoted } from '../output.js';
import {
  checkNotInUse,
  isChosen,
  watchForChanges,
  type Database,
  type ForeignStore,
  type Pair,
} from './foreign-store.js';
import type { ReaderJob } from './migration.js';
import { loadProjectPackage } from './project-package.js';

type RawDatabase = lmdb.Database<Buffer, Buffer>;

/** `lmdb` exports these, but its types leave them out. */
interface KeyCodec {
  bufferToKeyValue(key: Buffer): unknown;
  keyValueToBuffer(value: unknown): Buffer;
}

type Lmdb = typeof lmdb & KeyCodec;

const RAW = { keyEncoding: 'binary', encoding: 'binary' } as const;
const DATA_FILE: string = 'data.mdb';
const DATABASES_MAX: number = 4096;
/** A named database is a key of the main one, whose value is LMDB's `MDB_db` structure. */
const DESCRIPTOR_BYTES: number = 48;
const DESCRIPTOR_FLAGS_AT: number = 4;
/** `lmdb` stores the NUL that ends the name, which spares most other keys a look. */
const NAME_END: number = 0;
const Flag = { DupSort: 0x04, IntegerKey: 0x08, Versions: 0x100 } as const;
/** `Symbol.for('structures')`, under which msgpack keeps the field names that values share. */
const STRUCTURES_KEY: Buffer = Buffer.from('\x02structures');
const VERSION_BYTES: number = 8;
const COMPRESSED_MARK_MIN: number = 254;
const COMPRESSED_HEADER_BYTES: number = 4;

export function openLmdb(job: ReaderJob): ForeignStore {
  const dataFile = statSync(job.path).isDirectory() ? join(job.path, DATA_FILE) : job.path;
  if (!existsSync(dataFile)) {
    throw new BadInputError(`this is not an LMDB folder: it has no file named ${DATA_FILE}`);
  }
  if (statSync(dataFile).size === 0) throw new BadInputError('its data file is empty');
  const library = loadLmdb();
  checkNotInUse(`${dataFile}-lock`, 'exclusive');
  if (basename(dataFile) === DATA_FILE) {
    checkNotInUse(join(dirname(dataFile), 'lock.mdb'), 'exclusive');
  }
  const checkUnchanged = watchForChanges([dataFile]);
  symlinkSync(dataFile, join(job.scratch, DATA_FILE));
  const root = openRoot(library, job.scratch);

  const named = namedDatabases(root);

  function* pairs(): Generator<Pair> {
    if (isChosen('', job))
      yield* pairsOf(library, root, '', job.versioned ? Flag.Versions : 0, job, named);
    for (const [name, flags] of named) {
      if (isChosen(name, job)) yield* pairsOf(library, root, name, flags, job, new Map());
    }
    checkUnchanged();
  }
  return { pairs };
}

function loadLmdb(): Lmdb {
  const found = loadProjectPackage<Lmdb>('lmdb');
  if (found !== undefined) return found;
  throw new BadInputError(
    'reading it takes the package "lmdb"; run this command in a project that has it, or after "npm install lmdb"',
  );
}

function openRoot(library: Lmdb, path: string): lmdb.RootDatabase<Buffer, Buffer> {
  try {
    return library.open({ path, noSubdir: false, readOnly: true, maxDbs: DATABASES_MAX, ...RAW });
  } catch (error) {
    throw new BadInputError(`LMDB cannot open it: ${messageOf(error)}`);
  }
}

/** The flags of each, by name. */
function namedDatabases(root: lmdb.RootDatabase<Buffer, Buffer>): Map<string, number> {
  const candidates = new Map<string, number>();
  for (const { key, value } of root.getRange()) {
    if (value.length !== DESCRIPTOR_BYTES || key.at(-1) !== NAME_END) continue;
    candidates.set(nameOf(key), value.readUInt16LE(DESCRIPTOR_FLAGS_AT));
  }
  // Opening one ends the transaction that a range is read in, so it has to wait until now.
  return new Map([...candidates].filter(([name]) => root.openDB(name, RAW) !== undefined));
}

function nameOf(key: Buffer): string {
  return key.toString().replace(/\0$/, '');
}

/** Leaves out the keys that stand for the databases in `named`. */
function* pairsOf(
  keyCodec: KeyCodec,
  root: lmdb.RootDatabase<Buffer, Buffer>,
  name: string,
  flags: number,
  job: ReaderJob,
  named: ReadonlyMap<string, number>,
): Generator<Pair> {
  if (flags & Flag.DupSort) {
    throw new BadInputError(
      `${quoted(name)} keeps several values under a key (dupSort); choose the others with --database`,
    );
  }
  // Only `null` names the main database, which the types leave out.
  const openAs = (options: object): RawDatabase =>
    root.openDB(name || (null as never), { ...RAW, ...options });
  const raw = openAs({});
  const decoding = openAs({
    encoding: 'msgpack',
    sharedStructuresKey: STRUCTURES_KEY,
    useVersions: (flags & Flag.Versions) !== 0,
    compression: job.compressed === true,
  }) as RawDatabase & { decoder: { decode(bytes: Buffer): unknown } };
  const database: Database = {
    name,
    keyPrefix: '',
    decodeKey: flags & Flag.IntegerKey ? integerKey : (key) => orderedKey(keyCodec, key),
    unpack: (value) => decoding.decoder.decode(value),
  };

  const { entryCount } = raw.getStats() as { entryCount: number };
  let count = 0;
  let previous: Buffer | undefined;
  for (const { key, value: stored } of raw.getRange()) {
    if (++count > entryCount) break;
    if (previous?.equals(key)) {
      throw new BadInputError('it keeps several values under a key (dupSort)');
    }
    previous = key;
    if (key.equals(STRUCTURES_KEY)) continue;
    if (stored.length === DESCRIPTOR_BYTES && key.at(-1) === NAME_END && named.has(nameOf(key)))
      continue;
    const value = flags & Flag.Versions ? stored.subarray(VERSION_BYTES) : stored;
    // A database without compression may hold a lone 0xff: the number -1.
    const isCompressed =
      job.compressed && value.length > COMPRESSED_HEADER_BYTES && value[0]! >= COMPRESSED_MARK_MIN;
    yield { database, key, value: isCompressed ? decoding.getBinary(key)! : value };
  }
  if (count !== entryCount) {
    throw new BadInputError(
      `the store is damaged: it lists ${formatNumber(entryCount)} keys in a database that has ${count < entryCount ? 'fewer' : 'more'}`,
    );
  }
}

function integerKey(key: Buffer): number | bigint {
  return key.length === 4 ? key.readUInt32LE() : key.readBigUInt64LE();
}

/** The decoder makes something of any bytes, so only a round trip shows that they were a key. */
function orderedKey(keyCodec: KeyCodec, key: Buffer): unknown {
  const value = keyCodec.bufferToKeyValue(key);
  if (!key.equals(keyCodec.keyValueToBuffer(value))) throw new BadInputError('it is binary');
  return value;
}
