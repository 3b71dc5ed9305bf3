import {
  decodeRecordHeader,
  RECORD_HEAD_BYTES_MAX,
  RECORD_HEADER_BYTES,
} from '../../../format/record.js';
import { CorruptionError } from '../../../format/storage-errors.js';
import type { CachedFile } from '../../../wal/io/descriptor-cache.js';
import { StoredRecord } from '../read/stored-record.js';

/** A record met in a file. Its buffer is never reused, but may end before its value does. */
export class FoundRecord extends StoredRecord {
  path: string = '';
  offset: number = 0;

  get isWhole(): boolean {
    return this.end <= this.bytes.length;
  }

  get key(): string {
    const keyAt = this.at + RECORD_HEADER_BYTES;
    return this.bytes.toString('utf8', keyAt, keyAt + this.keyLength);
  }

  damage(reason: string): CorruptionError {
    return new CorruptionError(this.path, this.offset, reason);
  }
}

/** Reads records that follow one another, many with each system call. */
export class RecordWindow {
  readonly #windowBytes: number;
  #path: string | undefined;
  #bytes: Buffer | undefined;
  #start: number = 0;

  constructor(windowBytes: number) {
    this.#windowBytes = windowBytes;
  }

  /** The record at `offset`, whole if it fits a window. Nothing at or past `end` is read. */
  recordAt(file: CachedFile, offset: number, end: number): FoundRecord {
    const record = new FoundRecord();
    record.path = file.path;
    record.offset = offset;
    const buffered = this.#path === file.path ? this.#start + this.#bytes!.length - offset : 0;
    if (buffered < Math.min(RECORD_HEAD_BYTES_MAX, end - offset)) this.#fill(file, offset, end);
    this.#decode(record);
    if (!record.isWhole && record.length <= this.#windowBytes && offset > this.#start) {
      this.#fill(file, offset, end);
      this.#decode(record);
    }
    if (offset + record.length > end) throw record.damage('another record is in its place');
    return record;
  }

  #decode(record: FoundRecord): void {
    record.bytes = this.#bytes!;
    record.at = record.offset - this.#start;
    if (!decodeRecordHeader(record.bytes, record.at, record))
      throw record.damage('bad record header');
  }

  #fill(file: CachedFile, offset: number, end: number): void {
    const bytes = Buffer.allocUnsafe(Math.min(this.#windowBytes, end - offset));
    this.#bytes = bytes.subarray(0, file.read(bytes, 0, bytes.length, offset));
    this.#path = file.path;
    this.#start = offset;
  }
}
