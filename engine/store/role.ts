import { ReadOnlyError } from '../../format/storage-errors.js';

/** The role of a whole store. A replica takes no writes but the records of its active copy. */
export interface Role {
  isReplica: boolean;
  /** It takes no writes at all, and does no work in the background. */
  readonly isReadOnly: boolean;
}

export function readOnlyRefusal(folder: string): ReadOnlyError {
  return new ReadOnlyError(`${folder} is opened read-only, and this call would write or lock`);
}
