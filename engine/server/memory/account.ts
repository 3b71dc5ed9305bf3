/** What one connection holds of the budget, and whether its client deserves to keep it. */
import { type Holder, type MemoryBudget, OWN_BYTES } from './budget.js';
import type { Pool, Waiter } from './pool.js';

/** More than the system's buffers take in for a client that reads nothing. */
const PROVEN_BYTES: number = 16 * 1024 * 1024;
/**
 * A client has stalled if it moves less than this in so many reviews. They are counted and not timed,
 * so that a pause of the server does not count against its clients.
 */
const PROGRESS_BYTES_MIN: number = 256 * 1024;
const STALLED_REVIEWS: number = 4;

/** Memory that is held for one request, and then for its reply. Only its account changes it. */
export interface Grant {
  bytes: number;
  /** Undefined in the connection's own part. */
  pool: Pool | undefined;
}

export interface Client {
  /** Whether the server waits for it, to send the rest of a frame or to take a reply. */
  isAwaited(): boolean;
  evict(): void;
}

interface Wait extends Waiter {
  pool: Pool;
  resolve(grant: Grant): void;
}

export class Account implements Holder {
  ownBytes: number = 0;
  readonly #budget: MemoryBudget;
  readonly #client: Client;
  readonly #borrowed: Map<Pool, number> = new Map();
  #wait: Wait | undefined;
  #movedBytes: number = 0;
  #movedAtProgress: number = 0;
  #slowReviews: number = 0;
  #isClosed: boolean = false;

  constructor(budget: MemoryBudget, client: Client) {
    this.#budget = budget;
    this.#client = client;
    budget.holders.add(this);
  }

  /** Undefined if it would have to wait. */
  tryTake(bytes: number): Grant | undefined {
    if (this.#isClosed) return { bytes: 0, pool: undefined };
    const pool = this.#fitsOwn(bytes) ? undefined : this.#budget.poolFor(bytes);
    if (pool?.hasRoomFor(bytes) === false) return undefined;
    this.#count(pool, bytes);
    return { bytes, pool };
  }

  /** One call at a time. If the account is closed meanwhile, it gives an empty grant. */
  take(bytes: number): Grant | Promise<Grant> {
    return this.tryTake(bytes) ?? new Promise((resolve) => this.#enqueue(bytes, resolve));
  }

  /** For bytes that exist already, so it never waits. A grant that grows may overdraw a pool. */
  resize(grant: Grant, bytes: number): void {
    const { pool: before, bytes: held } = grant;
    this.#count(before, -held);
    grant.pool = this.#fitsOwn(bytes) ? undefined : (before ?? this.#budget.poolFor(bytes));
    grant.bytes = bytes;
    this.#count(grant.pool, bytes);
    if (grant.pool?.isShort) this.#budget.watch();
    before?.admitWaiters();
    if (this.#wait !== undefined && this.#fitsOwn(this.#wait.bytes)) this.#leaveQueue();
    if (this.#isClosed) this.#forgetIfEmpty();
  }

  release(grant: Grant): void {
    this.resize(grant, 0);
  }

  /** The client has sent that much of a long frame, or taken that much of its replies. */
  noteMoved(bytes: number): void {
    this.#movedBytes += bytes;
  }

  review(short: readonly Pool[]): void {
    const isInTheWay = !this.#isClosed && short.some((pool) => this.#borrowed.get(pool));
    const hasProgressed = this.#movedBytes - this.#movedAtProgress >= PROGRESS_BYTES_MIN;
    if (!isInTheWay || hasProgressed || !this.#client.isAwaited()) {
      this.#movedAtProgress = this.#movedBytes;
      this.#slowReviews = 0;
    } else if (++this.#slowReviews === STALLED_REVIEWS) {
      this.#budget.evictions++;
      this.#client.evict();
    }
  }

  /** Grants that are out must still be released. */
  close(): void {
    this.#isClosed = true;
    if (this.#wait !== undefined) this.#leaveQueue();
    this.#forgetIfEmpty();
  }

  #fitsOwn(bytes: number): boolean {
    return this.ownBytes + bytes <= OWN_BYTES;
  }

  #count(pool: Pool | undefined, bytes: number): void {
    if (pool === undefined) return void (this.ownBytes += bytes);
    pool.usedBytes += bytes;
    this.#noteBorrowed(pool, bytes);
  }

  #noteBorrowed(pool: Pool, bytes: number): void {
    this.#borrowed.set(pool, (this.#borrowed.get(pool) ?? 0) + bytes);
  }

  #enqueue(bytes: number, resolve: Wait['resolve']): void {
    const pool = this.#budget.poolFor(bytes);
    const admit = (): void => {
      this.#wait = undefined;
      this.#noteBorrowed(pool, bytes);
      resolve({ bytes, pool });
    };
    this.#wait = { bytes, isProven: this.#movedBytes >= PROVEN_BYTES, admit, pool, resolve };
    pool.enqueue(this.#wait);
    this.#budget.watch();
  }

  /** Only once `tryTake` cannot fail. */
  #leaveQueue(): void {
    const wait = this.#wait!;
    this.#wait = undefined;
    wait.pool.withdraw(wait);
    wait.resolve(this.tryTake(wait.bytes)!);
  }

  #forgetIfEmpty(): void {
    if (this.ownBytes === 0) this.#budget.holders.delete(this);
  }
}
