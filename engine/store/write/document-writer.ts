/** The calls that change documents, or lock them. Each takes its turn among the writes to its key. */
import type { CollectionName } from '../catalog/catalog.js';
import type { EncodedValue, ValuePacker } from './value-packer.js';
import { formatCas } from '../../../format/cas.js';
import {
  CasMismatchError,
  DocumentNotLockedError,
  UnambiguousTimeoutError,
} from '../../../format/errors.js';
import type { Clock } from '../../../wal/io/clock.js';
import type { Calls } from '../calls.js';
import { checkKey } from '../keys/key-probe.js';
import type { KeyHolder, KeyStates } from '../keys/key-states.js';
import { type DocumentView, keep, viewOf } from '../read/document-view.js';
import type { FoundRecord } from '../read/found-record.js';
import { BatchWrite } from './batch-write.js';
import { DocumentEdit, type Edit, type EditTools } from './document-edit.js';
import { DocumentRestore, type Restoration } from './document-restore.js';
import { DocumentWrite, type FailureHandler, type Mutation } from './document-write.js';
import { type Claim, notFound, type Target } from './key-claims.js';
import type { Origins } from './origins.js';
import type { Change } from './stager.js';
import { type Revision, type WriteControls, WriteOp } from './write-op.js';
import type { Codebook } from '../../../format/codec/codebook.js';

const LOCK_SECONDS_MAX: number = 30;
const LOCK_SECONDS_DEFAULT: number = 15;
/** Writers behind an update wait with no timeout of their own, so it lasts no longer than a lock. */
const HOLD_MS_MAX: number = 1000 * LOCK_SECONDS_MAX;

interface DocumentWriterDeps extends EditTools {
  clock: Clock;
  calls: Calls;
  states: KeyStates;
  packer: ValuePacker;
  origins: Origins;
  persisted(): Promise<void>;
}

/** The function that ends each lock which one caller still has. */
export type HeldLocks = Set<() => void>;

/** What a collection's calls that change documents are built on. A transaction is one too. */
export type Writer = Pick<
  DocumentWriter,
  'shape' | 'write' | 'edit' | 'update' | 'lock' | 'unlock'
>;

export class DocumentWriter {
  readonly #deps: DocumentWriterDeps;

  constructor(deps: DocumentWriterDeps) {
    this.#deps = deps;
  }

  /** Encodes a value by its collection's shapes. If it gives undefined, the caller encodes the value as text. */
  shape(collection: CollectionName, value: unknown, flags: number): EncodedValue | undefined {
    return this.#deps.packer.shape(collection, value, flags);
  }

  codebookOf(collection: CollectionName): Codebook | undefined {
    return this.#deps.packer.codebookOf(collection);
  }

  write<Result>(
    mutation: Mutation,
    controls: WriteControls,
    toResult: (revision: Revision) => Result,
    onFailure?: FailureHandler,
  ): Promise<Result> {
    const op = new DocumentWrite(this.#deps, mutation, controls, toResult);
    op.onFailure = onFailure;
    return this.#submit(op);
  }

  /** For a salvage. No limit on expiry applies. */
  restore(restoration: Restoration): Promise<void> {
    return this.#submit(new DocumentRestore(this.#deps, restoration));
  }

  /** There is at least one mutation, and each has been through `detachMutation`. */
  batch(mutations: readonly Mutation[], controls: WriteControls): Promise<Revision[]> {
    return this.#submit(new BatchWrite(this.#deps, mutations, controls));
  }

  edit(target: Target, controls: WriteControls, edit: Edit): Promise<Revision> {
    const op = new DocumentEdit(this.#deps, target, controls, edit);
    const written = this.#submit(op);
    if (!op.needsSync) return written;
    // The revision that an idle edit answers with may have been written with no durability.
    const durable = written.then(async (revision) => {
      if (op.wasIdle) await this.#deps.persisted();
      return revision;
    });
    return this.#deps.calls.finishBeforeClose(durable);
  }

  /** A read, a user's function and a write, with the key held from the first to the last. */
  update(
    target: Target,
    controls: WriteControls,
    update: (current: DocumentView | undefined) => Promise<Change>,
  ): Promise<Revision> {
    const { claims, calls, origins } = this.#deps;
    const origin = origins.current;
    const holding = this.#inTurn(target.key, controls, (op) => {
      const claim = claims.claim(op, target);
      if (claim === undefined) return undefined;
      const current = claim.exists ? this.#copyOf(claim) : undefined;
      claims.hold(claim);
      return { claim, current };
    });
    return calls.finishBeforeClose(
      holding.then(({ claim, current }) =>
        this.#writeHeld(claim, target, controls, origin, () => update(current)),
      ),
    );
  }

  /** Gives the document, with the lock's CAS in place of its own. A lock takes no seqno or rev. */
  lock(
    target: Target,
    controls: WriteControls,
    seconds: number,
    held?: HeldLocks,
  ): Promise<DocumentView> {
    const { claims, stager, states, queue, clock } = this.#deps;
    const heldSeconds = seconds > 0 && seconds <= LOCK_SECONDS_MAX ? seconds : LOCK_SECONDS_DEFAULT;
    return this.#inTurn(target.key, controls, (op, nowMs) => {
      const claim = claims.claim(op, target);
      if (claim === undefined) return undefined;
      if (!claim.exists) throw notFound(target.key);
      const document = this.#copyOf(claim);
      const { casSeconds, casNanos } = stager.nextCas(nowMs);
      const cas = (document.cas = formatCas(casSeconds, casNanos));
      const state = states.obtain(claim.hash, claim.collectionId, claim.key);
      const lapse = (): void => queue.unlockKey(state);
      const cancelTimer = clock.after(1000 * heldSeconds, lapse, { keepAlive: false });
      const cancelLapse = (): void => {
        cancelTimer();
        held?.delete(lapse);
      };
      states.lock(state, { cas, cancelLapse });
      held?.add(lapse);
      return document;
    });
  }

  async unlock(target: Target, controls: WriteControls): Promise<void> {
    const { claims, queue } = this.#deps;
    const { key, cas } = target;
    await this.#inTurn(key, controls, (op) => {
      const claim = claims.claimIdle(op, { ...target, cas: undefined });
      if (claim === undefined) return undefined;
      if (!claim.exists) throw notFound(key);
      const lock = claim.state?.lock;
      if (lock === undefined) {
        throw new DocumentNotLockedError(`document ${JSON.stringify(key)} is not locked`);
      }
      if (lock.cas !== cas) {
        throw new CasMismatchError(`document ${JSON.stringify(key)} is locked with another CAS`);
      }
      queue.unlockKey(claim.state);
      return true;
    });
  }

  /** Ends a lock without its CAS. */
  breakLock({ hash, collectionId, key }: FoundRecord): void {
    this.#deps.queue.unlockKey(this.#deps.states.find(hash, collectionId, key));
  }

  #submit<Result>(op: WriteOp<Result>): Promise<Result> {
    this.#deps.calls.checkOpen();
    op.origin = this.#deps.origins.current;
    return this.#deps.queue.submit(op);
  }

  /** `step` writes nothing. It gives the result, or undefined if it has put the op to wait. */
  #inTurn<Result>(
    key: string,
    controls: WriteControls,
    step: (op: WriteOp, nowMs: number) => Result | undefined,
  ): Promise<Result> {
    return this.#submit(
      new KeyCall<Result>(key, controls, (op, nowMs) => {
        const result = step(op, nowMs);
        if (result !== undefined) this.#deps.queue.succeed(op, result);
      }),
    );
  }

  #copyOf(claim: Claim): DocumentView {
    return keep(viewOf(this.#deps.claims.recordOf(claim), claim.vbucket));
  }

  async #writeHeld(
    claim: Claim,
    target: Target,
    controls: WriteControls,
    origin: KeyHolder | undefined,
    makeChange: () => Promise<Change>,
  ): Promise<Revision> {
    const { claims, queue, clock } = this.#deps;
    const holdMs = Math.min(HOLD_MS_MAX, controls.timeoutMs ?? Infinity);
    let cancelLapse: (() => void) | undefined;
    try {
      const change = await new Promise<Change>((resolve, reject) => {
        cancelLapse = clock.after(holdMs, () => {
          const message = `the update of ${JSON.stringify(target.key)} did not return within ${holdMs} ms; nothing was written`;
          reject(new UnambiguousTimeoutError(message));
        });
        makeChange().then(resolve, reject);
      });
      const mutation = { ...target, ...change };
      const op = new DocumentWrite<Revision>(
        this.#deps,
        mutation,
        controls,
        (record) => record,
        claim,
      );
      op.origin = origin;
      // Not through `#submit`: an update that began before `close` is finished.
      return await queue.submit(op);
    } finally {
      cancelLapse?.();
      claims.release(claim);
    }
  }
}

class KeyCall<Result> extends WriteOp<Result> {
  readonly #key: string;
  readonly #step: (op: WriteOp, nowMs: number) => void;

  constructor(key: string, controls: WriteControls, step: (op: WriteOp, nowMs: number) => void) {
    super(controls);
    this.#key = key;
    this.#step = step;
  }

  override detach(): void {
    checkKey(this.#key);
  }

  attempt(nowMs: number): void {
    this.#step(this, nowMs);
  }
}
