/** What `scan` and an index's `find` give. It holds nothing of the store's, so it may be left at any point. */
import { type Cas, checkBoolean, checkInteger, checkSignal } from './arguments.js';
import { type Query, ScanIterator } from './calls/scan-iterator.js';
import { type Listing, PagedScan, rowsAtOneInstant } from './paged-scan.js';
import type { AnyContent } from './results.js';
import type { CollectionRoute } from './route.js';
import type { Transcoder } from './transcoders.js';
import { checkTranscoder } from './values.js';
import { type CallEvent, isTracing, trace, tracedIterator } from './tracing.js';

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
export function listingOf(
  options: { idsOnly?: boolean; limit?: number; signal?: AbortSignal; transcoder?: Transcoder },
  selection: Omit<Query, 'idsOnly'>,
): Listing {
  const { limit = Infinity } = options;
  return {
    query: { ...selection, idsOnly: checkBoolean('idsOnly', options.idsOnly, false) },
    limit: limit === Infinity ? limit : checkInteger('limit', limit, 1, Number.MAX_SAFE_INTEGER),
    signal: checkSignal(options.signal),
    decoder: checkTranscoder(options.transcoder, 'decode'),
  };
}

/** @internal */
export class LazyScan<Result> implements Scan<Result> {
  readonly [Symbol.toStringTag]: string = 'Scan';
  readonly #call: string | undefined;
  readonly #route: CollectionRoute;
  /** Bad arguments are the scan's first result, since calls reject rather than throw. */
  readonly #plan: Listing | Error;
  #all: Promise<Result[]> | undefined;

  /** `call` is its name in traces, unless it is part of another call. */
  constructor(call: string | undefined, route: CollectionRoute, plan: () => Listing) {
    this.#call = call;
    this.#route = route;
    try {
      this.#plan = plan();
      this.#plan.decoder ??= route.options.transcoder;
    } catch (error) {
      this.#plan = error as Error;
    }
  }

  [Symbol.asyncIterator](): AsyncIterableIterator<Result> {
    const { access } = this.#route;
    const iterator: AsyncIterableIterator<Result> =
      access === undefined
        ? new PagedScan(this.#route, this.#plan)
        : new ScanIterator(access, access.reader, this.#plan);
    const event = this.#event();
    return event === undefined ? iterator : tracedIterator(event, iterator);
  }

  // oxlint-disable-next-line unicorn/no-thenable
  then<Value = Result[], Fallback = never>(
    onResults?: ((results: Result[]) => Value | PromiseLike<Value>) | null,
    onError?: ((error: unknown) => Fallback | PromiseLike<Fallback>) | null,
  ): Promise<Value | Fallback> {
    const event = this.#event();
    this.#all ??= event === undefined ? this.#readAll() : trace(event, () => this.#readAll());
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

  #event(): CallEvent | undefined {
    return this.#call !== undefined && isTracing()
      ? { call: this.#call, ...this.#route.subject }
      : undefined;
  }

  /** The rows of an index are of one instant. */
  #readAll(): Promise<Result[]> {
    const [{ access }, plan] = [this.#route, this.#plan];
    if (plan instanceof Error) return Promise.reject(plan);
    const isOfIndex = plan.query.index !== undefined;
    if (access === undefined)
      return isOfIndex
        ? rowsAtOneInstant(this.#route, plan)
        : new PagedScan<Result>(this.#route, plan).rest();
    const iteratorOn = (reader: typeof access.reader): ScanIterator<Result> =>
      new ScanIterator(access, reader, plan);
    if (!isOfIndex) return iteratorOn(access.reader).rest();
    // One tick is one instant too, and most pages need no more.
    const rows = access.isIsolated ? undefined : iteratorOn(access.reader).restIfReady();
    if (rows !== undefined) return Promise.resolve(rows);
    return access.atOneInstant((reader) => iteratorOn(reader).rest());
  }
}
