/**
 * The errors that settledb shares with the `couchbase` SDK, under the SDK's names. Everything that
 * this module exports is public.
 */
import type { ErrorCode } from './error-codes.js';

/** The base of every error that settledb raises. `code` is stable; messages are not. */
export class CouchbaseError extends Error {
  readonly code: ErrorCode = 'COUCHBASE';
  /** Which spec of a `mutateIn` failed, counted from 0. */
  declare readonly specIndex?: number;
  /** The document that the call was about, or that made a batch fail. */
  declare readonly key?: string;
  /** Its collection, as `scope.collection`. */
  declare readonly collection?: string;

  constructor(message: string, options?: ErrorOptions) {
    super(message, options);
    this.name = new.target.name;
  }
}

export class InvalidArgumentError extends CouchbaseError {
  override readonly code: ErrorCode = 'INVALID_ARGUMENT';
}

/** The SDK spells this one without "Error". */
export class InvalidDurabilityLevel extends InvalidArgumentError {
  override readonly code: ErrorCode = 'INVALID_DURABILITY_LEVEL';
}

export class UnsupportedOperationError extends CouchbaseError {
  override readonly code: ErrorCode = 'UNSUPPORTED_OPERATION';
}

export class QuotaLimitedError extends CouchbaseError {
  override readonly code: ErrorCode = 'QUOTA_LIMITED';
}

export class IndexExistsError extends CouchbaseError {
  override readonly code: ErrorCode = 'INDEX_EXISTS';
}

export class IndexNotFoundError extends CouchbaseError {
  override readonly code: ErrorCode = 'INDEX_NOT_FOUND';
}

export class EncodingFailureError extends CouchbaseError {
  override readonly code: ErrorCode = 'ENCODING_FAILURE';
}

export class DecodingFailureError extends CouchbaseError {
  override readonly code: ErrorCode = 'DECODING_FAILURE';
}

export class TimeoutError extends CouchbaseError {
  override readonly code: ErrorCode = 'TIMEOUT';
}

export class AmbiguousTimeoutError extends TimeoutError {
  override readonly code: ErrorCode = 'AMBIGUOUS_TIMEOUT';
}

export class UnambiguousTimeoutError extends TimeoutError {
  override readonly code: ErrorCode = 'UNAMBIGUOUS_TIMEOUT';
}

export class ScopeNotFoundError extends CouchbaseError {
  override readonly code: ErrorCode = 'SCOPE_NOT_FOUND';
}

export class ScopeExistsError extends CouchbaseError {
  override readonly code: ErrorCode = 'SCOPE_EXISTS';
}

export class CollectionNotFoundError extends CouchbaseError {
  override readonly code: ErrorCode = 'COLLECTION_NOT_FOUND';
}

export class CollectionExistsError extends CouchbaseError {
  override readonly code: ErrorCode = 'COLLECTION_EXISTS';
}

export class DocumentNotFoundError extends CouchbaseError {
  override readonly code: ErrorCode = 'DOCUMENT_NOT_FOUND';
}

export class DocumentExistsError extends CouchbaseError {
  override readonly code: ErrorCode = 'DOCUMENT_EXISTS';
}

export class CasMismatchError extends CouchbaseError {
  override readonly code: ErrorCode = 'CAS_MISMATCH';
}

export class ValueTooLargeError extends CouchbaseError {
  override readonly code: ErrorCode = 'VALUE_TOO_LARGE';
}

export class DurableWriteInProgressError extends CouchbaseError {
  override readonly code: ErrorCode = 'DURABLE_WRITE_IN_PROGRESS';
}

export class DurabilityAmbiguousError extends CouchbaseError {
  override readonly code: ErrorCode = 'DURABILITY_AMBIGUOUS';
}

export class BucketNotFoundError extends CouchbaseError {
  override readonly code: ErrorCode = 'BUCKET_NOT_FOUND';
}

export class DocumentLockedError extends CouchbaseError {
  override readonly code: ErrorCode = 'DOCUMENT_LOCKED';
}

export class DocumentNotLockedError extends CouchbaseError {
  override readonly code: ErrorCode = 'DOCUMENT_NOT_LOCKED';
}

export class DeltaInvalidError extends CouchbaseError {
  override readonly code: ErrorCode = 'DELTA_INVALID';
}

export class DurabilityImpossibleError extends CouchbaseError {
  override readonly code: ErrorCode = 'DURABILITY_IMPOSSIBLE';
}

export class InvalidDurabilityPersistToLevel extends InvalidArgumentError {
  override readonly code: ErrorCode = 'INVALID_DURABILITY_PERSIST_TO_LEVEL';
}

export class InvalidDurabilityReplicateToLevel extends InvalidArgumentError {
  override readonly code: ErrorCode = 'INVALID_DURABILITY_REPLICATE_TO_LEVEL';
}

// One node never raises the rest. They are here so that code which handles them imports unchanged.

export class TemporaryFailureError extends CouchbaseError {
  override readonly code: ErrorCode = 'TEMPORARY_FAILURE';
}

export class RequestCanceledError extends CouchbaseError {
  override readonly code: ErrorCode = 'REQUEST_CANCELED';
}

export class FeatureNotAvailableError extends CouchbaseError {
  override readonly code: ErrorCode = 'FEATURE_NOT_AVAILABLE';
}

export class ValueNotJsonError extends CouchbaseError {
  override readonly code: ErrorCode = 'VALUE_NOT_JSON';
}

export class DocumentUnretrievableError extends CouchbaseError {
  override readonly code: ErrorCode = 'DOCUMENT_UNRETRIEVABLE';
}

export class DurabilityLevelNotAvailableError extends CouchbaseError {
  override readonly code: ErrorCode = 'DURABILITY_LEVEL_NOT_AVAILABLE';
}

export class DurableWriteReCommitInProgressError extends CouchbaseError {
  override readonly code: ErrorCode = 'DURABLE_WRITE_RE_COMMIT_IN_PROGRESS';
}

export class MutationLostError extends CouchbaseError {
  override readonly code: ErrorCode = 'MUTATION_LOST';
}
