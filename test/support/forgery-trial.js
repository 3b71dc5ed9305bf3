// One trial: forge part of a store, checksums and all, and run everything that reads it. The answers
// may be wrong, since the files lie. The failures must be typed, and the allocations bounded.
import assert from 'node:assert/strict';
import { rmSync } from 'node:fs';
import { dirname, join } from 'node:path';
import { CouchbaseError, RangeScan } from 'settledb';
import { inspectFile } from '../../dist/engine/repair/inspect.js';
import { nodeDisk } from '../../dist/wal/io/node-disk.js';
import { copyOf, EXISTING, filesIn, salvage, verify, withinDeadline } from './damage.js';
import { collectionAt, damageSubjects, RAW } from './damage-subjects.js';
import { FORGERIES } from './forgery.js';
import { seeded } from './seeded.js';
import { inStore } from './store.js';

/** The largest record, with some to spare. */
const ALLOCATION_BYTES_MAX = 22 * 1024 * 1024;

/** Runs `work`, during which any Buffer of more than `bytesMax` is an untyped failure. */
export async function withAllocationLimit(bytesMax, work) {
  const { alloc, allocUnsafe, allocUnsafeSlow } = Buffer;
  const plain = { alloc, allocUnsafe, allocUnsafeSlow };
  let largest = 0;
  for (const [name, allocate] of Object.entries(plain)) {
    Buffer[name] = (size, ...rest) => {
      largest = Math.max(largest, size);
      return allocate(size > bytesMax ? -1 : size, ...rest);
    };
  }
  try {
    await work();
  } finally {
    Object.assign(Buffer, plain);
  }
  assert.ok(largest <= bytesMax, `${largest} bytes were asked for`);
}

/** Returns whether the forgery was `refused` or `accepted`, or undefined if there was nothing to forge. */
export async function runForgery(kind, seed) {
  const subjects = await damageSubjects();
  const subject = subjects[seed % subjects.length];
  const dir = copyOf(subject.dir);
  let isNoticed = false;
  const tolerate = (error) => {
    if (!(error instanceof CouchbaseError) || error.code === 'STORAGE') throw error;
    isNoticed ||= ['CORRUPTION', 'UNSUPPORTED_FORMAT'].includes(error.code);
  };
  try {
    if (FORGERIES[kind](dir, subject, seeded(seed)) === false) return undefined;
    await withAllocationLimit(ALLOCATION_BYTES_MAX, () =>
      withinDeadline(exercise(dir, subject, tolerate)),
    );
    return isNoticed ? 'refused' : 'accepted';
  } catch (error) {
    throw new Error(`runForgery("${kind}", ${seed}), ${subject.name}: ${error.stack}`, {
      cause: error,
    });
  } finally {
    rmSync(dirname(dir), { recursive: true, force: true });
  }
}

async function exercise(dir, { writes }, tolerate) {
  await verify(dir).catch(tolerate);
  await salvage(dir).then(({ target }) => rmSync(dirname(target), { recursive: true }), tolerate);
  for (const name of filesIn(dir).filter((each) => /\.(log|seg|run|val)$/.test(each))) {
    await listAll(join(dir, name)).catch(tolerate);
  }
  const ids = [...new Set(writes.map(({ id }) => id))].map((id) => id.split('/'));
  const value = { body: Buffer.from('new'), flags: 0 };
  const use = async (bucket) => {
    bucket.stats({ vbuckets: true });
    const options = { transcoder: RAW };
    const onEach = (some, call) =>
      Promise.all(some.map(([path, key]) => call(collectionAt(bucket, path), key).catch(tolerate)));
    await onEach(ids, (collection, key) => collection.get(key, options));
    const paths = [...new Set(ids.map(([path]) => path))].map((path) => [path]);
    await onEach(paths, async (collection) => collection.scan(new RangeScan(), options));
    await onEach(ids.slice(0, 12), (collection, key) => collection.upsert(key, value, options));
    await bucket.compact().catch(tolerate);
    await onEach(ids, (collection, key) => collection.get(key, options));
  };
  await inStore(dir, use, EXISTING).catch(tolerate);
}

async function listAll(path) {
  for await (const { offset } of inspectFile(nodeDisk, path)) assert.ok(offset >= 0);
}
