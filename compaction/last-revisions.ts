/** Finding each key's last record in a segment, in bounded memory. */
import { checksum } from '../format/checksum.js';
import type { RecordVisitor } from '../format/seqno-index.js';

/** Lists the same records in the same order each time. */
export type Listing = (visit: RecordVisitor) => Promise<unknown>;

/** A segment with more keys than this is read in several passes, each for a share of the keys. */
const KEYS_PER_PASS_MAX: number = 1 << 19;
const HASH_BITS: number = 16;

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
  keysPerPassMax: number = KEYS_PER_PASS_MAX,
): Promise<RecordSet> {
  let last: RecordSet | undefined;
  // A pass takes the keys whose hash ends in these bits. One that overflows becomes two.
  const passes = [{ bits: 0, value: 0 }];
  for (let pass = passes.pop(); pass !== undefined; pass = passes.pop()) {
    const { bits, value } = pass;
    const limit = bits < HASH_BITS ? keysPerPassMax : Infinity;
    const ordinals = new Map<string, number>();
    let records = 0;
    await list(({ collectionId, keyLength }, bytes, keyAt) => {
      const ordinal = records++;
      const keyEnd = keyAt + keyLength;
      if (ordinals.size > limit) return;
      if (bits > 0 && checksum(bytes, keyAt, keyEnd) % 2 ** bits !== value) return;
      ordinals.set(`${collectionId}/${bytes.toString('latin1', keyAt, keyEnd)}`, ordinal);
    });
    last ??= new RecordSet(records);
    if (ordinals.size > limit) {
      passes.push({ bits: bits + 1, value }, { bits: bits + 1, value: value + 2 ** bits });
    } else {
      for (const ordinal of ordinals.values()) last.add(ordinal);
    }
  }
  return last!;
}
