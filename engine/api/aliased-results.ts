/**
 * The results that have the SDK's older names too. The aliases are not enumerable, so that JSON, a
 * spread and a comparison see each field once.
 */
import type { Cas } from './arguments.js';
import type { AnyContent, GetResult } from './results.js';

/** The aliases are on the prototype, since defining them on each result would slow `get`. */
export class ReadResult implements GetResult {
  declare content: AnyContent;
  declare cas: Cas;
  declare rev: number;
  declare seqno: number;
  declare flags: number;
  declare datatype: number;
  declare expiryTime?: number;

  static {
    // A result then inherits `Object` as its constructor, and prints and compares as plain data.
    Reflect.deleteProperty(this.prototype, 'constructor');
  }

  constructor(
    content: unknown,
    cas: Cas,
    { rev, seqno, flags, datatype }: Pick<GetResult, 'rev' | 'seqno' | 'flags' | 'datatype'>,
  ) {
    this.content = content;
    this.cas = cas;
    this.rev = rev;
    this.seqno = seqno;
    this.flags = flags;
    this.datatype = datatype;
  }

  get value(): AnyContent {
    return this.content;
  }

  set value(content: AnyContent) {
    this.content = content;
  }

  get expiry(): number | undefined {
    return this.expiryTime;
  }
}

const CONTENT_ALIAS: PropertyDescriptor & ThisType<{ content: unknown }> = {
  configurable: true,
  get() {
    return this.content;
  },
  set(content: unknown) {
    this.content = content;
  },
};

/** Adds `results` to the result of a `lookupIn`. */
export function withResults<Result extends { content: unknown }>(
  result: Result,
): Result & { results: Result['content'] } {
  return Object.defineProperty(result, 'results', CONTENT_ALIAS) as Result & {
    results: Result['content'];
  };
}
