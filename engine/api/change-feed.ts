import { BucketClosedError } from '../../format/storage-errors.js';
import { typedError } from '../../wal/io/disk.js';
import { TIMER_MS_MAX } from '../../wal/io/clock.js';
import {
  checkCollection,
  checkHistory,
  CursorWriter,
  parseCursor,
  type Place,
} from '../feed/cursor.js';
import { type FeedItem, FeedReader } from '../feed/feed-reader.js';
import { CollectionName, StoredRecord, type KnownCollection, type Store } from '../store/index.js';
import { checkBoolean, checkCollectionPath, checkSignal, invalid } from './arguments.js';
import type { BucketContext } from './bucket-context.js';
import { type Change, changeOf, dropChangeOf } from './changes.js';
import { accessOf, type Collection } from './collection.js';
import {
  CALL_OPTION_NAMES,
  type NamesOf,
  type OptionsCheck,
  optionsCheck,
} from './option-names.js';
import type { AnyContent } from './results.js';
import type { Transcoder } from './transcoders.js';
import { checkTranscoder } from './values.js';

export interface ChangesOptions<Content = AnyContent> {
  /** A cursor to go on from, or `'now'` to skip history. Default the beginning. */
  since?: string;
  /** Wait for more, instead of ending with what was written before the first change was asked for. */
  follow?: boolean;
  /** Only this one's changes: a collection, `'scope.collection'`, or a name in the default scope. */
  collection?: Collection<Content> | string;
  /** Yield a `drop` when collections are dropped. Without it, a feed of all of them throws there. */
  includeDrops?: boolean;
  /** Makes the feed throw the signal's reason. */
  signal?: AbortSignal;
  transcoder?: Transcoder;
}

const OPTION_NAMES: NamesOf<ChangesOptions> = {
  since: true,
  follow: true,
  collection: true,
  includeDrops: true,
  signal: true,
  transcoder: true,
};
const checkChangesOptions: OptionsCheck = optionsCheck('changes', {
  ...OPTION_NAMES,
  ...CALL_OPTION_NAMES,
});

const DONE: IteratorReturnResult<undefined> = { done: true, value: undefined };

/** A bucket's persisted changes, in the order in which they were written. It is iterated once. */
export class ChangeFeed<Item = Change> implements AsyncIterableIterator<Item> {
  readonly #store: Store;
  #reader!: FeedReader;
  #cursors: CursorWriter | undefined;
  #collection: KnownCollection | undefined;
  #follows: boolean = false;
  #signal: AbortSignal | undefined;
  #transcoder: Transcoder | undefined;
  #items: FeedItem[] = [];
  #taken: number = 0;
  /** The consumer has been given everything up to this commit number. */
  #passed: number = 0;
  /** Undefined until the reader has started. */
  #end: number | undefined;
  #badStart: { error: unknown } | undefined;
  #isDone: boolean = false;
  #refill: Promise<void> | undefined;
  #wake: (() => void) | undefined;

  /** @internal */
  constructor(context: BucketContext, options: ChangesOptions | undefined) {
    const store = (this.#store = context.store);
    try {
      store.checkOpen();
      const given = checkChangesOptions(options);
      this.#follows = checkBoolean('follow', given.follow, false);
      this.#signal = checkSignal(given.signal);
      this.#transcoder = checkTranscoder(given.transcoder, 'decode');
      const includeDrops = checkBoolean('includeDrops', given.includeDrops, false);
      const collection = (this.#collection = collectionOf(context, given.collection));
      const from = placeOf(store, given.since, collection);
      this.#reader = new FeedReader(store, {
        from,
        collection,
        includeDrops,
        follows: this.#follows,
        signal: this.#signal,
      });
      this.#cursors = new CursorWriter(store.follower, collection?.id, from);
      this.#passed = from.commit;
    } catch (error) {
      this.#badStart = { error };
    }
  }

  /**
   * The place after the last change yielded, and after any that have been passed over since. So it
   * moves on even when nothing matches `collection`.
   */
  get cursor(): string {
    if (this.#cursors === undefined) throw this.#badStart!.error;
    return this.#cursors.write(this.#passed, this.#reader.backfillCommit);
  }

  [Symbol.asyncIterator](): this {
    return this;
  }

  async next(): Promise<IteratorResult<Item, undefined>> {
    try {
      while (!this.#isDone) {
        this.#check();
        if (this.#taken < this.#items.length) {
          const pause = this.#store.runtime.pacer.pause();
          if (pause !== undefined) {
            await pause;
            continue;
          }
          const value = this.#take();
          if (value !== undefined) return { done: false, value };
        } else {
          await (this.#refill ??= this.#readMore().finally(() => (this.#refill = undefined)));
        }
      }
      return DONE;
    } catch (error) {
      // A feed that follows has no other end. One that does not must not pass for complete.
      const isEnd = this.#isDone || (this.#follows && error instanceof BucketClosedError);
      await this.return();
      if (isEnd) return DONE;
      throw this.#store.health.noteIfDamage(error);
    }
  }

  /** Ends the feed, even while `next` is waiting. */
  async return(): Promise<IteratorReturnResult<undefined>> {
    this.#isDone = true;
    this.#items = [];
    if (this.#badStart === undefined) this.#reader.release();
    this.#wake?.();
    return DONE;
  }

  readonly #check = (): void => {
    if (this.#badStart !== undefined) throw this.#badStart.error;
    this.#signal?.throwIfAborted();
    this.#store.checkOpen();
    // Work that was under way at `return()` stops here, and `next` then ends quietly.
    if (this.#isDone) throw new Error('the feed has ended');
  };

  #take(): Item | undefined {
    const item = this.#items[this.#taken++]!;
    const cursor = this.#cursors!.write(item.commit, this.#reader.backfillCommit);
    let change;
    if (item instanceof StoredRecord) {
      const { catalog } = this.#store;
      const collection = this.#collection
        ? catalog.stillThere(this.#collection)
        : catalog.byId(item.collectionId);
      change = collection && changeOf(item, collection, cursor, this.#transcoder);
    } else {
      change = dropChangeOf(item, cursor);
    }
    this.#passed = item.commit;
    return change as Item | undefined;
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
        await this.return();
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
    // Any timer keeps the process alive.
    const letProcessEnd = runtime.clock.after(TIMER_MS_MAX, wake);
    const stopListening = events.on(['synced', 'failed', 'closing'], wake);
    this.#signal?.addEventListener('abort', wake);
    await woken;
    // One sync wakes every follower.
    await runtime.pacer.waitInLine();
    letProcessEnd();
    stopListening();
    this.#signal?.removeEventListener('abort', wake);
  }
}

function collectionOf(
  context: BucketContext,
  given: Collection | string | undefined,
): KnownCollection | undefined {
  if (given === undefined) return undefined;
  const { catalog } = context.store;
  if (typeof given === 'string') {
    return catalog.resolve(new CollectionName(...checkCollectionPath('collection', given)));
  }
  const access = accessOf(given);
  if (access?.context === context) return catalog.resolve(access.collection);
  throw invalid('collection', "a collection of this bucket, or its 'scope.collection'", given);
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
