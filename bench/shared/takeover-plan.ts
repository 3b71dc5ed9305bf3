/** What the primary and the workers of the takeover trial agree on. */
import { join } from 'node:path';

export interface Setting {
  folder: string;
  documents: number;
}

/** A worker answers each with the number of its writes that were ambiguous since its last answer. */
export type Order = 'write' | 'stop';

export const WORKERS: number = 4;
/** Each worker's counts. The last is of its transfers. */
export const LANES: number = 4;
export const ACCOUNTS: number = 100;
export const BALANCE: number = 1000;

export function storeIn(folder: string): string {
  return join(folder, 'store');
}

export function tallyFileIn(folder: string): string {
  return join(folder, 'tallies');
}
