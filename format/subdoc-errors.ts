/** The SDK's errors for a path within a document. Everything that this module exports is public. */
import { CouchbaseError } from './errors.js';
import type { ErrorCode } from './error-codes.js';

export class PathNotFoundError extends CouchbaseError {
  override readonly code: ErrorCode = 'PATH_NOT_FOUND';
}

export class PathExistsError extends CouchbaseError {
  override readonly code: ErrorCode = 'PATH_EXISTS';
}

/** The path meets a value of the wrong type. */
export class PathMismatchError extends CouchbaseError {
  override readonly code: ErrorCode = 'PATH_MISMATCH';
}

export class PathInvalidError extends CouchbaseError {
  override readonly code: ErrorCode = 'PATH_INVALID';
}

/** The path has too many components. */
export class PathTooBigError extends CouchbaseError {
  override readonly code: ErrorCode = 'PATH_TOO_BIG';
}

/** The document, not the path, is nested too deeply. */
export class PathTooDeepError extends CouchbaseError {
  override readonly code: ErrorCode = 'PATH_TOO_DEEP';
}

export class ValueTooDeepError extends CouchbaseError {
  override readonly code: ErrorCode = 'VALUE_TOO_DEEP';
}

export class ValueInvalidError extends CouchbaseError {
  override readonly code: ErrorCode = 'VALUE_INVALID';
}

export class DocumentNotJsonError extends CouchbaseError {
  override readonly code: ErrorCode = 'DOCUMENT_NOT_JSON';
}

export class NumberTooBigError extends CouchbaseError {
  override readonly code: ErrorCode = 'NUMBER_TOO_BIG';
}
