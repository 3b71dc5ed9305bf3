import { formatCas } from '../../format/cas.js';
import { NO_XATTRS } from '../../format/value.js';
import { type DocumentView, viewOf } from './document-view.js';
import { claimKey, notFound, type Target } from './key-claim.js';
import { checkKey } from './key-probe.js';
import { unlockKey } from './locks.js';
import { type Change, draftRecord, expiryFor, stageRecord } from './staging.js';
import type { StoreParts } from './store-parts.js';
import { type Revision, type StagedRecord, Task, type WriteControls } from './task.js';

/** What the revision that an edit makes will have. */
export interface Stamp {
  cas: string;
  seqno: number;
  /** The expiry that a request for this one gives, under the collection's and bucket's limits. */
  expiryFor(requested: number): number;
}

/**
 * Runs as one atomic step, so it must call neither the store nor a user's code. `current` is
 * undefined if there is no document. Returning undefined leaves an existing document as it is.
 */
export type Edit = (current: DocumentView | undefined, stamp: Stamp) => Change | undefined;

/** Reads a document and changes it, with no other write in between. */
export class DocumentEdit extends Task<Revision> {
  /** The edit changed nothing, so no sync was made for it. */
  wasIdle: boolean = false;
  readonly #parts: StoreParts;
  readonly #target: Target;
  readonly #edit: Edit;

  constructor(parts: StoreParts, target: Target, controls: WriteControls, edit: Edit) {
    super(controls);
    this.#parts = parts;
    this.#target = target;
    this.#edit = edit;
  }

  override detach(): void {
    checkKey(this.#target.key);
  }

  attempt(nowMs: number): void {
    const parts = this.#parts;
    const claim = claimKey(parts, this, this.#target);
    if (claim === undefined) return;
    const { vbucket, entry } = claim;
    const stored = claim.exists ? parts.reader.read(vbucket, entry) : undefined;
    const current = stored && viewOf(stored, vbucket);

    const { casClock } = parts.state;
    casClock.tick(nowMs);
    const change = this.#edit(current, {
      cas: formatCas(casClock.casSeconds, casClock.casNanos),
      seqno: vbucket.assignedSeqno + 1,
      expiryFor: (requested) => expiryFor(parts, claim, requested, nowMs),
    });

    if (change !== undefined) {
      // Reading the xattrs again could overwrite the cached bytes that the new body is a view of.
      const xattrs = change.xattrs ?? current?.xattrs ?? NO_XATTRS;
      return stageRecord(
        parts,
        claim,
        draftRecord(parts, this, claim, { ...change, xattrs }, nowMs),
      );
    }
    if (stored === undefined) throw notFound(this.#target.key);
    const { casSeconds, casNanos, rev, seqno } = stored;
    this.wasIdle = true;
    const revision: Revision = { casSeconds, casNanos, rev, seqno, owner: vbucket, created: false };
    parts.path.scheduler.succeed(this, revision);
    unlockKey(parts, vbucket, entry);
  }

  finish(record: StagedRecord): Revision {
    return record;
  }
}
