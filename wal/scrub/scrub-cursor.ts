/**
 * The file in which the scrubber notes how far it has come, and which records are damaged, so that a
 * reopened store goes on from there. It is never synced: whatever it holds, the scrubber only reads
 * some records sooner or later.
 */
import { join } from 'node:path';
import { SCRUB_NAME } from '../folder/store-files.js';
import { type Disk, errnoOf, writeFully } from '../io/disk.js';
import { readPart } from '../io/file-patch.js';
import type { RecordId } from './findings.js';

const FILE_BYTES_MAX: number = 32 * 1024;

export interface ScrubCursor {
  /** Counts the vBuckets, and after them the files that they share. */
  part: number;
  /** The part's records up to here have been checked. */
  seqno: number;
  damaged: RecordId[];
}

export function readScrubCursor(disk: Disk, folder: string): ScrubCursor {
  const text = readPart(disk, join(folder, SCRUB_NAME), 0, FILE_BYTES_MAX).toString('latin1');
  const [first, ...damaged] = [...text.matchAll(/^(\d{1,9}) (\d{1,15})$/gm)].map(
    ([, vbucket, seqno]) => ({ vbucket: Number(vbucket), seqno: Number(seqno) }),
  );
  return { part: first?.vbucket ?? 0, seqno: first?.seqno ?? 0, damaged };
}

/** On a disk that takes no writes it does nothing, and the scrubber goes on all the same. */
export function writeScrubCursor(
  disk: Disk,
  folder: string,
  { part, seqno, damaged }: ScrubCursor,
): void {
  const lines = [{ vbucket: part, seqno }, ...damaged].map((id) => `${id.vbucket} ${id.seqno}\n`);
  const bytes = Buffer.from(lines.join(''));
  try {
    const fd = disk.open(join(folder, SCRUB_NAME), 'write');
    try {
      writeFully(disk, fd, bytes, bytes.length, 0);
      disk.truncate(fd, bytes.length);
    } finally {
      disk.close(fd);
    }
  } catch (error) {
    if (errnoOf(error) === undefined) throw error;
  }
}
