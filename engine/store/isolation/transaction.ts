/**
 * One run of a transaction's function. It holds each key that it touches, so what it has read stays
 * true, and it keeps its writes in memory until the commit stages them as one batch.
 *
 * A range cannot be held. A key or an index entry that comes or goes in one that it has been through is a
 * conflict, which ends the run.
 */
import { type CasParts, formatCas } from '../../../format/cas.js';
import {
  InvalidArgumentError,
  QuotaLimitedError,
  UnsupportedOperationError,
} from '../../../format/errors.js';
import { BATCH_OPERATIONS_MAX, TRANSACTION_RANGES_MAX } from '../../../format/limits.js';
import { TransactionConflictError, TransactionEndedError } from '../../../format/storage-errors.js';
import { CollectionName, type KnownCollection } from '../catalog/catalog.js';
import { checkKey } from '../keys/key-probe.js';
import type { KeyHolder, KeyState } from '../keys/key-states.js';
import type { KeyStream } from '../order/key-cursor.js';
import { type DocumentView, keep, viewOf } from '../read/document-view.js';
import type { FoundRecord, Later } from '../read/found-record.js';
import type { CollectionFilter, Recommit, Traversal } from '../read/reader.js';
import { checkBatchSize } from '../write/batch-write.js';
import type { Edit } from '../write/document-edit.js';
import { detachMutation, type Mutation } from '../write/document-write.js';
import type { DocumentWriter, Writer } from '../write/document-writer.js';
import {
  alreadyExists,
  casMismatch,
  needsDocument,
  notFound,
  type Target,
} from '../write/key-claims.js';
import type { Change } from '../write/stager.js';
import type { Revision, WriteControls, WriteOp } from '../write/write-op.js';
import type { HeldDocument } from './held-document.js';
import { HeldKeys, type HeldKeysDeps, type NamedKey } from './held-keys.js';
import { IsolatedReader, type IsolatedReaderDeps } from './isolated-reader.js';
import { ReadRanges } from './read-ranges.js';
import { TransactionCommit, type TransactionCommitDeps } from './transaction-commit.js';

export interface TransactionDeps extends IsolatedReaderDeps, HeldKeysDeps, TransactionCommitDeps {
  writer: DocumentWriter;
}

/** Ends a run that is to be repeated. With a collection's id, the conflict was over one of its ranges. */
export class Conflict extends TransactionConflictError {
  readonly collectionId: number | undefined;

  constructor(cause: string, collectionId?: number) {
    super(`${cause}, so the transaction's function will run again`);
    this.name = TransactionConflictError.name;
    this.collectionId = collectionId;
  }
}

export class Transaction extends IsolatedReader<TransactionDeps> implements Writer, KeyHolder {
  readonly held: HeldKeys;
  readonly ranges: ReadRanges = new ReadRanges();
  readonly bypassing: Set<WriteOp> = new Set();
  /** While it takes its keys in the order that batches do, it is never the one to give way. */
  readiness: number = -1;
  /** Why it was ended before its commit, if it was. */
  failure: { reason: unknown } | undefined;
  onRelease: (() => void) | undefined;
  /** The documents in the order of their writes. */
  protected readonly overlay: HeldDocument[] = [];
  readonly #commit: TransactionCommit;
  readonly #written: Set<HeldDocument> = new Set();
  #writtenBytes: number = 0;
  #callsUnderWay: number = 0;
  #isOver: boolean = false;

  constructor(deps: TransactionDeps, controls: WriteControls) {
    super(deps);
    this.held = new HeldKeys(deps, this);
    this.#commit = new TransactionCommit(deps, { ...controls }, this, this.#written);
  }

  /** Ends it with nothing written, unless it is too late for that. */
  abort(reason: unknown): void {
    if (this.failure !== undefined || this.#commit.isDecided) return;
    this.failure = { reason };
    this.#commit.cancel(reason);
    this.release();
  }

  /** Lets go of all that it has. It may be called again. */
  release(): void {
    this.#isOver = true;
    this.deps.rangeWatch.forget(this);
    this.held.release(this.failure?.reason);
    this.onRelease?.();
  }

  awaitedKeys(): KeyState[] {
    // A function that has ended waits for no write of its own, and could not give way.
    const outside = this.#isOver ? [] : [...this.bypassing].flatMap((op) => op.awaited ?? []);
    return [...this.held.awaitedKeys(), ...outside];
  }

  giveWay(): void {
    this.conflict('it and another were each waiting for a document that the other had');
  }

  conflict(cause: string, collectionId?: number): void {
    this.abort(new Conflict(cause, collectionId));
  }

  commit(): Promise<void> {
    this.checkOpen();
    this.#isOver = true;
    if (this.#callsUnderWay > 0) {
      throw new InvalidArgumentError(
        "the transaction's function returned while one of its calls was under way, and nothing was written: await each call",
      );
    }
    return this.#commit.run();
  }

  checkOpen(): void {
    if (this.failure?.reason instanceof Conflict) throw this.failure.reason;
    if (this.#isOver)
      throw new TransactionEndedError(
        'the transaction has ended: use it only inside its function',
        { cause: this.failure?.reason },
      );
  }

  resolve(collection: CollectionName): KnownCollection {
    return this.deps.catalog.resolve(collection);
  }

  keys(traversal: Traversal): KeyStream {
    const { view, rangeWatch } = this.deps;
    if (this.ranges.count === TRANSACTION_RANGES_MAX)
      throw new QuotaLimitedError(
        `a transaction may make at most ${TRANSACTION_RANGES_MAX} scans and index reads`,
      );
    const keys = this.ranges.follow(view.keys(traversal), traversal);
    rangeWatch.watch(this, this.ranges.prefixes.at(-1)!);
    return this.withOverlay(keys, traversal);
  }

  find(
    collection: KnownCollection,
    bytes: Buffer,
    at: number,
    length: number,
    idsOnly: boolean,
  ): Later<FoundRecord | undefined> {
    const key = bytes.toString('utf8', at, at + length);
    // The range vouches for a key that is only listed or counted.
    if (idsOnly && this.held.find(collection.id, key) === undefined)
      return this.deps.view.find(collection, bytes, at, length);
    const name = new CollectionName(collection.scope, collection.name);
    return this.#with(collection, { collection: name, key }, (document) => document.record());
  }

  head<Result>(
    collection: CollectionName,
    key: string,
    inspect: (found: FoundRecord | undefined) => Later<Result>,
  ): Later<Result> {
    this.checkOpen();
    checkKey(key);
    const look = (document: HeldDocument): Later<Result> => inspect(document.record());
    return this.#with(this.resolve(collection), { collection, key }, look);
  }

  isOverlaid(collectionId: number, bytes: Buffer, at: number, length: number): boolean {
    return (
      !this.held.isEmpty &&
      this.held.find(collectionId, bytes.toString('utf8', at, at + length)) !== undefined
    );
  }

  recommitsIn(isWanted: CollectionFilter): Recommit[] {
    return this.deps.view.recommitsIn(isWanted);
  }

  readonly shape: Writer['shape'] = (collection, value, flags) =>
    this.deps.writer.shape(collection, value, flags);

  async write<Result>(
    mutation: Mutation,
    controls: WriteControls,
    toResult: (revision: Revision) => Result,
  ): Promise<Result> {
    detachMutation(mutation);
    return this.#change(mutation, controls, (document) =>
      toResult(this.#apply(document, mutation)),
    );
  }

  async edit(target: Target, controls: WriteControls, edit: Edit): Promise<Revision> {
    const { stager, clock } = this.deps;
    return this.#change(target, controls, (document) => {
      const { claim } = document;
      const record = document.record();
      const nowMs = clock.now();
      const cas = stager.nextCas(nowMs);
      const change = edit(record && viewOf(record, claim.vbucket), {
        cas: formatCas(cas.casSeconds, cas.casNanos),
        seqno: () => {
          throw new UnsupportedOperationError(
            'a write has no seqno until its transaction commits, so that macro cannot be used in one',
          );
        },
        expiryFor: (requested) => stager.expiryFor(claim, requested, nowMs),
      });
      if (change !== undefined) return this.#apply(document, change, cas);
      if (record === undefined) throw notFound(target.key);
      const { casSeconds, casNanos, rev, seqno } = record;
      return { casSeconds, casNanos, rev, seqno, owner: claim.vbucket, created: false };
    });
  }

  async update(
    target: Target,
    controls: WriteControls,
    update: (current: DocumentView | undefined) => Promise<Change>,
  ): Promise<Revision> {
    return this.#change(target, controls, (document) =>
      this.#updateInTurn(document, target, update),
    );
  }

  lock(): never {
    throw new UnsupportedOperationError(
      'a transaction holds every document that it reads, and takes no other lock',
    );
  }

  unlock(): never {
    return this.lock();
  }

  /** Other calls of this transaction may write the document while `update` runs. */
  #updateInTurn(
    document: HeldDocument,
    target: Target,
    update: (current: DocumentView | undefined) => Promise<Change>,
  ): Promise<Revision> {
    const turn = document.updates.run(async () => {
      checkTarget(document, target);
      const { write } = document;
      const record = document.record();
      const change = await update(record && keep(viewOf(record, document.claim.vbucket)));
      this.checkOpen();
      if (document.write !== write)
        throw new InvalidArgumentError(
          `the transaction wrote ${JSON.stringify(target.key)} while its own update of that document was under way`,
        );
      detachMutation({ ...target, ...change });
      return this.#apply(document, change);
    });
    return this.#underWay(turn);
  }

  #change<Result>(
    target: Target,
    controls: WriteControls,
    change: (document: HeldDocument) => Later<Result>,
  ): Later<Result> {
    this.checkOpen();
    checkKey(target.key);
    this.#commit.raiseTo(controls);
    return this.#with(this.resolve(target.collection), target, (document) => {
      checkTarget(document, target);
      return change(document);
    });
  }

  #with<Result>(
    collection: KnownCollection,
    named: NamedKey,
    use: (document: HeldDocument) => Later<Result>,
  ): Later<Result> {
    const document = this.held.hold(collection, named);
    if (!(document instanceof Promise)) {
      // A loop of calls on keys that it holds must still let the event loop turn, and with it the time limit.
      const pause = this.deps.pacer.pause();
      return pause === undefined
        ? use(document)
        : (async () => use(document))().finally(() => pause);
    }
    return this.#underWay(
      document.then((later) => {
        this.checkOpen();
        return use(later);
      }),
    );
  }

  async #underWay<Result>(call: Promise<Result>): Promise<Result> {
    this.#callsUnderWay++;
    try {
      return await call;
    } finally {
      this.#callsUnderWay--;
    }
  }

  #apply(document: HeldDocument, change: Change, cas?: CasParts): Revision {
    const { stager, clock } = this.deps;
    const nowMs = clock.now();
    const isNew = !this.#written.has(document);
    if (isNew && this.#written.size === BATCH_OPERATIONS_MAX)
      throw new QuotaLimitedError(
        `a transaction may write at most ${BATCH_OPERATIONS_MAX} documents`,
      );
    const xattrs = change.xattrs ?? document.xattrs;
    const expiry =
      change.preserveExpiry === true && document.exists ? document.expiry : change.expiry;
    const draft = stager.draft(
      this.#commit,
      document.claim,
      { value: change.value, expiry, xattrs },
      nowMs,
    );
    const bytes =
      this.#writtenBytes + draft.value.length - (document.write?.draft.value.length ?? 0);
    checkBatchSize(bytes);
    this.#writtenBytes = bytes;
    this.#written.add(document);
    this.overlay.push(document);
    return document.overwrite(draft, cas ?? stager.nextCas(nowMs));
  }
}

function checkTarget(document: HeldDocument, target: Target): void {
  const { key, requires, cas } = target;
  if (!document.exists) {
    if (needsDocument(target)) throw notFound(key);
    return;
  }
  if (requires === 'absent') throw alreadyExists(key);
  if (cas === undefined) return;
  const { casSeconds, casNanos } = document.record()!;
  if (cas !== formatCas(casSeconds, casNanos)) throw casMismatch(key, cas);
}
