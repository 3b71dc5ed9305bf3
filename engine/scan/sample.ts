/**
 * Draws keys at random. The seed gives each key a rank, and the lowest ranks win.
 *
 * A hash spreads keys over the vBuckets, so a few of those are as good as all: they are read in an
 * order that the seed gives too, until there are several times the keys needed.
 */
import { hashKey } from '../../format/key-hash.js';
import { KeyChanges } from '../../format/order/key-changes.js';
import type { KeyPage } from '../../format/order/sort-key.js';
import type { Store } from '../store/index.js';

const CANDIDATES_PER_KEY: number = 4;
const CANDIDATES_MIN: number = 4096;

interface Candidate {
  rank: number;
  /** A character for each byte, so that it compares as the key does. */
  key: string;
}

/** Gives the keys in order, under the collection's space. */
export async function drawSample(
  store: Store,
  collectionId: number,
  size: number,
  seed: number,
): Promise<KeyPage> {
  const order = store.vbuckets
    .map(({ id }) => ({ id, rank: hashKey(seed, 0, Buffer.of(id, id >> 8, 0, 0), 0, 4) }))
    .sort((a, b) => a.rank - b.rank);
  let lowest: Candidate[] = [];
  let rankMax = Infinity;
  let offered = 0;
  const keepLowest = (): void => {
    lowest = lowest.sort((a, b) => a.rank - b.rank || (a.key < b.key ? -1 : 1)).slice(0, size);
    if (lowest.length === size) rankMax = lowest.at(-1)!.rank;
  };
  for (const { id: vbucket } of order) {
    if (offered >= Math.max(CANDIDATES_MIN, CANDIDATES_PER_KEY * size)) break;
    const walk = store.view.iterate({
      collections: ({ id }) => id === collectionId,
      vbuckets: [vbucket],
    });
    await walk.forEach(({ bytes, keyAt, keyLength }) => {
      offered++;
      const rank = hashKey(seed, 0, bytes, keyAt, keyLength);
      if (rank > rankMax) return;
      if (lowest.push({ rank, key: bytes.toString('latin1', keyAt, keyAt + keyLength) }) > 2 * size)
        keepLowest();
    });
  }
  if (lowest.length > size) keepLowest();

  const keys = new KeyChanges();
  for (const { key } of lowest) {
    keys.add(collectionId, Buffer.from(key, 'latin1'), 0, key.length, false);
    const pause = store.runtime.pacer.pause();
    if (pause !== undefined) await pause;
  }
  return store.runtime.pacer.finish(keys.sort(0, keys.count));
}
