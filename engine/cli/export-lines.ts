/** An open store as the lines of an export. export-line.ts describes each kind of line. */
import { storedDocuments } from '../api/bulk.js';
import { CollectionNotFoundError, type Bucket } from '../index.js';
import { formatCollectionPath, type CollectionPath } from './collection-path.js';
import { formatExportLine } from './export-line.js';

/** Yields one line at a time, with its line feed. `only` leaves out every other collection. */
export async function* exportLines(bucket: Bucket, only?: CollectionPath): AsyncGenerator<string> {
  const isWanted = ({ scope, name }: CollectionPath): boolean =>
    only === undefined || (scope === only.scope && name === only.name);
  const declarations = (await bucket.collections().getAllScopes())
    .flatMap((scope) => scope.collections)
    .map(({ scopeName, name, maxExpiry }) => ({
      collection: { scope: scopeName, name },
      maxExpiry,
    }))
    .filter(({ collection }) => isWanted(collection));
  if (only !== undefined && declarations.length === 0) {
    throw new CollectionNotFoundError(`there is no collection ${formatCollectionPath(only)}`);
  }

  yield* declarations.map(formatExportLine);
  for await (const document of storedDocuments(bucket)) {
    const collection = { scope: document.scope, name: document.collection };
    if (isWanted(collection)) yield formatExportLine({ collection, document });
  }
}
