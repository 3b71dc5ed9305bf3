/** The two requests of an SDK's transaction at which it can still be refused as a whole. Both are calls of mutateIn. */
import { parsedJson } from '../../store/index.js';
import type { MutationSpec } from '../../subdoc/mutation-plan.js';

const STAGED_BODY: RegExp = /^txn\.op\.(?:stgd|bin)$/;
const RECORD_KEY_START: string = '_txn:atr-';
const ATTEMPT_FIELD: RegExp = /^attempts\.([^.]+)\.(st|ins|rep)$/;

export interface DocumentName {
  scope: string;
  collection: string;
  key: string;
}

/** The write to its transaction record after which an attempt can no longer roll back. */
export interface CommitPoint {
  attempt: string;
  /** The documents that it inserts or replaces. */
  written: DocumentName[];
}

/** Whether it is the key of a transaction record. */
export function isRecordKey(key: string): boolean {
  return key.startsWith(RECORD_KEY_START);
}

/** The body that the request stages, if it stages one. */
export function bodyStagedBy(specs: readonly MutationSpec[]): Buffer | undefined {
  return specs.find(({ op, xattr, path }) => op === 'upsert' && xattr && STAGED_BODY.test(path))
    ?.value;
}

export function commitPointIn(
  key: string,
  specs: readonly MutationSpec[],
): CommitPoint | undefined {
  if (!isRecordKey(key)) return undefined;
  let attempt: string | undefined;
  const listed: unknown[] = [];
  for (const { xattr, path, value } of specs) {
    const [, id, field] = (xattr && ATTEMPT_FIELD.exec(path)) || [];
    if (field === undefined) continue;
    if (field !== 'st') listed.push(parsedJson(value));
    else if (parsedJson(value) === 'COMMITTED') attempt = id;
  }
  return attempt === undefined ? undefined : { attempt, written: listed.flat().flatMap(nameIn) };
}

function nameIn(entry: unknown): DocumentName[] {
  const { scp: scope, col: collection, id: key } = (entry ?? {}) as Record<string, unknown>;
  const isName =
    typeof scope === 'string' && typeof collection === 'string' && typeof key === 'string';
  return isName ? [{ scope, collection, key }] : [];
}
