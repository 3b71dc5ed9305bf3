import { DocumentNotFoundError } from '../../format/errors.js';
import {
  CollectionName,
  DurabilityLevel,
  notFound,
  type Target,
  type Reader,
  type Writer,
} from '../store/index.js';
import { type CasInput, checkBoolean, checkCollectionPath, invalid } from './arguments.js';
import { BinaryCollection } from './binary-collection.js';
import type { BucketContext } from './bucket-context.js';
import { DocumentAccess } from './document-access.js';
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
import {
  readResultOf,
  getAndLock,
  getAndTouch,
  resultOf,
  touch,
  unlock,
  update,
} from './read-and-change.js';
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
  dropIndex,
  type IndexInfo,
  listIndexes,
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

/** Apart from GetOptions and RemoveOptions, so that code which passes those on gets a result. */
interface IfMissing {
  /** With false, a missing document gives undefined instead of a DocumentNotFoundError. */
  throwIfMissing?: boolean;
}

/** @internal Gives undefined for anything but a collection. */
export let accessOf: (collection: unknown) => DocumentAccess | undefined;

/** The documents of one collection. Every call rejects rather than throws. */
export class Collection<Content = AnyContent> {
  readonly name: string;
  readonly #access: DocumentAccess;

  static {
    accessOf = (value) => (value instanceof Collection ? value.#access : undefined);
  }

  /** @internal */
  constructor(access: DocumentAccess) {
    this.name = access.collection.name;
    this.#access = access;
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
    const { transcoder, project } = given;
    const withExpiry = checkBoolean('withExpiry', given.withExpiry, false);
    const throwIfMissing = checkBoolean('throwIfMissing', given.throwIfMissing, true);
    if (project !== undefined) {
      return getProjected(this.#access, key, project, { withExpiry, throwIfMissing });
    }
    const { reader, collection } = this.#access;
    return reader.get(collection, key, (record, cas) => {
      if (record !== undefined) return readResultOf(record, cas, transcoder, withExpiry);
      if (throwIfMissing) throw notFound(key);
      return undefined;
    });
  }

  /** The documents as they are at one instant, in the order of `keys`, with undefined for a missing one. */
  async getMany(
    keys: readonly string[],
    options?: GetManyOptions,
  ): Promise<(GetResult<Content> | undefined)[]> {
    return getMany(this.#access, keys, options);
  }

  /** The number of documents at one instant. */
  async count(options?: CountOptions): Promise<number> {
    return count(this.#access, options);
  }

  /** Decodes nothing, and leaves a large value unread. */
  async exists(key: string, options?: ExistsOptions): Promise<ExistsResult> {
    checkDocumentOptions(options);
    const { reader, collection } = this.#access;
    return reader.head(collection, key, (found) =>
      found === undefined
        ? { exists: false, cas: undefined }
        : { exists: true, cas: reader.casOf(found) },
    );
  }

  /** Creates the document, which must not exist. */
  insert(key: string, value: Content, options?: InsertOptions): Promise<MutationResult> {
    return this.#write(key, 'absent', true, value, options);
  }

  /** Creates the document or overwrites it. */
  upsert(key: string, value: Content, options?: UpsertOptions): Promise<MutationResult> {
    return this.#write(key, 'either', true, value, options);
  }

  /** Overwrites the document, which must exist. */
  replace(key: string, value: Content, options?: ReplaceOptions): Promise<MutationResult> {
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
    return removeAll(this.#access, options);
  }

  /**
   * Stores what `change` makes of the document's content, and keeps its expiry. `change` runs once,
   * and other writers of the key wait for it, so it must not write that key itself.
   */
  async update(
    key: string,
    change: (content: Content) => Content | Promise<Content>,
    options?: UpdateOptions<Content>,
  ): Promise<UpdateResult<Content>> {
    return update(this.#access, key, change, checkDocumentOptions(options));
  }

  /** Sets the expiry: seconds from now, a Date, or 0 for never. */
  async touch(key: string, expiry: number | Date, options?: TouchOptions): Promise<MutationResult> {
    return touch(this.#access, key, expiry, checkDocumentOptions(options));
  }

  async getAndTouch(
    key: string,
    expiry: number | Date,
    options?: GetAndTouchOptions,
  ): Promise<GetResult<Content>> {
    return getAndTouch(this.#access, key, expiry, checkDocumentOptions(options));
  }

  /**
   * Locks the document for up to 30 seconds; 0 or more than that gives 15. Only a write or an
   * `unlock` with the result's CAS gets through, and ends the lock.
   */
  async getAndLock(
    key: string,
    seconds: number,
    options?: GetAndLockOptions,
  ): Promise<GetResult<Content>> {
    return getAndLock(this.#access, key, seconds, checkDocumentOptions(options));
  }

  async unlock(key: string, cas: CasInput, options?: UnlockOptions): Promise<void> {
    return unlock(this.#access, key, cas, checkDocumentOptions(options));
  }

  /** Reads up to 16 paths of one revision. A path that fails has its error in its own entry. */
  async lookupIn(
    key: string,
    specs: readonly LookupInSpec[],
    options?: LookupInOptions,
  ): Promise<LookupInResult> {
    return lookupIn(this.#access, key, specs, checkSubdocumentOptions(options));
  }

  /** Makes up to 16 changes in order, as one mutation. If one fails, nothing is written. */
  async mutateIn(
    key: string,
    specs: readonly MutateInSpec[],
    options?: MutateInOptions,
  ): Promise<MutateInResult> {
    return mutateIn(this.#access, key, specs, checkSubdocumentOptions(options));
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
    return new LazyScan(this.#access, () => keyListing(this.#access, type, options));
  }

  index(name: string): Index<Content> {
    if (typeof name !== 'string') throw invalid('an index name', 'a string', name);
    return new Index(this.#access, name);
  }

  /** Builds an index while writes go on, and resolves once it can be used. The same call again does nothing. */
  async createIndex(name: string, options: CreateIndexOptions): Promise<void> {
    return createIndex(this.#access, name, options);
  }

  async dropIndex(name: string): Promise<void> {
    return dropIndex(this.#access, name);
  }

  async listIndexes(): Promise<IndexInfo[]> {
    await this.#access.context.store.runtime.pacer.pause();
    return listIndexes(this.#access);
  }

  list<Item = AnyContent>(key: string): CouchbaseList<Item> {
    return new CouchbaseList(this.#access, key);
  }

  map<Value = AnyContent>(key: string): CouchbaseMap<Value> {
    return new CouchbaseMap(this.#access, key);
  }

  set<Item = AnyContent>(key: string): CouchbaseSet<Item> {
    return new CouchbaseSet(this.#access, key);
  }

  queue<Item = AnyContent>(key: string): CouchbaseQueue<Item> {
    return new CouchbaseQueue(this.#access, key);
  }

  /** Gives the active copy's document, or a replica's, perhaps older, if the active copy has none to give. */
  async getAnyReplica(
    key: string,
    options?: GetAnyReplicaOptions,
  ): Promise<GetReplicaResult<Content>> {
    const given = checkDocumentOptions(options);
    return fromAnyCopy(this.#access, key, given, (document) =>
      resultOf(document, given.transcoder),
    );
  }

  /** Gives the document as each copy has it. Every copy must answer, unless `allowPartial`. */
  async getAllReplicas(
    key: string,
    options?: GetAllReplicasOptions,
  ): Promise<GetReplicaResult<Content>[]> {
    const given = checkDocumentOptions(options);
    return fromAllCopies(this.#access, key, given, (document) =>
      resultOf(document, given.transcoder),
    );
  }

  async lookupInAnyReplica(
    key: string,
    specs: readonly LookupInSpec[],
    options?: LookupInAnyReplicaOptions,
  ): Promise<LookupInReplicaResult> {
    return fromAnyCopy(
      this.#access,
      key,
      checkSubdocumentOptions(options),
      lookingUp(this.#access, specs),
    );
  }

  async lookupInAllReplicas(
    key: string,
    specs: readonly LookupInSpec[],
    options?: LookupInAllReplicasOptions,
  ): Promise<LookupInReplicaResult[]> {
    return fromAllCopies(
      this.#access,
      key,
      checkSubdocumentOptions(options),
      lookingUp(this.#access, specs),
    );
  }

  binary(): BinaryCollection {
    return new BinaryCollection(this.#access);
  }

  async #removeUnlessMissing(
    key: string,
    options: RemoveOptions & IfMissing,
  ): Promise<MutationResult | undefined> {
    const throwIfMissing = checkBoolean('throwIfMissing', options.throwIfMissing, true);
    const { context } = this.#access;
    const removal = this.#write(key, 'present', false, undefined, options).catch(async (error) => {
      if (throwIfMissing || !(error instanceof DocumentNotFoundError)) throw error;
      // The document may be missing through an earlier removal that a power cut could still undo.
      const isDurable =
        context.controls(options).level >= DurabilityLevel.MajorityAndPersistOnMaster;
      if (isDurable && !this.#access.isIsolated) {
        await context.store.persisted();
      }
      return undefined;
    });
    return context.store.finishBeforeClose(removal);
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
      const { context, writer } = this.#access;
      const given = checkDocumentOptions(options);
      const encoded = hasValue ? this.#access.encode(value, given.transcoder) : undefined;
      const mutation = this.#access.mutation(key, requires, encoded, given);
      return writer.write(mutation, context.controls(given), context.mutationResult);
    } catch (error) {
      return Promise.reject(error);
    }
  }
}

/** @internal The same collection, as a snapshot or a transaction has it. */
export function isolatedCollection<Content>(
  context: BucketContext,
  collection: Collection<Content> | string,
  reader: Reader,
  writer: Writer,
): Collection<Content> {
  if (typeof collection === 'string') {
    const name = new CollectionName(...checkCollectionPath('the collection', collection));
    return new Collection(new DocumentAccess(context, name, reader, writer));
  }
  const access = accessOf(collection);
  if (access?.context !== context)
    throw invalid('the collection', 'one of this bucket, or its name', collection);
  return new Collection(new DocumentAccess(context, access.collection, reader, writer));
}
