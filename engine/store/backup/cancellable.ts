import type { Clock } from '../../../wal/io/clock.js';
import { typedError } from '../../../wal/io/disk.js';
import { Cancellation } from '../../../wal/tasks/cancellation.js';

/** Runs work that `signal` calls off. It rejects with the reason for that, or with a typed error. */
export async function runCancellable<Result>(
  clock: Clock,
  signal: AbortSignal | undefined,
  work: (cancellation: Cancellation) => Promise<Result>,
): Promise<Result> {
  signal?.throwIfAborted();
  const cancellation = new Cancellation(clock, true);
  const cancel = (): void => cancellation.cancel(signal!.reason);
  signal?.addEventListener('abort', cancel);
  try {
    return await work(cancellation);
  } catch (error) {
    cancellation.check();
    throw error instanceof Error ? typedError(error) : error;
  } finally {
    signal?.removeEventListener('abort', cancel);
  }
}
