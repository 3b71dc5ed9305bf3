/**
 * Finds the document of a unique index's tuple in one step, where the runs take one for each. It has
 * the hash of each tuple, with the vBucket and the hash of its document's key, in ten bytes a slot.
 * It is only in memory, and is loaded from the runs while they serve in its place.
 *
 * Invariant: once it is loaded, every entry has a slot. A slot may have no entry, so whoever finds one
 * checks the document.
 */
import { hashKey, vbucketOf } from '../../../format/key-hash.js';
import { KEY_BYTES_MAX, TUPLE_BYTES_MAX } from '../../../format/limits.js';
import { copyBytes } from '../../../format/integers.js';
import type { TupleCoder } from '../../../format/order/index-entry.js';
import {
  marksRemoval,
  PACKING_BYTES,
  SPACE_BYTES,
  sortKeyLength,
} from '../../../format/order/sort-key.js';
import { KeyLookup, NO_SLOT } from '../../../wal/segments/key-lookup.js';

/** A part grows in one step, so each is kept small. */
const PARTS: number = 256;
const WORD_RANGE: number = 2 ** 32;
const scratch: Buffer = Buffer.alloc(Math.max(TUPLE_BYTES_MAX, KEY_BYTES_MAX));

export interface DocumentPlace {
  vbucket: number;
  hash: number;
}

export interface TableOwner {
  collectionId: number;
  coder: TupleCoder;
  hashSeed: number;
  vbuckets: number;
}

export class TupleTable {
  isLoaded: boolean = false;
  readonly #owner: TableOwner;
  readonly #parts: (KeyLookup | undefined)[] = Array.from({ length: PARTS });

  constructor(owner: TableOwner) {
    this.#owner = owner;
  }

  get memoryBytes(): number {
    return this.#parts.reduce((sum, part) => sum + (part?.bytes ?? 0), 0);
  }

  /** Takes the entry that is packed at `bytes[at]`, or its removal. */
  note(bytes: Buffer, at: number): void {
    const { collectionId, coder, hashSeed, vbuckets } = this.#owner;
    const isRemoval = marksRemoval(bytes, at);
    // The entry may have no slot yet, and another's could be taken for its own.
    if (isRemoval && !this.isLoaded) return;
    const tupleAt = at + PACKING_BYTES + SPACE_BYTES;
    const keyAt = coder.tupleEnd(bytes, tupleAt);
    // Any number of documents may have a null, and their slots would all be in one place.
    if (coder.hasNullAt(bytes, tupleAt)) return;
    const keyLength = copyBytes(
      bytes,
      keyAt,
      at + PACKING_BYTES + sortKeyLength(bytes, at) - keyAt,
      scratch,
      0,
    );
    const place =
      vbucketOf(scratch, keyLength, vbuckets) * WORD_RANGE +
      (hashKey(hashSeed, collectionId, scratch, 0, keyLength) >>> 0);
    const hash = hashKey(hashSeed, 0, bytes, tupleAt, keyAt - tupleAt);
    const part = (this.#parts[hash & (PARTS - 1)] ??= new KeyLookup());
    if (isRemoval) part.remove(part.slotOf(hash, place));
    else part.put(NO_SLOT, hash, place, 1, 0);
  }

  /** Of the documents that may have a tuple without a null. */
  placesOf(tuple: string): DocumentPlace[] {
    const places: DocumentPlace[] = [];
    if (tuple.length > TUPLE_BYTES_MAX) return places;
    for (let at = 0; at < tuple.length; at++) scratch[at] = tuple.charCodeAt(at);
    const hash = hashKey(this.#owner.hashSeed, 0, scratch, 0, tuple.length);
    const part = this.#parts[hash & (PARTS - 1)];
    for (let slot = part?.first(hash) ?? NO_SLOT; slot !== NO_SLOT; slot = part!.next(slot)) {
      const place = part!.offsetAt(slot);
      places.push({ vbucket: Math.floor(place / WORD_RANGE), hash: place | 0 });
    }
    return places;
  }
}
