import type * as Koffi from 'koffi';
import { loadAddon } from '../../format/addon.js';

const HUGE_PAGE_BYTES: number = 2 * 1024 * 1024;
const MADV_HUGEPAGE: number = 14;

let madvise: ((start: Buffer, length: number, advice: number) => number) | undefined;

/**
 * Zeroed memory for a large table that is read at random. With pages of 4 KiB nearly every such read
 * also walks the page tables, so Linux is asked for huge ones. It may say no, which changes nothing else.
 */
export function allocateTable(bytes: number): Buffer {
  if (process.platform !== 'linux' || bytes < HUGE_PAGE_BYTES) return Buffer.alloc(bytes);
  const koffi = loadAddon<typeof Koffi>('koffi');
  madvise ??= koffi.load(null).func('int madvise(void *start, size_t length, int advice)');
  const block = Buffer.alloc(bytes + HUGE_PAGE_BYTES);
  const start = HUGE_PAGE_BYTES - Number(koffi.address(block) % BigInt(HUGE_PAGE_BYTES));
  const table = block.subarray(start, start + bytes);
  madvise(table, bytes, MADV_HUGEPAGE);
  return table;
}
