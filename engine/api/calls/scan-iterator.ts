/** Goes through a collection's keys or one of its indexes, where the store is. */
import {
  CollectionNotFoundError,
  IndexNotFoundError,
  InvalidArgumentError,
} from '../../../format/errors.js';
import { DocumentWalk, type Selection } from '../../scan/document-walk.js';
import type { KeyRange, Reader, Store } from '../../store/index.js';
import type { DocumentAccess } from '../document-access.js';
import { type Decoder, decodeRecord } from '../values.js';

export interface Query {
  /** Of keys, or of the entries of `index`. */
  range: KeyRange;
  sample?: Selection['sample'];
  /** `fields` is the number that the range has values or bounds for. */
  index?: { name: string; fields: number };
  reverse: boolean;
  idsOnly: boolean;
  /** The id of the collection or the index that earlier rows came from, which must still have its name. */
  source?: number;
}

export interface ScanPlan {
  query: Query;
  limit: number;
  signal: AbortSignal | undefined;
  decoder: Decoder;
}

export function walkOf(
  { context: { store }, collection }: DocumentAccess,
  reader: Reader,
  { range, sample, index: wanted, reverse, idsOnly, source }: Query,
): DocumentWalk {
  reader.checkOpen();
  const known = reader.resolve(collection);
  const index = wanted && store.indexes.named(known, wanted.name);
  if (source !== undefined && source !== (index ?? known).id) {
    throw index === undefined
      ? new CollectionNotFoundError(`collection "${known.scope}.${known.name}" has been dropped`)
      : new IndexNotFoundError(`index "${index.name}" has been dropped`);
  }
  if (index !== undefined && wanted!.fields > index.paths.length) {
    throw new InvalidArgumentError(
      `the values and bounds are for ${wanted!.fields} fields, and index "${index.name}" has only ${index.paths.join(', ')}`,
    );
  }
  return new DocumentWalk(
    store,
    known,
    { selection: { range, sample, index }, reverse, idsOnly },
    reader,
  );
}

const DONE: IteratorReturnResult<undefined> = Object.freeze({ done: true, value: undefined });

/** Not a generator, which would cost several promises for each key. */
export class ScanIterator<Result> implements AsyncIterableIterator<Result> {
  /** There is no further row, whatever the limit. */
  hasEnded: boolean = false;
  readonly #access: DocumentAccess;
  readonly #store: Store;
  readonly #reader: Reader;
  readonly #plan: ScanPlan | Error;
  #walk: DocumentWalk | undefined;
  #given: number = 0;
  #isReturned: boolean = false;
  /** Every later call throws it too, so that a scan cut short never looks complete. */
  #failure: { reason: unknown } | undefined;
  #waiting: Promise<unknown> | undefined;

  constructor(access: DocumentAccess, reader: Reader, plan: ScanPlan | Error) {
    this.#access = access;
    this.#store = access.context.store;
    this.#reader = reader;
    this.#plan = plan;
  }

  /** It is known once there has been a step. */
  get source(): number {
    return this.#walk!.source;
  }

  [Symbol.asyncIterator](): this {
    return this;
  }

  next(): Promise<IteratorResult<Result, undefined>> {
    const earlier = this.#waiting;
    const step = earlier === undefined ? this.#step() : earlier.then(() => this.#step());
    if (!(step instanceof Promise)) return Promise.resolve(step);
    const release = (): void => {
      if (this.#waiting === waiting) this.#waiting = undefined;
    };
    const waiting = (this.#waiting = step.then(release, release));
    return step;
  }

  async return(): Promise<IteratorResult<Result, undefined>> {
    await this.#waiting;
    this.#isReturned = true;
    return DONE;
  }

  async rest(results: Result[] = [], isEnough?: () => boolean): Promise<Result[]> {
    while (isEnough?.() !== true) {
      const pending = this.#step();
      const step = pending instanceof Promise ? await pending : pending;
      if (step.done) break;
      results.push(step.value);
    }
    return results;
  }

  /** Undefined if there is anything to wait for, or a failure. Another iterator then meets that too. */
  restIfReady(): Result[] | undefined {
    const results: Result[] = [];
    try {
      for (;;) {
        const step = this.#attempt();
        if (step instanceof Promise)
          return void this.#store.finishBeforeClose(step).catch(() => undefined);
        if (step.done) return results;
        results.push(step.value);
      }
    } catch {
      return undefined;
    }
  }

  #step(): Step<Result> | Promise<Step<Result>> {
    try {
      const step = this.#attempt();
      return step instanceof Promise ? this.#finish(step) : step;
    } catch (reason) {
      this.#failure = { reason };
      return Promise.reject(reason);
    }
  }

  async #finish(first: Promise<Step<Result> | void>): Promise<Step<Result>> {
    const store = this.#store;
    const { signal } = this.#plan as ScanPlan;
    try {
      for (let step: Step<Result> | typeof first = first; ;) {
        if (!(step instanceof Promise)) return step;
        step = (await unlessAborted(store.finishBeforeClose(step), signal)) ?? this.#attempt();
      }
    } catch (reason) {
      this.#failure = { reason };
      throw reason;
    }
  }

  /** A promise of nothing means that it must be called again. */
  #attempt(): Step<Result> | Promise<Step<Result> | void> {
    const plan = this.#plan;
    if (this.#failure !== undefined) throw this.#failure.reason;
    if (plan instanceof Error) throw plan;
    if (this.#isReturned || this.#given === plan.limit) return DONE;
    plan.signal?.throwIfAborted();
    const { query } = plan;
    const walk = (this.#walk ??= walkOf(this.#access, this.#reader, query));
    const found = walk.advance();
    if (found === false) {
      this.#isReturned = this.hasEnded = true;
      return DONE;
    }
    if (found !== true) return found;
    this.#given++;
    const { key: id } = walk;
    const cursor = query.index === undefined ? undefined : walk.cursor;
    if (query.idsOnly)
      return { done: false, value: (cursor === undefined ? { id } : { id, cursor }) as Result };
    return this.#reader.fetch(walk.found, (record, cas) => {
      const expiryTime = record.expiry;
      // Last, since a transcoder may read another document into the same record.
      const content = decodeRecord(record, plan.decoder);
      const row =
        cursor === undefined
          ? { id, content, cas, expiryTime }
          : { id, content, cas, expiryTime, cursor };
      return { done: false, value: row as Result };
    });
  }
}

type Step<Result> = IteratorResult<Result, undefined>;

/** The work goes on, since other scans may be waiting for the same keys. */
function unlessAborted<Value>(
  work: Promise<Value>,
  signal: AbortSignal | undefined,
): Promise<Value> {
  if (signal === undefined) return work;
  return new Promise((resolve, reject) => {
    const abort = (): void => reject(signal.reason);
    signal.addEventListener('abort', abort);
    work.finally(() => signal.removeEventListener('abort', abort)).then(resolve, reject);
  });
}
