/** Which of a vBucket's writes a rollback would lose. */
import type { IndexEntry } from '../../../format/seqno-index.js';
import { SegmentHeads } from '../../../wal/segments/segment-heads.js';
import { listSegment, type SegmentSource } from '../../../wal/segments/segment-reader.js';
import type { LookupLoader } from '../keys/lookup-loader.js';
import type { Segment } from '../../../format/manifest.js';
import { isPrepare, isProvisional, type RecordHeader, RecordKind } from '../../../format/record.js';
import type { LiveCatalog } from '../catalog/catalog.js';
import type { VBucket } from '../keys/vbucket.js';
import type { ReadView } from '../read/read-view.js';

export interface DiscardedWritesDeps {
  catalog: LiveCatalog;
  vbuckets: readonly VBucket[];
  loader: LookupLoader;
  view: ReadView;
}

/** A vBucket whose records after `commonSeqno` are not in the history that it is about to take. */
export interface Divergence {
  vbucket: number;
  commonSeqno: number;
  /** The segment that is to replace the present one. */
  next: Segment;
}

export interface DiscardedWrite {
  collectionId: number;
  /** Undefined for a record whose head is damaged. */
  key: string | undefined;
  /** Where the present segment has the document. Undefined for a removal. */
  document: { offset: number; length: number } | undefined;
  /** Undefined for a removal whose tombstone has been purged. */
  cas?: string;
}

interface KeyWrites {
  committed?: DiscardedWrite;
  /** Nothing has ended it here, but the active copy may have committed and acknowledged it. */
  prepared?: DiscardedWrite;
}

/** Gives each key's last committed write past the divergence, followed by its open prepare. */
export async function findDiscardedWrites(
  { catalog, vbuckets, loader, view }: DiscardedWritesDeps,
  { vbucket, commonSeqno, next }: Divergence,
): Promise<DiscardedWrite[]> {
  const keys = new Map<string, KeyWrites>();
  // Both histories have these prepares, and an active copy commits every prepare that it finds open.
  const sharedPrepares = new Set<string>();
  const { segment } = vbuckets[vbucket]!;
  // After a purge, the only sign of a removal is a shared key of which this copy has no revision.
  const knownKeys = segment.purgeSeqno > commonSeqno ? new Set<string>() : undefined;

  const nameless: DiscardedWrite[] = [];
  await listHeads(loader.sourceOf(vbuckets[vbucket]!), (entry, record, key) => {
    const { kind, collectionId, offset, length } = entry;
    if (record === undefined) {
      if (entry.seqno > commonSeqno && catalog.has(collectionId))
        nameless.push({ collectionId, key: undefined, document: { offset, length } });
      return;
    }
    const cas = casOf(record);
    const id = `${collectionId}/${key}`;
    if (!isProvisional(kind)) knownKeys?.add(id);
    if (record.seqno <= commonSeqno) {
      if (isPrepare(kind)) sharedPrepares.add(cas);
      else sharedPrepares.delete(cas);
      return;
    }
    if (catalog.byId(collectionId) === undefined) return;
    const stores = kind === RecordKind.Mutation || kind === RecordKind.PreparedMutation;
    const write = { collectionId, key, cas, document: stores ? { offset, length } : undefined };
    const committed = keys.get(id)?.committed;
    if (isPrepare(kind)) keys.set(id, { committed, prepared: write });
    else if (kind === RecordKind.Abort) keys.set(id, { committed });
    else if (kind === RecordKind.Expiration || sharedPrepares.has(cas)) keys.delete(id);
    else keys.set(id, { committed: write });
  });

  // Compaction may have dropped a shared prepare, and failover logs forget their oldest branches.
  // A write that the other history has is known there by its CAS all the same.
  if (keys.size > 0 || knownKeys !== undefined) {
    await listHeads(
      loader.sourceOf(vbuckets[vbucket]!, next),
      ({ kind, collectionId, seqno, expiry }, record, key) => {
        if (record === undefined) return;
        const id = `${collectionId}/${key}`;
        const isPurged =
          seqno <= commonSeqno && knownKeys?.has(id) === false && !isProvisional(kind);
        if (isPurged && catalog.byId(collectionId) !== undefined) {
          const isLive = kind === RecordKind.Mutation && !view.isPast(expiry);
          const removal = isLive ? { collectionId, key, document: undefined } : undefined;
          keys.set(id, { ...keys.get(id), committed: removal });
        }
        const writes = keys.get(id);
        if (writes?.committed?.cas === casOf(record)) writes.committed = undefined;
        if (writes?.prepared?.cas === casOf(record)) writes.prepared = undefined;
      },
    );
  }
  return [...keys.values()]
    .flatMap(({ committed, prepared }) => [committed, prepared])
    .filter((write) => write !== undefined)
    .concat(nameless);
}

/** A record whose head is damaged comes with no header. */
function listHeads(
  source: SegmentSource,
  visit: (entry: IndexEntry, header: RecordHeader | undefined, key: string) => void,
): Promise<unknown> {
  return SegmentHeads.use(source, (heads) =>
    listSegment(source, (entry) =>
      heads.read(entry) === undefined
        ? visit(entry, heads.header, heads.key.toString())
        : visit(entry, undefined, ''),
    ),
  );
}

/** A prepare and the record that ends it have the same one. */
function casOf({ casSeconds, casNanos }: RecordHeader): string {
  return `${casSeconds}.${casNanos}`;
}
