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

/** Whether old tombstones could make a rewrite worth it. Only reading the index can tell. */
export function mayBeWorthPurging(segment: Segment, horizon: number, worth: Worth): boolean {
  const { tombstoneBytes, oldestTombstone } = segment.summary;
  return (
    tombstoneBytes > 0 &&
    oldestTombstone < horizon &&
    isWorthReclaiming(knownGarbage(segment) + tombstoneBytes, recordBytes(segment), worth)
  );
}
