/** Finds the ranges that a key may lie in, by what the two ends of each have in common. */
import { PACKING_BYTES, packedKey, sortKeyLength } from '../../../format/order/sort-key.js';
import type { Traversal } from '../read/reader.js';

/** Every sort key in the range starts with this. It has a character for each byte. */
export function prefixOf({ space, range: { lower, upper } }: Traversal): string {
  let length = 0;
  while (length < lower.key.length && lower.key[length] === upper.key[length]) length++;
  return packedKey(space, lower.key.subarray(0, length)).toString('latin1', PACKING_BYTES);
}

export function sortKeyAt(bytes: Buffer, at: number): string {
  const start = at + PACKING_BYTES;
  return bytes.toString('latin1', start, start + sortKeyLength(bytes, at));
}

export class PrefixMap<Value> {
  readonly #byLength: Map<number, Map<string, Set<Value>>> = new Map();

  add(prefix: string, value: Value): void {
    const prefixes = this.#byLength.get(prefix.length) ?? new Map<string, Set<Value>>();
    this.#byLength.set(prefix.length, prefixes);
    prefixes.set(prefix, (prefixes.get(prefix) ?? new Set<Value>()).add(value));
  }

  delete(prefix: string, value: Value): void {
    const prefixes = this.#byLength.get(prefix.length);
    const values = prefixes?.get(prefix);
    values?.delete(value);
    if (values?.size === 0) prefixes!.delete(prefix);
    if (prefixes?.size === 0) this.#byLength.delete(prefix.length);
  }

  /** The values of every prefix that the sort key starts with. */
  *matching(sortKey: string): Generator<Value, void> {
    for (const [length, prefixes] of this.#byLength)
      yield* prefixes.get(sortKey.slice(0, length)) ?? [];
  }
}
