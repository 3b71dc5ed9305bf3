/** The way to call off long work: for its caller, or because the store is closing. */
import type { Clock } from '../io/clock.js';

export interface Progress {
  doneBytes: number;
  totalBytes: number;
}

export interface ProgressOptions {
  /** Calls the work off. The promise then rejects with the signal's reason. */
  signal?: AbortSignal;
  /** Called at the start and after each step. If it throws, the work ends with that error. */
  onProgress?: (progress: Progress) => void;
}

export class Cancellation {
  /** Non-zero once cancelled. It is in shared memory, so that a job on the worker thread sees it. */
  readonly cancelled: Int32Array = new Int32Array(new SharedArrayBuffer(4));
  readonly #clock: Clock;
  readonly #isAwaited: boolean;
  readonly #onCancel: Set<() => void> = new Set();
  #reason: unknown;

  /** Unless `isAwaited`, `sleepUntil` lets the process end. */
  constructor(clock: Clock, isAwaited: boolean = false) {
    this.#clock = clock;
    this.#isAwaited = isAwaited;
  }

  get isCancelled(): boolean {
    return this.cancelled[0] !== 0;
  }

  cancel(reason: unknown): void {
    if (this.isCancelled) return;
    this.#reason = reason;
    Atomics.store(this.cancelled, 0, 1);
    for (const wake of this.#onCancel) wake();
  }

  check(): void {
    if (this.isCancelled) throw this.#reason;
  }

  /** Waits for other work, which goes on by itself if this is cancelled meanwhile. */
  async waitFor(work: Promise<unknown>): Promise<void> {
    let wake!: () => void;
    try {
      await new Promise<unknown>((resolve, reject) => {
        wake = () => resolve(undefined);
        work.then(resolve, reject);
        if (this.isCancelled) wake();
        else this.#onCancel.add(wake);
      });
    } finally {
      this.#onCancel.delete(wake);
    }
    this.check();
  }

  /** Runs `work` when a queue gets to it. A cancellation ends the wait, but not work that has begun. */
  async inTurn<Result>(
    enqueue: (work: () => Promise<Result>) => Promise<Result>,
    work: () => Promise<Result>,
  ): Promise<Result> {
    let hasBegun = false;
    const outcome = enqueue(() => {
      this.check();
      hasBegun = true;
      return work();
    });
    await this.waitFor(outcome).catch((error: unknown) => {
      if (!hasBegun) throw error;
    });
    return outcome;
  }

  /** Waits until this monotonic time, unless it is cancelled first. */
  async sleepUntil(time: number): Promise<void> {
    const ms = time - this.#clock.monotonic();
    if (ms <= 0) return this.check();
    let cancelTimer!: () => void;
    const timer = new Promise<void>((resolve) => {
      cancelTimer = this.#clock.after(ms, resolve, { keepAlive: this.#isAwaited });
    });
    await this.waitFor(timer).finally(cancelTimer);
  }
}
