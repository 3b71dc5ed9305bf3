/** Whole-store operations that the package's own commands need. They are not public. */
import { NO_ENTRY } from '../store/key-table.js';
import { type Bucket, storeOf } from './bucket.js';

export interface StoredDocument {
  scope: string;
  collection: string;
  key: string;
  body: Buffer;
  flags: number;
  /** Unix seconds, or 0 for never. */
  expiry: number;
}

/** Every document, vBucket by vBucket. One that is written meanwhile may or may not appear. */
export async function* storedDocuments(bucket: Bucket): AsyncGenerator<StoredDocument> {
  const store = storeOf(bucket);
  const { state, loader, reader } = store;
  for (const vbucket of state.vbuckets) {
    store.checkOpen();
    await loader.load(vbucket);
    const table = vbucket.table!;
    for (let entry = table.next(NO_ENTRY); entry !== NO_ENTRY; entry = table.next(entry)) {
      const pause = state.runtime.pacer.pause();
      if (pause !== undefined) await pause;
      store.checkOpen();
      const collection = state.catalog.byId(table.collectionId(entry));
      if (collection === undefined || !table.isVisible(entry, state.nowSeconds)) continue;
      const { bytes, valueStart, end, flags, expiry } = reader.read(vbucket, entry);
      const body = Buffer.from(bytes.subarray(valueStart, end));
      yield {
        scope: collection.scope,
        collection: collection.name,
        key: table.key(entry),
        body,
        flags,
        expiry,
      };
    }
  }
}

/** Moves everything in the log into the segments, so that the next open has nothing to replay. */
export async function checkpoint(bucket: Bucket): Promise<void> {
  const store = storeOf(bucket);
  store.checkOpen();
  await store.finishBeforeClose(store.path.checkpoint());
}
