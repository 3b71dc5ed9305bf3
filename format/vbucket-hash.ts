import { checksum } from './checksum.js';

/** Couchbase's key-to-vBucket mapping, over the first `length` bytes of `key`. */
export function vbucketOf(key: Buffer, length: number, vbuckets: number): number {
  return ((checksum(key, 0, length) >>> 16) & 0x7fff) % vbuckets;
}
