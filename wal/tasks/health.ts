import {
  CorruptionError,
  DiskFullError,
  InvariantError,
  RollbackError,
} from '../../format/storage-errors.js';
import { typedError } from '../io/disk.js';
import { queueMicrotask } from '../io/clock.js';

/** Further damaged places are not announced. `settledb verify` lists them all. */
const DAMAGED_PLACES_MAX: number = 1000;
/** For each class of error, so that much damage cannot crowd out the warning of a full disk. */
const WARNINGS_MAX: number = 10;

export interface HealthReport {
  /**
   * `disk-full` and `degraded` end by themselves, when the failing step next succeeds or the last
   * damage that is known has been mended. After `failed`, reads go on but every write is refused until
   * the store is reopened.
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
  /** Hears of each damaged place as it becomes known. */
  onDamage: ((damage: CorruptionError) => void) | undefined;
  readonly #troubles: Map<object, Error> = new Map();
  readonly #onError: (error: Error) => void;
  /** By `placeOf`, oldest first. */
  readonly #damage: Map<string, CorruptionError> = new Map();

  constructor(onError: ((error: Error) => void) | undefined) {
    this.#onError = onError ?? processWarner();
  }

  /** Whether writes and background work succeed. Damage and set-aside writes stop neither. */
  get isOk(): boolean {
    const troubles = [...this.#troubles.values()];
    return this.failure === undefined && troubles.every((error) => error instanceof RollbackError);
  }

  /** The damage that has been found and not mended since. */
  get damage(): CorruptionError[] {
    return [...this.#damage.values()];
  }

  /** The error that first named this one's place, if that is still damaged. */
  damageAt(error: CorruptionError): CorruptionError | undefined {
    return this.#damage.get(placeOf(error));
  }

  forgetDamage(error: CorruptionError): void {
    this.#damage.delete(placeOf(error));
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
    if (error.cause instanceof CorruptionError) this.#remember(error.cause);
    this.#announce(error);
  }

  /** Returns `error`, for the caller to throw. Each damaged place is announced once. */
  noteIfDamage<Thrown>(error: Thrown): Thrown {
    if (!(error instanceof CorruptionError)) return this.noteIfBug(error);
    if (this.#remember(error)) this.#announce(error);
    return error;
  }

  /** The typed error to give the caller of a read that failed. Any damage is announced on the way. */
  readFailure(error: unknown): Error {
    return this.noteIfDamage(typedError(error));
  }

  report(): HealthReport {
    if (this.failure !== undefined) return { state: 'failed', error: this.failure };
    const troubles = [...this.#troubles.values()];
    const full = troubles.find((error) => error instanceof DiskFullError);
    if (full !== undefined) return { state: 'disk-full', error: full };
    const error = troubles[0] ?? this.#damage.values().next().value;
    return error === undefined ? { state: 'ok' } : { state: 'degraded', error };
  }

  /** Gives whether the place is a new one. */
  #remember(damage: CorruptionError): boolean {
    const place = placeOf(damage);
    if (this.#damage.size === DAMAGED_PLACES_MAX || this.#damage.has(place)) return false;
    this.#damage.set(place, damage);
    this.onDamage?.(damage);
    return true;
  }

  /** The callback runs on a stack of its own, so it can neither re-enter nor unwind the engine. */
  #announce(error: Error): void {
    const onError = this.#onError;
    queueMicrotask(() => onError(error));
  }
}

function placeOf({ file, offset }: CorruptionError): string {
  return `${offset} ${file}`;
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
