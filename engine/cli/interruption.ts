/** Ctrl-C and its kin, for commands that have something to finish or remove before they end. */
import { once } from 'node:events';
import { CouchbaseError } from '../../format/errors.js';
import { npmShellEnded } from './npm-shell.js';
import type { ErrorCode } from '../../format/error-codes.js';

export const STOP_SIGNALS: readonly NodeJS.Signals[] = ['SIGINT', 'SIGTERM', 'SIGHUP'];

class InterruptedError extends CouchbaseError {
  override readonly code: ErrorCode = 'INTERRUPTED';
}

/** For a command that runs until it is told to stop. */
export function stopRequested(): Promise<unknown> {
  return Promise.race([...STOP_SIGNALS.map((name) => once(process, name)), npmShellEnded()]);
}

/**
 * Turns the first signal into an abort of `work`; a second one ends the process at once. The
 * process still dies of the signal in the end, since only that makes a shell stop its script.
 */
export async function interruptible<Result>(
  work: (signal: AbortSignal) => Promise<Result>,
): Promise<Result> {
  const controller = new AbortController();
  const stopListening = (): void => STOP_SIGNALS.forEach((name) => process.off(name, interrupt));
  function interrupt(name: NodeJS.Signals): void {
    stopListening();
    process.once('exit', () => process.kill(process.pid, name));
    controller.abort(new InterruptedError('interrupted'));
  }
  STOP_SIGNALS.forEach((name) => process.on(name, interrupt));
  try {
    return await work(controller.signal);
  } finally {
    stopListening();
  }
}
