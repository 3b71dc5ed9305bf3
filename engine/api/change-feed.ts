import { checkBoolean, checkCollectionPath, checkSignal, invalid } from './arguments.js';
import { type FeedRequest, LiveFeed } from './calls/live-feed.js';
import type { Change } from './changes.js';
import { type Collection, routeOf } from './collection.js';
import {
  CALL_OPTION_NAMES,
  type NamesOf,
  type OptionsCheck,
  optionsCheck,
} from './option-names.js';
import { PagedFeed } from './paged-feed.js';
import type { AnyContent } from './results.js';
import type { Route } from './route.js';
import type { Transcoder } from './transcoders.js';
import { checkTranscoder } from './values.js';

export interface ChangesOptions<Content = AnyContent> {
  /** A cursor to go on from, or `'now'` to skip history. Default the beginning. */
  since?: string;
  /** Wait for more, instead of ending with what was written before the first change was asked for. */
  follow?: boolean;
  /** Only this one's changes: a collection, `'scope.collection'`, or a name in the default scope. */
  collection?: Collection<Content, never> | string;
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

/**
 * A bucket's persisted changes, in the order in which they were written. It is iterated once.
 *
 * It takes about 8 MiB of buffers while it catches up, and from the beginning it also loads every
 * vBucket's key lookup. If a replicated write waits to be committed again, the first read throws
 * DurableWriteReCommitInProgressError, or with `follow` waits for the commit.
 */
export class ChangeFeed<Item = Change> implements AsyncIterableIterator<Item> {
  readonly #feed: LiveFeed | PagedFeed | undefined;
  readonly #badStart: unknown;
  #isOver: boolean = false;

  /** @internal */
  constructor(route: Route, options: ChangesOptions | undefined) {
    try {
      route.checkOpen();
      const given = checkChangesOptions(options);
      const request: FeedRequest = {
        since: given.since,
        follows: checkBoolean('follow', given.follow, false),
        includeDrops: checkBoolean('includeDrops', given.includeDrops, false),
        collection: pathOf(route, given.collection),
      };
      const signal = checkSignal(given.signal);
      const transcoder =
        checkTranscoder(given.transcoder, 'decode') ??
        routeOf(given.collection)?.options.transcoder;
      this.#feed =
        route.context === undefined
          ? new PagedFeed(route, request, signal, transcoder)
          : new LiveFeed(route.context.store, request, signal, transcoder);
    } catch (error) {
      this.#badStart = error;
    }
  }

  /**
   * The place after the last change yielded, and after any that have been passed over since. So it
   * moves on even when nothing matches `collection`.
   */
  get cursor(): string {
    if (this.#feed === undefined) throw this.#badStart;
    return this.#feed.cursor;
  }

  [Symbol.asyncIterator](): this {
    return this;
  }

  next(): Promise<IteratorResult<Item, undefined>> {
    if (this.#feed !== undefined)
      return this.#feed.next() as Promise<IteratorResult<Item, undefined>>;
    if (this.#isOver) return Promise.resolve(DONE);
    this.#isOver = true;
    return Promise.reject(this.#badStart);
  }

  /** Ends the feed, even while `next` is waiting. */
  async return(): Promise<IteratorReturnResult<undefined>> {
    this.#isOver = true;
    this.#feed?.end();
    return DONE;
  }

  async [Symbol.asyncDispose](): Promise<void> {
    await this.return();
  }
}

function pathOf(route: Route, given: Collection | string | undefined): FeedRequest['collection'] {
  if (given === undefined) return undefined;
  if (typeof given === 'string') return checkCollectionPath('collection', given);
  const own = routeOf(given);
  if (own?.route === route) return [own.collection.scope, own.collection.name];
  throw invalid('collection', "a collection of this bucket, or its 'scope.collection'", given);
}
