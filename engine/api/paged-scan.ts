/**
 * A scan or an index read of an attached bucket. Each page starts after the last row given, so it goes
 * on with whoever owns the store by then.
 *
 * Rows that were read ahead are given only while their consumer cannot have heard of a later write:
 * until the event loop turns, or the bucket makes a call. So a loop that waits for something at each
 * row gets pages of one row, and a loop that does not gets long ones.
 */
import type { Page, PageRow } from './calls/pages.js';
import type { Query, ScanPlan } from './calls/scan-iterator.js';
import { ON_BUCKET, ON_COLLECTION } from './calls/table.js';
import type { Undecoded } from './deferral.js';
import { narrowed } from './index-range.js';
import { CollectionRoute } from './route.js';
import type { Transcoder } from './transcoders.js';
import { decodeLater } from './values.js';

export interface Listing extends ScanPlan {
  decoder: Transcoder | undefined;
}

const FIRST_PAGE_ROWS: number = 16;
const PAGE_ROWS_MAX: number = 1024;
const DONE: IteratorReturnResult<undefined> = Object.freeze({ done: true, value: undefined });

export class PagedScan<Result> implements AsyncIterableIterator<Result> {
  readonly #route: CollectionRoute;
  readonly #plan: Listing | Error;
  #page: Page | undefined;
  #taken: number = 0;
  #given: number = 0;
  #last: PageRow | undefined;
  /** The link's count of messages when the page came, until the event loop turns. */
  #freshAt: number | undefined;
  /** The keys of a sample that have yet to be looked up, last first. */
  #sample: string[] | undefined;
  #isReturned: boolean = false;
  /** Every later call throws it too, so that a scan cut short never looks complete. */
  #failure: { reason: unknown } | undefined;
  #waiting: Promise<unknown> | undefined;

  constructor(route: CollectionRoute, plan: Listing | Error) {
    this.#route = route;
    this.#plan = plan;
    if (plan instanceof Error) this.#failure = { reason: plan };
  }

  [Symbol.asyncIterator](): this {
    return this;
  }

  next(): Promise<IteratorResult<Result, undefined>> {
    return this.#waiting?.then(() => this.next()) ?? this.#step(undefined);
  }

  async return(): Promise<IteratorResult<Result, undefined>> {
    await this.#waiting;
    this.#isReturned = true;
    return DONE;
  }

  async rest(): Promise<Result[]> {
    const results: Result[] = [];
    for (;;) {
      const step = await this.#step(this.#page === undefined ? PAGE_ROWS_MAX : undefined);
      if (step.done) return results;
      results.push(step.value);
    }
  }

  async #step(pageRows: number | undefined): Promise<IteratorResult<Result, undefined>> {
    if (this.#failure !== undefined) throw this.#failure.reason;
    const plan = this.#plan as Listing;
    try {
      if (this.#isReturned || this.#given === plan.limit) return DONE;
      plan.signal?.throwIfAborted();
      this.#route.checkOpen();
      if (!this.#isFresh() || !this.#hasAnswer()) {
        const reading = this.#read(plan, pageRows ?? this.#nextPageRows());
        const release = (): void => void (this.#waiting = undefined);
        this.#waiting = reading.then(release, release);
        await reading;
      }
      const row = this.#page!.rows[this.#taken++];
      this.#isReturned = row === undefined;
      if (row === undefined) return DONE;
      this.#given++;
      this.#last = { id: row.id, cursor: row.cursor };
      return { done: false, value: decoded(row, plan, this.#route) };
    } catch (reason) {
      this.#failure = { reason };
      throw reason;
    }
  }

  #isFresh(): boolean {
    const { route, isolation } = this.#route;
    // Once this bucket has taken over, its writes send no message, and may end within one turn.
    const mayMissWrites = route.context !== undefined && isolation === undefined;
    return !mayMissWrites && this.#freshAt === route.link!.sent;
  }

  #hasAnswer(): boolean {
    return this.#taken < this.#page!.rows.length || this.#page!.isLast;
  }

  #nextPageRows(): number {
    // A transaction holds each row that is read for it.
    if (this.#page === undefined)
      return this.#route.isolation?.kind === 'transaction' ? 1 : FIRST_PAGE_ROWS;
    return Math.min(PAGE_ROWS_MAX, this.#isFresh() ? 2 * this.#taken : this.#taken);
  }

  async #read(plan: Listing, rows: number): Promise<void> {
    const { route } = this.#route;
    const limit = Math.min(rows, plan.limit - this.#given);
    const page = await (plan.query.sample === undefined
      ? this.#route.call(ON_COLLECTION.readPage, plan.signal, this.#rest(plan.query), limit, false)
      : this.#readSampled(plan));
    this.#page = page;
    this.#taken = 0;
    this.#freshAt = route.link!.sent;
    route.runtime.clock.nextTurn(() => {
      if (this.#page === page) this.#freshAt = undefined;
    });
  }

  #rest(query: Query): Query {
    const last = this.#last;
    if (last === undefined) return query;
    const place =
      last.cursor === undefined ? Buffer.from(last.id) : Buffer.from(last.cursor, 'base64url');
    return {
      ...query,
      range: narrowed(query.range, place, query.reverse),
      source: this.#page!.source,
    };
  }

  /** A sample is drawn once, and then each of its keys is a range of its own. */
  async #readSampled({ query, signal }: Listing): Promise<Page> {
    let source = this.#page?.source;
    if (this.#sample === undefined) {
      const ids = { ...query, idsOnly: true };
      const drawn = await this.#route.call(ON_COLLECTION.readPage, signal, ids, Infinity, false);
      this.#sample = drawn.rows.map(({ id }) => id).reverse();
      source = drawn.source;
    }
    for (let id = this.#sample.pop(); id !== undefined; id = this.#sample.pop()) {
      const bound = { key: Buffer.from(id), isExclusive: false };
      const one = { ...query, sample: undefined, range: { lower: bound, upper: bound }, source };
      const page = await this.#route.call(ON_COLLECTION.readPage, signal, one, 1, false);
      if (page.rows.length > 0) return { ...page, isLast: false };
    }
    return { rows: [], isLast: true, source: source! };
  }
}

export async function rowsAtOneInstant<Result>(
  route: CollectionRoute,
  plan: Listing,
): Promise<Result[]> {
  const { query, signal, limit } = plan;
  const rowsMax = Math.min(limit, PAGE_ROWS_MAX);
  const { rows, isLast } = await route.call(ON_COLLECTION.readPage, signal, query, rowsMax, true);
  if (isLast || rows.length === limit) return rows.map((row) => decoded(row, plan, route));
  return inOneSnapshot(route, (still) => new PagedScan<Result>(still, plan).rest());
}

/** For a read of one instant that takes several calls. If the owner goes meanwhile, it starts again. */
export async function inOneSnapshot<Result>(
  route: CollectionRoute,
  read: (route: CollectionRoute) => Promise<Result>,
): Promise<Result> {
  if (route.isolation !== undefined) return read(route);
  for (;;) {
    const snapshot = await route.route.call(ON_BUCKET.snapshot);
    try {
      return await read(new CollectionRoute(route.route, route.collection, snapshot));
    } catch (error) {
      if (snapshot.loss?.aborted !== true) throw error;
    } finally {
      snapshot.release();
    }
  }
}

function decoded<Result>(
  row: PageRow,
  { query, decoder }: Listing,
  { route }: CollectionRoute,
): Result {
  if (!query.idsOnly) row.content = decodeLater(row.content as Undecoded, decoder, route.folder);
  return row as Result;
}
