/** Scans and exports of an active copy that has just opened, when writes may wait for replicas. */
import type { Bucket } from '../../../engine/api/bucket.js';
import { readRevision } from '../model/contents.js';
import { COLLECTION, collectionOf, type Key, type Revision } from '../model/documents.js';
import { checkListing, LISTERS } from '../model/listings.js';
import { codeOf, Violation } from '../violation.js';

const WAITING: string = 'DURABLE_WRITE_RE_COMMIT_IN_PROGRESS';

/**
 * A listing that ends normally must agree with a `get` of each key, which the ledger judges. `keys`
 * are all that have been written. No call may be under way.
 */
export async function auditListings(
  bucket: Bucket,
  keys: readonly Key[],
  nowMs: () => number,
): Promise<void> {
  for (const list of LISTERS) {
    const listing = await list(bucket).catch((error: unknown) => {
      if (codeOf(error) !== WAITING) throw error;
    });
    if (listing === undefined) continue;
    const { name, documents } = listing;
    const revisions = new Map<Key, Revision>();
    for (const { scope, name: collection } of bucket.stats().collections) {
      revisions.set(`${scope}.${collection}/`, { document: COLLECTION, stamp: undefined });
    }
    for (const key of new Set([...keys, ...documents.keys()])) {
      if (key === collectionOf(key) || !revisions.has(collectionOf(key))) continue;
      const revision = await readRevision(bucket, key).catch((error: unknown) => {
        if (codeOf(error) !== WAITING) throw error;
        throw new Violation(name, `the ${name} ended normally, while ${key} waits for replicas`);
      });
      revisions.set(key, revision);
    }
    checkListing(listing, revisions, nowMs());
  }
}
