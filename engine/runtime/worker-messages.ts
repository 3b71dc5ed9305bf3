/** What crosses between the main thread and the worker. Cloning an error would lose its type. */
import {
  CorruptionError,
  InvariantError,
  StorageError,
  SyncFailedError,
} from '../../format/storage-errors.js';
import type { FolderStamp } from '../../wal/folder/guarded-disk.js';
import type { JobInput, JobName } from './jobs.js';

export interface JobRequest {
  name: JobName;
  input: JobInput<JobName>;
  stamps: FolderStamp[] | undefined;
}

export type JobReply = { output: unknown } | { error: PackedError };

interface PackedError {
  message: string;
  stack: string | undefined;
  fields: Record<string, unknown>;
  cause: PackedError | undefined;
}

export function packError(error: Error): PackedError {
  const { message, stack, cause } = error;
  return {
    message,
    stack,
    fields: { ...error },
    cause: cause instanceof Error ? packError(cause) : undefined,
  };
}

export function unpackError({ message, stack, fields, cause }: PackedError): Error {
  if (fields.name === CorruptionError.name) {
    const { file, offset, reason } = fields as unknown as CorruptionError;
    return new CorruptionError(file, offset, reason);
  }
  if (fields.name === InvariantError.name) return new InvariantError(fields.fact as string);
  const options = cause && { cause: unpackError(cause) };
  if (fields.name === SyncFailedError.name) return new SyncFailedError(message, options);
  if (fields.name === StorageError.name) return new StorageError(message, options);
  return Object.assign(new Error(message, options), fields, { stack });
}
