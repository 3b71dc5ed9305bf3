/**
 * The open prepares that have crossed one connection since its last `start` message. The source and
 * the sink each keep track of them, so that a commit can be sent without its value.
 */
import type { RecordHeader } from '../../../format/record.js';

/** What a sink keeps of a prepare until it ends. */
export interface PreparedValue {
  value: Buffer;
  checksum: number;
  /** Where this copy's log has the value, once the prepare is staged. */
  position: number;
}

/** By `prepareId`. */
export type ReceivedPrepares = Map<string, PreparedValue>;

/** The same for a prepare and for the record that ends it, since a key has one open prepare at most. */
export function prepareId(record: RecordHeader, bytes: Buffer, keyAt: number): string {
  return `${record.collectionId}/${bytes.toString('latin1', keyAt, keyAt + record.keyLength)}`;
}
