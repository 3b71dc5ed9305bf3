/**
 * Without a manifest, tells the generations of the log from older ones that are kept for their values.
 *
 * To replay an old generation is harmless as long as all later ones are replayed too, but memory has
 * to hold them. To leave out one that a checkpoint had only begun to copy would lose its records.
 */
import { FILE_HEADER_BYTES, saltOf } from '../../format/file-header.js';
import {
  DIRECTORY_ENTRY_BYTES,
  directoryVbucket,
  findFrameHeader,
  FRAME_HEADER_BYTES,
  frameLength,
  hasIntactDirectory,
} from '../../format/log-frame.js';
import { ENTRIES_VBUCKET, NO_VBUCKET } from '../../format/record.js';
import { indexFile, logFile, segmentFile, type StorePlace } from '../../wal/folder/store-files.js';
import { type Disk, readFile } from '../../wal/io/disk.js';
import { FileFindings } from './findings.js';
import { walkSegment } from './segment-walk.js';

/** An interrupted checkpoint has begun on at most two generations, so the search goes no further back. */
const BEGUN_GENERATIONS_MAX: number = 2;
/** It goes this far in any case, since each crash seals a generation however short. */
const BEGUN_BYTES_MIN: number = 128 * 1024 * 1024;

interface Outline {
  bytes: number;
  firstCommit: number;
  lastCommit: number;
  /** Each vBucket's segment reaches as far as its records here do. */
  isInSegments: boolean;
}

export interface FoundFiles {
  place: StorePlace;
  /** Oldest first. */
  generations: number[];
  segmentIds: ReadonlyMap<number, number[]>;
  /** From the witness, which may be behind: no older generation is part of the log. */
  oldestGeneration: number;
}

export async function logGenerations(disk: Disk, found: FoundFiles): Promise<number[]> {
  const { place, oldestGeneration } = found;
  const generations = found.generations.filter((generation) => generation >= oldestGeneration);
  if (generations.length <= 1) return generations;
  const lastCommits = await lastCommitsOfSegments(disk, found);
  const segmentsCommit = Math.max(0, ...lastCommits.values());

  let start = generations.length - 1;
  const begun = { generations: 0, bytes: 0 };
  for (let index = start, nextCommit = segmentsCommit + 1; index >= 0; index--) {
    const outline = await outlineOf(disk, place, generations[index]!, lastCommits);
    if (outline === undefined) {
      if (begun.generations === 0) start = index;
      continue;
    }
    if (outline.firstCommit <= segmentsCommit) {
      // The generations in a gap have been removed, so a checkpoint has been through all before it.
      const isBeforeGap =
        outline.lastCommit + 1 < nextCommit && outline.lastCommit <= segmentsCommit;
      const isFarBack =
        begun.generations >= BEGUN_GENERATIONS_MAX && begun.bytes >= BEGUN_BYTES_MIN;
      if (isBeforeGap || isFarBack) break;
      begun.generations++;
      begun.bytes += outline.bytes;
    }
    if (!outline.isInSegments) start = index;
    nextCommit = outline.firstCommit;
  }
  return generations.slice(start);
}

/** The commit number of the last record that any frame of these generations speaks of, or 0. */
export async function lastCommitIn(
  disk: Disk,
  place: StorePlace,
  generations: number[],
): Promise<number> {
  for (const generation of generations.toReversed()) {
    const outline = await outlineOf(disk, place, generation, new Map());
    if (outline !== undefined) return outline.lastCommit;
  }
  return 0;
}

async function lastCommitsOfSegments(
  disk: Disk,
  { place, segmentIds }: FoundFiles,
): Promise<Map<number, number>> {
  const lastCommits = new Map<number, number>();
  for (const [vbucket, ids] of segmentIds) {
    let last = 0;
    for (const id of ids) {
      const files = {
        segment: segmentFile(place, vbucket, id),
        index: indexFile(place, vbucket, id),
        listed: undefined,
        hashSeed: undefined,
      };
      for await (const seen of walkSegment(disk, files, new FileFindings())) {
        if (seen.header !== undefined && seen.isConfirmed)
          last = Math.max(last, seen.header.commit);
      }
    }
    lastCommits.set(vbucket, last);
  }
  return lastCommits;
}

/** Undefined if it has no frame that can be read. */
async function outlineOf(
  disk: Disk,
  place: StorePlace,
  generation: number,
  lastCommits: ReadonlyMap<number, number>,
): Promise<Outline | undefined> {
  const file = logFile(place, generation);
  const salt = saltOf(file);
  const bytes = (await readFile(disk, file.path)) ?? Buffer.alloc(0);
  let frame = findFrameHeader(bytes, FILE_HEADER_BYTES, salt);
  if (frame === undefined) return undefined;
  const outline = {
    bytes: bytes.length,
    firstCommit: frame.firstCommit,
    lastCommit: 0,
    isInSegments: true,
  };
  while (frame !== undefined) {
    const { offset, firstCommit, count, recordsLength } = frame;
    const isWhole = hasIntactDirectory(bytes, frame);
    const directoryAt = offset + FRAME_HEADER_BYTES + recordsLength;
    outline.lastCommit = Math.max(outline.lastCommit, firstCommit + count - 1);
    outline.isInSegments &&= isWhole;
    for (let index = 0; index < count && outline.isInSegments; index++) {
      const vbucket = directoryVbucket(bytes, directoryAt + index * DIRECTORY_ENTRY_BYTES);
      if (vbucket === ENTRIES_VBUCKET) continue;
      // No segment has a catalog, and the names in it are worth reading.
      outline.isInSegments =
        vbucket !== NO_VBUCKET && firstCommit + index <= (lastCommits.get(vbucket) ?? 0);
    }
    frame = findFrameHeader(
      bytes,
      offset + (isWhole ? frameLength(frame) : FRAME_HEADER_BYTES),
      salt,
    );
  }
  return outline;
}
