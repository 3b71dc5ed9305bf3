/**
 * Encodes plain data by shape. It gives up on anything else, which is then stored as JSON text.
 *
 * Invariant: what it encodes decodes to `JSON.parse(JSON.stringify(value))`, whose JSON text is that
 * of `value`, byte for byte.
 */
import { types } from 'node:util';
import { putU16, putVarint, zigzag } from '../integers.js';
import { BODY_BYTES_MAX } from '../limits.js';
import { PACKABLE_BYTES_MAX, type Scratch } from './dictionary.js';
import { PROTOTYPE_NAME, type Shape, SHAPED_DEPTH_MAX, STRUCTURE_AT, Tag } from './shapes.js';

export const NOT_SHAPEABLE: number = -1;

const NO_SHAPE: number = -1;
/** A tag and the longest number or varint. */
const VALUE_BYTES_MAX: number = 9;
const INTEGER_MAX: number = 2 ** 48;
/** Names take no room in the body. With this many bytes of them, all escaped, the text is still within its limit. */
const COUNTED_BYTES_MAX: number = BODY_BYTES_MAX / 8;
const NO_FIELDS: object = {};

type Fields = Record<string, unknown>;

/** A step of the way from an object's field names to its shape. */
class Branch {
  shape: number = NO_SHAPE;
  /** The name that was asked for last, which is nearly always the next one asked for. */
  #lastName: string | undefined;
  #last: Branch | undefined;
  readonly #next: Map<string, Branch> = new Map();

  after(name: string): Branch | undefined {
    if (name !== this.#lastName) {
      this.#lastName = name;
      this.#last = this.#next.get(name);
    }
    return this.#last;
  }

  grow(name: string): Branch {
    if (!this.#next.has(name)) this.#next.set(name, new Branch());
    return this.#next.get(name)!;
  }
}

export class ShapeEncoder {
  /** The JSON text of the last value has at least this many bytes. */
  jsonBytesMin: number = 0;
  readonly #shapes: readonly Shape[];
  /** What each shape's names and punctuation add to JSON text. */
  readonly #nameBytes: number[];
  readonly #root: Branch = new Branch();
  readonly #body: Scratch;
  #at: number = 0;
  #text: string = '';

  constructor(shapes: readonly Shape[], body: Scratch) {
    // Used as keys, the names become the very strings that `for in` gives, which compare at once.
    this.#shapes = shapes.map((names) => names.map((name) => Object.keys({ [name]: 0 })[0]!));
    this.#nameBytes = shapes.map((names) => names.reduce((sum, name) => sum + name.length + 3, 0));
    this.#body = body;
    this.#shapes.forEach((names, number) => {
      names.reduce((branch, name) => branch.grow(name), this.#root).shape = number;
    });
  }

  /** Writes `value` to the body, and returns its length there, or NOT_SHAPEABLE. A getter may throw. */
  encode(value: unknown): number {
    // JSON leaves out what is inherited, and `for in` does not.
    for (const _ in NO_FIELDS) return NOT_SHAPEABLE;
    this.#at = STRUCTURE_AT;
    this.#text = '';
    // Each value counts for the comma or bracket after it, which the outermost lacks.
    this.jsonBytesMin = -1;
    const isPlain = this.#value(value, 0);
    const text = this.#text;
    const textAt = this.#at;
    this.#text = '';
    if (!isPlain || this.jsonBytesMin > COUNTED_BYTES_MAX) return NOT_SHAPEABLE;

    const { bytes } = this.#body;
    const textBytes = bytes.write(text, textAt);
    // A text that was cut short has left less room than one character takes, so it ends past the limit.
    if (textAt + textBytes > PACKABLE_BYTES_MAX) return NOT_SHAPEABLE;
    const isAscii = textBytes === text.length;
    if (!isAscii && !text.isWellFormed()) return NOT_SHAPEABLE;
    putU16(bytes, 0, 2 * (textAt - STRUCTURE_AT) + (isAscii ? 1 : 0));
    this.jsonBytesMin += textBytes;
    return textAt + textBytes;
  }

  #value(value: unknown, depth: number): boolean {
    if (this.#at + this.#text.length + 2 * VALUE_BYTES_MAX > PACKABLE_BYTES_MAX) return false;
    this.jsonBytesMin += 2;
    if (typeof value === 'string') return this.#string(value);
    if (typeof value === 'number') return this.#number(value);
    if (typeof value === 'boolean') return this.#tag(value ? Tag.True : Tag.False);
    if (value === null) return this.#tag(Tag.Null);
    if (typeof value !== 'object' || depth === SHAPED_DEPTH_MAX) return false;
    const { toJSON } = value as Fields;
    if (toJSON !== undefined) {
      const text = toJSON === Date.prototype.toJSON && types.isDate(value) ? value.toJSON() : null;
      return typeof text === 'string' && this.#string(text);
    }
    if (Array.isArray(value)) return this.#array(value, depth + 1);
    return (
      Object.getPrototypeOf(value) === Object.prototype && this.#object(value as Fields, depth + 1)
    );
  }

  #string(value: string): boolean {
    if (value.length > PACKABLE_BYTES_MAX) return false;
    this.#text += value;
    this.jsonBytesMin++;
    return this.#counted(Tag.ShortString, Tag.EarlyShape, Tag.String, value.length);
  }

  #number(value: number): boolean {
    if (value >= 0 && value < Tag.ShortString && (value | 0) === value) return this.#tag(value | 0);
    if (!Number.isFinite(value)) return false;
    const isScaled =
      this.#scaled(Tag.Integer, value, 1) ||
      this.#scaled(Tag.Hundredths, value, 100) ||
      this.#scaled(Tag.Millionths, value, 1_000_000);
    if (isScaled) return true;
    this.#tag(Tag.Double);
    this.#body.view.setFloat64(this.#at, value, true);
    this.#at += 8;
    return true;
  }

  /** Writes the number as a count of parts, if dividing that gives the very same number back. */
  #scaled(tag: number, value: number, parts: number): boolean {
    const count = Math.round(value * parts);
    if (count / parts !== value || Math.abs(count) > INTEGER_MAX) return false;
    this.#tag(tag);
    this.#at = putVarint(this.#body.bytes, this.#at, zigzag(count));
    return true;
  }

  #array(elements: readonly unknown[], depth: number): boolean {
    const { length } = elements;
    this.#counted(Tag.ShortArray, Tag.Null, Tag.Array, length);
    for (let index = 0; index < length; index++) {
      if (!this.#value(elements[index] ?? null, depth)) return false;
    }
    return true;
  }

  #object(fields: Fields, depth: number): boolean {
    let branch: Branch | undefined = this.#root;
    for (const name in fields) {
      if (fields[name] !== undefined) branch = branch?.after(name);
    }
    const number = branch?.shape ?? NO_SHAPE;
    if (number === NO_SHAPE) return this.#namedFields(fields, depth);

    this.#counted(Tag.EarlyShape, Tag.ShortArray, Tag.Shape, number);
    this.jsonBytesMin += this.#nameBytes[number]!;
    const names = this.#shapes[number]!;
    let count = 0;
    for (const name in fields) {
      const value = fields[name];
      // A getter may have changed the object since its shape was found.
      if (value !== undefined && (name !== names[count++] || !this.#value(value, depth)))
        return false;
    }
    return count === names.length;
  }

  #namedFields(fields: Fields, depth: number): boolean {
    // A proxy may list names that look like integers in an order that no object keeps.
    if (types.isProxy(fields)) return false;
    const entries = Object.entries(fields).filter(([, value]) => value !== undefined);
    this.#tag(Tag.Fields);
    this.#at = putVarint(this.#body.bytes, this.#at, entries.length);
    return entries.every(
      ([name, value]) =>
        name !== PROTOTYPE_NAME && this.#value(name, depth) && this.#value(value, depth),
    );
  }

  /** Writes a count as a tag between `first` and `end` if it is small, and else after the `long` tag. */
  #counted(first: number, end: number, long: number, count: number): true {
    if (count < end - first) return this.#tag(first + count);
    this.#tag(long);
    this.#at = putVarint(this.#body.bytes, this.#at, count);
    return true;
  }

  #tag(tag: number): true {
    this.#body.bytes[this.#at++] = tag;
    return true;
  }
}
