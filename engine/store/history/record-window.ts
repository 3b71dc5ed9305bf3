import { decodeRecordHeader, RECORD_HEAD_BYTES_MAX } from '../../../format/record.js';
import type { CachedFile } from '../../../wal/io/descriptor-cache.js';
import { type Decoding, StoredRecord } from '../read/stored-record.js';

/** Reads records that follow one another, many with each system call. Their buffers are never reused. */
export class RecordWindow {
  readonly #decoding: Decoding;
  readonly #windowBytes: number;
  #path: string | undefined;
  #bytes: Buffer | undefined;
  #start: number = 0;

  constructor(decoding: Decoding, windowBytes: number) {
    this.#decoding = decoding;
    this.#windowBytes = windowBytes;
  }

  /** The record at `offset`, whole if it fits a window. Nothing at or past `end` is read. */
  recordAt(file: CachedFile, offset: number, end: number): StoredRecord {
    const record = new StoredRecord(this.#decoding);
    record.path = file.path;
    record.offset = offset;
    const buffered = this.#path === file.path ? this.#start + this.#bytes!.length - offset : 0;
    if (buffered < Math.min(RECORD_HEAD_BYTES_MAX, end - offset)) this.#fill(file, offset, end);
    this.#decode(record);
    if (
      !record.isWhole &&
      !record.isApart &&
      record.length <= this.#windowBytes &&
      offset > this.#start
    ) {
      this.#fill(file, offset, end);
      this.#decode(record);
    }
    if (offset + record.length > end) throw record.damage('another record is in its place');
    return record;
  }

  #decode(record: StoredRecord): void {
    record.placeHead(this.#bytes!, record.offset - this.#start, this.#bytes!.length);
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
