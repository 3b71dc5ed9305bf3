/** Makes the error of a call say which document it is about, and where the call was made. */
import { CouchbaseError } from '../../format/errors.js';
import {
  CorruptionError,
  ReplicationError,
  StorageError,
  TransactionConflictError,
} from '../../format/storage-errors.js';
import type { CollectionName } from '../store/index.js';

/** One such error may be given to many calls, so none may change it. */
const SHARED_CLASSES: readonly (abstract new (...args: never[]) => Error)[] = [
  StorageError,
  ReplicationError,
  CorruptionError,
  TransactionConflictError,
];

/** An error that passes through several calls, as out of an update's function, is about the first. */
const seen: WeakSet<object> = new WeakSet();

function isNew(error: unknown): error is CouchbaseError {
  if (!(error instanceof CouchbaseError) || seen.has(error)) return false;
  seen.add(error);
  return !SHARED_CLASSES.some((Shared) => error instanceof Shared);
}

/** Gives the error back. A string as `key` is a document's. */
export function about<Thrown>(error: Thrown, collection: CollectionName, key: unknown): Thrown {
  if (isNew(error)) nameDocument(error, collection, key);
  return error;
}

/**
 * The same for a call that has waited, whose error was made on a stack of the store's. It must be called by
 * a handler of the call's promise: V8 then finds the functions that await it.
 */
export function failLater(
  error: unknown,
  collection: CollectionName | undefined,
  key: unknown,
): never {
  if (isNew(error)) {
    if (collection !== undefined) nameDocument(error, collection, key);
    Error.captureStackTrace(error, failLater);
  }
  throw error;
}

function nameDocument(error: CouchbaseError, { scope, name }: CollectionName, key: unknown): void {
  Object.assign(
    error,
    { collection: error.collection ?? `${scope}.${name}` },
    typeof key === 'string' && { key: error.key ?? key },
  );
}
