/**
 * Writes the tombstones of expired documents. Readers do not wait for it: they go by the clock.
 *
 * Invariant: a document that a call has found expired stays gone, even if the clock is set back. The
 * read view's mark sees to that at once, and the tombstone does so across a reopening.
 */
import { RecordKind } from '../../../format/record.js';
import type { Health } from '../../../wal/tasks/health.js';
import type { LiveCatalog } from '../catalog/catalog.js';
import { Busy, type KeyId, type KeyStates } from '../keys/key-states.js';
import { type Entry, EntryState, FOUND_EXPIRED, NO_ENTRY } from '../keys/key-table.js';
import type { VBucket } from '../keys/vbucket.js';
import type { ReadView } from '../read/read-view.js';
import type { Role } from '../role.js';
import type { Stager } from '../write/stager.js';
import { PLAIN_WRITE, WriteOp } from '../write/write-op.js';
import type { WriteQueue } from '../write/write-queue.js';

interface ExpirerDeps {
  health: Health;
  role: Role;
  catalog: LiveCatalog;
  states: KeyStates;
  view: ReadView;
  queue: WriteQueue;
  stager: Stager;
}

export class Expirer {
  readonly #deps: ExpirerDeps;
  readonly #noticed: Set<KeyId> = new Set();
  /** For each vBucket, at least the number of its marked documents that have no tombstone yet. */
  readonly #owed: Map<VBucket, number> = new Map();
  #isStopped: boolean = false;

  constructor(deps: ExpirerDeps) {
    this.#deps = deps;
  }

  /** Says that a call has met an expired document. That call goes on undisturbed. */
  notice(vbucket: VBucket, entry: Entry): void {
    const { role, health } = this.#deps;
    const id = vbucket.keyId(entry);
    if (role.isReplica || this.#noticed.has(id)) return;
    this.#owe(vbucket, 1);
    if (!health.isOk) return;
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
      if (count === 0 || table === undefined) continue;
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
    return this.#deps.queue.submit(new Expiration(this.#deps, vbucket, entry));
  }
}

class Expiration extends WriteOp<boolean> {
  readonly #deps: ExpirerDeps;
  readonly #vbucket: VBucket;
  readonly #entry: Entry;

  constructor(deps: ExpirerDeps, vbucket: VBucket, entry: Entry) {
    // Never durable, whatever the bucket's level: a lost tombstone is simply written again.
    super(PLAIN_WRITE);
    this.#deps = deps;
    this.#vbucket = vbucket;
    this.#entry = entry;
  }

  attempt(nowMs: number): void {
    const { catalog, states, view, queue, stager } = this.#deps;
    const vbucket = this.#vbucket;
    const entry = this.#entry;
    const table = vbucket.table!;
    const collection = catalog.byId(table.collectionId(entry));
    const isDue =
      table.state(entry) === EntryState.Live &&
      view.isPast(table.expiry(entry)) &&
      states.busy(vbucket.keyId(entry)) === Busy.No;
    if (!isDue || collection === undefined) return queue.succeed(this, false);

    const key = table.key(entry);
    const claim = { collection, key, vbucket, table, entry, exists: true, isHeld: false };
    const draft = stager.draft(this, claim, { value: undefined, expiry: 0 }, nowMs);
    draft.record.kind = RecordKind.Expiration;
    stager.stage(claim, draft, stager.nextCas(nowMs));
  }

  override finish(): boolean {
    return true;
  }
}
