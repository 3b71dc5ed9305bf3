/** Reading all that a bucket holds, in the model's terms. */
import type { Bucket } from '../../../engine/api/bucket.js';
import { storedDocuments } from '../../../engine/api/bulk.js';
import { accessOf, type Collection } from '../../../engine/api/collection.js';
import type { Transcoder } from '../../../engine/api/transcoders.js';
import type { VBucketStats } from '../../../engine/store/index.js';
import { Datatype } from '../../../format/record.js';
import { Violation } from '../violation.js';
import {
  COLLECTION,
  describeRevision,
  type Document,
  isSameDocument,
  type Key,
  type Revision,
  splitKey,
  unlessExpired,
} from './documents.js';

export interface Contents {
  revisions: ReadonlyMap<Key, Revision>;
  vbuckets: readonly VBucketStats[];
}

/** Where a history starts. */
export interface Baseline extends Contents {
  /** The highest CAS that any caller has been given, even for a write that was then lost. */
  casMax: bigint;
}

export const ABSENT: Revision = { document: undefined, stamp: undefined };

/** Passes a model body through as it is. */
export function verbatim(flags: number): Transcoder {
  return {
    encode: (body) => [Buffer.from(body as string, 'latin1'), flags],
    decode: (bytes) => bytes.toString('latin1'),
  };
}

export function locate(bucket: Bucket, key: Key): [Collection, string] {
  const { scope, collection, id } = splitKey(key);
  return [bucket.scope(scope).collection(collection), id];
}

export async function readRevision(bucket: Bucket, key: Key): Promise<Revision> {
  const [collection, id] = locate(bucket, key);
  const options = { transcoder: verbatim(0), withExpiry: true, throwIfMissing: false };
  const found = await collection.get(id, options);
  if (found === undefined) return ABSENT;
  const { content, flags, expiryTime, datatype, cas, seqno } = found;
  const xattrs = datatype & Datatype.Xattr ? await readXattrs(collection, id) : {};
  if (xattrs === undefined) return ABSENT;
  return {
    document: { body: content, flags, expiry: expiryTime!, xattrs },
    stamp: { cas, seqno },
  };
}

/** Undefined if the document has just expired. */
function readXattrs(collection: Collection, id: string): Promise<Document['xattrs'] | undefined> {
  return accessOf(collection).view(id, {}, (document) => {
    return (
      document && Object.fromEntries([...document.xattrs].map(([name, text]) => [name, `${text}`]))
    );
  });
}

export async function readContents(bucket: Bucket): Promise<Contents> {
  const vbuckets = bucket.stats({ vbuckets: true }).vbuckets!;
  const revisions = new Map<Key, Revision>();
  for (const scope of await bucket.collections().getAllScopes()) {
    for (const { name } of scope.collections) {
      revisions.set(`${scope.name}.${name}/`, { document: COLLECTION, stamp: undefined });
    }
  }
  for await (const { scope, collection, key: id } of storedDocuments(bucket)) {
    const key = `${scope}.${collection}/${id}`;
    revisions.set(key, await readRevision(bucket, key));
  }
  return { revisions, vbuckets };
}

export function isSameRevision(expected: Revision, found: Revision, nowMs: number): boolean {
  const { stamp } = expected;
  return (
    isSameDocument(unlessExpired(expected.document, nowMs), found.document) &&
    (stamp === undefined ||
      found.stamp === undefined ||
      (stamp.cas === found.stamp.cas && (stamp.seqno ?? found.stamp.seqno) === found.stamp.seqno))
  );
}

export function checkUnchanged(before: Contents, after: Contents, nowMs: number): void {
  for (const key of new Set([...before.revisions.keys(), ...after.revisions.keys()])) {
    const was = before.revisions.get(key) ?? ABSENT;
    const is = after.revisions.get(key) ?? ABSENT;
    // A document may expire while the store is being read.
    const isNow = { ...is, document: unlessExpired(is.document, nowMs) };
    if (isSameRevision(was, isNow, nowMs)) continue;
    const message = `${key} was recovered as ${describeRevision(was)}, and now holds ${describeRevision(is)}`;
    throw new Violation('convergence', message);
  }
  for (const { id, highSeqno } of before.vbuckets) {
    if (after.vbuckets[id]!.highSeqno >= highSeqno) continue;
    throw new Violation(
      'convergence',
      `vBucket ${id} was recovered to seqno ${highSeqno}, and has gone back`,
    );
  }
}
