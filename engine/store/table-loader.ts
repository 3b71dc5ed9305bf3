/** Builds a vBucket's key table the first time it is needed, from its seqno index and the log. */
import { isProvisional, RECORD_HEADER_BYTES, type RecordHeader } from '../../format/record.js';
import type { RecordVisitor } from '../../format/seqno-index.js';
import { CorruptionError } from '../../format/storage-errors.js';
import { typedError } from '../../wal/disk.js';
import { listSegment } from '../../wal/segment-reader.js';
import { SerialQueue } from '../../wal/serial-queue.js';
import { KeyProbe } from './key-probe.js';
import { KeyTable, NO_ENTRY } from './key-table.js';
import type { StoreState } from './store-state.js';
import { listTail } from './tail-reader.js';
import { isBareTombstone, type VBucket } from './vbucket.js';

const EXPECTED_KEYS_MAX: number = 100_000;

type LoadListener = (error: Error | undefined) => void;

export class TableLoader {
  /** Loads run one at a time. Whatever moves records between files takes its turn here too. */
  readonly turns: SerialQueue = new SerialQueue();
  readonly #state: StoreState;
  readonly #onStaleIndex: (vbucket: VBucket) => void;
  readonly #probe: KeyProbe;
  readonly #listeners: Map<VBucket, LoadListener[]> = new Map();
  /** Damage does not heal, so these are not read again. */
  readonly #damaged: Map<VBucket, CorruptionError> = new Map();

  constructor(state: StoreState, onStaleIndex: (vbucket: VBucket) => void) {
    this.#state = state;
    this.#onStaleIndex = onStaleIndex;
    this.#probe = new KeyProbe(state.probe.seed);
  }

  /** The table, if it can be had without waiting. */
  tableOf(vbucket: VBucket): KeyTable | undefined {
    if (vbucket.table === undefined && vbucket.assignedSeqno === 0) {
      vbucket.table = new KeyTable(this.#probe.seed);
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
        error = this.#state.health.noteIfDamage(typedError(cause));
        if (error instanceof CorruptionError) this.#damaged.set(vbucket, error);
      }
      this.#listeners.delete(vbucket);
      for (const each of listeners) each(error);
    });
  }

  /** Makes the vBucket fail from now on, as if its load had met this damage. */
  condemn(vbucket: VBucket, error: CorruptionError): void {
    vbucket.table = undefined;
    vbucket.abandonLoad();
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
    const table = new KeyTable(this.#probe.seed, this.#expectedKeys(vbucket));
    try {
      if (vbucket.segment.id !== 0) await this.#loadSegment(vbucket, table);
      await this.#loadTail(vbucket, table);
    } catch (error) {
      vbucket.abandonLoad();
      if (this.#state.runtime.descriptors.relieve(error)) return this.#load(vbucket);
      throw error;
    }
  }

  /** Keys spread evenly. The bounds are for those that do not, and for counts that are wrong. */
  #expectedKeys({ summary }: VBucket): number {
    const { tallies, vbuckets } = this.#state;
    const documents = tallies.list().reduce((sum, tally) => sum + tally.documents, 0);
    const keys = Math.min(documents / vbuckets.length, summary.liveBytes / RECORD_HEADER_BYTES);
    return Math.max(0, Math.floor(Math.min(keys, EXPECTED_KEYS_MAX)));
  }

  async #loadSegment(vbucket: VBucket, table: KeyTable): Promise<void> {
    const { runtime, place } = this.#state;
    const { disk, pacer } = runtime;
    const probe = this.#probe;
    const source = { disk, pacer, place, vbucket: vbucket.id, segment: vbucket.segment };
    const wasIndexed = await listSegment(source, (record, bytes, keyAt, offset) => {
      if (!this.#belongs(record)) return;
      probe.setBytes(record.collectionId, bytes, keyAt, record.keyLength);
      const entry = table.find(probe);
      if (!isBareTombstone(record)) {
        table.set(entry || table.add(probe), record, vbucket.shifted(offset));
      } else if (entry !== NO_ENTRY) {
        table.remove(entry);
      }
    });
    if (!wasIndexed) this.#onStaleIndex(vbucket);
  }

  #loadTail(vbucket: VBucket, table: KeyTable): Promise<void> {
    const probe = this.#probe;
    const visit: RecordVisitor = (record, bytes, keyAt, offset) => {
      if (!this.#belongs(record)) return;
      probe.setBytes(record.collectionId, bytes, keyAt, record.keyLength);
      vbucket.show(table, table.find(probe) || table.add(probe), record, offset);
    };
    return listTail(this.#state, vbucket, visit, () => {
      table.trim();
      vbucket.table = table;
    });
  }

  #belongs({ kind, collectionId }: RecordHeader): boolean {
    return !isProvisional(kind) && this.#state.catalog.byId(collectionId) !== undefined;
  }
}
