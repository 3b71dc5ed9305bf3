/** The scopes and collections that exist now. */
import {
  CollectionNotFoundError,
  InvalidArgumentError,
  ScopeNotFoundError,
} from '../../../format/errors.js';
import type {
  Catalog,
  CatalogChange,
  CollectionEntry,
  ScopeEntry,
} from '../../../format/manifest.js';
import { withChange } from './catalog-change.js';

export const DEFAULT_NAME: string = '_default';

/** Couchbase keeps the ids from 1 to 7 for itself. */
const FIRST_USER_ID: number = 8;

export interface KnownCollection extends CollectionEntry {
  scope: string;
}

/** A collection by name. It follows the name through a drop and a new creation. */
export class CollectionName {
  readonly scope: string;
  readonly name: string;
  resolved: KnownCollection | undefined;
  resolvedIn: Catalog | undefined;

  constructor(scope: string, name: string) {
    this.scope = scope;
    this.name = name;
  }
}

export function initialCatalog(): Catalog {
  const collections = [{ id: 0, name: DEFAULT_NAME, maxExpiry: 0, indexes: [] }];
  const scopes = [{ id: 0, name: DEFAULT_NAME, collections }];
  return { uid: 0, nextId: FIRST_USER_ID, scopes, drops: [], forgottenDropCommit: 0 };
}

export function findScope(catalog: Catalog, name: string): ScopeEntry {
  if (typeof name !== 'string')
    throw new InvalidArgumentError(`a scope name must be a string, not ${typeof name}`);
  const scope = catalog.scopes.find((each) => each.name === name);
  if (scope === undefined)
    throw new ScopeNotFoundError(`there is no scope ${JSON.stringify(name)}`);
  return scope;
}

export function findCollection(catalog: Catalog, scope: string, name: string): CollectionEntry {
  const collection = findScope(catalog, scope).collections.find((each) => each.name === name);
  if (collection !== undefined) return collection;
  throw new CollectionNotFoundError(`there is no collection ${JSON.stringify(`${scope}.${name}`)}`);
}

export class LiveCatalog {
  #current!: Catalog;
  #byId: Map<number, KnownCollection> = new Map();

  constructor(catalog: Catalog) {
    this.replace(catalog);
  }

  /** Never changed in place. */
  get current(): Catalog {
    return this.#current;
  }

  replace(catalog: Catalog): void {
    this.#current = catalog;
    this.#byId = new Map();
    this.#index(catalog.scopes);
  }

  apply(change: CatalogChange): void {
    this.#current = withChange(this.#current, change);
    if (change.base === 0) this.#byId.clear();
    for (const id of change.droppedCollections) this.#byId.delete(id);
    this.#index(change.scopes);
  }

  /** In the order of the catalog. */
  all(): KnownCollection[] {
    return this.#current.scopes.flatMap(({ collections }) =>
      collections.map(({ id }) => this.#byId.get(id)!),
    );
  }

  has(id: number): boolean {
    return this.#byId.has(id);
  }

  byId(id: number): KnownCollection | undefined {
    return this.#byId.get(id);
  }

  /** The collection as it is now, unless it has been dropped. */
  stillThere({ id, scope, name }: KnownCollection): KnownCollection {
    const collection = this.byId(id);
    if (collection !== undefined) return collection;
    throw new CollectionNotFoundError(`collection "${scope}.${name}" has been dropped`);
  }

  resolve(name: CollectionName): KnownCollection {
    if (name.resolvedIn !== this.#current) {
      name.resolved = this.byId(findCollection(this.#current, name.scope, name.name).id);
      name.resolvedIn = this.#current;
    }
    return name.resolved!;
  }

  #index(scopes: readonly ScopeEntry[]): void {
    for (const { name: scope, collections } of scopes)
      for (const collection of collections) this.#byId.set(collection.id, { ...collection, scope });
  }
}
