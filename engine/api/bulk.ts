/** Whole-store operations that the package's own commands need. They are not public. */
import {
  type CollectionFilter,
  LiveCatalog,
  FoundRecord,
  type Snapshot,
  type Store,
} from '../store/index.js';
import type { Xattrs } from '../../format/value.js';
import { isJson } from '../subdoc/json-validator.js';
import { type Bucket, storeOf } from './bucket.js';
import { accessOf, type Collection } from './collection.js';
import type { MutationResult } from './results.js';

export interface StoredDocument {
  scope: string;
  collection: string;
  key: string;
  body: Buffer;
  xattrs: Xattrs;
  flags: number;
  /** Unix seconds, or 0 for never. */
  expiry: number;
}

/** Every document as it is now. */
export async function* storedDocuments(bucket: Bucket): AsyncGenerator<StoredDocument> {
  const snapshot = storeOf(bucket).snapshot();
  try {
    yield* documentsOf(storeOf(bucket), snapshot, () => true);
  } finally {
    snapshot.close();
  }
}

/** A snapshot's documents, in no particular order. */
export async function* documentsOf(
  store: Store,
  snapshot: Snapshot,
  isWanted: CollectionFilter,
): AsyncGenerator<StoredDocument> {
  const catalog = new LiveCatalog(snapshot.catalog);
  const walk = snapshot.iterate(catalog.all().filter(isWanted));
  for (let found = walk.next(); found !== undefined; found = walk.next()) {
    if (found instanceof FoundRecord) {
      const { key } = found;
      const { scope, name: collection } = catalog.byId(found.collectionId)!;
      yield snapshot.fetch(found, ({ body, xattrs, flags, expiry }) => ({
        scope,
        collection,
        key,
        body: Buffer.from(body),
        xattrs: new Map([...xattrs].map(([name, text]) => [name, Buffer.from(text)])),
        flags,
        expiry,
      }));
    }
    await (found instanceof FoundRecord ? store.runtime.pacer.pause() : found);
  }
}

/**
 * Writes a document exactly as given, in place of any under its key. The caller has checked the
 * xattrs' names and texts, and leaves them unchanged.
 */
export async function restoreDocument(
  collection: Collection,
  { key, body, xattrs, flags, expiry }: Omit<StoredDocument, 'scope' | 'collection'>,
): Promise<MutationResult> {
  const access = accessOf(collection)!;
  const { context } = access;
  const value = { body, flags, isJson: isJson(body) };
  const mutation = { ...access.target(key, 'either', undefined), value, expiry, xattrs };
  const controls = context.controls({ waitIfBusy: true });
  return context.store.writer.write(mutation, controls, context.mutationResult);
}

/** Moves everything in the log into the segments, so that the next open has nothing to replay. */
export async function checkpoint(bucket: Bucket): Promise<void> {
  const store = storeOf(bucket);
  store.checkOpen();
  await store.finishBeforeClose(store.checkpoint());
}
