/**
 * What a transaction of Couchbase's SDKs leaves on a document until it ends. It *stages* the next
 * body in one xattr, on the document or on a tombstone, and to commit makes that the body.
 */
import { Datatype } from '../../format/record.js';
import { STAGING_XATTR, type Xattrs } from '../../format/value.js';
import { type DocumentView, isBlank } from '../store/index.js';
import { crc32c } from './crc32c.js';
import { locate, valueAt } from './locate.js';
import type { MutationPlan } from './mutation-plan.js';
import { parsePath, type Path } from './path.js';
import { outcomeOf } from './spec.js';
import { bytesIn } from './binary-value.js';

const ATTEMPT: Path = parsePath('id.atmpt');
const RECORD: Path = parsePath('atr.id');
const BODY_CHECKSUM: Path = parsePath('op.crc32');
const JSON_BODY: Path = parsePath('op.stgd');
const BINARY_BODY: Path = parsePath('op.bin');

/**
 * The id of the attempt that has staged a change. An xattr of the same name that a user has written
 * names no attempt and no transaction record, and is an ordinary one.
 */
export function stagingAttempt(xattrs: Xattrs): string | undefined {
  const attempt = stagedAt(xattrs, ATTEMPT);
  if (attempt === undefined || stagedAt(xattrs, RECORD) === undefined) return undefined;
  const id: unknown = JSON.parse(attempt.toString());
  return typeof id === 'string' ? id : undefined;
}

/** Whether a clean-up would commit the attempt's change. It skips a document whose body a plain write has changed since. */
export function awaitsUnstaging({ xattrs, body }: DocumentView, attempt: string): boolean {
  const checksum: unknown = JSON.parse(`${stagedAt(xattrs, BODY_CHECKSUM) ?? null}`);
  const isUnchanged = typeof checksum === 'string' && Number(checksum) === crc32c(body);
  return isUnchanged && stagingAttempt(xattrs) === attempt;
}

export function editsStaging({ xattrEdits }: MutationPlan): boolean {
  return xattrEdits.some(({ xattrKey }) => xattrKey === STAGING_XATTR);
}

/** Undefined for a staged removal. */
export function stagedBody(xattrs: Xattrs): Buffer | undefined {
  const binary = stagedAt(xattrs, BINARY_BODY);
  return binary === undefined ? stagedAt(xattrs, JSON_BODY) : bytesIn(binary, BINARY_BODY);
}

export function withoutStaging(xattrs: Xattrs): Xattrs {
  if (stagingAttempt(xattrs) === undefined) return xattrs;
  return new Map([...xattrs].filter(([name]) => name !== STAGING_XATTR));
}

/** The document as a reader outside the transaction is to see it. */
export function asCommitted(document: DocumentView): DocumentView {
  const xattrs = withoutStaging(document.xattrs);
  if (xattrs === document.xattrs) return document;
  const datatype = xattrs.size > 0 ? document.datatype : document.datatype & ~Datatype.Xattr;
  return { ...document, xattrs, datatype };
}

/** Whether nothing but an insert, staged or rolled back, has put a record under the key. */
export function isOnlyStaging(document: DocumentView): boolean {
  return isBlank(document) && withoutStaging(document.xattrs).size === 0;
}

function stagedAt(xattrs: Xattrs, path: Path): Buffer | undefined {
  const text = xattrs.get(STAGING_XATTR);
  if (text === undefined) return undefined;
  const value = outcomeOf(() => {
    const place = locate(text, path);
    return place.isFound ? valueAt(text, place) : undefined;
  });
  return Buffer.isBuffer(value) ? value : undefined;
}
