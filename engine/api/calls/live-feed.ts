/** A change feed, where the store is. */
import { BucketClosedError } from '../../../format/storage-errors.js';
import { typedError } from '../../../wal/io/disk.js';
import { keepAlive } from '../../../wal/io/clock.js';
import {
  checkCollection,
  checkHistory,
  CursorWriter,
  parseCursor,
  type Place,
} from '../../feed/cursor.js';
import { type FeedItem, FeedReader } from '../../feed/feed-reader.js';
import {
  CollectionName,
  StoredRecord,
  type KnownCollection,
  type Store,
} from '../../store/index.js';
import { invalid } from '../arguments.js';
import type { BucketContext } from '../bucket-context.js';
import { type Change, changeOf, type DropChange, dropChangeOf } from '../changes.js';
import { Deferral } from '../deferral.js';
import type { Decoder } from '../values.js';
import { Kept } from './call.js';

export interface FeedRequest {
  since: string | undefined;
  follows: boolean;
  includeDrops: boolean;
  collection: [scope: string, name: string] | undefined;
}

export interface OpenFeed {
  feed: Kept<LiveFeed>;
  cursor: string;
}

export interface FeedPage {
  /** The content of each mutation is an `Undecoded`. */
  changes: (Change | DropChange)[];
  /** The place after them, and after any that were passed over. */
  cursor: string;
  isLast: boolean;
}

const PAGE_CHANGES_MAX: number = 1024;
/** One sync wakes every follower, and all their pages together must not be more than the owner keeps unsent. */
const WOKEN_PAGE_BYTES_MAX: number = 16 * 1024;
/** What a change takes beside its value. */
const CHANGE_BYTES: number = 256;
const DONE: IteratorReturnResult<undefined> = { done: true, value: undefined };

/** Where each open feed of an attached bucket began, by the name that the bucket has drawn for it. */
const starts: WeakMap<Store, Map<number, string>> = new WeakMap();

export function openFeed(
  { store, isOfGuest }: BucketContext,
  request: FeedRequest,
  name: number,
): OpenFeed {
  if (typeof name !== 'number') throw invalid("a feed's name", 'a number', name);
  const feed = new LiveFeed(store, request, undefined, undefined);
  feed.keepsProcessAlive = !isOfGuest;
  const { cursor } = feed;
  const known = starts.get(store) ?? new Map<number, string>();
  starts.set(store, known.set(name, cursor));
  const release = (): void => {
    known.delete(name);
    feed.end();
  };
  return { feed: new Kept('feed', feed, release), cursor };
}

export function readFeed(_context: BucketContext, feed: OpenFeed['feed']): Promise<FeedPage> {
  return feed.value!.page();
}

/** If the feed has been opened, `now` may since have moved past writes that its bucket made after that. */
export function cursorAtStart(context: BucketContext, request: FeedRequest, name: number): string {
  const known = starts.get(context.store)?.get(name);
  if (known !== undefined) return known;
  const { feed, cursor } = openFeed(context, request, name);
  feed.release();
  return cursor;
}

export class LiveFeed {
  /** While it waits for more. */
  keepsProcessAlive: boolean = true;
  readonly #store: Store;
  readonly #reader: FeedReader;
  readonly #cursors: CursorWriter;
  readonly #collection: KnownCollection | undefined;
  readonly #follows: boolean;
  readonly #signal: AbortSignal | undefined;
  readonly #decoder: Decoder;
  #items: FeedItem[] = [];
  #taken: number = 0;
  /** The consumer has been given everything up to this commit number. */
  #passed: number;
  /** Undefined until the reader has started. */
  #end: number | undefined;
  #isDone: boolean = false;
  #refill: Promise<void> | undefined;
  #wake: (() => void) | undefined;

  constructor(
    store: Store,
    request: FeedRequest,
    signal: AbortSignal | undefined,
    decoder: Decoder,
  ) {
    const { follows, includeDrops } = request;
    store.checkOpen();
    this.#store = store;
    this.#follows = follows;
    this.#signal = signal;
    this.#decoder = decoder;
    const collection = (this.#collection =
      request.collection && store.catalog.resolve(new CollectionName(...request.collection)));
    const from = placeOf(store, request.since, collection);
    this.#reader = new FeedReader(store, { from, collection, includeDrops, follows, signal });
    this.#cursors = new CursorWriter(store.follower, collection?.id, from);
    this.#passed = from.commit;
  }

  get cursor(): string {
    return this.#cursors.write(this.#passed, this.#reader.backfillCommit);
  }

  async next(): Promise<IteratorResult<Change | DropChange, undefined>> {
    try {
      while (!this.#isDone) {
        this.#check();
        if (this.#taken < this.#items.length) {
          const pause = this.#store.runtime.pacer.pause();
          if (pause !== undefined) {
            await pause;
            continue;
          }
          const value = this.#take(this.#decoder);
          if (value !== undefined) return { done: false, value };
        } else {
          await this.#refilled();
        }
      }
      return DONE;
    } catch (error) {
      // A feed that follows has no other end. One that does not must not pass for complete.
      const isEnd = this.#isDone || (this.#follows && error instanceof BucketClosedError);
      this.end();
      if (isEnd) return DONE;
      throw this.#store.health.noteIfDamage(error);
    }
  }

  /** Waits until it has changes, or its cursor has moved. After a wait it gives few or none, and the next page has the rest. */
  async page(): Promise<FeedPage> {
    const start = this.#passed;
    const deferral = new Deferral();
    const changes: FeedPage['changes'] = [];
    let room = Infinity;
    try {
      while (!this.#isDone && changes.length < PAGE_CHANGES_MAX && !deferral.isFull) {
        this.#check();
        const item = this.#items[this.#taken];
        if (item !== undefined) {
          room -= CHANGE_BYTES + (item instanceof StoredRecord ? item.valueLength : 0);
          if (room < 0) break;
          const change = this.#take(deferral);
          if (change !== undefined) changes.push(change);
          continue;
        }
        this.#passed = this.#reader.commit;
        if (changes.length > 0 || this.#passed > start) break;
        await this.#refilled();
        room = WOKEN_PAGE_BYTES_MAX;
      }
    } catch (error) {
      // The changes before a failure are given first, and the next page meets it again.
      if (changes.length === 0 && !this.#isDone) throw this.#store.health.noteIfDamage(error);
    }
    return { changes, cursor: this.cursor, isLast: this.#isDone };
  }

  /** It also ends a wait for more. */
  end(): void {
    this.#isDone = true;
    this.#items = [];
    this.#reader.release();
    this.#wake?.();
  }

  #refilled(): Promise<void> {
    return (this.#refill ??= this.#readMore().finally(() => (this.#refill = undefined)));
  }

  readonly #check = (): void => {
    this.#signal?.throwIfAborted();
    this.#store.checkOpen();
    // Work that was under way at `end` stops here, and `next` then ends quietly.
    if (this.#isDone) throw new Error('the feed has ended');
  };

  #take(decoder: Decoder): Change | DropChange | undefined {
    const item = this.#items[this.#taken]!;
    const cursor = this.#cursors.write(item.commit, this.#reader.backfillCommit);
    let change;
    if (item instanceof StoredRecord) {
      const { catalog } = this.#store;
      const collection = this.#collection
        ? catalog.stillThere(this.#collection)
        : catalog.byId(item.collectionId);
      change = collection && changeOf(item, collection, cursor, decoder);
    } else {
      change = dropChangeOf(item, cursor);
    }
    this.#taken++;
    this.#passed = item.commit;
    return change;
  }

  async #readMore(): Promise<void> {
    const store = this.#store;
    const reader = this.#reader;
    this.#passed = reader.commit;
    this.#items = [];
    this.#taken = 0;
    try {
      this.#end ??= await store.finishBeforeClose(reader.start(this.#check));
      this.#check();
      const through = this.#follows ? store.follower.durableCommit : this.#end;
      if (reader.commit < through) {
        const items = await store.finishBeforeClose(reader.read(through, this.#check));
        if (!this.#isDone) this.#items = items;
        if (!this.#follows && reader.commit >= through) reader.release();
      } else if (this.#follows) {
        await this.#nextSync();
      } else {
        this.end();
      }
    } catch (error) {
      this.#check();
      throw typedError(error);
    }
  }

  async #nextSync(): Promise<void> {
    const { runtime, health, events } = this.#store;
    if (health.failure !== undefined) throw health.failure;
    if (this.#isDone) return;
    let wake!: () => void;
    const woken = new Promise<void>((resolve) => (this.#wake = wake = () => resolve()));
    const letProcessEnd = this.keepsProcessAlive ? keepAlive(runtime.clock) : undefined;
    const stopListening = events.on(['synced', 'failed', 'closing'], wake);
    this.#signal?.addEventListener('abort', wake);
    await woken;
    // One sync wakes every follower.
    await runtime.pacer.waitInLine();
    letProcessEnd?.();
    stopListening();
    this.#signal?.removeEventListener('abort', wake);
  }
}

function placeOf(
  { follower, catalog }: Store,
  since: string | undefined,
  collection: KnownCollection | undefined,
): Place {
  const beginning = { commit: 0, backfillCommit: follower.lastCommit };
  if (since === undefined) return beginning;
  if (since === 'now') return { commit: follower.shownCommit, backfillCommit: 0, isFromNow: true };
  const cursor = typeof since === 'string' ? parseCursor(since) : undefined;
  if (cursor === undefined) throw invalid('since', "a cursor from a change feed, or 'now'", since);
  checkHistory(follower, cursor);
  checkCollection(catalog, cursor, collection);
  return cursor.commit === 0 && !cursor.isFromNow ? beginning : cursor;
}
