/**
 * Changes to several keys, all or none. Its records are staged in one step, so they share a frame,
 * which recovery keeps or drops whole, and they are published in one tick.
 *
 * It holds each key as it gets it. Every batch takes its keys in the same order, so none can wait
 * for another in a circle.
 */
import {
  CouchbaseError,
  InvalidArgumentError,
  ValueTooLargeError,
} from '../../../format/errors.js';
import { BATCH_BYTES_MAX } from '../../../format/limits.js';
import { Mark } from '../../../format/record.js';
import { InvariantError, StorageError, UniqueIndexError } from '../../../format/storage-errors.js';
import type { KeyHolder, KeyState } from '../keys/key-states.js';
import type { Mutation, WriteTools } from './document-write.js';
import type { Claim } from './key-claims.js';
import { type Revision, type WriteControls, WriteOp } from './write-op.js';
import { queueMicrotask } from '../../../wal/io/clock.js';

interface Step {
  mutation: Mutation;
  id: string;
  claim?: Claim;
}

export function checkBatchSize(bytes: number): void {
  if (bytes <= BATCH_BYTES_MAX) return;
  throw new ValueTooLargeError(
    `the values of a batch or a transaction may have at most ${BATCH_BYTES_MAX} bytes (32 MiB) in all`,
  );
}

/** Names a key across collections. Whoever takes several keys takes the highest of these first. */
export function lockOrderOf({ collection, key }: Pick<Mutation, 'collection' | 'key'>): string {
  return `${collection.scope}.${collection.name}/${key}`;
}

export class BatchWrite extends WriteOp<Revision[]> implements KeyHolder {
  /** A circle always has a transaction in it, which can run again. */
  readonly readiness: number = -Infinity;
  readonly #tools: WriteTools;
  /** In the caller's order, which is also that of the records. */
  readonly #steps: Step[];
  /** The next key to take is the last. */
  readonly #unclaimed: Step[];
  #revisions: Revision[] = [];

  constructor(tools: WriteTools, mutations: readonly Mutation[], controls: WriteControls) {
    super(controls);
    this.#tools = tools;
    this.holder = this;
    this.#steps = mutations.map((mutation) => ({ mutation, id: lockOrderOf(mutation) }));
    this.#unclaimed = this.#steps.toSorted((a, b) => (a.id < b.id ? -1 : a.id > b.id ? 1 : 0));
    const twice = this.#unclaimed.find(({ id }, index, all) => id === all[index + 1]?.id);
    if (twice !== undefined) {
      throw new InvalidArgumentError(
        `a batch may name a document only once, and this one repeats ${JSON.stringify(twice.mutation.key)}`,
      );
    }
  }

  override get needsBody(): boolean {
    return false;
  }

  attempt(nowMs: number): void {
    const { claims, stager } = this.#tools;
    for (let step = this.#unclaimed.at(-1); step !== undefined; step = this.#unclaimed.at(-1)) {
      const { mutation } = step;
      step.claim = blaming(mutation, () => claims.claim(this, mutation));
      if (step.claim === undefined) return;
      claims.hold(step.claim, this);
      this.#unclaimed.pop();
    }

    if (!this.#steps.every(({ claim }) => claims.canResume(this, claim!))) return;
    let bytes = 0;
    const writes = this.#steps.map(({ claim, mutation }) => {
      const resumed = blaming(mutation, () => claims.resume(claims.recheck(claim!), mutation));
      const draft = blaming(mutation, () => stager.draft(this, resumed, mutation, nowMs));
      bytes += draft.value.length;
      checkBatchSize(bytes);
      return { claim: resumed, draft };
    });
    try {
      if (!stager.clear(this, writes)) return;
    } catch (error) {
      const refused = error instanceof UniqueIndexError && this.#refusedBy(error);
      throw refused ? blame(error, refused.mutation) : error;
    }
    this.#revisions = writes.map(({ claim, draft }, index) => {
      if (index < writes.length - 1) draft.record.marks = Mark.BatchContinues;
      stager.stage(claim, draft, stager.nextCas(nowMs));
      return draft.record;
    });
  }

  #refusedBy({ key, index }: UniqueIndexError): Step | undefined {
    return this.#steps.find(
      ({ mutation }) =>
        mutation.key === key &&
        mutation.collection.resolved?.indexes.some(({ name }) => name === index),
    );
  }

  awaitedKeys(): KeyState[] {
    return this.awaited === undefined ? [] : [this.awaited];
  }

  giveWay(): never {
    throw new InvariantError('batches do not wait for one another in a circle');
  }

  override finish(): Revision[] {
    return this.#revisions;
  }

  /** A release attempts the next batch, which may fail in turn. The microtask keeps the stack flat. */
  override abandon(): void {
    queueMicrotask(() => {
      for (const { claim } of this.#steps)
        if (claim !== undefined) this.#tools.claims.release(claim);
    });
  }
}

function blaming<Result>(mutation: Mutation, step: () => Result): Result {
  try {
    return step();
  } catch (error) {
    throw blame(error, mutation);
  }
}

/** Has an error say which of the writes it is about, unless it is the store's own trouble. */
function blame(error: unknown, { key, collection }: Mutation): unknown {
  if (!(error instanceof CouchbaseError) || error instanceof StorageError) return error;
  return Object.assign(error, { key, collection: `${collection.scope}.${collection.name}` });
}
