/** The paths of an index: `customer.id`, `lines[0].sku`, or `tags[]` for each element of an array. */
import { isDeepStrictEqual } from 'node:util';
import { InvalidArgumentError } from '../errors.js';
import { INDEX_PATH_LENGTH_MAX } from '../limits.js';

export const EACH_ELEMENT: unique symbol = Symbol('each element');

/** A field's name, an element's number, or every element. */
export type PathStep = string | number | typeof EACH_ELEMENT;

/** As in a sub-document path, backticks quote a name, and two of them within it stand for one. */
const STEP: RegExp = /(?:^|(?<!^)\.)(?:([^.[\]`]+)|`((?:[^`]|``)*)`)|\[(\d{0,9})\]/gy;

export function parseIndexPath(text: string): PathStep[] {
  const matches = text.length > INDEX_PATH_LENGTH_MAX ? [] : [...text.matchAll(STEP)];
  const length = matches.reduce((sum, [whole]) => sum + whole.length, 0);
  if (length === 0 || length < text.length || !text.isWellFormed()) {
    throw new InvalidArgumentError(
      `${JSON.stringify(text.slice(0, 100))} is not a path to index: write it like customer.id, lines[0].sku or tags[], in at most ${INDEX_PATH_LENGTH_MAX} characters`,
    );
  }
  return matches.map(
    ([, name, quoted, element]) =>
      name ?? quoted?.replaceAll('``', '`') ?? (element === '' ? EACH_ELEMENT : Number(element)),
  );
}

/** Adds to `found` whatever the path leads to in parsed JSON, which may be nothing. */
export function gatherAt(
  json: unknown,
  steps: readonly PathStep[],
  found: unknown[],
  first: number = 0,
): unknown[] {
  let value = json;
  for (let at = first; at < steps.length; at++) {
    const step = steps[at]!;
    if (typeof value !== 'object' || value === null) return found;
    if (Array.isArray(value) === (typeof step === 'string')) return found;
    if (step === EACH_ELEMENT) {
      for (const element of value as unknown[]) gatherAt(element, steps, found, at + 1);
      return found;
    }
    if (!Object.hasOwn(value, step)) return found;
    value = (value as Record<string | number, unknown>)[step];
  }
  found.push(value);
  return found;
}

interface IndexShape {
  readonly paths: readonly string[];
  readonly unique: boolean;
}

/** Whether two definitions make the same index, whatever their names. */
export function isSameIndex(a: IndexShape, b: IndexShape): boolean {
  return a.unique === b.unique && isDeepStrictEqual(a.paths, b.paths);
}
