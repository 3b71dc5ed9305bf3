/** Scopes, collections and settings. */
import type { Catalog, Settings } from '../../../format/manifest.js';
import {
  createCollection,
  createScope,
  dropCollection,
  dropScope,
  ensureCollection,
  findCollection,
  settingsEdit,
} from '../../store/index.js';
import type { BucketContext } from '../bucket-context.js';

export type CatalogEdit =
  | { op: 'createScope' | 'dropScope'; scope: string }
  | { op: 'createCollection'; scope: string; name: string; maxExpiry: number }
  | { op: 'updateCollection'; scope: string; name: string; maxExpiry: number | undefined }
  | { op: 'dropCollection'; scope: string; name: string };

export type CollectionPaths = readonly (readonly [scope: string, name: string])[];

export function applyEdit(draft: Catalog, edit: CatalogEdit): void {
  switch (edit.op) {
    case 'createScope':
      return createScope(draft, edit.scope);
    case 'dropScope':
      return dropScope(draft, edit.scope);
    case 'createCollection':
      return createCollection(draft, edit.scope, edit.name, edit.maxExpiry);
    case 'dropCollection':
      return dropCollection(draft, edit.scope, edit.name);
    case 'updateCollection': {
      const collection = findCollection(draft, edit.scope, edit.name);
      collection.maxExpiry = edit.maxExpiry ?? collection.maxExpiry;
    }
  }
}

export function ensureCollections(draft: Catalog, paths: CollectionPaths): void {
  for (const [scope, name] of paths) ensureCollection(draft, scope, name);
}

export async function readCatalog({ store }: BucketContext): Promise<Catalog> {
  store.checkOpen();
  await store.runtime.pacer.pause();
  return store.catalog.current;
}

export function changeCatalog(
  context: BucketContext,
  edit: CatalogEdit,
  options: { timeout: number | undefined },
): Promise<void> {
  return context.store.changeCatalog((draft) => applyEdit(draft, edit), context.controls(options));
}

/** Does to a store that is open what `open` does with these options. Replicas learn the settings when they next connect. */
export async function configure(
  { store }: BucketContext,
  given: Partial<Settings>,
  collections: CollectionPaths,
): Promise<void> {
  store.checkOpen();
  const { settings } = settingsEdit(store.folder, store.settings(), given);
  if (settings !== undefined) {
    const { epoch, copies } = store.follower.version.membership;
    await store.finishBeforeClose(store.replica.setEpoch(epoch, copies, settings));
  }
  if (collections.length > 0)
    await store.changeCatalog((draft) => ensureCollections(draft, collections));
}
