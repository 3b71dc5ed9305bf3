import {
  decodeRecordHeader,
  RECORD_HEAD_BYTES_MAX,
  RECORD_HEADER_BYTES,
  RecordHeader,
} from '../../format/record.js';
import type { RecordVisitor } from '../../format/seqno-index.js';
import { CorruptionError } from '../../format/storage-errors.js';
import type { StoreState } from './store-state.js';
import type { VBucket } from './vbucket.js';

/**
 * Visits a vBucket's records in the log, with their shifted offsets, and calls `done` in the tick of
 * the last one: a replica's go on arriving meanwhile. The caller has a load turn.
 */
export async function listTail(
  { runtime, logFiles }: StoreState,
  vbucket: VBucket,
  visit: RecordVisitor,
  done?: () => void,
): Promise<void> {
  const { tail } = vbucket;
  const record = new RecordHeader();
  const head = Buffer.allocUnsafe(RECORD_HEAD_BYTES_MAX);
  let offset = vbucket.checkpointedEnd;
  for (let index = 0; index < tail.count; index++) {
    const generation = logFiles.holding(tail.positionAt(index));
    const at = generation.offsetOf(tail.positionAt(index));
    head.fill(0, generation.reader.read(head, 0, head.length, at));
    const isIntact =
      decodeRecordHeader(head, 0, record) &&
      record.vbucket === vbucket.id &&
      record.seqno === tail.seqnoAt(index);
    if (!isIntact) throw new CorruptionError(generation.file.path, at, 'bad record header');
    visit(record, head, RECORD_HEADER_BYTES, offset);
    offset += record.length;
    const pause = runtime.pacer.pause();
    if (pause !== undefined) await pause;
  }
  done?.();
}
