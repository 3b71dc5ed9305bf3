/** The options of the document calls, under the SDK's names. */
import type { DurabilityLevel } from '../store/durability-level.js';
import type { CasInput } from './arguments.js';
import type { Transcoder } from './transcoders.js';

export interface CallOptions {
  /**
   * Milliseconds that a write may wait. By default it waits 2,500 for a busy key, or 10,000 for
   * that and its sync if it is durable, and without limit for room in the log. Reads never time out.
   */
  timeout?: number;
}

export interface WriteOptions extends CallOptions {
  /** Raised to the bucket's own level if it is lower. */
  durabilityLevel?: DurabilityLevel;
  /** Queue behind whatever holds the key, instead of failing at once. Defaults to the bucket's. */
  waitIfBusy?: boolean;
}

export interface GetOptions extends CallOptions {
  transcoder?: Transcoder;
  withExpiry?: boolean;
}

export type ExistsOptions = CallOptions;

export interface InsertOptions extends WriteOptions {
  /** Seconds from now, or a Date. 0 means never. */
  expiry?: number | Date;
  transcoder?: Transcoder;
}

export interface UpsertOptions extends InsertOptions {
  /** Write only if the document exists and has this CAS. */
  cas?: CasInput;
}

export type ReplaceOptions = UpsertOptions;

export interface RemoveOptions extends WriteOptions {
  /** Remove only if the document has this CAS. */
  cas?: CasInput;
}
