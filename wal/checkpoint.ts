/**
 * A checkpoint appends sealed log generations to the vBuckets' segments, and makes a run of the keys
 * and index entries that they add and remove. Large values stay where they are, and the segments point at them.
 *
 * Invariant: every record is copied, in order, even a damaged one. So a record's offset in its segment
 * is known when it is logged, and no key lookup changes when it gets there.
 *
 * It writes only new files, and past the lengths that the manifest lists. If it is interrupted
 * nothing has happened, and the next one writes records of the same lengths to the same places.
 */
import { join } from 'node:path';
import type { Run, Segment, ValueFile } from '../format/manifest.js';
import { ENTRIES_VBUCKET, NO_VBUCKET } from '../format/record.js';
import { type CollectionTally, Tallies } from '../format/summary.js';
import type { ValueList } from '../format/value-map.js';
import { makeSubfolder } from './folder/folder.js';
import {
  FIRST_SEGMENT_ID,
  indexFile,
  type KeyedPlace,
  segmentFile,
  SEGMENTS_NAME,
  type StorePlace,
} from './folder/store-files.js';
import { type Disk, isOutOfSpace, syncDirectory, unless, withFile } from './io/disk.js';
import { SpareBuffers } from './io/spare-buffers.js';
import { SyncPipeline } from './io/sync-pipeline.js';
import {
  forEachLoggedEntry,
  forEachRecord,
  type LoadedLog,
  type LogChain,
  type LogReader,
} from './log-reader.js';
import { type DamagedPlace, openListingDamage } from './record-check.js';
import { RunWriter } from './runs/run-writer.js';
import { SegmentAppender, type Share } from './segments/segment-appender.js';
import { valueFileBytes, writeValueFile } from './values/value-writer.js';

/** A generation is kept as it is if its large values make up this much of it. Otherwise they are copied out. */
const KEPT_SHARE_MIN: number = 0.8;

const generationBuffers: SpareBuffers = new SpareBuffers();

export interface Checkpoint {
  /** Its `durableCommit` is the last record's. */
  chain: LogChain & { place: KeyedPlace };
  segments: Segment[];
  tallies: CollectionTally[];
  /** Undefined while the store has no runs to add to. */
  run: { id: number; keepsRemovals: boolean } | undefined;
  /** One for each of the chain's generations, in case its values are copied out. */
  valueFileIds: number[];
}

export interface Checkpointed {
  segments: Segment[];
  tallies: CollectionTally[];
  run: Run | undefined;
  valueFiles: ValueFile[];
  damage: DamagedPlace[];
  /** Those with a record whose key is not known. If there is one, no run is made. */
  damagedVbuckets: number[];
  /** A record of index entries is damaged, so the run lacks some. */
  hasLostEntries: boolean;
}

/** Returns what the manifest should list, once all of that is durable, and the damage in the log. */
export function writeCheckpoint(disk: Disk, job: Checkpoint): Promise<Checkpointed> {
  return generationBuffers.lend(async (allocate) => {
    const damage: DamagedPlace[] = [];
    const reader = await openListingDamage(disk, job.chain, damage, allocate);
    return { ...(await copyLog(disk, job, reader)), damage };
  });
}

async function copyLog(
  disk: Disk,
  job: Checkpoint,
  reader: LogReader,
): Promise<Omit<Checkpointed, 'damage'>> {
  const { place } = job.chain;
  const frames = [...reader.frames()];
  const appender = new SegmentAppender(disk, place, frames, new Tallies(job.tallies));
  const { keyChanges, largeValues, damagedVbuckets } = appender;
  const shares = job.segments.map((): Share => []);
  const addEntry = (bytes: Buffer, at: number): void => keyChanges.addPacked(bytes, at);
  let hasLostEntries = false;
  frames.forEach((frame, index) => {
    forEachRecord(frame, (at, vbucket, length) => {
      if (vbucket === ENTRIES_VBUCKET) hasLostEntries ||= !forEachLoggedEntry(frame, at, addEntry);
      // The catalog goes to the manifest instead.
      else if (vbucket !== NO_VBUCKET) shares[vbucket]!.push(index, at, length);
    });
  });

  const directory = join(place.folder, SEGMENTS_NAME);
  await makeSubfolder(disk, directory);
  const segments: Segment[] = [];
  const valueFiles: ValueFile[] = [];
  let run: Run | undefined;
  try {
    await SyncPipeline.run(disk, async (files) => {
      for (const [vbucket, segment] of job.segments.entries()) {
        const share = shares[vbucket]!;
        segments.push(
          share.length === 0 ? segment : await appender.append(files, vbucket, segment, share),
        );
      }
      if (job.run !== undefined && keyChanges.count > 0 && damagedVbuckets.size === 0) {
        const { id, keepsRemovals } = job.run;
        run = await RunWriter.write(disk, files, place, id, (writer) =>
          writer.addPage(keyChanges.sortAll(), keepsRemovals),
        );
      }
      for (const [index, log] of reader.logs.entries()) {
        const values = largeValues.get(log.fileId)?.finish();
        if (values === undefined) continue;
        const records = frames.reduce(
          (sum, frame) => sum + (frame.log === log ? frame.header.count : 0),
          0,
        );
        valueFiles.push(
          await keepValues(disk, files, place, log, {
            id: job.valueFileIds[index]!,
            values,
            records,
          }),
        );
      }
    });
  } catch (error) {
    // What it has written would keep the last of the room from compaction and from removals.
    if (isOutOfSpace(error)) await trimSegments(disk, place, job.segments).catch(() => undefined);
    throw error;
  }
  await syncDirectory(disk, directory);
  const tallies = appender.tallies.list();
  return {
    segments,
    tallies,
    run,
    valueFiles,
    hasLostEntries,
    damagedVbuckets: [...damagedVbuckets],
  };
}

async function keepValues(
  disk: Disk,
  files: SyncPipeline,
  place: StorePlace,
  { path, bytes, fileId: generation }: LoadedLog,
  { id, values, records }: { id: number; values: ValueList; records: number },
): Promise<ValueFile> {
  const count = values.length / 2;
  if (valueFileBytes(values) >= KEPT_SHARE_MIN * bytes.length) {
    // A recovery leaves the frames that it has copied in the file, past its listed length.
    const isCut = await withFile(disk, path, 'read', async (fd) => disk.size(fd) > bytes.length);
    const hasOtherRecords = isCut || records > count;
    return { generation, id: 0, length: bytes.length, count, hasOtherRecords };
  }
  return writeValueFile(disk, files, place, { generation, id, values }, (origin, length) =>
    bytes.subarray(origin, origin + length),
  );
}

/** Frees whatever lies past the lengths that the manifest lists. */
async function trimSegments(disk: Disk, place: StorePlace, segments: Segment[]): Promise<void> {
  for (const [vbucket, { id, length, indexLength }] of segments.entries()) {
    for (const [fileOf, listed] of [
      [segmentFile, length],
      [indexFile, indexLength],
    ] as const) {
      const { path } = fileOf(place, vbucket, id || FIRST_SEGMENT_ID);
      const probe = unless(['ENOENT'], () => disk.open(path, 'read'));
      if (probe === undefined) continue;
      disk.close(probe);
      await withFile(disk, path, 'write', async (fd) => {
        if (disk.size(fd) > listed) disk.truncate(fd, listed);
      });
    }
  }
}
