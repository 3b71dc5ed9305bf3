/**
 * Turning a change into a record in two steps. Drafting may fail and changes nothing. Staging
 * cannot fail, so a batch drafts all its records before it stages any.
 */
import {
  Datatype,
  RECORD_HEAD_BYTES_MAX,
  RECORD_HEADER_BYTES,
  RecordKind,
} from '../../format/record.js';
import { CorruptionError } from '../../format/storage-errors.js';
import {
  checkBodySize,
  compressBody,
  encodeXattrs,
  NO_XATTRS,
  systemXattrs,
  type Xattrs,
} from '../../format/value.js';
import { DurabilityLevel } from './durability-level.js';
import { limitExpiry } from './expiry.js';
import type { Claim } from './key-claim.js';
import { Busy, EntryState, NO_ENTRY } from './key-table.js';
import type { StoreParts } from './store-parts.js';
import { StagedRecord, type Task } from './task.js';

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

export function draftRecord(
  parts: StoreParts,
  task: Task,
  claim: Claim,
  change: Change,
  nowMs: number,
): Draft {
  const { value } = change;
  parts.prepares.checkPossible(task);
  const record = new StagedRecord(task);
  const draft: Draft = { record, xattrSection: undefined, body: '' };
  let xattrs = change.xattrs ?? storedXattrs(parts, claim);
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
    parts.path.reserve.claim(RECORD_HEAD_BYTES_MAX + draft.body.length);
    record.kind = RecordKind.Mutation;
    record.flags = value.flags;
    record.expiry = expiryFor(parts, claim, expiry, nowMs);
    if (value.isJson) record.datatype |= Datatype.Json;
    if (compressed !== undefined) record.datatype |= Datatype.Snappy;
  }
  if (xattrs.size > 0) {
    draft.xattrSection = encodeXattrs(xattrs);
    record.datatype |= Datatype.Xattr;
  }
  return draft;
}

export function expiryFor(
  { state }: StoreParts,
  { collection }: Claim,
  requested: number,
  nowMs: number,
): number {
  return limitExpiry(requested, collection.maxExpiry, state.settings.maxExpiry, nowMs);
}

/** The key must be in the store's probe, and the CAS clock must have ticked for this record. */
export function stageRecord(
  { state, path, prepares }: StoreParts,
  claim: Claim,
  { record, xattrSection, body }: Draft,
): void {
  const { probe, casClock } = state;
  const { log } = path;
  const { vbucket, table } = claim;
  const { level } = record.task.controls;

  const xattrBytes = xattrSection?.length ?? 0;
  const keyAt =
    log.reserve(RECORD_HEADER_BYTES + probe.length + xattrBytes + bytesAtMost(body)) +
    RECORD_HEADER_BYTES;
  const bodyAt = keyAt + probe.length + xattrBytes;
  probe.copyTo(log.slab, keyAt);
  xattrSection?.copy(log.slab, keyAt + probe.length);
  record.keyLength = probe.length;
  record.valueLength =
    xattrBytes +
    (typeof body === 'string' ? log.slab.write(body, bodyAt) : body.copy(log.slab, bodyAt));

  const entry = claim.entry === NO_ENTRY ? table.add(probe) : claim.entry;
  const before = table.state(entry);
  record.rev = 1 + (before === EntryState.Blank ? vbucket.summary.maxDeletedRev : table.rev(entry));
  record.replacedLength = before === EntryState.Live ? table.length(entry) : 0;
  record.casSeconds = casClock.casSeconds;
  record.casNanos = casClock.casNanos;
  record.collectionId = claim.collection.id;
  record.marks |= level;
  record.vbucket = vbucket.id;
  record.seqno = ++vbucket.assignedSeqno;
  record.owner = vbucket;
  record.entry = entry;
  record.created = !claim.exists;
  claim.isHeld = false;
  table.setBusy(entry, level === DurabilityLevel.None ? Busy.Writing : Busy.DurableWrite);
  if (prepares.applyTo(record.task)) prepares.stage(record, keyAt - RECORD_HEADER_BYTES);
  else path.stage(record);
}

function storedXattrs({ reader }: StoreParts, claim: Claim): Xattrs {
  const { vbucket, table, entry, exists } = claim;
  if (!exists || (table.datatype(entry) & Datatype.Xattr) === 0) return NO_XATTRS;
  try {
    return reader.read(vbucket, entry).xattrs;
  } catch (error) {
    if (!(error instanceof CorruptionError)) throw error;
    // The reader has reported it. Overwriting or removing the document is the only way to be rid of it.
    return NO_XATTRS;
  }
}

/** Counting a short string's UTF-8 bytes costs more than reserving room for the worst case. */
function bytesAtMost(body: string | Buffer): number {
  return typeof body === 'string' && body.length < 16_384
    ? 3 * body.length
    : Buffer.byteLength(body);
}
