/** The way from a bucket's handles to its store, which is in this thread or another's. It may change. */
import { basename } from 'node:path';
import type { Codebook } from '../../format/codec/codebook.js';
import { UnsupportedOperationError } from '../../format/errors.js';
import { BucketClosedError } from '../../format/storage-errors.js';
import type { Runtime } from '../runtime/runtime.js';
import { type CollectionName, type EncodedValue, shapedValue } from '../store/index.js';
import type { BucketContext } from './bucket-context.js';
import type { AnyCall, BucketCall, CollectionCall, Kept } from './calls/call.js';
import type { Isolation } from './calls/isolation.js';
import type { BucketStats } from './calls/whole-store.js';
import { DocumentAccess } from './document-access.js';
import { JSON_FLAGS, type Transcoder } from './transcoders.js';
import { checkTranscoder, encodeValue } from './values.js';
import type { CallOptions } from './options.js';
import { ON_BUCKET } from './calls/table.js';
import { type CollectionOptions, validated } from './collection-options.js';
import { about, failLater } from './failures.js';
import type { Subject } from './tracing.js';

/** An attached bucket's connection to whoever owns the folder. */
export interface OwnerLink {
  /** Rises with each message to the owner. */
  readonly sent: number;
  send(call: AnyCall, target: CollectionRoute | undefined, args: unknown[]): Promise<unknown>;
  /** Blocks the thread until the owner has answered, and throws if it does not do so soon. */
  sendAndWait(call: AnyCall, args: unknown[]): unknown;
  stats(vbuckets: boolean): BucketStats;
  /** The one that the owner has offered for the collection's documents, to spare it their encoding. */
  codebookOf(collection: CollectionName): Codebook | undefined;
  /** Finishes its calls. By then the route may have become the owner's. */
  close(): Promise<void>;
}

export class Route {
  readonly runtime: Runtime;
  readonly folder: string;
  readonly name: string;
  /** Set once this bucket has the store open itself, which it then does until it closes. */
  context: BucketContext | undefined;
  link: OwnerLink | undefined;
  onClosed: (() => void) | undefined;
  readonly #closing: AbortController = new AbortController();
  #isClosing: boolean = false;
  #closed: Promise<void> | undefined;

  constructor(runtime: Runtime, folder: string, context?: BucketContext) {
    this.runtime = runtime;
    this.folder = folder;
    this.name = basename(folder);
    this.context = context;
  }

  static to(context: BucketContext): Route {
    return new Route(context.store.runtime, context.store.folder, context);
  }

  /** Aborted by `close`. */
  get closing(): AbortSignal {
    return this.#closing.signal;
  }

  /** For what can only be done where the store is. */
  get ownContext(): BucketContext {
    if (this.context !== undefined) return this.context;
    throw new UnsupportedOperationError(
      `this needs the bucket that owns ${this.folder}, and was given one that is attached to it`,
    );
  }

  checkOpen(): void {
    if (this.#isClosing) throw this.#closedError();
  }

  /** It may throw as well as reject. */
  call<Args extends unknown[], Result>(
    call: BucketCall<Args, Result>,
    ...args: Args
  ): Result | Promise<Result> {
    this.checkOpen();
    const outcome =
      this.context === undefined
        ? (this.link!.send(call as unknown as AnyCall, undefined, args) as Promise<Result>)
        : call.run(this.context, ...args);
    return annotated(outcome);
  }

  /** For a call that gives its result at once. */
  callAndWait<Args extends unknown[], Result>(
    call: BucketCall<Args, Result>,
    ...args: Args
  ): Result {
    this.checkOpen();
    if (this.context !== undefined) return call.run(this.context, ...args) as Result;
    return this.link!.sendAndWait(call as unknown as AnyCall, args) as Result;
  }

  /** Resolves once the owner has seen all that was sent so far, or is known to have gone, or has timed out. */
  async catchUp(): Promise<void> {
    try {
      await this.call(ON_BUCKET.settings);
    } catch {
      // Then there is nothing left to wait for.
    }
  }

  close(): Promise<void> {
    return (this.#closed ??= this.#close());
  }

  async #close(): Promise<void> {
    this.#isClosing = true;
    this.#closing.abort(this.#closedError());
    try {
      if (this.context === undefined) await this.link!.close();
    } finally {
      await this.context?.close().finally(this.onClosed);
    }
  }

  #closedError(): BucketClosedError {
    return new BucketClosedError(`the bucket at ${this.folder} is closed`);
  }
}

/** The way to one collection, as it is now or as a snapshot or a transaction has it. */
export class CollectionRoute {
  readonly route: Route;
  readonly collection: CollectionName;
  readonly isolation: Kept<Isolation> | undefined;
  readonly options: CollectionOptions;
  /** How long an attached bucket's read waits for a silent owner. */
  timeoutMs: number | undefined;
  #access: DocumentAccess | undefined;

  constructor(
    route: Route,
    collection: CollectionName,
    isolation?: Kept<Isolation>,
    options: CollectionOptions = {},
  ) {
    this.options = options;
    this.route = route;
    this.collection = collection;
    this.isolation = isolation;
  }

  /** Undefined unless the documents are in this thread. */
  get access(): DocumentAccess | undefined {
    return (this.#access ??= this.#findAccess());
  }

  get subject(): Subject {
    return {
      folder: this.route.folder,
      collection: `${this.collection.scope}.${this.collection.name}`,
    };
  }

  /** The call's own, or else the handle's. */
  decoderOf({ transcoder }: { transcoder?: Transcoder }): Transcoder | undefined {
    return checkTranscoder(transcoder, 'decode') ?? this.options.transcoder;
  }

  /** The value to store, as `validated` gives it. */
  validated(key: string, value: unknown): [unknown] | Promise<[unknown]> {
    const { schema } = this.options;
    if (schema === undefined) return [value];
    try {
      return annotated(validated(schema, key, value), this.collection, key);
    } catch (error) {
      throw about(error, this.collection, key);
    }
  }

  /** For a write of which the caller never has the whole document. */
  checkHasNoSchema(call: string): void {
    if (this.options.schema === undefined) return;
    throw new UnsupportedOperationError(
      `${call} would get past the schema of this handle: use update, or a handle of the collection that has no schema`,
    );
  }

  /** For a read, whose options are not sent. */
  timed({ timeout }: CallOptions): CollectionRoute {
    if (timeout === undefined || this.access !== undefined) return this;
    return Object.assign(new CollectionRoute(this.route, this.collection, this.isolation), {
      timeoutMs: timeout,
    });
  }

  /** A transaction that began before `close` is finished. */
  checkOpen(): void {
    if (this.isolation?.kind !== 'transaction') this.route.checkOpen();
  }

  /** It may throw as well as reject. */
  call<Args extends unknown[], Result>(
    call: CollectionCall<Args, Result>,
    ...args: Args
  ): Result | Promise<Result> {
    this.checkOpen();
    const { access, collection } = this;
    const key = call.isKeyless ? undefined : args[0];
    try {
      const outcome =
        access === undefined
          ? (this.route.link!.send(call as unknown as AnyCall, this, args) as Promise<Result>)
          : call.run(access, ...args);
      const isAnnotated = call.failsLater && access !== undefined && this.isolation === undefined;
      return isAnnotated ? outcome : annotated(outcome, collection, key);
    } catch (error) {
      throw about(error, collection, key);
    }
  }

  /** For a write that stores the value as it is given. */
  encode(
    value: unknown,
    transcoder: Transcoder | undefined = this.options.transcoder,
  ): EncodedValue {
    const isObject =
      transcoder === undefined && typeof value === 'object' && !ArrayBuffer.isView(value);
    return (isObject && this.#shape(value)) || encodeValue(value, transcoder);
  }

  #shape(value: unknown): EncodedValue | undefined {
    const { access, collection } = this;
    if (access !== undefined) return access.writer.shape(collection, value, JSON_FLAGS);
    return shapedValue(this.route.link!.codebookOf(collection), value, JSON_FLAGS);
  }

  #findAccess(): DocumentAccess | undefined {
    const { route, collection, isolation } = this;
    if (route.context === undefined) return undefined;
    if (isolation === undefined) return new DocumentAccess(route.context, collection);
    const { value } = isolation;
    return value && new DocumentAccess(route.context, collection, value.reader, value.writer);
  }
}

/** If the outcome rejects, its error has the caller's stack, and names the document if there is one. */
function annotated<Result>(
  outcome: Result | Promise<Result>,
  collection?: CollectionName,
  key?: unknown,
): Result | Promise<Result> {
  return outcome instanceof Promise ? failingLater(outcome, collection, key) : outcome;
}

/** Apart from `annotated`, so that a call that is answered at once allocates nothing for the closure. */
function failingLater<Result>(
  call: Promise<Result>,
  collection: CollectionName | undefined,
  key: unknown,
): Promise<Result> {
  return call.catch((error) => failLater(error, collection, key));
}
