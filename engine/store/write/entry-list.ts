/** Index entries on their way to the log, and the limits on what one document may have. */
import { ValueTooLargeError } from '../../../format/errors.js';
import { DOCUMENT_ENTRIES_MAX, KEY_BYTES_MAX, TUPLE_BYTES_MAX } from '../../../format/limits.js';
import { ENTRY_OVERHEAD_BYTES_MAX, packEntry } from '../../../format/order/index-entry.js';
import { ENTRIES_VBUCKET, RecordKind } from '../../../format/record.js';
import { writeKey } from '../keys/key-probe.js';
import type { LiveIndex } from '../order/live-indexes.js';
import { StagedRecord, type WriteOp } from './write-op.js';

const NO_ENTRIES: Buffer = Buffer.alloc(0);
const BYTES_MIN: number = 16 * 1024;

export class EntryList {
  length: number = 0;
  readonly #key: Buffer = Buffer.alloc(KEY_BYTES_MAX);
  #bytes: Buffer = Buffer.allocUnsafeSlow(BYTES_MIN);

  add({ space }: LiveIndex, tuple: string, key: string, isRemoval: boolean): void {
    const needed = this.length + ENTRY_OVERHEAD_BYTES_MAX + tuple.length;
    if (needed > this.#bytes.length) this.#bytes = Buffer.concat([this.#bytes], 2 * needed);
    const keyLength = writeKey(key, this.#key);
    this.length = packEntry(
      space,
      tuple,
      this.#key,
      keyLength,
      isRemoval,
      this.#bytes,
      this.length,
    );
  }

  /** Gives them packed end to end, and starts anew. */
  take(): Buffer {
    if (this.length === 0) return NO_ENTRIES;
    const entries = Buffer.allocUnsafe(this.length);
    this.#bytes.copy(entries, 0, 0, this.length);
    this.length = 0;
    return entries;
  }
}

/** Throws unless a document with this content may have the tuples that it gives. */
export function checkedTuples(index: LiveIndex, json: unknown, key: string): readonly string[] {
  const tuples = index.coder.tuplesOf(json);
  const isTooLong = tuples.some(({ length }) => length > TUPLE_BYTES_MAX);
  if (!isTooLong && tuples.length <= DOCUMENT_ENTRIES_MAX) return tuples;
  const fault = isTooLong
    ? `values of more than ${TUPLE_BYTES_MAX} bytes`
    : `more than ${DOCUMENT_ENTRIES_MAX} entries`;
  throw new ValueTooLargeError(
    `document ${JSON.stringify(key)} would have ${fault} in index "${index.name}"`,
  );
}

/** The record that holds these entries in the log. No segment and no other copy gets it. */
export function entriesRecord(op: WriteOp, entries: Buffer): StagedRecord {
  const record = new StagedRecord(op);
  record.kind = RecordKind.StoreWide;
  record.vbucket = ENTRIES_VBUCKET;
  record.valueLength = entries.length;
  record.sumValue(entries, 0);
  return record;
}
