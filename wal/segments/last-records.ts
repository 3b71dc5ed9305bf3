/** Finding each key's last revision in a segment, and any prepare or abort after it. */
import { isProvisional } from '../../format/record.js';
import { type IndexEntry, Trait } from '../../format/seqno-index.js';
import { KeyLookup, NO_SLOT, type SameKey } from './key-lookup.js';
import { SegmentHeads } from './segment-heads.js';
import { listSegment, type SegmentSource } from './segment-reader.js';

/** It takes about twelve bytes a key, and reads few records or none. */
export class LastRecords {
  readonly #revisions: KeyLookup = new KeyLookup();
  readonly #provisional: KeyLookup = new KeyLookup();

  /** `check` is called for each record, and may throw to call the work off. */
  static of(source: SegmentSource, check?: () => void): Promise<LastRecords> {
    return SegmentHeads.use(source, async ({ sameKey }) => {
      const last = new LastRecords();
      await listSegment(source, (entry) => {
        check?.();
        last.add(entry, sameKey);
      });
      return last;
    });
  }

  has({ kind, hash, offset }: IndexEntry): boolean {
    return (
      (isProvisional(kind) ? this.#provisional : this.#revisions).slotOf(hash, offset) !== NO_SLOT
    );
  }

  /** Entries must come in seqno order. */
  add({ kind, traits, hash, offset, length, seqno }: IndexEntry, sameKey: SameKey): void {
    const provisional = this.#provisional;
    // Any record of a key ends its prepare or its abort, but only a revision supersedes a revision.
    const ended = provisional.slotOfKey(hash, offset, (traits & Trait.EndsPrepare) !== 0, sameKey);
    if (isProvisional(kind)) return provisional.put(ended, hash, offset, length, seqno);
    provisional.remove(ended);
    const superseded = this.#revisions.slotOfKey(
      hash,
      offset,
      (traits & Trait.Replaces) !== 0,
      sameKey,
    );
    this.#revisions.put(superseded, hash, offset, length, seqno);
  }
}
