/**
 * Turns a change into a record in steps. Drafting and indexing may be refused, and change nothing.
 * Staging is never refused, so a batch drafts all its records before it stages any.
 */
import type { CasParts } from '../../../format/cas.js';
import { ValueTooLargeError } from '../../../format/errors.js';
import { invariant } from '../../../format/invariant.js';
import { BODY_BYTES_MAX, KEY_BYTES_MAX, VALUE_BYTES_MAX } from '../../../format/limits.js';
import { Datatype, RECORD_HEAD_BYTES_MAX, RecordKind } from '../../../format/record.js';
import { CorruptionError } from '../../../format/storage-errors.js';
import { encodeXattrs, NO_XATTRS, systemXattrs, type Xattrs } from '../../../format/value.js';
import type { Versions } from '../../../wal/manifest/versions.js';
import { writeKey } from '../keys/key-probe.js';
import { Busy, type Indexing, type KeyStates, type OrderChange } from '../keys/key-states.js';
import { NO_BODY } from '../read/document-view.js';
import type { CasClock } from './cas-clock.js';
import type { DiskReserve } from './disk-reserve.js';
import { DurabilityLevel } from './durability-level.js';
import { limitExpiry } from './expiry-limit.js';
import type { Indexer } from './indexer.js';
import type { Claim, KeyClaims } from './key-claims.js';
import { type EncodedValue, jsonOf, textOf, type ValuePacker } from './value-packer.js';
import { type Preparer, StagedRecord, type WriteOp } from './write-op.js';
import type { WritePath } from './write-path.js';

/** The entries of prepares wait in memory, and may all be logged in one frame. */
const ENTRIES_UNDER_WAY_BYTES_MAX: number = 64 * 1024 * 1024;

export interface Change {
  /** Undefined removes the document. */
  value: EncodedValue | undefined;
  /** Unix seconds, or 0 for never. The collection's and the bucket's limits then apply. */
  expiry: number;
  /** `expiry` applies only if the change creates the document. */
  preserveExpiry?: boolean;
  /** Replaces all the xattrs. Without it they are kept. Only system ones survive a removal. */
  xattrs?: Xattrs;
  /** There is no document to remove, and the tombstone is written for its xattrs, so all of them stay. */
  writesTombstone?: boolean;
}

export interface Draft {
  record: StagedRecord;
  value: Buffer;
  /** What `value` was made of. */
  content: EncodedValue | undefined;
  /** Set by `clear`. */
  indexing: Indexing | undefined;
}

/** The transactions whose ranges no write may change just now. */
export interface RangeGuards {
  readonly isGuarding: boolean;
  holdsOff(op: WriteOp, change: OrderChange): boolean;
}

interface Write {
  claim: Claim;
  draft: Draft;
}

interface StagerDeps {
  guards: RangeGuards;
  versions: Versions;
  states: KeyStates;
  claims: KeyClaims;
  packer: ValuePacker;
  indexer: Indexer;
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
    let xattrs = change.xattrs ?? (claim.exists ? this.xattrsOf(claim) : NO_XATTRS);
    let value = NO_BODY;
    if (change.value === undefined) {
      record.kind = RecordKind.Deletion;
      record.flags = 0;
      record.expiry = Math.floor(nowMs / 1000);
      if (change.writesTombstone !== true) xattrs = systemXattrs(xattrs);
    } else {
      value = packer.pack(claim.collectionId, claim.key, change.value, record);
      reserve.claim(RECORD_HEAD_BYTES_MAX + value.length);
      const keepsExpiry = claim.exists && change.preserveExpiry === true;
      record.kind = RecordKind.Mutation;
      record.expiry = this.expiryFor(claim, keepsExpiry ? claim.expiry : change.expiry, nowMs);
    }
    if (xattrs.size > 0) {
      const section = encodeXattrs(xattrs);
      if (section.length + BODY_BYTES_MAX > VALUE_BYTES_MAX)
        checkRoomForBody(section, change.value);
      if (change.writesTombstone === true) reserve.claim(RECORD_HEAD_BYTES_MAX + section.length);
      value = Buffer.concat([section, value]);
      record.datatype |= Datatype.Xattr;
    }
    record.valueLength = value.length;
    record.sumValue(value, 0);
    return { record, value, content: change.value, indexing: undefined };
  }

  /**
   * Works out what a call's drafts do to indexes, and whether they may be staged now. Returns false if the op
   * has been put to wait. Either there is one draft, or the op holds all of their keys.
   */
  clear(op: WriteOp, writes: readonly Write[]): boolean {
    const { guards, claims, path } = this.#deps;
    if (!this.#index(op, writes)) return false;
    const isHeldOff = ({ claim, draft }: Write): boolean =>
      guards.holdsOff(op, orderChangeOf(claim, draft));
    if (!guards.isGuarding || !writes.some(isHeldOff)) return true;
    claims.postpone(op, writes[0]!.claim, path.progress(), false);
    return false;
  }

  #index(op: WriteOp, writes: readonly Write[]): boolean {
    const { indexer, claims, states, path } = this.#deps;
    const indexed = writes.filter(({ claim }) => indexer.covers(claim.collectionId));
    for (const { draft } of writes) draft.indexing = undefined;
    if (indexed.length === 0) return true;
    // Not at the gate, which the commits that end those prepares have to pass.
    if (states.entriesBytes >= ENTRIES_UNDER_WAY_BYTES_MAX) {
      claims.postpone(op, indexed[0]!.claim, path.progress(), false);
      return false;
    }
    const contents = indexed.map(({ claim, draft }) => {
      // It may be a view of bytes that the indexer's reads overwrite.
      if (!claim.isHeld && draft.content?.shaped === undefined)
        draft.value = Buffer.from(draft.value);
      return { claim, json: draft.content && jsonOf(draft.content) };
    });
    const plans = indexer.plan(op, contents);
    if (Array.isArray(plans)) {
      indexed.forEach(({ draft }, index) => (draft.indexing = plans[index]));
      return true;
    }
    const isContended = plans === 'other-write';
    claims.postpone(op, indexed[0]!.claim, isContended ? path.progress() : plans, isContended);
    return false;
  }

  /** Clears and stages a call's only draft. Returns false if the op has been put to wait. */
  submit(claim: Claim, draft: Draft, cas: CasParts): boolean {
    const { indexer, guards } = this.#deps;
    const needsClearing = indexer.covers(claim.collectionId) || guards.isGuarding;
    if (needsClearing && !this.clear(draft.record.op, [{ claim, draft }])) return false;
    this.stage(claim, draft, cas);
    return true;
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
  stage(claim: Claim, draft: Draft, cas: CasParts): void {
    const { record, value, indexing } = draft;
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
    record.rev ||= claim.nextRev;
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
    state.movesKey = movesKey(claim, draft);
    state.origin = record.op.origin;
    if (indexing !== undefined) states.noteIndexing(state, indexing);
    if (preparer.appliesTo(controls)) return preparer.stage(record, this.#key, value);
    path.stage(record, this.#key, value);
    path.stageEntries(state);
  }

  /** Of the key's present record, which may be a tombstone. */
  xattrsOf(claim: Claim): Xattrs {
    if (!claim.hasXattrs) return NO_XATTRS;
    try {
      return this.#deps.claims.recordOf(claim).xattrs;
    } catch (error) {
      // The reader has reported the damage. Overwriting or removing is the only way to be rid of it.
      if (error instanceof CorruptionError) return NO_XATTRS;
      throw error;
    }
  }
}

export function orderChangeOf(claim: Claim, draft: Draft): OrderChange {
  const { collectionId, key } = claim;
  return { collectionId, key, movesKey: movesKey(claim, draft), indexing: draft.indexing };
}

/** Content that an SDK's transaction has staged in the xattrs takes room from the body. */
function checkRoomForBody(xattrSection: Buffer, value: EncodedValue | undefined): void {
  const bytes = xattrSection.length + (value === undefined ? 0 : Buffer.byteLength(textOf(value)));
  if (bytes <= VALUE_BYTES_MAX) return;
  throw new ValueTooLargeError(
    `a body and its xattrs may take at most ${VALUE_BYTES_MAX} bytes (21 MiB), and these take ${bytes}`,
  );
}

/** Whether readers would see a document come or go. */
function movesKey({ exists }: Claim, { record }: Draft): boolean {
  return !exists || record.kind !== RecordKind.Mutation;
}
