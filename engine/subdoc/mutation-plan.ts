/** The specs of a mutation, and the checks on them that need no document. */
import { InvalidArgumentError } from '../../format/errors.js';
import { checkBodySize } from '../../format/value.js';
import { binaryValue } from './binary-value.js';
import { MACROS, type NewRevision, VIRTUAL_XATTRS } from './metadata.js';
import { showPath } from './path.js';
import { type Address, addressOf, checkSpecCount, type Spec } from './spec.js';

export type MutationOp =
  | 'insert'
  | 'upsert'
  | 'replace'
  | 'remove'
  | 'arrayAppend'
  | 'arrayPrepend'
  | 'arrayInsert'
  | 'arrayAddUnique'
  | 'counter'
  /** Makes the value at an xattr's path the body. */
  | 'copyToBody';

export interface MutationSpec extends Spec {
  op: MutationOp;
  /**
   * JSON text. Array ops take several values with commas between them, a counter takes its delta in
   * decimal, `remove` and `copyToBody` take nothing, and a whole body may be any bytes.
   */
  value: Buffer;
  createPath: boolean;
  /** The value is a macro's name, as a JSON string. */
  expandMacro: boolean;
}

/** What the call needs of its key: a document, none, or either. */
export type Requirement = 'present' | 'absent' | 'either';

export interface PlannedEdit extends Address {
  /** Its place among the caller's specs. */
  index: number;
  op: MutationOp;
  value: Buffer;
  createPath: boolean;
  isBinary: boolean;
  macro: ((revision: NewRevision) => string) | undefined;
}

export interface MutationPlan {
  xattrEdits: PlannedEdit[];
  bodyEdits: PlannedEdit[];
  /** What the edits start from if the call creates the document. */
  emptyBody: '{}' | '[]';
  removesDocument: boolean;
  /** If false, the call changes only xattrs. */
  changesBody: boolean;
}

const ON_ARRAY: readonly MutationOp[] = ['arrayAppend', 'arrayPrepend', 'arrayAddUnique'];
const ON_ROOT: readonly MutationOp[] = [...ON_ARRAY, 'upsert', 'replace', 'remove'];
const ON_EXISTING: readonly MutationOp[] = ['replace', 'remove', 'arrayInsert'];
const WITHOUT_MACROS: readonly MutationOp[] = ['arrayAddUnique', 'counter', 'remove'];
const WITHOUT_VALUE: readonly MutationOp[] = ['remove', 'copyToBody'];

/** Throws InvalidArgumentError or ValueTooLargeError for what refuses the whole call. */
export function planMutation(specs: readonly MutationSpec[], requires: Requirement): MutationPlan {
  checkSpecCount(specs.length);
  const edits = specs.map((spec, index) => planEdit(spec, index, requires));
  const onBody = specs.filter((spec) => !spec.xattr);
  const removesDocument = onBody.some(({ op, path }) => op === 'remove' && path === '');
  if (removesDocument && onBody.length > 1) {
    throw new InvalidArgumentError('a call that removes the document cannot also edit its body');
  }
  const copiesToBody = specs.some(({ op }) => op === 'copyToBody');
  if (copiesToBody && (onBody.length > 0 || specs.some((spec) => spec.expandMacro))) {
    throw new InvalidArgumentError(
      'a call that takes the body from an xattr can neither edit the body nor store a macro',
    );
  }
  const [first] = onBody;
  const isArray = first?.path === '' ? ON_ARRAY.includes(first.op) : first?.path.startsWith('[');
  return {
    xattrEdits: edits.filter((edit) => edit.xattrKey !== undefined),
    bodyEdits: removesDocument ? [] : edits.filter((edit) => edit.xattrKey === undefined),
    emptyBody: isArray ? '[]' : '{}',
    removesDocument,
    changesBody: copiesToBody || onBody.length > 0,
  };
}

function planEdit(spec: MutationSpec, index: number, requires: Requirement): PlannedEdit {
  const { op, isBinary = false } = spec;
  const { path, xattrKey } = addressOf(spec, ON_ROOT.includes(op));
  if (xattrKey !== undefined && VIRTUAL_XATTRS.has(xattrKey)) {
    throw refusal(spec, 'writes to a virtual xattr, which is read-only');
  }
  const takesValue = !WITHOUT_VALUE.includes(op);
  if (takesValue && spec.value.length === 0) throw refusal(spec, 'needs a value');
  checkBodySize(spec.value);
  if (op === 'copyToBody' && !spec.xattr) throw refusal(spec, 'needs the path of an xattr');
  if (isBinary && (op === 'counter' || spec.expandMacro)) throw refusal(spec, 'cannot be binary');
  const value = isBinary && takesValue ? binaryValue(spec.value) : spec.value;
  if (op === 'arrayInsert' && spec.createPath) throw refusal(spec, 'cannot take createPath');
  if (requires === 'either' && spec.path !== '' && ON_EXISTING.includes(op)) {
    throw refusal(spec, 'needs a path that exists, so it cannot go with StoreSemantics.Upsert');
  }
  if (requires === 'absent' && op === 'remove') {
    throw refusal(spec, 'cannot go with StoreSemantics.Insert');
  }
  const createPath = spec.createPath || requires !== 'present';
  const macro = spec.expandMacro ? macroOf(spec) : undefined;
  return { index, op, path, xattrKey, value, createPath, isBinary, macro };
}

function macroOf(spec: MutationSpec): PlannedEdit['macro'] {
  if (WITHOUT_MACROS.includes(spec.op)) throw refusal(spec, 'takes no macro');
  if (!spec.xattr) throw refusal(spec, 'can store a macro only in an xattr');
  const macro = MACROS.get(spec.value.toString());
  if (macro === undefined) throw refusal(spec, 'names an unknown macro');
  return macro;
}

function refusal({ op, path }: MutationSpec, reason: string): InvalidArgumentError {
  return new InvalidArgumentError(`${op} at ${showPath(path)} ${reason}`);
}
