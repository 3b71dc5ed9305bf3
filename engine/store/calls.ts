/** Whether a store still takes calls, and which of those that it took are still under way. */
import { BucketClosedError } from '../../format/storage-errors.js';
import type { Pacer } from '../../wal/tasks/pacer.js';

export class Calls {
  readonly #folder: string;
  readonly #pacer: Pacer;
  #isClosing: boolean = false;
  #refusal: Error | undefined;
  #unfinished: number = 0;
  #onFinished: (() => void) | undefined;

  constructor(folder: string, pacer: Pacer) {
    this.#folder = folder;
    this.#pacer = pacer;
  }

  checkOpen(): void {
    if (this.#isClosing) throw this.closedError();
    if (this.#refusal !== undefined) throw this.#refusal;
  }

  closedError(): BucketClosedError {
    return new BucketClosedError(`the bucket at ${this.#folder} is closed`);
  }

  /** Has every later call fail with `error`, reads too. */
  refuse(error: Error): void {
    this.#refusal ??= error;
  }

  close(): void {
    this.#isClosing = true;
  }

  /** Has `close` wait for a call that the write queue does not know of. */
  async finishBeforeClose<Result>(call: Promise<Result>): Promise<Result> {
    this.#unfinished++;
    try {
      // A loop of calls that have nothing to wait for must still let the event loop turn.
      return await call.finally(() => this.#pacer.pause());
    } finally {
      if (--this.#unfinished === 0) this.#onFinished?.();
    }
  }

  async finished(): Promise<void> {
    if (this.#unfinished > 0) await new Promise<void>((resolve) => (this.#onFinished = resolve));
  }
}
