/** Works out which unique values an SDK's transaction needs kept, at its commit point or after a restart. */
import { CouchbaseError } from '../../format/errors.js';
import { hasNull } from '../../format/order/index-entry.js';
import type { Xattrs } from '../../format/value.js';
import {
  checkedTuples,
  CollectionName,
  type KnownCollection,
  parsedJson,
  type Pledge,
  rangeOfPrefix,
  type Store,
  type Witness,
} from '../store/index.js';
import { stagedBody, stagingAttempt } from '../subdoc/staging.js';
import {
  type CommitPoint,
  commitPointsOf,
  type DocumentName,
  listsAttempt,
  RECORD_KEY_START,
} from './protocol/transaction-requests.js';

/** A value in a unique index that a document will have once its staged body is committed. */
export type UniqueValue = Omit<Pledge, 'witnesses'> & { collection: KnownCollection };

/** Where a transaction record is. */
export interface RecordPlace {
  collectionId: number;
  key: string;
}

/** Throws if the body is beyond the limits of any index. */
export function uniqueValues(
  { indexes }: Store,
  collection: KnownCollection,
  key: string,
  body: Buffer,
): UniqueValue[] {
  if (collection.indexes.length === 0) return [];
  const json = parsedJson(body);
  return collection.indexes.flatMap(({ name }) => {
    const index = indexes.named(collection, name);
    return checkedTuples(index, json, key)
      .filter((tuple) => index.isUnique && !hasNull(tuple))
      .map((tuple) => ({ collection, key, index, tuple }));
  });
}

/**
 * Nobody commits what is staged once its attempt has left the record. An attempt's pledges share
 * this witness, so that the record is parsed once for all of them.
 */
export function recordWitness(record: RecordPlace, attempt: string): Witness {
  return { ...record, confirms: (xattrs) => listsAttempt(xattrs, attempt) };
}

/** The pledges for one document. */
export async function pledgesFor(
  store: Store,
  record: Witness,
  attempt: string,
  { scope, collection: name, key }: DocumentName,
): Promise<(UniqueValue & Pledge)[]> {
  const collectionName = new CollectionName(scope, name);
  const collection = store.catalog.resolve(collectionName);
  if (collection.indexes.length === 0) return [];
  const isStaged = (xattrs: Xattrs): boolean => stagingAttempt(xattrs) === attempt;
  const body = await store.view.document(collectionName, key, true, (document) => {
    const staged = document && isStaged(document.xattrs) ? stagedBody(document.xattrs) : undefined;
    return staged && Buffer.from(staged);
  });
  if (body === undefined) return [];
  const witnesses = [{ collectionId: collection.id, key, confirms: isStaged }, record];
  return uniqueValues(store, collection, key, body).map((value) => ({ ...value, witnesses }));
}

/** Makes the pledges of the attempts that an earlier server took past their commit points. */
export async function renewPledges(store: Store): Promise<void> {
  const { prepares, health } = store;
  if (prepares.isRecommitting)
    renewAfterRecommit(store).catch((error: Error) => health.notify(error));
  await renewReadable(store);
}

/** A write that still waits for replicas may be a commit point. */
async function renewAfterRecommit(store: Store): Promise<void> {
  while (store.prepares.isRecommitting) await store.prepares.recommitted();
  await renewReadable(store);
}

async function renewReadable(store: Store): Promise<void> {
  const collections = store.catalog.all();
  if (!collections.some(({ indexes }) => indexes.some(({ unique }) => unique))) return;
  for (const { id: collectionId } of collections) {
    for (const key of (await unlessRefused(recordKeysIn(store, collectionId))) ?? [])
      await renewRecord(store, { collectionId, key });
  }
}

async function renewRecord(store: Store, record: RecordPlace): Promise<void> {
  for (const { attempt, written } of (await unlessRefused(commitPointsAt(store, record))) ?? []) {
    const witness = recordWitness(record, attempt);
    for (const name of written) {
      for (const pledge of (await unlessRefused(pledgesFor(store, witness, attempt, name))) ?? [])
        await unlessRefused(store.pledges.renew(pledge));
    }
  }
}

/** Not by a scan, which fails as a whole while a write to one of its keys waits for replicas. */
async function recordKeysIn(store: Store, collectionId: number): Promise<string[]> {
  const cursor = store.view.keys({
    space: collectionId,
    range: rangeOfPrefix(RECORD_KEY_START),
    reverse: false,
  });
  const keys: string[] = [];
  for (;;) {
    store.checkOpen();
    const step = cursor.advance();
    if (step === 'end') return keys;
    const { bytes, keyAt, keyLength } = cursor;
    if (step === 'key') keys.push(bytes.toString('utf8', keyAt, keyAt + keyLength));
    else if (step !== 'more') await store.finishBeforeClose(step);
  }
}

async function commitPointsAt(
  store: Store,
  { collectionId, key }: RecordPlace,
): Promise<CommitPoint[]> {
  for (;;) {
    store.checkOpen();
    const found = store.view.currentNow(collectionId, key);
    if (found instanceof Promise) await store.finishBeforeClose(found);
    else return found === undefined ? [] : commitPointsOf(store.view.xattrsOf(found));
  }
}

/** A record that cannot be read, or a collection that is gone, must not keep a server from starting. */
function unlessRefused<Result>(work: Promise<Result>): Promise<Result | undefined> {
  return work.catch((error: unknown) =>
    error instanceof CouchbaseError ? undefined : Promise.reject(error),
  );
}
