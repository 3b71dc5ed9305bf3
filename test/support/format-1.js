// The fixtures of format 1, which settledb 0.1.0 wrote. Beside those that make-fixture.js describes
// there are `backup`, with the documents replaced, removed and kept, each 'old', and `prepared`: the
// same store, killed while durable writes of replaced, removed and added waited for its replica.
import { cpSync, readdirSync, readFileSync } from 'node:fs';
import { join } from 'node:path';
import { fileURLToPath } from 'node:url';
import { RangeScan } from 'settledb';
import * as assert from 'uvu/assert';
import { storePath } from './store.js';

export const FIXTURES = fileURLToPath(new URL('../fixtures/format-1', import.meta.url));
export const EXPECTED = JSON.parse(readFileSync(join(FIXTURES, 'expected.json'), 'utf8'));
export const ALONE = { create: false, replicas: [], cacheBytes: 0, onError() {} };

export function oldStore(name) {
  const dir = storePath();
  cpSync(join(FIXTURES, name), dir, { recursive: true });
  return dir;
}

export function dataFilesIn(dir) {
  return readdirSync(dir, { recursive: true })
    .filter((name) => /manifest|\.(?:log|seg|idx)$/.test(name))
    .sort();
}

export function collectionAt(bucket, path) {
  const [scope, name] = path.split('.');
  return bucket.scope(scope).collection(name);
}

export async function assertDocument(bucket, { path, key, value, base64, cas, rev, seqno }) {
  const found = await collectionAt(bucket, path).get(key);
  assert.equal(
    [found.content, found.cas, found.rev, found.seqno],
    [value ?? Buffer.from(base64, 'base64'), cas, rev, seqno],
    key,
  );
}

export async function assertDocuments(bucket, { documents }) {
  for (const document of documents) await assertDocument(bucket, document);
  for (const path of new Set(documents.map((each) => each.path))) {
    const ids = await collectionAt(bucket, path).scan(new RangeScan(), { idsOnly: true });
    const keys = documents.filter((each) => each.path === path).map(({ key }) => key);
    assert.equal(ids.map(({ id }) => id).sort(), keys.sort());
  }
  assert.is(bucket.stats().documents, documents.length);
}
