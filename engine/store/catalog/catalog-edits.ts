/** The rules for changing scopes, collections and indexes. Each edit works on a copy of the catalog. */
import {
  CollectionExistsError,
  InvalidArgumentError,
  QuotaLimitedError,
  ScopeExistsError,
  UnsupportedOperationError,
} from '../../../format/errors.js';
import {
  COLLECTION_INDEXES_MAX,
  COLLECTIONS_MAX,
  INDEXES_MAX,
  NAME_LENGTH_MAX,
  SCOPES_MAX,
} from '../../../format/limits.js';
import type { Catalog, IndexDefinition } from '../../../format/manifest.js';
import { DEFAULT_NAME, findCollection, findScope, type KnownCollection } from './catalog.js';

const NAME: RegExp = /^[A-Za-z0-9-][\w%-]*$/;

export function checkName(what: 'scope' | 'collection' | 'index', name: string): void {
  if (typeof name === 'string' && name.length <= NAME_LENGTH_MAX && NAME.test(name)) return;
  const shown = typeof name === 'string' ? JSON.stringify(name.slice(0, 300)) : typeof name;
  throw new InvalidArgumentError(
    `${shown} is not ${what === 'index' ? 'an' : 'a'} ${what} name: use 1 to ${NAME_LENGTH_MAX} of A-Z a-z 0-9 _ - %, not starting with _ or %`,
  );
}

export function createScope(draft: Catalog, name: string): void {
  if (draft.scopes.some((scope) => scope.name === name)) {
    throw new ScopeExistsError(`scope "${name}" already exists`);
  }
  checkName('scope', name);
  if (draft.scopes.length >= SCOPES_MAX) {
    throw new QuotaLimitedError(`a bucket holds at most ${SCOPES_MAX} scopes`);
  }
  draft.scopes.push({ id: draft.nextId++, name, collections: [] });
}

export function dropScope(draft: Catalog, name: string): void {
  const scope = findScope(draft, name);
  if (name === DEFAULT_NAME)
    throw new UnsupportedOperationError('the default scope cannot be dropped');
  draft.scopes.splice(draft.scopes.indexOf(scope), 1);
}

export function createCollection(
  draft: Catalog,
  scope: string,
  name: string,
  maxExpiry: number,
): void {
  const { collections } = findScope(draft, scope);
  if (collections.some((collection) => collection.name === name)) {
    throw new CollectionExistsError(`collection "${scope}.${name}" already exists`);
  }
  checkName('collection', name);
  if (draft.scopes.reduce((sum, each) => sum + each.collections.length, 0) >= COLLECTIONS_MAX) {
    throw new QuotaLimitedError(`a bucket holds at most ${COLLECTIONS_MAX} collections`);
  }
  collections.push({ id: draft.nextId++, name, maxExpiry, indexes: [] });
}

export function dropCollection(draft: Catalog, scope: string, name: string): void {
  const { collections } = findScope(draft, scope);
  collections.splice(collections.indexOf(findCollection(draft, scope, name)), 1);
}

/** Creates whichever of the scope and the collection is missing. */
export function ensureCollection(draft: Catalog, scope: string, name: string): void {
  if (!draft.scopes.some((each) => each.name === scope)) createScope(draft, scope);
  if (findScope(draft, scope).collections.some((each) => each.name === name)) return;
  createCollection(draft, scope, name, 0);
}

export function checkRoomForIndex(catalog: Catalog, { indexes }: KnownCollection): void {
  if (indexes.length >= COLLECTION_INDEXES_MAX)
    throw new QuotaLimitedError(`a collection has at most ${COLLECTION_INDEXES_MAX} indexes`);
  const all = catalog.scopes.flatMap(({ collections }) =>
    collections.flatMap((each) => each.indexes),
  );
  if (all.length >= INDEXES_MAX)
    throw new QuotaLimitedError(`a bucket has at most ${INDEXES_MAX} indexes`);
}

export function createIndex(
  draft: Catalog,
  known: KnownCollection,
  definition: Omit<IndexDefinition, 'id'>,
): void {
  checkRoomForIndex(draft, known);
  const collection = findCollection(draft, known.scope, known.name);
  collection.indexes = [...collection.indexes, { id: draft.nextId++, ...definition }];
}

export function dropIndex(draft: Catalog, id: number): void {
  for (const collection of draft.scopes.flatMap(({ collections }) => collections))
    collection.indexes = collection.indexes.filter((index) => index.id !== id);
}
