/**
 * Draws keys at random, with no index. The seed gives each key a rank, and the lowest ranks win.
 *
 * A hash spreads keys over the vBuckets, so a few of those are as good as all: they are read in an
 * order that the seed gives too, until there are several times the keys needed.
 */
import { hashKey, KeyProbe, type Store } from '../store/index.js';
import { KeySet } from './key-set.js';
import { compareKeys, KeyPacker, PACKED_BYTES_MAX } from './packed-key.js';

const CANDIDATES_PER_KEY: number = 4;
const CANDIDATES_MIN: number = 4096;
const RANK_BYTES: number = 4;

export async function drawSample(
  store: Store,
  collectionId: number,
  size: number,
  seed: number,
): Promise<KeySet> {
  const order = store.vbuckets
    .map(({ id }) => ({ id, rank: hashKey(seed, 0, Int32Array.of(id), 0, 4) }))
    .sort((a, b) => a.rank - b.rank);
  const ranked = new LowestRanks(size, seed);
  for (const { id: vbucket } of order) {
    if (ranked.offered >= Math.max(CANDIDATES_MIN, CANDIDATES_PER_KEY * size)) break;
    const walk = store.view.iterate({
      collections: ({ id }) => id === collectionId,
      vbuckets: [vbucket],
    });
    await walk.forEach((found) => {
      ranked.packer.take(found);
      ranked.offer();
    });
  }

  const sample = new KeySet();
  for (let place = 0; place < ranked.keys.pageCount; place++) {
    const page = ranked.keys.page(place)!;
    for (let index = 0; index < page.count; index++) {
      // The rank's last byte makes way for the key's own length.
      const at = page.at(index);
      page.bytes[at + RANK_BYTES] = page.bytes[at]! - RANK_BYTES;
      sample.put(page.bytes, at + RANK_BYTES, false);
    }
    await store.runtime.pacer.pause();
    store.checkOpen();
  }
  return sample;
}

class LowestRanks {
  /** Each key has its rank in front. */
  readonly keys: KeySet = new KeySet();
  readonly packer: KeyPacker = new KeyPacker();
  offered: number = 0;
  readonly #size: number;
  readonly #probe: KeyProbe;
  readonly #ranked: Buffer = Buffer.alloc(PACKED_BYTES_MAX);

  constructor(size: number, seed: number) {
    this.#size = size;
    this.#probe = new KeyProbe(seed);
  }

  /** Considers the key in `packer`. */
  offer(): void {
    const { keys, packer } = this;
    const probe = this.#probe;
    const ranked = this.#ranked;
    this.offered++;
    probe.setBytes(0, packer.bytes, packer.at + 1, packer.bytes[packer.at]!);
    ranked[0] = RANK_BYTES + probe.length;
    probe.copyTo(ranked, ranked.writeInt32BE(probe.hash, 1));
    if (keys.count === this.#size) {
      const { bytes, lastAt } = keys.page(keys.pageCount - 1)!;
      if (compareKeys(ranked, 0, bytes, lastAt) >= 0) return;
      keys.delete(bytes, lastAt);
    }
    keys.put(ranked, 0, false);
  }
}
