/** Finding each key's last revision in a segment, and any prepare or abort after it. */
import { isPrepare, isProvisional, RecordKind } from '../../format/record.js';
import { type IndexEntry, Trait } from '../../format/seqno-index.js';
import { CorruptionError } from '../../format/storage-errors.js';
import { KeyLookup, NO_SLOT, type SameKey, type Slot, UNDECIDED } from './key-lookup.js';
import { SegmentHeads } from './segment-heads.js';
import { listSegment, type SegmentSource } from './segment-reader.js';

/** It takes about twelve bytes a key, and reads few records or none. */
export class LastRecords {
  readonly #documents: KeyLookup = new KeyLookup();
  readonly #tombstones: KeyLookup = new KeyLookup();
  readonly #prepares: KeyLookup = new KeyLookup();
  readonly #aborts: KeyLookup = new KeyLookup();
  readonly #path: string;
  readonly #sameKey: SameKey;

  /** `path` is the segment's. */
  constructor(path: string, sameKey: SameKey) {
    this.#path = path;
    this.#sameKey = sameKey;
  }

  /** `check` is called for each record, and may throw to call the work off. */
  static of(source: SegmentSource, check?: () => void): Promise<LastRecords> {
    return SegmentHeads.use(source, async ({ path, sameKey }) => {
      const last = new LastRecords(path, sameKey);
      await listSegment(source, (entry) => {
        check?.();
        last.add(entry);
      });
      return last;
    });
  }

  has({ kind, hash, offset }: IndexEntry): boolean {
    return this.#lookupFor(kind).slotOf(hash, offset) !== NO_SLOT;
  }

  /** Entries must come in seqno order. It throws if damage hides whether a document or a prepare is superseded. */
  add(entry: IndexEntry): void {
    const { kind, traits, hash, offset, length, seqno } = entry;
    const own = this.#lookupFor(kind);
    // Any record of a key ends its prepare or its abort, but only a revision supersedes a revision.
    let slot = this.#supersede(
      this.#prepares,
      this.#aborts,
      entry,
      (traits & Trait.EndsPrepare) !== 0,
      own,
    );
    if (!isProvisional(kind))
      slot = this.#supersede(
        this.#documents,
        this.#tombstones,
        entry,
        (traits & Trait.Replaces) !== 0,
        own,
      );
    own.put(slot, hash, offset, length, seqno);
  }

  /**
   * Finds the key's record among those that `matter`, or else among those that only `mark` an end.
   * It gives the slot if that is in `own`, and otherwise removes it.
   */
  #supersede(
    matter: KeyLookup,
    mark: KeyLookup,
    { hash, offset }: IndexEntry,
    surelyMatters: boolean,
    own: KeyLookup,
  ): Slot {
    let lookup = matter;
    let slot = matter.slotOfKey(hash, offset, surelyMatters, this.#sameKey);
    if (slot === UNDECIDED) {
      const reason = 'a bad record header hides which of the keys with one hash it has';
      throw new CorruptionError(this.#path, offset, reason);
    }
    if (slot === NO_SLOT)
      slot = (lookup = mark).slotOfKey(hash, offset, false, this.#sameKey, always);
    if (slot === UNDECIDED) return NO_SLOT;
    if (lookup === own) return slot;
    lookup.remove(slot);
    return NO_SLOT;
  }

  #lookupFor(kind: number): KeyLookup {
    if (isProvisional(kind)) return isPrepare(kind) ? this.#prepares : this.#aborts;
    return kind === RecordKind.Mutation ? this.#documents : this.#tombstones;
  }
}

function always(): boolean {
  return true;
}
