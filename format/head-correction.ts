/**
 * Puts one wrong byte of a record's head right, from the head's own checksum. In the log nothing else
 * has the record's key, and another copy of the store may have compacted the record away.
 *
 * Wider damage passes for one wrong byte a few times in a million. It must then still leave a head
 * that the caller recognises.
 */
import { isSealed, undoWrongByte } from './checksum.js';
import {
  HEAD_LENGTH_OFFSETS,
  headLengthAt,
  readPlausibleHeader,
  RECORD_BYTES_MIN,
  RECORD_HEAD_BYTES_MAX,
  RecordHeader,
} from './record.js';

/** Gives the corrected head of the damaged `record` in a buffer of its own, if `isExpected` accepts it. */
export function correctedHead(
  record: Buffer,
  isExpected: (header: RecordHeader, key: Buffer) => boolean,
): Buffer | undefined {
  if (record.length < RECORD_BYTES_MIN) return undefined;
  const bytes = Buffer.from(record.subarray(0, RECORD_HEAD_BYTES_MAX));
  const header = new RecordHeader();
  // The checksum comes last, since the other tests turn most trials down for less.
  const isRight = (): boolean =>
    readPlausibleHeader(bytes, 0, header) &&
    isExpected(header, bytes.subarray(header.headerLength, header.headLength)) &&
    isSealed(bytes, 0, header.headLength);

  // These bytes say how much the checksum covers, so it cannot point at them.
  for (const offset of HEAD_LENGTH_OFFSETS) {
    const stored = bytes[offset]!;
    for (let value = 0; value < 256; value++) {
      bytes[offset] = value;
      if (isRight()) return bytes.subarray(0, header.headLength);
    }
    bytes[offset] = stored;
  }
  const length = headLengthAt(bytes, 0);
  const head = bytes.subarray(0, length);
  return head.length === length && undoWrongByte(head) && isRight() ? head : undefined;
}
