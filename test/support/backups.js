// Holding a backup against its store, without changing either.
import * as assert from 'uvu/assert';
import { storedDocuments } from '../../dist/engine/api/bulk.js';
import { copyOf, EXISTING, verify } from './damage.js';
import { inStore } from './store.js';

/** Every document with its metadata, and the counts that the store keeps of them. */
export async function stateOf(bucket) {
  const documents = {};
  for await (const { scope, collection, key, body, xattrs, ...rest } of storedDocuments(bucket)) {
    const id = `${scope}.${collection}/${key}`;
    documents[id] = { ...rest, body: body.toString('latin1'), xattrs: `${[...xattrs]}` };
  }
  return { documents, collections: bucket.stats().collections };
}

/** The state of a folder in which `verify` finds no damage. */
export async function stateIn(folder) {
  const { damage, totals } = await verify(folder);
  assert.equal([damage, totals.isComplete], [[], true]);
  return inStore(copyOf(folder), stateOf, EXISTING);
}

export async function assertBackupOf(bucket, folder) {
  assert.equal(await stateIn(folder), await stateOf(bucket));
  assert.equal((await verify(folder)).note, []);
}
