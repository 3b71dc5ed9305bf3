import { CorruptionError, SyncFailedError } from '../../format/storage-errors.js';
import { keepAlive } from '../../wal/clock.js';
import { typedError } from '../../wal/disk.js';
import type { StoreState } from './store-state.js';

const RETRY_MS_MIN: number = 500;
const RETRY_MS_MAX: number = 30_000;

/**
 * A piece of background work that runs one at a time and is safe to repeat. A failure goes to the
 * store's health and is retried with growing pauses, unless it is one that no retry can undo.
 */
export class Chore {
  readonly #state: StoreState;
  readonly #work: () => Promise<void>;
  readonly #onEnd: (error: Error | undefined) => void;
  #running: Promise<Error | undefined> | undefined;
  #cancelRetry: (() => void) | undefined;
  #letProcessEnd: (() => void) | undefined;
  #retryMs: number = RETRY_MS_MIN;
  #isStopped: boolean = false;
  #isFailing: boolean = false;

  constructor(
    state: StoreState,
    work: () => Promise<void>,
    onEnd: (error: Error | undefined) => void,
  ) {
    this.#state = state;
    this.#work = work;
    this.#onEnd = onEnd;
  }

  get isStopped(): boolean {
    return this.#isStopped;
  }

  /** The last attempt failed. */
  get isFailing(): boolean {
    return this.#isFailing;
  }

  /** Starts the work unless it is running, or pausing after a failure that nobody waits on. */
  start(isAwaited: boolean = false): void {
    if (this.#running !== undefined || this.#isStopped) return;
    if (this.#state.health.failure !== undefined) return;
    if (this.#cancelRetry !== undefined && !isAwaited) return;
    this.#cancelRetry?.();
    this.#cancelRetry = undefined;
    this.#running = this.#attempt().then((error) => {
      this.#running = undefined;
      this.#letProcessEnd?.();
      this.#letProcessEnd = undefined;
      this.#report(error);
      this.#onEnd(error);
      return error;
    });
  }

  /** Starts the work, which holds something up: the process must not end while it sleeps. */
  hurry(): void {
    this.start();
    if (this.#running !== undefined) this.#letProcessEnd ??= keepAlive(this.#state.runtime.clock);
  }

  /** Starts the work or joins it, and shares its outcome. */
  async finish(): Promise<void> {
    this.start(true);
    const error = (await this.#running) ?? this.#state.health.failure;
    if (error !== undefined) throw error;
  }

  /** Lets the work end if it is running, and never starts it again. */
  async stop(): Promise<void> {
    this.#isStopped = true;
    this.#cancelRetry?.();
    await this.#running;
  }

  async #attempt(): Promise<Error | undefined> {
    try {
      await this.#work();
      return undefined;
    } catch (error) {
      return this.#state.runtime.descriptors.relieve(error) ? this.#attempt() : typedError(error);
    }
  }

  #report(error: Error | undefined): void {
    const { health, runtime } = this.#state;
    this.#isFailing = error !== undefined;
    if (error === undefined) {
      this.#retryMs = RETRY_MS_MIN;
      health.recovered(this);
    } else if (error instanceof SyncFailedError || error instanceof CorruptionError) {
      health.fail(error);
    } else {
      health.troubled(this, error);
      if (this.#isStopped) return;
      const retry = (): void => this.start(true);
      this.#cancelRetry = runtime.clock.after(this.#retryMs, retry, { keepAlive: false });
      this.#retryMs = Math.min(RETRY_MS_MAX, 2 * this.#retryMs);
    }
  }
}
