/** Fetches the record that a key table's entry points to, and checks that it is that record. */
import {
  Datatype,
  decodeRecordHeader,
  hasIntactValue,
  RECORD_HEADER_BYTES,
} from '../../../format/record.js';
import { CorruptionError } from '../../../format/storage-errors.js';
import { typedError } from '../../../wal/io/disk.js';
import type { Health } from '../../../wal/tasks/health.js';
import type { Runtime } from '../../runtime/runtime.js';
import type { KeyProbe } from '../keys/key-probe.js';
import type { Entry } from '../keys/key-table.js';
import { ReadMeter } from './read-meter.js';
import { StoredRecord } from './stored-record.js';
import { MISS, type ValueCache } from '../keys/value-cache.js';
import type { FilePlace, VBucket } from '../keys/vbucket.js';

/** From this size, a read is long enough to be worth moving off the main thread. */
export const ASYNC_READ_BYTES_MIN: number = 1024 * 1024;

/** Where a record should be, and what should be there. It stays true if the key changes. */
interface Target extends FilePlace {
  length: number;
  vbucket: number;
  seqno: number;
  casNanos: number;
}

export class RecordReader {
  cacheHits: number = 0;
  cacheMisses: number = 0;
  readonly #cache: ValueCache;
  readonly #runtime: Pick<Runtime, 'clock' | 'descriptors'>;
  readonly #health: Health;
  readonly #meter: ReadMeter;
  readonly #record: StoredRecord = new StoredRecord();

  constructor(runtime: Pick<Runtime, 'clock' | 'descriptors'>, health: Health, cache: ValueCache) {
    this.#runtime = runtime;
    this.#health = health;
    this.#meter = new ReadMeter(runtime.clock);
    this.#cache = cache;
  }

  /** The key's current record, if it is in the cache. The caller counts the hit if it uses it. */
  peek(probe: KeyProbe): StoredRecord | undefined {
    const record = this.#cachedUnder(probe.hash);
    const isOfKey =
      record?.keyLength === probe.length &&
      record.collectionId === probe.collectionId &&
      probe.isAt(record.bytes, record.at + RECORD_HEADER_BYTES);
    return isOfKey ? record : undefined;
  }

  /** Passes the record to `use`, at once unless it must come from a file and that would take long. */
  fetch<Result>(
    vbucket: VBucket,
    entry: Entry,
    use: (record: StoredRecord) => Result,
  ): Result | Promise<Result> {
    const cached = this.#cached(vbucket, entry);
    if (cached !== undefined) return use(cached);
    const { clock, descriptors } = this.#runtime;
    const now = clock.monotonic();
    const blocks =
      vbucket.table!.length(entry) < ASYNC_READ_BYTES_MIN &&
      (this.#meter.allowsBlocking(now) || !descriptors.hasRoomToRead);
    return blocks
      ? use(this.#readFromFile(vbucket, entry, now))
      : this.#fetchAsync(vbucket, entry, use);
  }

  /** For a caller that cannot wait, such as a write that depends on the record. */
  read(vbucket: VBucket, entry: Entry): StoredRecord {
    return (
      this.#cached(vbucket, entry) ??
      this.#readFromFile(vbucket, entry, this.#runtime.clock.monotonic())
    );
  }

  #readFromFile(vbucket: VBucket, entry: Entry, now: number): StoredRecord {
    const cache = this.#cache;
    const target = this.#locate(vbucket, entry);
    const { length } = target;
    const isCachedAsRead =
      length <= cache.recordBytesMax && (vbucket.table!.datatype(entry) & Datatype.Snappy) === 0;
    const at = isCachedAsRead ? cache.reserve(length) : 0;
    const bytes = isCachedAsRead ? cache.ring : Buffer.allocUnsafe(length);
    let count: number;
    try {
      count = target.file.read(bytes, at, length, target.position);
    } catch (error) {
      throw this.#failure(error);
    }
    this.#meter.note(now, length);
    const record = this.#check(target, bytes, at, count);
    const hash = vbucket.table!.hashOf(entry);
    if (isCachedAsRead) cache.keep(hash, at);
    else this.#copyToCache(hash, record);
    return record;
  }

  async #fetchAsync<Result>(
    vbucket: VBucket,
    entry: Entry,
    use: (record: StoredRecord) => Result,
  ): Promise<Result> {
    const table = vbucket.table!;
    const target = this.#locate(vbucket, entry);
    const bytes = await target.file
      .readAsync(Buffer.allocUnsafe(target.length), target.position)
      .catch((error: unknown) => Promise.reject(this.#failure(error)));
    const record = this.#check(target, bytes, 0, bytes.length);
    const isStillCurrent =
      vbucket.table === table && table.hasRevision(entry) && table.seqno(entry) === target.seqno;
    if (isStillCurrent) this.#copyToCache(table.hashOf(entry), record);
    return use(record);
  }

  #copyToCache(hash: number, { bytes, at, end, length }: StoredRecord): void {
    const cache = this.#cache;
    if (length > cache.recordBytesMax) return;
    const place = cache.reserve(length);
    bytes.copy(cache.ring, place, at, end);
    cache.keep(hash, place);
  }

  #cached(vbucket: VBucket, entry: Entry): StoredRecord | undefined {
    const table = vbucket.table!;
    const record = this.#cachedUnder(table.hashOf(entry));
    if (record?.vbucket !== vbucket.id || record.seqno !== table.seqno(entry)) {
      return void this.cacheMisses++;
    }
    this.cacheHits++;
    return record;
  }

  #cachedUnder(hash: number): StoredRecord | undefined {
    const at = this.#cache.find(hash);
    return at === MISS ? undefined : this.#record.load(this.#cache.ring, at);
  }

  #locate(vbucket: VBucket, entry: Entry): Target {
    const table = vbucket.table!;
    const seqno = table.seqno(entry);
    const { file, position } = vbucket.locate(seqno, vbucket.offsetOf(entry)!);
    const length = table.length(entry);
    return { file, position, length, vbucket: vbucket.id, seqno, casNanos: table.casNanos(entry) };
  }

  #check(target: Target, bytes: Buffer, at: number, count: number): StoredRecord {
    const record = this.#record;
    record.bytes = bytes;
    record.at = at;
    const fault = faultIn(record, target, count);
    if (fault === undefined) return record;
    throw this.#failure(new CorruptionError(target.file.path, target.position, fault));
  }

  #failure(error: unknown): Error {
    return this.#health.noteIfDamage(typedError(error));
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
  if (!hasIntactValue(record.bytes, record.at, record)) return 'bad value checksum';
  return record.unpack() ? undefined : 'malformed value';
}
