/** Which of a vBucket's writes a rollback would lose. */
import type { Segment } from '../../format/manifest.js';
import { isPrepare, type RecordHeader, RecordKind } from '../../format/record.js';
import type { RecordVisitor } from '../../format/seqno-index.js';
import { listSegment } from '../../wal/segment-reader.js';
import type { StoreState } from '../store/store-state.js';

/** A vBucket whose records after `commonSeqno` are not in the history that it is about to take. */
export interface Divergence {
  vbucket: number;
  commonSeqno: number;
  /** The segment that is to replace the present one. */
  next: Segment;
}

export interface DiscardedWrite {
  collectionId: number;
  key: string;
  kind: number;
  cas: string;
  /** Of its record in the present segment. */
  offset: number;
  length: number;
}

interface KeyWrites {
  committed?: DiscardedWrite;
  /** Nothing has ended it here, but the active copy may have committed and acknowledged it. */
  prepared?: DiscardedWrite;
}

/** Gives each key's last committed write past the divergence, followed by its open prepare. */
export async function findDiscardedWrites(
  { runtime: { disk, pacer }, place, vbuckets, catalog }: StoreState,
  { vbucket, commonSeqno, next }: Divergence,
): Promise<DiscardedWrite[]> {
  const list = (segment: Segment, visit: RecordVisitor): Promise<boolean> =>
    listSegment({ disk, pacer, place, vbucket, segment }, visit);
  const keys = new Map<string, KeyWrites>();
  // Both histories have these prepares, and an active copy commits every prepare that it finds open.
  const sharedPrepares = new Set<string>();

  await list(vbuckets[vbucket]!.segment, (record, bytes, keyAt, offset) => {
    const { kind, collectionId, length } = record;
    const cas = casOf(record);
    if (record.seqno <= commonSeqno) {
      if (isPrepare(kind)) sharedPrepares.add(cas);
      else sharedPrepares.delete(cas);
      return;
    }
    if (catalog.byId(collectionId) === undefined) return;
    const key = bytes.toString('utf8', keyAt, keyAt + record.keyLength);
    const id = `${collectionId}/${key}`;
    const write = { collectionId, key, kind, cas, offset, length };
    const committed = keys.get(id)?.committed;
    if (isPrepare(kind)) keys.set(id, { committed, prepared: write });
    else if (kind === RecordKind.Abort) keys.set(id, { committed });
    else if (kind === RecordKind.Expiration || sharedPrepares.has(cas)) keys.delete(id);
    else keys.set(id, { committed: write });
  });

  // Compaction may have dropped a shared prepare, and failover logs forget their oldest branches.
  // A write that the other history has is known there by its CAS all the same.
  if (keys.size > 0) {
    await list(next, (record, bytes, keyAt) => {
      const id = `${record.collectionId}/${bytes.toString('utf8', keyAt, keyAt + record.keyLength)}`;
      const writes = keys.get(id);
      if (writes?.committed?.cas === casOf(record)) writes.committed = undefined;
      if (writes?.prepared?.cas === casOf(record)) writes.prepared = undefined;
    });
  }
  return [...keys.values()]
    .flatMap(({ committed, prepared }) => [committed, prepared])
    .filter((write) => write !== undefined);
}

/** A prepare and the record that ends it have the same one. */
function casOf({ casSeconds, casNanos }: RecordHeader): string {
  return `${casSeconds}.${casNanos}`;
}
