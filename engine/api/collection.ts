import { formatCas } from '../../format/cas.js';
import { CollectionName } from '../store/catalog.js';
import { DocumentWrite, type Mutation, notFound } from '../store/document-write.js';
import { NO_ENTRY } from '../store/key-table.js';
import { checkCas, checkExpiry, checkOptions } from './arguments.js';
import type { BucketContext } from './bucket-context.js';
import type {
  ExistsOptions,
  GetOptions,
  InsertOptions,
  RemoveOptions,
  ReplaceOptions,
  UpsertOptions,
} from './options.js';
import type { AnyContent, ExistsResult, GetResult, MutationResult } from './results.js';
import { decodeValue, encodeValue } from './values.js';

/** The documents of one collection. Every call rejects rather than throws. */
export class Collection<Content = AnyContent> {
  readonly name: string;
  readonly #context: BucketContext;
  readonly #collection: CollectionName;

  /** @internal */
  constructor(context: BucketContext, scope: string, name: string) {
    this.name = name;
    this.#context = context;
    this.#collection = new CollectionName(scope, name);
  }

  async get(key: string, options?: GetOptions): Promise<GetResult<Content>> {
    const { transcoder, withExpiry } = checkOptions(options);
    const { store } = this.#context;
    return store.read(this.#collection, key, (vbucket, entry) => {
      if (entry === NO_ENTRY) throw notFound(key);
      return store.reader.fetch(vbucket, entry, (record) => {
        const result: GetResult = {
          content: undefined,
          cas: formatCas(record.casSeconds, record.casNanos),
          rev: record.rev,
          seqno: record.seqno,
          flags: record.flags,
          datatype: record.datatype,
        };
        if (withExpiry) result.expiryTime = record.expiry;
        // Last, since a transcoder may read another document into the same record.
        result.content = decodeValue(record, transcoder);
        return result;
      });
    });
  }

  /** Answers from memory, without reading the value. */
  async exists(key: string, options?: ExistsOptions): Promise<ExistsResult> {
    checkOptions(options);
    return this.#context.store.read(this.#collection, key, (vbucket, entry) => ({
      exists: entry !== NO_ENTRY,
      cas: entry === NO_ENTRY ? undefined : vbucket.table!.cas(entry),
    }));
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

  remove(key: string, options?: RemoveOptions): Promise<MutationResult> {
    return this.#write(key, 'present', false, undefined, options);
  }

  /** Not an async function, which would wrap the store's promise in a second one. */
  #write(
    key: string,
    requires: Mutation['requires'],
    hasValue: boolean,
    value: unknown,
    options: UpsertOptions | undefined,
  ): Promise<MutationResult> {
    try {
      const context = this.#context;
      const { store } = context;
      const given = checkOptions(options);
      const mutation: Mutation = {
        collection: this.#collection,
        key,
        requires,
        cas: checkCas(given.cas),
        value: hasValue ? encodeValue(value, given.transcoder) : undefined,
        expiry: checkExpiry(given.expiry, store.state.nowSeconds),
      };
      return store.write(
        new DocumentWrite(store, mutation, context.controls(given), context.mutationResult),
      );
    } catch (error) {
      return Promise.reject(error);
    }
  }
}
