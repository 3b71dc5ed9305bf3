/** The errors of an embedded store, which the SDK has no name for. All of them are public. */
import { CouchbaseError } from './errors.js';
import type { ErrorCode } from './error-codes.js';

export class BucketClosedError extends CouchbaseError {
  override readonly code: ErrorCode = 'BUCKET_CLOSED';
}

/** The path holds something other than a settledb store, and was left as it was. */
export class ForeignFolderError extends CouchbaseError {
  override readonly code: ErrorCode = 'FOREIGN_FOLDER';
}

/** The folder holds a backup that was not finished. It is no store, and was left as it was. */
export class IncompleteBackupError extends ForeignFolderError {
  override readonly code: ErrorCode = 'INCOMPLETE_BACKUP';
}

/** The store was written by a newer settledb, and was left as it was. */
export class UnsupportedFormatError extends CouchbaseError {
  override readonly code: ErrorCode = 'UNSUPPORTED_FORMAT';
}

/** The operating system failed a file operation. `cause` is its error. */
export class StorageError extends CouchbaseError {
  override readonly code: ErrorCode = 'STORAGE';
}

/** The disk or the quota is full. Writes resume once there is room. */
export class DiskFullError extends StorageError {
  override readonly code: ErrorCode = 'DISK_FULL';
}

/** A sync failed, so recent writes may not be on disk. Writes stop until the store is reopened. */
export class SyncFailedError extends StorageError {
  override readonly code: ErrorCode = 'SYNC_FAILED';
}

/** The store's folder was moved, deleted or replaced while it was open. The bucket can only close. */
export class FolderLostError extends StorageError {
  override readonly code: ErrorCode = 'FOLDER_LOST';
}

/** A package that settledb needs has no build for this operating system or processor, or settledb has been bundled. */
export class UnsupportedPlatformError extends CouchbaseError {
  override readonly code: ErrorCode = 'UNSUPPORTED_PLATFORM';
}

/** settledb has found a bug in itself. Writes stop until the store is reopened, and its files are whole. */
export class InvariantError extends StorageError {
  override readonly code: ErrorCode = 'INVARIANT';
  /** What should have been true. */
  readonly fact: string;

  constructor(fact: string) {
    super(
      `settledb has a bug: it relies on "${fact}", which was false. Writes have stopped until the store is reopened`,
    );
    this.fact = fact;
  }
}

/** A change feed cannot go on from its cursor without a gap. Start again, with no `since`. */
export class StaleCursorError extends CouchbaseError {
  override readonly code: ErrorCode = 'STALE_CURSOR';
  readonly reason: 'purged' | 'other-history' | 'other-collection' | 'collection-dropped';

  constructor(reason: StaleCursorError['reason'], explanation: string) {
    super(`${explanation}: discard what the feed gave so far, and start again with no cursor`);
    this.reason = reason;
  }
}

/** Two copies of a store cannot work together, or one of them cannot be reached. */
export class ReplicationError extends CouchbaseError {
  override readonly code: ErrorCode = 'REPLICATION';
}

/** The folder or the vBucket is a replica. Only its active copy takes writes. */
export class NotActiveError extends ReplicationError {
  override readonly code: ErrorCode = 'NOT_ACTIVE';
}

/** Another copy has been promoted in this one's place, so this one serves no more reads or writes. */
export class FencedError extends NotActiveError {
  override readonly code: ErrorCode = 'FENCED';
  /** Of the promotion. */
  readonly epoch: number;

  constructor(epoch: number) {
    super(
      'another copy of this store has been promoted, so this one is out of date and can only rejoin as a replica. ' +
        'To read it out first, use "settledb export" or "settledb backup" with --read-fenced, "settledb salvage", or open with readFenced: true',
    );
    this.epoch = epoch;
  }
}

/** A copy had writes that the active copy lacks, and has set them aside. No call throws it: `onError` and health have it. */
export class RollbackError extends CouchbaseError {
  override readonly code: ErrorCode = 'ROLLBACK';
  /** The files that hold the writes, on the machine of the copy that was rolled back. */
  readonly files: readonly string[];

  constructor(message: string, files: readonly string[]) {
    super(message);
    this.files = files;
  }
}

/** A replica has another secret, another store, or newer writes. Trying again will not help. */
export class ReplicaRefusedError extends ReplicationError {
  override readonly code: ErrorCode = 'REPLICA_REFUSED';
}

/** Another open bucket, in this process or another, owns the folder. */
export class FolderInUseError extends CouchbaseError {
  override readonly code: ErrorCode = 'FOLDER_IN_USE';
  /** The owner's process id, unless it could not record one. */
  readonly pid: number | undefined;

  /** `obstacle` says why the caller cannot attach to the owner. */
  constructor(folder: string, pid: number | undefined, obstacle?: string) {
    const owner = pid === undefined ? 'another process' : `process ${pid}`;
    super(`${folder} is in use by ${owner}${obstacle === undefined ? '' : `, ${obstacle}`}`);
    this.pid = pid;
  }
}

/** The owner that an attached bucket was using has gone, and with it what the call needed. Nothing was written. */
export class OwnerLostError extends CouchbaseError {
  override readonly code: ErrorCode = 'OWNER_LOST';
}

/** The bucket was opened with `readOnly`, and the call would have to write. */
export class ReadOnlyError extends CouchbaseError {
  override readonly code: ErrorCode = 'READ_ONLY';
}

/** Stored bytes are damaged or missing. */
export class CorruptionError extends CouchbaseError {
  override readonly code: ErrorCode = 'CORRUPTION';
  readonly file: string;
  readonly offset: number;
  readonly reason: string;

  constructor(file: string, offset: number, reason: string) {
    super(`${file} is damaged at offset ${offset}: ${reason}`);
    this.file = file;
    this.offset = offset;
    this.reason = reason;
  }
}

/** Two documents would have the same values in a unique index. Nothing was written. */
export class UniqueIndexError extends CouchbaseError {
  override readonly code: ErrorCode = 'UNIQUE_INDEX';
  readonly index: string;
  /** The document that was refused. */
  override readonly key: string;
  readonly existingKey: string;

  constructor(index: string, key: string, existingKey: string) {
    super(
      `documents ${JSON.stringify(key)} and ${JSON.stringify(existingKey)} cannot have the same value in the unique index "${index}"`,
    );
    this.index = index;
    this.key = key;
    this.existingKey = existingKey;
  }
}

export interface ValidationIssue {
  readonly message: string;
  readonly path?: readonly (PropertyKey | { readonly key: PropertyKey })[] | undefined;
}

/** A value does not fit its collection's schema. Nothing was written. */
export class ValidationError extends CouchbaseError {
  override readonly code: ErrorCode = 'VALIDATION';
  /** As the schema gave them. */
  readonly issues: readonly ValidationIssue[];

  constructor(message: string, issues: readonly ValidationIssue[]) {
    super(message);
    this.issues = issues;
  }
}

/** What a call inside a transaction's function rejects with when that function has to run again. */
export class TransactionConflictError extends CouchbaseError {
  override readonly code: ErrorCode = 'TRANSACTION_CONFLICT';
}

/** A transaction was used after its end. */
export class TransactionEndedError extends CouchbaseError {
  override readonly code: ErrorCode = 'TRANSACTION_ENDED';
}

/** A transaction's function made a write outside the transaction, which could never go together with it. */
export class TransactionBypassError extends CouchbaseError {
  override readonly code: ErrorCode = 'TRANSACTION_BYPASS';
}

export class SnapshotClosedError extends CouchbaseError {
  override readonly code: ErrorCode = 'SNAPSHOT_CLOSED';
}

/** More has been overwritten since the snapshot was taken than the store keeps for snapshots. */
export class SnapshotTooOldError extends CouchbaseError {
  override readonly code: ErrorCode = 'SNAPSHOT_TOO_OLD';
}
