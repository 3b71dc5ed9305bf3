/**
 * A checkpoint appends sealed log generations to the vBuckets' segments.
 *
 * Invariant: every record is copied, in order and byte for byte, even a damaged one. So a record's
 * offset in its segment is known when it is logged, and no key table changes when it gets there.
 *
 * It writes only past the lengths that the manifest lists. If it is interrupted nothing has
 * happened, and the next one writes the same bytes again.
 */
import { join } from 'node:path';
import { encodeFileHeader, FILE_HEADER_BYTES } from '../format/file-header.js';
import type { Segment } from '../format/manifest.js';
import { NO_VBUCKET, RECORD_HEADER_BYTES, RecordHeader } from '../format/record.js';
import { IndexEncoder } from '../format/seqno-index.js';
import { addToSummary, type CollectionTally, Tallies } from '../format/summary.js';
import { type Disk, isOutOfSpace, syncDirectory, unless, withFile, writeFully } from './io/disk.js';
import { makeSubfolder } from './folder/folder.js';
import { IndexWriter } from './segments/index-writer.js';
import { forEachRecord, type Frame, identifyRecord, type LogChain } from './log-reader.js';
import { type DamagedPlace, openListingDamage } from './record-check.js';
import {
  FIRST_SEGMENT_ID,
  indexFile,
  segmentFile,
  SEGMENTS_NAME,
  type StorePlace,
} from './folder/store-files.js';
import { SyncPipeline } from './io/sync-pipeline.js';

const GATHER_BYTES: number = 1024 * 1024;

export interface CheckpointState {
  segments: Segment[];
  tallies: CollectionTally[];
}

export interface Checkpoint extends CheckpointState {
  /** Its `durableCommit` is the last record's. */
  chain: LogChain;
}

/** One vBucket's records in the log: for each, the index of its frame, its offset and its length. */
type Share = number[];
const SHARE_STRIDE: number = 3;

/** Returns what the manifest should list, once all of that is durable, and the damage in the log. */
export async function writeCheckpoint(
  disk: Disk,
  job: Checkpoint,
): Promise<CheckpointState & { damage: DamagedPlace[] }> {
  const { place } = job.chain;
  const damage: DamagedPlace[] = [];
  const frames = [...(await openListingDamage(disk, job.chain, damage)).frames()];
  const shares = job.segments.map((): Share => []);
  frames.forEach((frame, index) => {
    forEachRecord(frame, (at, vbucket, length) => {
      // The catalog goes to the manifest instead.
      if (vbucket !== NO_VBUCKET) shares[vbucket]!.push(index, at, length);
    });
  });

  const directory = join(place.folder, SEGMENTS_NAME);
  const createsFiles = job.segments.some(
    ({ id }, vbucket) => id === 0 && shares[vbucket]!.length > 0,
  );
  await makeSubfolder(disk, directory);
  const appender = new SegmentAppender(disk, place, frames, new Tallies(job.tallies));
  const segments: Segment[] = [];
  try {
    await SyncPipeline.run(disk, async (files) => {
      for (const [vbucket, segment] of job.segments.entries()) {
        const share = shares[vbucket]!;
        segments.push(
          share.length === 0 ? segment : await appender.append(files, vbucket, segment, share),
        );
      }
    });
  } catch (error) {
    // What it has written would keep the last of the room from compaction and from removals.
    if (isOutOfSpace(error)) await trimSegments(disk, place, job.segments).catch(() => undefined);
    throw error;
  }
  if (createsFiles || appender.recreatedFiles) await syncDirectory(disk, directory);
  return { segments, tallies: appender.tallies.list(), damage };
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

class SegmentAppender {
  readonly tallies: Tallies;
  /** A segment had gone missing. Its new records are kept, and reads of the old ones fail. */
  recreatedFiles: boolean = false;
  readonly #disk: Disk;
  readonly #place: StorePlace;
  readonly #frames: readonly Frame[];
  readonly #gathered: Buffer = Buffer.allocUnsafe(GATHER_BYTES);
  readonly #encoder: IndexEncoder = new IndexEncoder();

  constructor(disk: Disk, place: StorePlace, frames: readonly Frame[], tallies: Tallies) {
    this.#disk = disk;
    this.#place = place;
    this.#frames = frames;
    this.tallies = tallies;
  }

  async append(
    files: SyncPipeline,
    vbucket: number,
    before: Segment,
    share: Share,
  ): Promise<Segment> {
    const disk = this.#disk;
    const isNew = before.id === 0;
    const id = isNew ? FIRST_SEGMENT_ID : before.id;
    const start = isNew ? FILE_HEADER_BYTES : before.length;
    const after: Segment = { ...before, id, summary: { ...before.summary } };
    const mode = isNew ? 'replace' : 'write';

    const file = segmentFile(this.#place, vbucket, id);
    await files.write(file.path, mode, (fd) => {
      if (isNew) writeFully(disk, fd, encodeFileHeader(file), FILE_HEADER_BYTES, 0);
      else this.recreatedFiles ||= disk.size(fd) === 0;
      after.length = this.#copyRecords(fd, share, start);
    });

    const index = indexFile(this.#place, vbucket, id);
    await withFile(disk, index.path, mode, async (fd) => {
      const writer = new IndexWriter(disk, fd, index, before.indexLength, this.#encoder);
      this.#describeRecords(writer, share, start, after);
      after.indexLength = writer.length;
    });
    return after;
  }

  #copyRecords(fd: number, share: Share, start: number): number {
    const gathered = this.#gathered;
    let end = start;
    let used = 0;
    const write = (bytes: Buffer, length: number): void => {
      writeFully(this.#disk, fd, bytes, length, end);
      end += length;
    };
    for (let index = 0; index < share.length; index += SHARE_STRIDE) {
      const { bytes } = this.#frames[share[index]!]!.log;
      const at = share[index + 1]!;
      const length = share[index + 2]!;
      if (used + length > gathered.length) {
        write(gathered, used);
        used = 0;
      }
      if (length > gathered.length) write(bytes.subarray(at), length);
      else used += bytes.copy(gathered, used, at, at + length);
    }
    write(gathered, used);
    return end;
  }

  #describeRecords(writer: IndexWriter, share: Share, start: number, { summary }: Segment): void {
    const header = new RecordHeader();
    let offset = start;
    for (let index = 0; index < share.length; index += SHARE_STRIDE) {
      const frame = this.#frames[share[index]!]!;
      const at = share[index + 1]!;
      if (identifyRecord(frame, at, header)) {
        writer.add(header, frame.log.bytes, at + RECORD_HEADER_BYTES, offset);
        addToSummary(summary, header);
        this.tallies.add(header);
      } else {
        // The gap in the index sends the vBucket's next load to the damaged header.
        writer.endBlock();
        summary.highSeqno++;
      }
      offset += share[index + 2]!;
    }
    writer.endBlock();
  }
}
