/** What is left of a document that readers no longer see. */
import { Datatype, isProvisional, RecordHeader } from '../../../format/record.js';
import { systemXattrs } from '../../../format/value.js';
import type { RecordLister } from '../keys/record-lister.js';
import { type DocumentView, NO_BODY, viewOf, viewWith } from './document-view.js';
import type { StoredRecord } from './stored-record.js';
import { isBareTombstone, type VBucket } from '../keys/vbucket.js';

/** A tombstone, or an expired document as the tombstone that will follow it. */
export function viewAsDeleted(record: StoredRecord, vbucket: VBucket): DocumentView {
  const xattrs = systemXattrs(record.xattrs);
  return {
    ...viewOf(record, vbucket),
    body: NO_BODY,
    xattrs,
    isJson: false,
    datatype: xattrs.size > 0 ? Datatype.Xattr : Datatype.Raw,
    flags: 0,
    deleted: true,
  };
}

/**
 * Finds a tombstone that has left the key table, by reading the vBucket's seqno index. The caller
 * has a turn of the table loader, so that the segment stays as it is.
 */
export async function findBareTombstone(
  lister: RecordLister,
  vbucket: VBucket,
  collectionId: number,
  key: string,
): Promise<DocumentView | undefined> {
  const { id, segment } = vbucket;
  if (segment.summary.tombstones === 0) return undefined;
  const wanted = Buffer.from(key);
  let last: RecordHeader | undefined;
  await lister.segment(id, segment, (record, bytes, keyAt) => {
    if (isProvisional(record.kind)) return;
    if (record.collectionId !== collectionId || record.keyLength !== wanted.length) return;
    if (wanted.compare(bytes, keyAt, keyAt + wanted.length) !== 0) return;
    last = Object.assign(new RecordHeader(), record);
  });
  return last !== undefined && isBareTombstone(last) ? viewWith(last, vbucket) : undefined;
}
