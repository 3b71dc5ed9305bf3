/**
 * Writes the tombstones of expired documents. Readers do not wait for it: they go by the clock.
 *
 * Invariant: a document that a call has found expired stays gone, even if the clock is set back. Its
 * mark sees to that at once, and the tombstone does so across a reopening.
 */
import { RecordKind } from '../../../format/record.js';
import type { Health } from '../../../wal/tasks/health.js';
import type { LiveCatalog } from '../catalog/catalog.js';
import type { ExpiredKey, ExpiredMarks } from '../read/expired-marks.js';
import type { Role } from '../role.js';
import type { KeyClaims } from '../write/key-claims.js';
import type { Stager } from '../write/stager.js';
import { PLAIN_WRITE, WriteOp } from '../write/write-op.js';
import type { WriteQueue } from '../write/write-queue.js';
import { queueMicrotask } from '../../../wal/io/clock.js';

interface ExpirerDeps {
  health: Health;
  role: Role;
  catalog: LiveCatalog;
  marks: ExpiredMarks;
  queue: WriteQueue;
  claims: KeyClaims;
  stager: Stager;
}

export class Expirer {
  readonly #deps: ExpirerDeps;
  /** By the commit numbers of the expired revisions. */
  readonly #noticed: Set<number> = new Set();
  #isStopped: boolean = false;

  constructor(deps: ExpirerDeps) {
    this.#deps = deps;
  }

  /** Says that a call has met an expired document. That call goes on undisturbed. */
  notice(expired: ExpiredKey): void {
    if (!this.#mayWrite || !this.#deps.health.isOk || this.#noticed.has(expired.commit)) return;
    this.#noticed.add(expired.commit);
    const ended = (): void => void this.#noticed.delete(expired.commit);
    // A failed write is in the store's health already, and the document stays invisible.
    queueMicrotask(() => this.expire(expired).then(ended, ended));
  }

  /** Gives false if the expired document is still there, as when a write to it is under way. */
  expire(expired: ExpiredKey): Promise<boolean> {
    return this.#isStopped ? Promise.resolve(false) : this.#submit(expired);
  }

  stop(): void {
    this.#isStopped = true;
  }

  /** Writes the tombstones that are still owed, if the disk allows. No other write is under way. */
  async finish(): Promise<void> {
    const { marks } = this.#deps;
    if (this.#mayWrite)
      await Promise.allSettled(marks.list().map((expired) => this.#submit(expired)));
  }

  get #mayWrite(): boolean {
    const { role } = this.#deps;
    return !role.isReplica && !role.isReadOnly;
  }

  async #submit(expired: ExpiredKey): Promise<boolean> {
    const isGone = await this.#deps.queue.submit(new Expiration(this.#deps, expired));
    if (isGone) this.#deps.marks.forget(expired);
    return isGone;
  }
}

class Expiration extends WriteOp<boolean> {
  readonly #deps: ExpirerDeps;
  readonly #expired: ExpiredKey;

  constructor(deps: ExpirerDeps, expired: ExpiredKey) {
    // Never durable, whatever the bucket's level: a lost tombstone is simply written again.
    super(PLAIN_WRITE);
    this.#deps = deps;
    this.#expired = expired;
  }

  attempt(nowMs: number): void {
    const { catalog, marks, queue, claims, stager } = this.#deps;
    const { collectionId, key, commit } = this.#expired;
    const collection = catalog.byId(collectionId);
    if (collection === undefined) return queue.succeed(this, true);
    const claim = claims.claimUnlessBusy(this, collection, key);
    if (claim === undefined) return;
    if (claim === 'busy') return queue.succeed(this, false);
    if (claim.kind !== RecordKind.Mutation || claim.commit !== commit)
      return queue.succeed(this, true);
    if (!marks.hasExpired(claim)) return queue.succeed(this, false);
    claim.exists = true;
    const draft = stager.draft(this, claim, { value: undefined, expiry: 0 }, nowMs);
    draft.record.kind = RecordKind.Expiration;
    stager.submit(claim, draft, stager.nextCas(nowMs));
  }

  override finish(): boolean {
    return true;
  }
}
