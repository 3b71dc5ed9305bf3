/** Tells a client what to do about a status that it does not know. The attributes are Couchbase's. */
import { labelOf, Status } from './status.js';

/** A client keeps the map with the highest revision, so it must rise with each change below. */
const REVISION: number = 2;

type Attribute =
  | 'success'
  | 'item-only'
  | 'item-locked'
  | 'item-deleted'
  | 'invalid-input'
  | 'fetch-config'
  | 'conn-state-invalidated'
  | 'auth'
  | 'special-handling'
  | 'support'
  | 'temp'
  | 'internal'
  | 'retry-now'
  | 'retry-later'
  | 'subdoc';

/** Only a status that says that nothing was written may ask for a retry. */
const MEANINGS: Readonly<Record<Status, [description: string, ...Attribute[]]>> = {
  [Status.Success]: ['Success', 'success'],
  [Status.NotFound]: ['There is no such document', 'item-only'],
  [Status.Exists]: ['The document exists, or has another CAS', 'item-only'],
  [Status.TooBig]: ['The value is too large', 'item-only', 'invalid-input'],
  [Status.Invalid]: ['The request is invalid, or a unique index refuses it', 'invalid-input'],
  [Status.BadDelta]: ['The document is not a counter', 'item-only', 'invalid-input'],
  [Status.NotMyVBucket]: ['The vBucket is not on this node', 'fetch-config', 'invalid-input'],
  [Status.NoBucket]: ['No bucket has been selected', 'conn-state-invalidated'],
  [Status.Locked]: ['The document is locked', 'item-only', 'item-locked', 'retry-now'],
  [Status.NotLocked]: ['The document is not locked', 'item-only'],
  [Status.AuthError]: ['The login has failed', 'auth', 'conn-state-invalidated'],
  [Status.AuthContinue]: ['The login needs another step', 'special-handling'],
  [Status.NoAccess]: ['The connection has not logged in, or there is no such bucket', 'auth'],
  [Status.NoRoom]: ['The disk is full', 'temp', 'retry-later'],
  [Status.NotSupported]: ['The server does not support the request', 'support'],
  [Status.Internal]: ['The server has failed to carry out the request', 'internal'],
  [Status.Busy]: ['The server is too busy', 'temp', 'retry-later'],
  [Status.TemporaryFailure]: ['The request cannot be taken just now', 'temp', 'retry-now'],
  [Status.UnknownCollection]: ['There is no such collection', 'invalid-input'],
  [Status.UnknownScope]: ['There is no such scope', 'invalid-input'],
  [Status.DurabilityInvalidLevel]: ['There is no such durability level', 'invalid-input'],
  [Status.DurabilityImpossible]: ['Too few replicas can be reached', 'item-only', 'retry-later'],
  [Status.DurableWriteInProgress]: ['A durable write has the key', 'item-only', 'retry-later'],
  [Status.DurabilityAmbiguous]: ['The write may or may not take effect', 'item-only'],
  [Status.DurableWriteReCommitting]: [
    'A durable write is being committed again',
    'item-only',
    'retry-later',
  ],
  [Status.ScanMore]: ['The scan has more to give', 'success'],
  [Status.ScanComplete]: ['The scan has ended', 'success'],
  [Status.ScanHistoryDiffers]: ['The store does not have the write of that token', 'invalid-input'],
  [Status.PathNotFound]: ['There is nothing at the path', 'subdoc', 'item-only'],
  [Status.PathMismatch]: ['The path meets a value of the wrong type', 'subdoc', 'item-only'],
  [Status.PathInvalid]: ['The path is invalid', 'subdoc', 'invalid-input'],
  [Status.PathTooBig]: ['The path has too many components', 'subdoc', 'invalid-input'],
  [Status.DocumentTooDeep]: ['The document is nested too deeply', 'subdoc', 'item-only'],
  [Status.ValueInvalid]: ['The value cannot go at the path', 'subdoc', 'invalid-input'],
  [Status.DocumentNotJson]: ['The document is not JSON', 'subdoc', 'item-only'],
  [Status.NumberTooBig]: ['The number does not fit in 64 bits', 'subdoc', 'item-only'],
  [Status.PathBadDelta]: ['The delta is invalid', 'subdoc', 'invalid-input'],
  [Status.PathExists]: ['The path already has a value', 'subdoc', 'item-only'],
  [Status.ValueTooDeep]: ['The value would be nested too deeply', 'subdoc', 'invalid-input'],
  [Status.PathFailed]: ['A spec has failed', 'subdoc', 'special-handling'],
  [Status.SuccessOnTombstone]: ['Success, on a tombstone', 'subdoc', 'success', 'item-deleted'],
  [Status.PathFailedOnTombstone]: [
    'A spec has failed, on a tombstone',
    'subdoc',
    'special-handling',
    'item-deleted',
  ],
  [Status.NotDeleted]: ['Only a deleted document can be revived', 'subdoc', 'item-only'],
  [Status.TombstoneHasNoBody]: [
    'A deleted document can have only xattrs',
    'subdoc',
    'item-deleted',
    'invalid-input',
  ],
};

/** The two versions differ only in attributes that this map does not use. */
export function errorMapOf(version: 1 | 2): object {
  const errors = Object.entries(MEANINGS).map(([code, [desc, ...attrs]]) => {
    const status: Status = Number(code);
    return [status.toString(16), { name: labelOf(status).toUpperCase(), desc, attrs }];
  });
  return { version, revision: REVISION, errors: Object.fromEntries(errors) };
}
