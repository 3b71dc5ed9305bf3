/** Follows a path through JSON text, reading no further than it must. */
import { PathMismatchError, PathNotFoundError } from '../../format/subdoc-errors.js';
import { Items } from './items.js';
import { OPEN_BRACE, OPEN_BRACKET, QUOTE, skipSpace } from './json-bytes.js';
import { backOverSpace, isContainer } from './json-scanner.js';
import { LAST, type Path, showPath, type Step } from './path.js';

/** How far a path leads. */
export interface Place {
  isFound: boolean;
  /** One for each step that exists, with the last index as the number that it stands for. */
  trail: Step[];
  /** Where the last value that exists begins. */
  start: number;
  /** On the path's value, or at the end of the container that lacks a step. The root has none. */
  items: Items | undefined;
}

export function locate(text: Buffer, path: Path): Place {
  const trail: Step[] = [];
  let start = skipSpace(text, 0);
  let items: Items | undefined;
  for (const step of path.steps) {
    const isName = typeof step === 'string';
    if (text[start] !== (isName ? OPEN_BRACE : OPEN_BRACKET)) {
      throw mismatch(path, isName ? 'an object' : 'an array', text[start]);
    }
    items = new Items(text, start, trail.length + 1);
    if (!seek(items, step)) return { isFound: false, trail, start, items };
    trail.push(isName ? step : items.index);
    start = items.valueStart;
  }
  return { isFound: true, trail, start, items };
}

export function locateExisting(text: Buffer, path: Path): Place {
  const place = locate(text, path);
  if (!place.isFound) throw missing(path);
  return place;
}

/** The position just past the value at a place that was found. */
export function endOf(text: Buffer, { items }: Place): number {
  return items?.end ?? backOverSpace(text, text.length);
}

/** A view of the value at a place that was found. */
export function valueAt(text: Buffer, place: Place): Buffer {
  return text.subarray(place.start, endOf(text, place));
}

export function countItems(text: Buffer, path: Path): number {
  const { start } = locateExisting(text, path);
  if (!isContainer(text[start])) throw mismatch(path, 'an object or an array', text[start]);
  return new Items(text, start, path.steps.length + 1).finish().index;
}

export function missing(path: Path): PathNotFoundError {
  return new PathNotFoundError(`there is nothing at ${showPath(path.text)}`);
}

/** `first` is the first byte of the value that the path met. */
export function mismatch(
  path: Path,
  expected: string,
  first: number | undefined,
): PathMismatchError {
  return new PathMismatchError(
    `${showPath(path.text)} needs ${expected} where the document has ${kindOf(first)}`,
  );
}

/** Names the type of a JSON value by its first byte. */
export function kindOf(first: number | undefined): string {
  if (first === OPEN_BRACE) return 'an object';
  if (first === OPEN_BRACKET) return 'an array';
  if (first === QUOTE) return 'a string';
  const letter = String.fromCharCode(first ?? 0);
  if (letter === 'n') return 'null';
  return letter === 't' || letter === 'f' ? 'a boolean' : 'a number';
}

function seek(items: Items, step: Step): boolean {
  if (typeof step === 'string') return items.seekName(step);
  return step === LAST ? items.seekLast() : items.seekIndex(step);
}
