// Numbered documents whose content tells which version they are.
import * as assert from 'uvu/assert';
import { noise, range } from './store.js';

export const keyOf = (index) => `key:${index}`;
/** Its padding does not compress, so it takes over 900 bytes with a codebook too. */
export const valueOf = (index, version) => ({
  index,
  version,
  padding: noise(675, `${index}/${version}`).toString('base64'),
});

export function fill(docs, indexes, version, options) {
  return Promise.all(
    indexes.map((index) => docs.upsert(keyOf(index), valueOf(index, version), options)),
  );
}

export function removeAll(docs, indexes) {
  return Promise.all(indexes.map((index) => docs.remove(keyOf(index))));
}

/** `versionOf` gives undefined for a document that should be absent. */
export async function assertHolds(docs, count, versionOf) {
  for (const index of range(count)) {
    const found = await docs.get(keyOf(index), { throwIfMissing: false });
    const version = versionOf(index);
    assert.equal(found?.content, version === undefined ? undefined : valueOf(index, version));
  }
}
