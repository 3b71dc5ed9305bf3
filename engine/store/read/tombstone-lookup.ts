/** What is left of a document that readers no longer see. */
import { Datatype, isProvisional, RecordKind } from '../../../format/record.js';
import { IndexEntry, isBareTombstone } from '../../../format/seqno-index.js';
import { systemXattrs } from '../../../format/value.js';
import { SegmentHeads } from '../../../wal/segments/segment-heads.js';
import { listSegment, type SegmentSource } from '../../../wal/segments/segment-reader.js';
import type { KeyProbe } from '../keys/key-probe.js';
import type { VBucket } from '../keys/vbucket.js';
import { type DocumentView, NO_BODY, viewWith } from './document-view.js';
import type { StoredRecord } from './stored-record.js';

/**
 * The flags of a *blank* tombstone: one that was written for its xattrs, under a key that had no
 * record or only such tombstones. It stands for no removal. Other tombstones have flags of 0.
 */
export const BLANK_FLAGS: number = 1;

export function isBlank({ deleted, flags }: Pick<DocumentView, 'deleted' | 'flags'>): boolean {
  return deleted && flags === BLANK_FLAGS;
}

/** A tombstone, or an expired document as the tombstone that will follow it. */
export function viewAsDeleted(record: StoredRecord, vbucket: VBucket): DocumentView {
  const hasExpired = record.kind === RecordKind.Mutation;
  const xattrs = hasExpired ? systemXattrs(record.xattrs) : record.xattrs;
  return {
    ...viewWith(record, vbucket, NO_BODY, xattrs),
    isJson: false,
    datatype: xattrs.size > 0 ? Datatype.Xattr : Datatype.Raw,
    flags: hasExpired ? 0 : record.flags,
    deleted: true,
  };
}

/**
 * Finds a tombstone that has left the key lookup, by reading the vBucket's seqno index. The caller
 * has a turn of the lookup loader, so that the segment stays as it is.
 */
export async function findBareTombstone(
  source: SegmentSource,
  vbucket: VBucket,
  key: KeyProbe,
): Promise<DocumentView | undefined> {
  if (source.segment.summary.tombstones === 0) return undefined;
  const candidates: IndexEntry[] = [];
  await listSegment(source, (entry) => {
    if (entry.hash === key.hash && !isProvisional(entry.kind))
      candidates.push(Object.assign(new IndexEntry(), entry));
  });
  return SegmentHeads.use(source, async (heads) => {
    const last = candidates.findLast((entry) => {
      const header = heads.demand(entry);
      return key.isKeyOf(header, heads.bytes, heads.keyAt - header.headerLength);
    });
    return last !== undefined && isBareTombstone(last)
      ? viewWith(heads.header, vbucket)
      : undefined;
  });
}
