/**
 * The difference between two catalogs, which is all that is logged, sent and indexed of a change.
 * schema.proto says what its fields mean.
 */
import { isDeepStrictEqual } from 'node:util';
import type {
  Catalog,
  CatalogChange,
  CollectionEntry,
  ScopeEntry,
} from '../../../format/manifest.js';

/** A copy whose scopes and collections may be edited. It shares the lists of drops and of indexes. */
export function draftOf(catalog: Catalog): Catalog {
  const scopes = catalog.scopes.map((scope) => ({
    id: scope.id,
    name: scope.name,
    collections: scope.collections.map((collection) => ({ ...collection })),
  }));
  return { ...catalog, scopes };
}

/** Undefined if they are alike. Their drops are not compared, and the change keeps those of `before`. */
export function changeBetween(before: Catalog, after: Catalog): CatalogChange | undefined {
  const change: CatalogChange = {
    base: before.uid + 1,
    uid: after.uid,
    nextId: after.nextId,
    scopes: [],
    droppedScopes: [],
    droppedCollections: [],
    drops: [],
    forgottenDropCommit: before.forgottenDropCommit,
  };
  let kept = 0;
  for (const old of before.scopes) {
    const scope = after.scopes[kept];
    const stays = scope !== undefined && isSameEntry(scope, old);
    const collections = changedCollections(old, stays ? scope.collections : [], change);
    if (stays) kept++;
    else change.droppedScopes.push(old.id);
    if (collections.length > 0) change.scopes.push({ id: old.id, name: old.name, collections });
  }
  change.scopes.push(...after.scopes.slice(kept));
  const entries =
    change.scopes.length + change.droppedScopes.length + change.droppedCollections.length;
  const isAlike = entries === 0 && after.uid === before.uid && after.nextId === before.nextId;
  return isAlike ? undefined : change;
}

/** Whether `change` was made to this catalog, as far as its uid tells. */
export function followsFrom(change: CatalogChange, catalog: Catalog): boolean {
  return change.base === 0 || change.base === catalog.uid + 1;
}

/** The catalog that results. It shares with `catalog` whatever has not changed. */
export function withChange(catalog: Catalog, change: CatalogChange): Catalog {
  const { uid, nextId, forgottenDropCommit } = change;
  if (change.base === 0)
    return { uid, nextId, scopes: change.scopes, drops: change.drops, forgottenDropCommit };
  const scopes = without(catalog.scopes, change.droppedScopes).map((scope) => {
    const collections = without(scope.collections, change.droppedCollections);
    return collections.length === scope.collections.length ? scope : { ...scope, collections };
  });
  for (const scope of change.scopes) {
    const collections = scopes.find(({ id }) => id === scope.id)?.collections.slice() ?? [];
    for (const collection of scope.collections) put(collections, collection);
    put(scopes, { id: scope.id, name: scope.name, collections });
  }
  const drops = catalog.drops.filter(({ commit }) => commit > forgottenDropCommit);
  return { uid, nextId, scopes, drops: drops.concat(change.drops), forgottenDropCommit };
}

/**
 * Gives those of `now` that are new or changed, and adds those that are gone to the change. One that
 * has moved in the list counts as both, so the change keeps their order too.
 */
function changedCollections(
  scope: ScopeEntry,
  now: readonly CollectionEntry[],
  { droppedCollections }: CatalogChange,
): CollectionEntry[] {
  const changed: CollectionEntry[] = [];
  let kept = 0;
  for (const old of scope.collections) {
    const collection = now[kept];
    if (collection === undefined || !isSameEntry(collection, old)) {
      droppedCollections.push(old.id);
      continue;
    }
    kept++;
    if (
      collection.maxExpiry !== old.maxExpiry ||
      !isDeepStrictEqual(collection.indexes, old.indexes)
    )
      changed.push(collection);
  }
  return changed.concat(now.slice(kept));
}

function isSameEntry(a: ScopeEntry | CollectionEntry, b: ScopeEntry | CollectionEntry): boolean {
  return a.id === b.id && a.name === b.name;
}

function without<Entry extends { id: number }>(entries: Entry[], ids: readonly number[]): Entry[] {
  return ids.length === 0 ? entries : entries.filter(({ id }) => !ids.includes(id));
}

function put<Entry extends { id: number }>(entries: Entry[], entry: Entry): void {
  const index = entries.findIndex(({ id }) => id === entry.id);
  entries[index === -1 ? entries.length : index] = entry;
}
