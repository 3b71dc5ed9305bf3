/**
 * Turns a change into a record in two steps. Drafting may be refused, and changes nothing. Staging
 * is never refused, so a batch drafts all its records before it stages any.
 */
import type { CasParts } from '../../../format/cas.js';
import { invariant } from '../../../format/invariant.js';
import { KEY_BYTES_MAX } from '../../../format/limits.js';
import { Datatype, RECORD_HEAD_BYTES_MAX, RecordKind } from '../../../format/record.js';
import { CorruptionError } from '../../../format/storage-errors.js';
import { encodeXattrs, NO_XATTRS, systemXattrs, type Xattrs } from '../../../format/value.js';
import type { Versions } from '../../../wal/manifest/versions.js';
import { writeKey } from '../keys/key-probe.js';
import { Busy, type KeyStates } from '../keys/key-states.js';
import { NO_BODY } from '../read/document-view.js';
import type { CasClock } from './cas-clock.js';
import type { DiskReserve } from './disk-reserve.js';
import { DurabilityLevel } from './durability-level.js';
import { limitExpiry } from './expiry-limit.js';
import type { Claim, KeyClaims } from './key-claims.js';
import type { EncodedValue, ValuePacker } from './value-packer.js';
import { type Preparer, StagedRecord, type WriteOp } from './write-op.js';
import type { WritePath } from './write-path.js';

export interface Change {
  /** Undefined removes the document. */
  value: EncodedValue | undefined;
  /** Unix seconds, or 0 for never. The collection's and the bucket's limits then apply. */
  expiry: number;
  /** `expiry` applies only if the change creates the document. */
  preserveExpiry?: boolean;
  /** Replaces all the xattrs. Without it they are kept. Only system ones survive a removal. */
  xattrs?: Xattrs;
}

export interface Draft {
  record: StagedRecord;
  value: Buffer;
}

interface StagerDeps {
  versions: Versions;
  states: KeyStates;
  claims: KeyClaims;
  packer: ValuePacker;
  casClock: CasClock;
  reserve: DiskReserve;
  path: WritePath;
  preparer: Preparer;
}

export class Stager {
  readonly #deps: StagerDeps;
  readonly #key: Buffer = Buffer.alloc(KEY_BYTES_MAX);

  constructor(deps: StagerDeps) {
    this.#deps = deps;
  }

  draft(op: WriteOp, claim: Claim, change: Change, nowMs: number): Draft {
    const { preparer, packer, reserve } = this.#deps;
    preparer.checkPossible(op.controls);
    const record = new StagedRecord(op);
    let xattrs = change.xattrs ?? this.#storedXattrs(claim);
    let value = NO_BODY;
    if (change.value === undefined) {
      record.kind = RecordKind.Deletion;
      record.flags = 0;
      record.expiry = Math.floor(nowMs / 1000);
      xattrs = systemXattrs(xattrs);
    } else {
      value = packer.pack(claim.collectionId, claim.key, change.value, record);
      reserve.claim(RECORD_HEAD_BYTES_MAX + value.length);
      const keepsExpiry = claim.exists && change.preserveExpiry === true;
      record.kind = RecordKind.Mutation;
      record.expiry = this.expiryFor(claim, keepsExpiry ? claim.expiry : change.expiry, nowMs);
    }
    if (xattrs.size > 0) {
      value = Buffer.concat([encodeXattrs(xattrs), value]);
      record.datatype |= Datatype.Xattr;
    }
    record.valueLength = value.length;
    record.sumValue(value, 0);
    return { record, value };
  }

  expiryFor({ collection }: Claim, requested: number, nowMs: number): number {
    const { maxExpiry } = this.#deps.versions.current.settings;
    return limitExpiry(requested, collection.maxExpiry, maxExpiry, nowMs);
  }

  /** A CAS that nothing has had before. The object is good only until the next call. */
  nextCas(nowMs: number): CasParts {
    this.#deps.casClock.tick(nowMs);
    return this.#deps.casClock;
  }

  /** Every later CAS will be above this one. */
  passCas({ casSeconds, casNanos }: CasParts): void {
    this.#deps.casClock.observe(casSeconds, casNanos);
  }

  /** A draft that has a rev keeps it. */
  stage(claim: Claim, { record, value }: Draft, cas: CasParts): void {
    const { states, path, preparer } = this.#deps;
    const { vbucket, collectionId } = claim;
    const { controls } = record.op;
    invariant(cas.casSeconds < path.casCeilingSeconds, 'no CAS passes the saved ceiling');
    const state = claim.state ?? states.obtain(claim.hash, collectionId, claim.key);
    invariant(
      state.busy === (claim.isHeld ? Busy.Held : Busy.No),
      'a key has one write under way at a time',
    );

    record.keyLength = writeKey(claim.key, this.#key);
    record.rev ||= 1 + (claim.kind === 0 ? vbucket.summary.maxDeletedRev : claim.rev);
    record.replacedWeight = claim.liveWeight;
    record.casSeconds = cas.casSeconds;
    record.casNanos = cas.casNanos;
    record.collectionId = collectionId;
    record.marks |= controls.level;
    record.vbucket = vbucket.id;
    record.seqno = ++vbucket.assignedSeqno;
    record.owner = vbucket;
    record.hash = claim.hash;
    record.state = state;
    record.created = !claim.exists;

    claim.isHeld = false;
    state.busy = controls.level === DurabilityLevel.None ? Busy.Writing : Busy.DurableWrite;
    if (preparer.appliesTo(controls)) preparer.stage(record, this.#key, value);
    else path.stage(record, this.#key, value);
  }

  #storedXattrs(claim: Claim): Xattrs {
    if (!claim.exists || !claim.hasXattrs) return NO_XATTRS;
    try {
      return this.#deps.claims.recordOf(claim).xattrs;
    } catch (error) {
      // The reader has reported the damage. Overwriting or removing is the only way to be rid of it.
      if (error instanceof CorruptionError) return NO_XATTRS;
      throw error;
    }
  }
}
