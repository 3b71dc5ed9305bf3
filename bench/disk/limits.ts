/** What a disk can do with no store in the way. */
import { closeSync, fdatasyncSync, openSync, writeFileSync } from 'node:fs';
import { open } from 'node:fs/promises';
import { time } from '../measure/timing.js';
import { noise } from '../noise.js';

/** A step ends at the first of these. */
export interface Budget {
  seconds: number;
  bytes: number;
  signal: AbortSignal;
}

const CHUNK_BYTES: number = 4 * 1024 * 1024;
const SMALL_APPEND_BYTES: number = 360;

/** Bytes a second, appended and synced. A sync is always under way, so the disk never waits. */
export async function sequentialRate(path: string, budget: Budget): Promise<number> {
  const file = await open(path, 'wx');
  let syncing: Promise<void> | undefined;
  let failure: unknown;
  try {
    const { perSecond } = await time({
      ...budget,
      width: 1,
      count: Math.ceil(budget.bytes / CHUNK_BYTES),
      async call(index) {
        await file.writeFile(noise(CHUNK_BYTES, index));
        syncing ??= file.datasync().then(
          () => (syncing = undefined),
          (error: unknown) => void (failure = error),
        );
      },
      finish: () => Promise.all([syncing, file.datasync()]),
    });
    if (failure !== undefined) throw failure;
    return perSecond * CHUNK_BYTES;
  } finally {
    await file.close();
  }
}

/** Syncs a second, each of one small append, with no thread pool in between. */
export async function syncRate(path: string, budget: Budget): Promise<number> {
  const fd = openSync(path, 'wx');
  try {
    const { perSecond } = await time({
      ...budget,
      width: 1,
      count: Math.ceil(budget.bytes / SMALL_APPEND_BYTES),
      call(index) {
        writeFileSync(fd, noise(SMALL_APPEND_BYTES, index));
        fdatasyncSync(fd);
        // Now and then, so that Ctrl-C is heard.
        return index % 64 === 0 ? new Promise(setImmediate) : undefined;
      },
    });
    return perSecond;
  } finally {
    closeSync(fd);
  }
}
