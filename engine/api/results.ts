import type { Cas } from './arguments.js';

/** What a document holds when its collection was given no type. As in the SDK, it is unchecked. */
// oxlint-disable-next-line typescript/no-explicit-any
export type AnyContent = any;

/** Where a revision stands in its document's and its vBucket's history. */
export interface RevisionInfo {
  cas: Cas;
  /** Rises by one with each change to this key. */
  rev: number;
  /** Rises by one with each record in this key's vBucket. With replicas, a durable write takes two. */
  seqno: number;
}

/** It inherits `value` and `expiry`, so spread it before a strict comparison with an object literal. */
export interface GetResult<Content = AnyContent> extends RevisionInfo {
  content: Content;
  /** The transcoder's 32 bits. */
  flags: number;
  /**
   * A sum of `Datatype` bits. `Snappy` says that a value of about 1 KiB or more is stored compressed,
   * by any method. `Json` says that its bytes are JSON, whatever the flags say.
   */
  datatype: number;
  /** Unix seconds, or 0 for never. Present if `withExpiry` was set. */
  expiryTime?: number;
  /** @deprecated The SDK's older name for `content`. */
  value: Content;
  /** @deprecated The SDK's older name for `expiryTime`. */
  readonly expiry?: number;
}

export interface ExistsResult {
  exists: boolean;
  cas: Cas | undefined;
}

export interface MutationResult extends RevisionInfo {
  token: MutationToken;
  /** There was no document under this key before. */
  created: boolean;
}

export interface CounterResult extends MutationResult {
  /** Rounded above 2^53. */
  value: number;
  /** Not enumerable, since `JSON.stringify` throws on a bigint. */
  exactValue: bigint;
}

export interface UpdateResult<Content = AnyContent> extends MutationResult {
  /** What the function returned. */
  content: Content;
}

export interface MutationTokenJson {
  bucket_name: string;
  partition_id: number;
  partition_uuid: string;
  sequence_number: string;
}

/** Names one mutation for good: its vBucket, that vBucket's branch of history, and its seqno. */
export class MutationToken {
  readonly #bucket: string;
  readonly #vbucket: number;
  readonly #uuid: number;
  readonly #seqno: number;

  /** @internal */
  constructor(bucket: string, vbucket: number, uuid: number, seqno: number) {
    this.#bucket = bucket;
    this.#vbucket = vbucket;
    this.#uuid = uuid;
    this.#seqno = seqno;
  }

  /** @internal */
  get plain(): { vbucket: number; uuid: number } {
    return { vbucket: this.#vbucket, uuid: this.#uuid };
  }

  toJSON(): MutationTokenJson {
    return {
      bucket_name: this.#bucket,
      partition_id: this.#vbucket,
      partition_uuid: `${this.#uuid}`,
      sequence_number: `${this.#seqno}`,
    };
  }

  toString(): string {
    return `${this.#vbucket}:${this.#uuid}:${this.#seqno}:${this.#bucket}`;
  }

  /** @internal */
  [Symbol.for('nodejs.util.inspect.custom')](): string {
    return `MutationToken<${this.toString()}>`;
  }
}
