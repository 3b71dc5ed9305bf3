/** When a segment or a value file is worth rewriting. */
import type { Segment, ValueFile } from '../format/manifest.js';
import type { Summary } from '../format/summary.js';
import type { ValueList } from '../format/value-map.js';
import { valueFileBytes } from '../wal/values/value-writer.js';

/** Garbage is worth reclaiming if it reaches both. */
export interface Worth {
  /** Of the bytes that hold it, from 0 to 1. */
  share: number;
  bytes: number;
}

export const ANY_GARBAGE: Worth = { share: 0, bytes: 1 };

/** When the disk is short, this share of garbage is worth a rewrite. */
export const SHORT_GARBAGE_SHARE: number = 0.01;

export function isWorthReclaiming(garbage: number, total: number, worth: Worth): boolean {
  return garbage > 0 && garbage >= worth.bytes && garbage >= worth.share * total;
}

/** The bytes that a rewrite may have to keep. */
export function neededBytes({ liveBytes, tombstoneBytes, preparedBytes }: Summary): number {
  return liveBytes + tombstoneBytes + preparedBytes;
}

/** The least that a rewrite would drop. */
export function knownGarbage(segment: Segment): number {
  return segment.summary.totalBytes - neededBytes(segment.summary);
}

/** Tombstones written before this Unix second may be purged. */
export function purgeHorizon(nowSeconds: number, purgeInterval: number): number {
  // Their time is rounded down, so this errs towards keeping them.
  return purgeInterval === 0 ? Infinity : nowSeconds - purgeInterval;
}

/**
 * How much a segment needs rewriting, or undefined if it is not worth it. The segment with the
 * largest share of garbage goes first, since on a nearly full disk it makes room for the others.
 *
 * Tombstones count as garbage if the oldest is from before `horizon`, though only the index can tell
 * how many are. Each of `failures` ranks the segment below all that have failed less often.
 */
export function score(
  segment: Segment,
  worth: Worth,
  horizon: number,
  failures: number = 0,
): number | undefined {
  const { tombstoneBytes, oldestTombstone } = segment.summary;
  const [garbage, total] = [knownGarbage(segment), segment.summary.totalBytes];
  const purgeable = oldestTombstone < horizon ? tombstoneBytes : 0;
  const isDue = segment.needsRecount || isWorthReclaiming(garbage + purgeable, total, worth);
  return isDue ? garbage / (total + 1) - failures : undefined;
}

export interface PlannedValues {
  source: ValueFile;
  /** Those that stay. Undefined if none is in use. */
  values: ValueList | undefined;
  gainedBytes: number;
}

/** The value files that are worth rewriting or removing, given the values in use. The best is last. */
export function valueRewrites(
  files: readonly ValueFile[],
  used: ReadonlyMap<number, ValueList>,
  worth: Worth,
): PlannedValues[] {
  return files
    .flatMap((source) => {
      const values = used.get(source.generation);
      if (values === undefined) return { source, values, gainedBytes: source.length };
      const gainedBytes = Math.max(1, source.length - valueFileBytes(values));
      const hasGarbage = source.hasOtherRecords || values.length / 2 < source.count;
      return hasGarbage && isWorthReclaiming(gainedBytes, source.length, worth)
        ? { source, values, gainedBytes }
        : [];
    })
    .sort((a, b) => a.gainedBytes / a.source.length - b.gainedBytes / b.source.length);
}
