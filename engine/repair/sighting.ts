/** What a walk over a damaged file meets: records, and holes where records should be. */
import {
  decodeRecordHeader,
  hasIntactValue,
  RECORD_BYTES_MIN,
  readPlausibleHeader,
  RecordHeader,
} from '../../format/record.js';
import type { IndexEntry } from '../../format/seqno-index.js';

/** A record whose head is intact. Its buffers are valid until the walk goes on. */
export interface SeenRecord {
  file: string;
  offset: number;
  header: RecordHeader;
  key: Buffer;
  /** As it is stored. Undefined if it is damaged, or lies in a value file. */
  value: Buffer | undefined;
  fault: string | undefined;
  /**
   * False if it was found by searching. Such a record is intact, but it could be part of some
   * document's value, or of a write that failed.
   */
  isConfirmed: boolean;
}

/** Bytes in which no record's head can be read. */
export interface Hole {
  file: string;
  offset: number;
  length: number;
  /** In a log, the commit number of the one record that was here. */
  commit?: number;
  /** In a segment, what the index has of the one record that was here. */
  entry?: IndexEntry;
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
  const key = bytes.subarray(at + header.headerLength, at + header.headLength);
  const valueAt = header.valueOffsetFrom(at);
  const isIntact = hasIntactValue(bytes, at, header);
  const value = isIntact ? bytes.subarray(valueAt, valueAt + header.valueLength) : undefined;
  const fault = isIntact || header.isInValueFile ? undefined : 'bad value checksum';
  return { file, offset, header, key, value, fault, isConfirmed };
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
  for (let at = from; at < to && at + RECORD_BYTES_MIN <= bytes.length; at++) {
    // The fields rule out nearly every position, at a fraction of the checksum's cost.
    const isLikely = readPlausibleHeader(bytes, at, header) && accepts(header, at);
    if (isLikely && decodeRecordHeader(bytes, at, header)) return at;
  }
  return undefined;
}
