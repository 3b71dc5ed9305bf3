import { createCipheriv } from 'node:crypto';
import { scramble } from './documents.js';

/** Larger than any block that a store compresses, so that neighbouring values share nothing. */
const POOL_BYTES: number = 16 * 1024 * 1024;

let pool: Buffer | undefined;

/** Bytes that do not compress. The same `id` gives the same ones, in any process. */
export function noise(length: number, id: number): Buffer {
  pool ??= createCipheriv('aes-128-ctr', Buffer.alloc(16), Buffer.alloc(16)).update(
    Buffer.alloc(POOL_BYTES),
  );
  const start = scramble(id) % (POOL_BYTES - length);
  return pool.subarray(start, start + length);
}
