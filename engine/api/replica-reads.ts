/** The caller's side of reading a document from every copy at once. */
import type { DocumentView } from '../store/index.js';
import { ON_COLLECTION } from './calls/table.js';
import type { CollectionRoute } from './route.js';
import type { CallOptions } from './options.js';
import type { AnyContent, GetResult } from './results.js';
import type { LookupInResult } from './subdoc/lookup-in.js';
import type { Transcoder } from './transcoders.js';

export interface LookupInAnyReplicaOptions extends CallOptions {
  /** Accepted for the SDK's sake, and ignored. */
  readPreference?: unknown;
}

export interface LookupInAllReplicasOptions extends LookupInAnyReplicaOptions {
  /** Give the copies that answered, instead of failing if one did not. */
  allowPartial?: boolean;
}

export interface GetAnyReplicaOptions extends LookupInAnyReplicaOptions {
  transcoder?: Transcoder;
}

export interface GetAllReplicasOptions extends GetAnyReplicaOptions, LookupInAllReplicasOptions {}

export interface GetReplicaResult<Content = AnyContent> extends GetResult<Content> {
  isReplica: boolean;
}

export interface LookupInReplicaResult extends LookupInResult {
  isReplica: boolean;
}

type FromCopy<Result> = Result & { isReplica: boolean };

/** @internal */
export async function fromAnyCopy<Result extends object>(
  route: CollectionRoute,
  key: string,
  options: LookupInAnyReplicaOptions,
  use: (document: DocumentView) => Result,
): Promise<FromCopy<Result>> {
  const document = await route.call(ON_COLLECTION.readAnyCopy, key, options);
  return Object.assign(use(document), { isReplica: document.isReplica });
}

/** @internal */
export async function fromAllCopies<Result extends object>(
  route: CollectionRoute,
  key: string,
  options: LookupInAllReplicasOptions,
  use: (document: DocumentView) => Result,
): Promise<FromCopy<Result>[]> {
  const found = await route.call(ON_COLLECTION.readAllCopies, key, options);
  return found.map((document) => Object.assign(use(document), { isReplica: document.isReplica }));
}
