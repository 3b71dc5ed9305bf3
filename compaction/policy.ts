/** When a segment is worth rewriting. */
import { FILE_HEADER_BYTES } from '../format/file-header.js';
import type { Segment } from '../format/manifest.js';
import type { Summary } from '../format/summary.js';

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

export function recordBytes({ length }: Segment): number {
  return Math.max(0, length - FILE_HEADER_BYTES);
}

/** The least that a rewrite would drop. */
export function knownGarbage(segment: Segment): number {
  return recordBytes(segment) - neededBytes(segment.summary);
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
  const [garbage, total] = [knownGarbage(segment), recordBytes(segment)];
  const purgeable = oldestTombstone < horizon ? tombstoneBytes : 0;
  const isDue = segment.needsRecount || isWorthReclaiming(garbage + purgeable, total, worth);
  return isDue ? garbage / (total + 1) - failures : undefined;
}
