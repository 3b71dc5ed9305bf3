import type { CachedFile } from '../../../wal/io/descriptor-cache.js';
import { ASYNC_READ_BYTES_MIN } from '../read/record-reader.js';
import type { FoundRecord } from './record-window.js';

const RECORDS_MAX: number = 512;
const BYTES_MAX: number = 512 * 1024;

/** The wanted records of a piece of history that is short enough to read without a pause. */
export class Stretch {
  readonly records: FoundRecord[] = [];
  /** It covers the history up to this commit number. */
  through: number;
  /** The last record's value is still being read. */
  loading: Promise<void> | undefined;
  readonly #wants: (record: FoundRecord) => boolean;
  #seen: number = 0;
  #bytes: number = 0;

  constructor(after: number, wants: (record: FoundRecord) => boolean) {
    this.through = after;
    this.#wants = wants;
  }

  get isFull(): boolean {
    return this.#seen >= RECORDS_MAX || this.#bytes >= BYTES_MAX;
  }

  /** `file` holds the record now. It may not after an `await`, so every read starts here. */
  offer(record: FoundRecord, file: CachedFile): void {
    this.#seen++;
    if (this.#wants(record)) {
      if (!record.isWhole) this.#load(record, file);
      this.records.push(record);
      this.#bytes += record.length;
    }
    this.through = record.commit;
  }

  #load(record: FoundRecord, file: CachedFile): void {
    const bytes = Buffer.allocUnsafe(record.length);
    const take = (read: Buffer): void => {
      record.bytes = read;
      record.at = 0;
    };
    if (bytes.length >= ASYNC_READ_BYTES_MIN)
      this.loading = file.readAsync(bytes, record.offset).then(take);
    else take(bytes.subarray(0, file.read(bytes, 0, bytes.length, record.offset)));
  }
}
