/** The two ways in which a user lists a whole bucket, and their comparison with what it holds. */
import type { Bucket } from '../../../engine/api/bucket.js';
import { RangeScan } from '../../../engine/api/scan-types.js';
import { parseFrameLine } from '../../../engine/cli/export-frame.js';
import { parseExportLine } from '../../../engine/cli/export-line.js';
import { exportLines } from '../../../engine/cli/export-lines.js';
import { Violation } from '../violation.js';
import { ABSENT } from './contents.js';
import {
  COLLECTION,
  describeRevision,
  type Document,
  isSameDocument,
  type Key,
  type Revision,
  unlessExpired,
} from './documents.js';

export interface Listing {
  name: 'scan' | 'export';
  /** With a key for each collection, as in the model. */
  documents: Map<Key, Document>;
}

export const LISTERS: readonly ((bucket: Bucket) => Promise<Listing>)[] = [scanAll, exportAll];

/** Scans every collection twice, since a scan of ids alone trusts the ordered index. */
async function scanAll(bucket: Bucket): Promise<Listing> {
  const documents = new Map<Key, Document>();
  const transcoder = {
    encode: (): never => {
      throw new Error('a scan encodes nothing');
    },
    decode: (bytes: Buffer, flags: number) => ({ body: bytes.toString('latin1'), flags }),
  };
  for (const scope of await bucket.collections().getAllScopes()) {
    for (const { name } of scope.collections) {
      const prefix = `${scope.name}.${name}/`;
      const collection = bucket.scope(scope.name).collection(name);
      const results = await collection.scan(new RangeScan(), { transcoder });
      const laterIds = await collection.scan(new RangeScan(), { idsOnly: true });
      documents.set(prefix, COLLECTION);
      let previous = Buffer.alloc(0);
      for (const { id, content, expiryTime: expiry } of results) {
        const bytes = Buffer.from(id);
        if (bytes.compare(previous) <= 0)
          throw new Violation('scan', `a scan gave ${prefix}${id} twice or out of order`);
        previous = bytes;
        documents.set(prefix + id, { ...content, expiry, xattrs: {} });
      }
      // A document may expire between the two.
      const ids = laterIds.map(({ id }) => id);
      const expected = results.filter(({ id, expiryTime }) => expiryTime === 0 || ids.includes(id));
      if (JSON.stringify(ids) !== JSON.stringify(expected.map(({ id }) => id))) {
        const message = `a scan of ${prefix} gave [${results.map(({ id }) => id)}], and one of ids [${ids}]`;
        throw new Violation('scan', message);
      }
    }
  }
  return { name: 'scan', documents };
}

/** Reads the lines as `settledb import` does. */
async function exportAll(bucket: Bucket): Promise<Listing> {
  const documents = new Map<Key, Document>();
  let line = 0;
  let count = 0;
  let declaredCount: number | undefined;
  for await (const text of exportLines(bucket)) {
    const record = { line: ++line, text: text.trimEnd(), spaced: true, fields: JSON.parse(text) };
    const frame = parseFrameLine(record.fields);
    declaredCount = frame?.type === 'end' ? frame.documents : undefined;
    if (frame !== undefined) continue;
    const { collection, document } = parseExportLine(record);
    const key = `${collection.scope}.${collection.name}/${document?.key ?? ''}`;
    if (documents.has(key)) throw new Violation('export', `an export has ${key} twice`);
    if (document === undefined) {
      documents.set(key, COLLECTION);
      continue;
    }
    count++;
    const { body, flags, expiry } = document;
    const xattrs = Object.fromEntries(
      [...document.xattrs].map(([name, json]) => [name, `${json}`]),
    );
    documents.set(key, { body: body.toString('latin1'), flags, expiry, xattrs });
  }
  if (declaredCount !== count) {
    throw new Violation('export', `an export of ${count} documents does not end with that count`);
  }
  return { name: 'export', documents };
}

/** `nowMs` is read after both sides, so that a document that expired in between is gone from both. */
export function checkListing(
  { name, documents }: Listing,
  revisions: ReadonlyMap<Key, Revision>,
  nowMs: number,
): void {
  for (const key of new Set([...revisions.keys(), ...documents.keys()])) {
    const whole = unlessExpired((revisions.get(key) ?? ABSENT).document, nowMs);
    // A scan carries no xattrs.
    const held = name === 'scan' ? whole && { ...whole, xattrs: {} } : whole;
    const listed = unlessExpired(documents.get(key), nowMs);
    if (isSameDocument(held, listed)) continue;
    const [is, was] = [held, listed].map((document) => describeRevision({ ...ABSENT, document }));
    throw new Violation(name, `${key} holds ${is}, and the ${name} gave ${was}`);
  }
}
