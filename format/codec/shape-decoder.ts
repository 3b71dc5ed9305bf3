/** Turns a body that was encoded by shape back into plain data. */
import { FieldReader, u16At, unzigzag } from '../integers.js';
import type { Scratch } from './dictionary.js';
import {
  asKey,
  PROTOTYPE_NAME,
  type Shape,
  SHAPED_DEPTH_MAX,
  STRUCTURE_AT,
  Tag,
} from './shapes.js';

type Builder = () => object;

const MALFORMED: unique symbol = Symbol('malformed');

// Decoding calls no code of a user's, so one body is read at a time and its state can be shared.
const fields: FieldReader = new FieldReader();
let view: DataView;
let builders: readonly Builder[];
let structureEnd: number = 0;
let text: string = '';
let textAt: number = 0;
let depth: number = 0;
let buildersMade: number = 0;

export class ShapeDecoder {
  readonly #builders: Builder[];

  constructor(shapes: readonly Shape[]) {
    const all: Builder[] = shapes.map((names, number) => () => (all[number] = builderOf(names))());
    this.#builders = all;
  }

  /** Returns undefined if the first `length` bytes of `body` are malformed. */
  decode(body: Scratch, length: number): unknown {
    const { bytes } = body;
    const lead = u16At(bytes, 0);
    structureEnd = STRUCTURE_AT + (lead >> 1);
    if (structureEnd > length) return undefined;
    text =
      (lead & 1) === 1
        ? bytes.toString('latin1', structureEnd, length)
        : bytes.toString('utf8', structureEnd, length);
    textAt = depth = 0;
    view = body.view;
    builders = this.#builders;
    fields.from(bytes, STRUCTURE_AT);
    try {
      const value = next();
      return fields.at === structureEnd && textAt === text.length ? value : undefined;
    } catch (error) {
      if (error === MALFORMED) return undefined;
      throw error;
    }
  }
}

function next(): unknown {
  if (fields.at >= structureEnd) throw MALFORMED;
  const tag = fields.bytes[fields.at++]!;
  if (tag < Tag.ShortString) return tag;
  if (tag < Tag.EarlyShape) return text.slice(textAt, (textAt += tag - Tag.ShortString));
  if (tag < Tag.ShortArray) return shaped(tag - Tag.EarlyShape);
  if (tag < Tag.Null) return array(tag - Tag.ShortArray);
  switch (tag) {
    case Tag.Null:
      return null;
    case Tag.False:
      return false;
    case Tag.True:
      return true;
    case Tag.Integer:
      return unzigzag(fields.varint());
    case Tag.Hundredths:
      return unzigzag(fields.varint()) / 100;
    case Tag.Millionths:
      return unzigzag(fields.varint()) / 1_000_000;
    case Tag.Double:
      return view.getFloat64((fields.at += 8) - 8, true);
    case Tag.String:
      return text.slice(textAt, (textAt += fields.varint()));
    case Tag.Array:
      return array(fields.varint());
    case Tag.Shape:
      return shaped(fields.varint());
    case Tag.Fields:
      return namedFields(fields.varint());
    default:
      throw MALFORMED;
  }
}

function shaped(number: number): object {
  if (number >= builders.length || ++depth > SHAPED_DEPTH_MAX) throw MALFORMED;
  const object = builders[number]!();
  depth--;
  return object;
}

function array(length: number): unknown[] {
  if (length > structureEnd || ++depth > SHAPED_DEPTH_MAX) throw MALFORMED;
  // oxlint-disable-next-line unicorn/no-new-array
  const elements = new Array<unknown>(length);
  for (let index = 0; index < length; index++) elements[index] = next();
  depth--;
  return elements;
}

function namedFields(count: number): object {
  if (++depth > SHAPED_DEPTH_MAX) throw MALFORMED;
  const object: Record<string, unknown> = {};
  for (let index = 0; index < count; index++) {
    const name = next();
    if (typeof name !== 'string' || name === PROTOTYPE_NAME) throw MALFORMED;
    const value = next();
    // An assignment would run an inherited setter, or fail on a frozen `Object.prototype`.
    if (name in Object.prototype)
      Object.defineProperty(object, name, {
        value,
        writable: true,
        enumerable: true,
        configurable: true,
      });
    else object[name] = value;
  }
  depth--;
  return object;
}

/**
 * A constructor of its own makes a shape's objects several times faster than a loop does. Its source
 * holds only numbers: the field names are arguments, and never become code.
 */
function builderOf(names: Shape): Builder {
  const byLoop: Builder = () => Object.fromEntries(names.map((name) => [name, next()]));
  // An assignment would run an inherited setter, or fail on a frozen `Object.prototype`.
  if (names.some((name) => name in Object.prototype)) return byLoop;
  const parameters = names.map((_, index) => `name${index}`);
  // V8 would share what it learns among functions with the same source, and so learn nothing.
  const source = `
    function Fields() { ${parameters.map((parameter) => `this[${parameter}] = next();`).join('')} }
    Fields.prototype = Object.prototype;
    return function shape${buildersMade++}() { return new Fields(); };`;
  try {
    return new Function('next', ...parameters, source)(next, ...names.map(asKey)) as Builder;
  } catch (error) {
    // Node was started with --disallow-code-generation-from-strings.
    if (error instanceof EvalError) return byLoop;
    throw error;
  }
}
