/** Where a store's bytes are, and how many of them it still needs. Records count by their weight. */
import type { Manifest, Segment } from '../format/manifest.js';
import type { CollectionTally, Summary, Tallies } from '../format/summary.js';
import { knownGarbage, neededBytes } from './policy.js';

export interface Space {
  /** All records, in segments and in the log, and the garbage in value files. */
  storedBytes: number;
  segmentBytes: number;
  /** What compaction can reclaim as things stand. */
  segmentGarbage: number;
  /** What it can reclaim only after a checkpoint: garbage in the log, or made so by the log. */
  logGarbage: number;
  /** The lengths of the value files. */
  valueBytes: number;
  /** About what they hold that no record points at. */
  valueGarbage: number;
  /** Live records of dropped collections that are not yet counted as garbage. */
  droppedBytes: number;
  droppedCollections: number;
  /** The number of vBuckets that a checkpoint would write to. */
  loggedVbuckets: number;
}

export interface VBucketSpace {
  readonly segment: Segment;
  /** Counts the vBucket's records in the log too. */
  readonly summary: Summary;
  readonly tail: { readonly count: number; offsetAt(index: number): number };
}

export interface SpaceSources {
  vbuckets: readonly VBucketSpace[];
  tallies: Tallies;
  catalog: { has(collectionId: number): boolean };
  logFiles: { readonly bytes: number };
  versions: {
    readonly savedBytes: number;
    readonly current: Pick<Manifest, 'runs' | 'valueFiles'>;
  };
}

export class SpaceAccounts {
  readonly vbuckets: readonly VBucketSpace[];
  readonly #sources: SpaceSources;

  constructor(sources: SpaceSources) {
    this.vbuckets = sources.vbuckets;
    this.#sources = sources;
  }

  get logBytes(): number {
    return this.#sources.logFiles.bytes;
  }

  get longestValueFileBytes(): number {
    const { valueFiles } = this.#sources.versions.current;
    return valueFiles.reduce((longest, { length }) => Math.max(longest, length), 0);
  }

  /** The lengths of the files that the manifest lists, and of its own two copies. */
  get diskBytes(): number {
    const segments = this.vbuckets.map(({ segment }) => segment);
    const { savedBytes, current } = this.#sources.versions;
    const shared = lengthOf(current.runs) + lengthOf(current.valueFiles);
    return 2 * savedBytes + this.logBytes + fileBytes(segments) + shared;
  }

  measure(): Space {
    let totalBytes = 0;
    let apartBytes = 0;
    let segmentBytes = 0;
    let segmentGarbage = 0;
    let needed = 0;
    let loggedVbuckets = 0;
    for (const { segment, summary, tail } of this.vbuckets) {
      totalBytes += summary.totalBytes;
      apartBytes += segment.apartBytes;
      segmentBytes += segment.summary.totalBytes;
      segmentGarbage += knownGarbage(segment);
      needed += neededBytes(summary);
      if (tail.count > 0) loggedVbuckets++;
    }
    const valueBytes = lengthOf(this.#sources.versions.current.valueFiles);
    const valueGarbage = Math.max(0, valueBytes - apartBytes);
    const dropped = this.droppedTallies();
    return {
      storedBytes: totalBytes + valueGarbage,
      valueBytes,
      valueGarbage,
      segmentBytes,
      segmentGarbage,
      logGarbage: loggedVbuckets === 0 ? 0 : totalBytes - needed - segmentGarbage,
      droppedBytes: dropped.reduce((sum, { liveBytes }) => sum + liveBytes, 0),
      droppedCollections: dropped.length,
      loggedVbuckets,
    };
  }

  droppedTallies(): CollectionTally[] {
    const { tallies, catalog } = this.#sources;
    return tallies.list().filter(({ collectionId }) => !catalog.has(collectionId));
  }
}

/** The lengths of the segments and their indexes. */
export function fileBytes(segments: readonly Segment[]): number {
  return segments.reduce((sum, { length, indexLength }) => sum + length + indexLength, 0);
}

export function lengthOf(files: readonly { length: number }[]): number {
  return files.reduce((sum, { length }) => sum + length, 0);
}
