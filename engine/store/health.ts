import { DiskFullError } from '../../format/storage-errors.js';

export interface HealthReport {
  /**
   * `disk-full` and `degraded` end by themselves when the failing step next succeeds. After
   * `failed`, reads go on but every write is refused until the store is reopened.
   */
  state: 'ok' | 'disk-full' | 'degraded' | 'failed';
  error?: Error;
}

/** What is wrong with a store. `onError` hears of each trouble once, not of each retry. */
export class Health {
  /** Why writes have stopped for good. */
  failure: Error | undefined;
  readonly #troubles: Map<object, Error> = new Map();
  readonly #onError: ((error: Error) => void) | undefined;

  constructor(onError: ((error: Error) => void) | undefined) {
    this.#onError = onError;
  }

  get isOk(): boolean {
    return this.failure === undefined && this.#troubles.size === 0;
  }

  fail(error: Error): void {
    if (this.failure !== undefined) return;
    this.failure = error;
    this.notify(error);
  }

  troubled(source: object, error: Error): void {
    if (this.#troubles.get(source)?.name !== error.name) this.notify(error);
    this.#troubles.set(source, error);
  }

  recovered(source: object): void {
    if (this.#troubles.size > 0) this.#troubles.delete(source);
  }

  /** The callback runs on a stack of its own, so it can neither re-enter nor unwind the engine. */
  notify(error: Error): void {
    const onError = this.#onError;
    if (onError !== undefined) queueMicrotask(() => onError(error));
  }

  report(): HealthReport {
    if (this.failure !== undefined) return { state: 'failed', error: this.failure };
    const troubles = [...this.#troubles.values()];
    const full = troubles.find((error) => error instanceof DiskFullError);
    if (full !== undefined) return { state: 'disk-full', error: full };
    return troubles.length === 0 ? { state: 'ok' } : { state: 'degraded', error: troubles[0] };
  }
}
