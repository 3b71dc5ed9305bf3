/**
 * Changes to several keys, all or none. Its records are staged in one step, so they share a frame,
 * which recovery keeps or drops whole, and they are published in one tick.
 *
 * It holds each key as it gets it. Every batch takes its keys in the same order, so none can wait
 * for another in a circle.
 */
import { InvalidArgumentError, ValueTooLargeError } from '../../format/errors.js';
import { BATCH_BYTES_MAX } from '../../format/limits.js';
import { Mark } from '../../format/record.js';
import type { Mutation } from './document-write.js';
import {
  type Claim,
  claimKey,
  holdKey,
  needsDocument,
  notFound,
  releaseHold,
  resumeClaim,
} from './key-claim.js';
import { type Draft, draftRecord, stageRecord } from './staging.js';
import type { StoreParts } from './store-parts.js';
import { type Revision, Task, type WriteControls } from './task.js';

interface Step {
  mutation: Mutation;
  /** Names the key across collections. */
  id: string;
  claim?: Claim;
}

export function checkBatchSize(bytes: number): void {
  if (bytes <= BATCH_BYTES_MAX) return;
  throw new ValueTooLargeError(
    `the values of a batch may have at most ${BATCH_BYTES_MAX} bytes (32 MiB) in all`,
  );
}

export class BatchWrite extends Task<Revision[]> {
  readonly #parts: StoreParts;
  /** In the caller's order, which is also that of the records. */
  readonly #steps: Step[];
  /** The next key to take is the last. */
  readonly #unclaimed: Step[];
  #revisions: Revision[] = [];

  /** There is at least one mutation, and each has been detached from its caller. */
  constructor(parts: StoreParts, mutations: readonly Mutation[], controls: WriteControls) {
    super(controls);
    this.#parts = parts;
    this.#steps = mutations.map((mutation) => {
      const { scope, name } = mutation.collection;
      return { mutation, id: `${scope}.${name}/${mutation.key}` };
    });
    this.#unclaimed = this.#steps.toSorted((a, b) => (a.id < b.id ? -1 : a.id > b.id ? 1 : 0));
    const twice = this.#unclaimed.find(({ id }, index, all) => id === all[index + 1]?.id);
    if (twice !== undefined) {
      throw new InvalidArgumentError(
        `a batch may name a document only once, and this one repeats ${JSON.stringify(twice.mutation.key)}`,
      );
    }
  }

  attempt(nowMs: number): void {
    const parts = this.#parts;
    for (let step = this.#unclaimed.at(-1); step !== undefined; step = this.#unclaimed.at(-1)) {
      step.claim = claimKey(parts, this, step.mutation);
      if (step.claim === undefined) return;
      holdKey(parts, step.claim);
      this.#unclaimed.pop();
    }

    const drafts = this.#draftAll(nowMs);
    this.#revisions = drafts.map((draft, index) => {
      const { claim, mutation } = this.#steps[index]!;
      if (index < drafts.length - 1) draft.record.marks = Mark.BatchContinues;
      parts.state.casClock.tick(nowMs);
      stageRecord(parts, resumeClaim(parts, claim!, mutation), draft);
      return draft.record;
    });
  }

  finish(): Revision[] {
    return this.#revisions;
  }

  /** A release runs the next batch, which may fail in turn, so a line of them must not nest. */
  override abandon(): void {
    queueMicrotask(() => {
      for (const { claim } of this.#steps) if (claim !== undefined) releaseHold(this.#parts, claim);
    });
  }

  #draftAll(nowMs: number): Draft[] {
    const parts = this.#parts;
    let bytes = 0;
    return this.#steps.map((step) => {
      const { mutation } = step;
      const claim = resumeClaim(parts, step.claim!, mutation);
      // It may have expired while the batch waited for another key.
      claim.exists &&= parts.shows(claim.vbucket, claim.entry);
      if (!claim.exists && needsDocument(mutation)) throw notFound(mutation.key);
      const draft = draftRecord(parts, this, claim, mutation, nowMs);
      bytes += Buffer.byteLength(draft.body) + (draft.xattrSection?.length ?? 0);
      checkBatchSize(bytes);
      return draft;
    });
  }
}
