import { formatCas } from '../../../format/cas.js';
import { NO_XATTRS } from '../../../format/value.js';
import { checkKey } from '../keys/key-probe.js';
import { type DocumentView, viewOf } from '../read/document-view.js';
import { BLANK_FLAGS, isBlank, viewAsDeleted } from '../read/tombstone-lookup.js';
import type { WriteTools } from './document-write.js';
import {
  alreadyExists,
  casMismatch,
  type Claim,
  needsDocument,
  notFound,
  type Target,
} from './key-claims.js';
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
 * undefined if there is no document, nor a tombstone when the target has `accessDeleted`. Returning undefined leaves an existing document as it is.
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
  /** What a search of the segment has found. It holds while the vBucket's `moves` stay the same. */
  #searched: { moves: number; tombstone: DocumentView | undefined } | undefined;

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
    let current = stored && viewOf(stored, vbucket);
    if (current === undefined && this.#target.accessDeleted === true) {
      const tombstone = this.#tombstoneOf(claim);
      if (tombstone === 'postponed') return;
      checkTombstone(tombstone, this.#target);
      current = tombstone;
    }

    const cas = stager.nextCas(nowMs);
    const change = this.#edit(current, {
      cas: formatCas(cas.casSeconds, cas.casNanos),
      seqno: () => vbucket.assignedSeqno + 1,
      expiryFor: (requested) => stager.expiryFor(claim, requested, nowMs),
    });

    if (change !== undefined) {
      // Reading the xattrs again could overwrite the cached bytes that the new body is a view of.
      const xattrs = change.xattrs ?? current?.xattrs ?? NO_XATTRS;
      const writesTombstone = change.value === undefined && !claim.exists;
      const draft = stager.draft(this, claim, { ...change, xattrs, writesTombstone }, nowMs);
      if (writesTombstone && (current === undefined || isBlank(current)))
        draft.record.flags = BLANK_FLAGS;
      return void stager.submit(claim, draft, cas);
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

  #tombstoneOf(claim: Claim): DocumentView | undefined | 'postponed' {
    const { claims } = this.#tools;
    const { vbucket } = claim;
    if (claim.kind !== 0) return viewAsDeleted(claims.recordOf(claim), vbucket);
    if (vbucket.summary.tombstones === 0) return undefined;
    if (this.#searched?.moves === vbucket.moves) return this.#searched.tombstone;
    const search = claims.findBareTombstone(this.#target).then((tombstone) => {
      this.#searched = { moves: vbucket.moves, tombstone };
    });
    claims.postpone(this, claim, search, false);
    return 'postponed';
  }
}

function checkTombstone(tombstone: DocumentView | undefined, target: Target): void {
  const { key, requires, cas } = target;
  if (tombstone === undefined) {
    if (needsDocument(target)) throw notFound(key);
  } else if (requires === 'absent') {
    throw alreadyExists(key);
  } else if (cas !== undefined && cas !== tombstone.cas) {
    throw casMismatch(key, cas);
  }
}
