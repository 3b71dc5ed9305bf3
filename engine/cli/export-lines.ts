/** An open store as the lines of an export. export-line.ts and export-frame.ts describe them. */
import { documentsOf } from '../api/bulk.js';
import { storeOf } from '../api/bucket.js';
import { infoOf } from '../api/index-definitions.js';
import { CollectionNotFoundError, type Bucket } from '../index.js';
import { LiveCatalog, type Snapshot, type Store } from '../store/index.js';
import { formatCollectionPath, type CollectionPath } from './collection-path.js';
import { formatFrameLine } from './export-frame.js';
import { formatExportLine } from './export-line.js';

/** Yields the lines of one instant, each with its line feed. `only` leaves out every other collection. */
export async function* exportLines(bucket: Bucket, only?: CollectionPath): AsyncGenerator<string> {
  const snapshot = storeOf(bucket).snapshot();
  try {
    yield* linesOf(storeOf(bucket), snapshot, only);
  } finally {
    snapshot.close();
  }
}

async function* linesOf(
  store: Store,
  snapshot: Snapshot,
  only: CollectionPath | undefined,
): AsyncGenerator<string> {
  const isWanted = ({ scope, name }: CollectionPath): boolean =>
    only === undefined || (scope === only.scope && name === only.name);
  const declared = new LiveCatalog(snapshot.catalog).all().filter(isWanted);
  if (only !== undefined && declared.length === 0) {
    throw new CollectionNotFoundError(`there is no collection ${formatCollectionPath(only)}`);
  }

  yield formatFrameLine({ type: 'start', settings: store.settings() });
  for (const { name, collections } of only === undefined ? snapshot.catalog.scopes : []) {
    if (collections.length === 0) yield formatFrameLine({ type: 'scope', name });
  }
  for (const collection of declared) {
    const { maxExpiry, indexes } = collection;
    yield formatExportLine({ collection, maxExpiry, indexes: indexes.map(infoOf) });
  }
  let documents = 0;
  for await (const document of documentsOf(store, snapshot, isWanted)) {
    const collection = { scope: document.scope, name: document.collection };
    documents++;
    yield formatExportLine({ collection, document });
  }
  yield formatFrameLine({ type: 'end', documents });
}
