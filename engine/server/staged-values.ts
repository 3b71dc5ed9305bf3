/**
 * Holds the SDKs' transactions to a store's indexes. Past its commit point a transaction writes its
 * documents one by one and cannot roll back, so a write that an index refused there would leave it
 * half done. It is therefore refused earlier: when it stages a body, and again at its commit point.
 *
 * Invariant: each unique value of an attempt past its commit point is pledged to its document, for as
 * long as that is staged and the attempt is in its record. So is each value of one whose commit
 * point had an ambiguous outcome. Before that point a staged value keeps nobody from taking it.
 */
import { DurabilityAmbiguousError } from '../../format/errors.js';
import { UniqueIndexError } from '../../format/storage-errors.js';
import { SerialQueue } from '../../wal/tasks/serial-queue.js';
import { DocumentWalk } from '../scan/document-walk.js';
import { type CollectionName, type Pledge, rangeOfPrefix, type Store } from '../store/index.js';
import type { MutationSpec } from '../subdoc/mutation-plan.js';
import {
  pledgesFor,
  type RecordPlace,
  recordWitness,
  type UniqueValue,
  uniqueValues,
} from './attempt-pledges.js';
import { bodyStagedBy, type CommitPoint, commitPointIn } from './protocol/transaction-requests.js';

export class StagedValues {
  readonly #store: Store;
  readonly #commitPoints: SerialQueue = new SerialQueue();

  constructor(store: Store) {
    this.#store = store;
  }

  /** Calls `write`, which carries out a mutateIn, unless that would take a transaction towards a refusal. */
  guard<Result>(
    { access, key }: { access: { collection: CollectionName }; key: string },
    specs: readonly MutationSpec[],
    write: () => Promise<Result>,
  ): Promise<Result> {
    const store = this.#store;
    const body = bodyStagedBy(specs);
    if (body !== undefined) {
      const values = uniqueValues(store, store.catalog.resolve(access.collection), key, body);
      if (values.length > 0) return this.#checkUntaken(values).then(write);
    }
    const point = commitPointIn(key, specs);
    if (point === undefined || !hasIndexes(store)) return write();
    const record = { collectionId: store.catalog.resolve(access.collection).id, key };
    return this.#pass(record, point, write);
  }

  async #pass<Result>(
    record: RecordPlace,
    point: CommitPoint,
    write: () => Promise<Result>,
  ): Promise<Result> {
    const made = await this.#commitPoints.run(() => this.#pledge(record, point));
    try {
      return await write();
    } catch (error) {
      if (!(error instanceof DurabilityAmbiguousError)) this.#withdraw(made);
      throw error;
    }
  }

  async #pledge(record: RecordPlace, { attempt, written }: CommitPoint): Promise<Pledge[]> {
    const store = this.#store;
    const witness = recordWitness(record, attempt);
    const wanted: (UniqueValue & Pledge)[] = [];
    for (const name of written) wanted.push(...(await pledgesFor(store, witness, attempt, name)));
    try {
      for (const pledge of wanted) await store.pledges.make(pledge);
      await this.#checkUntaken(wanted);
    } catch (error) {
      this.#withdraw(wanted);
      throw error;
    }
    return wanted;
  }

  #withdraw(pledges: readonly Pledge[]): void {
    for (const pledge of pledges) this.#store.pledges.withdraw(pledge);
  }

  /** A holder counts even if the same transaction changes it, since nothing orders the two writes. */
  async #checkUntaken(values: readonly UniqueValue[]): Promise<void> {
    for (const { collection, key, index, tuple } of values) {
      const selection = { index, range: rangeOfPrefix(tuple) };
      const plan = { selection, idsOnly: true, reverse: false };
      const holders = new DocumentWalk(this.#store, collection, plan);
      for (let step; (step = holders.advance()) !== false;) {
        if (step !== true) await step;
        else if (holders.key !== key) throw new UniqueIndexError(index.name, key, holders.key);
      }
    }
  }
}

function hasIndexes({ catalog }: Store): boolean {
  return catalog.all().some(({ indexes }) => indexes.length > 0);
}
