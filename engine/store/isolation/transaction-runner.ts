/**
 * Runs a transaction's function until one run commits, or the time is up.
 *
 * A second run learns from the first. It starts by taking every key that the first asked for, in the
 * order that batches take theirs, so it cannot meet the same deadlock. After a conflict over a range, it
 * also takes turns with the others that have had one in that collection.
 */
import { InvalidArgumentError, UnambiguousTimeoutError } from '../../../format/errors.js';
import { SerialQueue } from '../../../wal/tasks/serial-queue.js';
import type { Calls } from '../calls.js';
import { lockOrderOf } from '../write/batch-write.js';
import type { Origins } from '../write/origins.js';
import type { WriteControls } from '../write/write-op.js';
import type { NamedKey } from './held-keys.js';
import { Conflict, Transaction, type TransactionDeps } from './transaction.js';

export const TRANSACTION_MS_DEFAULT: number = 15_000;
/** Writers behind a transaction wait with no timeout of their own. */
export const TRANSACTION_MS_MAX: number = 300_000;

interface TransactionRunnerDeps extends TransactionDeps {
  calls: Calls;
  origins: Origins;
}

export interface TransactionStats {
  running: number;
  committed: number;
  /** Runs of a function after its first. */
  repeated: number;
}

type Work<Result> = (transaction: Transaction) => Result | Promise<Result>;

/** What one call has learnt in its runs so far. */
interface Attempts {
  readonly number: number;
  readonly controls: WriteControls;
  keys: NamedKey[];
  current: Transaction | undefined;
  /** Set if the time is up or the signal has fired. */
  end: { reason: unknown } | undefined;
}

export class TransactionRunner {
  readonly stats: TransactionStats = { running: 0, committed: 0, repeated: 0 };
  readonly #deps: TransactionRunnerDeps;
  /** By collection. */
  readonly #turns: Map<number, SerialQueue> = new Map();
  #started: number = 0;

  constructor(deps: TransactionRunnerDeps) {
    this.#deps = deps;
  }

  run<Result>(
    work: Work<Result>,
    controls: WriteControls,
    signal: AbortSignal | undefined,
  ): Promise<Result> {
    const { calls, origins } = this.#deps;
    calls.checkOpen();
    signal?.throwIfAborted();
    if (origins.current !== undefined)
      throw new InvalidArgumentError(
        "a transaction cannot start inside another's function: pass that one's tx on",
      );
    return calls.finishBeforeClose(this.#runInTime(work, controls, signal));
  }

  /** It does not wait for a function that outlasts its time. Whatever that goes on to do is refused. */
  #runInTime<Result>(
    work: Work<Result>,
    controls: WriteControls,
    signal: AbortSignal | undefined,
  ): Promise<Result> {
    const timeoutMs = controls.timeoutMs ?? TRANSACTION_MS_DEFAULT;
    const attempts: Attempts = {
      number: ++this.#started,
      controls,
      keys: [],
      current: undefined,
      end: undefined,
    };
    let cancelTimer!: () => void;
    let onAbort!: () => void;
    this.stats.running++;
    return new Promise<Result>((resolve, reject) => {
      const end = (reason: unknown): void => {
        const { current } = attempts;
        current?.abort(reason);
        if (current !== undefined && current.failure === undefined) return;
        attempts.end = { reason };
        if (current !== undefined) this.#deps.origins.end(current);
        reject(reason);
      };
      cancelTimer = this.#deps.clock.after(timeoutMs, () =>
        end(
          new UnambiguousTimeoutError(
            `the transaction did not commit within ${timeoutMs} ms; nothing was written`,
          ),
        ),
      );
      signal?.addEventListener('abort', (onAbort = () => end(signal.reason)));
      this.#runUntilCommitted(work, attempts).then(resolve, reject);
    }).finally(() => {
      this.stats.running--;
      cancelTimer();
      signal?.removeEventListener('abort', onAbort);
    });
  }

  async #runUntilCommitted<Result>(work: Work<Result>, attempts: Attempts): Promise<Result> {
    let contested: number | undefined;
    for (;;) {
      try {
        return await (contested === undefined
          ? this.#runOnce(work, attempts)
          : this.#runInTurn(work, attempts, contested));
      } catch (error) {
        if (!(error instanceof Conflict) || error !== attempts.current?.failure?.reason)
          throw error;
        contested = error.collectionId ?? contested;
        this.stats.repeated++;
      }
      await this.#deps.pacer.pause();
    }
  }

  /** The turn ends with the run, even if the function never returns. */
  #runInTurn<Result>(
    work: Work<Result>,
    attempts: Attempts,
    collectionId: number,
  ): Promise<Result> {
    const turns = this.#turns.get(collectionId) ?? new SerialQueue();
    this.#turns.set(collectionId, turns);
    return new Promise((resolve, reject) => {
      const takeTurn = (endTurn: () => void): void =>
        void this.#runOnce(work, attempts, endTurn).then(resolve, reject).finally(endTurn);
      void turns.run(() => new Promise<void>(takeTurn));
    });
  }

  async #runOnce<Result>(
    work: Work<Result>,
    attempts: Attempts,
    endTurn?: () => void,
  ): Promise<Result> {
    const { origins, rangeWatch } = this.#deps;
    if (attempts.end !== undefined) throw attempts.end.reason;
    const transaction = (attempts.current = new Transaction(this.#deps, attempts.controls));
    transaction.onRelease = endTurn;
    if (endTurn !== undefined) rangeWatch.favoured.add(transaction);
    try {
      if (attempts.keys.length > 0) await this.#takeInOrder(transaction, attempts.keys);
      transaction.readiness = attempts.number;
      const result = await origins.run(transaction, () => work(transaction));
      origins.end(transaction);
      await transaction.commit();
      this.stats.committed++;
      return result;
    } catch (error) {
      // Whatever the function has made of a conflict, it came to that from reads that no longer hold.
      transaction.abort(error);
      origins.end(transaction);
      attempts.keys = transaction.held.asked;
      throw transaction.failure === undefined ? error : transaction.failure.reason;
    } finally {
      transaction.release();
    }
  }

  async #takeInOrder(transaction: Transaction, keys: readonly NamedKey[]): Promise<void> {
    const places = new Map(keys.map((named) => [lockOrderOf(named), named]));
    for (const place of [...places.keys()].sort().reverse()) {
      const named = places.get(place)!;
      // The function meets any failure for itself, if it still wants that key.
      await (async () =>
        transaction.held.hold(transaction.resolve(named.collection), named))().catch(
        () => undefined,
      );
      transaction.checkOpen();
    }
  }
}
