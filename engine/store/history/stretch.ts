import { Mark } from '../../../format/record.js';
import { CorruptionError } from '../../../format/storage-errors.js';
import type { CachedFile, FilePlace } from '../../../wal/io/descriptor-cache.js';
import type { Mending } from '../keys/mending.js';
import { ASYNC_READ_BYTES_MIN } from '../keys/read-meter.js';
import type { StoredRecord } from '../read/stored-record.js';
import type { HistoryFiles } from './history-files.js';

const RECORDS_MAX: number = 512;
const BYTES_MAX: number = 512 * 1024;

/**
 * The wanted records of a piece of history that is short enough to read without a pause, but ends in no
 * batch. A record keeps `Mark.BatchContinues` only if the next of these is of the same batch.
 */
export class Stretch {
  readonly records: StoredRecord[] = [];
  /** Those of the records whose values are damaged. The others have theirs. */
  readonly damage: Map<StoredRecord, CorruptionError> = new Map();
  /** It covers the history up to this commit number. */
  through: number;
  /** Of the values that are still being read. */
  readonly loading: Promise<void>[] = [];
  readonly #wants: (record: StoredRecord) => boolean;
  #seen: number = 0;
  #bytes: number = 0;
  /** The last record that was offered is not the last of its batch. */
  #isInBatch: boolean = false;
  /** The last wanted record of that batch. */
  #lastOfBatch: StoredRecord | undefined;

  constructor(after: number, wants: (record: StoredRecord) => boolean) {
    this.through = after;
    this.#wants = wants;
  }

  get isFull(): boolean {
    return !this.#isInBatch && (this.#seen >= RECORDS_MAX || this.#bytes >= BYTES_MAX);
  }

  /** `file` holds the record now. It may not after an `await`, so every read starts here. */
  offer(record: StoredRecord, file: CachedFile, files: HistoryFiles): void {
    // After a gap, which compaction leaves, nothing says that the batch goes on.
    if (record.commit !== this.through + 1) this.#isInBatch = false;
    if (!this.#isInBatch) this.#lastOfBatch = undefined;
    this.#isInBatch = (record.marks & Mark.BatchContinues) !== 0 && !this.isFull;
    if (this.#wants(record)) {
      if (this.#lastOfBatch !== undefined) this.#lastOfBatch.marks |= Mark.BatchContinues;
      record.marks &= ~Mark.BatchContinues;
      this.#lastOfBatch = record;
      if (!record.isWhole) this.#load(record, files.placeOfValue(record, file), files.mending);
      else if (!record.takeValue())
        this.loading.push(this.#mend(record, record.damage('bad value checksum'), files.mending));
      this.records.push(record);
      this.#bytes += record.weight;
    }
    this.#seen++;
    this.through = record.commit;
  }

  /** Takes back all that it has been offered. */
  rewind(after: number): void {
    this.records.length = 0;
    this.through = after;
  }

  #load(record: StoredRecord, { file, position }: FilePlace, mending: Mending): void {
    const bytes = Buffer.allocUnsafe(record.valueLength);
    const take = (read: Buffer): Promise<void> | undefined => {
      if (record.takeValue(read, 0)) return undefined;
      const reason = read.length < bytes.length ? 'the file is cut short' : 'bad value checksum';
      const offset = record.isInValueFile ? position : record.offset;
      return this.#mend(record, new CorruptionError(file.path, offset, reason), mending);
    };
    const loading =
      bytes.length >= ASYNC_READ_BYTES_MIN
        ? file.readAsync(bytes, position).then(take)
        : take(bytes.subarray(0, file.read(bytes, 0, bytes.length, position)));
    if (loading !== undefined) this.loading.push(loading);
  }

  async #mend(record: StoredRecord, damage: CorruptionError, mending: Mending): Promise<void> {
    mending.attribute(damage, record);
    const value = mending.hasDonors ? await mending.valueOf(record) : undefined;
    if (value === undefined || !record.takeMendedValue(value)) this.damage.set(record, damage);
  }
}
