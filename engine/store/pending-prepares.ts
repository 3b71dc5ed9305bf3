/** Finding the prepares that a vBucket's history leaves open, when a store opens as the active copy. */
import { decodeRecordHeader, isPrepare, Mark, RECORD_HEADER_BYTES } from '../../format/record.js';
import type { RecordVisitor } from '../../format/seqno-index.js';
import { CorruptionError } from '../../format/storage-errors.js';
import { listSegment } from '../../wal/segment-reader.js';
import { Busy } from './key-table.js';
import { type Prepare, PrepareEnding } from './prepare-ending.js';
import type { StoreParts } from './store-parts.js';
import { listTail } from './tail-reader.js';
import { StagedRecord } from './task.js';
import type { VBucket } from './vbucket.js';

interface Place {
  seqno: number;
  length: number;
  /** Undefined in the log. */
  segmentOffset: number | undefined;
}

/** Gives them in seqno order, with their keys made busy. */
export async function claimPendingPrepares(
  parts: StoreParts,
  vbucket: VBucket,
): Promise<Prepare[]> {
  const { state, loader } = parts;
  await loader.load(vbucket);
  return loader.turns.run(async () => {
    const places = new Map<string, Place>();
    const visitor =
      (isInSegment: boolean): RecordVisitor =>
      ({ kind, collectionId, keyLength, seqno, length }, bytes, keyAt, offset) => {
        if (places.size === 0 && !isPrepare(kind)) return;
        const key = `${collectionId}/${bytes.toString('latin1', keyAt, keyAt + keyLength)}`;
        places.delete(key);
        if (isPrepare(kind))
          places.set(key, { seqno, length, segmentOffset: isInSegment ? offset : undefined });
      };
    const { disk, pacer } = state.runtime;
    const { id, segment } = vbucket;
    if (segment.id !== 0)
      await listSegment({ disk, pacer, place: state.place, vbucket: id, segment }, visitor(true));
    await listTail(state, vbucket, visitor(false));
    return [...places.values()]
      .map((place) => readPrepare(parts, vbucket, place))
      .map((prepare) => claimKeyOf(parts, prepare));
  });
}

function readPrepare(
  parts: StoreParts,
  vbucket: VBucket,
  { seqno, length, segmentOffset }: Place,
): Prepare {
  const { state } = parts;
  const position = segmentOffset === undefined ? vbucket.tail.positionOf(seqno) : undefined;
  const generation = position === undefined ? undefined : state.logFiles.holding(position);
  const file = generation?.reader ?? state.segmentReaderOf(vbucket);
  const offset = segmentOffset ?? generation!.offsetOf(position!);
  const bytes = Buffer.allocUnsafe(length);
  // It has no caller, and the task is never submitted.
  const record = new StagedRecord(new PrepareEnding(parts, [], true));
  const isIntact =
    file.read(bytes, 0, length, offset) === length &&
    decodeRecordHeader(bytes, 0, record) &&
    record.seqno === seqno &&
    record.length === length;
  if (!isIntact) throw new CorruptionError(file.path, offset, 'bad record header');
  record.owner = vbucket;
  // A batch's other prepares may be anywhere. None can be aborted now, so they all get there.
  record.marks &= Mark.Level;
  return { record, bytes };
}

function claimKeyOf({ state: { probe } }: StoreParts, prepare: Prepare): Prepare {
  const { record, bytes } = prepare;
  const table = record.owner!.table!;
  probe.setBytes(record.collectionId, bytes, RECORD_HEADER_BYTES, record.keyLength);
  record.entry = table.find(probe) || table.add(probe);
  table.setBusy(record.entry, Busy.DurableWrite);
  return prepare;
}
