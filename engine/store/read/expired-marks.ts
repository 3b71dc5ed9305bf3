/** Which documents have expired. One that a call has found expired stays so, even if the clock is set back. */
import { type Clock, unixSeconds } from '../../../wal/io/clock.js';
import type { StoredRecord } from './stored-record.js';

/** Marks last until their tombstones are written, so only a store that cannot write comes near this. */
const MARKS_MAX: number = 250_000;

export interface ExpiredKey {
  collectionId: number;
  key: string;
  /** Of the revision that has expired. */
  commit: number;
}

export type ExpiryTest = (revision: { expiry: number; commit: number }) => boolean;

export class ExpiredMarks {
  readonly #clock: Clock;
  readonly #marks: Map<number, ExpiredKey> = new Map();
  /** The latest expiry of any document that has been marked. The clock may be behind it. */
  #latestExpiry: number = 0;

  constructor(clock: Clock) {
    this.#clock = clock;
  }

  /** Whether the clock says that a document with this expiry has expired. */
  isPast(expiry: number): boolean {
    return expiry !== 0 && expiry < unixSeconds(this.#clock);
  }

  /** If false, no document with this expiry is gone. If true, only its record can tell. */
  mayHaveExpired(expiry: number): boolean {
    return expiry !== 0 && (expiry <= this.#latestExpiry || this.isPast(expiry));
  }

  hasExpired({ expiry, commit }: { expiry: number; commit: number }): boolean {
    return expiry !== 0 && (this.isPast(expiry) || this.#marks.has(commit));
  }

  /** What `hasExpired` says now, for use at any later time. */
  asOfNow(): ExpiryTest {
    const now = unixSeconds(this.#clock);
    const marked = this.#latestExpiry < now ? undefined : new Set(this.#marks.keys());
    return ({ expiry, commit }) => expiry !== 0 && (expiry < now || marked?.has(commit) === true);
  }

  mark({
    collectionId,
    key,
    commit,
    expiry,
  }: Pick<StoredRecord, 'collectionId' | 'key' | 'commit' | 'expiry'>): ExpiredKey {
    const marks = this.#marks;
    this.#latestExpiry = Math.max(this.#latestExpiry, expiry);
    if (!marks.has(commit)) marks.set(commit, { collectionId, key, commit });
    if (marks.size > MARKS_MAX)
      for (const oldest of [...marks.keys()].slice(0, MARKS_MAX / 2)) marks.delete(oldest);
    return { collectionId, key, commit };
  }

  /** The revision has been superseded. */
  forget({ commit }: ExpiredKey): void {
    this.#marks.delete(commit);
  }

  list(): ExpiredKey[] {
    return [...this.#marks.values()];
  }
}
