/** Reading and changing parts of a document. */
import type { CouchbaseError } from '../../../format/errors.js';
import { type DocumentView, notFound } from '../../store/index.js';
import { type Lookup, lookUpAll, type LookupSpec, planLookups } from '../../subdoc/lookup.js';
import { type Counts, mutate } from '../../subdoc/mutation.js';
import { type MutationSpec, planMutation, type Requirement } from '../../subdoc/mutation-plan.js';
import { asCommitted, isOnlyStaging } from '../../subdoc/staging.js';
import { type Cas, checkBoolean } from '../arguments.js';
import type { DocumentAccess } from '../document-access.js';
import type { UpsertOptions } from '../options.js';
import type { MutationResult } from '../results.js';

/** A string is JSON text, and a Buffer is a whole body that is not JSON. */
export type Finding = string | Buffer | boolean | number | CouchbaseError;

export interface Findings {
  cas: Cas;
  findings: Finding[];
}

export function lookUp(
  access: DocumentAccess,
  key: string,
  specs: readonly LookupSpec[],
  accessDeleted: boolean,
): Promise<Findings> {
  const lookups = planLookups(specs);
  return access.view(key, { accessDeleted }, (document) => {
    if (document === undefined || isOnlyStaging(document)) throw notFound(key);
    return findingsIn(document, lookups, access.context.store.nowSeconds());
  });
}

export function findingsIn(
  document: DocumentView,
  lookups: readonly Lookup[],
  nowSeconds: number,
): Findings {
  const findings = lookUpAll(asCommitted(document), lookups, nowSeconds).map((outcome) => {
    if (!Buffer.isBuffer(outcome)) return outcome;
    return outcome === document.body && !document.isJson ? Buffer.from(outcome) : `${outcome}`;
  });
  return { cas: document.cas, findings };
}

/** `counts` has the new value of each counter, by the index of its spec. */
export async function mutateIn(
  access: DocumentAccess,
  key: string,
  specs: readonly MutationSpec[],
  requires: Requirement,
  options: UpsertOptions,
): Promise<{ result: MutationResult; counts: Counts }> {
  const plan = planMutation(specs, requires);
  const expiry = access.expiryOf(options.expiry);
  const preserveExpiry = checkBoolean('preserveExpiry', options.preserveExpiry, false);
  let counts!: Counts;
  const result = await access.edit(key, requires, options, (current, stamp) => {
    if (current === undefined && plan.removesDocument) throw notFound(key);
    const mutated = mutate(current, plan, stamp);
    counts = mutated.counts;
    return { value: mutated.value, xattrs: mutated.xattrs, expiry, preserveExpiry };
  });
  return { result, counts };
}
