/** A document that a transaction holds: as it is stored, and as the transaction has left it. */
import type { CasParts } from '../../../format/cas.js';
import { Datatype, RecordHeader, RecordKind, wholeRecord } from '../../../format/record.js';
import { CorruptionError } from '../../../format/storage-errors.js';
import { NO_XATTRS, type Xattrs } from '../../../format/value.js';
import { SerialQueue } from '../../../wal/tasks/serial-queue.js';
import type { FoundRecord } from '../read/found-record.js';
import type { ReadView } from '../read/read-view.js';
import type { RecordReader } from '../read/record-reader.js';
import type { Claim, KeyClaims } from '../write/key-claims.js';
import type { Draft } from '../write/stager.js';
import type { Revision } from '../write/write-op.js';
import type { LaidOver } from './overlay.js';

export interface HeldDocumentDeps {
  reader: RecordReader;
  view: ReadView;
  claims: KeyClaims;
}

export interface DraftedWrite {
  claim: Claim;
  draft: Draft;
  cas: CasParts;
}

export class HeldDocument implements LaidOver {
  readonly claim: Claim;
  /** What the commit will write. */
  write: DraftedWrite | undefined;
  readonly #deps: HeldDocumentDeps;
  #updates: SerialQueue | undefined;
  /** The whole record that the transaction sees, or why it cannot be read. Undefined if it has yet to be made. */
  #seen: Buffer | CorruptionError | undefined;

  /** The claim is of this attempt, and not yet held. */
  constructor(deps: HeldDocumentDeps, claim: Claim) {
    this.#deps = deps;
    this.claim = claim;
    try {
      if (claim.exists) this.#seen = deps.claims.recordOf(claim).wholeCopy();
    } catch (error) {
      // A damaged document can still be overwritten or removed.
      if (!(error instanceof CorruptionError)) throw error;
      this.#seen = error;
    }
  }

  get collectionId(): number {
    return this.claim.collectionId;
  }

  get key(): string {
    return this.claim.key;
  }

  /** The calls of `update` on it take turns. */
  get updates(): SerialQueue {
    return (this.#updates ??= new SerialQueue());
  }

  get storedBytes(): number {
    return Buffer.isBuffer(this.#seen) ? this.#seen.length : 0;
  }

  /** Those of a damaged document are lost with it. */
  get xattrs(): Xattrs {
    const hasAny =
      this.write === undefined
        ? this.claim.hasXattrs
        : (this.write.draft.record.datatype & Datatype.Xattr) !== 0;
    return (hasAny && !(this.#seen instanceof Error) && this.record()?.xattrs) || NO_XATTRS;
  }

  get exists(): boolean {
    if (this.write === undefined) return this.claim.exists;
    const { kind, expiry } = this.write.draft.record;
    return kind === RecordKind.Mutation && !this.#deps.view.isPast(expiry);
  }

  get expiry(): number {
    return this.write?.draft.record.expiry ?? this.claim.expiry;
  }

  record(): FoundRecord | undefined {
    if (!this.exists) return undefined;
    const seen = (this.#seen ??= this.#writtenRecord());
    if (seen instanceof Error) throw seen;
    return this.#deps.reader.revive(seen, this.claim.hash);
  }

  /** The revision has its CAS and its rev already. Its seqno is 0, since only the commit can give one. */
  overwrite(draft: Draft, { casSeconds, casNanos }: CasParts): Revision {
    const { claim } = this;
    const { record } = draft;
    const created = !this.exists;
    const cas = { casSeconds, casNanos };
    record.rev = claim.nextRev;
    // To remove what only this transaction has made leaves nothing to write.
    this.write =
      record.kind === RecordKind.Mutation || claim.exists ? { claim, draft, cas } : undefined;
    this.#seen = undefined;
    return { casSeconds, casNanos, rev: record.rev, seqno: 0, owner: claim.vbucket, created };
  }

  #writtenRecord(): Buffer {
    const { draft, cas } = this.write!;
    const key = Buffer.from(this.key);
    const place = {
      collectionId: this.collectionId,
      vbucket: this.claim.vbucket.id,
      keyLength: key.length,
    };
    return wholeRecord(
      Object.assign(new RecordHeader(), draft.record, cas, place),
      key,
      draft.value,
    );
  }
}
