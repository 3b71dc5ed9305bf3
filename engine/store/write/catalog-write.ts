/**
 * Changes to scopes and collections. A new catalog takes effect only once it is synced, so no
 * document can outlive a power cut that its collection does not, and no id is given out twice.
 */
import { catalogValue } from '../../../format/catalog-record.js';
import { purgeHorizon } from '../../../compaction/policy.js';
import { DurabilityAmbiguousError } from '../../../format/errors.js';
import { invariant } from '../../../format/invariant.js';
import { COLLECTIONS_MAX } from '../../../format/limits.js';
import { type Catalog, type CatalogChange } from '../../../format/manifest.js';
import { NO_VBUCKET, RecordKind } from '../../../format/record.js';
import type { Versions } from '../../../wal/manifest/versions.js';
import { SerialQueue } from '../../../wal/tasks/serial-queue.js';
import { changeBetween, draftOf, followsFrom } from '../catalog/catalog-change.js';
import type { LiveCatalog } from '../catalog/catalog.js';
import { DurabilityLevel } from './durability-level.js';
import { type Preparer, StagedRecord, type WriteControls, WriteOp } from './write-op.js';
import type { WritePath } from './write-path.js';

interface CatalogWriterDeps {
  versions: Versions;
  catalog: LiveCatalog;
  path: WritePath;
  preparer: Preparer;
}

export class CatalogWriter {
  readonly #deps: CatalogWriterDeps;
  readonly #changes: SerialQueue = new SerialQueue();

  constructor(deps: CatalogWriterDeps) {
    this.#deps = deps;
  }

  /**
   * Applies `edit` to a copy of the catalog and stores what it changed, if anything. It then waits
   * for replicas as a write with `controls` would. A catalog is never prepared, so a change that
   * times out there stays in force here, and reaches the replicas when it can.
   */
  async change(edit: (draft: Catalog) => void, controls: WriteControls): Promise<void> {
    const { catalog, preparer } = this.#deps;
    await this.#changes.run(async () => {
      const draft = draftOf(catalog.current);
      edit(draft);
      preparer.checkPossible(controls);
      const change = changeBetween(catalog.current, draft);
      if (change !== undefined) await this.#write({ ...change, uid: draft.uid + 1 });
    });
    if (!preparer.appliesTo(controls)) return;
    await preparer.awaitQuorum(controls).catch((cause: Error) => {
      throw new DurabilityAmbiguousError(
        `the change to collections is made on this copy, but a failover could undo it: ${cause.message}`,
        { cause },
      );
    });
  }

  /** Takes all of `next` but its drops, which are listed by this store's own commit numbers. */
  replace(next: Catalog): Promise<void> {
    return this.#changes.run(async () => {
      const change = changeBetween(this.#deps.catalog.current, next);
      if (change !== undefined) await this.#write(change);
    });
  }

  #write(change: CatalogChange): Promise<void> {
    return this.#deps.path.queue.submit(new CatalogWrite(this.#deps, change));
  }
}

class CatalogWrite extends WriteOp<void> {
  readonly #deps: CatalogWriterDeps;
  #change: CatalogChange;

  constructor(deps: CatalogWriterDeps, change: CatalogChange) {
    // With no deadline: the next change must start from this one's outcome.
    super({ level: DurabilityLevel.PersistToMajority, waitIfBusy: false, timeoutMs: Infinity });
    this.#deps = deps;
    this.#change = change;
  }

  attempt(nowMs: number): void {
    const { path, catalog } = this.#deps;
    invariant(followsFrom(this.#change, catalog.current), 'the catalog changes one step at a time');
    this.#change = this.#withDrops(path.log.stagedCommit + 1, Math.floor(nowMs / 1000));
    const value = catalogValue(this.#change);
    const record = new StagedRecord(this);
    record.kind = RecordKind.StoreWide;
    record.vbucket = NO_VBUCKET;
    record.valueLength = value.length;
    record.sumValue(value, 0);
    path.stage(record, value, value);
  }

  override finish(): void {
    this.#deps.catalog.apply(this.#change);
  }

  /** Catalog records do not outlive the log, so the catalog itself lists what was dropped, and when. */
  #withDrops(commit: number, time: number): CatalogChange {
    const { catalog, versions } = this.#deps;
    const change = this.#change;
    const back = new Set(
      change.scopes.flatMap(({ collections }) => collections.map(({ id }) => id)),
    );
    const collections = change.droppedCollections
      .filter((id) => !back.has(id))
      .map((id) => catalog.byId(id)!)
      .map(({ scope, name }) => `${scope}.${name}`);
    if (collections.length === 0) return change;

    const horizon = purgeHorizon(time, versions.current.settings.purgeInterval);
    const { drops } = catalog.current;
    let { forgottenDropCommit } = change;
    let names = drops.reduce((sum, drop) => sum + drop.collections.length, collections.length);
    for (const oldest of drops) {
      if (names <= COLLECTIONS_MAX && oldest.time >= horizon) break;
      names -= oldest.collections.length;
      forgottenDropCommit = oldest.commit;
    }
    return { ...change, drops: [{ commit, time, collections }], forgottenDropCommit };
  }
}
