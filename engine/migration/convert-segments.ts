/**
 * Writes the records that format 1 has of a vBucket, in its segment and in the log, as one segment of
 * today. Damage stays damage: a bad value keeps failing its checksum, and bytes that cannot be
 * identified become a gap in the index, as they would in a checkpoint.
 *
 * Invariant: every value keeps its bytes. Each copy of a store migrates by itself, and all must
 * arrive at the same weights and the same codebooks, so none is trained here.
 */
import { encodeFileHeader } from '../../format/file-header.js';
import type { Segment } from '../../format/manifest.js';
import { RECORD_BYTES_MIN, RECORD_HEAD_BYTES_MAX, writeHead } from '../../format/record.js';
import { IndexEncoder, IndexEntry } from '../../format/seqno-index.js';
import { type CollectionTally, Tallies } from '../../format/summary.js';
import { indexFile, type KeyedPlace, segmentFile } from '../../wal/folder/store-files.js';
import type { Disk } from '../../wal/io/disk.js';
import { APPENDER_BYTES, FileAppender } from '../../wal/io/file-appender.js';
import { SyncPipeline } from '../../wal/io/sync-pipeline.js';
import type { DamagedPlace } from '../../wal/record-check.js';
import { IndexWriter } from '../../wal/segments/index-writer.js';
import { oldRecordsOf, type OldVBucket } from './format-1/vbucket.js';
import { VBucketAccounts } from './vbucket-accounts.js';

/** So much damage is no better understood for a longer list. */
export const DAMAGED_PLACES_MAX: number = 100;
const NO_HEAD: Buffer = Buffer.alloc(RECORD_BYTES_MIN);

export interface Conversion {
  place: KeyedPlace;
  /** Of the new segments. */
  id: number;
  vbuckets: (OldVBucket & { listed: Segment })[];
  /** The records of any other collection are garbage. */
  collectionIds: number[];
}

export interface Converted {
  segments: Segment[];
  tallies: CollectionTally[];
  damage: DamagedPlace[];
  /** Whether some record's key is not known. */
  hasGaps: boolean;
}

/** The files' names are left to be synced. */
export async function convertSegments(disk: Disk, job: Conversion): Promise<Converted> {
  const { place, id } = job;
  const kept = new Set(job.collectionIds);
  const tallies = new Tallies([]);
  const result: Converted = { segments: [], tallies: [], damage: [], hasGaps: false };
  const gathered = Buffer.allocUnsafe(APPENDER_BYTES);
  const head = Buffer.allocUnsafe(RECORD_HEAD_BYTES_MAX);
  const encoder = new IndexEncoder();
  const entry = new IndexEntry();

  const convert = (source: Conversion['vbuckets'][number], fd: number, indexFd: number): void => {
    const { vbucket, listed } = source;
    const accounts = new VBucketAccounts(tallies, (collectionId) => !kept.has(collectionId));
    const records = new FileAppender(disk, fd, 0, gathered);
    const index = new IndexWriter(disk, indexFd, indexFile(place, vbucket, id), 0, encoder);
    const oldSegmentPath = segmentFile(place, vbucket, listed.id).path;
    records.add(encodeFileHeader(segmentFile(place, vbucket, id)));
    for (const record of oldRecordsOf(disk, place, source)) {
      const { file, offset, header, keyBytes, keyAt, value, fault } = record;
      if (fault !== undefined && result.damage.length < DAMAGED_PLACES_MAX) {
        result.damage.push({ file, offset, reason: fault });
      }
      if (header === undefined) {
        // One from the log has taken a seqno that the old summary does not count yet.
        const seqno = Math.max(accounts.highSeqno, listed.summary.highSeqno) + 1;
        accounts.addGarbage(NO_HEAD.length + value.length, file === oldSegmentPath ? 0 : seqno);
        result.hasGaps = true;
        index.endBlock();
        records.add(NO_HEAD);
      } else {
        entry.offset = records.end;
        records.add(head, 0, writeHead(header, keyBytes, keyAt, head, 0));
        accounts.add(
          header,
          keyBytes,
          keyAt,
          entry.describe(header, keyBytes, keyAt, place.hashSeed),
        );
        index.add(entry);
      }
      records.add(value);
    }
    records.flush();
    index.endBlock();
    result.segments.push({
      ...listed,
      id,
      length: records.end,
      indexLength: index.length,
      summary: accounts.summary(listed.summary),
      needsRecount: false,
    });
  };

  await SyncPipeline.run(disk, async (files) => {
    for (const source of job.vbuckets) {
      const [segment, index] = [segmentFile, indexFile].map((of) => of(place, source.vbucket, id));
      // The index is synced too: what an earlier attempt left has the same salt, and other hashes.
      await files.write(segment!.path, 'replace', (fd) =>
        files.write(index!.path, 'replace', (indexFd) => convert(source, fd, indexFd)),
      );
    }
  });
  return { ...result, tallies: tallies.list() };
}
