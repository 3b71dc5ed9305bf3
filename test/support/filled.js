// Numbered documents whose content tells which version they are.
import * as assert from 'uvu/assert';
import { range } from './store.js';

export const keyOf = (index) => `key:${index}`;
export const valueOf = (index, version) => ({ index, version, padding: 'x'.repeat(900) });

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
