/** The change feed of an attached bucket. When the owner changes, it goes on from its cursor with the next. */
import { TimeoutError } from '../../format/errors.js';
import { BucketClosedError } from '../../format/storage-errors.js';
import type { FeedPage, FeedRequest, OpenFeed } from './calls/live-feed.js';
import { ON_BUCKET } from './calls/table.js';
import type { Change, DropChange } from './changes.js';
import type { Undecoded } from './deferral.js';
import type { Route } from './route.js';
import type { Transcoder } from './transcoders.js';
import { decodeLater } from './values.js';

const NAME_BYTES: number = 6;
const DONE: IteratorReturnResult<undefined> = { done: true, value: undefined };

export class PagedFeed {
  readonly #route: Route;
  readonly #request: FeedRequest;
  readonly #signal: AbortSignal | undefined;
  readonly #transcoder: Transcoder | undefined;
  /** Tells the owner which feed `cursor` is asking about. */
  readonly #name: number;
  #opening!: Promise<OpenFeed>;
  /** Undefined until an owner has said where the feed starts. */
  #cursor: string | undefined;
  #page: FeedPage | undefined;
  #taken: number = 0;
  #reading: Promise<void> | undefined;
  #wake: (() => void) | undefined;
  #isDone: boolean = false;

  constructor(
    route: Route,
    request: FeedRequest,
    signal: AbortSignal | undefined,
    transcoder: Transcoder | undefined,
  ) {
    this.#route = route;
    this.#request = request;
    this.#signal = signal;
    this.#transcoder = transcoder;
    this.#name = route.runtime.randomBytes(NAME_BYTES).readUIntLE(0, NAME_BYTES);
    // At once, so that `now` comes before this bucket's next write.
    this.#open();
  }

  get cursor(): string {
    if (this.#cursor === undefined) {
      this.#cursor = this.#route.callAndWait(ON_BUCKET.cursorAtStart, this.#request, this.#name);
      if (!this.#isDone) this.#open();
    }
    return this.#cursor;
  }

  async next(): Promise<IteratorResult<Change | DropChange, undefined>> {
    try {
      while (!this.#isDone) {
        this.#signal?.throwIfAborted();
        this.#route.checkOpen();
        const page = this.#page;
        const change = page?.changes[this.#taken];
        if (change !== undefined) return { done: false, value: this.#give(change) };
        this.#cursor = page?.cursor ?? this.#cursor;
        if (page?.isLast === true) this.end();
        else
          await (this.#reading ??= this.#readUnlessStopped().finally(
            () => (this.#reading = undefined),
          ));
      }
      return DONE;
    } catch (error) {
      // A feed that follows has no other end. One that does not must not pass for complete.
      const isEnd = this.#isDone || (this.#request.follows && error instanceof BucketClosedError);
      this.end();
      if (isEnd) return DONE;
      throw error;
    }
  }

  end(): void {
    this.#isDone = true;
    this.#page = undefined;
    this.#release();
    this.#wake?.();
  }

  #give(change: Change | DropChange): Change | DropChange {
    if (change.type === 'mutation')
      change.content = decodeLater(
        change.content as Undecoded,
        this.#transcoder,
        this.#route.folder,
      );
    this.#taken++;
    this.#cursor = change.cursor;
    return change;
  }

  #open(): void {
    if (this.#opening !== undefined) this.#release();
    const request = { ...this.#request, since: this.#cursor ?? this.#request.since };
    const opening = (this.#opening = (async () =>
      this.#route.call(ON_BUCKET.openFeed, request, this.#name))());
    opening.then(
      ({ feed, cursor }) => {
        this.#cursor ??= cursor;
        // The owner may be keeping files for a feed that nobody will ask again.
        this.#signal?.addEventListener('abort', feed.release);
      },
      // `next` meets it.
      () => undefined,
    );
  }

  async #readUnlessStopped(): Promise<void> {
    const signal = this.#signal;
    let wake!: () => void;
    try {
      await new Promise<void>((resolve, reject) => {
        this.#wake = wake = () => resolve();
        signal?.addEventListener('abort', wake);
        this.#read().then(resolve, reject);
      });
    } finally {
      signal?.removeEventListener('abort', wake);
    }
  }

  async #read(): Promise<void> {
    const opening = this.#opening;
    let feed: OpenFeed['feed'] | undefined;
    try {
      ({ feed } = await opening);
      if (this.#isDone || opening !== this.#opening) return;
      const page = await this.#route.call(ON_BUCKET.readFeed, feed);
      if (this.#isDone || opening !== this.#opening) return;
      this.#page = page;
      this.#taken = 0;
    } catch (error) {
      if (this.#isDone || opening !== this.#opening) return;
      // A feed that follows waits for an owner however long that takes.
      const waitsOn = this.#request.follows && error instanceof TimeoutError;
      if (!waitsOn && feed?.loss?.aborted !== true) throw error;
      this.#open();
    }
  }

  #release(): void {
    this.#opening.then(
      ({ feed }) => {
        this.#signal?.removeEventListener('abort', feed.release);
        feed.release();
      },
      () => undefined,
    );
  }
}
