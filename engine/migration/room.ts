/** The room that a migration takes beside the old files, which it removes only at its end. */
import { dirname } from 'node:path';
import type { Segment } from '../../format/manifest.js';
import { DiskFullError } from '../../format/storage-errors.js';
import type { LogShare } from './format-1/log.js';

const BLOCK_BYTES: number = 4096;
const MIB: number = 1024 * 1024;

/**
 * An upper bound. A new header and its index entry take less than the old header did, and a run takes
 * little more than its keys, which the old index also holds.
 */
export function roomNeeded(
  vbuckets: readonly { listed: Segment; share: LogShare | undefined }[],
  manifestBytes: number,
): number {
  return vbuckets.reduce(
    (sum, { listed, share }) =>
      sum +
      listed.length +
      listed.indexLength +
      (share === undefined ? 0 : share.bytes + share.keyBytes) +
      2 * BLOCK_BYTES,
    4 * (manifestBytes + BLOCK_BYTES),
  );
}

/** `freeBytes` is undefined if the disk has filled up although it seemed to have the room. */
export function noRoom(
  folder: string,
  scratch: string | undefined,
  neededBytes: number,
  freeBytes: number | undefined,
  cause?: unknown,
): DiskFullError {
  const amount = (bytes: number): string => `${bytes} bytes (${(bytes / MIB).toFixed(1)} MiB)`;
  const found = freeBytes === undefined ? 'the disk is full' : `the disk has ${amount(freeBytes)}`;
  const [where, remedy] =
    scratch === undefined
      ? ['', 'move the folder to a larger disk']
      : [` in ${dirname(scratch)}`, 'set TMPDIR to a folder on a larger disk'];
  return new DiskFullError(
    `${folder} has format 1, and migrating it needs up to ${amount(neededBytes)} of free room${where}, but ${found}. The store is unchanged: make room, or ${remedy}, and open it again`,
    { cause },
  );
}
