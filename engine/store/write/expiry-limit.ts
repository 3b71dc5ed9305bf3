import { EXPIRY_MAX } from '../../../format/limits.js';

/**
 * The Unix time at which a document written now expires, or 0 for never. Of the collection's and
 * the bucket's limits the smaller applies, unless the collection opts out with -1.
 */
export function limitExpiry(
  requested: number,
  collectionLimit: number,
  bucketLimit: number,
  nowMs: number,
): number {
  if (collectionLimit < 0 || (collectionLimit === 0 && bucketLimit === 0)) return requested;
  const limit = Math.min(collectionLimit || Infinity, bucketLimit || Infinity);
  return Math.min(requested || Infinity, Math.floor(nowMs / 1000) + limit, EXPIRY_MAX);
}
