/** `collection.index(name)`. */
import { InvalidArgumentError } from '../../format/errors.js';
import { copyBytes } from '../../format/integers.js';
import { Coding } from '../../format/record.js';
import { checkBoolean } from './arguments.js';
import { ON_COLLECTION } from './calls/table.js';
import type { DocumentAccess } from './document-access.js';
import type { Listing } from './paged-scan.js';
import type { CollectionRoute } from './route.js';
import { type IndexBounds, type IndexKey, indexRange, uniqueTuple } from './index-range.js';
import {
  CALL_OPTION_NAMES,
  type NamesOf,
  type OptionsCheck,
  optionsCheck,
} from './option-names.js';
import type { AnyContent } from './results.js';
import { LazyScan, listingOf, type Scan, type ScanId, type ScanResult } from './scan.js';
import type { Transcoder } from './transcoders.js';
import { decodeRecord } from './values.js';
import { traceCalls } from './tracing.js';

export interface FindOptions extends IndexBounds {
  /** Goes from the last entry to the first. */
  reverse?: boolean;
  /** The most rows to give, from 1. */
  limit?: number;
  /** The `cursor` of a row. The read goes on with the row after that one. */
  after?: string;
  /** Gives only `id` and `cursor`, and reads no document. */
  idsOnly?: boolean;
  /** Ends the read, which then throws the signal's reason. */
  signal?: AbortSignal;
  transcoder?: Transcoder;
}

export type FindOneOptions = Omit<FindOptions, 'limit' | 'idsOnly'>;

export interface IndexId extends ScanId {
  cursor: string;
}

export interface IndexRow<Content = AnyContent> extends ScanResult<Content>, IndexId {}

const BOUND_NAMES: NamesOf<IndexBounds> = { gt: true, gte: true, lt: true, lte: true };
const FIND_ONE_NAMES: NamesOf<FindOneOptions> = {
  ...BOUND_NAMES,
  reverse: true,
  after: true,
  signal: true,
  transcoder: true,
};
const FIND_NAMES: NamesOf<FindOptions> = { ...FIND_ONE_NAMES, limit: true, idsOnly: true };
const checkFindOptions: OptionsCheck = optionsCheck('find', {
  ...FIND_NAMES,
  ...CALL_OPTION_NAMES,
});
const checkFindOneOptions: OptionsCheck = optionsCheck('findOne', {
  ...FIND_ONE_NAMES,
  ...CALL_OPTION_NAMES,
});
const checkCountOptions: OptionsCheck = optionsCheck('count', {
  ...BOUND_NAMES,
  ...CALL_OPTION_NAMES,
});

/** Finds documents by their values. Getting a handle does not check that the index exists; using one does. */
export class Index<Content = AnyContent> {
  readonly name: string;
  readonly #route: CollectionRoute;

  static {
    traceCalls<Index>('Index', this.prototype, (handle) => handle.#route.subject, {
      findOne: true,
      count: true,
    });
  }

  /** @internal */
  constructor(route: CollectionRoute, name: string) {
    this.name = name;
    this.#route = route;
  }

  /**
   * The documents whose leading fields have these values, in the index's order. Awaited, it gives the
   * rows of one instant. Iterated, it reads each row when that is asked for, as a scan does.
   */
  find(key?: IndexKey, options?: FindOptions & { idsOnly?: false }): Scan<IndexRow<Content>>;
  find(key: IndexKey | undefined, options: FindOptions & { idsOnly: true }): Scan<IndexId>;
  find(key?: IndexKey, options?: FindOptions): Scan<IndexId & Partial<IndexRow<Content>>>;
  find(key?: IndexKey, options?: FindOptions): Scan<IndexId> {
    return new LazyScan('Index.find', this.#route, () =>
      this.#listing(key, checkFindOptions(options)),
    );
  }

  /** The first row that `find` would give, or undefined. */
  async findOne(key: IndexKey, options?: FindOneOptions): Promise<IndexRow<Content> | undefined> {
    // A missing field of a request must not find somebody else's document.
    if (key === undefined) throw new InvalidArgumentError('findOne needs a value to find');
    const access =
      (options ?? this.#route.options.transcoder) === undefined ? this.#route.access : undefined;
    const direct = access === undefined ? 'unknown' : this.#findDirectly(access, key);
    if (direct !== 'unknown') return direct;
    const listing = this.#listing(key, { ...checkFindOneOptions(options), limit: 1 });
    const [row] = await new LazyScan<IndexRow<Content>>(undefined, this.#route, () => listing);
    return row;
  }

  /** The number of rows that `find` would give. It reads no document unless some may have expired. */
  async count(key?: IndexKey, bounds?: IndexBounds): Promise<number> {
    const { query } = this.#listing(key, { ...checkCountOptions(bounds), idsOnly: true });
    return this.#route.call(ON_COLLECTION.countRows, query);
  }

  /** The usual read of a unique index needs no walk. */
  #findDirectly(access: DocumentAccess, key: IndexKey): IndexRow | undefined | 'unknown' {
    const { context, collection, reader, isIsolated } = access;
    const { store } = context;
    if (isIsolated || store.runtime.pacer.pause() !== undefined) return 'unknown';
    reader.checkOpen();
    const index = store.indexes.named(reader.resolve(collection), this.name);
    const tuple = uniqueTuple(index, key);
    const holder = tuple === undefined ? 'unknown' : store.holders.documentOf(index, tuple);
    if (holder === undefined || holder === 'unknown') return holder;
    const { record, json } = holder;
    const { key: id, bytes, keyAt, keyLength, expiry: expiryTime } = record;
    const entry = Buffer.allocUnsafe(tuple!.length + keyLength);
    copyBytes(bytes, keyAt, keyLength, entry, entry.write(tuple!, 'latin1'));
    const content = record.coding === Coding.Shaped ? json : decodeRecord(record, undefined);
    return {
      id,
      content,
      cas: reader.casOf(record),
      expiryTime,
      cursor: entry.toString('base64url'),
    };
  }

  #listing(key: IndexKey | undefined, options: FindOptions): Listing {
    const reverse = checkBoolean('reverse', options.reverse, false);
    const { range, fields } = indexRange(key, options, options.after, reverse);
    return listingOf(options, { range, index: { name: this.name, fields }, reverse });
  }
}
