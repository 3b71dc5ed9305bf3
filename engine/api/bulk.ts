/** Whole-store operations that the package's own commands need. They are not public. */
import type { Catalog, Settings } from '../../format/manifest.js';
import type { Xattrs } from '../../format/value.js';
import { LiveCatalog } from '../store/index.js';
import { isJson } from '../subdoc/json-validator.js';
import { type Bucket, bucketRouteOf } from './bucket.js';
import { ON_BUCKET, ON_COLLECTION } from './calls/table.js';
import { type Collection, routeOf } from './collection.js';
import type { MutationResult } from './results.js';
import { AS_BYTES, decodeLater } from './values.js';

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

/** A store at one instant. The caller must close it. */
export interface StoreContents {
  settings: Settings;
  catalog: Catalog;
  /** In no particular order. */
  documents: AsyncGenerator<StoredDocument>;
  close(): void;
}

/** `only` leaves out the documents of every other collection. */
export async function contentsOf(
  bucket: Bucket,
  only?: { scope: string; name: string },
): Promise<StoreContents> {
  const route = bucketRouteOf(bucket);
  const { settings, catalog, documents: kept } = await route.call(ON_BUCKET.openContents, only);
  const known = new LiveCatalog(catalog);
  async function* documents(): AsyncGenerator<StoredDocument> {
    for (;;) {
      const rows = await route.call(ON_BUCKET.readContents, kept);
      if (rows.length === 0) return;
      for (const { collectionId, key, content, xattrs, expiry } of rows) {
        const { scope, name: collection } = known.byId(collectionId)!;
        const body = decodeLater(content, AS_BYTES, route.folder) as Buffer;
        yield { scope, collection, key, body, xattrs, flags: content.flags, expiry };
      }
    }
  }
  return { settings, catalog, documents: documents(), close: kept.release };
}

/** Every document as it is now. */
export async function* storedDocuments(bucket: Bucket): AsyncGenerator<StoredDocument> {
  const contents = await contentsOf(bucket);
  try {
    yield* contents.documents;
  } finally {
    contents.close();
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
  const value = { body, flags, isJson: isJson(body) };
  return routeOf(collection)!.call(ON_COLLECTION.restore, key, value, xattrs, expiry);
}

/** Moves everything in the log into the segments, so that the next open has nothing to replay. */
export async function checkpoint(bucket: Bucket): Promise<void> {
  return bucketRouteOf(bucket).call(ON_BUCKET.checkpoint);
}

export async function settingsOf(bucket: Bucket): Promise<Settings> {
  return bucketRouteOf(bucket).call(ON_BUCKET.settings);
}

export async function catalogOf(bucket: Bucket): Promise<LiveCatalog> {
  return new LiveCatalog(await bucketRouteOf(bucket).call(ON_BUCKET.readCatalog));
}
