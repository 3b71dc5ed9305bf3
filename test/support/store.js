// Stores in temporary folders, and assertions on what they refuse.
import { createHash } from 'node:crypto';
import { mkdtempSync, readdirSync, readFileSync, realpathSync, rmSync, statSync } from 'node:fs';
import { tmpdir } from 'node:os';
import { join } from 'node:path';
import { inspect } from 'node:util';
import * as settledb from 'settledb';
import * as assert from 'uvu/assert';
import { bucketRouteOf } from '../../dist/engine/api/bucket.js';
import { listen } from '../../dist/engine/sharing/host.js';

/** Moves the whole log into the segments. Users get there by filling the log. */
export { checkpoint } from '../../dist/engine/api/bulk.js';

/** `test/run.js --attached` sets it, and the helpers then give buckets that are attached to the owner. */
export const IS_ATTACHED = process.env.ATTACHED === '1';

const root = realpathSync(mkdtempSync(join(tmpdir(), 'settledb-test-')));
process.on('exit', () => rmSync(root, { recursive: true, force: true }));

/** An empty folder that is removed when the process ends. */
export function tempFolder() {
  return mkdtempSync(join(root, 'case-'));
}

/** The path of a store that does not exist yet. */
export function storePath() {
  return join(tempFolder(), 'store');
}

/** For a test that counts on the store acting within the caller's own tick. */
export const inOwner = (test) => (IS_ATTACHED ? test.skip : test);

/** Gives `owner`, or with IS_ATTACHED a bucket that is attached to it and closes it too. */
export async function asUserSeesIt(owner, { waitIfBusy, readOnly } = {}) {
  if (!IS_ATTACHED || readOnly) return owner;
  const { context, folder } = bucketRouteOf(owner);
  if (context.guests === undefined) await listen(context, false);
  const bucket = await settledb.open(folder, { shared: true, waitIfBusy });
  // A rig's time of day is not the machine's.
  const route = bucketRouteOf(bucket);
  route.runtime = {
    ...route.runtime,
    clock: { ...route.runtime.clock, now: context.store.runtime.clock.now },
  };
  const close = bucket.close.bind(bucket);
  let closing;
  bucket.close = () => (closing ??= close().finally(() => owner.close()));
  return bucket;
}

export async function open(dir, options) {
  return asUserSeesIt(await settledb.open(dir, options), options ?? {});
}

/** Opens the store at `dir`, runs `work(bucket, defaultCollection)`, and closes it. */
export async function inStore(dir, work, options) {
  // Allocating the default cache for each of hundreds of stores would keep the collector busy.
  const bucket = await open(dir, { cacheBytes: 1024 * 1024, ...options });
  try {
    return await work(bucket, bucket.defaultCollection());
  } finally {
    await bucket.close();
  }
}

/** Runs `work(bucket, defaultCollection, dir)` on a new store, and then removes it. */
export async function inNewStore(work, options) {
  const dir = storePath();
  try {
    return await inStore(dir, (bucket, docs) => work(bucket, docs, dir), options);
  } finally {
    rmSync(dir, { recursive: true, force: true });
  }
}

/**
 * Asserts that `promise` rejects with exactly this class, this code, and a message that matches
 * `message`, a RegExp or a substring. Returns the error.
 */
export async function rejects(promise, ErrorClass, code, message) {
  const error = await promise.then(
    (value) => assert.unreachable(`expected ${ErrorClass.name}, and got ${inspect(value)}`),
    (reason) => reason,
  );
  assert.is(error?.constructor, ErrorClass, `expected ${ErrorClass.name}, and got ${error?.stack}`);
  assert.is(error.name, ErrorClass.name);
  assert.is(error.code, code);
  assert.match(error.message, message, `expected ${message} in "${error.message}"`);
  return error;
}

/** Everything under `dir` by relative path, each file as a digest of its bytes. */
export function folderContents(dir) {
  const describe = (path) =>
    statSync(path).isDirectory()
      ? 'folder'
      : createHash('sha1').update(readFileSync(path)).digest('hex');
  const names = readdirSync(dir, { recursive: true }).sort();
  return Object.fromEntries(names.map((name) => [name, describe(join(dir, name))]));
}

/** The numbers from 0 up to, and without, `count`. */
export function range(count) {
  return Array.from({ length: count }, (_, index) => index);
}

/** Bytes that depend only on `seed` and do not compress, so they take their full size in a store. */
export function noise(length, seed = 0) {
  return createHash('shake256', { outputLength: length }).update(`${seed}`).digest();
}
