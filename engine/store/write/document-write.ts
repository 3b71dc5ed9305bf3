import type { CollectionName } from '../catalog/catalog.js';
import { checkKey } from '../keys/key-probe.js';
import type { Claim, KeyClaims, Target } from './key-claims.js';
import type { Change, Stager } from './stager.js';
import { type StagedRecord, type WriteControls, WriteOp } from './write-op.js';

export interface Mutation extends Target, Change {}

export interface WriteTools {
  claims: KeyClaims;
  stager: Stager;
}

/** Makes a mutation safe to keep after its call has returned. */
export function detachMutation({ key, value }: Mutation): void {
  checkKey(key);
  if (typeof value?.body === 'object' && value.shaped === undefined)
    value.body = Buffer.from(value.body);
}

/** Runs as a handler of a failed write's promise, and throws what the caller is to get. */
export type FailureHandler = (error: unknown, collection: CollectionName, key: string) => never;

/** A change to one document that does not depend on what the document holds. */
export class DocumentWrite<Result> extends WriteOp<Result> {
  /** A handler that was added to every write's promise would slow those that succeed. */
  onFailure: FailureHandler | undefined;
  readonly #tools: WriteTools;
  readonly #collection: CollectionName;
  readonly #key: string;
  /** Dropped once staged, or the garbage collector would copy every value that is in flight. */
  #mutation: Mutation | undefined;
  readonly #toResult: (record: StagedRecord) => Result;
  readonly #held: Claim | undefined;

  /** With `held`, the caller holds the key, and has checked the mutation's CAS. */
  constructor(
    tools: WriteTools,
    mutation: Mutation,
    controls: WriteControls,
    toResult: (record: StagedRecord) => Result,
    held?: Claim,
  ) {
    super(controls);
    this.#tools = tools;
    this.#collection = mutation.collection;
    this.#key = mutation.key;
    this.#mutation = mutation;
    this.#toResult = toResult;
    this.#held = held;
  }

  override detach(): void {
    detachMutation(this.#mutation!);
  }

  override get needsBody(): boolean {
    return false;
  }

  attempt(nowMs: number): void {
    const { claims, stager } = this.#tools;
    const mutation = this.#mutation!;
    if (this.#held !== undefined && !claims.canResume(this, this.#held)) return;
    const claim =
      this.#held === undefined ? claims.claim(this, mutation) : claims.resume(this.#held, mutation);
    if (claim === undefined) return;
    const { level, levelOver } = this.controls;
    if (levelOver !== undefined && claim.hasXattrs)
      this.controls = {
        ...this.controls,
        level: Math.max(level, levelOver(stager.xattrsOf(claim))),
      };
    const draft = stager.draft(this, claim, mutation, nowMs);
    if (stager.submit(claim, draft, stager.nextCas(nowMs))) this.#mutation = undefined;
  }

  override fail(error: Error): void {
    const { onFailure } = this;
    if (onFailure === undefined) return super.fail(error);
    // The empty step lets the write's promise follow this one before the handler runs.
    const failed = Promise.reject(error).then();
    this.resolve(failed.catch(() => onFailure(error, this.#collection, this.#key)));
  }

  override finish(record: StagedRecord): Result {
    return this.#toResult(record);
  }
}
