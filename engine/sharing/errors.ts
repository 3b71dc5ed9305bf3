/** Errors as plain data, from which another thread makes one of the same class. */
import * as sdkErrors from '../../format/errors.js';
import * as storageErrors from '../../format/storage-errors.js';
import * as subdocErrors from '../../format/subdoc-errors.js';

export interface PlainError {
  kind: string;
  message: string;
  fields: object;
  /** These two are not enumerable. */
  cause?: unknown;
  errors?: unknown;
}

const CLASSES: ReadonlyMap<string, object> = new Map(
  Object.entries({
    ...sdkErrors,
    ...storageErrors,
    ...subdocErrors,
    AggregateError,
    RangeError,
    SyntaxError,
    TypeError,
  }),
);

/** Stands, where the store is, for what a caller's function has thrown or its signal has as its reason. */
export class CallersReason extends Error {
  /** Of the function's run, or 0 for the signal. */
  readonly run: number;

  constructor(run: number) {
    super('the caller has ended the call');
    this.run = run;
  }
}

export function plainError(error: Error): PlainError {
  let kind = error.constructor;
  while (kind !== Error && !CLASSES.has(kind.name) && kind.name !== '')
    kind = Object.getPrototypeOf(kind);
  const { message, cause, errors } = error as AggregateError;
  return {
    kind: kind.name,
    message,
    fields: { ...error },
    ...(cause !== undefined && { cause }),
    ...(errors !== undefined && { errors }),
  };
}

export function errorOf({ kind, message, fields, ...hidden }: PlainError): Error {
  // Each class's own constructor makes its message from other arguments.
  const error: Error = Reflect.construct(
    Error,
    [message],
    (CLASSES.get(kind) ?? Error) as typeof Error,
  );
  for (const [name, value] of Object.entries(hidden))
    Object.defineProperty(error, name, { value, writable: true, configurable: true });
  Object.assign(error, fields);
  Error.captureStackTrace(error, errorOf);
  return error;
}
