/** The requests of an SDK's transaction that the server must recognise. All are calls of mutateIn. */
import type { Xattrs } from '../../../format/value.js';
import { parsedJson } from '../../store/index.js';
import type { MutationSpec } from '../../subdoc/mutation-plan.js';

const STAGED_BODY: RegExp = /^txn\.op\.(?:stgd|bin)$/;
export const RECORD_KEY_START: string = '_txn:atr-';
const ATTEMPT_FIELD: RegExp = /^attempts\.([^.]+)\.(st|ins|rep)$/;
const ATTEMPT: RegExp = /^attempts\.([^.]+)$/;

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

/** The attempt that the request takes out of its transaction record. */
export function attemptRemovedBy(key: string, specs: readonly MutationSpec[]): string | undefined {
  if (!isRecordKey(key)) return undefined;
  const removal = specs.find(({ op, xattr }) => op === 'remove' && xattr);
  return removal && ATTEMPT.exec(removal.path)?.[1];
}

/** The documents that a transaction record lists for the attempt. There are none unless that is committed. */
export function committedDocumentsIn(record: Xattrs, attempt: string): DocumentName[] {
  const { st: state, ins, rep, rem } = attemptsIn(record)[attempt] ?? {};
  return state === 'COMMITTED' ? [ins, rep, rem].flat().flatMap(nameIn) : [];
}

/** Those that the attempts of a transaction record have passed. */
export function commitPointsOf(record: Xattrs): CommitPoint[] {
  return Object.entries(attemptsIn(record)).flatMap(([attempt, entry]) =>
    entry?.st === 'COMMITTED'
      ? [{ attempt, written: [entry.ins, entry.rep].flat().flatMap(nameIn) }]
      : [],
  );
}

export function listsAttempt(record: Xattrs, attempt: string): boolean {
  return Object.hasOwn(attemptsIn(record), attempt);
}

function attemptsIn(record: Xattrs): Record<string, Record<string, unknown> | null> {
  const text = record.get('attempts');
  return ((text && parsedJson(text)) ?? {}) as ReturnType<typeof attemptsIn>;
}

function nameIn(entry: unknown): DocumentName[] {
  const { scp: scope, col: collection, id: key } = (entry ?? {}) as Record<string, unknown>;
  const isName =
    typeof scope === 'string' && typeof collection === 'string' && typeof key === 'string';
  return isName ? [{ scope, collection, key }] : [];
}
