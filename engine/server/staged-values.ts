/**
 * Holds the SDKs' transactions to a store's indexes. Past its commit point a transaction writes its
 * documents one by one and cannot roll back, so a write that an index refused there would leave it
 * half done. It is therefore refused earlier: when it stages a body, and again at its commit point.
 *
 * Invariant: no two documents that are staged by attempts past their commit points have the same
 * value in a unique index. Before that point a staged value keeps nobody from taking it.
 */
import { DurabilityAmbiguousError } from '../../format/errors.js';
import { hasNull } from '../../format/order/index-entry.js';
import { UniqueIndexError } from '../../format/storage-errors.js';
import { SerialQueue } from '../../wal/tasks/serial-queue.js';
import { DocumentWalk } from '../scan/document-walk.js';
import {
  checkedTuples,
  CollectionName,
  type KnownCollection,
  type LiveIndex,
  parsedJson,
  rangeOfPrefix,
  type Store,
} from '../store/index.js';
import type { MutationSpec } from '../subdoc/mutation-plan.js';
import { stagedBody, stagingAttempt } from '../subdoc/staging.js';
import { bodyStagedBy, type CommitPoint, commitPointIn } from './protocol/transaction-requests.js';

/** A value in a unique index that a document will have once its staged body is committed. */
interface UniqueValue {
  collection: KnownCollection;
  key: string;
  index: LiveIndex;
  tuple: string;
}

interface Reservation extends UniqueValue {
  attempt: string;
}

export class StagedValues {
  readonly #store: Store;
  readonly #commitPoints: SerialQueue = new SerialQueue();
  /** One counts for as long as its attempt has its document staged. */
  readonly #reservations: Set<Reservation> = new Set();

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
    const isIndexed = (): boolean =>
      this.#store.catalog.all().some(({ indexes }) => indexes.length > 0);
    return point !== undefined && isIndexed() ? this.#pass(point, write) : write();
  }

  async #pass<Result>(point: CommitPoint, write: () => Promise<Result>): Promise<Result> {
    const made = await this.#commitPoints.run(() => this.#reserve(point));
    try {
      return await write();
    } catch (error) {
      if (!(error instanceof DurabilityAmbiguousError))
        for (const reservation of made) this.#reservations.delete(reservation);
      throw error;
    }
  }

  async #reserve({ attempt, written }: CommitPoint): Promise<Reservation[]> {
    const wanted: Reservation[] = [];
    for (const { scope, collection: name, key } of written) {
      const collection = this.#store.catalog.resolve(new CollectionName(scope, name));
      if (collection.indexes.length === 0) continue;
      const body = await this.#stagedBy(attempt, collection, key);
      const values = body === undefined ? [] : this.#uniqueValues(collection, key, body);
      for (const value of values) wanted.push({ ...value, attempt });
    }
    // Before the indexes are read: a value that is dropped here is in its index by now, or is free.
    await this.#dropEnded();
    await this.#checkUntaken(wanted);
    checkDistinct([...this.#reservations, ...wanted]);
    for (const reservation of wanted) this.#reservations.add(reservation);
    return wanted;
  }

  async #dropEnded(): Promise<void> {
    for (const reservation of this.#reservations) {
      const { attempt, collection, key, index } = reservation;
      const isGone = index.isDropped || this.#store.catalog.byId(collection.id) === undefined;
      if (isGone || (await this.#stagedBy(attempt, collection, key)) === undefined)
        this.#reservations.delete(reservation);
    }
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

function checkDistinct(values: readonly UniqueValue[]): void {
  const holders = new Map<string, string>();
  for (const { index, tuple, key } of values) {
    const id = `${index.id}/${tuple}`;
    const holder = holders.get(id) ?? key;
    if (holder !== key) throw new UniqueIndexError(index.name, key, holder);
    holders.set(id, key);
  }
}
