/** The two hashes of a key: one picks its vBucket, and the other finds it there. */
import { checksum } from './checksum.js';

/** Couchbase's key-to-vBucket mapping, over the first `length` bytes of `key`. */
export function vbucketOf(key: Buffer, length: number, vbuckets: number): number {
  return ((checksum(key, 0, length) >>> 16) & 0x7fff) % vbuckets;
}

/**
 * A key's fingerprint, as a signed 32-bit number. Keys may share one. A secret seed keeps whoever
 * chooses the keys from choosing many that do.
 */
export function hashKey(
  seed: number,
  collectionId: number,
  bytes: Buffer,
  start: number,
  length: number,
): number {
  const end = start + length;
  let hash = mix(seed ^ collectionId) ^ length;
  let at = start;
  for (; at + 4 <= end; at += 4) {
    hash = mix(
      hash ^ bytes[at]! ^ (bytes[at + 1]! << 8) ^ (bytes[at + 2]! << 16) ^ (bytes[at + 3]! << 24),
    );
  }
  if (at === end) return hash;
  for (let shift = 0; at < end; shift += 8) hash ^= bytes[at++]! << shift;
  return mix(hash);
}

function mix(value: number): number {
  const once = Math.imul(value ^ (value >>> 16), 0x7feb352d);
  const twice = Math.imul(once ^ (once >>> 15), 0x846ca68b);
  return twice ^ (twice >>> 16);
}
