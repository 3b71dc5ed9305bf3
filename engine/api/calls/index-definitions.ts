/** Creating, dropping and listing secondary indexes. */
import type { IndexDefinition } from '../../../format/manifest.js';
import { checkName, type IndexProgress } from '../../store/index.js';
import type { DocumentAccess } from '../document-access.js';

export function createIndex(
  access: DocumentAccess,
  signal: AbortSignal | undefined,
  definition: Omit<IndexDefinition, 'id'>,
  onProgress: ((progress: IndexProgress) => void) | undefined,
): Promise<void> {
  const { context, collection } = access;
  access.checkNotIsolated('createIndex');
  const controls = context.controls({});
  return context.store.indexes.create(collection, { definition, controls, signal, onProgress });
}

export function dropIndex(access: DocumentAccess, name: string): Promise<void> {
  const { context, collection } = access;
  access.checkNotIsolated('dropIndex');
  checkName('index', name);
  return context.store.indexes.drop(collection, name, context.controls({}));
}

export async function listIndexes({
  reader,
  collection,
  context: { store },
}: DocumentAccess): Promise<readonly IndexDefinition[]> {
  await store.runtime.pacer.pause();
  reader.checkOpen();
  return store.catalog.stillThere(reader.resolve(collection)).indexes;
}
