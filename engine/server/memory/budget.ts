/**
 * The memory that a server spends on its clients: frames that are arriving, requests and reads that
 * are under way, and replies that have not been sent.
 *
 * Each connection has a small part of its own, which no other can take. The rest is in two pools,
 * so that moderate requests never queue behind huge ones. While a pool is short, the clients that
 * hold part of it and do not keep up are cut off.
 */
import { Pool } from './pool.js';

const KIB: number = 1024;
const MIB: number = 1024 * KIB;

/** What a connection may hold with no account of it: two reads of its socket, and one short frame. */
export const INPUT_BYTES: number = 160 * KIB;
export const OWN_BYTES: number = 96 * KIB;
export const CONNECTION_BYTES: number = INPUT_BYTES + OWN_BYTES;
export const SHARED_BYTES_DEFAULT: number = 256 * MIB;
/** The pool for large requests must have room for the largest. */
export const SHARED_BYTES_MIN: number = 128 * MIB;
const MODERATE_BYTES_MAX: number = 2 * MIB;
/** The last quarter is left for buffers that have been let go and not yet collected. */
const MODERATE_SHARE: number = 1 / 4;
const LARGE_SHARE: number = 1 / 2;
const REVIEW_MS: number = 250;

export interface Holder {
  /** What it has in the connection's own part. */
  readonly ownBytes: number;
  /** Called at each review, with the pools that are short. */
  review(short: readonly Pool[]): void;
}

export class MemoryBudget {
  readonly totalBytes: number;
  /** One for each connection, until it has closed and its last request has ended. */
  readonly holders: Set<Holder> = new Set();
  /** Connections that were closed because they held memory that others were waiting for. */
  evictions: number = 0;
  readonly #moderate: Pool;
  readonly #large: Pool;
  #timer: NodeJS.Timeout | undefined;

  constructor(totalBytes: number, maxConnections: number) {
    const sharedBytes = totalBytes - maxConnections * CONNECTION_BYTES;
    this.totalBytes = totalBytes;
    this.#moderate = new Pool(Math.floor(sharedBytes * MODERATE_SHARE));
    this.#large = new Pool(Math.floor(sharedBytes * LARGE_SHARE));
  }

  get usedBytes(): number {
    let bytes = this.#moderate.usedBytes + this.#large.usedBytes;
    for (const { ownBytes } of this.holders) bytes += INPUT_BYTES + ownBytes;
    return bytes;
  }

  get waiting(): number {
    return this.#moderate.waiting + this.#large.waiting;
  }

  poolFor(bytes: number): Pool {
    return bytes <= MODERATE_BYTES_MAX ? this.#moderate : this.#large;
  }

  /** Call it when a pool may have become short. */
  watch(): void {
    this.#timer ??= setInterval(() => this.#review(), REVIEW_MS).unref();
  }

  #review(): void {
    const short = [this.#moderate, this.#large].filter(({ isShort }) => isShort);
    for (const holder of this.holders) holder.review(short);
    if (short.length > 0) return;
    clearInterval(this.#timer);
    this.#timer = undefined;
  }
}
