/** Fetches the record that a key table's entry points to, and checks that it is that record. */
import {
  decodeRecordHeader,
  hasIntactValue,
  readRecordHeader,
  RecordHeader,
} from '../../format/record.js';
import { CorruptionError } from '../../format/storage-errors.js';
import { CachedFile } from '../../wal/descriptor-cache.js';
import { typedError } from '../../wal/disk.js';
import { segmentFile } from '../../wal/store-files.js';
import type { Entry } from './key-table.js';
import type { StoreState } from './store-state.js';
import { MISS, ValueCache } from './value-cache.js';
import type { VBucket } from './vbucket.js';

/** From this size, a read is long enough to be worth moving off the main thread. */
const ASYNC_READ_BYTES_MIN: number = 1024 * 1024;

/** A record in a buffer that the next read may reuse. Copy whatever must last. */
export class StoredRecord extends RecordHeader {
  bytes: Buffer = Buffer.alloc(0);
  at: number = 0;

  get valueStart(): number {
    return this.at + this.valueOffset;
  }

  get end(): number {
    return this.at + this.length;
  }
}

/** Where a record should be, and what should be there. It stays true if the key changes. */
interface Target {
  file: CachedFile;
  position: number;
  length: number;
  vbucket: number;
  seqno: number;
  casNanos: number;
}

export class RecordReader {
  readonly cache: ValueCache;
  readonly #state: StoreState;
  readonly #record: StoredRecord = new StoredRecord();

  constructor(state: StoreState, cacheBytes: number) {
    this.#state = state;
    this.cache = new ValueCache(cacheBytes);
  }

  /** Passes the record to `use`, at once unless it is large and must come from a file. */
  fetch<Result>(
    vbucket: VBucket,
    entry: Entry,
    use: (record: StoredRecord) => Result,
  ): Result | Promise<Result> {
    const length = vbucket.table!.length(entry);
    if (length < ASYNC_READ_BYTES_MIN) return use(this.read(vbucket, entry));
    const cached = this.#cached(vbucket, entry, length);
    return cached ? use(cached) : this.#fetchAsync(this.#locate(vbucket, entry), use);
  }

  read(vbucket: VBucket, entry: Entry): StoredRecord {
    const { cache } = this;
    const length = vbucket.table!.length(entry);
    const cached = this.#cached(vbucket, entry, length);
    if (cached !== undefined) return cached;

    const target = this.#locate(vbucket, entry);
    const isCacheable = length <= cache.recordBytesMax;
    const bytes = isCacheable ? cache.ring : Buffer.allocUnsafe(length);
    const at = isCacheable ? cache.reserve(length) : 0;
    let count: number;
    try {
      count = target.file.read(bytes, at, length, target.position);
    } catch (error) {
      throw typedError(error);
    }
    const record = this.#check(target, bytes, at, count);
    if (isCacheable) cache.keep(target.vbucket, target.seqno, at);
    return record;
  }

  async #fetchAsync<Result>(
    target: Target,
    use: (record: StoredRecord) => Result,
  ): Promise<Result> {
    const { cache } = this;
    const bytes = await target.file
      .readAsync(Buffer.allocUnsafe(target.length), target.position)
      .catch((error: unknown) => Promise.reject(typedError(error)));
    const record = this.#check(target, bytes, 0, bytes.length);
    if (target.length <= cache.recordBytesMax) {
      const at = cache.reserve(target.length);
      bytes.copy(cache.ring, at);
      cache.keep(target.vbucket, target.seqno, at);
    }
    return use(record);
  }

  #cached(vbucket: VBucket, entry: Entry, length: number): StoredRecord | undefined {
    const at = this.cache.find(vbucket.id, vbucket.table!.seqno(entry), length);
    if (at === MISS) return undefined;
    const record = this.#record;
    record.bytes = this.cache.ring;
    record.at = at;
    readRecordHeader(record.bytes, at, record);
    return record;
  }

  #locate(vbucket: VBucket, entry: Entry): Target {
    const { runtime, place, logFiles } = this.#state;
    const table = vbucket.table!;
    const seqno = table.seqno(entry);
    let position = table.offset(entry);
    let file: CachedFile;
    if (position < vbucket.segment.length) {
      file = vbucket.segmentReader ??= new CachedFile(
        runtime.descriptors,
        segmentFile(place, vbucket.id, vbucket.segment.id).path,
      );
    } else {
      const logPosition = vbucket.tail.positionOf(seqno);
      const generation = logFiles.holding(logPosition);
      file = generation.reader;
      position = generation.offsetOf(logPosition);
    }
    const length = table.length(entry);
    return { file, position, length, vbucket: vbucket.id, seqno, casNanos: table.casNanos(entry) };
  }

  #check(target: Target, bytes: Buffer, at: number, count: number): StoredRecord {
    const record = this.#record;
    record.bytes = bytes;
    record.at = at;
    const fault = faultIn(record, target, count);
    if (fault !== undefined) throw new CorruptionError(target.file.path, target.position, fault);
    return record;
  }
}

function faultIn(record: StoredRecord, target: Target, count: number): string | undefined {
  if (count < target.length) return 'the file is cut short';
  if (!decodeRecordHeader(record.bytes, record.at, record)) return 'bad record header';
  // A vBucket and a seqno name one record, and the CAS rules out its twin from another history.
  const isExpected =
    record.vbucket === target.vbucket &&
    record.seqno === target.seqno &&
    record.casNanos === target.casNanos &&
    record.length === target.length;
  if (!isExpected) return 'another record is in its place';
  return hasIntactValue(record.bytes, record.at, record) ? undefined : 'bad value checksum';
}
