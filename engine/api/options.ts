/** The options of the document calls, under the SDK's names. */
import type { DurabilityLevel } from '../store/index.js';
import type { CasInput } from './arguments.js';
import type { Transcoder } from './transcoders.js';

export interface CallOptions {
  /**
   * Milliseconds that a write may wait. By default it waits 2,500 for a busy key, or 10,000 for
   * that and its sync if it is durable, and without limit for room in the log. Reads never time out.
   */
  timeout?: number;
  /** Accepted for the SDK's sake, and ignored. */
  parentSpan?: unknown;
}

export interface WaitOptions extends CallOptions {
  /**
   * Queue behind a lock or a durable write on the key, instead of failing at once. Defaults to the
   * bucket's.
   */
  waitIfBusy?: boolean;
}

export interface WriteOptions extends WaitOptions {
  /** Resolves only once the write would survive a power cut. It stands for `PersistToMajority`. */
  durable?: boolean;
  /** Raised to the bucket's own level if it is lower. */
  durabilityLevel?: DurabilityLevel;
  /** The SDK's older form: the number of copies that must have the write on disk. */
  durabilityPersistTo?: number;
  /** The SDK's older form: the number of replicas that must have the write. */
  durabilityReplicateTo?: number;
}

export interface ConditionalOptions extends WriteOptions {
  /** Write only if the document has this CAS. If it is locked, this must be the lock's. */
  cas?: CasInput;
}

export interface GetOptions extends CallOptions {
  transcoder?: Transcoder;
  withExpiry?: boolean;
  /** Return only the values at these paths. Those that the document lacks are left out. */
  project?: string | readonly string[];
}

export type ExistsOptions = CallOptions;

export interface InsertOptions extends WriteOptions {
  /** Seconds from now, or a Date. 0 means never. */
  expiry?: number | Date;
  transcoder?: Transcoder;
}

export interface UpsertOptions extends InsertOptions, ConditionalOptions {
  /** Keep the document's expiry. `expiry` then applies only if the call creates the document. */
  preserveExpiry?: boolean;
}

export type ReplaceOptions = UpsertOptions;
export type RemoveOptions = ConditionalOptions;
export type TouchOptions = ConditionalOptions;
export type AppendOptions = ConditionalOptions;
export type PrependOptions = ConditionalOptions;
export type UnlockOptions = WaitOptions;

export interface GetAndTouchOptions extends ConditionalOptions {
  transcoder?: Transcoder;
}

export interface GetAndLockOptions extends WaitOptions {
  transcoder?: Transcoder;
}

export interface IncrementOptions extends ConditionalOptions {
  /** Stored as it is, without the delta, if there is no document. */
  initial?: number | bigint;
  /** Applies only if the call creates the counter. */
  expiry?: number | Date;
}

export type DecrementOptions = IncrementOptions;

/** Here `waitIfBusy` defaults to true, and so does `preserveExpiry` unless `expiry` is given. */
export interface UpdateOptions<Content> extends UpsertOptions {
  /** What the function is given if there is no document. */
  initial?: Content;
}
