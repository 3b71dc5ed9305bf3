/** Counting a segment from its records alone, for when the running counts no longer hold. */
import type { Segment } from '../format/manifest.js';
import { isProvisional } from '../format/record.js';
import {
  addAlone,
  type CollectionTally,
  emptySummary,
  type Summary,
  Tallies,
} from '../format/summary.js';
import type { Disk } from '../wal/io/disk.js';
import type { StorePlace } from '../wal/folder/store-files.js';
import { listSegment, type SegmentSource } from '../wal/segments/segment-reader.js';
import { findLastRevisions, type Listing } from './last-revisions.js';

export interface Census {
  summary: Summary;
  tallies: CollectionTally[];
}

/** Leaves out the documents of any collection but these. Superseded tombstones count as garbage. */
async function takeCensus(
  source: SegmentSource,
  collectionIds: ReadonlySet<number>,
): Promise<Census> {
  const { highSeqno, maxDeletedRev } = source.segment.summary;
  const summary = { ...emptySummary(), highSeqno, maxDeletedRev };
  const tallies = new Tallies([]);
  if (source.segment.id !== 0) {
    const list: Listing = (visit) => listSegment(source, visit);
    const last = await findLastRevisions(list);
    let ordinal = 0;
    await list((record) => {
      if (!last.has(ordinal++)) return;
      if (!collectionIds.has(record.collectionId) && !isProvisional(record.kind)) return;
      addAlone(summary, record);
      tallies.add(record);
    });
  }
  return { summary, tallies: tallies.list() };
}

export async function takeCensuses(
  disk: Disk,
  {
    place,
    sources,
    collectionIds,
  }: {
    place: StorePlace;
    sources: { vbucket: number; segment: Segment }[];
    collectionIds: number[];
  },
): Promise<Census[]> {
  const ids = new Set(collectionIds);
  const censuses: Census[] = [];
  for (const source of sources) censuses.push(await takeCensus({ disk, place, ...source }, ids));
  return censuses;
}
