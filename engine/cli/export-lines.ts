/** An open store as the lines of an export. export-line.ts and export-frame.ts describe them. */
import { contentsOf, type StoreContents } from '../api/bulk.js';
import { infoOf } from '../api/index-definitions.js';
import { CollectionNotFoundError, type Bucket } from '../index.js';
import { LiveCatalog } from '../store/index.js';
import { formatCollectionPath, type CollectionPath } from './collection-path.js';
import { formatFrameLine } from './export-frame.js';
import { formatExportLine } from './export-line.js';

/** Yields the lines of one instant, each with its line feed. `only` leaves out every other collection. */
export async function* exportLines(bucket: Bucket, only?: CollectionPath): AsyncGenerator<string> {
  const contents = await contentsOf(bucket, only);
  try {
    yield* linesOf(contents, only);
  } finally {
    contents.close();
  }
}

async function* linesOf(
  contents: StoreContents,
  only: CollectionPath | undefined,
): AsyncGenerator<string> {
  const isWanted = ({ scope, name }: CollectionPath): boolean =>
    only === undefined || (scope === only.scope && name === only.name);
  const declared = new LiveCatalog(contents.catalog).all().filter(isWanted);
  if (only !== undefined && declared.length === 0) {
    throw new CollectionNotFoundError(`there is no collection ${formatCollectionPath(only)}`);
  }

  yield formatFrameLine({ type: 'start', settings: contents.settings });
  for (const { name, collections } of only === undefined ? contents.catalog.scopes : []) {
    if (collections.length === 0) yield formatFrameLine({ type: 'scope', name });
  }
  for (const collection of declared) {
    const { maxExpiry, indexes } = collection;
    yield formatExportLine({ collection, maxExpiry, indexes: indexes.map(infoOf) });
  }
  let documents = 0;
  for await (const document of contents.documents) {
    const collection = { scope: document.scope, name: document.collection };
    documents++;
    yield formatExportLine({ collection, document });
  }
  yield formatFrameLine({ type: 'end', documents });
}
