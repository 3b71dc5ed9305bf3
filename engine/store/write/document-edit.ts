import { formatCas } from '../../../format/cas.js';
import { NO_XATTRS } from '../../../format/value.js';
import { checkKey } from '../keys/key-probe.js';
import { type DocumentView, viewOf } from '../read/document-view.js';
import type { WriteTools } from './document-write.js';
import { notFound, type Target } from './key-claims.js';
import type { Change } from './stager.js';
import { type Revision, type StagedRecord, type WriteControls, WriteOp } from './write-op.js';
import type { WriteQueue } from './write-queue.js';

/** What the revision that an edit makes will have. */
export interface Stamp {
  cas: string;
  seqno(): number;
  /** The expiry that a request for this one gives, under the collection's and bucket's limits. */
  expiryFor(requested: number): number;
}

/**
 * Runs as one atomic step, so it must call neither the store nor a user's code. `current` is
 * undefined if there is no document. Returning undefined leaves an existing document as it is.
 */
export type Edit = (current: DocumentView | undefined, stamp: Stamp) => Change | undefined;

export interface EditTools extends WriteTools {
  queue: WriteQueue;
}

/** Reads a document and changes it, with no other write in between. */
export class DocumentEdit extends WriteOp<Revision> {
  /** The edit changed nothing, so no sync was made for it. */
  wasIdle: boolean = false;
  readonly #tools: EditTools;
  readonly #target: Target;
  readonly #edit: Edit;

  constructor(tools: EditTools, target: Target, controls: WriteControls, edit: Edit) {
    super(controls);
    this.#tools = tools;
    this.#target = target;
    this.#edit = edit;
  }

  override detach(): void {
    checkKey(this.#target.key);
  }

  attempt(nowMs: number): void {
    const { claims, stager, queue } = this.#tools;
    const claim = claims.claim(this, this.#target);
    if (claim === undefined) return;
    const { vbucket } = claim;
    const stored = claim.exists ? claims.recordOf(claim) : undefined;
    const current = stored && viewOf(stored, vbucket);

    const cas = stager.nextCas(nowMs);
    const change = this.#edit(current, {
      cas: formatCas(cas.casSeconds, cas.casNanos),
      seqno: () => vbucket.assignedSeqno + 1,
      expiryFor: (requested) => stager.expiryFor(claim, requested, nowMs),
    });

    if (change !== undefined) {
      // Reading the xattrs again could overwrite the cached bytes that the new body is a view of.
      const xattrs = change.xattrs ?? current?.xattrs ?? NO_XATTRS;
      return void stager.submit(
        claim,
        stager.draft(this, claim, { ...change, xattrs }, nowMs),
        cas,
      );
    }
    if (stored === undefined) throw notFound(this.#target.key);
    const { casSeconds, casNanos, rev, seqno } = stored;
    this.wasIdle = true;
    const revision: Revision = { casSeconds, casNanos, rev, seqno, owner: vbucket, created: false };
    queue.succeed(this, revision);
    queue.unlockKey(claim.state);
  }

  override finish(record: StagedRecord): Revision {
    return record;
  }
}
