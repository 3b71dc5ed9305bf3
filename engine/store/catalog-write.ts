import { purgeHorizon } from '../../compaction/policy.js';
import { DurabilityAmbiguousError } from '../../format/errors.js';
import { COLLECTIONS_MAX } from '../../format/limits.js';
import { type Catalog, encodeCatalog } from '../../format/manifest.js';
import { NO_VBUCKET, RECORD_HEADER_BYTES, RecordKind } from '../../format/record.js';
import type { StoreParts } from './store-parts.js';
import type { StoreState } from './store-state.js';
import { DurabilityLevel } from './durability-level.js';
import { StagedRecord, Task, type WriteControls } from './task.js';

/**
 * Replaces the catalog. It takes effect only once synced, so no document can outlive a power cut
 * that its collection does not, and no id is ever given out twice.
 */
export class CatalogWrite extends Task<void> {
  readonly #parts: StoreParts;
  #catalog: Catalog;

  constructor(parts: StoreParts, catalog: Catalog) {
    // With no deadline: the next change must start from this one's outcome.
    super({ level: DurabilityLevel.PersistToMajority, waitIfBusy: false, timeoutMs: Infinity });
    this.#parts = parts;
    this.#catalog = catalog;
  }

  attempt(): void {
    const { state, path } = this.#parts;
    this.#catalog = withDrops(state, this.#catalog, path.log.stagedCommit + 1);
    const value = encodeCatalog(this.#catalog);
    const at = path.log.reserve(RECORD_HEADER_BYTES + value.length);
    const record = new StagedRecord(this);
    record.kind = RecordKind.Catalog;
    record.vbucket = NO_VBUCKET;
    record.valueLength = value.copy(path.log.slab, at + RECORD_HEADER_BYTES);
    path.stage(record);
  }

  finish(): void {
    this.#parts.state.catalog.replace(this.#catalog);
  }
}

/**
 * Resolves once enough replicas have the present catalog for the level of `controls`. A catalog is
 * never prepared, so a change that times out stays in force here, and reaches replicas when it can.
 */
export async function awaitCatalogQuorum(
  parts: StoreParts,
  controls: WriteControls,
): Promise<void> {
  if (!parts.prepares.applyTo({ controls })) return;
  try {
    await parts.path.scheduler.submit(new CatalogQuorum(parts, controls));
  } catch (cause) {
    throw new DurabilityAmbiguousError(
      `the change to collections is made on this copy, but a failover could undo it: ${(cause as Error).message}`,
      { cause },
    );
  }
}

class CatalogQuorum extends Task<void> {
  readonly #parts: StoreParts;
  /** A catalog takes effect only once synced, so its record is no later than this. */
  readonly #commit: number;

  constructor(parts: StoreParts, controls: WriteControls) {
    super(controls);
    this.#parts = parts;
    this.#commit = parts.path.flusher.durableCommit;
  }

  attempt(): void {
    this.#parts.prepares.awaitQuorum(this, this.#commit);
  }

  finish(): void {}
}

/** Catalog records do not outlive the log, so the catalog itself lists what was dropped, and when. */
function withDrops(state: StoreState, next: Catalog, commit: number): Catalog {
  const kept = new Set(next.scopes.flatMap(({ collections }) => collections.map(({ id }) => id)));
  const collections = state.catalog
    .all()
    .filter(({ id }) => !kept.has(id))
    .map(({ scope, name }) => `${scope}.${name}`);
  if (collections.length === 0) return next;

  const time = state.nowSeconds();
  const horizon = purgeHorizon(time, state.settings.purgeInterval);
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
