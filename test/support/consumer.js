// A project that depends on settledb, for code that must work as a user would have it.
import { mkdirSync, symlinkSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { fileURLToPath } from 'node:url';
import { outputOf } from './child.js';
import { tempFolder } from './store.js';

export const ROOT = fileURLToPath(new URL('../..', import.meta.url));

/** Makes the project, with `source` as its one file, and returns its folder. */
export function consumerWith(name, source) {
  const folder = tempFolder();
  const modules = join(folder, 'node_modules');
  mkdirSync(modules);
  symlinkSync(ROOT, join(modules, 'settledb'));
  for (const each of ['@types', 'couchbase', 'express-session', 'keyv', 'zod']) {
    symlinkSync(join(ROOT, 'node_modules', each), join(modules, each));
  }
  writeFileSync(join(folder, name), source);
  return folder;
}

/** Compiles `main.mts` to `main.mjs`. Rejects with the compiler's complaints, if it has any. */
export function compile(folder) {
  const tsc = join(ROOT, 'node_modules/.bin/tsc');
  const flags =
    '--strict --skipLibCheck --module nodenext --target es2023 --lib es2023 --types node';
  return outputOf([tsc, ...flags.split(' '), 'main.mts'], { cwd: folder });
}
