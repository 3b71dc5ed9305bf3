import {
  CorruptionError,
  DiskFullError,
  InvariantError,
  RollbackError,
} from '../../format/storage-errors.js';
import { queueMicrotask } from '../io/clock.js';

/** Further damaged places are not announced. `settledb verify` lists them all. */
const DAMAGED_PLACES_MAX: number = 1000;
/** For each class of error, so that much damage cannot crowd out the warning of a full disk. */
const WARNINGS_MAX: number = 10;

export interface HealthReport {
  /**
   * `disk-full` and `degraded` end by themselves when the failing step next succeeds, except that a
   * store in which damage was found stays `degraded` until it is reopened. After `failed`, reads go
   * on but every write is refused until the store is reopened.
   */
  state: 'ok' | 'disk-full' | 'degraded' | 'failed';
  error?: Error;
}

/**
 * What is wrong with a store. `onError` hears of each trouble once, not of each retry. Without an
 * `onError`, troubles become process warnings.
 */
export class Health {
  /** Why writes have stopped for good. */
  failure: Error | undefined;
  /** Called once, on a stack of its own, after `failure` has been set. */
  onFailure: (() => void) | undefined;
  readonly #troubles: Map<object, Error> = new Map();
  readonly #onError: (error: Error) => void;
  readonly #damagedPlaces: Set<string> = new Set();
  #firstDamage: CorruptionError | undefined;

  constructor(onError: ((error: Error) => void) | undefined) {
    this.#onError = onError ?? processWarner();
  }

  /** Whether writes and background work succeed. Damage and set-aside writes stop neither. */
  get isOk(): boolean {
    const troubles = [...this.#troubles.values()];
    return this.failure === undefined && troubles.every((error) => error instanceof RollbackError);
  }

  fail(error: Error): void {
    if (this.failure !== undefined) return;
    this.failure = error;
    this.#announce(error);
    queueMicrotask(() => this.onFailure?.());
  }

  /** Runs `action`, and stops the store's writes if it breaks an invariant. */
  guard<Result>(action: () => Result): Result {
    try {
      return action();
    } catch (error) {
      throw this.noteIfBug(error);
    }
  }

  /** Stops the store's writes if `error` is a broken invariant. Returns it, for the caller to throw. */
  noteIfBug<Thrown>(error: Thrown): Thrown {
    if (error instanceof InvariantError) this.fail(error);
    return error;
  }

  troubled(source: object, error: Error): void {
    if (this.#troubles.get(source)?.name !== error.name) this.#announce(error);
    this.#troubles.set(source, error);
  }

  recovered(source: object): void {
    if (this.#troubles.size > 0) this.#troubles.delete(source);
  }

  /** Announces a trouble that no retry follows. */
  notify(error: Error): void {
    if (error instanceof CorruptionError) return void this.noteIfDamage(error);
    if (error.cause instanceof CorruptionError) this.#firstDamage ??= error.cause;
    this.#announce(error);
  }

  /** Returns `error`, for the caller to throw. Each damaged place is announced once. */
  noteIfDamage<Thrown>(error: Thrown): Thrown {
    if (!(error instanceof CorruptionError)) return this.noteIfBug(error);
    this.#firstDamage ??= error;
    const place = `${error.offset} ${error.file}`;
    if (this.#damagedPlaces.size < DAMAGED_PLACES_MAX && !this.#damagedPlaces.has(place)) {
      this.#damagedPlaces.add(place);
      this.#announce(error);
    }
    return error;
  }

  report(): HealthReport {
    if (this.failure !== undefined) return { state: 'failed', error: this.failure };
    const troubles = [...this.#troubles.values()];
    const full = troubles.find((error) => error instanceof DiskFullError);
    if (full !== undefined) return { state: 'disk-full', error: full };
    const error = troubles[0] ?? this.#firstDamage;
    return error === undefined ? { state: 'ok' } : { state: 'degraded', error };
  }

  /** The callback runs on a stack of its own, so it can neither re-enter nor unwind the engine. */
  #announce(error: Error): void {
    const onError = this.#onError;
    queueMicrotask(() => onError(error));
  }
}

/** Emits each message once, even if its trouble comes and goes. */
function processWarner(): (error: Error) => void {
  const messagesByName = new Map<string, Set<string>>();
  return (error) => {
    const messages = messagesByName.get(error.name) ?? new Set();
    if (messages.size === WARNINGS_MAX || messages.has(error.message)) return;
    messagesByName.set(error.name, messages.add(error.message));
    process.emitWarning(error);
  };
}
