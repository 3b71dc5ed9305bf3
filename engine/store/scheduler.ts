/**
 * Decides when each task is attempted. A task may wait at the gate (for room in the log), for a key
 * table to load, or for its key to be free.
 *
 * Invariant: writes to one key are attempted in the order of their calls. Whatever waits for a table
 * or a key has passed the gate, so if it has to go back there, it goes to the front. A batch takes
 * its keys one by one, and has no place in the line for those that it has yet to ask for.
 */
import { AmbiguousTimeoutError, UnambiguousTimeoutError } from '../../format/errors.js';
import { Busy, type Entry, EntryState } from './key-table.js';
import type { StoreState } from './store-state.js';
import type { TableLoader } from './table-loader.js';
import { DurabilityLevel } from './durability-level.js';
import type { Task } from './task.js';
import { TaskQueue } from './task-queue.js';
import type { VBucket } from './vbucket.js';

const TIMEOUT_MS: number = 2500;
const DURABLE_TIMEOUT_MS: number = 10_000;

export interface Gate {
  /** Whether a record may be staged now. If not, the gate sees to it that `admit` is called. */
  isOpen(nowMs: number): boolean;
}

export const DURABLE_SHARE: number = 0.9;

/** As in the SDK, a durable write gets a share of its call's timeout, which is raised to 1,500 ms. */
export function durableMsOf(task: Task): number {
  return DURABLE_SHARE * Math.max(1500, timeoutOf(task));
}

function timeoutOf({ controls }: Task): number {
  return (
    controls.timeoutMs ??
    (controls.level === DurabilityLevel.None ? TIMEOUT_MS : DURABLE_TIMEOUT_MS)
  );
}

export class Scheduler {
  readonly #state: StoreState;
  readonly #loader: TableLoader;
  readonly #gate: Gate;
  readonly #atGate: TaskQueue = new TaskQueue();
  readonly #forTable: Map<VBucket, TaskQueue> = new Map();
  readonly #forKey: Map<number, TaskQueue> = new Map();
  #isAdmitting: boolean = false;
  #lastWaitWasContended: boolean = false;
  #unsettled: number = 0;
  #onIdle: (() => void) | undefined;

  constructor(state: StoreState, loader: TableLoader, gate: Gate) {
    this.#state = state;
    this.#loader = loader;
    this.#gate = gate;
  }

  get unsettled(): number {
    return this.#unsettled;
  }

  submit<Result>(task: Task<Result>): Promise<Result> {
    const outcome = new Promise<Result>((resolve, reject) => {
      task.resolve = resolve as (result: unknown) => void;
      task.reject = reject;
      this.#unsettled++;
      const { failure } = this.#state.health;
      if (failure !== undefined) return this.fail(task, failure);
      const nowMs = this.#state.runtime.clock.now();
      try {
        if (this.#atGate.isEmpty && this.#gate.isOpen(nowMs)) task.attempt(nowMs);
        else this.#wait(task, this.#atGate, false);
      } catch (error) {
        this.fail(task, error as Error);
      }
    });
    // It never reached the log writer, which paces the others. A caller that retries at once would
    // hold the event loop, and with it the sync or the timer that it is waiting for.
    return task.isSettled ? outcome.finally(() => this.#state.runtime.pacer.pause()) : outcome;
  }

  succeed(task: Task, result: unknown): void {
    if (this.#settle(task)) task.resolve(result);
  }

  fail(task: Task, error: Error): void {
    if (!this.#settle(task)) return;
    task.reject(error);
    task.abandon();
  }

  /** Resolves once every task submitted so far has settled. */
  idle(): Promise<void> {
    if (this.#unsettled === 0) return Promise.resolve();
    return new Promise((resolve) => (this.#onIdle = resolve));
  }

  /** Lets tasks through the gate for as long as it stays open. */
  admit(): void {
    const { health, runtime } = this.#state;
    if (health.failure !== undefined) return this.turnAway(health.failure);
    if (this.#isAdmitting) return;
    this.#isAdmitting = true;
    while (!this.#atGate.isEmpty) {
      const nowMs = runtime.clock.now();
      if (!this.#gate.isOpen(nowMs)) break;
      const task = this.#atGate.shift();
      if (task !== undefined) this.#attempt(task, nowMs);
    }
    this.#isAdmitting = false;
  }

  /** Fails the tasks at the gate, because what they wait for has failed. */
  turnAway(error: Error): void {
    this.#failAll(this.#atGate, error);
  }

  waitForTable(task: Task, vbucket: VBucket): void {
    let queue = this.#forTable.get(vbucket);
    if (queue === undefined) {
      const waiting = (queue = new TaskQueue());
      this.#forTable.set(vbucket, waiting);
      this.#loader.whenLoaded(vbucket, (error) => {
        this.#forTable.delete(vbucket);
        if (error === undefined) this.#resume(waiting, undefined);
        else this.#failAll(waiting, error);
      });
    }
    this.#wait(task, queue, false);
  }

  /**
   * Tries `task` again when the key is released. The default timeout applies only if the key is
   * `contended`, held by another caller for who knows how long, rather than just being written.
   */
  waitForKey(task: Task, vbucket: VBucket, entry: Entry, contended: boolean): void {
    const id = vbucket.keyId(entry);
    let queue = this.#forKey.get(id);
    if (queue === undefined) this.#forKey.set(id, (queue = new TaskQueue()));
    this.#wait(task, queue, contended);
  }

  /** Ends a write's or a hold's use of a key. */
  releaseKey(vbucket: VBucket, entry: Entry): void {
    const table = vbucket.table!;
    table.setBusy(entry, Busy.No);
    if (table.state(entry) === EntryState.Blank) table.remove(entry);
    this.wakeWaiters(vbucket, entry);
  }

  wakeWaiters(vbucket: VBucket, entry: Entry): void {
    if (this.#forKey.size === 0) return;
    const id = vbucket.keyId(entry);
    const queue = this.#forKey.get(id);
    if (queue === undefined) return;
    this.#forKey.delete(id);
    this.#resume(queue, id);
  }

  #resume(queue: TaskQueue, keyId: number | undefined): void {
    const { health, runtime } = this.#state;
    if (health.failure !== undefined) return this.#failAll(queue, health.failure);
    while (!queue.isEmpty) {
      const nowMs = runtime.clock.now();
      if (!this.#gate.isOpen(nowMs)) return this.#atGate.prepend(queue);
      const task = queue.shift();
      if (task === undefined) return;
      this.#attempt(task, nowMs);
      // The key is taken again, so the rest would only line up behind this task one by one. But
      // if it is contended, those that have yet to find that out must fail or start their timeouts.
      const again = keyId === undefined ? undefined : this.#forKey.get(keyId);
      if (again !== undefined && (!this.#lastWaitWasContended || queue.allAreContending)) {
        return again.append(queue);
      }
    }
  }

  #attempt(task: Task, nowMs: number): void {
    try {
      task.attempt(nowMs);
    } catch (error) {
      this.fail(task, error as Error);
    }
  }

  #wait(task: Task, queue: TaskQueue, contended: boolean): void {
    const { clock } = this.#state.runtime;
    if (task.waitingSince === undefined) {
      task.detach();
      task.waitingSince = clock.monotonic();
    }
    if (task.cancelTimer === undefined && (contended || task.controls.timeoutMs !== undefined)) {
      const timeoutMs = timeoutOf(task);
      task.cancelTimer = clock.after(task.waitingSince + timeoutMs - clock.monotonic(), () => {
        // The SDK gives the first of these for a busy key, though neither write has happened.
        const Timeout = contended ? AmbiguousTimeoutError : UnambiguousTimeoutError;
        const reason = contended ? 'the key stayed busy' : 'the write could not start';
        this.fail(task, new Timeout(`${reason} for ${timeoutMs} ms; nothing was written`));
      });
    }
    task.isContending ||= contended;
    this.#lastWaitWasContended = contended;
    queue.push(task);
  }

  #settle(task: Task): boolean {
    if (task.isSettled) return false;
    task.isSettled = true;
    task.cancelTimer?.();
    if (--this.#unsettled === 0) this.#onIdle?.();
    return true;
  }

  #failAll(queue: TaskQueue, error: Error): void {
    for (let task = queue.shift(); task !== undefined; task = queue.shift()) this.fail(task, error);
  }
}
