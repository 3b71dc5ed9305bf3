/**
 * A *shape* is the list of an object's field names. A body that is encoded by shape names each
 * object's shape by number, and holds only the values:
 *
 *     u16 twice the length of the structure, plus 1 if the text is all ASCII
 *     the structure: one tag for each value, in the order of the JSON text
 *     the text: all strings end to end, in UTF-8
 *
 * The structure gives a string's length in UTF-16 units, so one call turns the whole text into a
 * string, of which each value is a slice.
 */

/** The first four are ranges, to which a small number is added. */
export const Tag = {
  SmallInteger: 0,
  ShortString: 64,
  EarlyShape: 128,
  ShortArray: 192,
  Null: 208,
  False: 209,
  True: 210,
  /** A zigzag varint follows these three. */
  Integer: 211,
  Hundredths: 212,
  Millionths: 213,
  /** Eight bytes follow. */
  Double: 214,
  /** A varint follows these three: the length, or the shape's number. */
  String: 215,
  Array: 216,
  Shape: 217,
  /** An object of no known shape. A varint count follows, and then a name before each value. */
  Fields: 218,
} as const;

export const STRUCTURE_AT: number = 2;
/** A value that is nested more deeply is stored as text. */
export const SHAPED_DEPTH_MAX: number = 64;
export const SHAPES_MAX: number = 256;
export const SHAPE_FIELDS_MAX: number = 128;

export type Shape = readonly string[];

/** In an assignment this name sets the prototype, where `JSON.parse` makes a field of it. */
export const PROTOTYPE_NAME: string = '__proto__';

/** Used as a key, a name becomes the very string that V8 keeps for it, which compares at once. */
export function asKey(name: string): string {
  return Object.keys({ [name]: 0 })[0]!;
}
