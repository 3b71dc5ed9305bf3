/** Checks a bounded share of the segments' records and their values, and says where to go on. */
import { FILE_HEADER_BYTES } from '../../format/file-header.js';
import type { IndexEntry } from '../../format/seqno-index.js';
import { segmentFile } from '../folder/store-files.js';
import type { Disk } from '../io/disk.js';
import { type DamagedPlace, damageToValue, type SegmentsToJudge } from '../record-check.js';
import { SegmentHeads } from '../segments/segment-heads.js';
import {
  type IndexPlace,
  readIndex,
  scanEntries,
  type SegmentSource,
} from '../segments/segment-reader.js';
import { ValueFiles } from '../values/value-files.js';
import { damageOf, FILE_COST_BYTES, type RecordId, type Scrubbed } from './findings.js';
import { checkFileHeader } from './scrub-files.js';

/** The vBucket's records up to this seqno have been checked. */
export interface SegmentCursor extends RecordId {
  /** The block of the index that lists the next record, for as long as the segment has this id. */
  block?: IndexPlace & { segmentId: number };
}

export interface SegmentsToScrub extends SegmentsToJudge {
  /** In the first of the sources. */
  from: SegmentCursor;
  bytesMax: number;
}

export interface ScrubbedSegments extends Scrubbed {
  next: SegmentCursor;
  /** The vBuckets whose seqno indexes should be written again. */
  staleIndexes: number[];
}

export function scrubSegments(disk: Disk, job: SegmentsToScrub): Promise<ScrubbedSegments> {
  const { place, sources, bytesMax } = job;
  const done: ScrubbedSegments = { findings: [], readBytes: 0, next: job.from, staleIndexes: [] };
  return ValueFiles.use(disk, place, async (values) => {
    for (const { vbucket, segment } of sources) {
      if (done.readBytes >= bytesMax) break;
      const source = { disk, place, vbucket, segment };
      const stop = segment.id === 0 ? undefined : await scrubSegment(source, values, job, done);
      done.next = stop ?? { vbucket: vbucket + 1, seqno: 0 };
      if (stop !== undefined) break;
    }
    return done;
  });
}

/** Adds to `done`, and gives the place at which it has stopped short of the segment's end. */
function scrubSegment(
  source: SegmentSource,
  values: ValueFiles,
  { valueFiles, bytesMax }: SegmentsToScrub,
  done: ScrubbedSegments,
): Promise<SegmentCursor | undefined> {
  const { disk, place, vbucket, segment } = source;
  const { seqno: after, block: resumed } = done.next;
  if (after === 0)
    done.findings.push(...checkFileHeader(disk, segmentFile(place, vbucket, segment.id)));
  return SegmentHeads.use(source, async (heads) => {
    let block: IndexPlace =
      resumed?.segmentId === segment.id
        ? resumed
        : { position: FILE_HEADER_BYTES, offset: FILE_HEADER_BYTES };
    let stop = undefined as SegmentCursor | undefined;
    const isStopped = (): boolean => stop !== undefined;
    const damageTo = (entry: IndexEntry): DamagedPlace | undefined => {
      try {
        const reason = heads.read(entry);
        if (reason !== undefined) return { file: heads.path, offset: entry.offset, reason };
        return damageToValue(heads, entry, () => values.read(valueFiles, heads.header, true));
      } catch (error) {
        return damageOf(error, heads.path, entry.offset);
      }
    };
    const check = (entry: IndexEntry): void => {
      const { seqno } = entry;
      if (seqno <= after || isStopped()) return;
      const damage = damageTo(entry);
      if (damage !== undefined) done.findings.push({ ...damage, record: { vbucket, seqno } });
      if ((done.readBytes += entry.weight) >= bytesMax && seqno < segment.summary.highSeqno)
        stop = { vbucket, seqno, block: { ...block, segmentId: segment.id } };
    };
    const goesOnAt = (next: IndexPlace): boolean => {
      block = next;
      return !isStopped();
    };
    const indexedTo = await readIndex(source, check, { from: block, goesOnAt });
    done.readBytes += FILE_COST_BYTES;
    if (isStopped() || indexedTo >= segment.length) return stop;
    done.staleIndexes.push(vbucket);
    await scanEntries(source, indexedTo, check).catch((error: unknown) =>
      done.findings.push(damageOf(error, heads.path, indexedTo)),
    );
    // The index that is written next may have other blocks.
    return stop && { vbucket, seqno: stop.seqno };
  });
}
