/** `collection.scan()`. A scan holds nothing of the store's, so it may be left at any point. */
import { DocumentWalk, type WalkPlan } from '../scan/document-walk.js';
import type { Store } from '../store/index.js';
import {
  type Cas,
  checkBoolean,
  checkInteger,
  checkMilliseconds,
  checkSignal,
  invalid,
} from './arguments.js';
import type { DocumentAccess } from './document-access.js';
import { checkDocumentOptions } from './document-options.js';
import type { CallOptions } from './options.js';
import type { AnyContent } from './results.js';
import { MutationState, type ScanType, selectionOf } from './scan-types.js';
import type { Transcoder } from './transcoders.js';
import { checkTranscoder, decodeRecord } from './values.js';

export interface ScanOptions extends CallOptions {
  /** Gives only `id`, and reads no document. */
  idsOnly?: boolean;
  /** The most results to give, from 1. */
  limit?: number;
  /** Goes from the last key to the first. A range's `start` is still its lower end. */
  reverse?: boolean;
  /** Ends the scan, which then throws the signal's reason. */
  signal?: AbortSignal;
  transcoder?: Transcoder;
  /** Always met. */
  consistentWith?: MutationState;
  /** Accepted for the SDK's sake, and ignored. */
  batchByteLimit?: number;
  /** Accepted for the SDK's sake, and ignored. */
  batchItemLimit?: number;
  /** Accepted for the SDK's sake, and ignored. */
  concurrency?: number;
}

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

interface Plan extends WalkPlan {
  limit: number;
  signal: AbortSignal | undefined;
  transcoder: Transcoder | undefined;
}

/** @internal */
export class LazyScan<Result> implements Scan<Result> {
  readonly [Symbol.toStringTag]: string = 'Scan';
  readonly #access: DocumentAccess;
  /** Bad arguments are the scan's first result, since calls reject rather than throw. */
  readonly #plan: Plan | Error;
  #all: Promise<Result[]> | undefined;

  constructor(access: DocumentAccess, type: ScanType, options: ScanOptions | undefined) {
    this.#access = access;
    try {
      this.#plan = planOf(access.context.store, type, checkDocumentOptions(options));
    } catch (error) {
      this.#plan = error as Error;
    }
  }

  [Symbol.asyncIterator](): ScanIterator<Result> {
    return new ScanIterator(this.#access, this.#plan);
  }

  // oxlint-disable-next-line unicorn/no-thenable
  then<Value = Result[], Fallback = never>(
    onResults?: ((results: Result[]) => Value | PromiseLike<Value>) | null,
    onError?: ((error: unknown) => Fallback | PromiseLike<Fallback>) | null,
  ): Promise<Value | Fallback> {
    this.#all ??= this[Symbol.asyncIterator]().rest();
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
}

const DONE: IteratorReturnResult<undefined> = Object.freeze({ done: true, value: undefined });

/** Not a generator, which would cost several promises for each key. */
class ScanIterator<Result> implements AsyncIterableIterator<Result> {
  readonly #access: DocumentAccess;
  readonly #plan: Plan | Error;
  #walk: DocumentWalk | undefined;
  #given: number = 0;
  #isReturned: boolean = false;
  /** Every later call throws it too, so that a scan cut short never looks complete. */
  #failure: { reason: unknown } | undefined;
  #waiting: Promise<unknown> | undefined;

  constructor(access: DocumentAccess, plan: Plan | Error) {
    this.#access = access;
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
    const { store } = this.#access.context;
    const { signal } = this.#plan as Plan;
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
    const walk = (this.#walk ??= this.#start(plan));
    const found = walk.advance();
    if (found === false) {
      this.#isReturned = true;
      return DONE;
    }
    if (found !== true) return found;
    this.#given++;
    if (plan.idsOnly) return { done: false, value: { id: walk.key } as Result };
    return this.#read(walk, plan.transcoder);
  }

  #start(plan: Plan): DocumentWalk {
    const { context, collection } = this.#access;
    const { store } = context;
    store.checkOpen();
    return new DocumentWalk(store, store.catalog.resolve(collection), plan);
  }

  #read(
    { key: id, found }: DocumentWalk,
    transcoder: Transcoder | undefined,
  ): Step<Result> | Promise<Step<Result>> {
    const { store } = this.#access.context;
    return store.view.fetch(found, (record, cas) => {
      const expiryTime = record.expiry;
      // Last, since a transcoder may read another document into the same record.
      const content = decodeRecord(record, transcoder);
      return { done: false, value: { id, content, cas, expiryTime } as Result };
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

function planOf(store: Store, type: ScanType, options: ScanOptions): Plan {
  const { limit = Infinity, concurrency = 1, batchByteLimit = 0, batchItemLimit = 0 } = options;
  const { consistentWith, timeout = 0 } = options;
  const { MAX_SAFE_INTEGER } = Number;
  checkMilliseconds('timeout', timeout);
  checkInteger('concurrency', concurrency, 1, MAX_SAFE_INTEGER);
  checkInteger('batchByteLimit', batchByteLimit, 0, MAX_SAFE_INTEGER);
  checkInteger('batchItemLimit', batchItemLimit, 0, MAX_SAFE_INTEGER);
  if (consistentWith !== undefined && !(consistentWith instanceof MutationState)) {
    throw invalid('consistentWith', 'a MutationState', consistentWith);
  }
  return {
    selection: selectionOf(type, () => store.runtime.randomBytes(4).readUInt32LE()),
    idsOnly: checkBoolean('idsOnly', options.idsOnly, false),
    limit: limit === Infinity ? limit : checkInteger('limit', limit, 1, MAX_SAFE_INTEGER),
    reverse: checkBoolean('reverse', options.reverse, false),
    signal: checkSignal(options.signal),
    transcoder: checkTranscoder(options.transcoder, 'decode'),
  };
}
