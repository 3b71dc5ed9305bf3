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

/** A change to one document that does not depend on what the document holds. */
export class DocumentWrite<Result> extends WriteOp<Result> {
  readonly #tools: WriteTools;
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
    const draft = stager.draft(this, claim, mutation, nowMs);
    if (stager.submit(claim, draft, stager.nextCas(nowMs))) this.#mutation = undefined;
  }

  override finish(record: StagedRecord): Result {
    return this.#toResult(record);
  }
}
