/** Writes the tombstones of expired documents. Readers do not depend on it: they go by the clock. */
import { RecordKind } from '../../format/record.js';
import { Busy, type Entry } from './key-table.js';
import { draftRecord, stageRecord } from './staging.js';
import type { StoreParts } from './store-parts.js';
import { PLAIN_WRITE, Task } from './task.js';
import type { VBucket } from './vbucket.js';

export class Expirer {
  readonly #parts: StoreParts;
  readonly #noticed: Set<number> = new Set();
  #isStopped: boolean = false;

  constructor(parts: StoreParts) {
    this.#parts = parts;
  }

  /** Says that a call has met an expired document. That call goes on undisturbed. */
  notice(vbucket: VBucket, entry: Entry): void {
    const id = vbucket.keyId(entry);
    if (vbucket.isReplica || this.#noticed.has(id) || !this.#parts.state.health.isOk) return;
    this.#noticed.add(id);
    const forget = (): void => void this.#noticed.delete(id);
    // A failed write is in the store's health already, and the document stays invisible.
    queueMicrotask(() => this.expire(vbucket, entry).then(forget, forget));
  }

  /** Gives false unless the entry held an expired document that no write was about to replace. */
  expire(vbucket: VBucket, entry: Entry): Promise<boolean> {
    if (this.#isStopped) return Promise.resolve(false);
    return this.#parts.path.scheduler.submit(new Expiration(this.#parts, vbucket, entry));
  }

  stop(): void {
    this.#isStopped = true;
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
