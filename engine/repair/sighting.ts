/** What a walk over a damaged file meets: records, and holes where records should be. */
import {
  decodeRecordHeader,
  hasIntactValue,
  isPlausible,
  readRecordHeader,
  RECORD_HEADER_BYTES,
  RecordHeader,
} from '../../format/record.js';
import { StoredRecord } from '../store/index.js';

/** Its buffers are valid until the walk goes on. */
export interface SeenRecord {
  file: string;
  offset: number;
  header: RecordHeader;
  key: Buffer;
  /** Undefined if the record is damaged. */
  value: Pick<StoredRecord, 'body' | 'xattrs'> | undefined;
  fault: string | undefined;
  /**
   * False if it was found by searching. Such a record is intact, but it could be part of some
   * document's value, or of a write that failed.
   */
  isConfirmed: boolean;
}

/** Bytes in which no record can be identified. */
export interface Hole {
  file: string;
  offset: number;
  length: number;
  /** In a log, the commit number of the one record that was here. */
  commit?: number;
  header?: undefined;
  fault: string;
}

export type Sighting = SeenRecord | Hole;

/** The record at `bytes[at]`, which is `offset` of `file`. `header` is its decoded header. */
export function seeRecord(
  file: string,
  offset: number,
  bytes: Buffer,
  at: number,
  header: RecordHeader,
  isConfirmed: boolean,
): SeenRecord {
  const key = bytes.subarray(at + RECORD_HEADER_BYTES, at + header.valueOffset);
  const seen: SeenRecord = {
    file,
    offset,
    header,
    key,
    value: undefined,
    fault: undefined,
    isConfirmed,
  };
  const record = new StoredRecord().load(bytes, at);
  if (!hasIntactValue(bytes, at, header)) seen.fault = 'bad value checksum';
  else if (record.unpack()) seen.value = record;
  else seen.fault = 'malformed value';
  return seen;
}

export function recordHeaderAt(bytes: Buffer, at: number): RecordHeader | undefined {
  const header = new RecordHeader();
  return decodeRecordHeader(bytes, at, header) ? header : undefined;
}

/** The first position in `[from, to)` at which an intact and acceptable record header starts. */
export function searchRecord(
  bytes: Buffer,
  from: number,
  to: number,
  accepts: (header: RecordHeader, at: number) => boolean,
): number | undefined {
  const header = new RecordHeader();
  for (let at = from; at < to && at + RECORD_HEADER_BYTES <= bytes.length; at++) {
    // The fields rule out nearly every position, at a fraction of the checksum's cost.
    readRecordHeader(bytes, at, header);
    if (isPlausible(header) && accepts(header, at) && decodeRecordHeader(bytes, at, header)) {
      return at;
    }
  }
  return undefined;
}
