// Holds a real store still at the moment when its writes are made and not yet synced.
import { execFileSync } from 'node:child_process';
import { closeSync, openSync, read, writeSync } from 'node:fs';
import { join } from 'node:path';
import { setTimeout as sleep } from 'node:timers/promises';
import { promisify } from 'node:util';
import { nodeDisk } from '../../dist/wal/io/node-disk.js';
import { range, tempFolder } from './store.js';

const POOL_THREADS = Number(process.env.UV_THREADPOOL_SIZE ?? 4);

/**
 * Runs `work` while no sync can start. Syncs run in Node's thread pool, so every thread of the pool
 * is given a read from an empty pipe. The store must have taken a write already, as its first one
 * needs a sync. A promise that is to outlast the stall must be returned inside an object or array.
 */
export async function whileSyncsStall(work) {
  const pipe = join(tempFolder(), 'pipe');
  execFileSync('mkfifo', [pipe]);
  const fd = openSync(pipe, 'r+');
  const reads = range(POOL_THREADS).map(() => promisify(read)(fd, Buffer.alloc(1), 0, 1, null));
  // On a busy machine a store takes its disk for slow, and its reads would then wait for the pool too.
  const { readAsync } = nodeDisk;
  nodeDisk.readAsync = async (file, into, position) =>
    nodeDisk.read(file, into, 0, into.length, position);
  try {
    return await work();
  } finally {
    nodeDisk.readAsync = readAsync;
    writeSync(fd, Buffer.alloc(POOL_THREADS));
    await Promise.all(reads);
    closeSync(fd);
  }
}

/** Whether `promise` is still unsettled after the event loop has had a few turns. */
export async function isPending(promise) {
  let pending = true;
  const settle = () => (pending = false);
  promise.then(settle, settle);
  for (let turn = 0; turn < 5; turn++) await new Promise(setImmediate);
  return pending;
}

/** Waits for background work. The limit is only there so that a failure is not a hang. */
export async function eventually(condition, what) {
  const deadline = performance.now() + 30_000;
  while (!(await condition())) {
    if (performance.now() > deadline) throw new Error(`gave up waiting until ${what}`);
    await sleep(5);
  }
}

/** Lets a test order the steps of calls that run side by side. */
export function gate() {
  let open;
  const opened = new Promise((resolve) => (open = resolve));
  return { open, opened };
}
