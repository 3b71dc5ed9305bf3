import type { StorePlace } from '../../../wal/folder/store-files.js';
import type { Disk } from '../../../wal/io/disk.js';
import { type LogShare, oldLogRecords } from './log.js';
import type { OldRecord } from './record.js';
import { type OldSegment, oldSegmentRecords } from './segment.js';

/** Where a store of format 1 has one vBucket's records. */
export interface OldVBucket {
  vbucket: number;
  segment: OldSegment | undefined;
  share: LogShare | undefined;
}

/** In seqno order. */
export function* oldRecordsOf(
  disk: Disk,
  place: StorePlace,
  { vbucket, segment, share }: OldVBucket,
): Generator<OldRecord> {
  if (segment !== undefined) yield* oldSegmentRecords(disk, place, vbucket, segment);
  if (share !== undefined) yield* oldLogRecords(disk, place, share);
}
