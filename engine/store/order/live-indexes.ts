/**
 * The secondary indexes that the catalog defines or a call is creating, and how far this copy has
 * their entries.
 *
 * Invariant: while the manifest lists an index, each write to its collection logs the entries that it
 * adds and removes, in its own frame. Entries that cannot be trusted are never mended: their index
 * leaves the list, and is filled again under a new space.
 */
import { IndexNotFoundError } from '../../../format/errors.js';
import type { Catalog, IndexDefinition } from '../../../format/manifest.js';
import { TupleCoder } from '../../../format/order/index-entry.js';
import type { Versions } from '../../../wal/manifest/versions.js';
import type { KnownCollection, LiveCatalog } from '../catalog/catalog.js';
import type { KeyOrder } from './key-order.js';

export const NO_SPACE: number = 0;
const NO_ID: number = 0;
const NONE: readonly LiveIndex[] = [];

export class LiveIndex {
  readonly collectionId: number;
  readonly name: string;
  readonly paths: readonly string[];
  readonly isUnique: boolean;
  readonly coder: TupleCoder;
  /** NO_ID until the catalog has it. */
  id: number;
  /** Where writes put its entries. */
  space: number = NO_SPACE;
  /** Its space has the entries of every document. */
  isFilled: boolean = false;
  /** It is about to enter the catalog. */
  isChecked: boolean = false;
  isDropped: boolean = false;

  constructor(collectionId: number, { id, name, paths, unique }: IndexDefinition) {
    this.collectionId = collectionId;
    this.id = id;
    this.name = name;
    this.paths = paths;
    this.isUnique = unique;
    this.coder = new TupleCoder(paths);
  }

  get isDefined(): boolean {
    return this.id !== NO_ID;
  }

  /** Whether a write has to show that its values are not taken. */
  get refusesDuplicates(): boolean {
    return this.isUnique && (this.isDefined || this.isChecked || this.isFilled);
  }
}

export class LiveIndexes {
  readonly #catalog: LiveCatalog;
  readonly #versions: Versions;
  readonly #order: KeyOrder;
  #all: LiveIndex[] = [];
  #byCollection: Map<number, LiveIndex[]> = new Map();
  #followed: Catalog | undefined;
  #entryLosses: number;

  constructor(catalog: LiveCatalog, versions: Versions, order: KeyOrder) {
    this.#catalog = catalog;
    this.#versions = versions;
    this.#order = order;
    this.#entryLosses = order.entryLosses;
    const listed = versions.current.filledIndexes;
    this.#followCatalog();
    for (const index of this.#all) {
      index.space = listed.find(({ id }) => id === index.id)?.space ?? NO_SPACE;
      index.isFilled = index.space !== NO_SPACE;
    }
  }

  /** Those whose entries must be kept. */
  get spaces(): number[] {
    this.refresh();
    return this.#all.map(({ space }) => space).filter((space) => space !== NO_SPACE);
  }

  of(collectionId: number): readonly LiveIndex[] {
    this.refresh();
    return this.#all.length === 0 ? NONE : (this.#byCollection.get(collectionId) ?? NONE);
  }

  named(collection: KnownCollection, name: string): LiveIndex {
    const index = this.of(collection.id).find((each) => each.isDefined && each.name === name);
    if (index !== undefined) return index;
    throw noSuchIndex(collection, name);
  }

  /** Has writes take note of an index that the catalog has yet to define. */
  propose(collectionId: number, definition: Omit<IndexDefinition, 'id'>): LiveIndex {
    this.refresh();
    const index = new LiveIndex(collectionId, { ...definition, id: NO_ID });
    this.#keep([...this.#all, index]);
    return index;
  }

  /** It does nothing if the catalog has come to define the index. */
  withdraw(proposed: LiveIndex): void {
    this.refresh();
    if (!proposed.isDefined) this.#keep(this.#all.filter((index) => index !== proposed));
  }

  /** Brings every index up to date. It must come before a look at one that has been kept across a wait. */
  refresh(): void {
    if (this.#followed !== this.#catalog.current) this.#followCatalog();
    if (this.#entryLosses === this.#order.entryLosses) return;
    this.#entryLosses = this.#order.entryLosses;
    for (const index of this.#all) {
      index.space = NO_SPACE;
      index.isFilled = false;
    }
  }

  #followCatalog(): void {
    const catalog = this.#catalog;
    this.#followed = catalog.current;
    const defined = catalog.all().flatMap(({ id: collectionId, indexes }) =>
      indexes.map((definition) => {
        const known = this.#byCollection
          .get(collectionId)
          ?.find(({ id, name }) => name === definition.name && [NO_ID, definition.id].includes(id));
        return Object.assign(known ?? new LiveIndex(collectionId, definition), {
          id: definition.id,
        });
      }),
    );
    const proposed = this.#all.filter(
      (index) => !index.isDefined && catalog.has(index.collectionId),
    );
    this.#keep([...defined, ...proposed]);

    const listed = this.#versions.current.filledIndexes;
    const filledIndexes = listed.filter((each) => defined.some(({ id }) => id === each.id));
    if (filledIndexes.length < listed.length) this.#versions.stage({ filledIndexes });
  }

  #keep(indexes: LiveIndex[]): void {
    const kept = new Set(indexes);
    for (const index of this.#all) {
      index.isDropped = !kept.has(index);
      if (index.isDropped) this.#order.tables.delete(index.space);
    }
    this.#all = indexes;
    this.#byCollection = new Map();
    for (const index of indexes) {
      const { collectionId } = index;
      this.#byCollection.set(collectionId, [
        ...(this.#byCollection.get(collectionId) ?? []),
        index,
      ]);
    }
  }
}

export function noSuchIndex({ scope, name }: KnownCollection, index: string): IndexNotFoundError {
  return new IndexNotFoundError(
    `collection "${scope}.${name}" has no index ${JSON.stringify(index)}`,
  );
}

/** Names a tuple by its index's name, so that it outlasts a change of the index's space. */
export function reservationOf({ collectionId, name }: LiveIndex, tuple: string): string {
  return `${collectionId}/${name}/${tuple}`;
}
