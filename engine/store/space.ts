/** Where a store's bytes are, and how many of them it still needs. */
import { knownGarbage, neededBytes, recordBytes } from '../../compaction/policy.js';
import type { Segment } from '../../format/manifest.js';
import type { CollectionTally } from '../../format/summary.js';
import type { StoreState } from './store-state.js';

export interface Space {
  /** Records in segments and frames in the log. */
  storedBytes: number;
  segmentBytes: number;
  /** What compaction can reclaim as things stand. */
  segmentGarbage: number;
  /** What it can reclaim only after a checkpoint: garbage in the log, or made so by the log. */
  logGarbage: number;
  /** Live records of dropped collections that are not yet counted as garbage. */
  droppedBytes: number;
  droppedCollections: number;
  /** Those that a checkpoint would write to. */
  loggedVbuckets: number;
}

export function measureSpace(state: StoreState): Space {
  let segmentBytes = 0;
  let segmentGarbage = 0;
  let needed = 0;
  let loggedVbuckets = 0;
  for (const { segment, summary, tail } of state.vbuckets) {
    segmentBytes += recordBytes(segment);
    segmentGarbage += knownGarbage(segment);
    needed += neededBytes(summary);
    if (tail.count > 0) loggedVbuckets++;
  }
  const storedBytes = segmentBytes + state.logFiles.bytes;
  const dropped = droppedTallies(state);
  return {
    storedBytes,
    segmentBytes,
    segmentGarbage,
    logGarbage: loggedVbuckets === 0 ? 0 : storedBytes - needed - segmentGarbage,
    droppedBytes: dropped.reduce((sum, { liveBytes }) => sum + liveBytes, 0),
    droppedCollections: dropped.length,
    loggedVbuckets,
  };
}

export function droppedTallies({ tallies, catalog }: StoreState): CollectionTally[] {
  return tallies.list().filter(({ collectionId }) => catalog.byId(collectionId) === undefined);
}

/** The files that the manifest lists, and the manifest. */
export function diskBytes({ manifest, logFiles, vbuckets }: StoreState): number {
  return 2 * manifest.bytes + logFiles.bytes + fileBytes(vbuckets.map(({ segment }) => segment));
}

/** Of the segments and their indexes. */
export function fileBytes(segments: readonly Segment[]): number {
  return segments.reduce((sum, { length, indexLength }) => sum + length + indexLength, 0);
}
