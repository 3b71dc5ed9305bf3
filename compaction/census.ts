/** Counting a segment from its records alone, for when the running counts no longer hold. */
import type { Segment } from '../format/manifest.js';
import { isProvisional } from '../format/record.js';
import { Trait } from '../format/seqno-index.js';
import {
  addToSummary,
  alone,
  type CollectionTally,
  emptySummary,
  type Summary,
  Tallies,
} from '../format/summary.js';
import type { KeyedPlace } from '../wal/folder/store-files.js';
import type { Disk } from '../wal/io/disk.js';
import { LastRecords } from '../wal/segments/last-records.js';
import { listSegment, type SegmentSource } from '../wal/segments/segment-reader.js';

export interface Census {
  summary: Summary;
  apartBytes: number;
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
  const last = await LastRecords.of(source);
  let apartBytes = 0;
  await listSegment(source, (entry) => {
    if ((entry.traits & Trait.Apart) !== 0) apartBytes += entry.weight;
    const isNeeded =
      last.has(entry) && (collectionIds.has(entry.collectionId) || isProvisional(entry.kind));
    if (!isNeeded) return void (summary.totalBytes += entry.weight);
    addToSummary(summary, alone(entry));
    tallies.add(alone(entry));
  });
  return { summary, apartBytes, tallies: tallies.list() };
}

export async function takeCensuses(
  disk: Disk,
  {
    place,
    sources,
    collectionIds,
  }: {
    place: KeyedPlace;
    sources: { vbucket: number; segment: Segment }[];
    collectionIds: number[];
  },
): Promise<Census[]> {
  const ids = new Set(collectionIds);
  const censuses: Census[] = [];
  for (const source of sources) censuses.push(await takeCensus({ disk, place, ...source }, ids));
  return censuses;
}
