import { CouchbaseError } from '../../../format/errors.js';
import { type DocumentView, notFound } from '../../store/index.js';
import { type Lookup, lookUpAll, type LookupOutcome, planLookups } from '../../subdoc/lookup.js';
import { withResults } from '../aliased-results.js';
import { type Cas, checkBoolean } from '../arguments.js';
import type { DocumentAccess } from '../document-access.js';
import type { CallOptions } from '../options.js';
import type { AnyContent } from '../results.js';
import { LookupInSpec, plainSpecs } from './specs.js';

export interface LookupInOptions extends CallOptions {
  /** If the document was removed or has expired, read its tombstone's system and virtual xattrs. */
  accessDeleted?: boolean;
}

export interface LookupInResultEntry {
  /** Null if the spec succeeded. */
  error: CouchbaseError | null;
  value?: AnyContent;
}

export interface LookupInResult {
  /** One entry for each spec, in their order. */
  content: LookupInResultEntry[];
  cas: Cas;
  /** @deprecated The SDK's older name for `content`. */
  results: LookupInResultEntry[];
}

export function lookupIn(
  access: DocumentAccess,
  key: string,
  specs: readonly LookupInSpec[],
  options: LookupInOptions,
): Promise<LookupInResult> {
  const resultOf = lookingUp(access, specs);
  const accessDeleted = checkBoolean('accessDeleted', options.accessDeleted, false);
  return access.view(key, { accessDeleted }, (document) => {
    if (document === undefined) throw notFound(key);
    return resultOf(document);
  });
}

/** Checks the specs, and gives the function that applies them. */
export function lookingUp(
  access: DocumentAccess,
  specs: readonly LookupInSpec[],
): (document: DocumentView) => LookupInResult {
  const lookups = planLookups(plainSpecs(specs, LookupInSpec));
  return (document) => {
    const now = access.context.store.nowSeconds();
    const content = lookUpAll(document, lookups, now).map((outcome, index) =>
      entryOf(document, lookups[index]!, outcome),
    );
    return withResults({ content, cas: document.cas });
  };
}

/** As the SDK reads a body through a path: by its bytes, whatever its flags. */
export function wholeBody({ body, isJson }: DocumentView): unknown {
  return isJson ? JSON.parse(body.toString()) : Buffer.from(body);
}

function entryOf(
  document: DocumentView,
  lookup: Lookup,
  outcome: LookupOutcome,
): LookupInResultEntry {
  if (outcome instanceof CouchbaseError) {
    return { error: outcome, value: lookup.op === 'exists' ? false : undefined };
  }
  if (outcome === document.body) return { error: null, value: wholeBody(document) };
  return { error: null, value: Buffer.isBuffer(outcome) ? JSON.parse(`${outcome}`) : outcome };
}
