/** The statuses of Couchbase's binary protocol, and which one each of the store's errors gets. */
import { CouchbaseError } from '../../../format/errors.js';

/** Only those that the SDK knows: another one in a sub-document reply aborts its process. */
export enum Status {
  Success = 0x00,
  NotFound = 0x01,
  Exists = 0x02,
  TooBig = 0x03,
  Invalid = 0x04,
  BadDelta = 0x06,
  NotMyVBucket = 0x07,
  NoBucket = 0x08,
  Locked = 0x09,
  NotLocked = 0x0e,
  AuthError = 0x20,
  AuthContinue = 0x21,
  NoAccess = 0x24,
  NoRoom = 0x82,
  NotSupported = 0x83,
  Internal = 0x84,
  Busy = 0x85,
  TemporaryFailure = 0x86,
  UnknownCollection = 0x88,
  UnknownScope = 0x8c,
  DurabilityInvalidLevel = 0xa0,
  DurabilityImpossible = 0xa1,
  DurableWriteInProgress = 0xa2,
  DurabilityAmbiguous = 0xa3,
  DurableWriteReCommitting = 0xa4,
  ScanMore = 0xa6,
  ScanComplete = 0xa7,
  ScanHistoryDiffers = 0xa8,
  PathNotFound = 0xc0,
  PathMismatch = 0xc1,
  PathInvalid = 0xc2,
  PathTooBig = 0xc3,
  DocumentTooDeep = 0xc4,
  ValueInvalid = 0xc5,
  DocumentNotJson = 0xc6,
  NumberTooBig = 0xc7,
  PathBadDelta = 0xc8,
  PathExists = 0xc9,
  ValueTooDeep = 0xca,
  PathFailed = 0xcc,
  SuccessOnTombstone = 0xcd,
  PathFailedOnTombstone = 0xd3,
  NotDeleted = 0xd6,
  TombstoneHasNoBody = 0xd7,
}

/** Fails one request, for a reason that the store has no error for. */
export class Refusal extends Error {
  readonly status: Status;

  constructor(status: Status, reason: string) {
    super(reason);
    this.status = status;
  }
}

export function notMyVBucket(): Refusal {
  return new Refusal(Status.NotMyVBucket, 'the vBucket is not here');
}

export function shuttingDown(): Refusal {
  return new Refusal(Status.TemporaryFailure, 'the server is shutting down');
}

/** Its label in the metrics, which users rely on. */
export function labelOf(status: Status): string {
  return Status[status]
    .replace('VBucket', 'Vbucket')
    .replace(/\B[A-Z]/g, '_$&')
    .toLowerCase();
}

const BY_CODE: ReadonlyMap<string, Status> = new Map([
  ['DOCUMENT_NOT_FOUND', Status.NotFound],
  ['DOCUMENT_EXISTS', Status.Exists],
  ['CAS_MISMATCH', Status.Exists],
  // The protocol has no status of its own for this one. The SDK would send others again for ever.
  ['UNIQUE_INDEX', Status.Invalid],
  ['VALUE_TOO_LARGE', Status.TooBig],
  ['INVALID_ARGUMENT', Status.Invalid],
  ['DELTA_INVALID', Status.BadDelta],
  ['DOCUMENT_LOCKED', Status.Locked],
  ['DOCUMENT_NOT_LOCKED', Status.NotLocked],
  ['COLLECTION_NOT_FOUND', Status.UnknownCollection],
  ['SCOPE_NOT_FOUND', Status.UnknownScope],
  ['INVALID_DURABILITY_LEVEL', Status.DurabilityInvalidLevel],
  ['DURABILITY_IMPOSSIBLE', Status.DurabilityImpossible],
  ['DURABLE_WRITE_IN_PROGRESS', Status.DurableWriteInProgress],
  ['DURABILITY_AMBIGUOUS', Status.DurabilityAmbiguous],
  ['DURABLE_WRITE_RE_COMMIT_IN_PROGRESS', Status.DurableWriteReCommitting],
  // The SDK sends these again, which is safe since the store has written nothing.
  ['AMBIGUOUS_TIMEOUT', Status.TemporaryFailure],
  ['UNAMBIGUOUS_TIMEOUT', Status.TemporaryFailure],
  ['BUCKET_CLOSED', Status.TemporaryFailure],
  // It raises this one at once, so the caller gets the reason and not a timeout.
  ['DISK_FULL', Status.NoRoom],
  ['PATH_NOT_FOUND', Status.PathNotFound],
  ['PATH_MISMATCH', Status.PathMismatch],
  ['PATH_INVALID', Status.PathInvalid],
  ['PATH_TOO_BIG', Status.PathTooBig],
  ['PATH_TOO_DEEP', Status.DocumentTooDeep],
  ['PATH_EXISTS', Status.PathExists],
  ['VALUE_INVALID', Status.ValueInvalid],
  ['VALUE_TOO_DEEP', Status.ValueTooDeep],
  ['DOCUMENT_NOT_JSON', Status.DocumentNotJson],
  ['NUMBER_TOO_BIG', Status.NumberTooBig],
]);

export function statusOf(error: unknown): Status {
  if (error instanceof Refusal) return error.status;
  return (error instanceof CouchbaseError ? BY_CODE.get(error.code) : undefined) ?? Status.Internal;
}

/** The status of one spec of a sub-document call. */
export function pathStatusOf(error: CouchbaseError): Status {
  const status = statusOf(error);
  return status === Status.BadDelta ? Status.PathBadDelta : status;
}
