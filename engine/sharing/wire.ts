/**
 * Plain values as bytes. A frame is its length as a u32, and then values, each of which starts with a tag.
 * JSON has no bytes, and V8's serializer is several times slower and changes with the version of Node.
 */
import { inspect, types } from 'node:util';
import { ValueTooLargeError } from '../../format/errors.js';
import { ProtocolError } from './protocol.js';
import { copyBytes, putU32, u32At } from '../../format/integers.js';

export const FRAME_HEADER_BYTES: number = 4;
/** Tags from here on are for `values.ts`. */
export const FIRST_FREE_TAG: number = 32;

const Tag = {
  Undefined: 0,
  Null: 1,
  False: 2,
  True: 3,
  Uint32: 4,
  Double: 5,
  Ascii: 6,
  Utf8: 7,
  Utf16: 8,
  Bytes: 9,
  Array: 10,
  Members: 11,
  BigInt: 12,
  Date: 13,
  Map: 14,
  Foreign: 15,
} as const;

/** Up to here, a loop copies a string faster than a native call. */
const SHORT_LENGTH_MAX: number = 40;
const SLAB_BYTES: number = 64 * 1024;
const SLAB_ROOM_MIN: number = 1024;
/** No call's own values go deeper. A wrong argument may, if it has cycles. */
const DEPTH_MAX: number = 16;
/** Options that only the caller has a use for. */
const UNSENT_NAMES: ReadonlySet<string> = new Set([
  'transcoder',
  'parentSpan',
  'signal',
  'consistentWith',
]);

/** Frames are cut from it, and their bytes are never used again. A writer takes it while it works. */
let slab: Buffer | undefined;
let slabUsed: number = 0;

/** Stands for an argument that cannot be sent. No call takes one, so it only has to show in the refusal. */
class Foreign {
  readonly #shown: string;

  constructor(shown: string) {
    this.#shown = shown;
  }

  [inspect.custom](): string {
    return this.#shown;
  }
}

/** Makes one frame. It copies what it is given. */
export class FrameWriter {
  #bytes: Buffer;
  #start: number;
  #at: number;
  #valuesLeft: number;

  constructor(valuesMax: number = Infinity) {
    const hasRoom = slab !== undefined && slab.length - slabUsed >= SLAB_ROOM_MIN;
    this.#bytes = hasRoom ? slab! : Buffer.allocUnsafeSlow(SLAB_BYTES);
    this.#start = hasRoom ? slabUsed : 0;
    this.#at = this.#start + FRAME_HEADER_BYTES;
    this.#valuesLeft = valuesMax;
    slab = undefined;
  }

  finish(): Buffer {
    const bytes = this.#bytes;
    putU32(bytes, this.#start, this.#at - this.#start);
    if (bytes.length === SLAB_BYTES) {
      slab = bytes;
      slabUsed = this.#at;
    }
    return bytes.subarray(this.#start, this.#at);
  }

  value(value: unknown, depth: number = 0): this {
    if (--this.#valuesLeft < 0)
      throw new ValueTooLargeError("the call has too many values to send to the store's owner");
    if (typeof value === 'string') return this.#text(value);
    if (typeof value === 'number') return this.#number(value);
    if (typeof value === 'boolean') return this.tag(value ? Tag.True : Tag.False);
    if (value === undefined) return this.tag(Tag.Undefined);
    if (value === null) return this.tag(Tag.Null);
    if (typeof value === 'bigint') return this.tag(Tag.BigInt).#text(value.toString(16));
    if (typeof value === 'object' && depth < DEPTH_MAX) return this.object(value, depth + 1);
    return this.#foreign(value);
  }

  tag(tag: number): this {
    this.#reserve(1);
    this.#bytes[this.#at++] = tag;
    return this;
  }

  protected object(value: object, depth: number): this {
    if (Object.getPrototypeOf(value) === Object.prototype) return this.#members(value, depth);
    if (Buffer.isBuffer(value)) {
      this.#counted(Tag.Bytes, value.length, value.length);
      this.#at = copyBytes(value, 0, value.length, this.#bytes, this.#at);
      return this;
    }
    if (Array.isArray(value)) {
      const { length } = value;
      this.#counted(Tag.Array, length, 0);
      for (let index = 0; index < length; index++) this.value(value[index], depth);
      return this;
    }
    if (types.isDate(value)) return this.tag(Tag.Date).#number(value.getTime());
    if (types.isMap(value)) return this.tag(Tag.Map).value([...value], depth);
    const isOrdinary = Object.prototype.toString.call(value) === '[object Object]';
    return isOrdinary && !(value instanceof Foreign)
      ? this.#members(withGetters(value), depth)
      : this.#foreign(value);
  }

  #members(members: object, depth: number): this {
    this.tag(Tag.Members);
    for (const name in members) {
      if (!UNSENT_NAMES.has(name)) this.value(name).value(members[name as keyof object], depth);
    }
    return this.value(undefined);
  }

  #foreign(value: unknown): this {
    return this.tag(Tag.Foreign).#text(inspect(value, { depth: 0, breakLength: Infinity }));
  }

  #number(value: number): this {
    if (value >>> 0 === value) return this.#counted(Tag.Uint32, value, 0);
    this.tag(Tag.Double).#reserve(8);
    this.#at = this.#bytes.writeDoubleLE(value, this.#at);
    return this;
  }

  #text(text: string): this {
    const { length } = text;
    if (length <= SHORT_LENGTH_MAX) {
      this.#reserve(2 + length);
      const bytes = this.#bytes;
      const at = this.#at + 2;
      let allBits = 0;
      for (let index = 0; index < length; index++)
        allBits |= bytes[at + index] = text.charCodeAt(index);
      if (allBits < 0x80) {
        bytes[at - 2] = Tag.Ascii;
        bytes[at - 1] = length;
        this.#at = at + length;
        return this;
      }
    }
    // UTF-8 would mend a lone surrogate, which a call has to refuse.
    const encoding = text.isWellFormed() ? 'utf8' : 'utf16le';
    const byteLength = Buffer.byteLength(text, encoding);
    this.#counted(encoding === 'utf8' ? Tag.Utf8 : Tag.Utf16, byteLength, byteLength);
    this.#at += this.#bytes.write(text, this.#at, encoding);
    return this;
  }

  /** Writes a tag and a u32, and makes room for so many bytes more. */
  #counted(tag: number, count: number, room: number): this {
    this.#reserve(5 + room);
    this.#bytes[this.#at] = tag;
    putU32(this.#bytes, this.#at + 1, count);
    this.#at += 5;
    return this;
  }

  #reserve(room: number): void {
    if (this.#at + room <= this.#bytes.length) return;
    const written = this.#at - this.#start;
    const larger = Buffer.allocUnsafeSlow(
      Math.max(SLAB_BYTES, written + room + Math.max(SLAB_ROOM_MIN, written >> 1)),
    );
    this.#at = this.#bytes.copy(larger, 0, this.#start, this.#at);
    this.#bytes = larger;
    this.#start = 0;
  }
}

export function frameOf(...values: unknown[]): Buffer {
  const writer = new FrameWriter();
  for (const value of values) writer.value(value);
  return writer.finish();
}

/** Options may be an instance of a class, whose getters no loop over names would find. */
function withGetters(instance: object): object {
  const members: Record<string, unknown> = {};
  for (let level = instance; level !== null; level = Object.getPrototypeOf(level)) {
    for (const name of Object.getOwnPropertyNames(level)) {
      const member: unknown = name === '__proto__' ? undefined : instance[name as keyof object];
      if (member !== undefined && typeof member !== 'function') members[name] = member;
    }
  }
  return members;
}

/** Reads a value that starts with a tag of its own. */
export interface TagReader {
  readTagged(tag: number, frame: Frame): unknown;
}

/** One frame, whose values are read in turn. Its bytes are never overwritten. */
export class Frame {
  readonly length: number;
  /** The number of values read so far. */
  values: number = 0;
  readonly #bytes: Buffer;
  readonly #end: number;
  readonly #valuesMax: number;
  #at: number;

  constructor(bytes: Buffer, start: number = 0, valuesMax: number = Infinity) {
    this.length = u32At(bytes, start);
    this.#bytes = bytes;
    this.#at = start + FRAME_HEADER_BYTES;
    this.#end = start + this.length;
    this.#valuesMax = valuesMax;
  }

  /** All of it, as it was sent. */
  get bytes(): Buffer {
    return this.#bytes.subarray(this.#end - this.length, this.#end);
  }

  rest(others?: TagReader): unknown[] {
    const values: unknown[] = [];
    while (this.#at < this.#end) values.push(this.next(others));
    return values;
  }

  /** The type is the caller's claim. */
  next<Value = unknown>(others?: TagReader): Value {
    if (++this.values > this.#valuesMax) throw new ProtocolError('a message has too many values');
    return this.#read(this.#bytes[this.#pass(1)]!, others) as Value;
  }

  /** Like `next` for a Buffer, but it gives a view of the frame's bytes. */
  nextView(): Buffer {
    if (this.#bytes[this.#pass(1)] !== Tag.Bytes) throw new ProtocolError('a value is not bytes');
    return this.#bytes.subarray(this.#pass(this.#u32()), this.#at);
  }

  /** Like `next` for a Buffer. It is a copy, so a call that waits does not keep all that came with its frame. */
  nextCopy(): Buffer {
    if (this.#bytes[this.#pass(1)] !== Tag.Bytes) throw new ProtocolError('a value is not bytes');
    const length = this.#u32();
    const at = this.#pass(length);
    const copy = Buffer.allocUnsafe(length);
    copyBytes(this.#bytes, at, length, copy, 0);
    return copy;
  }

  #read(tag: number, others: TagReader | undefined): unknown {
    const bytes = this.#bytes;
    switch (tag) {
      case Tag.Undefined:
        return undefined;
      case Tag.Null:
        return null;
      case Tag.False:
        return false;
      case Tag.True:
        return true;
      case Tag.Uint32:
        return this.#u32();
      case Tag.Double:
        return bytes.readDoubleLE(this.#pass(8));
      case Tag.Ascii:
        return bytes.toString('latin1', this.#pass(bytes[this.#pass(1)]!), this.#at);
      case Tag.Utf8:
        return bytes.toString('utf8', this.#pass(this.#u32()), this.#at);
      case Tag.Utf16:
        return bytes.toString('utf16le', this.#pass(this.#u32()), this.#at);
      case Tag.Bytes:
        this.#at--;
        return this.nextCopy();
      case Tag.Array: {
        const items: unknown[] = [];
        for (let left = this.#u32(); left > 0; left--) items.push(this.next(others));
        return items;
      }
      case Tag.Members: {
        const members: Record<string, unknown> = {};
        for (let name; typeof (name = this.next()) === 'string';) members[name] = this.next(others);
        return members;
      }
      case Tag.BigInt: {
        const digits = this.next<string>();
        return digits.startsWith('-') ? -BigInt(`0x${digits.slice(1)}`) : BigInt(`0x${digits}`);
      }
      case Tag.Date:
        return new Date(this.next<number>());
      case Tag.Map:
        return new Map(this.next<[unknown, unknown][]>(others));
      case Tag.Foreign:
        return new Foreign(`${this.next()}`);
    }
    if (others === undefined) throw new ProtocolError('a value has no known tag');
    return others.readTagged(tag, this);
  }

  #u32(): number {
    return u32At(this.#bytes, this.#pass(4));
  }

  /** Gives the place of the next so many bytes, and moves past them. */
  #pass(length: number): number {
    const at = this.#at;
    if ((this.#at += length) > this.#end) throw new ProtocolError('a value runs past its message');
    return at;
  }
}
