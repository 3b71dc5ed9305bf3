/** Another kind of store, seen as the bytes of its keys and values. */
import { existsSync, statSync } from 'node:fs';
import { type LockKind, unless } from '../../../wal/io/disk.js';
import { nodeDisk } from '../../../wal/io/node-disk.js';
import { BadInputError } from '../errors.js';
import type { MigrationOptions } from './migration.js';

/** The main database, a sublevel or a named database. */
export interface Database {
  /** Empty for the main one. A nested sublevel is `outer!inner`. */
  readonly name: string;
  /** What stands before each of its keys in the store as a whole. */
  readonly keyPrefix: string;
  /** LMDB only: a key and a value as `lmdb` decodes them by default. Both throw if it cannot. */
  readonly decodeKey?: (key: Buffer) => unknown;
  readonly unpack?: (value: Buffer) => unknown;
}

export interface Pair {
  readonly database: Database;
  readonly key: Buffer;
  readonly value: Buffer;
}

export interface ForeignStore {
  /** Every pair of the chosen databases, the same at each call. */
  pairs(): AsyncIterable<Pair> | Iterable<Pair>;
}

export function isChosen(name: string, { database }: MigrationOptions): boolean {
  return database === undefined || database.includes(name);
}

/**
 * Refuses a store whose owner holds a lock on the file that conflicts with this kind. An exclusive
 * lock needs a writable descriptor, but nothing is written.
 */
export function checkNotInUse(lockFile: string, kind: LockKind): void {
  if (!existsSync(lockFile)) return;
  unless(['EACCES', 'EPERM', 'EROFS'], () => {
    const fd = nodeDisk.tryLockFile(lockFile, kind);
    if (fd === undefined)
      throw new BadInputError('another process has this store open; stop it first');
    nodeDisk.close(fd);
  });
}

/** Returns a check that none of the paths has been written to since this call. */
export function watchForChanges(paths: readonly string[]): () => void {
  const stamp = (): string =>
    paths.map((path) => statSync(path, { throwIfNoEntry: false })?.mtimeMs).join();
  const before = stamp();
  return () => {
    if (stamp() === before) return;
    throw new BadInputError('the store changed while it was read; stop the program that uses it');
  };
}
