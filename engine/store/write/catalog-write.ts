/**
 * Changes to scopes and collections. A new catalog takes effect only once it is synced, so no
 * document can outlive a power cut that its collection does not, and no id is given out twice.
 */
import { isDeepStrictEqual } from 'node:util';
import { purgeHorizon } from '../../../compaction/policy.js';
import { DurabilityAmbiguousError } from '../../../format/errors.js';
import { COLLECTIONS_MAX } from '../../../format/limits.js';
import { type Catalog, encodeCatalog } from '../../../format/manifest.js';
import { NO_VBUCKET, RecordKind } from '../../../format/record.js';
import type { Versions } from '../../../wal/manifest/versions.js';
import { SerialQueue } from '../../../wal/tasks/serial-queue.js';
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
   * Applies `edit` to a copy of the catalog and stores that, unless it changed nothing. It then waits
   * for replicas as a write with `controls` would. A catalog is never prepared, so a change that
   * times out there stays in force here, and reaches the replicas when it can.
   */
  async change(edit: (draft: Catalog) => void, controls: WriteControls): Promise<void> {
    const { catalog, preparer } = this.#deps;
    await this.#changes.run(async () => {
      const draft = structuredClone(catalog.current);
      edit(draft);
      preparer.checkPossible(controls);
      if (isDeepStrictEqual(draft, catalog.current)) return;
      await this.replace({ ...draft, uid: draft.uid + 1 });
    });
    if (!preparer.appliesTo(controls)) return;
    await preparer.awaitQuorum(controls).catch((cause: Error) => {
      throw new DurabilityAmbiguousError(
        `the change to collections is made on this copy, but a failover could undo it: ${cause.message}`,
        { cause },
      );
    });
  }

  replace(next: Catalog): Promise<void> {
    return this.#deps.path.queue.submit(new CatalogWrite(this.#deps, next));
  }
}

class CatalogWrite extends WriteOp<void> {
  readonly #deps: CatalogWriterDeps;
  #next: Catalog;

  constructor(deps: CatalogWriterDeps, next: Catalog) {
    // With no deadline: the next change must start from this one's outcome.
    super({ level: DurabilityLevel.PersistToMajority, waitIfBusy: false, timeoutMs: Infinity });
    this.#deps = deps;
    this.#next = next;
  }

  attempt(nowMs: number): void {
    const { path } = this.#deps;
    this.#next = this.#withDrops(path.log.stagedCommit + 1, Math.floor(nowMs / 1000));
    const value = encodeCatalog(this.#next);
    const record = new StagedRecord(this);
    record.kind = RecordKind.Catalog;
    record.vbucket = NO_VBUCKET;
    record.valueLength = value.length;
    record.sumValue(value, 0);
    path.stage(record, value, value);
  }

  override finish(): void {
    this.#deps.catalog.replace(this.#next);
  }

  /** Catalog records do not outlive the log, so the catalog itself lists what was dropped, and when. */
  #withDrops(commit: number, time: number): Catalog {
    const { catalog, versions } = this.#deps;
    const next = this.#next;
    const kept = new Set(next.scopes.flatMap(({ collections }) => collections.map(({ id }) => id)));
    const collections = catalog
      .all()
      .filter(({ id }) => !kept.has(id))
      .map(({ scope, name }) => `${scope}.${name}`);
    if (collections.length === 0) return next;

    const horizon = purgeHorizon(time, versions.current.settings.purgeInterval);
    const drops = [...next.drops, { commit, time, collections }];
    let { forgottenDropCommit } = next;
    let names = drops.reduce((sum, drop) => sum + drop.collections.length, 0);
    while (drops.length > 1 && (names > COLLECTIONS_MAX || drops[0]!.time < horizon)) {
      const oldest = drops.shift()!;
      names -= oldest.collections.length;
      forgottenDropCommit = oldest.commit;
    }
    return { ...next, drops, forgottenDropCommit };
  }
}
