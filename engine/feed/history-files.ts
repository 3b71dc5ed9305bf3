/** Where a feed finds the store's history. */
import type { Segment } from '../../format/manifest.js';
import type { CachedFile } from '../../wal/descriptor-cache.js';
import type { Generation } from '../../wal/log-files.js';
import type { StoreState } from '../store/store-state.js';
import type { VBucket } from '../store/vbucket.js';

export interface HistoryFiles {
  /** The segments have the history up to this commit number, and the log has the rest. */
  readonly checkpointedCommit: number;
  segmentOf(vbucket: VBucket): Segment;
  /** Good only until the next `await`. */
  segmentReaderOf(vbucket: VBucket): CachedFile;
  logPositionOf(commit: number): number;
  generationHolding(position: number): Generation;
}

/** The files that the store uses at each moment. Compaction may replace a segment at any `await`. */
export function currentFiles(state: StoreState): HistoryFiles {
  return {
    get checkpointedCommit(): number {
      return state.manifest.state.checkpointedCommit;
    },
    segmentOf: ({ segment }) => segment,
    segmentReaderOf: (vbucket) => state.segmentReaderOf(vbucket),
    logPositionOf: (commit) => state.commits.positionOf(commit),
    generationHolding: (position) => state.logFiles.holding(position),
  };
}
