/**
 * Turns a change into a record in two steps. Drafting may be refused, and changes nothing. Staging
 * is never refused, so a batch drafts all its records before it stages any.
 */
import type { CasParts } from '../../../format/cas.js';
import { invariant } from '../../../format/invariant.js';
import {
  Datatype,
  RECORD_HEAD_BYTES_MAX,
  RECORD_HEADER_BYTES,
  RecordKind,
} from '../../../format/record.js';
import { CorruptionError } from '../../../format/storage-errors.js';
import {
  checkBodySize,
  compressBody,
  encodeXattrs,
  NO_XATTRS,
  systemXattrs,
  type Xattrs,
} from '../../../format/value.js';
import type { Versions } from '../../../wal/manifest/versions.js';
import { KeyProbe } from '../keys/key-probe.js';
import { Busy, type KeyStates } from '../keys/key-states.js';
import { EntryState, NO_ENTRY } from '../keys/key-table.js';
import type { RecordReader } from '../read/record-reader.js';
import type { CasClock } from './cas-clock.js';
import type { DiskReserve } from './disk-reserve.js';
import { DurabilityLevel } from './durability-level.js';
import { limitExpiry } from './expiry-limit.js';
import type { Claim } from './key-claims.js';
import { type Preparer, StagedRecord, type WriteOp } from './write-op.js';
import type { WritePath } from './write-path.js';

/** A string is stored as UTF-8. */
export interface EncodedValue {
  body: string | Buffer;
  flags: number;
  isJson: boolean;
}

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
  xattrSection: Buffer | undefined;
  body: string | Buffer;
}

interface StagerDeps {
  /** Of the key tables' hashes. */
  seed: number;
  versions: Versions;
  states: KeyStates;
  reader: RecordReader;
  casClock: CasClock;
  reserve: DiskReserve;
  path: WritePath;
  preparer: Preparer;
}

export class Stager {
  readonly #deps: StagerDeps;
  readonly #probe: KeyProbe;

  constructor(deps: StagerDeps) {
    this.#deps = deps;
    this.#probe = new KeyProbe(deps.seed);
  }

  draft(op: WriteOp, claim: Claim, change: Change, nowMs: number): Draft {
    const { value } = change;
    this.#deps.preparer.checkPossible(op.controls);
    const record = new StagedRecord(op);
    const draft: Draft = { record, xattrSection: undefined, body: '' };
    let xattrs = change.xattrs ?? this.#storedXattrs(claim);
    if (value === undefined) {
      record.kind = RecordKind.Deletion;
      record.expiry = Math.floor(nowMs / 1000);
      xattrs = systemXattrs(xattrs);
    } else {
      checkBodySize(value.body);
      const compressed = compressBody(value.body);
      const keepsExpiry = claim.exists && change.preserveExpiry === true;
      const expiry = keepsExpiry ? claim.table.expiry(claim.entry) : change.expiry;
      draft.body = compressed ?? value.body;
      this.#deps.reserve.claim(RECORD_HEAD_BYTES_MAX + draft.body.length);
      record.kind = RecordKind.Mutation;
      record.flags = value.flags;
      record.expiry = this.expiryFor(claim, expiry, nowMs);
      if (value.isJson) record.datatype |= Datatype.Json;
      if (compressed !== undefined) record.datatype |= Datatype.Snappy;
    }
    if (xattrs.size > 0) {
      draft.xattrSection = encodeXattrs(xattrs);
      record.datatype |= Datatype.Xattr;
    }
    return draft;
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

  stage(claim: Claim, { record, xattrSection, body }: Draft, cas: CasParts): void {
    const { states, path, preparer } = this.#deps;
    const { log } = path;
    const { vbucket, table } = claim;
    const { controls } = record.op;
    invariant(table === vbucket.table, "a claim is on its vBucket's present key table");
    invariant(cas.casSeconds < path.casCeilingSeconds, 'no CAS passes the saved ceiling');
    invariant(
      claim.entry === NO_ENTRY ||
        states.busy(vbucket.keyId(claim.entry)) === (claim.isHeld ? Busy.Held : Busy.No),
      'a key has one write under way at a time',
    );

    const key = this.#probe.setText(claim.collection.id, claim.key);
    const xattrBytes = xattrSection?.length ?? 0;
    const at = log.reserve(RECORD_HEADER_BYTES + key.length + xattrBytes + bytesAtMost(body));
    const xattrsAt = at + RECORD_HEADER_BYTES + key.length;
    const bodyAt = xattrsAt + xattrBytes;
    key.copyTo(log.slab, at + RECORD_HEADER_BYTES);
    xattrSection?.copy(log.slab, xattrsAt);
    record.keyLength = key.length;
    record.valueLength =
      xattrBytes +
      (typeof body === 'string' ? log.slab.write(body, bodyAt) : body.copy(log.slab, bodyAt));

    const entry = claim.entry === NO_ENTRY ? table.add(key) : claim.entry;
    const before = table.state(entry);
    record.rev =
      1 + (before === EntryState.Blank ? vbucket.summary.maxDeletedRev : table.rev(entry));
    record.replacedLength = before === EntryState.Live ? table.length(entry) : 0;
    record.casSeconds = cas.casSeconds;
    record.casNanos = cas.casNanos;
    record.collectionId = claim.collection.id;
    record.marks |= controls.level;
    record.vbucket = vbucket.id;
    record.seqno = ++vbucket.assignedSeqno;
    record.owner = vbucket;
    record.entry = entry;
    record.created = !claim.exists;
    claim.isHeld = false;
    const busy = controls.level === DurabilityLevel.None ? Busy.Writing : Busy.DurableWrite;
    states.setBusy(vbucket.keyId(entry), busy);
    if (preparer.appliesTo(controls)) preparer.stage(record, at);
    else path.stage(record);
  }

  #storedXattrs({ vbucket, table, entry, exists }: Claim): Xattrs {
    if (!exists || (table.datatype(entry) & Datatype.Xattr) === 0) return NO_XATTRS;
    try {
      return this.#deps.reader.read(vbucket, entry).xattrs;
    } catch (error) {
      // The reader has reported the damage. Overwriting or removing is the only way to be rid of it.
      if (error instanceof CorruptionError) return NO_XATTRS;
      throw error;
    }
  }
}

/** Counting a short string's UTF-8 bytes costs more than reserving room for the worst case. */
function bytesAtMost(body: string | Buffer): number {
  return typeof body === 'string' && body.length < 16_384
    ? 3 * body.length
    : Buffer.byteLength(body);
}
