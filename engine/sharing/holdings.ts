/** What an owner keeps for one attached bucket, and lets go of when that goes. */
import type { Codebook } from '../../format/codec/codebook.js';
import { QuotaLimitedError } from '../../format/errors.js';
import { OwnerLostError } from '../../format/storage-errors.js';
import { Kept } from '../api/calls/call.js';
import type { HeldLocks } from '../store/index.js';
import { FromOwner, ProtocolError } from './protocol.js';
import { messageOf, type Sender } from './values.js';

/** Snapshots, feeds, backups and running transactions. */
const KEPT_MAX: number = 4096;

/** A run of a caller's function that the owner waits for. */
export interface Run {
  resolve(result: unknown): void;
  reject(reason: unknown): void;
  /** Runs `work` as if that function had called it. */
  within<Result>(work: () => Result): Result;
  /** Of the transaction that it was given. */
  keptId: number | undefined;
}

export class Holdings implements Sender {
  readonly locks: HeldLocks = new Set();
  readonly runs: Map<unknown, Run> = new Map();
  readonly #send: (frame: Buffer) => void;
  readonly #kept: Map<unknown, Kept> = new Map();
  readonly #codebookIds: Map<Codebook, number> = new Map();
  readonly #codebooks: Map<unknown, Codebook> = new Map();
  #lastId: number = 0;

  constructor(send: (frame: Buffer) => void) {
    this.#send = send;
  }

  get lastId(): number {
    return this.#lastId;
  }

  /** Whether the bucket has something that would fail it if the owner went now. */
  get needsThisOwner(): boolean {
    return this.locks.size > 0 || [...this.#kept.values()].some(({ kind }) => kind === 'snapshot');
  }

  newId(): number {
    return ++this.#lastId;
  }

  idOf(thing: Kept | Codebook): number {
    if (thing instanceof Kept) return this.#keep(thing);
    let id = this.#codebookIds.get(thing);
    if (id === undefined) {
      this.#codebookIds.set(thing, (id = this.newId()));
      this.#codebooks.set(id, thing);
      this.#send(messageOf(FromOwner.Codebook, id, thing.stored, this));
    }
    return id;
  }

  kept(id: unknown): Kept {
    return this.#kept.get(id) ?? unknownId();
  }

  codebook(id: unknown): Codebook {
    return this.#codebooks.get(id) ?? unknownId();
  }

  release(id: unknown): void {
    this.#kept.get(id)?.release();
    this.#kept.delete(id);
  }

  /** The run, unless it has ended. The caller settles it. */
  endRun(id: unknown): Run | undefined {
    const run = this.runs.get(id);
    this.runs.delete(id);
    this.release(run?.keptId);
    return run;
  }

  /** It may be called again, for what calls that were still under way have added. */
  releaseAll(): void {
    for (const id of this.runs.keys()) {
      this.endRun(id)!.reject(
        new OwnerLostError(
          "the store's owner closed before the function returned; nothing was written",
        ),
      );
    }
    for (const id of this.#kept.keys()) this.release(id);
    for (const endLock of this.locks) endLock();
  }

  #keep(kept: Kept): number {
    if (this.#kept.size >= KEPT_MAX) {
      kept.release();
      throw new QuotaLimitedError(
        `an attached bucket may have at most ${KEPT_MAX} snapshots, feeds and transactions open`,
      );
    }
    this.#kept.set(this.newId(), kept);
    return this.#lastId;
  }
}

function unknownId(): never {
  throw new ProtocolError('the owner keeps nothing under that id');
}
