/** `openTemporary`. */
import { mkdtempSync, rmSync } from 'node:fs';
import { tmpdir } from 'node:os';
import { join } from 'node:path';
import { typedError } from '../../wal/io/disk.js';
import { type Bucket, bucketRouteOf } from '../api/bucket.js';
import type { OpenOptions } from '../api/open.js';
import { open } from './open.js';

const folders: Set<string> = new Set();

/** Opens a new store in a private temporary folder, which is removed when the bucket closes or the process exits, but not if a signal kills it. */
export async function openTemporary(options?: OpenOptions): Promise<Bucket> {
  const folder = makeFolder();
  try {
    const bucket = await open(folder, options);
    bucketRouteOf(bucket).onClosed = () => remove(folder);
    return bucket;
  } catch (error) {
    remove(folder);
    throw error;
  }
}

function makeFolder(): string {
  try {
    const folder = mkdtempSync(join(tmpdir(), 'settledb-'));
    if (folders.add(folder).size === 1) process.on('exit', removeAll);
    return folder;
  } catch (error) {
    throw typedError(error);
  }
}

function remove(folder: string): void {
  folders.delete(folder);
  if (folders.size === 0) process.off('exit', removeAll);
  rmSync(folder, { recursive: true, force: true });
}

function removeAll(): void {
  for (const folder of folders) remove(folder);
}
