/** Reads and checks the value of a record whose head has been found, and has a damaged one mended. */
import {
  Coding,
  Datatype,
  LARGE_VALUE_BYTES_MIN,
  RecordKind,
  wholeRecord,
} from '../../../format/record.js';
import { CorruptionError } from '../../../format/storage-errors.js';
import type { FilePlace } from '../../../wal/io/descriptor-cache.js';
import type { Versions } from '../../../wal/manifest/versions.js';
import type { Health } from '../../../wal/tasks/health.js';
import type { ValueFiles } from '../../../wal/values/value-files.js';
import { isMendable, type Mending } from '../keys/mending.js';
import type { ReadMeter } from '../keys/read-meter.js';
import type { RecordCache } from '../keys/record-cache.js';
import { type FoundRecord, type Later } from './found-record.js';

interface ValueReaderDeps {
  health: Health;
  versions: Versions;
  meter: ReadMeter;
  cache: RecordCache;
  values: ValueFiles;
  mending: Mending;
}

export class ValueReader {
  readonly #deps: ValueReaderDeps;

  constructor(deps: ValueReaderDeps) {
    this.#deps = deps;
  }

  /** Passes a usable record to `use` with its value, at once unless reading that would take long. */
  withValue<Result>(record: FoundRecord, use: (record: FoundRecord) => Result): Later<Result> {
    if (
      record.value !== undefined ||
      record.isWhole ||
      this.#deps.meter.beginRead(record.valueLength)
    ) {
      try {
        this.withValueNow(record);
      } catch (error) {
        return this.#withMendedValue(record, error).then(use);
      }
      return use(record);
    }
    const own = record.copy();
    return this.#withValueLater(own)
      .catch((error: unknown) => this.#withMendedValue(own, error))
      .then(use);
  }

  /**
   * For a write, which cannot wait once it has begun. If it will need the record's value and another copy
   * could mend that, the value is read now. A promise of it never rejects: the write meets what is left.
   */
  forWrite(record: FoundRecord, needsBody: boolean): Later<FoundRecord> {
    const isNeeded = needsBody || (record.datatype & Datatype.Xattr) !== 0;
    if (!isNeeded || record.value !== undefined || !this.#deps.mending.hasDonors) return record;
    // The form in which the cache would keep it has lost its weight.
    record.isKept = false;
    try {
      return this.withValueNow(record);
    } catch (error) {
      if (!(error instanceof CorruptionError)) return record;
      const own = record.copy();
      return this.#withMendedValue(own, error).catch(() => own);
    }
  }

  async #withValueLater(own: FoundRecord): Promise<FoundRecord> {
    const place = this.#placeOfValue(own);
    let value: Buffer;
    try {
      value = await place.file.readAsync(Buffer.allocUnsafe(own.valueLength), place.position);
    } catch (error) {
      throw this.#valueFailure(own, error);
    }
    return this.#takeValue(own, value, place);
  }

  /** Throws the error unless another copy may be able to help. */
  #withMendedValue(record: FoundRecord, error: unknown): Promise<FoundRecord> {
    const { mending } = this.#deps;
    if (!isMendable(mending, error)) throw error;
    const own = record.copy();
    return mending
      .valueOf(own)
      .then((value) =>
        value !== undefined && own.takeMendedValue(value) ? own : Promise.reject(error),
      );
  }

  /** Like `withValue`, for a caller that cannot wait, such as a write that depends on the value. */
  withValueNow(record: FoundRecord): FoundRecord {
    if (record.value !== undefined) return record;
    if (record.isWhole) {
      if (record.takeValue()) return record;
      throw this.#valueFailure(record, record.damage('bad value checksum'));
    }
    const { meter } = this.#deps;
    const place = this.#placeOfValue(record);
    let value = Buffer.allocUnsafe(record.valueLength);
    try {
      meter.beginRead(0);
      const count = place.file.read(value, 0, value.length, place.position);
      meter.endRead(count);
      if (count < value.length) value = value.subarray(0, count);
    } catch (error) {
      throw this.#valueFailure(record, error);
    }
    return this.#takeValue(record, value, place);
  }

  #placeOfValue(record: FoundRecord): FilePlace {
    if (!record.isInValueFile)
      return { file: record.file!, position: record.valueOffsetFrom(record.offset) };
    const { values, versions } = this.#deps;
    try {
      return values.locate(versions.current.valueFiles, record);
    } catch (error) {
      throw this.#valueFailure(record, error);
    }
  }

  /** Takes a value that was read by itself. */
  #takeValue(record: FoundRecord, value: Buffer, { file, position }: FilePlace): FoundRecord {
    if (record.isInValueFile) {
      record.path = file.path;
      record.offset = position;
    }
    if (!record.takeValue(value, 0)) {
      throw this.#valueFailure(
        record,
        record.damage(
          value.length < record.valueLength ? 'the file is cut short' : 'bad value checksum',
        ),
      );
    }
    const { cache } = this.#deps;
    const isCurrent = record.shown === record.owner.shown;
    if (!record.isKept || !isCurrent || value.length > cache.recordBytesMax) return record;
    const whole = worthCaching(record, value);
    if (whole === undefined) return record;
    cache.put(record.hash, whole, 0, whole.length);
    return record.load(whole, 0);
  }

  #valueFailure(record: FoundRecord, error: unknown): Error {
    if (error instanceof CorruptionError) this.#deps.mending.attribute(error, record);
    return this.#deps.health.readFailure(error);
  }
}

/**
 * The form in which to cache a record whose value was read by itself, if any. Reading a large value
 * again costs about as much as copying it from the cache, unless it must be inflated.
 */
function worthCaching(record: FoundRecord, value: Buffer): Buffer | undefined {
  if (record.coding === Coding.Plain && (record.datatype & Datatype.Snappy) !== 0)
    return record.unpacked();
  if (record.kind !== RecordKind.Mutation || value.length >= LARGE_VALUE_BYTES_MIN)
    return undefined;
  return wholeRecord(record, record.bytes.subarray(record.keyAt), value);
}
