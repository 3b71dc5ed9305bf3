/** The changes to the JSON array or object behind a data structure. Each is one atomic step. */
import {
  DocumentNotJsonError,
  PathMismatchError,
  PathNotFoundError,
} from '../../../format/subdoc-errors.js';
import { arrayAddUnique, arrayAppend, arrayPrepend, remove, upsert } from '../../subdoc/edits.js';
import { skipSpace } from '../../subdoc/json-bytes.js';
import { kindOf, locate, valueAt } from '../../subdoc/locate.js';
import { LAST, pathTo, ROOT, type Step } from '../../subdoc/path.js';
import type { Body } from '../../subdoc/spec.js';
import { removeItem } from '../../subdoc/splice.js';
import type { DocumentAccess } from '../document-access.js';
import type { ConditionalOptions } from '../options.js';
import { checkExact, parseForComparing } from '../stored-numbers.js';

export interface StructureName {
  kind: 'list' | 'map' | 'set' | 'queue';
  key: string;
}

/** An `item` is JSON text. */
export type StructureEdit =
  | { op: 'append' | 'prepend' | 'addUnique'; item: Buffer }
  | { op: 'set'; name: string; item: Buffer }
  | { op: 'removeAt'; step: Step }
  | { op: 'removeEqual'; value: unknown; shown: string }
  | { op: 'takeLast' };

/** Gives the JSON text that `takeLast` has taken, and otherwise whether anything was changed. */
export async function changeStructure(
  access: DocumentAccess,
  structure: StructureName,
  edit: StructureEdit,
  options: ConditionalOptions,
): Promise<string | boolean> {
  const waiting = { ...options, waitIfBusy: options.waitIfBusy ?? true };
  let outcome: string | boolean = false;
  await access.edit(structure.key, 'either', waiting, (current) => {
    const { body, taken } = edited(textOf(structure, current), edit, structure);
    outcome = taken ?? body !== undefined;
    if (body === undefined) return undefined;
    const value = { body, flags: current?.flags ?? 0, isJson: true };
    return { value, expiry: 0, preserveExpiry: true };
  });
  return outcome;
}

/** An absent document counts as an empty one. */
export function textOf(structure: StructureName, document: Body | undefined): Buffer {
  const empty = Buffer.from(structure.kind === 'map' ? '{}' : '[]');
  if (document === undefined) return empty;
  const { body, isJson } = document;
  if (!isJson) throw new DocumentNotJsonError(`the document of ${titleOf(structure)} is not JSON`);
  const first = body[skipSpace(body, 0)];
  if (first === empty[0]) return body;
  throw new PathMismatchError(
    `the document of ${titleOf(structure)} must be ${kindOf(empty[0])}, and is ${kindOf(first)}`,
  );
}

/** The index of the first element of the array `text` that is `===` to `item`, or -1. */
export function indexIn(text: Buffer, item: unknown): number {
  return (parseForComparing(text.toString()) as unknown[]).indexOf(item);
}

/** An undefined body leaves the document as it is. */
function edited(
  text: Buffer,
  edit: StructureEdit,
  structure: StructureName,
): { body: Buffer | undefined; taken?: string } {
  switch (edit.op) {
    case 'append':
      return { body: arrayAppend(text, ROOT, edit.item, false) };
    case 'prepend':
      return { body: arrayPrepend(text, ROOT, edit.item, false) };
    case 'addUnique': {
      // By value, since another writer may have spelled it differently.
      const isNew = indexIn(text, JSON.parse(`${edit.item}`)) === -1;
      return { body: isNew ? arrayAddUnique(text, ROOT, edit.item, false) : undefined };
    }
    case 'set':
      return { body: upsert(text, pathTo(edit.name), edit.item, false) };
    case 'removeAt':
      return { body: remove(text, pathTo(edit.step)) };
    case 'removeEqual': {
      const index = indexIn(text, edit.value);
      if (index !== -1) return { body: remove(text, pathTo(index)) };
      throw new PathNotFoundError(`${titleOf(structure)} does not contain ${edit.shown}`);
    }
    case 'takeLast': {
      const oldest = locate(text, pathTo(LAST));
      if (!oldest.isFound) throw new PathNotFoundError(`${titleOf(structure)} is empty`);
      const taken = valueAt(text, oldest).toString();
      checkExact(taken, `the oldest item of ${titleOf(structure)}`);
      return { body: removeItem(text, oldest), taken };
    }
  }
}

function titleOf({ kind, key }: StructureName): string {
  return `${kind} ${JSON.stringify(key)}`;
}
