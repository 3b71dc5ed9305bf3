/**
 * Holds the SDKs' transactions to a store's indexes. Past its commit point a transaction writes its
 * documents one by one and cannot roll back, so a write that an index refused there would leave it
 * half done. It is therefore refused earlier: when it stages a body, and again at its commit point.
 *
 * Invariant: each unique value of an attempt past its commit point is pledged to its document, for as
 * long as that is staged. Before that point a staged value keeps nobody from taking it.
 */
import { CouchbaseError, DurabilityAmbiguousError } from '../../format/errors.js';
import { hasNull } from '../../format/order/index-entry.js';
import { UniqueIndexError } from '../../format/storage-errors.js';
import type { Xattrs } from '../../format/value.js';
import { SerialQueue } from '../../wal/tasks/serial-queue.js';
import { DocumentWalk } from '../scan/document-walk.js';
import {
  checkedTuples,
  CollectionName,
  type KnownCollection,
  parsedJson,
  type Pledge,
  rangeOfPrefix,
  type Store,
} from '../store/index.js';
import type { MutationSpec } from '../subdoc/mutation-plan.js';
import { stagedBody, stagingAttempt } from '../subdoc/staging.js';
import {
  bodyStagedBy,
  type CommitPoint,
  commitPointIn,
  commitPointsOf,
  RECORD_KEY_START,
} from './protocol/transaction-requests.js';

/** A value in a unique index that a document will have once its staged body is committed. */
type UniqueValue = Omit<Pledge, 'stands'> & { collection: KnownCollection };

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
    const body = bodyStagedBy(specs);
    if (body !== undefined) {
      const values = this.#uniqueValues(this.#store.catalog.resolve(access.collection), key, body);
      if (values.length > 0) return this.#checkUntaken(values).then(write);
    }
    const point = commitPointIn(key, specs);
    return point !== undefined && this.#hasIndexes ? this.#pass(point, write) : write();
  }

  /** Makes the pledges of the attempts that an earlier server took past their commit points. */
  async resume(): Promise<void> {
    if (!this.#hasIndexes) return;
    for (const collection of this.#store.catalog.all()) {
      for (const point of (await unlessRefused(this.#commitPointsIn(collection))) ?? []) {
        for (const pledge of (await unlessRefused(this.#pledgesOf(point))) ?? [])
          await unlessRefused(this.#store.pledges.make(pledge));
      }
    }
  }

  get #hasIndexes(): boolean {
    return this.#store.catalog.all().some(({ indexes }) => indexes.length > 0);
  }

  async #pass<Result>(point: CommitPoint, write: () => Promise<Result>): Promise<Result> {
    const made = await this.#commitPoints.run(() => this.#pledge(point));
    try {
      return await write();
    } catch (error) {
      if (!(error instanceof DurabilityAmbiguousError)) this.#withdraw(made);
      throw error;
    }
  }

  async #pledge(point: CommitPoint): Promise<Pledge[]> {
    const { pledges } = this.#store;
    const wanted = await this.#pledgesOf(point);
    await pledges.sweep();
    try {
      for (const pledge of wanted) await pledges.make(pledge);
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

  async #pledgesOf({ attempt, written }: CommitPoint): Promise<(UniqueValue & Pledge)[]> {
    const stands = (xattrs: Xattrs): boolean => stagingAttempt(xattrs) === attempt;
    const pledges = [];
    for (const { scope, collection: name, key } of written) {
      const collection = this.#store.catalog.resolve(new CollectionName(scope, name));
      if (collection.indexes.length === 0) continue;
      const body = await this.#stagedBy(attempt, collection, key);
      const values = body === undefined ? [] : this.#uniqueValues(collection, key, body);
      for (const value of values) pledges.push({ ...value, stands });
    }
    return pledges;
  }

  async #commitPointsIn(collection: KnownCollection): Promise<CommitPoint[]> {
    const { view } = this.#store;
    const plan = {
      selection: { range: rangeOfPrefix(RECORD_KEY_START) },
      idsOnly: false,
      reverse: false,
    };
    const records = new DocumentWalk(this.#store, collection, plan);
    const points: CommitPoint[] = [];
    for (let step; (step = records.advance()) !== false;) {
      if (step === true) points.push(...commitPointsOf(view.xattrsOf(records.found)));
      else await this.#store.finishBeforeClose(step);
    }
    return points;
  }

  async #stagedBy(
    attempt: string,
    { scope, name }: KnownCollection,
    key: string,
  ): Promise<Buffer | undefined> {
    return this.#store.view.document(new CollectionName(scope, name), key, true, (document) => {
      const isStaged = document !== undefined && stagingAttempt(document.xattrs) === attempt;
      const body = isStaged ? stagedBody(document.xattrs) : undefined;
      return body && Buffer.from(body);
    });
  }

  /** Throws if the body is beyond the limits of any index. */
  #uniqueValues(collection: KnownCollection, key: string, body: Buffer): UniqueValue[] {
    if (collection.indexes.length === 0) return [];
    const json = parsedJson(body);
    return collection.indexes.flatMap(({ name }) => {
      const index = this.#store.indexes.named(collection, name);
      return checkedTuples(index, json, key)
        .filter((tuple) => index.isUnique && !hasNull(tuple))
        .map((tuple) => ({ collection, key, index, tuple }));
    });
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

/** A record that cannot be read, or a collection that is gone, must not keep a server from starting. */
function unlessRefused<Result>(work: Promise<Result>): Promise<Result | undefined> {
  return work.catch((error: unknown) =>
    error instanceof CouchbaseError ? undefined : Promise.reject(error),
  );
}
