/** Builds a vBucket's key table the first time it is needed, from its seqno index and the log. */
import { isProvisional, RECORD_HEADER_BYTES, type RecordHeader } from '../../../format/record.js';
import type { RecordVisitor } from '../../../format/seqno-index.js';
import { CorruptionError } from '../../../format/storage-errors.js';
import type { Tallies } from '../../../format/summary.js';
import type { DescriptorCache } from '../../../wal/io/descriptor-cache.js';
import { typedError } from '../../../wal/io/disk.js';
import type { Health } from '../../../wal/tasks/health.js';
import { SerialQueue } from '../../../wal/tasks/serial-queue.js';
import type { LiveCatalog } from '../catalog/catalog.js';
import { KeyProbe } from './key-probe.js';
import { KeyTable, NO_ENTRY } from './key-table.js';
import type { RecordLister } from './record-lister.js';
import { isBareTombstone, type VBucket } from './vbucket.js';

const EXPECTED_KEYS_MAX: number = 100_000;

type LoadListener = (error: Error | undefined) => void;

interface TableLoaderDeps {
  health: Health;
  descriptors: DescriptorCache;
  catalog: LiveCatalog;
  tallies: Tallies;
  lister: RecordLister;
  vbucketCount: number;
  /** The vBucket's seqno index could not be used, and should be written again. */
  onStaleIndex(vbucket: VBucket): void;
}

export class TableLoader {
  /** Of the hashes in every table. */
  readonly seed: number;
  /** Loads run one at a time. Whatever moves records between files takes its turn here too. */
  readonly turns: SerialQueue = new SerialQueue();
  readonly #deps: TableLoaderDeps;
  readonly #probe: KeyProbe;
  readonly #listeners: Map<VBucket, LoadListener[]> = new Map();
  /** Damage does not heal, so these are not read again. */
  readonly #damaged: Map<VBucket, CorruptionError> = new Map();

  constructor(deps: TableLoaderDeps, seed: number) {
    this.seed = seed;
    this.#deps = deps;
    this.#probe = new KeyProbe(seed);
  }

  /** The table, if it can be had without waiting. */
  tableOf(vbucket: VBucket): KeyTable | undefined {
    if (vbucket.table === undefined && vbucket.assignedSeqno === 0) {
      vbucket.table = new KeyTable(this.seed);
    }
    return vbucket.table;
  }

  /** Calls `listener` in the tick in which the table appears, so nothing can jump ahead of it. */
  whenLoaded(vbucket: VBucket, listener: LoadListener): void {
    const waiting = this.#listeners.get(vbucket);
    if (waiting !== undefined) return void waiting.push(listener);
    const listeners = [listener];
    this.#listeners.set(vbucket, listeners);
    void this.turns.run(async () => {
      let error: Error | undefined = this.#damaged.get(vbucket);
      try {
        if (error === undefined) await this.#load(vbucket);
      } catch (cause) {
        error = this.#deps.health.noteIfDamage(typedError(cause));
        if (error instanceof CorruptionError) this.#damaged.set(vbucket, error);
      }
      this.#listeners.delete(vbucket);
      for (const each of listeners) each(error);
    });
  }

  /** Makes the vBucket fail from now on, as if its load had met this damage. */
  condemn(vbucket: VBucket, error: CorruptionError): void {
    vbucket.unload();
    this.#damaged.set(vbucket, error);
  }

  /** The vBucket has a new segment, which may be whole although the last was not. */
  forgetDamage(vbucket: VBucket): void {
    this.#damaged.delete(vbucket);
  }

  load(vbucket: VBucket): Promise<void> {
    if (this.tableOf(vbucket) !== undefined) return Promise.resolve();
    return new Promise((resolve, reject) => {
      this.whenLoaded(vbucket, (error) => (error === undefined ? resolve() : reject(error)));
    });
  }

  async #load(vbucket: VBucket): Promise<void> {
    const table = new KeyTable(this.seed, this.#expectedKeys(vbucket));
    try {
      await this.#loadSegment(vbucket, table);
      await this.#loadTail(vbucket, table);
    } catch (error) {
      vbucket.unload();
      if (this.#deps.descriptors.relieve(error)) return this.#load(vbucket);
      throw error;
    }
  }

  /** Keys spread evenly. The bounds are for those that do not, and for counts that are wrong. */
  #expectedKeys({ summary }: VBucket): number {
    const { tallies, vbucketCount } = this.#deps;
    const documents = tallies.list().reduce((sum, tally) => sum + tally.documents, 0);
    const keys = Math.min(documents / vbucketCount, summary.liveBytes / RECORD_HEADER_BYTES);
    return Math.max(0, Math.floor(Math.min(keys, EXPECTED_KEYS_MAX)));
  }

  async #loadSegment(vbucket: VBucket, table: KeyTable): Promise<void> {
    const { lister, onStaleIndex } = this.#deps;
    const wasIndexed = await lister.segment(
      vbucket.id,
      vbucket.segment,
      (record, bytes, keyAt, offset) => {
        if (!this.#belongs(record)) return;
        const probe = this.#probe.setBytes(record.collectionId, bytes, keyAt, record.keyLength);
        const entry = table.find(probe);
        if (!isBareTombstone(record)) {
          table.set(entry || table.add(probe), record, vbucket.shifted(offset));
        } else if (entry !== NO_ENTRY) {
          table.remove(entry);
        }
      },
    );
    if (!wasIndexed) onStaleIndex(vbucket);
  }

  #loadTail(vbucket: VBucket, table: KeyTable): Promise<void> {
    const visit: RecordVisitor = (record, bytes, keyAt, offset) => {
      if (!this.#belongs(record)) return;
      const probe = this.#probe.setBytes(record.collectionId, bytes, keyAt, record.keyLength);
      vbucket.show(table, table.find(probe) || table.add(probe), record, offset);
    };
    return this.#deps.lister.tail(vbucket, visit, () => {
      table.trim();
      vbucket.table = table;
    });
  }

  #belongs({ kind, collectionId }: RecordHeader): boolean {
    return !isProvisional(kind) && this.#deps.catalog.has(collectionId);
  }
}
