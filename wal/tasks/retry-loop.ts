import { CorruptionError, InvariantError, SyncFailedError } from '../../format/storage-errors.js';
import type { DescriptorCache } from '../io/descriptor-cache.js';
import { typedError } from '../io/disk.js';
import { type Clock, keepAlive } from '../io/clock.js';
import type { Health } from './health.js';

export interface RetrySetting {
  readonly clock: Clock;
  readonly health: Health;
  /** Gives up descriptors when the work has failed for lack of one. */
  readonly descriptors: DescriptorCache;
}

/** No retry can undo these. */
const FATAL_ERRORS: readonly (new (...args: never[]) => Error)[] = [
  SyncFailedError,
  CorruptionError,
  InvariantError,
];
const RETRY_MS_MIN: number = 500;
const RETRY_MS_MAX: number = 30_000;

/**
 * A piece of background work that runs one at a time and is safe to repeat. A failure goes to the
 * store's health and is retried with growing pauses, unless it is one that no retry can undo.
 */
export class RetryLoop {
  readonly #setting: RetrySetting;
  readonly #work: () => Promise<void>;
  readonly #onEnd: (error: Error | undefined) => void;
  #running: Promise<Error | undefined> | undefined;
  #cancelRetry: (() => void) | undefined;
  #letProcessEnd: (() => void) | undefined;
  #retryMs: number = RETRY_MS_MIN;
  #isStopped: boolean = false;
  #isFailing: boolean = false;

  constructor(
    setting: RetrySetting,
    work: () => Promise<void>,
    onEnd: (error: Error | undefined) => void = () => undefined,
  ) {
    this.#setting = setting;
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
    if (this.#setting.health.failure !== undefined) return;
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

  /** Starts the work because a caller waits for it, and keeps the process alive until it has ended. */
  hurry(): void {
    this.start();
    if (this.#running !== undefined) this.#letProcessEnd ??= keepAlive(this.#setting.clock);
  }

  /** Starts the work or joins it, and shares its outcome. */
  async finish(): Promise<void> {
    this.start(true);
    const error = (await this.#running) ?? this.#setting.health.failure;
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
      return this.#setting.descriptors.relieve(error) ? this.#attempt() : typedError(error);
    }
  }

  #report(error: Error | undefined): void {
    const { health, clock } = this.#setting;
    this.#isFailing = error !== undefined;
    if (error === undefined) {
      this.#retryMs = RETRY_MS_MIN;
      health.recovered(this);
    } else if (FATAL_ERRORS.some((Type) => error instanceof Type)) {
      health.fail(error);
    } else {
      health.troubled(this, error);
      if (this.#isStopped) return;
      const retry = (): void => this.start(true);
      this.#cancelRetry = clock.after(this.#retryMs, retry, { keepAlive: false });
      this.#retryMs = Math.min(RETRY_MS_MAX, 2 * this.#retryMs);
    }
  }
}
