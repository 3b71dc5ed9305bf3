/** Work on an open store's files that is done in the caller's process, with the caller's rights. */
import type { PinnedFiles } from '../store/index.js';
import { ON_BUCKET } from './calls/table.js';
import type { Route } from './route.js';

/**
 * Runs `read` while the owner keeps the files as they are now. If that owner goes, it aborts the signal
 * that `read` was given, and runs `read` again with the next one.
 */
export async function withPinnedFiles<Result>(
  route: Route,
  signal: AbortSignal | undefined,
  read: (files: PinnedFiles, signal: AbortSignal) => Promise<Result>,
): Promise<Result> {
  for (;;) {
    signal?.throwIfAborted();
    const { files, pin } = await route.call(ON_BUCKET.pinFiles);
    const stop = AbortSignal.any(
      [signal, route.closing, pin.loss].filter((each) => each !== undefined),
    );
    try {
      return await read(files, stop);
    } catch (error) {
      // The next owner may have removed a file before this thread has heard of the last one's end.
      await route.catchUp();
      if (pin.loss?.aborted !== true) throw error;
    } finally {
      pin.release();
    }
  }
}
