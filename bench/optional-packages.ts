/** Packages that only some benchmarks need. Each set has a folder in bench/, with its own lock file. */
import { execSync, spawnSync } from 'node:child_process';
import { createRequire } from 'node:module';

type PackageSet = 'peers' | 'clinic';

function folderOf(set: PackageSet): URL {
  return new URL(`../../bench/${set}/`, import.meta.url);
}

export function install(set: PackageSet): void {
  const cwd = folderOf(set);
  if (spawnSync('npm ls', { cwd, shell: true, stdio: 'ignore' }).status === 0) return;
  console.error(`Installing bench/${set}. This can take a few minutes, once.`);
  // Only better-sqlite3 needs its install script, which fetches or compiles the addon.
  const command = set === 'peers' ? 'npm ci' : 'npm ci --ignore-scripts';
  execSync(command, { cwd, stdio: ['ignore', process.stderr, process.stderr] });
}

export function requireFrom<Exports>(set: PackageSet, name: string): Exports {
  return createRequire(folderOf(set))(name) as Exports;
}

export function resolveFrom(set: PackageSet, name: string): string {
  return createRequire(folderOf(set)).resolve(name);
}
