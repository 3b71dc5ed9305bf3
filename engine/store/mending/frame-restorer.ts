/**
 * Mends a stretch of the log that has lost both of the ways to find its records, as a bad sector does.
 * The store still knows where each record starts. So it has each mended, and writes each frame's
 * directory again from them. A reader can then do without the frame's header.
 */
import {
  DIRECTORY_ENTRY_BYTES,
  FRAME_HEADER_BYTES,
  writeDirectoryEntry,
} from '../../../format/log-frame.js';
import { RECORD_HEAD_BYTES_MAX } from '../../../format/record.js';
import type { CommitPositions } from '../../../wal/commit-positions.js';
import type { Disk } from '../../../wal/io/disk.js';
import { applyPatch, readPart } from '../../../wal/io/file-patch.js';
import type { Generation, LogFiles } from '../../../wal/log-files.js';
import { headIn } from './stored-revisions.js';

interface FrameRestorerDeps {
  disk: Disk;
  logFiles: LogFiles;
  commits: CommitPositions;
  /** Has the record at this offset of the generation mended, and gives whether it was damaged. */
  mendAt(offset: number): Promise<boolean>;
}

/** From the frame at `offset`, whose records a reader may have had mended, up to the first that is whole. Gives whether it got that far. */
export async function restoreFrames(
  { disk, logFiles, commits, mendAt }: FrameRestorerDeps,
  generation: Generation,
  offset: number,
): Promise<boolean> {
  const { path } = generation.file;
  const { lastCommit, length: end } = generation;
  const positionOf = commits.snapshot();
  const firstPosition = generation.positionOf(offset + FRAME_HEADER_BYTES);
  const firstCommit = commits.commitAt(firstPosition);
  if (positionOf(firstCommit) !== firstPosition) return false;
  let entries: Buffer[] = [];
  let wasDamaged = false;
  for (let commit = firstCommit; commit <= lastCommit; commit++) {
    const at = generation.offsetOf(positionOf(commit));
    wasDamaged = (await mendAt(at)) || wasDamaged;
    // Another copy has no records of the catalog or of index entries to give.
    const header = headIn(readPart(disk, path, at, RECORD_HEAD_BYTES_MAX))?.header;
    if (header?.commit !== commit || !logFiles.generations.includes(generation)) return false;
    entries.push(Buffer.allocUnsafe(DIRECTORY_ENTRY_BYTES));
    writeDirectoryEntry(entries.at(-1)!, 0, header.vbucket, header.length);

    const position = at + header.length;
    const nextAt =
      commit === lastCommit
        ? end + FRAME_HEADER_BYTES
        : generation.offsetOf(positionOf(commit + 1));
    if (nextAt === position) continue;
    const bytes = Buffer.concat(entries);
    if (position + bytes.length + FRAME_HEADER_BYTES !== nextAt) return false;
    const isFirst = commit - entries.length < firstCommit;
    if (!isFirst && !wasDamaged && readPart(disk, path, position, bytes.length).equals(bytes))
      break;
    await applyPatch(disk, { path, position, bytes });
    [entries, wasDamaged] = [[], false];
  }
  return true;
}
