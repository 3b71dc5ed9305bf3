/** What is asked of every recovered bucket, on any disk. */
import type { Bucket } from '../../engine/api/bucket.js';
import type { OpenOptions } from '../../engine/api/open.js';
import { DurabilityLevel } from '../../engine/store/index.js';
import { type Contents, locate, readContents, readRevision } from './model/contents.js';
import { collectionOf } from './model/documents.js';
import { checkIndexes } from './model/indexes.js';
import { checkListing, LISTERS } from './model/listings.js';
import type { Mirror } from './model/mirror.js';
import { Violation } from './violation.js';
import { consume } from './workload/consumer.js';
import { SESSIONS } from './workload/dice.js';
import type { FeedEntry } from './workload/journal.js';

export async function readUndamaged(bucket: Bucket): Promise<Contents> {
  const [damage] = bucket.stats().recovery.damage;
  if (damage !== undefined)
    throw new Violation('corruption', `a crash alone left ${damage}`, damage);
  return readContents(bucket);
}

export function checkCounts(bucket: Bucket, { revisions }: Contents): void {
  for (const { scope, name, documents } of bucket.stats().collections) {
    const prefix = `${scope}.${name}/`;
    const found = [...revisions.keys()].filter((key) => key.startsWith(prefix)).length - 1;
    // An expired document counts until its tombstone is written.
    if (documents === found || (prefix === SESSIONS && documents > found)) continue;
    throw new Violation('index', `${prefix} has ${found} documents, and stats() says ${documents}`);
  }
}

/**
 * A full scan and an export must each give the contents, which the caller compares with its model.
 * Every index must then agree with a scan. Gives how many entries they had.
 */
export async function checkListings(
  bucket: Bucket,
  { revisions }: Contents,
  nowMs: () => number,
): Promise<number> {
  for (const list of LISTERS) checkListing(await list(bucket), revisions, nowMs());
  return checkIndexes(
    bucket,
    bucket.stats().collections.map(({ scope, name }) => `${scope}.${name}`),
  );
}

/** Checks that a recovered bucket takes a new durable write, and returns its contents with that. */
export async function probe(bucket: Bucket, contents: Contents, casMax: bigint): Promise<Contents> {
  const collectionKey = [...contents.revisions.keys()].find((key) => key === collectionOf(key));
  if (collectionKey === undefined) return contents;
  const key = `${collectionKey}settledb-probe`;
  const [collection, id] = locate(bucket, key);
  const { cas, seqno, token } = await collection.upsert(id, true, {
    durabilityLevel: DurabilityLevel.PersistToMajority,
  });

  if (BigInt(cas) <= casMax) {
    throw new Violation('sequence', `a new write got CAS ${cas} after ${casMax} was given out`);
  }
  const { highSeqno } = contents.vbuckets[token.toJSON().partition_id]!;
  if (seqno <= highSeqno) {
    throw new Violation('sequence', `a new write got seqno ${seqno} after ${highSeqno}`);
  }
  const revision = await readRevision(bucket, key);
  if (revision.stamp?.cas !== cas) throw new Violation('liveness', 'a new write cannot be read');
  return { ...contents, revisions: new Map(contents.revisions).set(key, revision) };
}

/** Resumes the consumer from where the crash left it. Its copy must then equal the store. */
export async function checkFeed(
  bucket: Bucket,
  options: OpenOptions,
  mirror: Mirror,
  contents: Contents,
  nowMs: number,
): Promise<void> {
  mirror.checkNothingTakenBack(contents);
  const entries: FeedEntry[] = [];
  const from = { since: mirror.cursor, follow: false };
  await consume(bucket, options, from, (entry) => void entries.push(entry));
  mirror.after(entries).checkEquals(contents, nowMs);
}
