/** Finding the key that a call wants to change, and deciding whether it may: now, later or not. */
import { formatCas } from '../../../format/cas.js';
import {
  CasMismatchError,
  DocumentExistsError,
  DocumentLockedError,
  DocumentNotFoundError,
  DurableWriteInProgressError,
} from '../../../format/errors.js';
import { invariant } from '../../../format/invariant.js';
import { Coding, Datatype, RecordKind } from '../../../format/record.js';
import { type IndexEntry, Trait } from '../../../format/seqno-index.js';
import { NotActiveError } from '../../../format/storage-errors.js';
import { NO_SLOT } from '../../../wal/segments/key-lookup.js';
import type { CollectionName, KnownCollection, LiveCatalog } from '../catalog/catalog.js';
import { KeyProbe } from '../keys/key-probe.js';
import { Busy, type KeyHolder, type KeyState, type KeyStates } from '../keys/key-states.js';
import type { LookupLoader } from '../keys/lookup-loader.js';
import { type VBucket, vbucketFor } from '../keys/vbucket.js';
import type { DocumentView } from '../read/document-view.js';
import { FoundRecord } from '../read/found-record.js';
import type { ReadView } from '../read/read-view.js';
import type { RecordReader } from '../read/record-reader.js';
import type { ValueReader } from '../read/value-reader.js';
import type { Role } from '../role.js';
import { type Unreadable, describeUnreadable } from './unreadable.js';
import type { WriteOp } from './write-op.js';
import type { WriteQueue } from './write-queue.js';

export interface Target {
  collection: CollectionName;
  key: string;
  requires: 'absent' | 'present' | 'either';
  /** In decimal: the CAS that the document must have, or that of its lock. */
  cas: string | undefined;
  /** For an edit: where there is no document, a tombstone counts as one for `requires` and `cas`. */
  accessDeleted?: boolean;
}

/**
 * A key that no other write is using, and what a write needs of its present record. Unless it is
 * held, that lasts only for the current attempt.
 */
export class Claim {
  collection: KnownCollection;
  readonly key: string;
  readonly hash: number;
  readonly vbucket: VBucket;
  /** Undefined if the key is neither held nor locked. */
  state: KeyState | undefined;
  /** Readers see a document. */
  exists: boolean = false;
  /** Other writers wait until the key is released or a record is staged for it. */
  isHeld: boolean = false;
  /** 0 if the key has no record. */
  kind: number = 0;
  rev: number = 0;
  commit: number = 0;
  weight: number = 0;
  expiry: number = 0;
  hasXattrs: boolean = false;
  /** The record, for the attempt that found it. */
  record: FoundRecord | undefined;
  /** Why the record cannot be read. The key can still be overwritten or removed. */
  damage: Error | undefined;

  constructor(
    collection: KnownCollection,
    key: string,
    hash: number,
    vbucket: VBucket,
    state: KeyState | undefined,
  ) {
    this.collection = collection;
    this.key = key;
    this.hash = hash;
    this.vbucket = vbucket;
    this.state = state;
  }

  get collectionId(): number {
    return this.collection.id;
  }

  get nextRev(): number {
    return 1 + (this.kind === 0 ? this.vbucket.summary.maxDeletedRev : this.rev);
  }

  /** Of the live record that a write would supersede, expired or not. */
  get liveWeight(): number {
    return this.kind === RecordKind.Mutation ? this.weight : 0;
  }
}

/** What a read of a key's present record has come to. */
type Present = FoundRecord | Unreadable | Error | undefined;

interface KeyClaimsDeps {
  role: Role;
  catalog: LiveCatalog;
  vbuckets: readonly VBucket[];
  states: KeyStates;
  loader: LookupLoader;
  reader: RecordReader;
  valueReader: ValueReader;
  view: ReadView;
  queue: WriteQueue;
}

export class KeyClaims {
  readonly #deps: KeyClaimsDeps;
  readonly #probe: KeyProbe;
  /** Set while the ops that have waited for this read are attempted again. */
  #fetched: { state: KeyState; present: Present } | undefined;

  constructor(deps: KeyClaimsDeps) {
    this.#deps = deps;
    this.#probe = new KeyProbe(deps.loader.seed);
  }

  /** Claims a key that meets all of `target`. Returns undefined if the op has been put to wait. */
  claim(op: WriteOp, target: Target): Claim | undefined {
    const claim = this.claimIdle(op, target);
    if (claim === undefined || !claim.exists) return claim;
    const { key, cas } = target;
    if (target.requires === 'absent') throw alreadyExists(key);
    const lock = claim.state?.lock;
    if (lock === undefined) {
      if (cas === undefined) return claim;
      if (claim.damage !== undefined) throw claim.damage;
      if (cas === formatCas(claim.record!.casSeconds, claim.record!.casNanos)) return claim;
      throw casMismatch(key, cas);
    }
    if (cas === lock.cas) return claim;
    if (op.controls.waitIfBusy) return void this.#deps.queue.waitForKey(op, claim.state!, true);
    throw new DocumentLockedError(`document ${JSON.stringify(key)} is locked`);
  }

  /** Claims a key whatever its lock and CAS. Returns undefined if the op has been put to wait. */
  claimIdle(op: WriteOp, target: Target): Claim | undefined {
    const { catalog, view, queue } = this.#deps;
    const { key } = target;
    const claim = this.#begin(catalog.resolve(target.collection), key);
    const busy = claim.state?.busy ?? Busy.No;
    if (busy !== Busy.No && (busy !== Busy.DurableWrite || op.controls.waitIfBusy)) {
      return void queue.waitForKey(op, claim.state!, busy === Busy.DurableWrite);
    }
    const needsLiveDocument = needsDocument(target) && target.accessDeleted !== true;
    if (busy === Busy.No || needsLiveDocument) {
      if (!this.#fill(op, claim)) return undefined;
      claim.exists = view.shows(claim);
      if (!claim.exists && needsLiveDocument) throw notFound(key);
    }
    if (busy === Busy.No) return claim;
    throw new DurableWriteInProgressError(`a durable write to ${JSON.stringify(key)} is under way`);
  }

  /** For the store's own writes, which leave a busy key alone. Returns undefined if the op has been put to wait. */
  claimUnlessBusy(
    op: WriteOp,
    collection: KnownCollection,
    key: string,
  ): Claim | 'busy' | undefined {
    const claim = this.#begin(collection, key);
    if (claim.state !== undefined && claim.state.busy !== Busy.No) return 'busy';
    return this.#fill(op, claim) ? claim : undefined;
  }

  /** The present record of a key that has one, with its value. It is good only until the next read. */
  recordOf(claim: Claim): FoundRecord {
    if (claim.damage !== undefined) throw claim.damage;
    const { reader, valueReader } = this.#deps;
    const { vbucket } = claim;
    const isAtHand = claim.record?.isUsable === true && claim.record.commit === claim.commit;
    const probe = isAtHand ? undefined : this.#probe.setText(claim.collectionId, claim.key);
    const record =
      probe === undefined ? claim.record : (reader.peek(probe) ?? reader.findNow(vbucket, probe));
    invariant(record?.commit === claim.commit, 'a claimed key keeps its record');
    return valueReader.withValueNow(record);
  }

  /** For a key that has no record in the key lookup. A tombstone without xattrs leaves that at a checkpoint. */
  async findBareTombstone({ collection, key }: Target): Promise<DocumentView | undefined> {
    return this.#deps.view.document(collection, key, true, (tombstone) => tombstone);
  }

  /** Keeps a claim past the attempt that made it. */
  hold(claim: Claim, holder?: KeyHolder): void {
    claim.state ??= this.#deps.states.obtain(claim.hash, claim.collectionId, claim.key);
    claim.state.busy = Busy.Held;
    claim.state.holder = holder;
    claim.isHeld = true;
    claim.record = undefined;
  }

  /** Has the op tried again after `work`. It keeps its place among the writes to the claim's key. */
  postpone(op: WriteOp, claim: Claim, work: Promise<unknown>, contended: boolean): void {
    const { queue } = this.#deps;
    if (claim.isHeld) return queue.waitForWork(op, work, contended);
    this.hold(claim);
    const ended = work.catch((error: Error) => queue.fail(op, error));
    queue.waitForRead(
      op,
      claim.state!,
      ended.then(() => this.release(claim)),
      contended,
    );
  }

  /**
   * Takes a held claim up again. Holding a key stops neither its collection from being dropped nor
   * its document from expiring.
   */
  resume(claim: Claim, target: Target): Claim {
    const { catalog, view } = this.#deps;
    claim.collection = catalog.stillThere(claim.collection);
    if (needsDocument(target) && !view.shows(claim)) throw notFound(claim.key);
    return claim;
  }

  /**
   * Whether a held key's xattrs can be read. If a compaction has dropped the key lookup meanwhile,
   * the op is put to wait for it.
   */
  canResume(op: WriteOp, { hasXattrs, vbucket }: Claim): boolean {
    if (!hasXattrs || vbucket.lookup !== undefined) return true;
    this.#deps.queue.waitForLookup(op, vbucket);
    return false;
  }

  /** For a write that has not read the document: one that has expired since it was held is absent. */
  recheck(claim: Claim): Claim {
    claim.exists &&= this.#deps.view.shows(claim);
    return claim;
  }

  /** Does nothing if the key has been released or written since it was held. */
  release(claim: Claim): void {
    if (!claim.isHeld) return;
    claim.isHeld = false;
    this.#deps.queue.releaseKey(claim.state!);
  }

  /** It leaves the key in the probe. */
  #begin(collection: KnownCollection, key: string): Claim {
    const { role, vbuckets, states } = this.#deps;
    const probe = this.#probe.setText(collection.id, key);
    const vbucket = vbucketFor(vbuckets, probe);
    if (role.isReplica) throw new NotActiveError(`vBucket ${vbucket.id} is a replica here`);
    return new Claim(
      collection,
      key,
      probe.hash,
      vbucket,
      states.find(probe.hash, collection.id, key),
    );
  }

  /** Gives the claim its key's present record. Returns false if the op has been put to wait. */
  #fill(op: WriteOp, claim: Claim): boolean {
    const { loader, states, queue } = this.#deps;
    const { vbucket } = claim;
    const lookup = loader.lookupOf(vbucket);
    if (lookup === undefined) {
      queue.waitForLookup(op, vbucket);
      return false;
    }
    if (lookup.first(claim.hash) === NO_SLOT) return true;
    const present =
      claim.state !== undefined && claim.state === this.#fetched?.state
        ? this.#fetched.present
        : this.#readFor(op, claim);
    if (!(present instanceof Promise)) return fillFrom(present, claim);

    const state = states.obtain(claim.hash, claim.collectionId, claim.key);
    state.busy = Busy.Held;
    const read = present.then((later) => {
      this.#fetched = { state, present: later };
      queue.releaseKey(state);
      this.#fetched = undefined;
    });
    queue.waitForRead(op, state, read);
    return false;
  }

  /** Like `#read`, with the value mended first if the op will need it and it is damaged. */
  #readFor(op: WriteOp, claim: Claim): Present | Promise<Present> {
    const read = this.#read(claim);
    if (claim.state !== undefined && claim.state.busy !== Busy.No) return read;
    if (read instanceof Promise) return read.then((later) => this.#forWrite(op, later));
    return this.#forWrite(op, read);
  }

  #forWrite(op: WriteOp, present: Present): Present | Promise<Present> {
    if (!(present instanceof FoundRecord) || !present.isUsable) return present;
    return this.#deps.valueReader.forWrite(present, op.needsBody);
  }

  /** A promise of it never rejects. */
  #read(claim: Claim): Present | Promise<Present> {
    const { vbucket, state } = claim;
    const { reader } = this.#deps;
    const probe = this.#probe;
    const cached = reader.peek(probe);
    // An unpacked record has lost its weight.
    if (cached !== undefined && cached.coding !== Coding.Unpacked) return cached;
    // A key that a durable write has cannot be held, and the caller is about to be refused.
    if (state !== undefined && state.busy !== Busy.No) return reader.findNow(vbucket, probe);
    try {
      const found = reader.find(vbucket, probe, false);
      return found instanceof Promise
        ? found.catch((error: Error) => this.#describe(claim, error))
        : found;
    } catch (error) {
      return this.#describe(claim, error as Error);
    }
  }

  #describe({ vbucket, collectionId, key }: Claim, error: Error): Promise<Unreadable | Error> {
    const probe = new KeyProbe(this.#probe.seed).setText(collectionId, key);
    return describeUnreadable(this.#deps, vbucket, probe, error);
  }
}

function fillFrom(present: Present, claim: Claim): true {
  if (present === undefined) return true;
  if (present instanceof Error) throw present;
  const described: FoundRecord | IndexEntry =
    present instanceof FoundRecord ? present : present.entry;
  claim.kind = described.kind;
  claim.weight = described.weight;
  claim.expiry = described.expiry;
  claim.commit = described.commit;
  if (present instanceof FoundRecord) {
    claim.record = present;
    claim.rev = present.rev;
    claim.hasXattrs = (present.datatype & Datatype.Xattr) !== 0;
  } else {
    claim.damage = present.error;
    // No rev is higher than its seqno, so revs go on rising.
    claim.rev = present.entry.seqno;
    claim.hasXattrs = (present.entry.traits & Trait.Bare) === 0;
  }
  return true;
}

export function notFound(key: string): DocumentNotFoundError {
  return new DocumentNotFoundError(`there is no document ${JSON.stringify(key)}`);
}

export function alreadyExists(key: string): DocumentExistsError {
  return new DocumentExistsError(`document ${JSON.stringify(key)} already exists`);
}

export function casMismatch(key: string, cas: string): CasMismatchError {
  return new CasMismatchError(
    `document ${JSON.stringify(key)} has changed since it had CAS ${cas}`,
  );
}

export function needsDocument({ requires, cas }: Target): boolean {
  return requires === 'present' || cas !== undefined;
}
