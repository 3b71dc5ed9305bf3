import { CollectionName, type EncodedValue, notFound, type Target } from '../store/index.js';
import { type CasInput, checkBoolean, checkCollectionPath, invalid } from './arguments.js';
import { BinaryCollection } from './binary-collection.js';
import type { Kept } from './calls/call.js';
import type { Isolation } from './calls/isolation.js';
import { ON_COLLECTION } from './calls/table.js';
import type { DocumentAccess } from './document-access.js';
import { CollectionRoute, type Route } from './route.js';
import { checkDocumentOptions, checkSubdocumentOptions } from './document-options.js';
import type {
  ExistsOptions,
  GetAndLockOptions,
  GetAndTouchOptions,
  GetOptions,
  InsertOptions,
  RemoveOptions,
  ReplaceOptions,
  TouchOptions,
  UnlockOptions,
  UpdateOptions,
  UpsertOptions,
} from './options.js';
import { getAndLock, getAndTouch, resultOf, update } from './read-and-change.js';
import {
  fromAllCopies,
  fromAnyCopy,
  type GetAllReplicasOptions,
  type GetAnyReplicaOptions,
  type GetReplicaResult,
  type LookupInAllReplicasOptions,
  type LookupInAnyReplicaOptions,
  type LookupInReplicaResult,
} from './replica-reads.js';
import type {
  AnyContent,
  ExistsResult,
  GetResult,
  MutationResult,
  UpdateResult,
} from './results.js';
import { LazyScan, type Scan, type ScanId, type ScanResult } from './scan.js';
import type { ScanType } from './scan-types.js';
import { CouchbaseList } from './structures/list.js';
import { CouchbaseMap } from './structures/map.js';
import { CouchbaseQueue } from './structures/queue.js';
import { CouchbaseSet } from './structures/set.js';
import {
  lookingUp,
  lookupIn,
  type LookupInOptions,
  type LookupInResult,
} from './subdoc/lookup-in.js';
import { mutateIn, type MutateInOptions, type MutateInResult } from './subdoc/mutate-in.js';
import { getProjected, type Projected, type Projecting } from './subdoc/projection.js';
import type { LookupInSpec, MutateInSpec } from './subdoc/specs.js';
import {
  createIndex,
  type CreateIndexOptions,
  type IndexInfo,
  infoOf,
} from './index-definitions.js';
import { Index } from './index-reads.js';
import { keyListing, type KeyScanOptions, type ScanOptions } from './key-scan.js';
import {
  count,
  type CountOptions,
  getMany,
  type GetManyOptions,
  removeAll,
  type RemoveAllOptions,
} from './many-documents.js';
import { checkCollectionOptions, type CollectionOptions } from './collection-options.js';
import { about } from './failures.js';
import { traceCalls } from './tracing.js';

/** Apart from GetOptions and RemoveOptions, so that code which passes those on gets a result. */
interface IfMissing {
  /** With false, a missing document gives undefined instead of a DocumentNotFoundError. */
  throwIfMissing?: boolean;
}

/** @internal Gives undefined for anything but a collection. */
export let routeOf: (collection: unknown) => CollectionRoute | undefined;

/** @internal For a collection of a bucket that owns its store. */
export function accessOf(collection: Collection): DocumentAccess {
  return routeOf(collection)!.access!;
}

/** The documents of one collection. Every call rejects rather than throws. `Input` is what its schema takes. */
export class Collection<Content = AnyContent, Input = Content> {
  readonly name: string;
  readonly #route: CollectionRoute;

  static {
    routeOf = (value) => (value instanceof Collection ? value.#route : undefined);
    traceCalls<Collection>('Collection', this.prototype, (handle) => handle.#route.subject, {
      get: 'key',
      exists: 'key',
      insert: 'key',
      upsert: 'key',
      replace: 'key',
      remove: 'key',
      update: 'key',
      touch: 'key',
      getAndTouch: 'key',
      getAndLock: 'key',
      unlock: 'key',
      lookupIn: 'key',
      mutateIn: 'key',
      getAnyReplica: 'key',
      getAllReplicas: 'key',
      lookupInAnyReplica: 'key',
      lookupInAllReplicas: 'key',
      getMany: true,
      count: true,
      removeAll: true,
      createIndex: true,
      dropIndex: true,
      listIndexes: true,
    });
  }

  /** @internal */
  constructor(route: CollectionRoute) {
    this.name = route.collection.name;
    this.#route = route;
  }

  get(
    key: string,
    options: GetOptions & Projecting & { throwIfMissing?: true },
  ): Promise<GetResult<Projected<Content>>>;
  get(
    key: string,
    options: GetOptions & Projecting & IfMissing,
  ): Promise<GetResult<Projected<Content>> | undefined>;
  get(key: string, options?: GetOptions & { throwIfMissing?: true }): Promise<GetResult<Content>>;
  get(key: string, options?: GetOptions & IfMissing): Promise<GetResult<Content> | undefined>;
  async get(key: string, options?: GetOptions & IfMissing): Promise<GetResult | undefined> {
    const given = checkDocumentOptions(options);
    const { transcoder = this.#route.options.transcoder, project } = given;
    const withExpiry = checkBoolean('withExpiry', given.withExpiry, false);
    const throwIfMissing = checkBoolean('throwIfMissing', given.throwIfMissing, true);
    const route = options === undefined ? this.#route : this.#route.timed(given);
    const found =
      project === undefined
        ? route.call(ON_COLLECTION.get, key, withExpiry, transcoder)
        : getProjected(route, key, project, withExpiry);
    if (!throwIfMissing) return found;
    // An `await` anywhere in this function would slow the reads that need none.
    return found instanceof Promise
      ? found.then((later) => present(later, route, key))
      : present(found, route, key);
  }

  /** The documents as they are at one instant, in the order of `keys`, with undefined for a missing one. */
  async getMany(
    keys: readonly string[],
    options?: GetManyOptions,
  ): Promise<(GetResult<Content> | undefined)[]> {
    return getMany(this.#route, keys, options);
  }

  /** The number of documents at one instant. */
  async count(options?: CountOptions): Promise<number> {
    return count(this.#route, options);
  }

  /** Decodes nothing, and leaves a large value unread. */
  async exists(key: string, options?: ExistsOptions): Promise<ExistsResult> {
    return this.#route.timed(checkDocumentOptions(options)).call(ON_COLLECTION.exists, key);
  }

  /** Creates the document, which must not exist. */
  insert(key: string, value: Input, options?: InsertOptions): Promise<MutationResult> {
    return this.#write(key, 'absent', true, value, options);
  }

  /** Creates the document or overwrites it. */
  upsert(key: string, value: Input, options?: UpsertOptions): Promise<MutationResult> {
    return this.#write(key, 'either', true, value, options);
  }

  /** Overwrites the document, which must exist. */
  replace(key: string, value: Input, options?: ReplaceOptions): Promise<MutationResult> {
    return this.#write(key, 'present', true, value, options);
  }

  remove(key: string, options?: RemoveOptions & { throwIfMissing?: true }): Promise<MutationResult>;
  remove(key: string, options?: RemoveOptions & IfMissing): Promise<MutationResult | undefined>;
  remove(key: string, options?: RemoveOptions & IfMissing): Promise<MutationResult | undefined> {
    return options?.throwIfMissing === undefined
      ? this.#write(key, 'present', false, undefined, options)
      : this.#removeUnlessMissing(key, options);
  }

  /** Removes every document, or those with a prefix, and gives their number. Only in a transaction is it all or nothing. */
  async removeAll(options?: RemoveAllOptions): Promise<number> {
    return removeAll(this.#route, options);
  }

  /**
   * Stores what `change` makes of the document's content, and keeps its expiry. `change` runs once,
   * and other writers of the key wait for it, so it must not write that key itself.
   */
  async update(
    key: string,
    change: (content: Content) => Input | Promise<Input>,
    options?: UpdateOptions<Content>,
  ): Promise<UpdateResult<Content>> {
    return update(this.#route, key, change, checkDocumentOptions(options));
  }

  /** Sets the expiry: seconds from now, a Date, or 0 for never. If that is no change, the CAS stays. */
  async touch(key: string, expiry: number | Date, options?: TouchOptions): Promise<MutationResult> {
    return this.#route.call(ON_COLLECTION.touch, key, expiry, checkDocumentOptions(options));
  }

  /** The new expiry stands even if the document cannot be decoded. */
  async getAndTouch(
    key: string,
    expiry: number | Date,
    options?: GetAndTouchOptions,
  ): Promise<GetResult<Content>> {
    return getAndTouch(this.#route, key, expiry, checkDocumentOptions(options));
  }

  /**
   * Locks the document for up to 30 seconds; 0 or more than that gives 15. Only a write or an
   * `unlock` with the result's CAS gets through, and ends the lock. Without a write, the document
   * then has its former CAS. A change to the time of day does not move the lock's end.
   */
  async getAndLock(
    key: string,
    seconds: number,
    options?: GetAndLockOptions,
  ): Promise<GetResult<Content>> {
    return getAndLock(this.#route, key, seconds, checkDocumentOptions(options));
  }

  async unlock(key: string, cas: CasInput, options?: UnlockOptions): Promise<void> {
    return this.#route.call(ON_COLLECTION.unlock, key, cas, checkDocumentOptions(options));
  }

  /** Reads up to 16 paths of one revision. A path that fails has its error in its own entry. */
  async lookupIn(
    key: string,
    specs: readonly LookupInSpec[],
    options?: LookupInOptions,
  ): Promise<LookupInResult> {
    return lookupIn(this.#route, key, specs, checkSubdocumentOptions(options));
  }

  /** Makes up to 16 changes in order, as one mutation. If one fails, nothing is written. */
  async mutateIn(
    key: string,
    specs: readonly MutateInSpec[],
    options?: MutateInOptions,
  ): Promise<MutateInResult> {
    return mutateIn(this.#route, key, specs, checkSubdocumentOptions(options));
  }

  /** The documents of a range, a prefix or a sample, or all, in the order of their keys' UTF-8 bytes. */
  scan(options?: KeyScanOptions & { idsOnly?: false }): Scan<ScanResult<Content>>;
  scan(options: KeyScanOptions & { idsOnly: true }): Scan<ScanId>;
  scan(type: ScanType, options?: ScanOptions & { idsOnly?: false }): Scan<ScanResult<Content>>;
  scan(type: ScanType, options: ScanOptions & { idsOnly: true }): Scan<ScanId>;
  scan(
    type?: ScanType | KeyScanOptions,
    options?: ScanOptions,
  ): Scan<ScanId & Partial<ScanResult<Content>>>;
  scan(type?: ScanType | KeyScanOptions, options?: ScanOptions): Scan<ScanId> {
    return new LazyScan('Collection.scan', this.#route, () =>
      keyListing(this.#route.route, type, options),
    );
  }

  index(name: string): Index<Content> {
    if (typeof name !== 'string') throw invalid('an index name', 'a string', name);
    return new Index(this.#route, name);
  }

  /** Builds an index while writes go on, and resolves once it can be used. The same call again does nothing. */
  async createIndex(name: string, options: CreateIndexOptions): Promise<void> {
    return createIndex(this.#route, name, options);
  }

  /** Its room on the disk comes back with later writes, or at once with `bucket.compact()`. */
  async dropIndex(name: string): Promise<void> {
    return this.#route.call(ON_COLLECTION.dropIndex, name);
  }

  async listIndexes(): Promise<IndexInfo[]> {
    return (await this.#route.call(ON_COLLECTION.listIndexes)).map(infoOf);
  }

  list<Item = AnyContent>(key: string): CouchbaseList<Item> {
    return new CouchbaseList(this.#route, key);
  }

  map<Value = AnyContent>(key: string): CouchbaseMap<Value> {
    return new CouchbaseMap(this.#route, key);
  }

  set<Item = AnyContent>(key: string): CouchbaseSet<Item> {
    return new CouchbaseSet(this.#route, key);
  }

  queue<Item = AnyContent>(key: string): CouchbaseQueue<Item> {
    return new CouchbaseQueue(this.#route, key);
  }

  /** Gives the active copy's document, or a replica's, perhaps older, if the active copy has none to give. */
  async getAnyReplica(
    key: string,
    options?: GetAnyReplicaOptions,
  ): Promise<GetReplicaResult<Content>> {
    const given = checkDocumentOptions(options);
    return fromAnyCopy(this.#route, key, given, (document) =>
      resultOf(document, this.#route.decoderOf(given)),
    );
  }

  /** Gives the document as each copy has it. Every copy must answer, unless `allowPartial`. */
  async getAllReplicas(
    key: string,
    options?: GetAllReplicasOptions,
  ): Promise<GetReplicaResult<Content>[]> {
    const given = checkDocumentOptions(options);
    return fromAllCopies(this.#route, key, given, (document) =>
      resultOf(document, this.#route.decoderOf(given)),
    );
  }

  async lookupInAnyReplica(
    key: string,
    specs: readonly LookupInSpec[],
    options?: LookupInAnyReplicaOptions,
  ): Promise<LookupInReplicaResult> {
    return fromAnyCopy(
      this.#route,
      key,
      checkSubdocumentOptions(options),
      lookingUp(this.#route, specs),
    );
  }

  async lookupInAllReplicas(
    key: string,
    specs: readonly LookupInSpec[],
    options?: LookupInAllReplicasOptions,
  ): Promise<LookupInReplicaResult[]> {
    return fromAllCopies(
      this.#route,
      key,
      checkSubdocumentOptions(options),
      lookingUp(this.#route, specs),
    );
  }

  binary(): BinaryCollection {
    return new BinaryCollection(this.#route);
  }

  async #removeUnlessMissing(
    key: string,
    options: RemoveOptions & IfMissing,
  ): Promise<MutationResult | undefined> {
    if (checkBoolean('throwIfMissing', options.throwIfMissing, true))
      return this.#write(key, 'present', false, undefined, options);
    return this.#route.call(ON_COLLECTION.removeIfPresent, key, checkDocumentOptions(options));
  }

  /** Not an async function, which would wrap the store's promise in a second one. */
  #write(
    key: string,
    requires: Target['requires'],
    hasValue: boolean,
    value: unknown,
    options: UpsertOptions | undefined,
  ): Promise<MutationResult> {
    try {
      const given = checkDocumentOptions(options);
      if (!hasValue) return this.#send(key, requires, undefined, given);
      if (this.#route.options.schema === undefined) return this.#store(key, requires, value, given);
      const checked = this.#route.validated(key, value);
      if (!(checked instanceof Promise)) return this.#store(key, requires, checked[0], given);
      return checked.then(([later]) => this.#store(key, requires, later, given));
    } catch (error) {
      return Promise.reject(about(error, this.#route.collection, key));
    }
  }

  #store(
    key: string,
    requires: Target['requires'],
    value: unknown,
    options: UpsertOptions,
  ): Promise<MutationResult> {
    return this.#send(key, requires, this.#route.encode(value, options.transcoder), options);
  }

  #send(
    key: string,
    requires: Target['requires'],
    value: EncodedValue | undefined,
    options: UpsertOptions,
  ): Promise<MutationResult> {
    return this.#route.call(
      ON_COLLECTION.write,
      key,
      requires,
      value,
      options,
    ) as Promise<MutationResult>;
  }
}

function present(result: GetResult | undefined, route: CollectionRoute, key: string): GetResult {
  if (result === undefined) throw about(notFound(key), route.collection, key);
  return result;
}

/** @internal With `isolation`, the collection is as a snapshot or a transaction has it. */
export function collectionAt(
  route: Route,
  [scope, name]: readonly [string, string],
  options: CollectionOptions | undefined,
  isolation?: Kept<Isolation>,
): Collection {
  const checked = checkCollectionOptions(options);
  return new Collection(
    new CollectionRoute(route, new CollectionName(scope, name), isolation, checked),
  );
}

/** @internal A handle brings its schema and its transcoder with it. */
export function isolatedCollection(
  route: Route,
  collection: unknown,
  options: CollectionOptions | undefined,
  isolation: Kept<Isolation>,
): Collection {
  if (typeof collection === 'string')
    return collectionAt(
      route,
      checkCollectionPath('the collection', collection),
      options,
      isolation,
    );
  const own = routeOf(collection);
  if (own?.route !== route)
    throw invalid('the collection', 'one of this bucket, or its name', collection);
  if (options !== undefined)
    throw invalid('the options', 'left out for a handle, which has its own', options);
  return new Collection(new CollectionRoute(route, own.collection, isolation, own.options));
}
