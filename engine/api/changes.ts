/** What the change feed yields. */
import { formatCas } from '../../format/cas.js';
import type { Drop } from '../../format/manifest.js';
import { Mark, RecordKind } from '../../format/record.js';
import type { StoredRecord, KnownCollection } from '../store/index.js';
import type { AnyContent, RevisionInfo } from './results.js';
import { type Decoder, decodeRecord } from './values.js';

interface DocumentChange extends RevisionInfo {
  scope: string;
  collection: string;
  key: string;
  vbucket: number;
  /** The feed's next change is of the same batch or transaction. */
  hasMore: boolean;
  /** Pass it as `since` to go on with the change after this one. */
  cursor: string;
}

export interface MutationChange<Content = AnyContent> extends DocumentChange {
  type: 'mutation';
  content: Content;
  flags: number;
  datatype: number;
  /** Unix seconds, or 0 for never. */
  expiryTime: number;
}

export interface DeletionChange extends DocumentChange {
  type: 'deletion' | 'expiration';
  content: undefined;
}

export type Change<Content = AnyContent> = MutationChange<Content> | DeletionChange;

/** All the documents of these collections are gone. No deletion is yielded for them. */
export interface DropChange {
  type: 'drop';
  collections: { scope: string; name: string }[];
  cursor: string;
}

/** @internal */
export function changeOf(
  record: StoredRecord,
  { scope, name: collection }: KnownCollection,
  cursor: string,
  decoder: Decoder,
): Change {
  const { key, vbucket, seqno, rev, kind, flags, datatype, expiry: expiryTime } = record;
  const cas = formatCas(record.casSeconds, record.casNanos);
  const hasMore = (record.marks & Mark.BatchContinues) !== 0;
  if (kind !== RecordKind.Mutation) {
    const type = kind === RecordKind.Deletion ? 'deletion' : 'expiration';
    return {
      type,
      scope,
      collection,
      key,
      content: undefined,
      cas,
      rev,
      vbucket,
      seqno,
      hasMore,
      cursor,
    };
  }
  const content = decodeRecord(record, decoder);
  const type = 'mutation';
  return {
    type,
    scope,
    collection,
    key,
    content,
    cas,
    rev,
    flags,
    datatype,
    expiryTime,
    vbucket,
    seqno,
    hasMore,
    cursor,
  };
}

export function dropChangeOf(drop: Drop, cursor: string): DropChange {
  const collections = drop.collections.map((path) => {
    const [scope, name] = path.split('.') as [string, string];
    return { scope, name };
  });
  return { type: 'drop', collections, cursor };
}
