/** What a collection's read calls are built on. The store as it is now, a snapshot and a transaction each are one. */
import type { TupleCoder } from '../../../format/order/index-entry.js';
import type { CollectionName, KnownCollection } from '../catalog/catalog.js';
import type { VBucketInfo } from '../keys/vbucket.js';
import type { KeyRange, KeyStream } from '../order/key-cursor.js';
import { type DocumentView, viewOf } from './document-view.js';
import type { FoundRecord, Later } from './found-record.js';
import type { StoredRecord } from './stored-record.js';

export type CollectionFilter = (collection: KnownCollection) => boolean;

/** A key that no reader may pass until its write has been committed again. */
export interface Recommit {
  key: string;
  collectionId: number;
  isWaiting(): boolean;
}

/** A range of a collection's keys, or of the entries of one of its indexes. */
export interface Traversal {
  collectionId: number;
  space: number;
  /** Undefined for keys. */
  coder: TupleCoder | undefined;
  range: KeyRange;
  reverse: boolean;
  idsOnly: boolean;
}

export abstract class Reader {
  protected readonly vbuckets: readonly VBucketInfo[];

  constructor(vbuckets: readonly VBucketInfo[]) {
    this.vbuckets = vbuckets;
  }

  /** Throws if nothing more can be read. */
  abstract checkOpen(): void;

  abstract resolve(collection: CollectionName): KnownCollection;

  /** Like `get`, but it leaves a large value unread. The record is good only until `inspect` returns. */
  abstract head<Result>(
    collection: CollectionName,
    key: string,
    inspect: (found: FoundRecord | undefined) => Later<Result>,
  ): Later<Result>;

  /** Reads the value of a record that is usable. The record is good only until `use` returns. */
  abstract fetch<Result>(
    found: FoundRecord,
    use: (record: StoredRecord, cas: string) => Result,
  ): Later<Result>;

  /** The CAS to show for a document. */
  abstract casOf(found: FoundRecord): string;

  /** Gives every key or entry that this reader has a document for, and perhaps others, which `find` tells. */
  abstract keys(traversal: Traversal): KeyStream;

  /** Looks up the key at `bytes[at]`, for a scan. What a promise gives must be checked for `isUsable`. */
  abstract find(
    collection: KnownCollection,
    bytes: Buffer,
    at: number,
    length: number,
    idsOnly: boolean,
  ): Later<FoundRecord | undefined>;

  /** If false, whatever `keys` gives for this key is true of its document, unless that has expired. */
  abstract isOverlaid(collectionId: number, bytes: Buffer, at: number, length: number): boolean;

  abstract recommitsIn(isWanted: CollectionFilter): Recommit[];

  /** Looks for the tombstone of a key under which `get` has just found no document. */
  protected abstract getDeleted<Result>(
    collection: CollectionName,
    key: string,
    inspect: (document: DocumentView | undefined) => Result,
  ): Promise<Result>;

  /** Gives `use` the document's record, with its value, and the CAS to show for it. Or no record. */
  get<Result>(
    collection: CollectionName,
    key: string,
    use: (record: StoredRecord | undefined, cas: string) => Later<Result>,
  ): Later<Result> {
    return this.head(collection, key, (found) =>
      found === undefined ? use(undefined, '') : (this.fetch(found, use) as Later<Result>),
    );
  }

  /** Like `get`, with all of the document's metadata. With `accessDeleted`, a tombstone will do. */
  document<Result>(
    collection: CollectionName,
    key: string,
    accessDeleted: boolean,
    inspect: (document: DocumentView | undefined) => Result,
  ): Later<Result> {
    return this.get(collection, key, (record, cas) => {
      if (record === undefined)
        return accessDeleted ? this.getDeleted(collection, key, inspect) : inspect(undefined);
      const document = viewOf(record, this.vbuckets[record.vbucket]!);
      document.cas = cas;
      return inspect(document);
    });
  }
}
