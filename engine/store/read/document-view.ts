import { formatCas } from '../../../format/cas.js';
import { Datatype, type RecordHeader, RecordKind } from '../../../format/record.js';
import { NO_XATTRS, type Xattrs } from '../../../format/value.js';
import type { StoredRecord } from './stored-record.js';
import type { VBucketInfo } from '../keys/vbucket.js';

export const NO_BODY: Buffer = Buffer.alloc(0);

/** One revision of a document. Its buffers are valid only in the callback that is given it. */
export interface DocumentView {
  /** Never compressed. */
  body: Buffer;
  xattrs: Xattrs;
  isJson: boolean;
  /** As stored. */
  datatype: number;
  flags: number;
  /** Unix seconds, or 0 for never. In a tombstone, the time of the deletion. */
  expiry: number;
  /** A random one if the document is locked against this caller. */
  cas: string;
  /** Unix seconds. */
  lastModified: number;
  seqno: number;
  rev: number;
  deleted: boolean;
  vbucketUuid: number;
}

export function viewOf(record: StoredRecord, vbucket: VBucketInfo): DocumentView {
  return viewWith(record, vbucket, record.body, record.xattrs);
}

export function viewWith(
  header: RecordHeader,
  vbucket: VBucketInfo,
  body: Buffer = NO_BODY,
  xattrs: Xattrs = NO_XATTRS,
): DocumentView {
  return {
    body,
    xattrs,
    isJson: (header.datatype & Datatype.Json) !== 0,
    datatype: header.datatype,
    flags: header.flags,
    expiry: header.expiry,
    cas: formatCas(header.casSeconds, header.casNanos),
    lastModified: header.casSeconds,
    seqno: header.seqno,
    rev: header.rev,
    deleted: header.kind !== RecordKind.Mutation,
    vbucketUuid: vbucket.uuid,
  };
}

/** A view that outlasts its callback. It has no xattrs. */
export function keep(view: DocumentView): DocumentView {
  return { ...view, body: Buffer.from(view.body), xattrs: NO_XATTRS };
}
