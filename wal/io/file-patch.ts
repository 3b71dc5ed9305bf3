/**
 * Puts back, in place, bytes that a file has lost.
 *
 * Invariant: a patch holds what was first written there, and only the stretch that differs from it is
 * written. So a reader or a crash in the middle of a patch finds no more damage than there was.
 */
import { dirname } from 'node:path';
import {
  type Disk,
  readFully,
  rewritableSyncFailure,
  syncDirectory,
  unless,
  withFile,
  writeFully,
} from './disk.js';

export interface Patch {
  path: string;
  position: number;
  bytes: Buffer;
}

/** It gives fewer bytes if the file ends sooner, and none if it is missing or the disk cannot read them. */
export function readPart(disk: Disk, path: string, position: number, length: number): Buffer {
  const bytes = Buffer.allocUnsafe(length);
  const count = unless(['ENOENT', 'EIO'], () => {
    const fd = disk.open(path, 'read');
    try {
      return readFully(disk, fd, bytes, 0, length, position);
    } finally {
      disk.close(fd);
    }
  });
  return bytes.subarray(0, count ?? 0);
}

/** Unless it rejects, the bytes are written in this tick, and are durable once it resolves. */
export async function applyPatch(disk: Disk, patch: Patch, onWritten?: () => void): Promise<void> {
  const { path, position, bytes } = patch;
  const present = readPart(disk, path, position, bytes.length);
  let [start, end] = [0, bytes.length];
  while (start < end && bytes[start] === present[start]) start++;
  while (start < end && bytes[end - 1] === present[end - 1]) end--;
  if (start === end) return onWritten?.();
  const isNew = disk.status(path) === undefined;
  await withFile(disk, path, 'write', async (fd) => {
    writeFully(disk, fd, bytes.subarray(start, end), end - start, position + start);
    onWritten?.();
    await disk.sync(fd).catch((error) => Promise.reject(rewritableSyncFailure(path, error)));
  });
  if (isNew) await syncDirectory(disk, dirname(path));
}
