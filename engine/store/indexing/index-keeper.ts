/**
 * Creates and drops indexes, and fills again those whose entries this copy lacks.
 *
 * A new index is filled and checked first, and enters the catalog last. So a crash or a failure on the
 * way leaves no index, and the next merge of runs drops whatever entries it had.
 */
import { IndexExistsError } from '../../../format/errors.js';
import type { Catalog, IndexDefinition } from '../../../format/manifest.js';
import { isSameIndex } from '../../../format/order/index-path.js';
import { SyncFailedError } from '../../../format/storage-errors.js';
import { typedError } from '../../../wal/io/disk.js';
import { Cancellation } from '../../../wal/tasks/cancellation.js';
import type { Health } from '../../../wal/tasks/health.js';
import { SerialQueue } from '../../../wal/tasks/serial-queue.js';
import type { Calls } from '../calls.js';
import { checkRoomForIndex, createIndex, dropIndex } from '../catalog/catalog-edits.js';
import type { CollectionName, KnownCollection, LiveCatalog } from '../catalog/catalog.js';
import { type LiveIndex, noSuchIndex } from '../order/live-indexes.js';
import { readOnlyRefusal } from '../role.js';
import type { WriteControls } from '../write/write-op.js';
import { checkNoDuplicates, type DuplicatesDeps } from './duplicates.js';
import { IndexFiller, type IndexFillerDeps, type IndexProgress } from './index-filler.js';

interface IndexKeeperDeps extends IndexFillerDeps, DuplicatesDeps {
  calls: Calls;
  health: Health;
  catalog: LiveCatalog;
  changeCatalog(edit: (draft: Catalog) => void, controls: WriteControls): Promise<void>;
}

export interface IndexCreation {
  definition: Omit<IndexDefinition, 'id'>;
  controls: WriteControls;
  signal: AbortSignal | undefined;
  onProgress: ((progress: IndexProgress) => void) | undefined;
}

export class IndexKeeper {
  readonly #deps: IndexKeeperDeps;
  /** Calls that change one collection's indexes take turns. */
  readonly #turns: Map<number, SerialQueue> = new Map();
  readonly #filling: Map<LiveIndex, Promise<void>> = new Map();
  readonly #cancellations: Set<Cancellation> = new Set();
  #stopReason: Error | undefined;

  constructor(deps: IndexKeeperDeps) {
    this.#deps = deps;
  }

  named(collection: KnownCollection, name: string): LiveIndex {
    return this.#deps.indexes.named(collection, name);
  }

  /** Undefined if the index can be read now. After a promise, it must be asked again. */
  whenFilled(index: LiveIndex): Promise<void> | undefined {
    const { indexes, catalog } = this.#deps;
    indexes.refresh();
    if (index.isDropped) throw noSuchIndex(catalog.byId(index.collectionId)!, index.name);
    return index.isFilled ? undefined : this.fill(index);
  }

  /** Resolves once an index that the catalog defines is filled, or has been dropped. */
  fill(index: LiveIndex): Promise<void> {
    let filling = this.#filling.get(index);
    if (filling === undefined) {
      filling = this.#cancellably(undefined, async (cancellation) => {
        await new IndexFiller(this.#deps, index, cancellation).run();
        await this.#list(index);
      }).finally(() => this.#filling.delete(index));
      this.#filling.set(index, filling);
    }
    return filling;
  }

  create(name: CollectionName, creation: IndexCreation): Promise<void> {
    return this.#inTurn(name, creation.signal, async (collection, cancellation) => {
      const { name: indexName } = creation.definition;
      const known = collection.indexes.find((each) => each.name === indexName);
      if (known === undefined) return this.#createNew(collection, creation, cancellation);
      if (!isSameIndex(known, creation.definition)) {
        throw new IndexExistsError(
          `"${indexName}" is already ${known.unique ? 'a unique' : 'an'} index on ${known.paths.join(', ')}: drop it first, or use another name`,
        );
      }
      const index = this.named(collection, indexName);
      if (!index.isFilled) await cancellation.waitFor(this.fill(index));
    });
  }

  drop(name: CollectionName, indexName: string, controls: WriteControls): Promise<void> {
    const { changeCatalog, indexes } = this.#deps;
    return this.#inTurn(name, undefined, async (collection) => {
      const { id } = this.named(collection, indexName);
      await changeCatalog((draft) => dropIndex(draft, id), controls);
      indexes.refresh();
    });
  }

  /** Calls off all filling, for good. */
  stop(reason: Error): void {
    this.#stopReason = reason;
    for (const cancellation of this.#cancellations) cancellation.cancel(reason);
  }

  async #createNew(
    collection: KnownCollection,
    { definition, controls, onProgress }: IndexCreation,
    cancellation: Cancellation,
  ): Promise<void> {
    const { role, versions, catalog, indexes, changeCatalog } = this.#deps;
    if (role.isReadOnly) throw readOnlyRefusal(versions.place.folder);
    checkRoomForIndex(catalog.current, collection);
    const index = indexes.propose(collection.id, definition);
    try {
      do {
        await new IndexFiller(this.#deps, index, cancellation, onProgress).run();
        catalog.stillThere(collection);
        if (index.isUnique) await checkNoDuplicates(this.#deps, index, cancellation);
        indexes.refresh();
      } while (!index.isFilled);
      cancellation.check();
      // It stands from here on, so that losing the runs meanwhile lets no duplicate in.
      index.isChecked = true;
      await changeCatalog(
        (draft) => createIndex(draft, catalog.stillThere(collection), definition),
        controls,
      );
    } finally {
      indexes.withdraw(index);
      await this.#list(index);
    }
  }

  /** Has the manifest list a filled index, once its entries are durable. A read-only store's never are. */
  async #list(index: LiveIndex): Promise<void> {
    const { role, indexes, versions, path } = this.#deps;
    const { space } = index;
    if (role.isReadOnly || index.isDropped || !index.isDefined || !index.isFilled) return;
    await path.persisted();
    indexes.refresh();
    if (index.isDropped || index.space !== space) return;
    const others = versions.current.filledIndexes.filter(({ id }) => id !== index.id);
    await versions.apply({ filledIndexes: [...others, { id: index.id, space }] });
  }

  #inTurn(
    name: CollectionName,
    signal: AbortSignal | undefined,
    work: (collection: KnownCollection, cancellation: Cancellation) => Promise<void>,
  ): Promise<void> {
    const { calls, catalog } = this.#deps;
    calls.checkOpen();
    const collection = catalog.resolve(name);
    const turns = this.#turns.get(collection.id) ?? new SerialQueue();
    this.#turns.set(collection.id, turns);
    return this.#cancellably(signal, (cancellation) =>
      cancellation.inTurn(
        (turn) => turns.run(turn),
        () => work(catalog.stillThere(collection), cancellation),
      ),
    );
  }

  async #cancellably(
    signal: AbortSignal | undefined,
    work: (cancellation: Cancellation) => Promise<void>,
  ): Promise<void> {
    const { clock, calls, health } = this.#deps;
    if (this.#stopReason !== undefined) throw this.#stopReason;
    signal?.throwIfAborted();
    const cancellation = new Cancellation(clock, true);
    const abort = (): void => cancellation.cancel(signal!.reason);
    signal?.addEventListener('abort', abort);
    this.#cancellations.add(cancellation);
    try {
      await calls.finishBeforeClose(work(cancellation));
    } catch (error) {
      // A manifest whose sync has failed stops the store, whoever was saving it.
      if (error instanceof SyncFailedError) health.fail(error);
      throw error instanceof Error && !cancellation.isCancelled ? typedError(error) : error;
    } finally {
      this.#cancellations.delete(cancellation);
      signal?.removeEventListener('abort', abort);
    }
  }
}
