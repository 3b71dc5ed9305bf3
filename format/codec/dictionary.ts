/**
 * Compresses one short body at a time against a dictionary, so that a read inflates one record and
 * not a block of them.
 *
 * Compressed bytes are a series of steps. A step is a token, literal bytes, and the u16 source of a
 * copy. The token's high half is the number of literals, and its low half the copy's length less 4.
 * Where a half is 15, a varint adds to it: before the literals, and after the source. A source
 * counts through the dictionary and then through the body. The last step ends after its literals.
 */
import { copyBytes, FieldReader, putU16, putVarint, u16At } from '../integers.js';

export const DICTIONARY_BYTES_MAX: number = 32 * 1024;
/** With the dictionary, as much as a source can name. */
export const PACKABLE_BYTES_MAX: number = 32 * 1024;

const COPY_BYTES_MIN: number = 4;
const HALF_MAX: number = 15;
/** Bytes are moved a word at a time, so each buffer has room to overshoot. */
const SLACK_BYTES: number = 8;
const VIEWED_BYTES_MIN: number = 2048;
const HASH_FACTOR: number = 0x9e3779b1 | 0;
const RECENT_BITS: number = 12;
/** After this many bytes with no match the search takes longer strides, so noise costs little. */
const STRIDE_SHIFT: number = 5;

/** A body on its way in or out. Each call into the codec may overwrite it. */
export class Scratch {
  readonly bytes: Buffer;
  readonly view: DataView;

  constructor(length: number) {
    this.bytes = Buffer.alloc(length + SLACK_BYTES);
    this.view = new DataView(this.bytes.buffer, this.bytes.byteOffset, this.bytes.length);
  }
}

/** Where each word was last seen in a body. Positions count on from body to body, so it is never cleared. */
const recent: Int32Array = new Int32Array(1 << RECENT_BITS);
let recentBase: number = 1;
const fields: FieldReader = new FieldReader();

/** The room that `compress` may need for a body of this length. */
export function compressedBytesAtMost(length: number): number {
  return length + (length >> 3) + SLACK_BYTES;
}

const packedCopy: Scratch = new Scratch(compressedBytesAtMost(PACKABLE_BYTES_MAX));
const views: WeakMap<Buffer, DataView> = new WeakMap();

/** Nearly every body is inflated from one of a few buffers, and a view costs more than inflating does. */
function viewOf(bytes: Buffer): DataView {
  let view = views.get(bytes);
  if (view === undefined)
    views.set(bytes, (view = new DataView(bytes.buffer, bytes.byteOffset, bytes.length)));
  return view;
}

export class Dictionary {
  readonly #text: Scratch;
  readonly #length: number;
  /** For each hash of a word, the first place that has it. Built at the first write. */
  #places: Uint16Array | undefined;
  #shift: number = 0;

  constructor(text: Uint8Array) {
    this.#text = new Scratch(text.length);
    this.#text.bytes.set(text);
    this.#length = text.length;
  }

  /** Compresses the first `length` bytes of `body` to `target[start]`, and returns the end. */
  compress(body: Scratch, length: number, target: Buffer, start: number): number {
    const places = (this.#places ??= this.#index());
    const { bytes, view } = body;
    const text = this.#text;
    const textLength = this.#length;
    const shift = this.#shift;
    if (recentBase > 2 ** 30) {
      recent.fill(0);
      recentBase = 1;
    }
    const base = recentBase;
    recentBase += length;

    let end = start;
    let literalsAt = 0;
    for (let at = 0; at + COPY_BYTES_MIN <= length;) {
      const word = view.getInt32(at, true);
      const hash = Math.imul(word, HASH_FACTOR);
      const inText = places[hash >>> shift]!;
      const inBody = recent[hash >>> (32 - RECENT_BITS)]! - base;
      recent[hash >>> (32 - RECENT_BITS)] = base + at;
      const fromText =
        text.view.getInt32(inText, true) === word
          ? commonLength(text, inText, body, at, Math.min(textLength - inText, length - at))
          : 0;
      const fromBody =
        inBody >= 0 && view.getInt32(inBody, true) === word
          ? commonLength(body, inBody, body, at, length - at)
          : 0;
      let count = Math.max(fromText, fromBody);
      if (count < COPY_BYTES_MIN) {
        at += 1 + ((at - literalsAt) >> STRIDE_SHIFT);
        continue;
      }

      const isFromText = fromText >= fromBody;
      const origin = isFromText ? text.bytes : bytes;
      let source = isFromText ? inText : inBody;
      for (; at > literalsAt && source > 0 && origin[source - 1] === bytes[at - 1]; count++) {
        at--;
        source--;
      }
      const extra = count - COPY_BYTES_MIN;
      end = putLiterals(bytes, literalsAt, at, Math.min(extra, HALF_MAX), target, end);
      putU16(target, end, isFromText ? source : textLength + source);
      end = extra < HALF_MAX ? end + 2 : putVarint(target, end + 2, extra - HALF_MAX);
      literalsAt = at += count;
    }
    return literalsAt < length ? putLiterals(bytes, literalsAt, length, 0, target, end) : end;
  }

  /** Inflates `packed[start, end)` into `body`, and returns its length, or -1 if it is malformed. */
  inflate(packed: Buffer, start: number, end: number, body: Scratch): number {
    const { bytes, view } = body;
    const text = this.#text.view;
    const textLength = this.#length;
    // Words are read up to three bytes past the end, for which the last bytes of a buffer leave no room.
    // And for a short buffer, the copy is cheaper than a view of its own.
    if (end + SLACK_BYTES > packed.length || packed.length < VIEWED_BYTES_MIN) {
      if (end - start > packedCopy.bytes.length - SLACK_BYTES) return -1;
      return this.inflate(
        packedCopy.bytes,
        0,
        copyBytes(packed, start, end - start, packedCopy.bytes, 0),
        body,
      );
    }
    const input = viewOf(packed);
    let length = 0;
    let at = start;
    while (at < end) {
      const token = packed[at++]!;
      let literals = token >> 4;
      if (literals === HALF_MAX) {
        literals += fields.from(packed, at).varint();
        at = fields.at;
      }
      if (at + literals > end || length + literals > PACKABLE_BYTES_MAX) return -1;
      for (let done = 0; done < literals; done += 4)
        view.setInt32(length + done, input.getInt32(at + done, true), true);
      at += literals;
      length += literals;
      if (at === end) break;

      let source = u16At(packed, at);
      let count = COPY_BYTES_MIN + (token & HALF_MAX);
      at += 2;
      if (count === COPY_BYTES_MIN + HALF_MAX) {
        count += fields.from(packed, at).varint();
        at = fields.at;
      }
      if (at > end || length + count > PACKABLE_BYTES_MAX) return -1;
      if (source < textLength) {
        if (source + count > textLength) return -1;
        for (let done = 0; done < count; done += 4)
          view.setInt32(length + done, text.getInt32(source + done, true), true);
      } else {
        source -= textLength;
        if (source >= length) return -1;
        // A copy may overlap its source.
        if (length - source < 4)
          for (let done = 0; done < count; done++) bytes[length + done] = bytes[source + done]!;
        else
          for (let done = 0; done < count; done += 4)
            view.setInt32(length + done, view.getInt32(source + done, true), true);
      }
      length += count;
    }
    return length;
  }

  #index(): Uint16Array {
    const bits = Math.min(16, Math.max(8, 34 - Math.clz32(this.#length)));
    const places = new Uint16Array(1 << bits);
    this.#shift = 32 - bits;
    for (let at = this.#length - COPY_BYTES_MIN; at >= 0; at--) {
      places[Math.imul(this.#text.view.getInt32(at, true), HASH_FACTOR) >>> this.#shift] = at;
    }
    return places;
  }
}

function commonLength(a: Scratch, aAt: number, b: Scratch, bAt: number, lengthMax: number): number {
  let length = 0;
  for (; length < lengthMax; length += 4) {
    const difference = a.view.getInt32(aAt + length, true) ^ b.view.getInt32(bAt + length, true);
    if (difference !== 0)
      return Math.min(lengthMax, length + ((31 - Math.clz32(difference & -difference)) >> 3));
  }
  return lengthMax;
}

function putLiterals(
  body: Buffer,
  from: number,
  to: number,
  lowHalf: number,
  target: Buffer,
  start: number,
): number {
  const count = to - from;
  target[start] = (Math.min(count, HALF_MAX) << 4) | lowHalf;
  let end = count < HALF_MAX ? start + 1 : putVarint(target, start + 1, count - HALF_MAX);
  for (let at = from; at < to; at++) target[end++] = body[at]!;
  return end;
}
