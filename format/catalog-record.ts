/**
 * The value of a catalog record holds its change twice, since a store cannot open without the changes
 * that only its log has. The second copy is field 15 of the change, which comes last:
 *
 *   the change again, its u32 length, its u32 checksum
 */
import { checksum } from './checksum.js';
import { putU32, putVarint, u32At } from './integers.js';
import { type CatalogChange, encodeCatalogChange } from './manifest.js';
import { NO_VBUCKET, RecordHeader, RecordKind, wholeRecord } from './record.js';

/** Field 15, with a length. */
const SPARE_TAG: number = (15 << 3) | 2;
const TRAILER_BYTES: number = 8;
const VARINT_BYTES_MAX: number = 5;

export function catalogValue(change: CatalogChange): Buffer {
  return withSpare(encodeCatalogChange(change));
}

/**
 * The whole of a damaged catalog record, from whichever copy of its change is left. `head` is its
 * header if that is intact.
 */
export function restoreCatalogRecord(
  damaged: Buffer,
  commit: number,
  head: RecordHeader | undefined,
): Buffer | undefined {
  const copies = [spareIn(damaged) ?? [], head ? likelyFirstCopies(damaged, head) : []].flat();
  for (const value of copies.map(withSpare)) {
    const header = Object.assign(
      new RecordHeader(),
      head ?? {
        kind: RecordKind.StoreWide,
        vbucket: NO_VBUCKET,
        commit,
        valueLength: value.length,
      },
    );
    if (head === undefined) header.sumValue(value, 0);
    const record = wholeRecord(header, value, value);
    if (record.length === damaged.length && header.matchesValue(value, 0)) return record;
  }
  return undefined;
}

function withSpare(change: Buffer): Buffer {
  const { length } = change;
  const bytes = Buffer.allocUnsafe(2 * length + 1 + VARINT_BYTES_MAX + TRAILER_BYTES);
  bytes[change.copy(bytes)] = SPARE_TAG;
  const spareAt = putVarint(bytes, length + 1, length + TRAILER_BYTES);
  const trailerAt = spareAt + change.copy(bytes, spareAt);
  putU32(bytes, trailerAt, length);
  putU32(bytes, trailerAt + 4, checksum(change, 0, length));
  return bytes.subarray(0, trailerAt + TRAILER_BYTES);
}

function spareIn(record: Buffer): Buffer | undefined {
  const end = record.length - TRAILER_BYTES;
  const start = end - u32At(record, end);
  const isIntact =
    start >= 0 && start < end && checksum(record, start, end) === u32At(record, end + 4);
  return isIntact ? record.subarray(start, end) : undefined;
}

/** One for each length that the spare field's varint could have. */
function likelyFirstCopies(record: Buffer, { headLength, valueLength }: RecordHeader): Buffer[] {
  return Array.from(
    { length: VARINT_BYTES_MAX },
    (_, less) => (valueLength - TRAILER_BYTES - 2 - less) / 2,
  )
    .filter((length) => Number.isInteger(length) && length > 0)
    .map((length) => record.subarray(headLength, headLength + length));
}
