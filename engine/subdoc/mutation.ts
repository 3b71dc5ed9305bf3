/** Applies a plan to one revision. Nothing given is altered, so a failure leaves no trace. */
import { CouchbaseError } from '../../format/errors.js';
import { invariant } from '../../format/invariant.js';
import { NO_XATTRS, type Xattrs } from '../../format/value.js';
import { type DocumentView, NO_BODY } from '../store/index.js';
import { bytesIn } from './binary-value.js';
import { crc32c } from './crc32c.js';
import { addToCounter, TEXT_EDITS } from './edits.js';
import { isJson } from './json-validator.js';
import { locateExisting, valueAt } from './locate.js';
import type { NewRevision } from './metadata.js';
import type { MutationPlan, PlannedEdit } from './mutation-plan.js';
import { sharingWalks } from './shared-walk.js';
import { type Body, jsonOf, outcomeOf, pathOf } from './spec.js';
import { unwrapXattr, wrapXattr } from './xattrs.js';

/** The new value of each counter, by the index of its spec. */
export type Counts = Map<number, bigint>;

export interface Mutated {
  /** Undefined if the document is to be removed. */
  value: (Body & { flags: number }) | undefined;
  xattrs: Xattrs;
  counts: Counts;
}

/** Throws the error of the first spec that fails, with that spec's index as `specIndex`. */
export function mutate(
  current: Pick<DocumentView, 'body' | 'isJson' | 'xattrs' | 'flags' | 'deleted'> | undefined,
  plan: MutationPlan,
  { cas, seqno }: Pick<NewRevision, 'cas' | 'seqno'>,
): Mutated {
  const counts: Counts = new Map();
  const before: Body = current ?? { body: Buffer.from(plan.emptyBody), isJson: true };
  // Xattr specs count as running first, but a macro among them may need the new body.
  const after = sharingWalks(
    plan.bodyEdits.map(({ path }) => path),
    () => outcomeOf(() => editBody(before, plan.bodyEdits, counts)),
  );
  const body = after instanceof CouchbaseError || plan.removesDocument ? NO_BODY : after.body;
  let crc: number | undefined;
  const revision: NewRevision = { cas, seqno, bodyCrc32c: () => (crc ??= crc32c(body)) };
  const { xattrs, copied } = editXattrs(
    current?.xattrs ?? NO_XATTRS,
    plan.xattrEdits,
    revision,
    counts,
  );
  if (after instanceof CouchbaseError) throw after;
  const flags = current === undefined || current.deleted ? 0 : current.flags;
  const value =
    copied === undefined
      ? { body, isJson: after.isJson, flags }
      : { body: copied, isJson: isJson(copied), flags };
  return { value: plan.removesDocument ? undefined : value, xattrs, counts };
}

function editBody(before: Body, planned: readonly PlannedEdit[], counts: Counts): Body {
  let state = before;
  for (const edit of planned) {
    state = blaming(edit, () => {
      const { op, value } = edit;
      const setsBody = pathOf(edit).steps.length === 0 && (op === 'upsert' || op === 'replace');
      if (setsBody) return { body: value, isJson: isJson(value) };
      return { body: editText(jsonOf(state), edit, value, counts), isJson: true };
    });
  }
  return state;
}

/** `copied` is the new body, if one of the edits takes that from an xattr. */
function editXattrs(
  before: Xattrs,
  planned: readonly PlannedEdit[],
  revision: NewRevision,
  counts: Counts,
): { xattrs: Xattrs; copied?: Buffer } {
  if (planned.length === 0) return { xattrs: before };
  const xattrs = new Map(before);
  let copied: Buffer | undefined;
  for (const edit of planned) {
    const key = edit.xattrKey!;
    const value = edit.macro ? Buffer.from(`"${edit.macro(revision)}"`) : edit.value;
    const wrapped = wrapXattr(key, xattrs.get(key));
    if (edit.op === 'copyToBody') {
      copied = blaming(edit, () => valueFor(wrapped, edit));
      continue;
    }
    const text = blaming(edit, () => unwrapXattr(key, editText(wrapped, edit, value, counts)));
    if (text === undefined) xattrs.delete(key);
    else xattrs.set(key, text);
  }
  return { xattrs, copied };
}

function valueFor(text: Buffer, edit: PlannedEdit): Buffer {
  const path = pathOf(edit);
  const value = valueAt(text, locateExisting(text, path));
  return edit.isBinary ? bytesIn(value, path) : value;
}

function editText(text: Buffer, edit: PlannedEdit, value: Buffer, counts: Counts): Buffer {
  const { op, createPath } = edit;
  const path = pathOf(edit);
  invariant(op !== 'copyToBody', 'only an xattr is copied to the body');
  if (op !== 'counter') return TEXT_EDITS[op](text, path, value, createPath);
  const counted = addToCounter(text, path, value, createPath);
  counts.set(edit.index, counted.count);
  return counted.text;
}

function blaming<Result>({ index }: PlannedEdit, step: () => Result): Result {
  const outcome = outcomeOf(step);
  if (outcome instanceof CouchbaseError) throw Object.assign(outcome, { specIndex: index });
  return outcome;
}
