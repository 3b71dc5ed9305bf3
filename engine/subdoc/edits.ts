/** What each mutation at a path does to JSON text. Values are JSON text too. */
import { DeltaInvalidError } from '../../format/errors.js';
import {
  NumberTooBigError,
  PathExistsError,
  ValueInvalidError,
} from '../../format/subdoc-errors.js';
import { Items } from './items.js';
import { CLOSE_BRACKET, OPEN_BRACKET, skipSpace } from './json-bytes.js';
import { backOverSpace, isContainer } from './json-scanner.js';
import { endOf, locate, locateExisting, mismatch, missing, type Place, valueAt } from './locate.js';
import type { MutationOp } from './mutation-plan.js';
import { LAST, malformed, type Path, showPath } from './path.js';
import type { Stretch } from './shared-walk.js';
import {
  addLast,
  addMember,
  checkElements,
  checkValue,
  join,
  overwrite,
  removeItem,
  splice,
} from './splice.js';

type TextEdit = (text: Buffer, path: Path, value: Buffer, createPath: boolean) => Buffer;

const INTEGER: RegExp = /^-?\d+$/;
/** That of -2^63. */
const INTEGER_LENGTH_MAX: number = 20;

const insert: TextEdit = (text, path, value, createPath) => {
  const member = checkMember(path, value);
  const place = locate(text, path);
  if (place.isFound) throw new PathExistsError(`${showPath(path.text)} already has a value`);
  return addMember(text, path, place, member, createPath);
};

export const upsert: TextEdit = (text, path, value, createPath) => {
  const member = checkMember(path, value);
  return put(text, path, locate(text, path), member, createPath);
};

const replace: TextEdit = (text, path, value) => {
  const checked = checkValue(path, value);
  return overwrite(text, locateExisting(text, path), checked);
};

export function remove(text: Buffer, path: Path): Buffer {
  return removeItem(text, locateExisting(text, path));
}

export const arrayAppend: TextEdit = arrayEdit((text, _path, array, elements) => {
  const end = backOverSpace(text, endOf(text, array) - 1);
  return splice(text, end, end, end === array.start + 1 ? '' : ',', elements);
});

export const arrayPrepend: TextEdit = arrayEdit((text, _path, array, elements) => {
  const first = skipSpace(text, array.start + 1);
  return splice(text, first, first, elements, text[first] === CLOSE_BRACKET ? '' : ',');
});

const appendUnique: TextEdit = arrayEdit((text, path, array, value) => {
  const items = new Items(text, array.start, path.steps.length + 1);
  const lacksValue = ({ from, to, hasContainers }: Stretch): boolean =>
    !hasContainers && !text.subarray(from, to).includes(value);
  while (items.next(lacksValue)) {
    const first = text[items.start];
    if (isContainer(first)) throw mismatch(path, 'a primitive element', first);
    const { start, end } = items;
    if (end - start === value.length && value.compare(text, start, end) === 0) {
      throw new PathExistsError(`the array at ${showPath(path.text)} already has that value`);
    }
  }
  return addLast(text, { ...array, items }, value);
});

export const arrayAddUnique: TextEdit = (text, path, value, createPath) => {
  if (isContainer(checkValue(path, value)[0])) {
    throw new ValueInvalidError(
      `a unique value for ${showPath(path.text)} must be a string, a number, a boolean or null`,
    );
  }
  return appendUnique(text, path, value, createPath);
};

const arrayInsert: TextEdit = (text, path, value) => {
  const index = path.steps.at(-1);
  if (typeof index !== 'number' || index === LAST) {
    throw malformed(path.text, 'arrayInsert needs one that ends in an index from 0 up');
  }
  const elements = checkElements(path, value, path.steps.length);
  const place = locate(text, path);
  if (place.isFound) return splice(text, place.start, place.start, elements, ',');
  const isAtEnd = place.trail.length === path.steps.length - 1 && place.items!.index === index;
  if (!isAtEnd) throw missing(path);
  return addLast(text, place, elements);
};

export const TEXT_EDITS: Readonly<Record<Exclude<MutationOp, 'counter' | 'copyToBody'>, TextEdit>> =
  {
    insert,
    upsert,
    replace,
    remove,
    arrayAppend,
    arrayPrepend,
    arrayInsert,
    arrayAddUnique,
  };

/** Adds `delta`, in decimal, to a signed 64-bit integer. */
export function addToCounter(
  text: Buffer,
  path: Path,
  delta: Buffer,
  createPath: boolean,
): { text: Buffer; count: bigint } {
  const step = int64Of(delta.toString('latin1'));
  if (step === undefined || step === 0n) {
    throw new DeltaInvalidError(
      `the delta for ${showPath(path.text)} must be a signed 64-bit integer other than 0`,
    );
  }
  const place = locate(text, path);
  const count = (place.isFound ? counterIn(path, valueAt(text, place)) : 0n) + step;
  if (count !== BigInt.asIntN(64, count)) {
    throw new ValueInvalidError(`the counter at ${showPath(path.text)} would overflow 64 bits`);
  }
  return { text: put(text, path, place, Buffer.from(`${count}`), createPath), count };
}

function checkMember(path: Path, value: Buffer): Buffer {
  if (typeof path.steps.at(-1) === 'string') return checkValue(path, value);
  throw malformed(path.text, 'insert and upsert need one that ends in a name');
}

function put(text: Buffer, path: Path, place: Place, value: Buffer, createPath: boolean): Buffer {
  if (place.isFound) return overwrite(text, place, value);
  return addMember(text, path, place, value, createPath);
}

/** An edit that adds elements to the array that its path names, which `createPath` may make. */
function arrayEdit(
  addTo: (text: Buffer, path: Path, array: Place, elements: Buffer) => Buffer,
): TextEdit {
  return (text, path, value, createPath) => {
    const elements = checkElements(path, value, path.steps.length + 1);
    const place = locate(text, path);
    if (!place.isFound) {
      if (!createPath) throw missing(path);
      return addMember(text, path, place, join('[', elements, ']'), true);
    }
    if (text[place.start] !== OPEN_BRACKET) throw mismatch(path, 'an array', text[place.start]);
    return addTo(text, path, place, elements);
  };
}

function counterIn(path: Path, value: Buffer): bigint {
  const digits = value.toString('latin1');
  if (!INTEGER.test(digits)) throw mismatch(path, 'an integer in plain digits', value[0]);
  const count = int64Of(digits);
  if (count !== undefined) return count;
  throw new NumberTooBigError(`the number at ${showPath(path.text)} does not fit in 64 bits`);
}

function int64Of(digits: string): bigint | undefined {
  if (digits.length > INTEGER_LENGTH_MAX || !INTEGER.test(digits)) return undefined;
  const integer = BigInt(digits);
  return integer === BigInt.asIntN(64, integer) ? integer : undefined;
}
