import { type Catalog, encodeCatalog } from '../../format/manifest.js';
import { NO_VBUCKET, RECORD_HEADER_BYTES, RecordKind } from '../../format/record.js';
import type { StoreParts } from './store-parts.js';
import { DurabilityLevel } from './durability-level.js';
import { StagedRecord, Task } from './task.js';

/**
 * Replaces the catalog. It takes effect only once synced, so no document can outlive a power cut
 * that its collection does not, and no id is ever given out twice.
 */
export class CatalogWrite extends Task<void> {
  readonly #parts: StoreParts;
  readonly #catalog: Catalog;

  constructor(parts: StoreParts, catalog: Catalog) {
    // With no deadline: the next change must start from this one's outcome.
    super({ level: DurabilityLevel.PersistToMajority, waitIfBusy: false, timeoutMs: Infinity });
    this.#parts = parts;
    this.#catalog = catalog;
  }

  attempt(): void {
    const { path } = this.#parts;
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
