/** With `json` an object goes in and comes out. With `binary` a Buffer does. */
export type Encoding = 'json' | 'binary';

export interface Engine {
  /** How long it may lie still before it starts on background work, if it has such a timer. */
  quietMs?: number;
  /** Resolves when the write would survive the end of the process. */
  put(key: string, value: unknown): Promise<unknown>;
  /** Resolves when the write would survive a power cut. */
  putDurably(key: string, value: unknown): Promise<unknown>;
  /** The value, or a promise of it. */
  get(key: string): unknown;
  /** The values of the first `limit` keys from `start`. */
  scan(start: string, limit: number): unknown[] | Promise<unknown[]>;
  /** Resolves when every acknowledged write would survive a power cut. */
  persisted(): Promise<unknown>;
  close(): Promise<unknown>;
}

/** The size of settledb's value cache, for the stores that have a cache of their own. */
export const CACHE_BYTES: number = 128 * 1024 * 1024;
