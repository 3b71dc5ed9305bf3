/** Long work that can be called off: by its caller, or because the store is closing. */
import type { Clock } from '../../wal/clock.js';

export interface Progress {
  doneBytes: number;
  totalBytes: number;
}

export interface ErrandOptions {
  /** Calls the work off. The promise then rejects with the signal's reason. */
  signal?: AbortSignal;
  /** Called at the start and after each step. If it throws, the work ends with that error. */
  onProgress?: (progress: Progress) => void;
}

export class Errand {
  /** What a job in the worker thread looks at. */
  readonly cancelled: Int32Array = new Int32Array(new SharedArrayBuffer(4));
  readonly #clock: Clock;
  readonly #isAwaited: boolean;
  readonly #onCancel: Set<() => void> = new Set();
  #reason: unknown;

  /** One that no caller awaits lets the process end while it sleeps. */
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

  /** Waits for work that is not its own, and leaves that to go on if the errand is called off. */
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

  /** Runs `work` when a queue gets to it. Once it has begun, it has to end by itself. */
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

  /** Waits until this monotonic time, unless the errand is called off first. */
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
