/** Finding the documents that have a tuple in a unique index. */
import { RecordKind } from '../../../format/record.js';
import type { Pacer } from '../../../wal/tasks/pacer.js';
import type { Calls } from '../calls.js';
import type { LookupLoader } from '../keys/lookup-loader.js';
import type { VBucket } from '../keys/vbucket.js';
import { rangeOfPrefix } from '../order/key-cursor.js';
import type { KeyOrder } from '../order/key-order.js';
import type { LiveIndex, LiveIndexes } from '../order/live-indexes.js';
import { TupleTable } from '../order/tuple-table.js';
import { FoundRecord } from './found-record.js';
import type { ReadView } from './read-view.js';
import type { RecordReader } from './record-reader.js';

/** A table costs a pass over its index, which a program that only asks now and then is spared. */
const SEARCHES_BEFORE_TABLE: number = 16;
const ENTRIES_PER_CLOCK_READING: number = 64;

interface TupleHoldersDeps {
  pacer: Pacer;
  calls: Calls;
  vbuckets: readonly VBucket[];
  loader: LookupLoader;
  order: KeyOrder;
  indexes: LiveIndexes;
  reader: RecordReader;
  view: ReadView;
}

/** A record that is good until the next read, and its content. */
export interface Holder {
  record: FoundRecord;
  json: unknown;
}

export class TupleHolders {
  readonly #deps: TupleHoldersDeps;
  readonly #searches: WeakMap<LiveIndex, number> = new WeakMap();

  constructor(deps: TupleHoldersDeps) {
    this.#deps = deps;
  }

  /** The keys, of expired documents too. The index is filled, and the tuple has no null. After a promise, it must be asked again. */
  keysOf(index: LiveIndex, tuple: string): string[] | Promise<void> {
    const keys: string[] = [];
    const collect = ({ key }: FoundRecord): boolean => {
      if (!keys.includes(key)) keys.push(key);
      return false;
    };
    if (this.#lookUp(index, tuple, collect) !== 'unknown') return keys;
    keys.length = 0;
    const cursor = this.#deps.view.keys({
      space: index.space,
      range: rangeOfPrefix(tuple),
      reverse: false,
    });
    for (let step = cursor.advance(); step !== 'end'; step = cursor.advance()) {
      if (step instanceof Promise) return step;
      const { bytes, keyAt, keyLength } = cursor;
      if (step === 'key')
        keys.push(bytes.toString('utf8', keyAt + tuple.length, keyAt + keyLength));
    }
    return keys;
  }

  /** The document that readers see with a tuple that has no null, or 'unknown' if that cannot be told at once. */
  documentOf(index: LiveIndex, tuple: string): Holder | undefined | 'unknown' {
    const { view } = this.#deps;
    if (!index.isFilled || view.hasRecommits) return 'unknown';
    return this.#lookUp(index, tuple, (record) => view.shows(record));
  }

  /** Offers the documents that have the tuple, until one is accepted. */
  #lookUp(
    index: LiveIndex,
    tuple: string,
    accepts: (record: FoundRecord) => boolean,
  ): Holder | undefined | 'unknown' {
    const { vbuckets, loader, reader } = this.#deps;
    const table = this.#tableOf(index);
    if (table === undefined) return 'unknown';
    for (const { vbucket: id, hash } of table.placesOf(tuple)) {
      const cached = reader.peekByHash(hash);
      const holder = cached?.isWhole ? this.#holder(index, tuple, cached) : undefined;
      if (holder !== undefined && accepts(holder.record)) {
        reader.cacheHits++;
        return holder;
      }
      const vbucket = vbuckets[id]!;
      const records = loader.lookupOf(vbucket) && reader.withHashIfWarm(vbucket, hash, true);
      if (records === undefined) return 'unknown';
      for (const record of records) {
        // The runs can tell without a long read, and without a record that is damaged.
        if (!(record instanceof FoundRecord) || !record.isWhole || !record.takeValue())
          return 'unknown';
        const read = this.#holder(index, tuple, record);
        if (read === undefined || !accepts(record)) continue;
        reader.cacheMisses++;
        return read;
      }
    }
    return undefined;
  }

  #holder(
    { collectionId, coder }: LiveIndex,
    tuple: string,
    record: FoundRecord,
  ): Holder | undefined {
    if (record.kind !== RecordKind.Mutation || record.collectionId !== collectionId)
      return undefined;
    const json = record.json();
    return coder.tuplesOf(json).includes(tuple) ? { record, json } : undefined;
  }

  /** Undefined until it is loaded. */
  #tableOf(index: LiveIndex): TupleTable | undefined {
    const { order, calls } = this.#deps;
    const table = order.tables.get(index.space);
    if (table !== undefined) return table.isLoaded ? table : undefined;
    const searches = (this.#searches.get(index) ?? 0) + 1;
    this.#searches.set(index, searches % SEARCHES_BEFORE_TABLE);
    if (searches === SEARCHES_BEFORE_TABLE) void calls.finishBeforeClose(this.#load(index));
    return undefined;
  }

  /** If it fails, the searches go on without a table, and meet the cause for themselves. */
  async #load({ space, collectionId, coder }: LiveIndex): Promise<void> {
    const { pacer, calls, vbuckets, loader, order, view } = this.#deps;
    const table = new TupleTable({
      collectionId,
      coder,
      hashSeed: loader.seed,
      vbuckets: vbuckets.length,
    });
    order.tables.set(space, table);
    const cursor = view.keys({ space, range: rangeOfPrefix(''), reverse: false });
    try {
      await pacer.pause();
      while (order.tables.get(space) === table && !table.isLoaded) {
        calls.checkOpen();
        await pacer.finish(takeUntilWait());
      }
    } catch {
      order.tables.delete(space);
    }

    function* takeUntilWait(): Generator<void, Promise<void> | void> {
      for (let count = 1; ; count++) {
        const step = cursor.advance();
        if (step instanceof Promise) return step;
        if (step === 'end') return void (table.isLoaded = true);
        if (step === 'key') table.note(cursor.bytes, cursor.at);
        if (step === 'key' && count % ENTRIES_PER_CLOCK_READING !== 0) continue;
        yield;
        calls.checkOpen();
      }
    }
  }
}
