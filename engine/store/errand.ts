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
  #reason: unknown;
  #wake: (() => void) | undefined;

  constructor(clock: Clock) {
    this.#clock = clock;
  }

  get isCancelled(): boolean {
    return this.cancelled[0] !== 0;
  }

  cancel(reason: unknown): void {
    if (this.isCancelled) return;
    this.#reason = reason;
    Atomics.store(this.cancelled, 0, 1);
    this.#wake?.();
  }

  check(): void {
    if (this.isCancelled) throw this.#reason;
  }

  /** Waits until this monotonic time, unless the errand is called off first. */
  async sleepUntil(time: number): Promise<void> {
    const ms = time - this.#clock.monotonic();
    if (ms > 0 && !this.isCancelled) {
      await new Promise<void>((resolve) => {
        const cancelTimer = this.#clock.after(ms, resolve);
        this.#wake = () => {
          cancelTimer();
          resolve();
        };
      });
    }
    this.check();
  }
}
