/** The ordered indexes of a store: one for each collection that has been scanned since it opened. */
import { RecordKind } from '../../format/record.js';
import { FolderLostError } from '../../format/storage-errors.js';
import { typedError } from '../../wal/io/disk.js';
import type { PublishedRecord, Store } from '../store/index.js';
import { IndexFiles } from './index-files.js';
import { KeyIndex } from './key-index.js';

const byStore: WeakMap<Store, KeyIndexes> = new WeakMap();

export function indexesOf(store: Store): KeyIndexes {
  if (!byStore.has(store)) byStore.set(store, new KeyIndexes(store));
  return byStore.get(store)!;
}

export class KeyIndexes {
  readonly #store: Store;
  /** Undefined on a simulated disk, which LMDB would go around. */
  readonly #files: IndexFiles | undefined;
  readonly #byId: Map<number, KeyIndex> = new Map();

  constructor(store: Store) {
    this.#store = store;
    this.#files = store.runtime.hasRealFiles ? new IndexFiles(store) : undefined;
    store.events.on('published', (records) => this.#published(records));
    store.events.on('closed', () => this.#close());
  }

  /** It may still be building. */
  of(collectionId: number): KeyIndex {
    const known = this.#byId.get(collectionId);
    if (known !== undefined && !known.isRetired) return known;
    const index = new KeyIndex(this.#store, this.#files, collectionId, known?.retire());
    this.#byId.set(collectionId, index);
    return index;
  }

  #published(records: readonly PublishedRecord[]): void {
    if (this.#byId.size === 0) return;
    for (const record of records) {
      if (record.kind === RecordKind.Catalog) this.#retireDropped();
      else this.#byId.get(record.collectionId)?.published(record);
    }
  }

  async #close(): Promise<void> {
    const { follower, health } = this.#store;
    for (const index of this.#byId.values()) await index.close();
    if (!follower.hasBegun || health.failure instanceof FolderLostError) return;
    try {
      // The store has moved on without these.
      for (const id of this.#files?.list() ?? []) {
        if (!this.#byId.has(id)) await this.#files!.remove(id);
      }
    } catch (error) {
      health.notify(typedError(error));
    }
  }

  #retireDropped(): void {
    for (const [id, index] of this.#byId) {
      if (this.#store.catalog.byId(id) !== undefined) continue;
      void index.retire().then(() => this.#byId.delete(id));
    }
  }
}
