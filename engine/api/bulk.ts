/** Whole-store operations that the package's own commands need. They are not public. */
import { DocumentWrite } from '../store/document-write.js';
import { NO_ENTRY } from '../store/key-table.js';
import { checkNoRecommitIn, type CollectionFilter } from '../store/recommits.js';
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

/** Every document, vBucket by vBucket. One that is written meanwhile may or may not appear. */
export async function* storedDocuments(
  bucket: Bucket,
  isWanted: CollectionFilter = () => true,
): AsyncGenerator<StoredDocument> {
  const store = storeOf(bucket);
  const { state, loader, reader } = store;
  store.checkOpen();
  checkNoRecommitIn(store, isWanted);
  for (const vbucket of state.vbuckets) {
    store.checkOpen();
    await loader.load(vbucket);
    const table = vbucket.table!;
    for (let entry = table.next(NO_ENTRY); entry !== NO_ENTRY; entry = table.next(entry)) {
      const pause = state.runtime.pacer.pause();
      if (pause !== undefined) await pause;
      store.checkOpen();
      const collection = state.catalog.byId(table.collectionId(entry));
      if (collection === undefined || !isWanted(collection)) continue;
      if (!store.shows(vbucket, entry)) continue;
      const { body, xattrs, flags, expiry } = reader.read(vbucket, entry);
      yield {
        scope: collection.scope,
        collection: collection.name,
        key: table.key(entry),
        body: Buffer.from(body),
        xattrs: new Map([...xattrs].map(([name, text]) => [name, Buffer.from(text)])),
        flags,
        expiry,
      };
    }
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
  return context.store.write(
    new DocumentWrite(context.store, mutation, controls, context.mutationResult),
  );
}

/** Moves everything in the log into the segments, so that the next open has nothing to replay. */
export async function checkpoint(bucket: Bucket): Promise<void> {
  const store = storeOf(bucket);
  store.checkOpen();
  await store.finishBeforeClose(store.path.checkpoint());
}
