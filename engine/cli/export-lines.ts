/** An open store as the lines of an export. export-line.ts and export-frame.ts describe them. */
import { storedDocuments } from '../api/bulk.js';
import { storeOf } from '../api/bucket.js';
import { CollectionNotFoundError, type Bucket } from '../index.js';
import { formatCollectionPath, type CollectionPath } from './collection-path.js';
import { formatFrameLine } from './export-frame.js';
import { formatExportLine } from './export-line.js';

/** Yields one line at a time, with its line feed. `only` leaves out every other collection. */
export async function* exportLines(bucket: Bucket, only?: CollectionPath): AsyncGenerator<string> {
  const isWanted = ({ scope, name }: CollectionPath): boolean =>
    only === undefined || (scope === only.scope && name === only.name);
  const scopes = await bucket.collections().getAllScopes();
  const declarations = scopes
    .flatMap((scope) => scope.collections)
    .map(({ scopeName, name, maxExpiry }) => ({
      collection: { scope: scopeName, name },
      maxExpiry,
    }))
    .filter(({ collection }) => isWanted(collection));
  if (only !== undefined && declarations.length === 0) {
    throw new CollectionNotFoundError(`there is no collection ${formatCollectionPath(only)}`);
  }

  yield formatFrameLine({ type: 'start', settings: storeOf(bucket).settings() });
  for (const { name, collections } of only === undefined ? scopes : []) {
    if (collections.length === 0) yield formatFrameLine({ type: 'scope', name });
  }
  yield* declarations.map(formatExportLine);
  let documents = 0;
  for await (const document of storedDocuments(bucket, isWanted)) {
    const collection = { scope: document.scope, name: document.collection };
    documents++;
    yield formatExportLine({ collection, document });
  }
  yield formatFrameLine({ type: 'end', documents });
}
