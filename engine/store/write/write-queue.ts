/**
 * Decides when each op is attempted. An op may wait at the gate (for room in the log), for a key
 * lookup to load, or for its key to be free.
 *
 * Invariant: writes to one key are attempted in the order of their calls. Whatever waits for a lookup
 * or a key has passed the gate, so if it has to go back there, it goes to the front. A batch takes
 * its keys one by one, and has no place in the line for those that it has yet to ask for.
 */
import { AmbiguousTimeoutError, UnambiguousTimeoutError } from '../../../format/errors.js';
import { TransactionBypassError } from '../../../format/storage-errors.js';
import type { Clock } from '../../../wal/io/clock.js';
import type { Health } from '../../../wal/tasks/health.js';
import type { Pacer } from '../../../wal/tasks/pacer.js';
import type { KeyState, KeyStates } from '../keys/key-states.js';
import type { LookupLoader } from '../keys/lookup-loader.js';
import type { VBucket } from '../keys/vbucket.js';
import { breakDeadlocks } from './deadlocks.js';
import { DurabilityLevel } from './durability-level.js';
import { OpQueue } from './op-queue.js';
import type { WriteOp } from './write-op.js';

const TIMEOUT_MS: number = 2500;
const DURABLE_TIMEOUT_MS: number = 10_000;

interface WriteQueueDeps {
  clock: Clock;
  pacer: Pacer;
  health: Health;
  states: KeyStates;
  loader: LookupLoader;
  /** Only a read-only store has it. It gives the error for an op that must not start. */
  refusal: (() => Error | undefined) | undefined;
  /** Whether a record may be staged now. After a false, `admit` is called when that may have changed. */
  isGateOpen(nowMs: number): boolean;
}

export const DURABLE_SHARE: number = 0.9;

/** As in the SDK, a durable write gets a share of its call's timeout, which is raised to 1,500 ms. */
export function durableMsOf(op: WriteOp): number {
  return DURABLE_SHARE * Math.max(1500, timeoutOf(op));
}

function timeoutOf({ controls }: WriteOp): number {
  return (
    controls.timeoutMs ??
    (controls.level === DurabilityLevel.None ? TIMEOUT_MS : DURABLE_TIMEOUT_MS)
  );
}

export class WriteQueue {
  readonly #deps: WriteQueueDeps;
  readonly #atGate: OpQueue = new OpQueue();
  readonly #forLookup: Map<VBucket, OpQueue> = new Map();
  readonly #forKey: Map<KeyState, OpQueue> = new Map();
  #isAdmitting: boolean = false;
  #lastWaitWasContended: boolean = false;
  #unsettled: number = 0;
  /** An op may time out before the read that it waits for has ended. */
  #readsUnderWay: number = 0;
  #onIdle: (() => void) | undefined;

  constructor(deps: WriteQueueDeps) {
    this.#deps = deps;
  }

  get unsettled(): number {
    return this.#unsettled;
  }

  submit<Result>(op: WriteOp<Result>): Promise<Result> {
    const outcome = new Promise<Result>((resolve, reject) => {
      op.resolve = resolve as (result: unknown) => void;
      op.reject = reject;
      this.#start(op);
    });
    // An op that is settled already never reached the log writer, which paces the others. A caller
    // that retried it at once would hold the event loop, and so the sync or timer that it waits for.
    return op.isSettled ? outcome.finally(() => this.#deps.pacer.pause()) : outcome;
  }

  /** Like `submit`, for an op that mostly ends at once. It then makes no promise, and gives the result or throws. */
  submitNow<Result>(op: WriteOp<Result>): Result | Promise<Result> {
    if (this.#deps.pacer.pause() !== undefined) return this.submit(op);
    let result: unknown;
    let failure: { error: Error } | undefined;
    op.resolve = (given) => void (result = given);
    op.reject = (error) => void (failure = { error });
    this.#start(op);
    if (failure !== undefined) throw failure.error;
    if (op.isSettled) return result as Result;
    return new Promise((resolve, reject) => {
      op.resolve = resolve as (result: unknown) => void;
      op.reject = reject;
    });
  }

  #start(op: WriteOp): void {
    this.#unsettled++;
    const failure = this.#deps.refusal?.() ?? this.#deps.health.failure;
    if (failure !== undefined) return this.fail(op, failure);
    const nowMs = this.#deps.clock.now();
    try {
      if (this.#atGate.isEmpty && this.#deps.isGateOpen(nowMs)) op.attempt(nowMs);
      else this.#wait(op, this.#atGate, false);
    } catch (error) {
      this.fail(op, this.#deps.health.noteIfBug(error as Error));
    }
  }

  succeed(op: WriteOp, result: unknown): void {
    if (this.#settle(op)) op.resolve(result);
  }

  fail(op: WriteOp, error: Error): void {
    if (!this.#settle(op)) return;
    op.fail(error);
    op.abandon();
  }

  /** Resolves once every op submitted so far has settled, and no read for one is under way. */
  idle(): Promise<void> {
    if (this.#unsettled + this.#readsUnderWay === 0) return Promise.resolve();
    return new Promise((resolve) => (this.#onIdle = resolve));
  }

  /** Lets ops through the gate for as long as it stays open. */
  admit(): void {
    const { health, clock } = this.#deps;
    if (health.failure !== undefined) return this.turnAway(health.failure);
    if (this.#isAdmitting) return;
    this.#isAdmitting = true;
    while (!this.#atGate.isEmpty) {
      const nowMs = clock.now();
      if (!this.#deps.isGateOpen(nowMs)) break;
      const op = this.#atGate.shift();
      if (op !== undefined) this.#attempt(op, nowMs);
    }
    this.#isAdmitting = false;
  }

  /** Fails the ops at the gate, because what they wait for has failed. */
  turnAway(error: Error): void {
    this.#failAll(this.#atGate, error);
  }

  waitForLookup(op: WriteOp, vbucket: VBucket): void {
    let queue = this.#forLookup.get(vbucket);
    if (queue === undefined) {
      const waiting = (queue = new OpQueue());
      this.#forLookup.set(vbucket, waiting);
      this.#deps.loader.whenLoaded(vbucket, (error) => {
        this.#forLookup.delete(vbucket);
        if (error === undefined) this.#resume(waiting, undefined);
        else this.#failAll(waiting, error);
      });
    }
    this.#wait(op, queue, false);
  }

  /**
   * Tries `op` again when the key is released. The default timeout applies only if the key is
   * `contended`, held by another caller for who knows how long, rather than just being written.
   */
  waitForKey(op: WriteOp, state: KeyState, contended: boolean): void {
    if (state.holder !== undefined && state.holder === op.origin) {
      throw new TransactionBypassError(
        `a transaction's function wrote ${JSON.stringify(state.key)} outside the transaction, which holds that document: use tx.collection()`,
      );
    }
    const queue = this.#forKey.get(state) ?? new OpQueue();
    this.#wait(op, queue, contended);
    this.#forKey.set(state, queue);
    op.awaited = state;
    op.origin?.bypassing?.add(op);
    // A circle through this wait goes on through one of the holder's own.
    if (state.holder === undefined || (op.holder ?? op.origin) === undefined) return;
    if (state.holder.awaitedKeys().length > 0) breakDeadlocks(state.holder);
  }

  /** Tries an op that holds all of its keys again once `work` has ended, or fails it with that work's error. */
  waitForWork(op: WriteOp, work: Promise<unknown>, contended: boolean): void {
    const queue = new OpQueue();
    this.#wait(op, queue, contended);
    const resume = (): void => this.#resume(queue, undefined);
    this.#countRead(work.then(resume, (error: Error) => this.fail(op, error)));
  }

  /** Has `op` wait for a key that is held while it is read. `read` releases the key, and never rejects. */
  waitForRead(op: WriteOp, state: KeyState, read: Promise<void>, contended: boolean = false): void {
    this.waitForKey(op, state, contended);
    this.#countRead(read);
  }

  #countRead(read: Promise<void>): void {
    this.#readsUnderWay++;
    void read.then(() => {
      if (--this.#readsUnderWay + this.#unsettled === 0) this.#onIdle?.();
    });
  }

  /** Ends a write's or a hold's use of a key. */
  releaseKey(state: KeyState): void {
    this.#deps.states.free(state);
    this.#wakeWaiters(state);
  }

  unlockKey(state: KeyState | undefined): void {
    if (state !== undefined && this.#deps.states.unlock(state)) this.#wakeWaiters(state);
  }

  #wakeWaiters(state: KeyState): void {
    const queue = this.#forKey.size === 0 ? undefined : this.#forKey.get(state);
    if (queue !== undefined) {
      this.#forKey.delete(state);
      this.#resume(queue, state);
    }
    this.#deps.states.dropIfIdle(state);
  }

  #resume(queue: OpQueue, state: KeyState | undefined): void {
    const { health, clock } = this.#deps;
    if (health.failure !== undefined) return this.#failAll(queue, health.failure);
    while (!queue.isEmpty) {
      const nowMs = clock.now();
      if (!this.#deps.isGateOpen(nowMs)) return this.#atGate.prepend(queue);
      const op = queue.shift();
      if (op === undefined) return;
      this.#attempt(op, nowMs);
      // The key is taken again, so the rest would only line up behind this op one by one. But
      // if it is contended, those that have yet to find that out must fail or start their timeouts.
      const again = state === undefined ? undefined : this.#forKey.get(state);
      if (again !== undefined && (!this.#lastWaitWasContended || queue.allAreContending)) {
        return again.append(queue);
      }
    }
  }

  #attempt(op: WriteOp, nowMs: number): void {
    op.awaited = undefined;
    try {
      op.attempt(nowMs);
    } catch (error) {
      this.fail(op, this.#deps.health.noteIfBug(error as Error));
    }
  }

  #wait(op: WriteOp, queue: OpQueue, contended: boolean): void {
    const { clock } = this.#deps;
    if (op.waitingSince === undefined) {
      op.detach();
      op.waitingSince = clock.monotonic();
    }
    const timeoutMs = timeoutOf(op);
    const isLimited = timeoutMs < Infinity && (contended || op.controls.timeoutMs !== undefined);
    if (op.cancelTimer === undefined && isLimited) {
      op.cancelTimer = clock.after(op.waitingSince + timeoutMs - clock.monotonic(), () => {
        // The SDK gives the first of these for a busy key, though neither write has happened.
        const Timeout = op.isContending ? AmbiguousTimeoutError : UnambiguousTimeoutError;
        const reason = op.isContending ? 'the key stayed busy' : 'the write could not start';
        this.fail(op, new Timeout(`${reason} for ${timeoutMs} ms; nothing was written`));
      });
    }
    op.isContending ||= contended;
    this.#lastWaitWasContended = contended;
    queue.push(op);
  }

  #settle(op: WriteOp): boolean {
    if (op.isSettled) return false;
    op.isSettled = true;
    op.awaited = undefined;
    op.origin?.bypassing?.delete(op);
    op.cancelTimer?.();
    if (--this.#unsettled + this.#readsUnderWay === 0) this.#onIdle?.();
    return true;
  }

  #failAll(queue: OpQueue, error: Error): void {
    for (let op = queue.shift(); op !== undefined; op = queue.shift()) this.fail(op, error);
  }
}
