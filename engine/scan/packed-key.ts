/** A packed key is a length byte and then that many bytes. It is passed as a buffer and an offset. */

export const PACKED_BYTES_MAX: number = 256;

/** Below zero if the first key sorts before the second, byte by byte. */
export function compareKeys(a: Buffer, aAt: number, b: Buffer, bAt: number): number {
  const aLength = a[aAt]!;
  const bLength = b[bAt]!;
  const shared = aLength < bLength ? aLength : bLength;
  for (let index = 1; index <= shared; index++) {
    const difference = a[aAt + index]! - b[bAt + index]!;
    if (difference !== 0) return difference;
  }
  return aLength - bLength;
}

/** Returns the offset after the copy. For so few bytes a loop is quicker than `Buffer.copy`. */
export function copyKey(source: Buffer, at: number, target: Buffer, targetAt: number): number {
  const length = source[at]!;
  for (let index = 0; index <= length; index++) target[targetAt + index] = source[at + index]!;
  return targetAt + length + 1;
}

/** Takes keys out of key tables, one at a time, to `bytes[at]`. */
export class KeyPacker {
  /** The key's own bytes then start on a word, as they do in a table. */
  readonly at: number = 3;
  readonly #words: Int32Array = new Int32Array(1 + PACKED_BYTES_MAX / 4);
  readonly bytes: Buffer = Buffer.from(this.#words.buffer);

  take(source: { copyKey(target: Int32Array, at: number): number }): void {
    this.bytes[this.at] = source.copyKey(this.#words, 1);
  }
}
