/**
 * Fills a key lookup from a vBucket's revisions, which must come in seqno order.
 *
 * Invariant: where damage hides which of several keys a record has, no key loses its slot, and none
 * keeps a record that the damaged one may have superseded. Reading such a key then gives an error.
 */
import { RecordKind } from '../../../format/record.js';
import { type IndexEntry, Trait } from '../../../format/seqno-index.js';
import {
  KeyLookup,
  NO_SLOT,
  type SameKey,
  type Slot,
  UNDECIDED,
} from '../../../wal/segments/key-lookup.js';

export class LookupBuilder {
  readonly lookup: KeyLookup;
  readonly #sameKey: SameKey;
  /** The offsets of the tombstones that have been put. */
  readonly #tombstones: Set<number> = new Set();

  constructor(expectedKeys: number, sameKey: SameKey) {
    this.lookup = new KeyLookup(expectedKeys);
    this.#sameKey = sameKey;
  }

  put(entry: IndexEntry): void {
    const { kind, hash, offset, length, seqno } = entry;
    this.lookup.put(this.#supersededBy(entry), hash, offset, length, seqno);
    if (kind !== RecordKind.Mutation) this.#tombstones.add(offset);
  }

  /** For a tombstone that needs no slot. */
  remove(entry: IndexEntry): void {
    this.lookup.remove(this.#supersededBy(entry));
  }

  #supersededBy({ hash, offset, length, seqno, traits }: IndexEntry): Slot {
    const { lookup } = this;
    const isSurelyThere = (traits & Trait.Replaces) !== 0;
    const slot = lookup.slotOfKey(hash, offset, isSurelyThere, this.#sameKey, this.#isTombstone);
    if (slot !== UNDECIDED) return slot;

    lookup.reliesOnDamage = true;
    const isUnreadable = this.#sameKey(offset, offset) === undefined;
    for (let each = lookup.first(hash); isUnreadable && each !== NO_SLOT; each = lookup.next(each))
      lookup.put(each, hash, offset, length, seqno);
    return NO_SLOT;
  }

  readonly #isTombstone = (offset: number): boolean => this.#tombstones.has(offset);
}
