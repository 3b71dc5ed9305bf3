/**
 * Writes the tombstones of expired documents. Readers do not wait for it: they go by the clock.
 *
 * Invariant: a document that a call has found expired stays gone, even if the clock is set back. A
 * mark in its key table sees to that at once, and its tombstone does so across a reopening.
 */
import { RecordKind } from '../../format/record.js';
import { Busy, type Entry, FOUND_EXPIRED, NO_ENTRY } from './key-table.js';
import { draftRecord, stageRecord } from './staging.js';
import type { StoreParts } from './store-parts.js';
import { PLAIN_WRITE, Task } from './task.js';
import type { VBucket } from './vbucket.js';

export class Expirer {
  readonly #parts: StoreParts;
  readonly #noticed: Set<number> = new Set();
  /** For each vBucket, at least the number of its marked documents that have no tombstone yet. */
  readonly #owed: Map<VBucket, number> = new Map();
  #isStopped: boolean = false;

  constructor(parts: StoreParts) {
    this.#parts = parts;
  }

  /** Says that a call has met an expired document. That call goes on undisturbed. */
  notice(vbucket: VBucket, entry: Entry): void {
    const { state } = this.#parts;
    const table = vbucket.table!;
    const id = vbucket.keyId(entry);
    state.latestExpiryFound = Math.max(state.latestExpiryFound, table.expiry(entry));
    table.markExpired(entry);
    if (vbucket.isReplica || this.#noticed.has(id)) return;
    this.#owe(vbucket, 1);
    if (!state.health.isOk) return;
    this.#noticed.add(id);
    const ended = (isWritten: boolean): void => {
      this.#noticed.delete(id);
      if (isWritten) this.#owe(vbucket, -1);
    };
    // A failed write is in the store's health already, and the document stays invisible.
    queueMicrotask(() => this.expire(vbucket, entry).then(ended, () => ended(false)));
  }

  /** Gives false unless the entry held an expired document that no write was about to replace. */
  expire(vbucket: VBucket, entry: Entry): Promise<boolean> {
    return this.#isStopped ? Promise.resolve(false) : this.#submit(vbucket, entry);
  }

  stop(): void {
    this.#isStopped = true;
  }

  /** Writes the tombstones that are still owed, if the disk allows. No other write is under way. */
  async finish(): Promise<void> {
    const writes: Promise<boolean>[] = [];
    for (const [vbucket, count] of this.#owed) {
      const { table } = vbucket;
      if (count === 0 || table === undefined || vbucket.isReplica) continue;
      for (let entry = table.next(NO_ENTRY); entry !== NO_ENTRY; entry = table.next(entry)) {
        if (table.expiry(entry) === FOUND_EXPIRED) writes.push(this.#submit(vbucket, entry));
      }
    }
    await Promise.allSettled(writes);
  }

  #owe(vbucket: VBucket, tombstones: number): void {
    this.#owed.set(vbucket, (this.#owed.get(vbucket) ?? 0) + tombstones);
  }

  #submit(vbucket: VBucket, entry: Entry): Promise<boolean> {
    return this.#parts.path.scheduler.submit(new Expiration(this.#parts, vbucket, entry));
  }
}

class Expiration extends Task<boolean> {
  readonly #parts: StoreParts;
  readonly #vbucket: VBucket;
  readonly #entry: Entry;

  constructor(parts: StoreParts, vbucket: VBucket, entry: Entry) {
    // Never durable, whatever the bucket's level: a lost tombstone is simply written again.
    super(PLAIN_WRITE);
    this.#parts = parts;
    this.#vbucket = vbucket;
    this.#entry = entry;
  }

  attempt(nowMs: number): void {
    const parts = this.#parts;
    const { state } = parts;
    const vbucket = this.#vbucket;
    const entry = this.#entry;
    const table = vbucket.table!;
    const collection = state.catalog.byId(table.collectionId(entry));
    const isDue = table.hasExpired(entry, state.nowSeconds) && table.busy(entry) === Busy.No;
    if (!isDue || collection === undefined) return parts.path.scheduler.succeed(this, false);

    const claim = { collection, vbucket, table, entry, exists: true, isHeld: false };
    const draft = draftRecord(parts, this, claim, { value: undefined, expiry: 0 }, nowMs);
    draft.record.kind = RecordKind.Expiration;
    state.probe.setText(collection.id, table.key(entry));
    state.casClock.tick(nowMs);
    stageRecord(parts, claim, draft);
  }

  finish(): boolean {
    return true;
  }
}
