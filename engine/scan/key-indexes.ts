/** The ordered indexes of a store: one for each collection that has been scanned since it opened. */
import { typedError } from '../../wal/disk.js';
import type { Store } from '../store/store.js';
import type { StoreObserver } from '../store/store-observer.js';
import type { StagedRecord } from '../store/task.js';
import { IndexFiles } from './index-files.js';
import { KeyIndex } from './key-index.js';

const byStore: WeakMap<Store, KeyIndexes> = new WeakMap();

export function indexesOf(store: Store): KeyIndexes {
  if (!byStore.has(store)) byStore.set(store, new KeyIndexes(store));
  return byStore.get(store)!;
}

export class KeyIndexes implements StoreObserver {
  readonly #store: Store;
  /** Undefined on a simulated disk, which LMDB would go around. */
  readonly #files: IndexFiles | undefined;
  readonly #byId: Map<number, KeyIndex> = new Map();

  constructor(store: Store) {
    this.#store = store;
    this.#files = store.state.runtime.hasRealFiles ? new IndexFiles(store) : undefined;
    store.state.observers.push(this);
  }

  /** It may still be building. */
  of(collectionId: number): KeyIndex {
    const known = this.#byId.get(collectionId);
    if (known !== undefined && !known.isRetired) return known;
    const index = new KeyIndex(this.#store, this.#files, collectionId, known?.retire());
    this.#byId.set(collectionId, index);
    return index;
  }

  published(records: readonly StagedRecord[]): void {
    if (this.#byId.size === 0) return;
    for (const record of records) {
      if (record.owner === undefined) this.#retireDropped();
      else this.#byId.get(record.collectionId)?.published(record);
    }
  }

  async close(): Promise<void> {
    const { state, path } = this.#store;
    for (const index of this.#byId.values()) await index.close();
    if (!path.hasBegun || state.lock.loss !== undefined) return;
    try {
      // The store has moved on without these.
      for (const id of this.#files?.list() ?? []) {
        if (!this.#byId.has(id)) await this.#files!.remove(id);
      }
    } catch (error) {
      state.health.notify(typedError(error));
    }
  }

  #retireDropped(): void {
    for (const [id, index] of this.#byId) {
      if (this.#store.state.catalog.byId(id) !== undefined) continue;
      void index.retire().then(() => this.#byId.delete(id));
    }
  }
}
