/** Finding the prepares that a vBucket's history leaves open, when a store opens as the active copy. */
import {
  decodeRecordHeader,
  isPrepare,
  Mark,
  RECORD_HEADER_BYTES,
} from '../../../format/record.js';
import type { RecordVisitor } from '../../../format/seqno-index.js';
import { CorruptionError } from '../../../format/storage-errors.js';
import { KeyProbe } from '../keys/key-probe.js';
import { Busy, type KeyStates } from '../keys/key-states.js';
import type { RecordLister } from '../keys/record-lister.js';
import type { TableLoader } from '../keys/table-loader.js';
import type { FilePlace, VBucket } from '../keys/vbucket.js';
import { StagedRecord, type WriteOp } from '../write/write-op.js';
import type { Prepare } from './prepare-ending.js';

export interface OpenPreparesDeps {
  states: KeyStates;
  loader: TableLoader;
  lister: RecordLister;
}

interface Listed {
  seqno: number;
  length: number;
  /** In the segment. Infinity for a record in the log. */
  offset: number;
}

/** Gives them in seqno order, with their keys made busy. `op` stands in for their lost callers. */
export async function claimOpenPrepares(
  { states, loader, lister }: OpenPreparesDeps,
  vbucket: VBucket,
  op: WriteOp,
): Promise<Prepare[]> {
  await loader.load(vbucket);
  return loader.turns.run(async () => {
    const open = new Map<string, Listed>();
    const visit: RecordVisitor = (
      { kind, collectionId, keyLength, seqno, length },
      bytes,
      keyAt,
      offset,
    ) => {
      if (open.size === 0 && !isPrepare(kind)) return;
      const key = `${collectionId}/${bytes.toString('latin1', keyAt, keyAt + keyLength)}`;
      open.delete(key);
      if (isPrepare(kind)) open.set(key, { seqno, length, offset });
    };
    await lister.segment(vbucket.id, vbucket.segment, visit);
    await lister.tail(vbucket, (record, bytes, keyAt) => visit(record, bytes, keyAt, Infinity));
    const prepares = [...open.values()].map((listed) =>
      readPrepare(vbucket.locate(listed.seqno, listed.offset), listed, op),
    );

    const table = vbucket.table!;
    const probe = new KeyProbe(loader.seed);
    for (const { record, bytes } of prepares) {
      probe.setBytes(record.collectionId, bytes, RECORD_HEADER_BYTES, record.keyLength);
      record.owner = vbucket;
      record.entry = table.find(probe) || table.add(probe);
      states.setBusy(vbucket.keyId(record.entry), Busy.DurableWrite);
    }
    return prepares;
  });
}

function readPrepare(
  { file, position }: FilePlace,
  { seqno, length }: Listed,
  op: WriteOp,
): Prepare {
  const bytes = Buffer.allocUnsafe(length);
  const record = new StagedRecord(op);
  const isIntact =
    file.read(bytes, 0, length, position) === length &&
    decodeRecordHeader(bytes, 0, record) &&
    record.seqno === seqno &&
    record.length === length;
  if (!isIntact) throw new CorruptionError(file.path, position, 'bad record header');
  // A batch's other prepares may be in any vBucket. None can be aborted now, so all are committed.
  record.marks &= Mark.Level;
  return { record, bytes };
}
