/** The ways in which an edit changes JSON text. Each gives a text that differs in one range. */
import { ValueInvalidError, ValueTooDeepError } from '../../format/subdoc-errors.js';
import { skipSpace } from './json-bytes.js';
import { backOverSpace, isContainer, isTooDeep } from './json-scanner.js';
import { isJson } from './json-validator.js';
import { LEVELS_MAX } from './limits.js';
import { endOf, missing, type Place } from './locate.js';
import { type Path, showPath } from './path.js';
import { sharedWalkOf } from './shared-walk.js';

type Piece = string | Buffer;

export function join(...pieces: Piece[]): Buffer {
  return Buffer.concat(
    pieces.map((piece) => (typeof piece === 'string' ? Buffer.from(piece) : piece)),
  );
}

export function splice(text: Buffer, start: number, end: number, ...pieces: Piece[]): Buffer {
  const shared = sharedWalkOf(text);
  if (shared !== undefined) return shared.splice(start, end, join(...pieces));
  return join(text.subarray(0, start), ...pieces, text.subarray(end));
}

/** Checks one value that is to stand at `path`, and strips the space around it. */
export function checkValue(path: Path, text: Buffer): Buffer {
  if (!isJson(text)) throw notJson(path);
  const value = trim(text);
  if (isContainer(value[0]) && isTooDeep(value, path.steps.length + 1)) throw tooDeep(path);
  return value;
}

/** The same for one or more values, with commas between them, for an array at `level`. */
export function checkElements(path: Path, text: Buffer, level: number): Buffer {
  const elements = trim(text);
  const array = join('[', elements, ']');
  if (elements.length === 0 || !isJson(array)) throw notJson(path);
  if (isTooDeep(array, level)) throw tooDeep(path);
  return elements;
}

export function overwrite(text: Buffer, place: Place, value: Piece): Buffer {
  return splice(text, place.start, endOf(text, place), value);
}

/** Adds an item to the container in which the search for a step has just failed. */
export function addLast(text: Buffer, { items }: Place, ...item: Piece[]): Buffer {
  const { previousEnd, index: count } = items!;
  return splice(text, previousEnd, previousEnd, count > 0 ? ',' : '', ...item);
}

/** Adds the member that `path` names, and with `createPath` the objects on the way to it. */
export function addMember(
  text: Buffer,
  path: Path,
  place: Place,
  value: Piece,
  createPath: boolean,
): Buffer {
  const absent = path.steps.slice(place.trail.length);
  const areNames = absent.every((step) => typeof step === 'string');
  if (!areNames || (absent.length > 1 && !createPath)) throw missing(path);
  const labels = absent.map((name) => `${JSON.stringify(name)}:`).join('{');
  return addLast(text, place, labels, value, '}'.repeat(absent.length - 1));
}

/** Takes out the item at a place that was found, and one comma if it has a neighbour. */
export function removeItem(text: Buffer, { items }: Place): Buffer {
  const { start, end, previousEnd, index, isLast } = items!;
  if (isLast) return splice(text, index > 0 ? previousEnd : start, end);
  return splice(text, start, skipSpace(text, skipSpace(text, end) + 1));
}

function trim(text: Buffer): Buffer {
  return text.subarray(skipSpace(text, 0), backOverSpace(text, text.length));
}

function notJson(path: Path): ValueInvalidError {
  return new ValueInvalidError(`the value for ${showPath(path.text)} is not JSON`);
}

function tooDeep(path: Path): ValueTooDeepError {
  return new ValueTooDeepError(
    `the value for ${showPath(path.text)} would nest the document beyond ${LEVELS_MAX} levels`,
  );
}
