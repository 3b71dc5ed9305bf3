import { type Claim, claimKey, resumeClaim, type Target } from './key-claim.js';
import { checkKey } from './key-probe.js';
import { type Change, draftRecord, stageRecord } from './staging.js';
import type { StoreParts } from './store-parts.js';
import { type StagedRecord, Task, type WriteControls } from './task.js';

export interface Mutation extends Target, Change {}

/** Makes a mutation safe to keep after its call has returned. */
export function detachMutation({ key, value }: Mutation): void {
  checkKey(key);
  if (typeof value?.body === 'object') value.body = Buffer.from(value.body);
}

/** A change to one document that does not depend on what the document holds. */
export class DocumentWrite<Result> extends Task<Result> {
  readonly #parts: StoreParts;
  /** Dropped once staged, or the garbage collector would copy every value that is in flight. */
  #mutation: Mutation | undefined;
  readonly #toResult: (record: StagedRecord) => Result;
  readonly #held: Claim | undefined;

  /** With `held`, the caller holds the key, and has checked the mutation's requirements. */
  constructor(
    parts: StoreParts,
    mutation: Mutation,
    controls: WriteControls,
    toResult: (record: StagedRecord) => Result,
    held?: Claim,
  ) {
    super(controls);
    this.#parts = parts;
    this.#mutation = mutation;
    this.#toResult = toResult;
    this.#held = held;
  }

  override detach(): void {
    detachMutation(this.#mutation!);
  }

  attempt(nowMs: number): void {
    const parts = this.#parts;
    const mutation = this.#mutation!;
    const claim =
      this.#held === undefined
        ? claimKey(parts, this, mutation)
        : resumeClaim(parts, this.#held, mutation);
    if (claim === undefined) return;
    const draft = draftRecord(parts, this, claim, mutation, nowMs);
    parts.state.casClock.tick(nowMs);
    stageRecord(parts, claim, draft);
    this.#mutation = undefined;
  }

  finish(record: StagedRecord): Result {
    return this.#toResult(record);
  }
}
