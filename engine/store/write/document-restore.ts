import type { CasParts } from '../../../format/cas.js';
import { RecordKind } from '../../../format/record.js';
import { detachMutation, type Mutation, type WriteTools } from './document-write.js';
import { PLAIN_WRITE, WriteOp } from './write-op.js';

/** A revision from another store. In a tombstone, `expiry` is the time of the deletion. */
export interface Restoration extends Mutation, CasParts {
  rev: number;
  /** It is the tombstone of a document that expired. */
  isExpiration: boolean;
}

/** Writes a revision with the CAS and the rev that it had, to a key that has no record. */
export class DocumentRestore extends WriteOp<void> {
  readonly #tools: WriteTools;
  readonly #restoration: Restoration;

  constructor(tools: WriteTools, restoration: Restoration) {
    super(PLAIN_WRITE);
    this.#tools = tools;
    this.#restoration = restoration;
    // The gate then stays shut until the saved ceiling is above this CAS.
    tools.stager.passCas(restoration);
  }

  override detach(): void {
    detachMutation(this.#restoration);
  }

  attempt(nowMs: number): void {
    const { claims, stager } = this.#tools;
    const restoration = this.#restoration;
    const claim = claims.claim(this, restoration);
    if (claim === undefined) return;
    const writesTombstone = restoration.value === undefined;
    const draft = stager.draft(this, claim, { ...restoration, writesTombstone }, nowMs);
    draft.record.rev = restoration.rev;
    draft.record.expiry = restoration.expiry;
    if (restoration.isExpiration) draft.record.kind = RecordKind.Expiration;
    stager.stage(claim, draft, restoration);
  }
}
