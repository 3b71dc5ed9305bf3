/**
 * A value file that has been rewritten holds some of the large values of one log generation:
 *
 *     file header, map, values, the map again
 *
 * Records go on naming a value by its offset in the generation. The map is a u32 checksum, salted,
 * and for each value that u32 offset and its u32 length, in rising order. The values follow one
 * another in the same order. Every value of the file depends on the map, which is why it is there twice.
 */
import { checksum, isSealed, seal } from './checksum.js';
import { FILE_HEADER_BYTES } from './file-header.js';

const CHECKSUM_BYTES: number = 4;
const ENTRY_BYTES: number = 8;

/** For each value, its offset in its generation and then its length. The offsets rise. */
export type ValueList = Uint32Array;

export function valueMapBytes(count: number): number {
  return CHECKSUM_BYTES + count * ENTRY_BYTES;
}

export function encodeValueMap(values: ValueList, salt: number): Buffer {
  const bytes = Buffer.allocUnsafe(valueMapBytes(values.length / 2));
  values.forEach((number, index) => bytes.writeUInt32LE(number, CHECKSUM_BYTES + 4 * index));
  seal(bytes, 0, bytes.length, salt);
  return bytes;
}

export class ValueMap {
  readonly #origins: Uint32Array;
  /** Where each value starts in the file, and then where the last one ends. */
  readonly #offsets: Uint32Array;

  /** Undefined if `bytes` is not an intact map. */
  static decode(bytes: Buffer, salt: number): ValueMap | undefined {
    const isIntact =
      bytes.length % ENTRY_BYTES === CHECKSUM_BYTES && isSealed(bytes, 0, bytes.length, salt);
    return isIntact ? new ValueMap(bytes) : undefined;
  }

  /**
   * How many values a file of this length may hold, for a reader that has no manifest to say so.
   * `first` starts with the file's first map, and `last` ends with its second. Either may be damaged.
   */
  static likelyCounts(first: Buffer, last: Buffer, fileLength: number, salt: number): number[] {
    const counts: number[] = [];
    // The first map ends where its checksum comes right, even in a file that has been cut short.
    for (let count = 1, sum = salt; valueMapBytes(count) <= first.length; count++) {
      sum = checksum(first, valueMapBytes(count - 1), valueMapBytes(count), sum);
      if (sum === first.readUInt32LE(0)) counts.push(count);
    }
    // The second starts where its values, counted from the end, fill the file.
    let count = 0;
    let used = FILE_HEADER_BYTES + 2 * CHECKSUM_BYTES;
    for (; used < fileLength && valueMapBytes(count + 1) <= last.length; count++)
      used += 2 * ENTRY_BYTES + last.readUInt32LE(last.length - count * ENTRY_BYTES - 4);
    return [...counts, count];
  }

  private constructor(bytes: Buffer) {
    const count = (bytes.length - CHECKSUM_BYTES) / ENTRY_BYTES;
    this.#origins = new Uint32Array(count);
    this.#offsets = new Uint32Array(count + 1).fill(FILE_HEADER_BYTES + bytes.length);
    for (let index = 0; index < count; index++) {
      const at = CHECKSUM_BYTES + index * ENTRY_BYTES;
      this.#origins[index] = bytes.readUInt32LE(at);
      this.#offsets[index + 1] = this.#offsets[index]! + bytes.readUInt32LE(at + 4);
    }
  }

  *values(): Generator<{ origin: number; offset: number; length: number }> {
    for (const [index, origin] of this.#origins.entries()) {
      const offset = this.#offsets[index]!;
      yield { origin, offset, length: this.#offsets[index + 1]! - offset };
    }
  }

  /** Where the file has the value that was written at `origin` of the generation, if it has it. */
  offsetOf(origin: number): number | undefined {
    const origins = this.#origins;
    let low = 0;
    let high = origins.length;
    while (low < high) {
      const middle = (low + high) >>> 1;
      if (origins[middle]! < origin) low = middle + 1;
      else high = middle;
    }
    return origins[low] === origin ? this.#offsets[low] : undefined;
  }
}
