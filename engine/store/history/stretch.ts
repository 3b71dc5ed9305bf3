import { CorruptionError } from '../../../format/storage-errors.js';
import type { CachedFile, FilePlace } from '../../../wal/io/descriptor-cache.js';
import { ASYNC_READ_BYTES_MIN } from '../keys/read-meter.js';
import type { StoredRecord } from '../read/stored-record.js';
import type { HistoryFiles } from './history-files.js';

const RECORDS_MAX: number = 512;
const BYTES_MAX: number = 512 * 1024;

/** The wanted records of a piece of history that is short enough to read without a pause. */
export class Stretch {
  readonly records: StoredRecord[] = [];
  /** Those of the records whose values are damaged. The others have theirs. */
  readonly damage: Map<StoredRecord, CorruptionError> = new Map();
  /** It covers the history up to this commit number. */
  through: number;
  /** The last record's value is still being read. */
  loading: Promise<void> | undefined;
  readonly #wants: (record: StoredRecord) => boolean;
  #seen: number = 0;
  #bytes: number = 0;

  constructor(after: number, wants: (record: StoredRecord) => boolean) {
    this.through = after;
    this.#wants = wants;
  }

  get isFull(): boolean {
    return this.#seen >= RECORDS_MAX || this.#bytes >= BYTES_MAX;
  }

  /** `file` holds the record now. It may not after an `await`, so every read starts here. */
  offer(record: StoredRecord, file: CachedFile, files: HistoryFiles): void {
    this.#seen++;
    if (this.#wants(record)) {
      if (!record.isWhole) this.#load(record, files.placeOfValue(record, file));
      else if (!record.takeValue()) this.damage.set(record, record.damage('bad value checksum'));
      this.records.push(record);
      this.#bytes += record.weight;
    }
    this.through = record.commit;
  }

  #load(record: StoredRecord, { file, position }: FilePlace): void {
    const bytes = Buffer.allocUnsafe(record.valueLength);
    const take = (read: Buffer): void => {
      if (record.takeValue(read, 0)) return;
      const reason = read.length < bytes.length ? 'the file is cut short' : 'bad value checksum';
      this.damage.set(
        record,
        new CorruptionError(file.path, record.isInValueFile ? position : record.offset, reason),
      );
    };
    if (bytes.length >= ASYNC_READ_BYTES_MIN)
      this.loading = file.readAsync(bytes, position).then(take);
    else take(bytes.subarray(0, file.read(bytes, 0, bytes.length, position)));
  }
}
