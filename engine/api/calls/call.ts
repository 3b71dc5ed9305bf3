/** What a call is made of, whether its caller owns the store or is attached to the owner. */
import type { BucketContext } from '../bucket-context.js';
import type { DocumentAccess } from '../document-access.js';

export interface Traits {
  /**
   * What it does to the store. If the owner dies before its answer, only a call that changes the
   * store `once` cannot simply be made again.
   */
  effect: 'none' | 'repeatable' | 'once';
  /** Its answer may have documents in it. With `later`, it may first wait for another call. */
  fetches?: 'now' | 'later';
  /** It takes a key or a snapshot, which the next owner would know nothing of. */
  holds?: true;
  /** Its first argument is a string that is no document's key. */
  isKeyless?: true;
  /** In the owner and outside a transaction, it passes its own failure through `failLater`. */
  failsLater?: true;
  /** Its first argument is a signal, or undefined. */
  stoppable?: true;
  /** `close` calls it off rather than wait for it. */
  endsAtClose?: true;
  /** Its last argument is the transcoder of the documents that it gives, or undefined. */
  decodes?: true;
  /** It waits for its function, which for any other call only hears of progress. */
  awaitsCallback?: true;
}

/** Its arguments and its result are plain data, or of a class that `engine/sharing/values.ts` knows. */
export interface Call<On, Args extends unknown[], Result> extends Traits {
  /** It may throw as well as reject. */
  run(on: On, ...args: Args): Result | Promise<Result>;
}

export type BucketCall<Args extends unknown[], Result> = Call<BucketContext, Args, Result>;
export type CollectionCall<Args extends unknown[], Result> = Call<DocumentAccess, Args, Result>;
export type AnyCall = Call<never, never[], unknown>;

/** Something that the owner keeps from one call to the next. An attached bucket has only its name. */
export class Kept<Value = unknown> {
  readonly kind: 'snapshot' | 'transaction' | 'feed' | 'pin';
  /** Undefined in an attached bucket. */
  readonly value: Value | undefined;
  /** It may be called again. */
  readonly release: () => void;
  /** Aborted if the owner that kept it has gone. */
  readonly loss: AbortSignal | undefined;

  constructor(
    kind: Kept['kind'],
    value: Value | undefined,
    release: () => void,
    loss?: AbortSignal,
  ) {
    this.kind = kind;
    this.value = value;
    this.release = release;
    this.loss = loss;
  }
}
