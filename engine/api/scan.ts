/** What `scan` and an index's `find` give. It holds nothing of the store's, so it may be left at any point. */
import type { DocumentWalk } from '../scan/document-walk.js';
import type { Reader, Store } from '../store/index.js';
import { type Cas, checkBoolean, checkInteger, checkSignal } from './arguments.js';
import type { DocumentAccess } from './document-access.js';
import type { AnyContent } from './results.js';
import type { Transcoder } from './transcoders.js';
import { checkTranscoder, decodeRecord } from './values.js';

export interface ScanId {
  id: string;
}

export interface ScanResult<Content = AnyContent> extends ScanId {
  content: Content;
  cas: Cas;
  /** Unix seconds, or 0 for never. */
  expiryTime: number;
}

/** Iterate over it, or await it for an array. Nothing is read until then. */
export interface Scan<Result> extends AsyncIterable<Result>, Promise<Result[]> {}

/** @internal */
export interface Listing {
  start(reader: Reader): DocumentWalk;
  /** Its rows have cursors, and if they are awaited together they are of one instant. */
  isOfIndex: boolean;
  idsOnly: boolean;
  limit: number;
  signal: AbortSignal | undefined;
  transcoder: Transcoder | undefined;
}

/** @internal */
export function listingOf(
  options: Partial<Pick<Listing, 'idsOnly' | 'limit' | 'signal' | 'transcoder'>>,
  isOfIndex: boolean,
  start: (reader: Reader, idsOnly: boolean) => DocumentWalk,
): Listing {
  const { limit = Infinity } = options;
  const idsOnly = checkBoolean('idsOnly', options.idsOnly, false);
  return {
    start: (reader) => start(reader, idsOnly),
    isOfIndex,
    idsOnly,
    limit: limit === Infinity ? limit : checkInteger('limit', limit, 1, Number.MAX_SAFE_INTEGER),
    signal: checkSignal(options.signal),
    transcoder: checkTranscoder(options.transcoder, 'decode'),
  };
}

/** @internal */
export class LazyScan<Result> implements Scan<Result> {
  readonly [Symbol.toStringTag]: string = 'Scan';
  readonly #access: DocumentAccess;
  /** Bad arguments are the scan's first result, since calls reject rather than throw. */
  readonly #plan: Listing | Error;
  #all: Promise<Result[]> | undefined;

  constructor(access: DocumentAccess, plan: () => Listing) {
    this.#access = access;
    try {
      this.#plan = plan();
    } catch (error) {
      this.#plan = error as Error;
    }
  }

  [Symbol.asyncIterator](): ScanIterator<Result> {
    return new ScanIterator(this.#access.context.store, this.#access.reader, this.#plan);
  }

  // oxlint-disable-next-line unicorn/no-thenable
  then<Value = Result[], Fallback = never>(
    onResults?: ((results: Result[]) => Value | PromiseLike<Value>) | null,
    onError?: ((error: unknown) => Fallback | PromiseLike<Fallback>) | null,
  ): Promise<Value | Fallback> {
    this.#all ??= this.#readAll();
    return this.#all.then(onResults, onError);
  }

  catch<Fallback = never>(
    onError?: ((error: unknown) => Fallback | PromiseLike<Fallback>) | null,
  ): Promise<Result[] | Fallback> {
    return this.then(undefined, onError);
  }

  finally(onEnd?: (() => void) | null): Promise<Result[]> {
    return this.then().finally(onEnd);
  }

  #readAll(): Promise<Result[]> {
    const [access, plan] = [this.#access, this.#plan];
    if (plan instanceof Error || !plan.isOfIndex) return this[Symbol.asyncIterator]().rest();
    // One tick is one instant too, and most pages need no more.
    const rows = access.isIsolated ? undefined : this[Symbol.asyncIterator]().restIfReady();
    if (rows !== undefined) return Promise.resolve(rows);
    return access.atOneInstant((reader) =>
      new ScanIterator<Result>(access.context.store, reader, plan).rest(),
    );
  }
}

const DONE: IteratorReturnResult<undefined> = Object.freeze({ done: true, value: undefined });

/** Not a generator, which would cost several promises for each key. */
class ScanIterator<Result> implements AsyncIterableIterator<Result> {
  readonly #store: Store;
  readonly #reader: Reader;
  readonly #plan: Listing | Error;
  #walk: DocumentWalk | undefined;
  #given: number = 0;
  #isReturned: boolean = false;
  /** Every later call throws it too, so that a scan cut short never looks complete. */
  #failure: { reason: unknown } | undefined;
  #waiting: Promise<unknown> | undefined;

  constructor(store: Store, reader: Reader, plan: Listing | Error) {
    this.#store = store;
    this.#reader = reader;
    this.#plan = plan;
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

  async rest(): Promise<Result[]> {
    const results: Result[] = [];
    for (;;) {
      const pending = this.#step();
      const step = pending instanceof Promise ? await pending : pending;
      if (step.done) return results;
      results.push(step.value);
    }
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
    const { signal } = this.#plan as Listing;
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
    if (this.#walk === undefined) this.#reader.checkOpen();
    const walk = (this.#walk ??= plan.start(this.#reader));
    const found = walk.advance();
    if (found === false) {
      this.#isReturned = true;
      return DONE;
    }
    if (found !== true) return found;
    this.#given++;
    const { key: id } = walk;
    const cursor = plan.isOfIndex ? walk.cursor : undefined;
    if (plan.idsOnly)
      return { done: false, value: (cursor === undefined ? { id } : { id, cursor }) as Result };
    return this.#reader.fetch(walk.found, (record, cas) => {
      const expiryTime = record.expiry;
      // Last, since a transcoder may read another document into the same record.
      const content = decodeRecord(record, plan.transcoder);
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
