/** What a store costs its machine, seen from outside, so that every store is measured alike. */
import { execFileSync, spawnSync } from 'node:child_process';
import { existsSync, readdirSync, readFileSync, statSync } from 'node:fs';
import { join } from 'node:path';
import { setTimeout as sleep } from 'node:timers/promises';

/** The kernel's statistics count in these, whatever the device's own sector size. */
const SECTOR_BYTES: number = 512;
const SECTORS_WRITTEN_FIELD: number = 6;
const WINDOW_MS: number = 100;
const BUSY_CPU_MS_MIN: number = 5;

/** Allocated blocks, so a sparse file counts for what it holds. */
export function bytesOnDisk(folder: string): number {
  return readdirSync(folder, { recursive: true, encoding: 'utf8' }).reduce(
    (sum, name) =>
      sum + SECTOR_BYTES * (statSync(join(folder, name), { throwIfNoEntry: false })?.blocks ?? 0),
    0,
  );
}

/**
 * Bytes ever written to the folder's block device, once its dirty pages have gone there too. A
 * process's own counters overstate writes to mapped files. NaN where Linux shows no such device.
 */
export function deviceBytesWritten(folder: string): number {
  const { dev } = statSync(folder, { bigint: true });
  const major = (dev >> 8n) & 0xfffn;
  const minor = (dev & 0xffn) | ((dev >> 12n) & 0xfff00n);
  const path = `/sys/dev/block/${major}:${minor}/stat`;
  if (!existsSync(path)) return NaN;
  execFileSync('sync', ['--file-system', folder]);
  const fields = readFileSync(path, 'utf8').trim().split(/\s+/);
  return SECTOR_BYTES * Number(fields[SECTORS_WRITTEN_FIELD]);
}

/** Waits until no thread of this process has worked for `quietMs`. Returns the seconds of work. */
export async function backgroundSeconds(quietMs: number): Promise<number> {
  let busyMs = 0;
  for (let stillMs = 0; stillMs < quietMs;) {
    const before = process.cpuUsage();
    await sleep(WINDOW_MS);
    const { user, system } = process.cpuUsage(before);
    const isBusy = (user + system) / 1000 >= BUSY_CPU_MS_MIN;
    stillMs = isBusy ? 0 : stillMs + WINDOW_MS;
    if (isBusy) busyMs += WINDOW_MS;
  }
  return busyMs / 1000;
}

/** Some machines drop idle pages from the cache within a minute. */
export function readIntoPageCache(folder: string): void {
  // In another process: closing a file here would end a store's POSIX locks on it.
  spawnSync('find', ['.', '-type', 'f', '-exec', 'cat', '{}', '+'], {
    cwd: folder,
    stdio: 'ignore',
  });
}

/** Takes the folder's files out of the page cache. It needs GNU dd, and no privilege. */
export function evictFromPageCache(folder: string): void {
  execFileSync('sync', ['--file-system', folder]);
  const dd = ['dd', 'if={}', 'iflag=nocache', 'count=0', 'status=none'];
  execFileSync('find', ['.', '-type', 'f', '-exec', ...dd, ';'], { cwd: folder });
}

export function peakMemoryBytes(): number {
  return 1024 * process.resourceUsage().maxRSS;
}
