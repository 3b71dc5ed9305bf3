/** Tells which transaction's function a call comes from, however many awaits lie between. */
import { AsyncLocalStorage } from 'node:async_hooks';
import type { Clock } from '../../../wal/io/clock.js';
import type { KeyHolder } from '../keys/key-states.js';

/** Following calls slows every promise in the process, so it ends once transactions have stopped for this long. */
const IDLE_MS: number = 1000;

export class Origins<Holder = KeyHolder> {
  readonly #clock: Clock;
  readonly #storage: AsyncLocalStorage<Holder> = new AsyncLocalStorage();
  readonly #running: Set<Holder> = new Set();
  #cancelTimer: (() => void) | undefined;

  constructor(clock: Clock) {
    this.#clock = clock;
  }

  get current(): Holder | undefined {
    const origin = this.#running.size === 0 ? undefined : this.#storage.getStore();
    return origin !== undefined && this.#running.has(origin) ? origin : undefined;
  }

  /** Calls count as the holder's until `end`. */
  run<Result>(holder: Holder, work: () => Result): Result {
    this.#running.add(holder);
    return this.#storage.run(holder, work);
  }

  end(holder: Holder): void {
    if (this.#running.delete(holder) && this.#running.size === 0)
      this.#cancelTimer ??= this.#clock.after(IDLE_MS, this.rest, { keepAlive: false });
  }

  readonly rest = (): void => {
    this.#cancelTimer?.();
    this.#cancelTimer = undefined;
    if (this.#running.size === 0) this.#storage.disable();
  };
}
