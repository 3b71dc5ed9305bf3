/** Finding the prepares that a vBucket's history leaves open, when a store opens as the active copy. */
import { BATCH_BYTES_MAX } from '../../../format/limits.js';
import {
  decodeRecordHeader,
  isPrepare,
  Mark,
  RECORD_HEAD_BYTES_MAX,
  RecordKind,
  wholeRecord,
} from '../../../format/record.js';
import { IndexEntry } from '../../../format/seqno-index.js';
import { CorruptionError } from '../../../format/storage-errors.js';
import type { Versions } from '../../../wal/manifest/versions.js';
import { LastRecords } from '../../../wal/segments/last-records.js';
import { listSegment } from '../../../wal/segments/segment-reader.js';
import type { ValueFiles } from '../../../wal/values/value-files.js';
import { KeyProbe } from '../keys/key-probe.js';
import { Busy, type KeyStates } from '../keys/key-states.js';
import type { LookupLoader } from '../keys/lookup-loader.js';
import type { VBucket } from '../keys/vbucket.js';
import type { KeyOrder } from '../order/key-order.js';
import type { ReadView } from '../read/read-view.js';
import type { RecordReader } from '../read/record-reader.js';
import type { ValueReader } from '../read/value-reader.js';
import type { Indexer } from '../write/indexer.js';
import { describeUnreadable } from '../write/unreadable.js';
import { StagedRecord, type WriteOp } from '../write/write-op.js';
import type { Prepare } from './prepare-ending.js';

export interface OpenPreparesDeps {
  versions: Versions;
  states: KeyStates;
  loader: LookupLoader;
  reader: RecordReader;
  valueReader: ValueReader;
  view: ReadView;
  values: ValueFiles;
  order: KeyOrder;
  indexer(): Indexer;
}

/** Gives them in seqno order, with their keys made busy. `op` stands in for their lost callers. */
export async function claimOpenPrepares(
  deps: OpenPreparesDeps,
  vbucket: VBucket,
  op: WriteOp,
): Promise<Prepare[]> {
  const { states, loader } = deps;
  await loader.load(vbucket);
  const prepares = await loader.turns.run(async () =>
    (await listOpen(loader, vbucket)).map((entry) => readPrepare(deps, vbucket, entry, op)),
  );
  for (const prepare of prepares)
    prepare.replacedWeight = await liveWeightUnder(deps, vbucket, prepare);
  for (const prepare of prepares) {
    const { record, key } = prepare;
    record.state = states.obtain(record.hash, record.collectionId, key.toString());
    record.state.busy = Busy.DurableWrite;
    record.state.movesKey = true;
    if (deps.indexer().covers(record.collectionId)) indexAgain(deps, vbucket, prepare);
  }
  return prepares;
}

/** Only a commit has index entries in the log, so those of an open prepare are worked out anew. */
function indexAgain(
  { loader, reader, valueReader, view, states, order, indexer }: OpenPreparesDeps,
  vbucket: VBucket,
  { record, key, value, replacedWeight }: Prepare,
): void {
  const { collectionId, state } = record;
  try {
    const probe = new KeyProbe(loader.seed).setBytes(collectionId, key, 0, key.length);
    const replaced =
      replacedWeight > 0
        ? valueReader.withValueNow(reader.findNow(vbucket, probe)!).json()
        : undefined;
    const prepared = view.recordIn(wholeRecord(record, key, value));
    if (!prepared.takeValue()) throw prepared.damage('bad value checksum');
    const json = record.kind === RecordKind.PreparedMutation ? prepared.json() : undefined;
    states.noteIndexing(state!, indexer().planAgain(collectionId, state!.key, replaced, json));
  } catch {
    // Filling the indexes again meets whatever is wrong with the document, and reports it.
    order.loseEntries();
  }
}

/**
 * Groups open prepares into the batches in which they are committed again, so that no replica gets
 * half of a caller's batch. A snapshot leaves a copy without the order that tells one call from the
 * next, so they are split by their marks only if they are too large to go together.
 */
export function inBatches(prepares: readonly Prepare[]): Prepare[][] {
  const sorted = prepares.toSorted((a, b) => a.record.commit - b.record.commit);
  const fitInOne = sorted.reduce((sum, { record }) => sum + record.weight, 0) <= BATCH_BYTES_MAX;
  const batches: Prepare[][] = [];
  let start = 0;
  for (const [index, { record }] of sorted.entries()) {
    if (index === sorted.length - 1) record.marks &= ~Mark.BatchContinues;
    else if (fitInOne) record.marks |= Mark.BatchContinues;
    if ((record.marks & Mark.BatchContinues) !== 0) continue;
    batches.push(sorted.slice(start, index + 1));
    start = index + 1;
  }
  return batches;
}

async function listOpen(loader: LookupLoader, vbucket: VBucket): Promise<IndexEntry[]> {
  const source = loader.sourceOf(vbucket);
  const listAll = async (visit: (entry: IndexEntry) => void): Promise<void> => {
    await listSegment(source, visit);
    for (let index = 0; index < vbucket.tail.count; index++) visit(vbucket.tailEntry(index));
  };
  const last = new LastRecords(vbucket.readerOf(vbucket.segment).path, vbucket.sameKey);
  await listAll((entry) => last.add(entry));
  const open: IndexEntry[] = [];
  await listAll(
    (entry) =>
      isPrepare(entry.kind) && last.has(entry) && open.push(Object.assign(new IndexEntry(), entry)),
  );
  return open;
}

/** A damaged value is committed as it is, and then fails each read. */
function readPrepare(
  { versions, values }: OpenPreparesDeps,
  vbucket: VBucket,
  entry: IndexEntry,
  op: WriteOp,
): Prepare {
  const { file, position } = vbucket.locate(entry.offset);
  const head = Buffer.allocUnsafe(RECORD_HEAD_BYTES_MAX);
  const record = new StagedRecord(op);
  const isIntact =
    decodeRecordHeader(head, 0, record, file.read(head, 0, head.length, position)) &&
    record.seqno === entry.seqno;
  if (!isIntact || record.weight !== entry.weight)
    throw new CorruptionError(file.path, position, 'bad record header');
  const value = record.isApart
    ? values.read(versions.current.valueFiles, record, false)
    : Buffer.alloc(record.valueLength);
  if (!record.isApart) file.read(value, 0, value.length, position + record.headLength);
  record.owner = vbucket;
  record.hash = entry.hash;
  return {
    record,
    key: head.subarray(record.headerLength, record.headLength),
    value,
    valuePosition: -1,
    replacedWeight: 0,
  };
}

async function liveWeightUnder(
  { loader, reader, view }: OpenPreparesDeps,
  vbucket: VBucket,
  { record, key }: Prepare,
): Promise<number> {
  const weightOf = (present: Pick<IndexEntry, 'kind' | 'weight'> | undefined): number =>
    present?.kind === RecordKind.Mutation ? present.weight : 0;
  const probe = new KeyProbe(loader.seed).setBytes(record.collectionId, key, 0, key.length);
  try {
    return weightOf(reader.findNow(vbucket, probe));
  } catch (error) {
    const unreadable = await describeUnreadable({ loader, view }, vbucket, probe, error as Error);
    if (unreadable instanceof Error) throw unreadable;
    return weightOf(unreadable.entry);
  }
}
