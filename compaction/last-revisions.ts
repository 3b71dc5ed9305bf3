/** Finding each key's last revision in a segment, and any prepare or abort after it, in bounded memory. */
import { isProvisional } from '../format/record.js';
import type { RecordVisitor } from '../format/seqno-index.js';
import { hashOf, LastSeen } from './last-seen.js';

/** Lists the same records in the same order each time. */
export type Listing = (visit: RecordVisitor) => Promise<unknown>;

/** A segment whose keys take more than this is read in several passes, each for a share of them. */
const KEY_BYTES_PER_PASS_MAX: number = 31 * 1024 * 1024;
const HASHES: number = 2 ** 32;
/** Added to a collection's id, it names a twin of each key, whose last record may be of any kind. */
const TWIN: number = 2 ** 30;

/** One bit for each record of a listing. */
export class RecordSet {
  readonly #bits: Uint8Array;

  constructor(records: number) {
    this.#bits = new Uint8Array(Math.ceil(records / 8));
  }

  add(ordinal: number): void {
    this.#bits[Math.floor(ordinal / 8)]! |= 1 << (ordinal & 7);
  }

  has(ordinal: number): boolean {
    return (this.#bits[Math.floor(ordinal / 8)]! & (1 << (ordinal & 7))) !== 0;
  }
}

export async function findLastRevisions(
  list: Listing,
  bytesPerPassMax: number = KEY_BYTES_PER_PASS_MAX,
): Promise<RecordSet> {
  // Unknown to whoever chooses the keys. The result does not depend on it.
  const seed = Math.floor(Math.random() * HASHES);
  const seen = new LastSeen();
  let last: RecordSet | undefined;
  // A pass takes the keys whose hash lies in a range, which narrows until they fit.
  for (let from = 0, width = HASHES; from < HASHES;) {
    const to = from + width;
    const limit = width > 1 ? bytesPerPassMax : Infinity;
    let records = 0;
    let recordsThatFitted = Infinity;
    let hasTwins = false;
    seen.clear();
    await list(({ kind, collectionId, keyLength }, bytes, keyAt) => {
      const ordinal = records++;
      if (ordinal > recordsThatFitted) return;
      const hash = hashOf(seed, collectionId, bytes, keyAt, keyLength);
      if (hash < from || hash >= to) return;
      if (isProvisional(kind)) hasTwins = true;
      else seen.note(hash, collectionId, bytes, keyAt, keyLength, ordinal);
      if (hasTwins) seen.note(hash, collectionId + TWIN, bytes, keyAt, keyLength, ordinal);
      if (seen.bytes > limit) recordsThatFitted = ordinal;
    });
    last ??= new RecordSet(records);
    if (recordsThatFitted === Infinity) {
      for (const ordinal of seen.ordinals()) last.add(ordinal);
      from = to;
    } else {
      width = Math.ceil(width / Math.ceil((1.1 * records) / (recordsThatFitted + 1)));
    }
  }
  return last!;
}
