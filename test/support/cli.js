// Runs the real command in temporary folders.
import { execFile } from 'node:child_process';
import { mkdtempSync, rmSync, writeFileSync } from 'node:fs';
import { tmpdir } from 'node:os';
import { join } from 'node:path';
import { fileURLToPath } from 'node:url';
import * as assert from 'uvu/assert';
import { storedDocuments } from '../../dist/engine/api/bulk.js';
import { open } from '../../dist/engine/index.js';

export const BIN = fileURLToPath(new URL('../../dist/engine/cli/main.js', import.meta.url));

const root = mkdtempSync(join(tmpdir(), 'settledb-cli-'));
process.on('exit', () => rmSync(root, { recursive: true, force: true }));

/** A fresh folder, the path of a store in it that does not exist yet, and a way to add files. */
export function workspace() {
  const folder = mkdtempSync(join(root, 'case-'));
  const file = (name, content) => {
    writeFileSync(join(folder, name), content);
    return join(folder, name);
  };
  return { folder, dir: join(folder, 'store'), file };
}

export function settledb(args, input = '', nodeArgs = []) {
  return new Promise((resolve) => {
    const options = { encoding: 'buffer', maxBuffer: Infinity };
    const child = execFile(
      process.execPath,
      [...nodeArgs, BIN, ...args],
      options,
      (_, bytes, stderr) =>
        resolve({ code: child.exitCode, bytes, stdout: String(bytes), stderr: String(stderr) }),
    );
    // A command that refuses its input may exit before it has read all of it.
    child.stdin.on('error', () => {}).end(input);
  });
}

/** Returns the output of a command that must succeed and leave standard error empty. */
export function outputOf({ code, stdout, stderr }) {
  assert.is(stderr, '');
  assert.is(code, 0);
  return stdout;
}

export async function succeeds(args, input) {
  return outputOf(await settledb(args, input));
}

export function assertFailure({ code, stdout, stderr }, expectedCode, message) {
  assert.match(stderr, /^settledb: \P{Cc}+\n$/u);
  assert.match(stderr, message);
  assert.is(code, expectedCode);
  assert.is(stdout, '');
}

export async function inStore(dir, work, options) {
  const bucket = await open(dir, { cacheBytes: 0, ...options });
  try {
    return await work(bucket);
  } finally {
    await bucket.close();
  }
}

/** Makes a store that is quick to list, as the time for that grows with its vBuckets. */
export function createSmallStore(dir) {
  return inStore(dir, () => {}, { vbuckets: 4 });
}

/** Every document of a store, by `scope.collection/key`. */
export function documentsIn(dir) {
  const read = async (bucket) => {
    const documents = {};
    for await (const { scope, collection, key, xattrs, ...rest } of storedDocuments(bucket)) {
      documents[`${scope}.${collection}/${key}`] = { ...rest, xattrs: [...xattrs] };
    }
    return documents;
  };
  return inStore(dir, read, { create: false });
}

/** The text of every document, by key. */
export async function textsIn(dir) {
  const entries = Object.entries(await documentsIn(dir));
  return Object.fromEntries(entries.map(([id, { body }]) => [id.replace(/.*?\//, ''), `${body}`]));
}

/**
 * Registers a test for each row. Most of a row's time is Node starting, so rows run two at a
 * time: each starts its successor too.
 */
export function testEach(test, rows, check) {
  const runs = [];
  const start = (index) => {
    if (index >= rows.length) return;
    runs[index] ??= check(rows[index]);
    runs[index].catch(() => {});
  };
  rows.forEach((row, index) => {
    test(row.name, () => {
      start(index);
      start(index + 1);
      return runs[index];
    });
  });
}
