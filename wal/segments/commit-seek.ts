/** Finding where in each segment the history after a commit number begins. */
import type { Segment } from '../../format/manifest.js';
import type { IndexBlock } from '../../format/seqno-index.js';
import { CorruptionError } from '../../format/storage-errors.js';
import type { Disk } from '../io/disk.js';
import { listSegment } from './segment-reader.js';
import type { KeyedPlace } from '../folder/store-files.js';

export interface CommitSeek {
  place: KeyedPlace;
  sources: { vbucket: number; segment: Segment }[];
  afterCommit: number;
}

/** A segment that has just been compacted away looks damaged too, so the caller decides. */
export type SeekResult = number | Pick<CorruptionError, 'file' | 'offset' | 'reason'>;

/** Gives, for each source, the offset of its first later record, or else its length. */
export async function seekCommit(
  disk: Disk,
  { place, sources, afterCommit }: CommitSeek,
): Promise<SeekResult[]> {
  const results: SeekResult[] = [];
  for (const { vbucket, segment } of sources) {
    let found: number | undefined;
    const wantsBlock = ({ lastCommit }: IndexBlock): boolean =>
      found === undefined && lastCommit > afterCommit;
    try {
      await listSegment({ disk, place, vbucket, segment, wantsBlock }, ({ commit, offset }) => {
        if (commit > afterCommit) found ??= offset;
      });
      results.push(found ?? segment.length);
    } catch (error) {
      if (!(error instanceof CorruptionError)) throw error;
      results.push(found ?? { file: error.file, offset: error.offset, reason: error.reason });
    }
  }
  return results;
}
