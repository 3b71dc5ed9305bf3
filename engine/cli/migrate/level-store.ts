/**
 * Reads a copy of a LevelDB folder, since opening one rewrites its log and manifest. Links to its
 * tables would not do: recovery writes over a table that a compaction left unfinished.
 */
import { constants, existsSync } from 'node:fs';
import { copyFile, readdir, readFile } from 'node:fs/promises';
import { join } from 'node:path';
import type { Level } from 'level';
import { BadInputError, FileError, messageOf } from '../errors.js';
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

const LEVELDB_FILE: RegExp = /^(?:CURRENT|MANIFEST-\d+|\d+\.(?:log|ldb|sst))$/;
/** `!outer!!inner!`, where each name has only the characters that `level` allows in one. */
const SUBLEVEL_PREFIX: RegExp = /^(?:![#-~]+!)+/;
const SEPARATOR: number = 0x21;
const BATCH_PAIRS_MAX: number = 1000;

export async function openLevel(job: ReaderJob): Promise<ForeignStore> {
  const { path, scratch } = job;
  if (!existsSync(join(path, 'CURRENT'))) {
    throw new BadInputError('this is not a LevelDB folder: it has no file named CURRENT');
  }
  const LevelStore = loadLevel();
  await copyStore(path, scratch);

  const options = { createIfMissing: false, keyEncoding: 'buffer', valueEncoding: 'buffer' };
  const level = new LevelStore<Buffer, Buffer>(scratch, options);
  await level.open().catch(cannotRead);
  // LevelDB skips a damaged part of its log, and says so only here.
  const [dropped] = /dropping \d+ bytes.*/.exec(await readFile(join(scratch, 'LOG'), 'utf8')) ?? [];
  if (dropped !== undefined) throw new BadInputError(`its log is damaged: LevelDB is ${dropped}`);

  function cannotRead(error: Error): never {
    const reason = messageOf(error.cause ?? error).replaceAll(scratch, path);
    throw new BadInputError(`LevelDB cannot read it: ${reason}`);
  }

  async function* pairs(): AsyncGenerator<Pair> {
    const iterator = level.iterator();
    let database = databaseOf('');
    for (;;) {
      const batch = await iterator.nextv(BATCH_PAIRS_MAX).catch(cannotRead);
      if (batch.length === 0) return await iterator.close();
      for (const [key, value] of batch) {
        const prefix = prefixOf(key);
        if (prefix !== database.keyPrefix) database = databaseOf(prefix);
        if (isChosen(database.name, job))
          yield { database, key: key.subarray(prefix.length), value };
      }
    }
  }
  return { pairs };
}

function loadLevel(): typeof Level {
  for (const [name, exported] of [
    ['classic-level', 'ClassicLevel'],
    ['level', 'Level'],
  ] as const) {
    const found = loadProjectPackage<Partial<Record<string, typeof Level>>>(name)?.[exported];
    if (found) return found;
  }
  throw new BadInputError(
    'reading it takes the package "level", version 8 or later; run this command in a project that has it, or after "npm install level"',
  );
}

async function copyStore(path: string, scratch: string): Promise<void> {
  checkNotInUse(join(path, 'LOCK'), 'shared');
  const names = (await readdir(path)).filter((name) => LEVELDB_FILE.test(name));
  const checkUnchanged = watchForChanges([path, ...names.map((name) => join(path, name))]);
  for (const name of names) {
    await copyFile(join(path, name), join(scratch, name), constants.COPYFILE_FICLONE).catch(
      (error: unknown) => {
        throw new FileError('copy', `${name} to ${scratch}`, error);
      },
    );
  }
  checkUnchanged();
}

function prefixOf(key: Buffer): string {
  return key[0] === SEPARATOR ? (SUBLEVEL_PREFIX.exec(key.toString('latin1'))?.[0] ?? '') : '';
}

function databaseOf(keyPrefix: string): Database {
  return { name: keyPrefix.slice(1, -1).replaceAll('!!', '!'), keyPrefix };
}
