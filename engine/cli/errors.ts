/** The failures of the command line itself, and how any failure is reported. */
import { getSystemErrorMap } from 'node:util';
import {
  CouchbaseError,
  DocumentNotFoundError,
  InvalidArgumentError,
} from '../../format/errors.js';
import type { ErrorCode } from '../../format/error-codes.js';

export const ExitCode = { Failed: 1, Usage: 2, NoSuchDocument: 3, Damaged: 4 } as const;

/** The input of an import is malformed. */
export class BadInputError extends CouchbaseError {
  override readonly code: ErrorCode = 'BAD_INPUT';
  /** The line on which the bad record starts, counted from 1, if a record is to blame. */
  readonly line: number | undefined;

  constructor(reason: string, line?: number) {
    super(reason);
    this.line = line;
  }
}

/** A file named on the command line cannot be read or written. */
export class FileError extends CouchbaseError {
  override readonly code: ErrorCode = 'FILE';

  constructor(action: 'read' | 'write' | 'copy', file: string, cause: unknown) {
    const { errno } = cause as NodeJS.ErrnoException;
    const reason = errno === undefined ? undefined : getSystemErrorMap().get(errno)?.[1];
    super(`cannot ${action} ${file}: ${reason ?? messageOf(cause)}`, { cause });
  }
}

export function placeOf(source: string, line: number | undefined): string {
  return line === undefined ? source : `${source}, line ${line}`;
}

export function messageOf(error: unknown): string {
  return error instanceof Error ? error.message : String(error);
}

export function exitCodeOf(error: unknown): number {
  if (error instanceof DocumentNotFoundError) return ExitCode.NoSuchDocument;
  return error instanceof InvalidArgumentError ? ExitCode.Usage : ExitCode.Failed;
}
