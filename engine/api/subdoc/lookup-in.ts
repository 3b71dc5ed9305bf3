import { CouchbaseError } from '../../../format/errors.js';
import type { DocumentView } from '../../store/index.js';
import { type LookupSpec, planLookups } from '../../subdoc/lookup.js';
import { unixSeconds } from '../../../wal/io/clock.js';
import { withResults } from '../aliased-results.js';
import { type Cas, checkBoolean } from '../arguments.js';
import { type Finding, type Findings, findingsIn } from '../calls/subdocuments.js';
import { ON_COLLECTION } from '../calls/table.js';
import type { CollectionRoute } from '../route.js';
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

/** @internal */
export async function lookupIn(
  route: CollectionRoute,
  key: string,
  specs: readonly LookupInSpec[],
  options: LookupInOptions,
): Promise<LookupInResult> {
  const plain = plainSpecs(specs, LookupInSpec);
  const accessDeleted = checkBoolean('accessDeleted', options.accessDeleted, false);
  return resultOf(
    plain,
    await route.timed(options).call(ON_COLLECTION.lookUp, key, plain, accessDeleted),
  );
}

/** @internal Checks the specs, and gives the function that applies them. */
export function lookingUp(
  { route }: CollectionRoute,
  specs: readonly LookupInSpec[],
): (document: DocumentView) => LookupInResult {
  const plain = plainSpecs(specs, LookupInSpec);
  const lookups = planLookups(plain);
  return (document) =>
    resultOf(plain, findingsIn(document, lookups, unixSeconds(route.runtime.clock)));
}

function resultOf(specs: readonly LookupSpec[], { cas, findings }: Findings): LookupInResult {
  return withResults({ content: findings.map((each, index) => entryOf(specs[index]!, each)), cas });
}

function entryOf({ op }: LookupSpec, finding: Finding): LookupInResultEntry {
  if (finding instanceof CouchbaseError) {
    return { error: finding, value: op === 'exists' ? false : undefined };
  }
  return { error: null, value: typeof finding === 'string' ? JSON.parse(finding) : finding };
}
