/**
 * An index *entry* is a sort key: the index's space, a *tuple* of one value for each of its paths, and
 * the document's key. Bytes compare as the values do, so the runs keep entries as they keep keys.
 *
 * A value is a tag: 1 for null, 2 for false, 3 for true, 4 for a number and 5 for a string. A number
 * goes on as a big-endian double, with its sign bit flipped, or all its bits if it is negative. A string
 * goes on as UTF-8, with 0 as 1 1 and 1 as 1 2, and ends with 0. In memory a tuple is a string with a
 * character for each byte.
 */
import { copyBytes, putU16 } from '../integers.js';
import { KEY_BYTES_MAX, TUPLE_BYTES_MAX } from '../limits.js';
import { EACH_ELEMENT, gatherAt, parseIndexPath, type PathStep } from './index-path.js';
import { PACKING_BYTES, SORT_KEY_BYTES_MAX, SPACE_BYTES, sortKeyLength } from './sort-key.js';

export type Scalar = null | boolean | number | string;

const Tag = { Null: 1, False: 2, True: 3, Number: 4, String: 5 } as const;
const NUMBER_BYTES: number = 8;
const NULL: string = String.fromCharCode(Tag.Null);
const NO_TUPLES: readonly string[] = [];
// oxlint-disable-next-line no-control-regex
const NEEDS_ENCODING: RegExp = /[^\x02-\x7f]/;
const LONE_SURROGATE: RegExp = /(\p{Surrogate})/u;
const double: Buffer = Buffer.alloc(NUMBER_BYTES);

/** No collection has an id with this bit, which every index's space has. */
export const INDEX_SPACE_BIT: number = 2 ** 31;

export function isScalar(value: unknown): value is Scalar {
  return (
    typeof value === 'string' ||
    typeof value === 'number' ||
    typeof value === 'boolean' ||
    value === null
  );
}

/** A string that is too long for any entry is cut to one that is still too long. */
export function encodeScalar(value: Scalar): string {
  if (typeof value === 'string') {
    const text = value.slice(0, TUPLE_BYTES_MAX + 2);
    return `\x05${NEEDS_ENCODING.test(text) ? escapedBytes(text) : text}\x00`;
  }
  if (typeof value !== 'number')
    return value === null ? NULL : String.fromCharCode(value ? Tag.True : Tag.False);
  // Adding 0 turns -0 into 0.
  double.writeDoubleBE(value + 0);
  const flip = value < 0 ? 0xff : 0;
  const at = (index: number): number => double[index]! ^ flip;
  return String.fromCharCode(
    Tag.Number,
    value < 0 ? at(0) : at(0) ^ 0x80,
    at(1),
    at(2),
    at(3),
    at(4),
    at(5),
    at(6),
    at(7),
  );
}

/** A lone surrogate takes the three bytes of its number, so that no two strings share a form. */
function escapedBytes(text: string): string {
  const pieces = text.split(LONE_SURROGATE).map((piece, index) => {
    if (index % 2 === 0) return Buffer.from(piece).toString('latin1');
    const unit = piece.charCodeAt(0);
    return String.fromCharCode(0xed, 0x80 | ((unit >> 6) & 0x3f), 0x80 | (unit & 0x3f));
  });
  return pieces.join('').replaceAll('\x01', '\x01\x02').replaceAll('\x00', '\x01\x01');
}

/** Gives documents their tuples, and takes entries apart, for one list of paths. */
export class TupleCoder {
  readonly fields: number;
  /** How many of the paths go through every element of an array. */
  readonly spreadingPaths: number;
  readonly #paths: readonly PathStep[][];

  constructor(paths: readonly string[]) {
    this.#paths = paths.map(parseIndexPath);
    this.fields = paths.length;
    this.spreadingPaths = this.#paths.filter((steps) => steps.includes(EACH_ELEMENT)).length;
  }

  /** Each once. `json` is undefined for a document that is not JSON. Some may be too long for an entry. */
  tuplesOf(json: unknown): readonly string[] {
    let tuples = NO_TUPLES;
    for (let field = 0; field < this.fields; field++) {
      const values = encodedAt(json, this.#paths[field]!);
      if (field === 0 && values.length === 0) break;
      if (values.length === 0) values.push(NULL);
      if (field === 0) tuples = values;
      else if (values.length === 1) tuples = tuples.map((tuple) => tuple + values[0]!);
      else tuples = tuples.flatMap((tuple) => values.map((value) => tuple + value));
    }
    return tuples;
  }

  /** Where the document's key starts, in an entry whose tuple starts at `bytes[start]`. */
  tupleEnd(bytes: Buffer, start: number): number {
    let at = start;
    for (let field = 0; field < this.fields; field++) {
      const tag = bytes[at++];
      if (tag === Tag.Number) at += NUMBER_BYTES;
      else if (tag === Tag.String) while (bytes[at++]! > 0);
    }
    return at;
  }

  hasNullAt(bytes: Buffer, start: number): boolean {
    if (this.fields === 1) return bytes[start] === Tag.Null;
    return hasNull(bytes.toString('latin1', start, this.tupleEnd(bytes, start)));
  }
}

function encodedAt(json: unknown, steps: readonly PathStep[]): string[] {
  const found = gatherAt(json, steps, []);
  if (found.length === 1) return isScalar(found[0]) ? [encodeScalar(found[0])] : [];
  return [...new Set(found.filter(isScalar).map(encodeScalar))];
}

/** A tuple with a null is never a duplicate. */
export function hasNull(tuple: string): boolean {
  for (let at = 0; at < tuple.length; at++) {
    const tag = tuple.charCodeAt(at);
    if (tag === Tag.Null) return true;
    if (tag === Tag.Number) at += NUMBER_BYTES;
    else if (tag === Tag.String) at = tuple.indexOf('\x00', at);
  }
  return false;
}

/** The most that `packEntry` writes besides the tuple. */
export const ENTRY_OVERHEAD_BYTES_MAX: number = PACKING_BYTES + SPACE_BYTES + KEY_BYTES_MAX;

/** Packs an entry as sort-key.ts describes, and returns the offset after it. */
export function packEntry(
  space: number,
  tuple: string,
  key: Buffer,
  keyLength: number,
  isRemoval: boolean,
  target: Buffer,
  start: number,
): number {
  let at = target.writeUInt32BE(space, start + PACKING_BYTES);
  // A loop is quicker than a call into `Buffer.write` for so few bytes.
  for (let index = 0; index < tuple.length; index++) target[at++] = tuple.charCodeAt(index);
  at = copyBytes(key, 0, keyLength, target, at);
  putU16(target, start, 2 * (at - start - PACKING_BYTES) + (isRemoval ? 1 : 0));
  return at;
}

/** Visits the packed entries that lie end to end in `bytes`. If they are malformed, it stops and gives false. */
export function forEachEntry(bytes: Buffer, visit: (at: number) => void): boolean {
  for (let at = 0, end; at < bytes.length; at = end) {
    const length = sortKeyLength(bytes, at);
    end = at + PACKING_BYTES + length;
    const isSound = length > SPACE_BYTES && length <= SORT_KEY_BYTES_MAX && end <= bytes.length;
    if (!isSound || bytes[at + PACKING_BYTES]! < 0x80) return false;
    visit(at);
  }
  return true;
}
